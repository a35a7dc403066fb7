"""Read prompts: ShareGPT, MT-Bench, GSM8K and HumanEval as published, JSON Lines, CSV or text."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.record import fit_name
from specwatch.spellings import Ambiguous, agreed_value, plain_message, plain_name, spellings_of

MAX_FILE_BYTES = 2**30  # ShareGPT is about 650 MiB
MAX_PROMPTS = 200_000
_TEXT_KEYS = ("prompt", "question", "instruction", "text")
_WORKLOAD_KEYS = ("workload", "category", "domain")
_SHAPE_KEYS = ("messages", "conversations", "conversation", "turns", "input")
_TURN_KEYS = ("from", "value", "role", "content")
_KEYS = frozenset((*_TEXT_KEYS, *_WORKLOAD_KEYS, *_SHAPE_KEYS, *_TURN_KEYS))
_MAX_TITLE_ROWS = 10
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_Row = tuple[str, object]
"""Where a row stands, and its value."""
_Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Prompt:
    content: str | _Messages
    """Text goes to /v1/completions, and messages to /v1/chat/completions."""
    workload: str

    def as_chat(self) -> "Prompt":
        is_text = isinstance(self.content, str)
        return Prompt(_user_says(self.content), self.workload) if is_text else self


class _Fields(Mapping[str, Any]):
    """An object or a row, by plain names. An ambiguous name is an error only once it is needed."""

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self._spellings = spellings_of(_KEYS, pairs)

    def __getitem__(self, name: str) -> Any:
        return agreed_value(self._spellings[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._spellings)

    def __len__(self) -> int:
        return len(self._spellings)


def read_prompts(path: Path, max_bytes: int = MAX_FILE_BYTES) -> list[Prompt]:
    """Errors name the line and never quote it. Without a label, the file's name is the workload."""
    data = read_file(path, max_bytes).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if data.startswith((b"PAR1", b"PK\3\4")):
        raise BadInput(f"{path} is Parquet or a spreadsheet; save it as JSON Lines or CSV")
    name, *suffixes = fit_name(path.name).lower().split(".")
    rows: Iterator[_Row]
    if {"csv", "tsv"} & set(suffixes):
        rows = _csv_rows(_text(data, path), path)
    elif {"json", "jsonl", "ndjson"} & set(suffixes) or _JSON_START.match(data):
        rows = _json_rows(data, path)
    else:
        rows = (("", text) for line in io.StringIO(_text(data, path)) if (text := line.strip()))
    found = (_prompt(value, f"{path}{place}", name) for place, value in rows)
    if not (prompts := list(islice(filter(None, found), MAX_PROMPTS))):
        raise BadInput(f"{path} holds no prompt")
    return prompts


def _text(data: bytes, path: Path) -> str:
    if b"\0" in data:
        raise BadInput(f"{path} is not UTF-8 text; save it as that")
    try:
        return data.replace(codecs.BOM_UTF8, b"").decode()  # `cat` leaves BOMs in the middle
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8; save the file as that") from None


def _json_rows(data: bytes, path: Path) -> Iterator[_Row]:
    pieces: io.BytesIO | list[msgspec.Raw]
    if re.match(rb"\s*\[", data):
        try:  # each item is decoded only when it is needed
            pieces, place = msgspec.json.decode(data, type=list[msgspec.Raw]), ", item {}"
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{path}: not one JSON array, nor an object a line: {error}") from None
    else:
        pieces, place = io.BytesIO(data), ":{}"
    for number, piece in enumerate(pieces, 1):
        if not (text := bytes(piece).removeprefix(codecs.BOM_UTF8).strip()):
            continue
        where = place.format(number)
        try:
            yield where, msgspec.json.decode(text.decode())
        except UnicodeDecodeError:
            raise BadInput(f"{path}{where}: not UTF-8; save the file as that") from None
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "give one object a line, or an array" if text == b"{" else error
            raise BadInput(f"{path}{where}: not valid JSON: {cause}") from None


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    separator, number, header = _csv_header(text, path)
    plain_header = list(map(plain_name, header))
    try:
        for row in islice(_csv_reader(text, separator), number, None):
            number += 1
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise BadInput(
                    f"{path}, row {number}: more cells than the header; quote the prompt"
                )
            if any(cells) and list(map(plain_name, cells)) != plain_header:
                yield f", row {number}", _Fields(zip(header, cells, strict=False))
    except csv.Error:
        raise BadInput(
            f"{path}, row {number + 1}: a quote is not closed where its cell ends; "
            "write a quote inside a cell twice"
        ) from None


def _csv_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The first row with a prompt column, under the separator that finds most columns in it."""
    start = text[: 2**16]
    headers = [
        (separator, number, [cell.strip() for cell in row])
        for separator in ",;\t|"
        for number, row in enumerate(
            islice(_csv_reader(start, separator, strict=False), _MAX_TITLE_ROWS), 1
        )
        if set(map(plain_name, row)) & set(_TEXT_KEYS)
    ]
    if not headers:
        raise BadInput(f"{path}: no column is called {' or '.join(_TEXT_KEYS)}; add a header row")
    return min(headers, key=lambda found: (found[1], -len(found[2])))


def _csv_reader(text: str, separator: str, *, strict: bool = True) -> Iterator[list[str]]:
    """Unless it is strict, one stray quote makes a single prompt of all the rows after it."""
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _prompt(value: object, place: str, file_name: str) -> Prompt | None:
    """None for a ShareGPT conversation in which no person speaks."""
    if isinstance(value, str) and value:
        return Prompt(value, file_name)
    if not isinstance(row := _by_plain_names(value), _Fields):
        raise BadInput(f"{place}: expected an object with `prompt` or `messages`")
    try:
        return _prompt_in(row, place, file_name)
    except Ambiguous as error:
        raise BadInput(f"{place}: {error}") from None


def _prompt_in(row: _Fields, place: str, file_name: str) -> Prompt | None:
    label = next((row[key] for key in _WORKLOAD_KEYS if row.get(key)), file_name)
    workload = fit_name(str(label).strip())
    match row:
        case {"messages": [dict(), *_] as messages} | {"prompt": [dict(), *_] as messages}:
            return Prompt(list(map(plain_message, messages)), workload)
        case {"conversations": [*turns]} | {"conversation": [*turns]}:
            first = next(filter(None, map(_what_a_person_says, turns)), None)
            return Prompt(_user_says(first), workload) if first else None
        case {"turns": [str(first), *_]} | {"prompt": [str(first), *_]}:
            return Prompt(_user_says(first), workload)
        case {"instruction": str(task), "input": str(given)} if given and "prompt" not in row:
            return Prompt(_user_says(f"{task}\n\n{given}"), workload)
    for key in _TEXT_KEYS:
        if isinstance(text := row.get(key), str) and text.strip():
            is_question = key in ("question", "instruction")
            return Prompt(_user_says(text) if is_question else text, workload)
    raise BadInput(f"{place}: found no `prompt` or `messages`")


def _by_plain_names(value: object) -> object:
    return _Fields(value.items()) if isinstance(value, dict) else value


def _what_a_person_says(turn: object) -> object:
    match _by_plain_names(turn):
        case {"from": "human" | "user", "value": text} | {"role": "user", "content": text}:
            return text
    return None


def _user_says(text: object) -> _Messages:
    return [{"role": "user", "content": text}]
