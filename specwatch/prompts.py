"""Open a file of prompts: JSON Lines, a JSON array, CSV or text."""

import codecs
import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import msgspec

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.prompt_rows import PROMPT_KEYS, Prompt, by_plain_names, prompt_in
from specwatch.record import fit_name
from specwatch.spellings import Ambiguous, plain_name

__all__ = ["MAX_FILE_BYTES", "Prompt", "read_prompts"]

MAX_FILE_BYTES = 2**30  # ShareGPT is about 650 MiB
MAX_PROMPTS = 200_000
_MAX_TITLE_ROWS = 10
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_Row = tuple[str, object]
"""Where a row stands, and its value. A CSV row is a tuple of pairs, since names may repeat."""


class _Listing(msgspec.Struct):
    """One object with all the rows, as in Anthropic's batches or Hugging Face's viewer."""

    requests: list[msgspec.Raw] = []
    rows: list[msgspec.Raw] = []


def read_prompts(
    path: Path, max_bytes: int = MAX_FILE_BYTES, on_skip: Callable[[str], None] = lambda _: None
) -> list[Prompt]:
    """Errors name the line and never quote it. Without a label, the file's name is the workload.

    `on_skip` is told, in a sentence, of rows that gave no prompt.
    """
    name, *suffixes = fit_name(path.name).lower().split(".")
    if {"parquet", "xlsx", "xls", "ods"} & set(suffixes[-1:]):
        raise BadInput(f"{path} is Parquet or a spreadsheet; save it as JSON Lines or CSV")
    data = read_file(path, max_bytes).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        raise BadInput(f"{path} is not UTF-8 text; save it as that")
    rows: Iterator[_Row]
    if {"csv", "tsv"} & set(suffixes):
        rows = _csv_rows(_text(data), path)
    elif {"json", "jsonl", "ndjson"} & set(suffixes) or _JSON_START.match(data):
        rows = _json_rows(data, path)
    else:
        rows = (("", text) for line in io.StringIO(_text(data)) if (text := line.strip()))
    found = [_prompt(value, f"{path}{place}", name) for place, value in islice(rows, MAX_PROMPTS)]
    if not (prompts := list(filter(None, found))):
        raise BadInput(f"{path} holds no prompt")
    if skipped := len(found) - len(prompts):
        on_skip(f"No user speaks in {skipped:,} of the rows of {path.name}, so they were skipped.")
    if len(found) == MAX_PROMPTS:
        on_skip(f"No more than the first {MAX_PROMPTS:,} rows of {path.name} were read.")
    return prompts


def _text(data: bytes) -> str:
    return data.replace(codecs.BOM_UTF8, b"").decode()  # `cat` leaves BOMs in the middle


def _json_rows(data: bytes, path: Path) -> Iterator[_Row]:
    pieces: io.BytesIO | list[msgspec.Raw]
    if re.match(rb"\s*\[", data):
        try:  # each item is decoded only when it is needed
            pieces, place = msgspec.json.decode(data, type=list[msgspec.Raw]), ", item {}"
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{path}: not one JSON array, nor an object a line: {error}") from None
    else:
        pieces, place = io.BytesIO(data), ":{}"
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            listing = msgspec.json.decode(data, type=_Listing)
            if items := listing.requests or listing.rows:
                pieces, place = items, ", item {}"
    for number, piece in enumerate(pieces, 1):
        if not (text := bytes(piece).removeprefix(codecs.BOM_UTF8).strip()):
            continue
        where = place.format(number)
        try:
            yield where, msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "give one object a line, or an array" if text == b"{" else error
            raise BadInput(f"{path}{where}: not valid JSON: {cause}") from None


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    separator, number, header = _csv_header(text, path)
    plain_header = list(map(plain_name, header))
    header = [re.sub(r"[ -]", "_", name) for name in header]  # such as `Max tokens`
    try:
        for row in islice(_csv_reader(text, separator), number, None):
            number += 1
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise BadInput(
                    f"{path}, row {number}: more cells than the header; quote the prompt"
                )
            if any(cells) and list(map(plain_name, cells)) != plain_header:
                yield f", row {number}", tuple(zip(header, cells, strict=False))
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
        if set(map(plain_name, row)) & {*PROMPT_KEYS, "body"}
    ]
    if not headers:
        raise BadInput(
            f"{path}: no column is called prompt, question or messages; add a header row"
        )
    return min(headers, key=lambda found: (found[1], -len(found[2])))


def _csv_reader(text: str, separator: str, *, strict: bool = True) -> Iterator[list[str]]:
    """Unless it is strict, one stray quote makes a single prompt of all the rows after it."""
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _prompt(value: object, place: str, file_name: str) -> Prompt | None:
    if isinstance(value, str) and value:
        return Prompt(value, file_name)
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, dict | tuple):
        raise BadInput(f"{place}: expected an object with `prompt` or `messages`")
    try:
        row = by_plain_names(value.items() if isinstance(value, dict) else value)
        return prompt_in(row, file_name)
    except (Ambiguous, ValueError) as error:
        raise BadInput(f"{place}: {error}") from None
    except RecursionError:
        raise BadInput(f"{place}: it is nested too deeply") from None
