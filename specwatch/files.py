"""The one reader of the files that users name. The name `-` is standard input.

xopen unpacks gzip, xz, bzip2 and zstd. webencodings decodes UTF-8, or the UTF-16 that a byte order
mark announces, which PowerShell's `>` and Excel's "Unicode text" write. Nothing is guessed.
"""

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from specwatch.errors import BadInput

_CHUNK_BYTES = 2**12
"""Small, since a gzip file that is cut off loses the chunk in which it ends."""


class DamagedFile(BadInput):
    """What was read before it was raised is sound."""


def name_of(file: Path | str) -> str:
    return "standard input" if str(file) == "-" else str(file)


def read_file(file: Path | str, max_bytes: int) -> bytes:
    """All of its text, as valid UTF-8: a `str` may take four times the memory."""
    text = io.BytesIO()
    for chunk in _decoded(file, "surrogateescape"):
        try:
            text.write(chunk.encode())
        except UnicodeEncodeError as error:
            line = text.getvalue().count(b"\n") + chunk.count("\n", 0, error.start) + 1
            raise BadInput(
                f"{name_of(file)}:{line}: not UTF-8 text; save the file as that"
            ) from None
        if text.tell() > max_bytes:
            raise BadInput(f"{name_of(file)} is larger than {max_bytes // 2**20:,} MiB")
    return text.getvalue()


def read_lines(file: Path | str, max_chars: int, errors: str) -> Iterator[str]:
    """Its lines, without their LF, CRLF or CR, in bounded memory. `errors` is as for `open`.

    Of a line that is longer than `max_chars`, only enough is given to show that.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, is_given = "", False
    for chunk in _decoded(file, errors):
        more, *later = newlines.decode(chunk).split("\n")
        if not is_given:
            line += more
            if is_given := bool(later) or len(line) > max_chars:
                yield line
        if later:
            line, is_given = later.pop(), False
            yield from later
    if line and not is_given:
        yield line


def _decoded(file: Path | str, errors: str) -> Iterator[str]:
    import webencodings  # here, so that a sidecar that reads no file loads neither
    import xopen

    with _opened(file) as stream:
        try:
            with xopen.xopen(stream, "rb", threads=0) as unpacked:
                chunks = iter(lambda: cast(io.BufferedIOBase, unpacked).read1(_CHUNK_BYTES), b"")
                yield from webencodings.iter_decode(chunks, "utf-8", errors)[0]
        except Exception:  # each of xopen's decompressors has errors of its own
            raise DamagedFile(f"cannot read {name_of(file)}: it is damaged or cut off") from None


def _opened(file: Path | str) -> BinaryIO:
    if str(file) == "-":
        return sys.stdin.buffer
    try:  # by descriptor, as xopen would believe a name, and a browser may unpack a .gz under it
        return os.fdopen(os.open(file, os.O_RDONLY), "rb")
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
