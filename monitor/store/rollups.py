"""Sum records by period, and add the sums to the stored ones.

Traffic is cut one facet at a time, never by their product, so 200 replicas cost 200 rows an hour.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeVar

import msgspec
import numpy as np
import sqlalchemy as sa

from specwatch.catalogue.labels import (
    MAX_ADAPTERS,
    MAX_WORKLOADS,
    OTHER,
    BoundedValues,
    BusyValues,
    adapter_label,
)
from specwatch.monitor.store.columns import (
    CHUNK_RECORDS,
    CHUNK_STEPS,
    RecordColumns,
    or_zero,
    steps_in,
)
from specwatch.monitor.store.database import upsert
from specwatch.monitor.store.grouping import Array, Categorical, Key, add_cells, sum_by
from specwatch.monitor.store.schema import ACCEPTANCE_SUMS, acceptance, positions, service, traffic
from specwatch.monitor.store.service import ServiceCounts, count_service
from specwatch.monitor.store.traffic import TrafficCounts, count_traffic
from specwatch.monitor.store.versions import UNLISTED, VersionHistory
from specwatch.record import Record
from specwatch.settings.slos import Objective, Slo
from specwatch.strata import stratum

_Counts = TypeVar("_Counts", ServiceCounts, TrafficCounts)
SECOND, MINUTE, HOUR, DAY = 1, 60, 3600, 86_400
PERIODS = (MINUTE, HOUR, DAY)
MAX_SEGMENTS = 500

Facet = Literal["total", "workload", "adapter", "context", "replica", "segment"]
WIDTHS: dict[Facet, tuple[int, ...]] = {
    "total": (SECOND,),
    "workload": PERIODS,
    "adapter": PERIODS,
    "context": PERIODS,
    "replica": (HOUR, DAY),
    "segment": (HOUR, DAY),
}
_MOST_NAMES: dict[Facet, int] = {
    "workload": MAX_WORKLOADS,
    "adapter": MAX_ADAPTERS,
    "segment": MAX_SEGMENTS,
}

Sums = Sequence[float]
"""In the order of ACCEPTANCE_SUMS."""


class Rollup:
    """What one deployment's records add up to since its last checkpoint."""

    def __init__(
        self,
        db: sa.Connection,
        deployment_id: int,
        max_replicas: int,
        slos: Sequence[Slo[Objective]] = (),
    ) -> None:
        """`slos` are those to tally request by request."""
        self._deployment_id = deployment_id
        self._max_replicas = max_replicas
        self._slos = slos
        self._versions = VersionHistory(db, deployment_id)
        self._acceptance: dict[Facet, dict[Key, list[float]]] = defaultdict(dict)
        """By the start of the facet's shortest period, version and name."""
        self._positions: dict[Key, Array] = {}
        self._service: dict[int, ServiceCounts] = defaultdict(ServiceCounts)
        self._traffic: dict[int, TrafficCounts] = defaultdict(TrafficCounts)
        self._uncounted: list[Record] = []
        self._expected: list[float | None] = []
        self._steps = 0
        self._resume_day(db)

    def _start_day(self, day: int, busy: Mapping[Facet, Iterable[str]]) -> None:
        """Only `busy` names keep their places, so that a flood crowds out no name for good."""
        self._day = day
        self._names = {facet: BusyValues(most, busy[facet]) for facet, most in _MOST_NAMES.items()}
        self._replicas = BoundedValues(self._max_replicas)

    def _resume_day(self, db: sa.Connection) -> None:
        days = {"deployment_id": self._deployment_id, "width_s": DAY}
        newest = sa.select(sa.func.max(acceptance.c.ts)).filter_by(**days, facet="workload")
        day = db.scalar(newest) or 0

        def busiest_first(facet: Facet) -> Sequence[str]:
            query = sa.select(acceptance.c.name).filter_by(**days, facet=facet, ts=day)
            query = query.group_by(acceptance.c.name)
            return db.scalars(query.order_by(sa.func.sum(acceptance.c.requests).desc())).all()

        self._start_day(day, {facet: busiest_first(facet) for facet in _MOST_NAMES})
        for name in busiest_first("replica"):
            self._replicas.label(name)

    def count(self, records: Sequence[Record], expected: Sequence[float | None]) -> None:
        """None of them is a probe. `expected` is the baseline's alpha, for those it scored."""
        self._uncounted += records
        self._expected += expected
        self._steps += sum(map(steps_in, records))
        if len(self._uncounted) >= CHUNK_RECORDS or self._steps >= CHUNK_STEPS:
            self._count_columns()

    def _count_columns(self) -> None:
        records, expected = self._uncounted, self._expected
        self._uncounted, self._expected, self._steps = [], [], 0
        columns = RecordColumns(records)
        count_service(self._service, columns, self._slos)
        has_drafts = columns.drafted > 0
        if not has_drafts.any():
            return
        labels = zip(*self._labels(records, has_drafts.tolist()), strict=True)
        version, workload, adapter, segment, replica = map(Categorical.of, labels)
        of_requests = has_drafts & ~columns.is_window  # a window mixes all adapters and contexts
        facets: dict[Facet, tuple[Categorical, Array]] = {
            "total": (workload.map(lambda _: ""), has_drafts),
            "workload": (workload, has_drafts),
            "adapter": (adapter, of_requests),
            "context": (columns.context_band, of_requests),
            "replica": (replica, has_drafts),
            "segment": (segment, has_drafts),
        }
        sums = acceptance_columns(columns, np.array(expected, float))
        for facet, (names, rows) in facets.items():
            period = Categorical.of_integers(columns.ts // WIDTHS[facet][0] * WIDTHS[facet][0])
            add_cells(self._acceptance[facet], sum_by((period, version, names), sums, rows))
        for key, reached in columns.positions_by((columns.minute, workload)):
            self._positions[key] = self._positions.get(key, 0) + reached
        count_traffic(self._traffic, columns, version, workload, adapter)

    def _labels(
        self, records: Sequence[Record], has_drafts: list[bool]
    ) -> Iterator[tuple[int, str, str, str, str]]:
        """Each one's version, workload, adapter, segment and replica, as the store names them."""
        for record, counts in zip(records, has_drafts, strict=True):
            if not counts:
                yield UNLISTED, "", "", "", ""
                continue
            if (ts := record.ts) >= self._day + DAY:
                busy = {facet: names.busy() for facet, names in self._names.items()}
                self._start_day(int(ts) // DAY * DAY, busy)
            names = self._names
            workload = names["workload"].label(record.workload, ts)
            adapter = names["adapter"].label(record.adapter and adapter_label(record.adapter), ts)
            # A flood of adapters must not use up the segments.
            segment = OTHER if adapter == OTHER else names["segment"].label(stratum(record), ts)
            replica = self._replicas.label(record.replica)
            yield self._versions.number_of(record), workload, adapter, segment, replica

    def flush(self, db: sa.Connection) -> None:
        if self._uncounted:
            self._count_columns()
        upsert(db, acceptance, list(self._acceptance_rows()), add=True)
        upsert(db, positions, list(self._position_rows()), add=True)
        self._add_counts(db, service, ServiceCounts, self._service)
        self._add_counts(db, traffic, TrafficCounts, self._traffic)
        self._versions.flush(db)
        for counted in (self._acceptance, self._positions, self._service, self._traffic):
            counted.clear()

    def _add_counts(
        self, db: sa.Connection, table: sa.Table, kind: type[_Counts], minutes: dict[int, _Counts]
    ) -> None:
        """Only a checkpoint calls this, so nobody else writes between the read and the write."""
        for width_s in PERIODS if minutes else ():
            place = {"deployment_id": self._deployment_id, "width_s": width_s}
            periods = {ts - ts % width_s: kind() for ts in minutes}
            query = sa.select(table.c.ts, table.c.counts).filter_by(**place)
            for ts, stored in db.execute(query.where(table.c.ts.in_(periods))):
                periods[ts] = msgspec.msgpack.decode(stored, type=kind)
            for ts, counts in minutes.items():
                periods[ts - ts % width_s].absorb(counts)
            encoded = {ts: msgspec.msgpack.encode(counts) for ts, counts in periods.items()}
            upsert(db, table, [place | {"ts": ts, "counts": c} for ts, c in encoded.items()])

    def _acceptance_rows(self) -> Iterator[dict[str, object]]:
        names = ("deployment_id", "facet", "width_s", "ts", "version", "name", *ACCEPTANCE_SUMS)
        for facet, cells in self._acceptance.items():
            for key, sums in _widen(cells, WIDTHS[facet]).items():
                yield dict(zip(names, (self._deployment_id, facet, *key, *sums), strict=True))

    def _position_rows(self) -> Iterator[dict[str, object]]:
        names = ("deployment_id", "width_s", "ts", "workload", "position", "drafted", "accepted")
        cells = {
            (*key, position): sums
            for key, reached in self._positions.items()
            for position, sums in enumerate(reached.T.tolist())
            if sums[0]
        }
        for key, sums in _widen(cells, PERIODS).items():
            yield dict(zip(names, (self._deployment_id, *key, *sums), strict=True))


def acceptance_columns(columns: RecordColumns, expected: Array | float = np.nan) -> list[Array]:
    """What each record adds to ACCEPTANCE_SUMS. A stored one has no `expected` alpha with it."""
    accepted, steps, alpha = columns.accepted, columns.steps, columns.alpha

    def where(rows: Array, *values: Array | float) -> list[Array]:
        return [np.where(rows, value, 0) for value in values]

    return [
        np.where(columns.is_window, or_zero(columns.requests), 1),
        columns.drafted,
        accepted,
        *where(steps >= 0, steps, accepted),
        *where(columns.rejections >= 0, accepted + columns.rejections, accepted),
        *where((alpha >= 0) & ~columns.is_window, 1, alpha, alpha * alpha),
        *where(~np.isnan(alpha + expected), 1, alpha, expected),
    ]


def _widen(cells: Mapping[Key, Sums], widths: tuple[int, ...]) -> dict[Key, list[float]]:
    """From keys that start with a time to keys that start with a width and a period."""
    wide: dict[Key, list[float]] = {}
    for w in widths:
        add_cells(wide, (((w, key[0] // w * w, *key[1:]), sums) for key, sums in cells.items()))
    return wide
