"""Text as it comes from a terminal: colour codes, pod prefixes, timestamps, any line ending."""

import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

from specwatch.errors import BadInput

MAX_BYTES = 128 * 2**20

# Also as `cat -v`, `less` and JSON logs spell the escape character.
_COLOUR = re.compile(r"(?:\x1b|\^\[|\\u001b|\\x1b|\\033|ESC)\[[0-9;?]{0,32}[A-Za-z]")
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
        data = _read_bytes(source)
        if data.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as gzipped:
                data = _unpacked(gzipped)
        elif data.startswith(b"\xfd7zXZ\0"):
            with lzma.LZMAFile(io.BytesIO(data)) as packed:
                data = _unpacked(packed)
    except (gzip.BadGzipFile, lzma.LZMAError, zlib.error):
        raise BadInput(f"{source} is a damaged archive") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {source}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES // 2**20} MiB; pipe its `tail` in")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8", errors="replace")


def _read_bytes(source: str) -> bytes:
    if source == "-":
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    with Path(source).open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _unpacked(archive: gzip.GzipFile | lzma.LZMAFile) -> bytes:
    """Of an archive that is cut off, what there is."""
    data = bytearray()
    try:
        while len(data) <= MAX_BYTES and (chunk := archive.read1(2**20)):
            data += chunk
    except EOFError:
        pass
    return bytes(data)


def lines_of(text: str) -> list[Line]:
    """The last line is empty unless the text ends in the middle of one."""
    text = _COLOUR.sub("", text).replace("\ufeff", "").replace("\xa0", " ")
    lines = []
    for whole in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        prefix = _PREFIX.match(whole)
        assert prefix  # every part of it is optional
        pod = prefix["kubectl"] or prefix["compose"] or prefix["stern"]
        lines.append(Line(whole, whole[prefix.end() :], pod))
    return lines
