"""Acceptance by version, and how to sum the rollups."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from specwatch.monitor.audit.messages import ServedVersion, SpanQuestion, Versions
from specwatch.monitor.audit.scope import Span, coverage, deployments_named, span_of
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.rollups import Facet
from specwatch.monitor.store.schema import ACCEPTANCE_SUMS, acceptance, versions

SUMS = [sa.func.sum(acceptance.c[name]).label(name) for name in ACCEPTANCE_SUMS]


def named_sums(sums: Sequence[float]) -> dict[str, float]:
    return dict(zip(ACCEPTANCE_SUMS, sums, strict=False))


def measures(ordered: Sequence[float]) -> dict[str, Any]:
    """The fields of `Measures`, from sums in the order of SUMS."""
    sums = named_sums(ordered)
    return {
        "requests": int(sums["requests"]),
        "drafted": int(sums["drafted"]),
        "accepted": int(sums["accepted"]),
        "acceptance_rate": ratio(sums["accepted"], sums["drafted"]),
        "acceptance_length": ratio(sums["accepted_in_steps"] + sums["steps"], sums["steps"]),
        "alpha": ratio(sums["accepted_in_trials"], sums["trials"]),
        "observed_alpha": ratio(sums["observed_sum"], sums["scored"]),
        "expected_alpha": ratio(sums["expected_sum"], sums["scored"]),
    }


def ratio(part: float, whole: float) -> float | None:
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


def list_versions(db: sa.Connection, scope: SpanQuestion) -> Versions:
    span, found = span_of(scope), []
    for deployment in deployments_named(db, scope.deployment):
        width_s = coverage(db, deployment, "workload", span).width_for_totals()
        query = sa.select(acceptance.c.version, *SUMS).group_by(acceptance.c.version)
        query = query.where(rollups_of(deployment, "workload"), span.periods(acceptance, width_s))
        sums = {row.version: measures(row[1:]) for row in db.execute(query)}
        found += [
            ServedVersion(
                deployment=deployment.name,
                **{
                    key: row._mapping[key]
                    for key in ServedVersion.__struct_fields__
                    if key in versions.c
                },
                **sums.get(row.number, {"requests": 0}),
            )
            for row in versions_in(db, deployment, span)
        ]
    return Versions(found)
