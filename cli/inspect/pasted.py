"""Text as it comes from a terminal: colour codes, pod prefixes, timestamps, any line ending."""

import contextlib
import re
import sys
from pathlib import Path
from typing import IO, NamedTuple

from specwatch.errors import BadInput
from specwatch.files import DAMAGED, as_utf8, unpacked

MAX_BYTES = 128 * 2**20

# Also as `cat -v`, `less` and JSON logs spell the escape character.
_COLOUR = re.compile(r"(?:\x1b|\^\[|\\u001b|\\x1b|\\033|ESC)(?:\[[0-9;?]{0,32}[A-Za-z]|\(B)")
_STAMP = r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]{0,10}(?:Z|[+-]\d\d:?\d\d)?\]?[ \t]"
_PREFIX = re.compile(
    rf"(?:{_STAMP}(?:std(?:out|err) [FP] )?)?"  # kubectl --timestamps, or the runtime's own file
    r"(?:\[pod/(?P<kubectl>[\w.-]{1,253})/[\w.-]{1,63}\] "
    r"|(?P<compose>[\w.-]{1,128}) {1,64}\| "
    r"|(?P<stern>[a-z0-9.]{1,63}(?:-[a-z0-9.]{1,63}){1,12})"
    r" [a-z][a-z0-9-]{0,62} (?=[(\[A-Z#]|\S+[:_]))?"
    rf"(?:{_STAMP})?"
)


class Line(NamedTuple):
    whole: str
    text: str
    """Without what a log viewer put before it."""
    pod: str | None


def read_text(source: str) -> str:
    """Read a file, or standard input for `-`; plain, gzipped or xz; UTF-8 or UTF-16."""
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as stream:
            data = _what_there_is(stream)
    except DAMAGED:
        raise BadInput(f"{source} is a damaged archive") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {source}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES // 2**20} MiB; pipe its `tail` in")
    return as_utf8(data).decode(errors="replace")


def _what_there_is(stream: IO[bytes]) -> bytes:
    """Also of an archive that is cut off."""
    data, contents = bytearray(), unpacked(stream)
    with contextlib.suppress(EOFError):
        while len(data) <= MAX_BYTES and (chunk := contents.read1(2**20)):
            data += chunk
    return bytes(data)


def lines_of(text: str) -> list[Line]:
    text = _COLOUR.sub("", text).replace("\ufeff", "").replace("\xa0", " ")
    lines = []
    for whole in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        prefix = _PREFIX.match(whole)
        assert prefix  # every part of it is optional
        pod = prefix["kubectl"] or prefix["compose"] or prefix["stern"]
        lines.append(Line(whole, whole[prefix.end() :], pod))
    return lines
