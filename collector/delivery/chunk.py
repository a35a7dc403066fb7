"""One piece of the spool: records of one run, in a file or else in memory."""

import gzip
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from specwatch.collector.delivery.account import Account

PLAIN, PACKED = ".jsonl", ".gz"
_check_record = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(eq=False)
class Chunk:
    account: Account
    path: Path | None
    since: float
    """When its first record came, in Unix seconds."""
    size: int = 0
    records: int = 0
    memory: bytearray = field(default_factory=bytearray)
    inherited: bool = False
    """Another process wrote it, and may have died in the middle of a line."""
    answered: set[int] = field(default_factory=set)
    """The lines on which the monitor has given its word."""
    delivered: int = 0
    held_back: set[int] = field(default_factory=set)
    """The lines that something on the way to the monitor does not let through."""
    rests_until: float = 0.0

    def read(self) -> list[bytes]:
        """Its records. What is damaged is left out, and its run's account will miss it."""
        data = self.path.read_bytes() if self.path else bytes(self.memory)
        if self.path and self.path.suffix == PACKED:
            try:
                data = gzip.decompress(data)
            except (EOFError, zlib.error) as error:
                raise OSError(f"{self.path.name} is damaged") from error
        lines = data.splitlines(keepends=True)
        if not self.inherited:
            return lines
        # A machine that lost power may leave zeros in place of what it had not written.
        return list(filter(_is_whole, (line.strip(b"\0\r\n") + b"\n" for line in lines)))


class Shipment(NamedTuple):
    """The records of one post: these lines of a chunk."""

    chunk: Chunk
    lines: list[int]
    body: bytes


def _is_whole(line: bytes) -> bool:
    try:
        _check_record(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
