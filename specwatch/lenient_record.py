"""Make a record of other spellings: keys in capitals, quoted numbers, dates as text.

A key such as `ID` may be the record's `id`, or a field of the user's own. It counts as `id` only
if the line has no `id`, and only if that makes a valid record.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from specwatch.acceptance import Totals
from specwatch.features import Features
from specwatch.record import Probe, Record, inconsistency
from specwatch.spellings import Ambiguous, agreed_value, plain_message, spellings_of
from specwatch.times import parse_timestamp

_R = TypeVar("_R", bound=Record)
_Fields = dict[str, Any]
_PARTS: dict[str, type[msgspec.Struct]] = {"totals": Totals, "features": Features, "probe": Probe}
_QUOTED_VALUE = re.compile(r"Invalid enum value .* - at (`\$\.\w+`)$", re.DOTALL)


class BadRecord(Exception):
    """It never quotes a value, which may be a prompt."""


def record_of(given: _Fields, kind: type[_R]) -> _R:
    try:
        sure, doubtful = _sort_fields(given, kind)
    except Ambiguous as error:
        raise BadRecord(str(error)) from None
    try:
        return _valid_record(sure | doubtful, kind)
    except BadRecord:
        if (record := _with_what_fits(sure, doubtful, kind)) is None:
            raise
        return record


def fault_of(record: Record, *, may_hold_nul: bool = True) -> str | None:
    """Why a well-typed record must be refused."""
    return inconsistency(record) or (_nul_in_name(record) if may_hold_nul else None)


def _sort_fields(given: _Fields, kind: type[msgspec.Struct]) -> tuple[_Fields, _Fields]:
    """Those that are surely the struct's, and those that may be the user's own."""
    types = _types_of(kind)
    sure: _Fields = {}
    doubtful: _Fields = {}
    for name, spellings in spellings_of(types, given.items()).items():
        if name in given:
            sure[name] = _respelled(name, given[name])
            continue
        spellings = [(key, _respelled(name, value)) for key, value in spellings]
        if name in ("ts", "model") or _are_the_only_counts(name, spellings[0][1], given):
            sure[name] = agreed_value(spellings)
        elif fitting := [pair for pair in spellings if _fits(pair[1], types[name])]:
            doubtful[name] = agreed_value(fitting)
    return sure, doubtful


@cache
def _types_of(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _are_the_only_counts(name: str, value: object, given: _Fields) -> bool:
    """To ignore bad ones would pass the line off as a request that was not observed."""
    return name == "accepted" and isinstance(value, list) and "totals" not in given


def _respelled(name: str, value: object) -> object:
    if name in _PARTS and isinstance(value, dict):
        sure, doubtful = _sort_fields(value, _PARTS[name])
        return sure | doubtful
    if name == "prompt" and isinstance(value, list):
        return [plain_message(message) for message in value]
    return value


def _fits(value: object, field_type: Any) -> bool:
    try:
        msgspec.convert(value, field_type, strict=False)
    except msgspec.ValidationError:
        return False
    return True


def _with_what_fits(sure: _Fields, doubtful: _Fields, kind: type[_R]) -> _R | None:
    """Without the doubtful fields that spoil it. Counts go first, as no record stands without."""
    record = None
    counts = {name: v for name, v in doubtful.items() if name in ("k", "drafted", "totals")}
    additions: list[_Fields] = [{}, counts, *({name: value} for name, value in doubtful.items())]
    for more in additions:
        with suppress(BadRecord):
            record = _valid_record(sure | more, kind)
            sure = sure | more
    return record


def _valid_record(fields: _Fields, kind: type[_R]) -> _R:
    try:
        if isinstance(fields.get("ts"), str):
            fields = fields | {"ts": parse_timestamp(fields["ts"])}
        record = msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = _QUOTED_VALUE.sub(r"Unknown value - at \1", str(error))
        raise BadRecord(cause.replace(" - at `$.", " at `")) from None
    except ValueError as error:
        raise BadRecord(f"`ts` {error}") from None
    if fault := fault_of(record):
        raise BadRecord(fault)
    return record


def _nul_in_name(record: Record) -> str | None:
    """PostgreSQL cannot store NUL in text, so one such name would fail its whole batch."""
    for struct in (record, record.features, record.probe):
        for field in struct.__struct_fields__ if struct else ():
            value = getattr(struct, field)
            if field != "prompt" and isinstance(value, str) and "\0" in value:
                return f"`{field}` holds a NUL character"
    return None
