"""Find the raw records of a span of time, in blocks that can be read in any order.

Records are stored as they arrive, so those of a late spool lie far from their neighbours in time.
"""

from collections.abc import Iterator, Sequence
from math import ceil, gcd
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.monitor.store.records import BATCH_RECORDS, StoredBatch, decode_batches
from specwatch.monitor.store.schema import batches
from specwatch.record import Record

_GOLDEN_SECTION = 0.618


class Block(NamedTuple):
    """Neighbouring batches that reach into a span."""

    deployment_id: int
    since: float
    until: float
    first: int
    last: int
    """The numbers with which its first and its last batch start."""
    size: int
    """Records to read, of which some may lie outside the span."""

    def batches(self, db: sa.Connection) -> list[StoredBatch]:
        query = sa.select(batches.c.first, batches.c.records, batches.c.lines).where(
            _reaching_into(self.deployment_id, self.since, self.until),
            batches.c.first.between(self.first, self.last),
        )
        return [StoredBatch(*row) for row in db.execute(query.order_by(batches.c.first))]

    def records(self, db: sa.Connection) -> Iterator[Record]:
        """Those within the span, in order of arrival. `db` is free again once this returns."""
        runs = decode_batches(self.batches(db))
        return (record for run in runs for record in run if self.since <= record.ts < self.until)


def blocks_in(db: sa.Connection, deployment_id: int, since: float, until: float) -> list[Block]:
    """In order of arrival. It reads an index, and no record."""
    first = batches.c.first
    query = sa.select(sa.func.min(first), sa.func.max(first), sa.func.sum(batches.c.records))
    query = query.where(_reaching_into(deployment_id, since, until))
    rows = db.execute(query.group_by(first // BATCH_RECORDS))
    return sorted(Block(deployment_id, since, until, *row) for row in rows)


def newest(blocks: Sequence[Block], most_records: int) -> list[Block]:
    """The last blocks that hold so many records between them, the newest first."""
    chosen = []
    for block in reversed(blocks):
        if most_records <= 0:
            break
        chosen.append(block)
        most_records -= block.size
    return chosen


def spread(blocks: Sequence[Block]) -> Iterator[Block]:
    """Each once, in an order in which the first few already cover the span."""
    step = ceil(_GOLDEN_SECTION * len(blocks))
    while gcd(step, len(blocks)) > 1:
        step += 1
    return (blocks[-1 - turn * step % len(blocks)] for turn in range(len(blocks)))


def _reaching_into(deployment_id: int, since: float, until: float) -> sa.ColumnElement[bool]:
    ours = batches.c.deployment_id == deployment_id
    return ours & (batches.c.last_ts >= since) & (batches.c.first_ts < until)
