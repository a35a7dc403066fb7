"""The state of each SLO, from the monitor's own counts."""

import math
from typing import Literal, NamedTuple

import sqlalchemy as sa

from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE
from specwatch.monitor.store.service import ServiceCounts, read_service
from specwatch.settings.model import Settings
from specwatch.settings.slos import BAD_OUTCOME, GOOD_OUTCOME, Floor, Slo

RECENT_S = 600
"""Older requests say nothing about the present. Windows from Prometheus can be 8 minutes old."""
# These three are those of the alerts' first burn window, and of their floor.
_FAST_BURN_AN_HOUR = 0.02
_MAX_BAD_RATIO = 0.9
_MIN_VERIFY_STEPS = 1000


class History(NamedTuple):
    """Both end at the newest record, so that a replay of old traffic shows too."""

    hour: ServiceCounts
    period: ServiceCounts


class SloRow(NamedTuple):
    text: str
    state: Literal["met", "burning", "missed", "no recent data", "no data"]
    achieved: str = ""
    budget_left_ratio: float | None = None
    pages: bool = False
    """It burns fast enough for a page."""
    is_blind: bool = False
    """Recent records cannot measure it, which is not the same as no request being in its batch."""


def read_recent(db: sa.Connection, deployment_id: int, now: float) -> ServiceCounts:
    return read_service(db, deployment_id, MINUTE, now - RECENT_S)


def read_history(db: sa.Connection, deployment_id: int, until: float, period_days: int) -> History:
    return History(
        read_service(db, deployment_id, MINUTE, until - HOUR),
        read_service(db, deployment_id, DAY, until - period_days * DAY),
    )


def slo_rows(
    settings: Settings, deployment: str, recent: ServiceCounts, history: History
) -> list[SloRow]:
    budgeted = [slo for slo in settings.slos.budgeted() if slo.objective.covers(deployment)]
    floors = [floor for floor in settings.slos.floors() if floor.objective.covers(deployment)]
    return [
        *(_budget_row(slo, recent, history, settings) for slo in budgeted),
        *(_floor_row(floor, recent, history.hour) for floor in floors),
    ]


class _Judged(NamedTuple):
    bad: float
    requests: float

    @property
    def bad_ratio(self) -> float:
        return self.bad / self.requests if self.requests else 0.0

    def misses(self, target: float) -> bool:
        return bool(self.requests) and (self.requests - self.bad) / self.requests < target


def _judged(slo: Slo, counts: ServiceCounts) -> _Judged:
    if slo.histogram is None or slo.threshold_s is None:
        bad = counts.outcomes.get(BAD_OUTCOME, 0)
        return _Judged(bad, bad + counts.outcomes.get(GOOD_OUTCOME, 0))
    buckets = counts.buckets(slo.histogram, slo.batch)
    bad = sum(count for edge, count in buckets.items() if edge > slo.threshold_s)
    return _Judged(bad, sum(buckets.values()))


def _budget_row(slo: Slo, recent: ServiceCounts, history: History, settings: Settings) -> SloRow:
    lately, hour, period = (_judged(slo, counts) for counts in (recent, *history))
    period = period if period.requests else lately  # the history is read less often
    batches = recent.latency.get(slo.histogram.name, {}) if slo.histogram and slo.batch else {}
    is_blind = not lately.requests and not any(batches)
    if not period.requests:
        return SloRow(slo.text, "no data", is_blind=is_blind)
    target = slo.objective.target
    fast_rate = _FAST_BURN_AN_HOUR * settings.slos.period_days * 24
    is_fast = lately.bad_ratio > min(fast_rate * (1 - target), _MAX_BAD_RATIO)
    good_ratio = (period.requests - period.bad) / period.requests
    row = SloRow(
        slo.text,
        "met",
        f"{math.floor(good_ratio * 1e4) / 1e4:.2%}",  # 99.999% is not 100%
        max(0.0, 1 - period.bad_ratio / (1 - target)),
        is_fast and slo.objective.page and lately.bad >= settings.alerting.min_bad_requests,
        is_blind,
    )
    if period.misses(target):
        return row._replace(state="missed")
    if not lately.requests:
        return row._replace(state="no recent data")
    return row._replace(state="burning") if is_fast or hour.misses(target) else row


def _floor_row(floor: Floor, recent: ServiceCounts, hour: ServiceCounts) -> SloRow:
    batches = floor.objective.batch
    is_blind = not (any(recent.steps) if batches else recent.steps)
    counts = hour if hour.verify_steps(batches) else recent
    length = counts.acceptance_length(batches)
    if length is None:
        return SloRow(floor.text, "no data", is_blind=is_blind)
    row = SloRow(floor.text, "met", f"{length:.2f}", is_blind=is_blind)
    if length < floor.objective.floor:
        is_sure = counts.verify_steps(batches) >= _MIN_VERIFY_STEPS
        return (
            row._replace(state="missed")
            if is_sure
            else SloRow(floor.text, "no data", is_blind=True)
        )
    return row if recent.verify_steps(batches) else row._replace(state="no recent data")
