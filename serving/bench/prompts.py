"""Read prompts: ShareGPT, MT-Bench, GSM8K and HumanEval as published, JSON Lines, CSV or text."""

import codecs
import csv
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput
from specwatch.record import fit_name

BUILT_IN = Path(__file__).with_name("prompts.jsonl")
MAX_FILE_BYTES = 2**30  # ShareGPT is about 650 MiB
MAX_PROMPTS = 200_000
_TEXT_KEYS = ("prompt", "question", "instruction", "text")
_WORKLOAD_KEYS = ("workload", "category", "domain")
_MAX_TITLE_ROWS = 10
_Row = tuple[str, object]
"""Where a row stands, and its value."""


@dataclass(frozen=True)
class Prompt:
    content: str | list[dict[str, Any]]
    """Text goes to /v1/completions, and messages to /v1/chat/completions."""
    workload: str

    def as_chat(self) -> "Prompt":
        is_text = isinstance(self.content, str)
        return Prompt(_user_says(self.content), self.workload) if is_text else self


def read_prompts(path: Path) -> list[Prompt]:
    """Errors name the line and never quote it. Without a label, the file's name is the workload."""
    data = _contents(path)
    name, *suffixes = path.name.lower().split(".")
    start = data[:4096].lstrip()
    rows: Iterator[_Row]
    if {"csv", "tsv"} & set(suffixes):
        rows = _csv_rows(_text(data, path), path)
    elif {"json", "jsonl", "ndjson"} & set(suffixes) or start.startswith((b'{"', b'[{"')):
        rows = _json_rows(data, path)
    else:
        lines = io.StringIO(_text(data, path), newline=None)
        rows = (("", line.strip()) for line in lines if line.strip())
    found = (_prompt(value, f"{path}{place}", name) for place, value in rows)
    if not (prompts := list(islice(filter(None, found), MAX_PROMPTS))):
        raise BadInput(f"{path} holds no prompt")
    return prompts


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            magic = file.peek(6)
            unpack = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}.get(magic[:2])
            data: bytes = (unpack(file) if unpack else file).read(MAX_FILE_BYTES + 1)  # type: ignore[operator]
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than 1 GiB; give a part of it")
    if data.startswith((b"PAR1", b"PK\3\4")):
        raise BadInput(f"{path} is Parquet or a spreadsheet; save it as JSON Lines or CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _text(data: bytes, path: Path) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8; save the file as that") from None


def _json_rows(data: bytes, path: Path) -> Iterator[_Row]:
    pieces: list[bytes] | list[msgspec.Raw]
    if data[:4096].lstrip().startswith(b"["):
        try:  # each item is decoded only when it is needed
            pieces, place = msgspec.json.decode(data, type=list[msgspec.Raw]), ", item {}"
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{path}: not a JSON array: {error}") from None
    else:
        pieces, place = data.splitlines(), ":{}"
    for number, piece in enumerate(pieces, 1):
        if not (text := bytes(piece).removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            yield place.format(number), msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"{path}{place.format(number)}: not valid JSON: {error}") from None


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    """The header is the first row with a prompt column, under the separator that finds most."""
    csv.field_size_limit(MAX_FILE_BYTES)
    headers = [
        (len(header), separator, skip, header)
        for separator in "|\t;,"
        for skip, row in enumerate(islice(_csv_reader(text, separator), _MAX_TITLE_ROWS))
        if set(header := [cell.strip().lower() for cell in row]) & set(_TEXT_KEYS)
    ]
    if not headers:
        raise BadInput(f"{path}: no column is called {' or '.join(_TEXT_KEYS)}; add a header row")
    _, separator, skip, header = max(reversed(headers), key=lambda h: (-h[2], h[0]))
    for number, row in islice(enumerate(_csv_reader(text, separator), 1), skip + 1, None):
        if any(cell.strip() for cell in row[len(header) :]):
            raise BadInput(f"{path}, row {number}: more cells than the header; quote the prompt")
        if any(cell.strip() for cell in row):
            yield f", row {number}", dict(zip(header, map(str.strip, row), strict=False))


def _csv_reader(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _prompt(value: object, place: str, file_name: str) -> Prompt | None:
    """None for a ShareGPT conversation in which no person speaks."""
    if isinstance(value, str) and value:
        return Prompt(value, file_name)
    if not isinstance(value, dict):
        raise BadInput(f"{place}: expected an object with `prompt` or `messages`")
    row = {key.strip().lower(): item for key, item in value.items()}
    workload = fit_name(
        str(next((row[k] for k in _WORKLOAD_KEYS if row.get(k)), file_name)).strip()
    )
    match row:
        case {"messages": [dict(), *_] as messages}:
            return Prompt(list(messages), workload)
        case {"conversations": [*turns]}:
            said = (t.get("value") for t in turns if _is_a_persons_turn(t))
            return next((Prompt(_user_says(text), workload) for text in said if text), None)
        case {"turns": [str(first), *_]}:
            return Prompt(_user_says(first), workload)
    for key in _TEXT_KEYS:
        if isinstance(text := row.get(key), str) and text.strip():
            is_question = key in ("question", "instruction")
            return Prompt(_user_says(text) if is_question else text, workload)
    raise BadInput(f"{place}: found no `prompt` or `messages`")


def _is_a_persons_turn(turn: object) -> bool:
    return isinstance(turn, dict) and turn.get("from") in ("human", "user")


def _user_says(text: object) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]
