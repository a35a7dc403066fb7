"""Raw records: appended in compressed batches, each record once, and read back in order.

A row for each record would cost ten times the work. So a batch is one row, and what makes a resend
harmless is a receipt: the digests of a batch's records that finished in the same second.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import sqlalchemy as sa
from isal import isal_zlib

from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.schema import batches, deployments, receipts
from specwatch.record import Record

BATCH_RECORDS = 1000
BATCH_BYTES = 2**20
"""Unpacked. A batch ends with the record that passes this."""
_READ_BATCHES = 20
_READ_BYTES = 2**20
"""As stored. A read ends with the batch that passes this."""
_PIECE_BYTES = 2**18
_SECONDS_PER_QUERY = 500
_LOW_BITS = 2**17 - 1
_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(Record).decode_lines

_RECEIPTS = sa.select(receipts.c.digests).where(
    receipts.c.deployment_id == sa.bindparam("deployment"),
    receipts.c.second.in_(sa.bindparam("seconds", expanding=True)),
)
_COUNT = deployments.update().where(deployments.c.id == sa.bindparam("deployment"))


class Entry(msgspec.Struct, gc=False):
    """A record as it waits for its commit."""

    second: int
    digest: bytes
    ts: float
    line: bytes
    record: Record | None
    """What `line` decodes to, if that is kept for the detector."""


class NewRecords(NamedTuple):
    """Records that were just committed, so that the detector need not read them back."""

    generation: int
    """Of the store, from before the commit."""
    first: int
    records: list[Record]
    """From number `first` on. Empty unless all of them were kept decoded."""

    @classmethod
    def of(cls, generation: int, first: int, posts: list[list[Entry]]) -> "NewRecords":
        kept = [entry.record for post in posts for entry in post if entry.record]
        return cls(generation, first, kept if len(kept) == sum(map(len, posts)) else [])


class StoredBatch(NamedTuple):
    first: int
    size: int
    deflated: bytes

    def pieces(self) -> Iterator[bytes]:
        """Whole lines, a few at a time, whatever the size of the batch."""
        inflater, unfinished = zlib.decompressobj(), bytearray()
        for start in range(0, len(self.deflated), _PIECE_BYTES):
            deflated = self.deflated[start : start + _PIECE_BYTES]
            while text := inflater.decompress(deflated, _PIECE_BYTES):
                deflated = inflater.unconsumed_tail
                if end := text.rfind(b"\n") + 1:
                    yield bytes(unfinished) + text[:end]
                    unfinished.clear()
                unfinished += text[end:]
        if not inflater.eof:
            raise zlib.error(f"the batch that starts at record {self.first} is cut off")


def decode_batches(batches: Iterable[StoredBatch]) -> Iterator[list[Record]]:
    """Their records a few hundred at a time, or fewer if they are long."""
    for batch in batches:
        yield from map(_decode_lines, batch.pieces())


def in_chunks(
    entries: Iterable[_T], size_of: Callable[[_T], int], most: int, most_size: int
) -> Iterator[list[_T]]:
    """Each ends with the entry that fills it, by count or by size."""
    chunk: list[_T] = []
    size = 0
    for entry in entries:
        chunk.append(entry)
        size += size_of(entry)
        if len(chunk) == most or size >= most_size:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class EntryMaker:
    """Makes the entries of one post or file."""

    def __init__(self, *, keeps_records: bool = False) -> None:
        self._keeps_records = keeps_records
        self._twins: dict[bytes, int] = defaultdict(int)

    def entry(self, record: Record, ts: float, line: bytes | None = None) -> Entry:
        """`ts` is stored. The record's own time only serves to know it again.

        `line` is the record encoded, where the caller has that.
        """
        line, second = line or _encode(record), int(record.ts)
        if record.id:
            name = f"{record.id}\0{record.replica}".encode()
        else:
            # Equal lines in one post are different requests; in two posts they are a resend.
            content = blake2b(line, digest_size=8).digest()
            self._twins[content] += 1
            name = b"%b%d" % (content, self._twins[content])
        if ts != record.ts:
            record = msgspec.structs.replace(record, ts=ts)
            line = _encode(record)
        digest = blake2b(name, digest_size=8).digest()
        return Entry(second, digest, ts, line, record if self._keeps_records else None)


def append(
    db: sa.Connection, deployment: Deployment, posts: Sequence[Sequence[Entry]], now: float
) -> list[list[Entry]]:
    """Store what is not a resend, for a locked deployment. Return that, for each post.

    The detector reads records as they are stored, so each post is put in order of time.
    """
    known = _known_digests(db, deployment, list(chain.from_iterable(posts)))
    accepted: list[list[Entry]] = [[] for _ in posts]
    for post, new in zip(posts, accepted, strict=True):
        for entry in sorted(post, key=attrgetter("ts")) if post else ():
            if entry.digest not in known:
                known.add(entry.digest)
                new.append(entry)
    counts = {"deployment": deployment.id, "seen_at": now}
    if fresh := list(chain.from_iterable(accepted)):
        _insert_batches(db, deployment, fresh, now)
        newest_ts = max(deployment.newest_ts or 0, *map(attrgetter("ts"), fresh))
        received = deployment.received + len(fresh)
        counts |= {"received": received, "received_at": now, "newest_ts": newest_ts}
    db.execute(_COUNT, counts)
    return accepted


def unknown(db: sa.Connection, deployment: Deployment, entries: list[Entry]) -> list[Entry]:
    """Those that `append` would not take for a resend."""
    known = _known_digests(db, deployment, entries)
    return [entry for entry in entries if entry.digest not in known]


def _known_digests(db: sa.Connection, deployment: Deployment, entries: list[Entry]) -> set[bytes]:
    """All of the entries' digests that are stored, and some others."""
    known: set[bytes] = set()
    seconds = list({entry.second for entry in entries})
    wanted = np.frombuffer(b"".join([entry.digest for entry in entries]), "<u8")
    # Most stored digests differ from all wanted ones in their low bits, which is quick to see.
    has_low_bits = np.zeros(_LOW_BITS + 1, bool)
    has_low_bits[wanted & _LOW_BITS] = True
    for start in range(0, len(seconds), _SECONDS_PER_QUERY):
        chunk = {
            "deployment": deployment.id,
            "seconds": seconds[start : start + _SECONDS_PER_QUERY],
        }
        stored = np.frombuffer(b"".join(db.scalars(_RECEIPTS, chunk)), "<u8")
        known.update(stored[has_low_bits[stored & _LOW_BITS]].view("V8").tolist())
    return known


def _insert_batches(
    db: sa.Connection, deployment: Deployment, entries: list[Entry], now: float
) -> None:
    common, first = {"deployment_id": deployment.id, "received_at": now}, deployment.received
    batch_rows, receipt_rows = [], []
    for chunk in in_chunks(entries, lambda entry: len(entry.line), BATCH_RECORDS, BATCH_BYTES):
        times, by_second = [entry.ts for entry in chunk], defaultdict(list)
        lines = isal_zlib.compress(b"\n".join([*(entry.line for entry in chunk), b""]), 1)
        span = {"first_ts": min(times), "last_ts": max(times)}
        batch_rows.append({**common, **span, "first": first, "records": len(chunk), "lines": lines})
        for entry in chunk:
            by_second[entry.second].append(entry.digest)
        receipt_rows += [
            {**common, "second": second, "batch": first, "digests": b"".join(digests)}
            for second, digests in by_second.items()
        ]
        first += len(chunk)
    db.execute(batches.insert(), batch_rows)
    db.execute(receipts.insert(), receipt_rows)


def read_batches(
    db: sa.Connection,
    deployment_id: int,
    first: int,
    *,
    since: float | None = None,
    until: float | None = None,
) -> list[StoredBatch]:
    """The next few batches, from the record numbered `first`, that reach into the given time."""
    wanted = [batches.c.deployment_id == deployment_id, batches.c.first >= first]
    if since is not None:
        wanted.append(batches.c.last_ts >= since)
    if until is not None:
        wanted.append(batches.c.first_ts < until)
    sizes = sa.select(batches.c.first, sa.func.length(batches.c.lines)).where(*wanted)
    next_few = db.execute(sizes.order_by(batches.c.first).limit(_READ_BATCHES)).all()
    fitting = next(in_chunks(next_few, itemgetter(1), _READ_BATCHES, _READ_BYTES), None)
    if fitting is None:
        return []
    query = sa.select(batches.c.first, batches.c.records, batches.c.lines)
    query = query.where(*wanted, batches.c.first <= fitting[-1].first)
    return [StoredBatch(*row) for row in db.execute(query.order_by(batches.c.first))]
