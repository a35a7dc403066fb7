"""Turn the body of a post into entries for the store, at a bounded cost."""

import lzma
import zlib
from collections import defaultdict

import msgspec

from specwatch.errors import BadInput, CannotTell
from specwatch.ingest import MAX_BODY_BYTES
from specwatch.jsonl import Refusal, parse_lines
from specwatch.monitor.store.collectors import CheckIn
from specwatch.monitor.store.records import Entry, Packer
from specwatch.record import Record

MAX_LINES = 200_000
MAX_REFUSALS = 100
CLOCK_TOLERANCE_S = 10.0
"""A smaller difference between two clocks may be the post's time on the way."""
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
_MAX_STREAMS = 100


class TooLarge(BadInput):
    pass


class Busy(CannotTell):
    def __init__(self) -> None:
        super().__init__("the monitor is busy; send it again")


class Part(msgspec.Struct):
    """A post's records of one deployment."""

    entries: list[Entry] = []
    first_lines: list[int] = []
    """Their line numbers, as far as a reply may need them."""


class Post:
    def __init__(self, sender: CheckIn | None, now: float) -> None:
        self.sender = sender
        self.parts: dict[str, Part] = defaultdict(Part)
        self.size_bytes = 0
        self.rejected = 0
        self.refusals: list[Refusal] = []
        self._now = now
        self._packer = Packer()
        skew_s = (sender.clock_skew_s if sender else None) or 0.0
        self._correction_s = -skew_s if abs(skew_s) > CLOCK_TOLERANCE_S else 0.0
        if sender:
            self.parts[sender.deployment] = Part()

    def read(self, body: bytes) -> None:
        data = _as_text(body)
        self.size_bytes = len(data)
        for number, line in enumerate(data.splitlines(), 1):
            for item in parse_lines((line,), Record):
                if isinstance(item, Refusal):
                    self.refuse([number], 1, item.cause)
                else:
                    self._add(item, number)

    def _add(self, record: Record, number: int) -> None:
        if self.sender and not record.deployment:
            record.deployment = self.sender.deployment
        # One time in the future would end a baseline's learning and expire the history.
        ts = max(0.0, record.ts + self._correction_s)
        ts = self._now if ts > self._now + CLOCK_TOLERANCE_S else ts
        part = self.parts[record.deployment_name]
        part.entries.append(self._packer.entry(record, ts))
        if len(part.first_lines) < MAX_REFUSALS:
            part.first_lines.append(number)

    def refuse(self, first_lines: list[int], count: int, cause: str) -> None:
        self.rejected += count
        if len(self.refusals) < MAX_REFUSALS:
            self.refusals += [Refusal(line, cause) for line in first_lines]


def _as_text(body: bytes) -> bytes:
    """The body is plain, gzipped or xz, whatever its headers say."""
    data = _unpacked(body)
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(f"the body unpacks to more than {MAX_BODY_BYTES // 2**20} MiB; split it")
    if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise TooLarge(f"the body has more than {MAX_LINES:,} lines; split it")
    return data


def _unpacked(body: bytes) -> bytes:
    """No more than it takes to pass the limit. Files that were joined with `cat` are read whole."""
    if not body.startswith((_GZIP, _XZ)):
        return body
    damaged = BadInput("the compressed body is damaged or cut off; nothing was stored")
    data = b""
    for _ in range(_MAX_STREAMS):
        is_gzip = body.startswith(_GZIP)
        stream = zlib.decompressobj(31) if is_gzip else lzma.LZMADecompressor(memlimit=2**27)
        try:
            data += stream.decompress(body, MAX_BODY_BYTES + 1 - len(data))
        except (lzma.LZMAError, zlib.error):
            raise damaged from None
        if len(data) > MAX_BODY_BYTES:
            return data
        if not stream.eof:
            raise damaged
        if not (body := stream.unused_data.lstrip(b"\0")):
            return data
    raise TooLarge(f"the body joins more than {_MAX_STREAMS} compressed files; split it")
