"""Where verify steps and time went in one period, by kind of traffic and by label.

A period is one row, so that a month is read in a few dozen rows however many kinds there are.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add
from typing import Literal, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import batch_bucket
from specwatch.drift.traffic import Cell
from specwatch.monitor.store.database import upsert
from specwatch.monitor.store.schema import traffic
from specwatch.monitor.store.timing import Timing, is_timed
from specwatch.record import Record
from specwatch.segment import context_band

MAX_CELLS = 1500
"""Of each table in a row. The requests of further cells are left out, and the report says so."""
Label = Literal["workload", "adapter", "context", "k"]
_Key = TypeVar("_Key")


class StepSums(msgspec.Struct, gc=False):
    """Its fields are stored by position, as are those of a `Timing`."""

    requests: float = 0
    steps: float = 0
    offered: float = 0
    accepted: float = 0
    alpha_sum: float = 0
    alpha_square_sum: float = 0
    timed_steps: float = 0
    replica_s: float = 0
    """Of decoding, in the timed steps."""


class Slice(NamedTuple):
    version: int
    label: Label
    name: str
    batch: str


class TrafficCounts(msgspec.Struct):
    steps: dict[tuple[int, Cell], list[float]] = {}
    """A `StepSums` for each version and cell."""
    timings: dict[Slice, list[float]] = {}

    def absorb(self, other: "TrafficCounts", most: float = MAX_CELLS) -> None:
        add_cells(self.steps, other.steps.items(), most)
        add_cells(self.timings, other.timings.items(), most)


def add_cells(
    ours: dict[_Key, list[float]],
    cells: Iterable[tuple[_Key, Sequence[float]]],
    most: float = MAX_CELLS,
) -> None:
    for key, sums in cells:
        if before := ours.get(key):
            ours[key] = list(map(add, before, sums))
        elif len(ours) < most:
            ours[key] = list(sums)


class TrafficCounter:
    """Counts one period. A request is added once, and spread over its labels at the end."""

    def __init__(self) -> None:
        self._steps: dict[tuple[int, Cell], StepSums] = defaultdict(StepSums)
        self._timings: dict[tuple[int, str, str, int | None, int, str], Timing] = defaultdict(
            Timing
        )

    def count(self, record: Record, totals: Totals, version: int, cell: Cell, alpha: float) -> None:
        sums, steps, batch = self._steps[version, cell], totals.steps or 0, record.batch or 1
        sums.requests += 1
        sums.steps += steps
        sums.offered += totals.offered
        sums.accepted += totals.accepted
        sums.alpha_sum += alpha
        sums.alpha_square_sum += alpha * alpha
        if (record.outcome or "ok") == "ok" and is_timed(record):
            tokens = record.prompt_tokens
            bits = None if tokens is None else ((tokens or 1) - 1).bit_length()
            key = version, cell.workload, cell.adapter, bits, record.k or 0, batch_bucket(batch)
            sums.timed_steps += steps
            sums.replica_s += self._timings[key].count(record, totals) / batch

    def counts(self) -> TrafficCounts:
        counts, fields = TrafficCounts(), msgspec.structs.astuple
        add_cells(counts.steps, ((key, fields(sums)) for key, sums in self._steps.items()))
        for (version, workload, adapter, bits, k, batch), timing in self._timings.items():
            band = context_band(None if bits is None else 2**bits) or ""
            names: dict[Label, str] = {"k": str(k), "workload": workload, "context": band}
            names["adapter"] = adapter
            sums = fields(timing)
            add_cells(counts.timings, ((Slice(version, *n, batch), sums) for n in names.items()))
        return counts


decode_traffic = msgspec.msgpack.Decoder(TrafficCounts).decode


def add_traffic(
    db: sa.Connection, deployment_id: int, width_s: int, counted: dict[int, TrafficCounts]
) -> None:
    """`counted` is by minute. Only a checkpoint calls this, so nobody else writes in between."""
    place = {"deployment_id": deployment_id, "width_s": width_s}
    periods = {ts - ts % width_s: TrafficCounts() for ts in counted}
    query = sa.select(traffic.c.ts, traffic.c.counts).filter_by(**place)
    for ts, stored in db.execute(query.where(traffic.c.ts.in_(periods))):
        periods[ts] = decode_traffic(stored)
    for ts, counts in counted.items():
        periods[ts - ts % width_s].absorb(counts)
    rows = [{**place, "ts": ts, "counts": msgspec.msgpack.encode(c)} for ts, c in periods.items()]
    upsert(db, traffic, rows)
