"""Every request of a short span, for questions that are finer than the rollups."""

from collections.abc import Iterator

import numpy as np
import sqlalchemy as sa

from specwatch.monitor.audit.history import rollups_of
from specwatch.monitor.audit.scope import Span, coverage
from specwatch.monitor.store.blocks import blocks_in
from specwatch.monitor.store.columns import CHUNK_RECORDS, CHUNK_STEPS, RecordColumns, steps_in
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.records import in_chunks
from specwatch.monitor.store.rollups import MINUTE, Facet, Sums, acceptance_columns
from specwatch.monitor.store.schema import acceptance
from specwatch.record import Record

MAX_RECORDS = 500_000
"""That one question reads, for each deployment."""
_EXPIRED = "the raw records of that time are not all kept any more"


class NotKept(Exception):
    """Its text is a clause that says why the raw records cannot answer."""


def drafted_records(
    db: sa.Connection, deployment: Deployment, span: Span
) -> Iterator[tuple[Record, Sums]]:
    """All that the rollups count. `NotKept` may come last, and then voids what came before."""
    minutes = span.rounded(MINUTE)
    if coverage(db, deployment, "workload", minutes).widths[0] != MINUTE:
        raise NotKept(_EXPIRED)
    # Records expire in order of arrival, so only a count can show that none of a span has.
    owed = drafted_tokens(db, deployment, "workload", minutes, MINUTE)
    blocks = blocks_in(db, deployment.id, *minutes)
    if (size := sum(block.size for block in blocks)) > MAX_RECORDS:
        raise NotKept(
            f"that time has {size:,} raw records, and a question reads at most {MAX_RECORDS:,}"
        )
    records = (record for block in blocks for record in block.records(db) if not record.probe)
    for traffic in in_chunks(records, steps_in, CHUNK_RECORDS, CHUNK_STEPS):
        columns = RecordColumns(traffic)
        for record, drafted, sums in zip(
            traffic, columns.drafted, np.transpose(acceptance_columns(columns)), strict=True
        ):
            if drafted > 0:
                owed -= drafted
                if span.since <= record.ts < span.until:
                    yield record, sums.tolist()
    if owed > 0:
        raise NotKept(_EXPIRED)


def drafted_tokens(
    db: sa.Connection, deployment: Deployment, facet: Facet, span: Span, width_s: int
) -> float:
    query = sa.select(sa.func.sum(acceptance.c.drafted))
    query = query.where(rollups_of(deployment, facet), span.periods(acceptance, width_s))
    return db.scalar(query) or 0
