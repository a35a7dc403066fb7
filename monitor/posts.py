"""Turn the body of a post into entries for the store, at a bounded cost."""

import lzma
import time
from collections import defaultdict

import msgspec
from isal import isal_zlib

from specwatch.errors import BadInput, CannotTell
from specwatch.ingest import MAX_BODY_BYTES, IngestReply, Statement
from specwatch.jsonl import Refusal, parse_lines
from specwatch.monitor.store.collectors import CheckIn
from specwatch.monitor.store.records import Entry, EntryMaker
from specwatch.opaque_ids import opaque_id
from specwatch.record import Record, inconsistency

MAX_LINES = 200_000
MAX_REFUSALS = 100
CLOCK_TOLERANCE_S = 10.0
"""A smaller difference between two clocks may be the post's time on the way."""
_SMALL_BYTES = 2**21
"""The records of a larger body are not kept decoded, which takes four times the memory."""
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
_MAX_STREAMS = 100
_DAMAGED = "the compressed body is damaged or cut off; nothing was stored"
_decode, _encode = msgspec.json.Decoder(Record).decode, msgspec.json.Encoder().encode


class TooLarge(BadInput):
    pass


class Busy(CannotTell):
    def __init__(self) -> None:
        super().__init__("the monitor is busy; send it again")


class DeploymentEntries(msgspec.Struct):
    """A post's records of one deployment."""

    entries: list[Entry] = []
    line_numbers: list[int] = []


class Post:
    def __init__(
        self, body: bytes, sender: CheckIn | None = None, statement: Statement | None = None
    ) -> None:
        self.body, self.sender, self.statement = body, sender, statement
        self.by_deployment: dict[str, DeploymentEntries] = defaultdict(DeploymentEntries)
        self.reply = IngestReply()
        self.error: Exception | None = None
        """If there is one, the sender gets it in place of the reply."""
        self._received_at = time.time()
        if sender:
            self.by_deployment[sender.deployment] = DeploymentEntries()

    def read(self) -> int:
        """Fill `by_deployment`, and return the size of the unpacked body."""
        data = _unpacked(self.body)
        if len(data) > MAX_LINES and max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
            raise TooLarge(f"the body has more than {MAX_LINES:,} lines; split it")
        is_small, sender, now = len(data) <= _SMALL_BYTES, self.sender, self._received_at
        skew_s = (sender.clock_skew_s if sender else None) or 0.0
        correction_s = -skew_s if abs(skew_s) > CLOCK_TOLERANCE_S else 0.0
        maker = EntryMaker(keeps_records=is_small)
        for number, line in enumerate(data.splitlines(), 1):
            exact = _exact_record(line) if len(line) <= _SMALL_BYTES else None
            if (record := exact or self._lenient_record(line, number)) is None:
                continue
            if sender and not record.deployment:
                record.deployment, exact = sender.deployment, None
            # One time in the future would end a baseline's learning and expire the history.
            ts = max(0.0, record.ts + correction_s) if correction_s else record.ts
            ts = now if ts > now + CLOCK_TOLERANCE_S else ts
            ours = self.by_deployment[record.deployment_name]
            ours.entries.append(maker.entry(record, ts, line if exact else None))
            ours.line_numbers.append(number)
        return len(data)

    def refuse(self, line_numbers: list[int], cause: str) -> None:
        reply = self.reply
        reply.rejected += len(line_numbers)
        if len(reply.refusals) < MAX_REFUSALS or line_numbers[0] < reply.refusals[-1].line:
            reply.refusals += [Refusal(line, cause) for line in line_numbers[:MAX_REFUSALS]]
            reply.refusals = sorted(reply.refusals, key=lambda each: each.line)[:MAX_REFUSALS]

    def _lenient_record(self, line: bytes, number: int) -> Record | None:
        item = next(parse_lines((line,), Record), None)
        if isinstance(item, Refusal):
            self.refuse([number], item.cause)
            return None
        return item


def _exact_record(line: bytes) -> Record | None:
    """A sound record whose line is just what the store would write, as a collector's lines are.

    Such a line has no field to drop or respell and no escape that could be a NUL.
    """
    try:
        record = _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if _encode(record) != line or ord("\\") in line or inconsistency(record):
        return None
    request_id = record.request_id
    return record if not request_id or opaque_id(request_id) == request_id else None


def _unpacked(body: bytes) -> bytes:
    """Gzip and xz need no Content-Encoding, since no JSON starts as they do.

    Files that were joined with `cat` are read whole. `lzma.open` would skip a damaged later one.
    """
    if not body.startswith((_GZIP, _XZ)):
        return body
    data = b""
    for _ in range(_MAX_STREAMS):
        is_gzip = body.startswith(_GZIP)
        stream = isal_zlib.decompressobj(31) if is_gzip else lzma.LZMADecompressor(memlimit=2**27)
        try:
            data += stream.decompress(body, MAX_BODY_BYTES + 1 - len(data))
        except (lzma.LZMAError, isal_zlib.error):  # type: ignore[misc]  # wrong in its stub
            raise BadInput(_DAMAGED) from None
        if len(data) > MAX_BODY_BYTES:
            raise TooLarge(f"the body unpacks to more than {MAX_BODY_BYTES // 2**20} MiB; split it")
        if not stream.eof:
            raise BadInput(_DAMAGED)
        if not (body := stream.unused_data.lstrip(b"\0")):
            return data
    raise TooLarge(f"the body joins more than {_MAX_STREAMS} compressed files; split it")
