"""Read raw records from all over a span of time, at a cost that the store's size does not move."""

from bisect import bisect_left
from collections.abc import Iterator
from math import ceil, gcd

import sqlalchemy as sa

from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.records import BATCH_RECORDS, Batch
from specwatch.monitor.store.schema import batches

_LATE_S = 600.0
"""How much later than its neighbours in the store a record may be, without a search missing it."""
_SEARCH_FROM_BLOCKS = 100
_GOLDEN_SECTION = 0.618


def spread_batches(
    store: Store, deployment: Deployment, since: float, until: float
) -> Iterator[list[Batch]]:
    """Blocks of batches, each once, in an order in which the first few already cover the span.

    Every query goes by the primary key, and none holds the store while the caller works.
    """
    ours = batches.c.deployment_id == deployment.id

    def in_block(start: int) -> sa.ColumnElement[bool]:
        return ours & batches.c.first.between(start, start + BATCH_RECORDS - 1)

    with store.reading() as db:
        oldest = db.scalar(sa.select(sa.func.min(batches.c.first)).where(ours))
        starts = range(
            deployment.received if oldest is None else oldest, deployment.received, BATCH_RECORDS
        )

        def newest_ts(start: int) -> float:
            return db.scalar(sa.select(sa.func.max(batches.c.last_ts)).where(in_block(start))) or 0

        if len(starts) > _SEARCH_FROM_BLOCKS:
            first = bisect_left(starts, since, key=newest_ts)
            starts = starts[first : bisect_left(starts, until + _LATE_S, first, key=newest_ts) + 1]
    step = ceil(_GOLDEN_SECTION * len(starts))
    while gcd(step, len(starts)) > 1:
        step += 1
    query = sa.select(batches.c.first, batches.c.records, batches.c.lines)
    query = query.where(batches.c.last_ts >= since, batches.c.first_ts < until)
    for turn in range(len(starts)):
        with store.reading() as db:
            rows = db.execute(query.where(in_block(starts[-1 - turn * step % len(starts)]))).all()
        yield [Batch(*row) for row in rows]
