"""The data of the two charts of alpha over time."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from math import inf

import sqlalchemy as sa

from specwatch.finding import Finding
from specwatch.monitor.audit.history import SUMS, start_of_step
from specwatch.monitor.audit.messages import ServedVersion
from specwatch.monitor.audit.scope import Span, one_deployment
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.rollups import MINUTE, PERIODS, SECOND
from specwatch.monitor.store.schema import acceptance, findings
from specwatch.monitor.web.charts import AlphaChart, AlphaPoint, Mark, time_step_s

MOST_POINTS = 120
_STEADY_REQUESTS = 60
"""A point of fewer requests is mostly noise, and is joined with the next."""
_THIN_REQUESTS = 10


class SumsByStep:
    """A deployment's sums for each step of a span, from the rollups that suit it and are kept."""

    def __init__(self, db: sa.Connection, deployment_id: int, span: Span, most: int) -> None:
        step_s = time_step_s(span.until - span.since, most)
        widths = (SECOND, *PERIODS)
        suited = max(width_s for width_s in widths if step_s % width_s == 0)
        self.rows: Sequence[Row] = []
        for width_s in widths[widths.index(suited) :]:
            self.step_s = max(step_s, width_s)
            start = start_of_step(acceptance, self.step_s)
            facet = "total" if width_s == SECOND else "workload"
            query = sa.select(start, *SUMS).filter_by(deployment_id=deployment_id, facet=facet)
            query = query.where(span.periods(acceptance, width_s)).group_by(start).order_by(start)
            if rows := db.execute(query).all():
                self.rows = rows
                return

    def points(self) -> list[AlphaPoint]:
        return [point for row in self.rows if (point := _point(row, self.step_s))]


def _point(row: Row, step_s: int) -> AlphaPoint | None:
    middle, requests = row.start + step_s / 2, int(row.requests)
    if row.scored:
        return AlphaPoint(
            middle, requests, row.observed_sum / row.scored, row.expected_sum / row.scored
        )
    if row.alphas:
        return AlphaPoint(middle, requests, row.alpha_sum / row.alphas, None)
    if row.trials:
        return AlphaPoint(middle, requests, row.accepted_in_trials / row.trials, None)
    return None


def of_deployment(
    steps: SumsByStep, versions: list[ServedVersion], found: list[Finding]
) -> AlphaChart | None:
    if not (points := steps.points()):
        return None
    marks = [Mark(now.first_seen_at, _news(then, now)) for then, now in pairwise(versions)]
    pages = [(f.change_at, f.resolved_at or points[-1].ts) for f in found if f.severity == "page"]
    gap_s = max(5 * steps.step_s, 2 * MINUTE)
    # Joined across a rollout, a point would show the change before its cause.
    rollouts = sorted(mark.ts - steps.step_s / 2 for mark in marks)
    eras = groupby(points, lambda point: bisect(rollouts, point.ts))
    steady = [point for _, era in eras for point in _steadied(era, 3 * steps.step_s)]
    return AlphaChart(_without_thin_end(steady), marks, pages, gap_s)


def _without_thin_end(points: list[AlphaPoint]) -> list[AlphaPoint]:
    """After steady traffic, a few stray requests would look like a plunge that has just begun."""
    for end in range(len(points), 0, -1):
        if sum(point.requests for point in points[end:]) >= _THIN_REQUESTS:
            break
        if points[end - 1].requests >= _THIN_REQUESTS:
            return points[:end]
    return points


def of_finding(db: sa.Connection, finding: Finding) -> AlphaChart | None:
    """Its own evidence, led in by the whole deployment's; without any, the deployment's alone."""
    deployment = one_deployment(db, finding.deployment)
    own = [
        AlphaPoint(p.ts, p.requests, p.observed_alpha, p.expected_alpha) for p in finding.timeline
    ]
    next_began = _next_page_began(db, deployment.id, finding)
    if finding.verdict == "traffic_shift":  # its evidence is of all requests, the skewed ones too
        own = [point for point in own if point.ts < next_began]
    began = min([finding.change_at, *(point.ts for point in own)])
    ended = own[-1].ts if own else finding.resolved_at or deployment.newest_ts or began
    ended = ended if own else min(ended, next_began)
    margin_s = max(10, (ended - began) / 2)
    until = began if own else min(ended + margin_s, next_began)
    span = Span(max(0, began - margin_s), until)
    steps = SumsByStep(db, deployment.id, span, most=12 if own else MOST_POINTS)
    last_ts = (began if own else next_began) - steps.step_s / 2
    whole = [
        p for p in steps.points() if span.since - (0 if own else steps.step_s) <= p.ts <= last_ts
    ]
    points = _steadied(whole, 3 * steps.step_s) + own
    return AlphaChart(points, [Mark(finding.change_at, "change began")]) if points else None


def _next_page_began(db: sa.Connection, deployment_id: int, finding: Finding) -> float:
    """From then on, the deployment's alpha tells of another finding."""
    query = sa.select(sa.func.min(findings.c.change_at)).filter_by(deployment_id=deployment_id)
    later = query.where(findings.c.severity == "page", findings.c.change_at > finding.change_at)
    began: float | None = db.scalar(later)
    return inf if began is None else began


def _steadied(points: Iterable[AlphaPoint], reach_s: float) -> list[AlphaPoint]:
    joined: list[AlphaPoint] = []
    for point in points:
        last = joined[-1] if joined else None
        if (
            last
            and 0 < min(last.requests, 4 * point.requests) < _STEADY_REQUESTS
            and point.ts - last.ts <= reach_s
            and (point.expected is None) == (last.expected is None)
        ):
            point = _mean(joined.pop(), point)
        joined.append(point)
    return joined


def _mean(a: AlphaPoint, b: AlphaPoint) -> AlphaPoint:
    requests = a.requests + b.requests

    def between(first: float, second: float) -> float:
        return first + (second - first) * b.requests / requests

    expected = None if a.expected is None or b.expected is None else between(a.expected, b.expected)
    return AlphaPoint(between(a.ts, b.ts), requests, between(a.observed, b.observed), expected)


def _news(before: ServedVersion, after: ServedVersion) -> str:
    fields = ("target", "draft", "method", "engine_version")
    changed = (getattr(after, f) for f in fields if getattr(after, f) != getattr(before, f))
    return next(changed, after.target) or "unknown version"
