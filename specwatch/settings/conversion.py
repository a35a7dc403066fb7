"""Make a typed struct of loaded YAML, or name every fault with its line. msgspec names only one."""

import difflib
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import msgspec

from specwatch.errors import BadInput
from specwatch.settings.yaml_file import Scalar

MAX_FAULTS = 50
_MAX_DEPTH = 50
_WRONG, _MISSPELT = object(), object()
"""They stand for a value whose fault has been noted."""
KeyPath = tuple[str | int, ...]
_T = TypeVar("_T")


def convert(values: object, kind: type[_T] | Any, origin: str) -> _T:
    """Keys and choices may be in any letter case, with `-` for `_`."""
    faults: list[str] = []
    converted = _converted(values, kind, (), origin, faults)
    if len(faults) > 1:
        count = len(faults) if len(faults) < MAX_FAULTS else f"at least {MAX_FAULTS}"
        raise BadInput("\n".join((f"{count} errors:", *faults[:MAX_FAULTS])))
    if faults:
        raise BadInput(faults[0])
    return cast(_T, converted)


def take(values: dict[Scalar, Any], name: str) -> Any:
    """Remove what is set under any spelling of the name, and return it."""
    key = next((key for key in values if _plain(key.text) == name), None)
    return values.pop(key) if key else None


def override(values: dict[Scalar, Any], key: KeyPath, value: object, origin: str) -> None:
    name, *inner = map(str, key)
    before = take(values, name)
    if inner:
        section = before if isinstance(before, dict) else {}
        override(section, tuple(inner), value, origin)
        value = section
    values[Scalar(name, name, origin)] = value


def bare_type(kind: Any) -> Any:
    """Without `Annotated[...]` and `... | None`."""
    inside = [each for each in get_args(kind) if each is not NoneType]
    is_optional = get_origin(kind) in (Union, UnionType) and len(inside) == 1
    return bare_type(inside[0]) if is_optional or get_origin(kind) is Annotated else kind


def is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _converted(given: object, kind: Any, key: KeyPath, origin: str, faults: list[str]) -> object:
    """The parts first, and then the whole. A fault of the whole is listed before theirs."""
    if len(key) > _MAX_DEPTH:
        raise BadInput(f"{origin}: it is nested too deeply")
    bare, first_fault, wrong = bare_type(kind), len(faults), []
    value: Any = given
    if isinstance(given, Scalar) and given.value is not None and get_origin(bare) is Literal:
        return _choice(given, get_args(bare), "value", key, faults)
    if isinstance(given, Scalar):
        value = given.text if bare is str and given.value is not None else given.value
    elif isinstance(given, list):
        value = _items(given, bare, key, origin, faults)
        if _WRONG in value or _MISSPELT in value:
            return _WRONG
    elif isinstance(given, dict) and all(isinstance(name, Scalar) for name in given):  # no flag's
        entries = _entries(given, bare, key, faults)
        if _MISSPELT in entries.values():  # the default in its place might fail a check falsely
            return _WRONG
        wrong = [name for name, entry in entries.items() if entry is _WRONG]
        value = {name: entry for name, entry in entries.items() if entry is not _WRONG}
    try:  # a struct's own checks may still fail on what is left of it
        value = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        if not any(f"`{name}`" in str(error) for name in wrong):
            cause = "; ".join((str(error).partition(" - at `")[0], *_hints(kind)))
            where = f"{origin}: `{_dotted(key)}`" if key else origin
            faults.insert(first_fault, f"{where}: {cause}")
        return _WRONG
    return _WRONG if wrong else value


def _items(
    given: list[Any], kind: Any, key: KeyPath, origin: str, faults: list[str]
) -> list[object]:
    item_kind = get_args(kind)[0] if get_origin(kind) in (list, tuple) else Any
    items = []
    for index, item in enumerate(given):
        start = next(iter(item), None) if isinstance(item, dict) else item
        where = start.origin if isinstance(start, Scalar) else origin
        items.append(_converted(item, item_kind, (*key, index), where, faults))
    return items


def _entries(
    given: dict[Scalar, Any], kind: Any, key: KeyPath, faults: list[str]
) -> dict[str, object]:
    fields = {f.name: f.type for f in msgspec.structs.fields(kind)} if is_struct(kind) else {}
    name_kind, entry_kind = get_args(kind) if get_origin(kind) is dict else (str, Any)
    names = tuple(fields) or (get_args(name_kind) if get_origin(name_kind) is Literal else ())
    entries: dict[str, object] = {}
    for written, entry in given.items():
        name = _choice(written, names, "key", key, faults) if names else written.text
        if not isinstance(name, str):
            entries[written.text] = _MISSPELT
            continue
        if name in entries:
            faults.append(f"{written.origin}: `{name}` is set twice")
        field_kind = fields.get(name, entry_kind)
        if is_struct(field_kind) and isinstance(entry, Scalar) and entry.value is None:
            continue  # a section with nothing under it keeps its defaults
        entries[name] = _converted(entry, field_kind, (*key, name), written.origin, faults)
    return entries


def _choice(
    given: Scalar, valid: tuple[str, ...], what: str, key: KeyPath, faults: list[str]
) -> object:
    for name in valid:
        if _plain(name) == _plain(given.text):
            return name
    if len(faults) < MAX_FAULTS:  # the search for a hint is slow
        inside = f" in `{_dotted(key)}`" if key else ""
        nearest = difflib.get_close_matches(_plain(given.text), valid, n=1, cutoff=0.4)
        hint = f"did you mean `{nearest[0]}`?" if nearest else f"use one of {', '.join(valid)}"
        faults.append(f"{given.origin}: unknown {what} `{given.text}`{inside}; {hint}")
    return _MISSPELT


def _plain(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def _dotted(key: KeyPath) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in key).lstrip(".")


def _hints(kind: Any) -> list[str]:
    """`Meta(extra={"hint": ...})` adds advice to a field's faults."""
    extras = (getattr(meta, "extra", None) or {} for meta in getattr(kind, "__metadata__", ()))
    return [extra["hint"] for extra in extras if "hint" in extra]
