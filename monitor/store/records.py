"""Raw records: appended in compressed batches, each record once, and read back in order.

A row for each record would cost ten times the work. So a batch is one row, and what makes a resend
harmless is a receipt: the digests of a batch's records that finished in the same second.
"""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import sqlalchemy as sa

from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.schema import batches, deployments, receipts
from specwatch.record import Record

BATCH_RECORDS = 1000
BATCH_BYTES = 2**20
"""Unpacked. A batch ends with the record that passes this."""
_READ_BATCHES = 20
_READ_BYTES = 2**20
"""As stored. A read ends with the batch that passes this."""
_RUN_BYTES = 2**15
_SECONDS_PER_QUERY = 500
_T = TypeVar("_T")
_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(Record).decode_lines

_RECEIPTS = sa.select(receipts.c.digests).where(
    receipts.c.deployment_id == sa.bindparam("deployment"),
    receipts.c.second.in_(sa.bindparam("seconds", expanding=True)),
)
_COUNT = deployments.update().where(deployments.c.id == sa.bindparam("deployment"))


class Entry(NamedTuple):
    """A record as it waits for its commit."""

    second: int
    digest: int
    ts: float
    line: bytes


class StoredBatch(NamedTuple):
    first: int
    size: int
    deflated: bytes

    def pieces(self) -> Iterator[bytes]:
        """Whole lines, a few at a time, whatever the size of the batch."""
        inflater, unfinished = zlib.decompressobj(), bytearray()
        for start in range(0, len(self.deflated), _RUN_BYTES):
            deflated = self.deflated[start : start + _RUN_BYTES]
            while text := inflater.decompress(deflated, _RUN_BYTES):
                deflated = inflater.unconsumed_tail
                if end := text.rfind(b"\n") + 1:
                    yield bytes(unfinished) + text[:end]
                    unfinished.clear()
                unfinished += text[end:]
        if not inflater.eof:
            raise zlib.error(f"the batch that starts at record {self.first} is cut off")


def runs_of(batches: Iterable[StoredBatch]) -> Iterator[list[Record]]:
    """Their records a few at a time, so that they are still in the CPU's cache when used."""
    for batch in batches:
        yield from map(_decode_lines, batch.pieces())


def in_chunks(
    entries: Iterable[_T], size_of: Callable[[_T], int], most: int, most_bytes: int
) -> Iterator[list[_T]]:
    """Each ends with the entry that fills it, by count or by size."""
    chunk: list[_T] = []
    size_bytes = 0
    for entry in entries:
        chunk.append(entry)
        size_bytes += size_of(entry)
        if len(chunk) == most or size_bytes >= most_bytes:
            yield chunk
            chunk, size_bytes = [], 0
    if chunk:
        yield chunk


class Packer:
    """Makes the entries of one post or file."""

    def __init__(self) -> None:
        self._twins: Counter[bytes] = Counter()

    def entry(self, record: Record, ts: float) -> Entry:
        """`ts` is stored. The record's own time only serves to know it again."""
        if record.id:
            name = f"{record.id}\0{record.replica}".encode()
        else:
            # Equal lines in one post are different requests; in two posts they are a resend.
            content = hashlib.blake2b(_encode(record), digest_size=8).digest()
            self._twins[content] += 1
            name = b"%b%d" % (content, self._twins[content])
        digest = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), "little")
        stored = record if ts == record.ts else msgspec.structs.replace(record, ts=ts)
        return Entry(int(record.ts), digest, ts, _encode(stored))


def append(
    db: sa.Connection, deployment: Deployment, posts: Sequence[Sequence[Entry]], now: float
) -> list[int]:
    """Store what is not a resend, for a locked deployment. Return how much of each post that is.

    The detector reads records as they are stored, so each post is put in order of time.
    """
    known = _known_digests(db, deployment, [entry for post in posts for entry in post])
    fresh: list[Entry] = []
    accepted = []
    for post in posts:
        before = len(fresh)
        for entry in sorted(post, key=attrgetter("ts")):
            if entry.digest not in known:
                known.add(entry.digest)
                fresh.append(entry)
        accepted.append(len(fresh) - before)
    first = deployment.received
    for chunk in in_chunks(fresh, lambda entry: len(entry.line), BATCH_RECORDS, BATCH_BYTES):
        _insert_batch(db, deployment.id, first, chunk, now)
        first += len(chunk)
    counts = {"deployment": deployment.id, "seen_at": now}
    if fresh:
        newest_ts = max(deployment.newest_ts or 0, *(entry.ts for entry in fresh))
        received = deployment.received + len(fresh)
        counts |= {"received": received, "received_at": now, "newest_ts": newest_ts}
    db.execute(_COUNT, counts)
    return accepted


def unknown(db: sa.Connection, deployment: Deployment, entries: list[Entry]) -> list[Entry]:
    """Those that `append` would not take for a resend."""
    known = _known_digests(db, deployment, entries)
    return [entry for entry in entries if entry.digest not in known]


def _known_digests(db: sa.Connection, deployment: Deployment, entries: list[Entry]) -> set[int]:
    seconds = list({entry.second for entry in entries})
    wanted = {entry.digest for entry in entries}
    known: set[int] = set()
    for start in range(0, len(seconds), _SECONDS_PER_QUERY):
        chunk = {
            "deployment": deployment.id,
            "seconds": seconds[start : start + _SECONDS_PER_QUERY],
        }
        for digests in db.scalars(_RECEIPTS, chunk):
            known |= wanted.intersection(np.frombuffer(digests, "<u8").tolist())
    return known


def _insert_batch(
    db: sa.Connection, deployment_id: int, first: int, entries: list[Entry], now: float
) -> None:
    common = {"deployment_id": deployment_id, "received_at": now}
    batch = {
        "first": first,
        "records": len(entries),
        "first_ts": min(entry.ts for entry in entries),
        "last_ts": max(entry.ts for entry in entries),
        "lines": zlib.compress(b"".join(entry.line + b"\n" for entry in entries), 1),
    }
    db.execute(batches.insert(), common | batch)
    by_second = defaultdict(list)
    for entry in entries:
        by_second[entry.second].append(entry.digest)
    rows = [
        {**common, "second": second, "batch": first, "digests": np.array(digests, "<u8").tobytes()}
        for second, digests in by_second.items()
    ]
    db.execute(receipts.insert(), rows)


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
