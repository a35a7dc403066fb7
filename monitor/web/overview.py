"""What the overview shows of one deployment."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa

from specwatch.finding import Finding
from specwatch.monitor.audit.history import SUMS, list_versions, start_of_step
from specwatch.monitor.audit.messages import Scope, Version
from specwatch.monitor.audit.scope import Span
from specwatch.monitor.present import DeploymentState
from specwatch.monitor.store.findings import read_findings
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE, PERIODS, SECOND
from specwatch.monitor.store.schema import acceptance, findings
from specwatch.monitor.store.service import read_service
from specwatch.monitor.web.charts import Mark, Point, Timeline, time_step_s
from specwatch.monitor.web.service_levels import BatchRow, SloRow, batch_rows, slo_rows
from specwatch.settings.slos import SloSettings

RANGES_S = {"15m": 15 * MINUTE, "1h": HOUR, "24h": DAY, "7d": 7 * DAY, "90d": 90 * DAY}
_MOST_POINTS = 120
_MOST_LISTED = 6


class Overview(NamedTuple):
    timeline: Timeline | None
    requests: int
    acceptance_length: float | None
    batches: list[BatchRow]
    slos: list[SloRow]
    versions: list[Version]
    findings: list[Finding]


def read_overview(
    db: sa.Connection, state: DeploymentState, slos: SloSettings, range_s: int
) -> Overview:
    """The range ends at the newest record, so that a replay of old traffic shows too."""
    until = (state.newest_ts or time.time()) + 1
    versions = list_versions(db, Scope(deployment=state.name)).versions
    began = min((version.first_seen_at for version in versions), default=0)
    span = Span(max(until - range_s, began), until)
    rows, step_s = _periods(db, state.id, span)
    recent = read_findings(db, findings.c.deployment_id == state.id, limit=50)
    steps = sum(row.steps for row in rows)
    width_s = next((w for w in PERIODS if range_s / w <= _MOST_POINTS), DAY)
    period = read_service(db, state.id, DAY, until - slos.period_days * DAY)
    return Overview(
        timeline=_timeline(rows, step_s, versions, recent),
        requests=int(sum(row.requests for row in rows)),
        acceptance_length=1 + sum(r.accepted_in_steps for r in rows) / steps if steps else None,
        batches=batch_rows(read_service(db, state.id, width_s, until - range_s)),
        slos=slo_rows(slos, state.name, period, read_service(db, state.id, MINUTE, until - HOUR)),
        versions=sorted(versions, key=lambda v: -v.last_seen_at)[:_MOST_LISTED],
        findings=[*state.findings, *[f for f in recent[::-1] if f.resolved_at][:_MOST_LISTED]],
    )


def _periods(
    db: sa.Connection, deployment_id: int, span: Span
) -> tuple[Sequence[sa.Row[Any]], int]:
    """Sums for each step, from the rollups that suit it, or from wider ones if those expired."""
    step_s = time_step_s(span.until - span.since, _MOST_POINTS)
    widths = [w for w in (SECOND, *PERIODS) if w > step_s or step_s % w == 0]
    suited = max(w for w in widths if w <= step_s)
    for width_s in widths[widths.index(suited) :]:
        start = start_of_step(acceptance, max(step_s, width_s))
        facet = "total" if width_s == SECOND else "workload"
        query = sa.select(start, *SUMS).filter_by(deployment_id=deployment_id, facet=facet)
        query = query.where(span.periods(acceptance, width_s)).group_by(start).order_by(start)
        if rows := db.execute(query).all():
            return rows, max(step_s, width_s)
    return [], step_s


def _timeline(
    rows: Sequence[sa.Row[Any]], step_s: int, versions: list[Version], recent: list[Finding]
) -> Timeline | None:
    points = [point for row in rows if (point := _point(row, step_s))]
    if not points:
        return None
    marks = [Mark(now.first_seen_at, _news(then, now)) for then, now in pairwise(versions)]
    pages = [(f.change_at, f.resolved_at or points[-1].ts) for f in recent if f.severity == "page"]
    return Timeline(points, marks, pages, gap_s=max(5 * step_s, 2 * MINUTE))


def _point(row: sa.Row[Any], step_s: int) -> Point | None:
    middle, requests = row.start + step_s / 2, int(row.requests)
    if row.scored:
        return Point(middle, requests, row.observed_sum / row.scored, row.expected_sum / row.scored)
    if row.alphas:
        return Point(middle, requests, row.alpha_sum / row.alphas, None)
    return (
        Point(middle, requests, row.accepted_in_trials / row.trials, None) if row.trials else None
    )


def _news(before: Version, after: Version) -> str:
    fields = ("target", "draft", "method", "engine_version")
    changed = (getattr(after, f) for f in fields if getattr(after, f) != getattr(before, f))
    return next(changed, after.target) or "unknown version"
