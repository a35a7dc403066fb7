"""Acceptance by version and over time, from the rollups."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.monitor.audit.messages import (
    Acceptance,
    AcceptanceQuestion,
    By,
    Period,
    Scope,
    Version,
    Versions,
)
from specwatch.monitor.audit.scope import Coverage, Span, coverage, deployments_named, span_of
from specwatch.monitor.audit.times import parse_duration
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE, WIDTHS, Facet
from specwatch.monitor.store.schema import ACCEPTANCE_SUMS, acceptance, positions, versions

MAX_ROWS = 100_000
_STEPS_S = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
_MAX_STEPS = 100
SUMS = [sa.func.sum(acceptance.c[name]).label(name) for name in ACCEPTANCE_SUMS]


def measures(sums: Row) -> dict[str, Any]:
    """The fields of `Measures`, from a row that holds SUMS."""
    return {
        "requests": int(sums.requests),
        "drafted": int(sums.drafted),
        "accepted": int(sums.accepted),
        "acceptance_rate": _ratio(sums.accepted, sums.drafted),
        "acceptance_length": _ratio(sums.accepted_in_steps + sums.steps, sums.steps),
        "alpha": _ratio(sums.accepted_in_trials, sums.trials),
        "observed_alpha": _ratio(sums.observed_sum, sums.scored),
        "expected_alpha": _ratio(sums.expected_sum, sums.scored),
    }


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 6) if whole else None


def rollups_of(deployment: Deployment, facet: Facet) -> sa.ColumnElement[bool]:
    return (acceptance.c.deployment_id == deployment.id) & (acceptance.c.facet == facet)


def start_of_step(table: sa.Table, step_s: int) -> sa.Label[int]:
    # As a bound parameter, PostgreSQL could not tell that GROUP BY names the same expression.
    return (table.c.ts - table.c.ts % sa.literal_column(str(int(step_s)))).label("start")


def versions_in(db: sa.Connection, deployment: Deployment, span: Span) -> Sequence[Row]:
    served = (versions.c.last_seen_at >= span.since) & (versions.c.first_seen_at < span.until)
    query = sa.select(versions).filter_by(deployment_id=deployment.id).where(served)
    return db.execute(query.order_by(versions.c.number)).all()


def list_versions(db: sa.Connection, scope: Scope) -> Versions:
    span, found = span_of(scope), []
    for deployment in deployments_named(db, scope.deployment):
        width_s = coverage(db, deployment, "workload", span).width_for_totals()
        query = sa.select(acceptance.c.version, *SUMS).group_by(acceptance.c.version)
        query = query.where(rollups_of(deployment, "workload"), span.periods(acceptance, width_s))
        sums = {row.version: measures(row) for row in db.execute(query)}
        found += [
            Version(
                deployment=deployment.name,
                **{
                    key: row._mapping[key] for key in Version.__struct_fields__ if key in versions.c
                },
                **sums.get(row.number, {"requests": 0}),
            )
            for row in versions_in(db, deployment, span)
        ]
    return Versions(found)


def over_time(db: sa.Connection, question: AcceptanceQuestion) -> Acceptance:
    span, found = span_of(question), []
    facet: Facet = "replica" if question.by == "replica" else "workload"
    asked_s = _asked_step_s(question.step, facet) if question.step else None
    read = _by_position if question.by.endswith("position") else _by_name
    for deployment in deployments_named(db, question.deployment):
        step_s, width_s = _resolution(coverage(db, deployment, facet, span), facet, asked_s)
        found += read(db, deployment, question.by, span, step_s, width_s)
        if len(found) > MAX_ROWS:
            raise BadInput(f"that is over {MAX_ROWS:,} rows; ask for a longer step or less time")
    return Acceptance(found)


def _asked_step_s(text: str, facet: Facet) -> int:
    step_s, finest_s = parse_duration(text), WIDTHS[facet][0]
    if not step_s or step_s % finest_s or step_s > _STEPS_S[-1]:
        unit, example = ("minutes", "5m") if finest_s == MINUTE else ("hours", "6h")
        raise BadInput(f"step: expected whole {unit} up to a year, such as {example}, not {text!r}")
    return int(step_s)


def _resolution(covered: Coverage, facet: Facet, asked_s: int | None) -> tuple[int, int]:
    """The step of the answer, and the width of the rollups that it is summed from."""
    length_s = covered.span.until - covered.span.since
    fitting = (s for s in _STEPS_S if s >= covered.widths[0] and length_s / s <= _MAX_STEPS)
    step_s = asked_s or next(fitting, _STEPS_S[-1])
    return step_s, max(width_s for width_s in WIDTHS[facet] if step_s % width_s == 0)


def _whole_steps(span: Span, step_s: int) -> Span:
    return Span(span.since // step_s * step_s, -(-span.until // step_s) * step_s)


def _by_name(
    db: sa.Connection, deployment: Deployment, by: By, span: Span, step_s: int, width_s: int
) -> list[Period]:
    names = [] if by == "total" else [acceptance.c.name]
    groups = [start_of_step(acceptance, step_s), *names]
    query = sa.select(*groups, *SUMS).where(
        rollups_of(deployment, "replica" if by == "replica" else "workload"),
        _whole_steps(span, step_s).periods(acceptance, width_s),
    )
    rows = sorted(db.execute(query.group_by(*groups).limit(MAX_ROWS + 1)))
    return [
        Period(
            deployment=deployment.name,
            ts=row.start,
            step_s=step_s,
            workload=(row.name or None) if by == "workload" else None,
            replica=(row.name or None) if by == "replica" else None,
            **measures(row),
        )
        for row in rows
    ]


def _by_position(
    db: sa.Connection, deployment: Deployment, by: By, span: Span, step_s: int, width_s: int
) -> list[Period]:
    names = [] if by == "position" else [positions.c.workload]
    groups = [start_of_step(positions, step_s), *names, positions.c.position]
    sums = [sa.func.sum(column).label(column.name) for column in positions.c["drafted", "accepted"]]
    query = sa.select(*groups, *sums).where(
        positions.c.deployment_id == deployment.id,
        _whole_steps(span, step_s).periods(positions, width_s),
    )
    rows = sorted(db.execute(query.group_by(*groups).limit(MAX_ROWS + 1)))
    return [
        Period(
            deployment=deployment.name,
            ts=row.start,
            step_s=step_s,
            workload=(row.workload or None) if names else None,
            position=row.position,
            drafted=int(row.drafted),
            accepted=int(row.accepted),
            acceptance_rate=_ratio(row.accepted, row.drafted),
        )
        for row in rows
    ]
