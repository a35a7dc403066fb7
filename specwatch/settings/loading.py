"""Read settings from specwatch.yaml, then `SPECWATCH_*` variables, then flags. The later wins."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.settings.conversion import KeyPath, bare_type, convert, is_struct, override
from specwatch.settings.model import Settings
from specwatch.settings.yaml_file import MAX_FILE_BYTES, parse_yaml, read_yaml

DEFAULT_FILE = Path("specwatch.yaml")
PREFIX = "SPECWATCH_"


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """A flag that is None was not given."""
    path = config or (Path(named) if (named := os.environ.get(f"{PREFIX}CONFIG")) else None)
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    values = read_yaml(path) if path else {}
    for key, kind in setting_keys():
        if found := _from_environment(key, kind):
            override(values, key, *found)
    for name, value in flags.items():
        if value is not None:
            override(values, (name,), value, f"--{name.replace('_', '-')}")
    return convert(values, Settings, str(path or "settings"))


def setting_keys(section: Any = Settings, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Every setting that is not itself a section, with its type."""
    for field in msgspec.structs.fields(section):
        if is_struct(kind := bare_type(field.type)):
            yield from setting_keys(kind, (*path, field.name))
        else:
            yield (*path, field.name), kind


def variable_name(key: KeyPath) -> str:
    return PREFIX + "_".join(map(str, key)).upper()


def _from_environment(key: KeyPath, kind: object) -> tuple[object, str] | None:
    """The value and its variable. Others are left alone: Kubernetes sets SPECWATCH_PORT, say."""
    name = variable_name(key)
    text = os.environ.get(name)
    if not text and (secret_file := os.environ.get(f"{name}_FILE")):
        name = f"{name}_FILE"
        try:
            text = read_file(Path(secret_file), MAX_FILE_BYTES).decode().strip()
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
        if not text:
            raise BadInput(f"{name}: {secret_file} is empty")
    if not text:
        return None
    return text if kind is str else parse_yaml(text, lambda _: name), name
