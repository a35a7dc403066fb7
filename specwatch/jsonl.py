"""Read records from JSON Lines. A bad line is refused by number and cause, and the rest kept."""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from specwatch.files import DamagedFile, read_lines
from specwatch.lenient_record import BadRecord, fault_of, record_of
from specwatch.opaque_ids import opaque_id
from specwatch.record import Record, RecordWithPrompt

MAX_LINE_BYTES = 8 * 2**20
_R = TypeVar("_R", bound=Record)
_DECODERS: dict[type[Record], msgspec.json.Decoder[Any]] = {
    kind: msgspec.json.Decoder(kind) for kind in (Record, RecordWithPrompt)
}
_RESPELLED_KEY = re.compile(rb'"[a-z_]*+[A-Z ][A-Za-z_ ]*+"\s*+:')

encode_lines = msgspec.json.Encoder().encode_lines


class Refusal(msgspec.Struct, frozen=True):
    """A line that is no record. It never quotes the line, which may hold a prompt."""

    line: int
    cause: str


def read_records(file: Path | str, kind: type[_R]) -> Iterator[_R | Refusal]:
    """Of a user's file. A line that is not UTF-8 keeps its bytes, and is refused by itself."""
    number = 0
    try:
        for number, line in enumerate(read_lines(file, MAX_LINE_BYTES, "surrogateescape"), 1):
            if (item := _parse(line.encode(errors="surrogateescape"), number, kind)) is not None:
                yield item
    except DamagedFile:
        yield Refusal(number + 1, "the file is damaged or cut off here")


def parse_lines(lines: Iterable[bytes], kind: type[_R]) -> Iterator[_R | Refusal]:
    for number, line in enumerate(lines, 1):
        if (item := _parse(line, number, kind)) is not None:
            yield item


def _parse(line: bytes, number: int, kind: type[_R]) -> _R | Refusal | None:
    item = _parse_as_given(line, number, kind)
    if isinstance(item, Record) and item.request_id:  # not every record is from a collector
        item.request_id = opaque_id(item.request_id)
    return item


def _parse_as_given(line: bytes, number: int, kind: type[_R]) -> _R | Refusal | None:
    if len(line) > MAX_LINE_BYTES:
        return Refusal(number, f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB")
    if record := _decode_exactly(line, kind):
        cause = fault_of(record, may_hold_nul=b"\\u0000" in line)
        return Refusal(number, cause) if cause else record
    # Files that were joined with `cat` have a BOM in the middle.
    if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
        return None
    try:
        return record_of(_json_object(line), kind)
    except BadRecord as error:
        return Refusal(number, str(error))


def _decode_exactly(line: bytes, kind: type[_R]) -> _R | None:
    if _RESPELLED_KEY.search(line):  # it would be ignored as unknown
        return None
    try:
        record: _R = _DECODERS[kind].decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record


def _json_object(line: bytes) -> dict[str, Any]:
    if line.startswith(b"["):
        raise BadRecord("expected one JSON object a line; `jq -c '.[]'` makes that of an array")
    try:
        fields = msgspec.json.decode(line)
    except RecursionError:
        raise BadRecord("the JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise BadRecord("the line is not UTF-8") from None
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise BadRecord("the line is cut off") from None
        raise BadRecord(f"not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    if not isinstance(fields, dict):
        raise BadRecord("expected one JSON object a line")
    return fields
