"""Acceptance over time: from the rollups, or from raw records for steps that they cannot give."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import Any, NamedTuple

import sqlalchemy as sa

from specwatch.catalogue.labels import (
    MAX_ADAPTERS,
    MAX_WORKLOADS,
    OTHER,
    BoundedValues,
    adapter_label,
)
from specwatch.errors import BadInput
from specwatch.monitor.audit.history import SUMS, measures, ratio, rollups_of, start_of_step
from specwatch.monitor.audit.kept import NotKept, drafted_records, drafted_tokens
from specwatch.monitor.audit.messages import AcceptanceOverTime, AcceptanceQuestion, By, Period
from specwatch.monitor.audit.scope import Span, coverage, deployments_named, span_of
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.grouping import add_cells
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE, WIDTHS, Facet
from specwatch.monitor.store.schema import acceptance, positions
from specwatch.monitor.wording import moment
from specwatch.record import Record
from specwatch.segment import band_limits, context_band
from specwatch.settings.store import StoreSettings
from specwatch.times import parse_duration

MAX_ROWS = 100_000
_STEPS_S = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_MAX_STEPS = 100
_UNITS = {MINUTE: "minutes", HOUR: "hours", DAY: "days"}
_FACETS: dict[By, Facet] = {"adapter": "adapter", "context": "context", "replica": "replica"}
_NAMES: dict[By, tuple[Callable[[Record], str | None], int]] = {
    "total": (lambda record: None, 0),
    "workload": (lambda record: record.workload, MAX_WORKLOADS),
    "adapter": (lambda record: adapter_label(record.adapter), MAX_ADAPTERS),
    "context": (lambda record: context_band(record.prompt_tokens), MAX_ROWS),
    "replica": (lambda record: record.replica, StoreSettings().max_replicas),
}
"""What a raw record is counted under, and how many such names are told apart."""
_Cell = tuple[int, str, Sequence[float]]
"""A step's start, a name, and their sums."""


def over_time(db: sa.Connection, question: AcceptanceQuestion) -> AcceptanceOverTime:
    span, answer = span_of(question), AcceptanceOverTime([])
    asked_s = _asked_step_s(question.step, question.by) if question.step else None
    for deployment in deployments_named(db, question.deployment):
        step_s = asked_s or _default_step_s(db, deployment, question.by, span)
        periods, notes = _Series(db, deployment, question.by, span, step_s).read()
        if any(period.adapter == OTHER for period in periods):
            notes.append(
                f"the row {OTHER} sums the adapters beyond the {MAX_ADAPTERS} that have a row at a "
                "time. It may hold some requests of an adapter that also has one."
            )
        answer.acceptance += periods
        answer.notes += [f"{deployment.name}: {note}" for note in notes]
        _check_size(len(answer.acceptance))
    return answer


def _check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise BadInput(f"that is over {MAX_ROWS:,} rows; ask for a longer step or less time")


def _asked_step_s(text: str, by: By) -> int:
    step_s = parse_duration(text)
    unit, unit_s = ("seconds", 1) if by in _NAMES else ("minutes", MINUTE)
    if not step_s or step_s % unit_s or step_s > _STEPS_S[-1]:
        raise BadInput(f"step: expected whole {unit} up to a year, such as 5m, not {text!r}")
    return int(step_s)


def _default_step_s(db: sa.Connection, deployment: Deployment, by: By, span: Span) -> int:
    covered = coverage(db, deployment, "workload", span)
    length_s = covered.span.until - covered.span.since
    fitting = (s for s in _STEPS_S if s >= covered.widths[0] and length_s / s <= _MAX_STEPS)
    step_s = next(fitting, _STEPS_S[-1])
    # Raw records are slow to read, so unasked they only serve a close look at a given time.
    is_close_look = span.since > 0 and length_s <= _MAX_STEPS * MINUTE
    return max(step_s, HOUR) if by == "replica" and not is_close_look else step_s


class _Series(NamedTuple):
    db: sa.Connection
    deployment: Deployment
    by: By
    asked: Span
    step_s: int

    @property
    def facet(self) -> Facet:
        return _FACETS.get(self.by, "workload")

    @property
    def span(self) -> Span:
        return self.asked.rounded(self.step_s)

    def read(self) -> tuple[list[Period], list[str]]:
        """With a sentence for each way in which that is not what was asked for."""
        kept = coverage(self.db, self.deployment, "workload", self.span).widths
        if fitting := [w for w in WIDTHS[self.facet] if self.step_s % w == 0]:
            width_s = fitting[-1]
            if width_s in kept:
                return self._from_rollups(width_s)
            if (start := self._oldest(width_s)) < self.span.until:
                periods, notes = self._from_rollups(width_s)
                gone = f"the {_UNITS[width_s]} before {moment(start)}Z are not kept any more"
                return periods, [f"{gone}; a step of whole {_UNITS[kept[0]]} shows them.", *notes]
        try:
            return self._from_records(), []
        except NotKept as why:
            width_s = max(kept[0], WIDTHS[self.facet][0])
            wider = self._replace(step_s=ceil(self.step_s / width_s) * width_s)
            periods, notes = wider._from_rollups(width_s)
            note = f"the rows are of whole {_UNITS[width_s]}, not of {self.step_s:,} s, as {why}."
            return periods, [note, *notes]

    def _oldest(self, width_s: int) -> float:
        query = sa.select(sa.func.min(acceptance.c.ts)).filter_by(width_s=width_s)
        ts = self.db.scalar(query.where(rollups_of(self.deployment, "workload")))
        return self.span.until if ts is None else ts

    def _from_rollups(self, width_s: int) -> tuple[list[Period], list[str]]:
        if self.by not in _NAMES:
            return self._by_position(width_s), []
        names = [] if self.by == "total" else [acceptance.c.name]
        groups = [start_of_step(acceptance, self.step_s), *names]
        query = sa.select(*groups, *SUMS).where(
            rollups_of(self.deployment, self.facet), self.span.periods(acceptance, width_s)
        )
        rows = self.db.execute(query.group_by(*groups).limit(MAX_ROWS + 1))
        periods = self._periods((r.start, r.name if names else "", r[len(groups) :]) for r in rows)
        if self.by not in ("adapter", "context") or len(periods) > MAX_ROWS:
            return periods, []
        return self._completed(periods, width_s)

    def _completed(self, periods: list[Period], width_s: int) -> tuple[list[Period], list[str]]:
        """The first release kept no sums by adapter or context, and counters have neither."""
        # A checkpoint may come in between, so the part is read after the whole.
        drafted, named = (
            drafted_tokens(self.db, self.deployment, facet, self.span, width_s)
            for facet in ("workload", self.facet)
        )
        besides = ""
        if named < drafted and not periods:
            try:
                periods = self._from_records()
                named = sum(period.drafted for period in periods)
            except NotKept as why:
                besides = f" Besides, {why}."
        if named >= drafted:
            return periods, []
        share = f"{drafted - named:,.0f} of the {drafted:,.0f}" if named else "all"
        return periods, [
            f"{share} tokens drafted in that time are missing, as their {self.by} is not known: "
            f"an earlier release summed them, or they come from an engine's counters.{besides}"
        ]

    def _from_records(self) -> list[Period]:
        if self.by not in _NAMES:
            raise NotKept("the finer sums of that time are not kept any more")
        name_of, names = _NAMES[self.by][0], self._names()
        cells: dict[tuple[int, str], list[float]] = {}
        for record, sums in drafted_records(self.db, self.deployment, self.span):
            if record.source != "scrape" or self.by not in ("adapter", "context"):
                start = int(record.ts) // self.step_s * self.step_s
                add_cells(cells, [((start, names.label(name_of(record))), sums)], MAX_ROWS + 1)
        return self._periods((*key, sums) for key, sums in cells.items())

    def _names(self) -> BoundedValues:
        """Those of the rollups come first, since they are the busy ones."""
        query = sa.select(acceptance.c.name).distinct()
        query = query.where(rollups_of(self.deployment, self.facet), acceptance.c.name != OTHER)
        known = self.db.scalars(query.where(self.span.periods(acceptance, HOUR))).all()
        names = BoundedValues(max(_NAMES[self.by][1], len(known)))
        for name in known:
            names.label(name)
        return names

    def _periods(self, cells: Iterable[_Cell]) -> list[Period]:
        order = band_limits if self.by == "context" else str
        return [
            self._period(ts, **({self.by: name} if name else {}), **measures(sums))
            for ts, name, sums in sorted(cells, key=lambda cell: (cell[0], order(cell[1])))
        ]

    def _period(self, ts: int, **fields: Any) -> Period:
        return Period(deployment=self.deployment.name, ts=ts, step_s=self.step_s, **fields)

    def _by_position(self, width_s: int) -> list[Period]:
        names = [] if self.by == "position" else [positions.c.workload]
        groups = [start_of_step(positions, self.step_s), *names, positions.c.position]
        sums = [sa.func.sum(c).label(c.name) for c in positions.c["drafted", "accepted"]]
        query = sa.select(*groups, *sums).where(
            positions.c.deployment_id == self.deployment.id, self.span.periods(positions, width_s)
        )
        return [
            self._period(
                row.start,
                workload=(row.workload or None) if names else None,
                position=row.position,
                drafted=int(row.drafted),
                accepted=int(row.accepted),
                acceptance_rate=ratio(row.accepted, row.drafted),
            )
            for row in sorted(self.db.execute(query.group_by(*groups).limit(MAX_ROWS + 1)))
        ]
