"""The state of each SLO, from the monitor's own counts."""

import math
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from specwatch.catalogue.slos import MIN_VERIFY_STEPS
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE
from specwatch.monitor.store.service import ServiceCounts, read_service
from specwatch.monitor.store.slo_tally import SloTally
from specwatch.settings.model import Settings
from specwatch.settings.slos import (
    AVAILABILITY,
    BAD_OUTCOME,
    GOOD_OUTCOME,
    AcceptanceObjective,
    Objective,
    ShareObjective,
    Slo,
    SloSettings,
)

RECENT_S = 600
"""Older requests say nothing about the present. Windows from Prometheus can be 8 minutes old."""
# These two are those of the alerts' first burn window.
_FAST_BURN_AN_HOUR = 0.02
_MAX_BAD_RATIO = 0.9
_COUNTERS_ALONE = "Counters alone saw some requests. The tap or the relay would record each."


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
    gap: str | None = None
    """What was not counted, and why."""


class ErrorBudget(msgspec.Struct, frozen=True, kw_only=True):
    """How an SLO fared in one span."""

    name: str
    text: str
    target: float
    state: Literal["met", "missed", "unknown"]
    """It is met only if it would be, had every request that could not be counted been bad."""
    requests: int
    bad_requests: int
    good_ratio: float | None
    budget_spent_ratio: float | None
    """Of the span's own budget; over 1 it is overspent."""
    gap: str | None
    """What was not counted, and why."""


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
        *(_floor_row(floor, recent, history) for floor in floors),
    ]


def budgets(slos: SloSettings, deployment: str, counts: ServiceCounts) -> list[ErrorBudget]:
    """Each of a deployment's error budgets, over the span that `counts` adds up."""
    return [_budget(slo, counts) for slo in slos.budgeted() if slo.objective.covers(deployment)]


def tally_of(slo: Slo[Objective], counts: ServiceCounts) -> SloTally:
    """An SLO at a fixed edge is read from the histograms, so it has the whole history."""
    if slo.is_tallied:
        return counts.tallies.get(slo.definition) or SloTally()
    seen = sum(counts.outcomes.values())
    tally = SloTally(seen=seen, named=seen)
    if slo.indicator == AVAILABILITY:
        tally.bad = counts.outcomes.get(BAD_OUTCOME, 0)
        tally.requests = tally.bad + counts.outcomes.get(GOOD_OUTCOME, 0)
        return tally
    if slo.histogram and slo.threshold_s:
        buckets = counts.buckets(slo.histogram, slo.batch)
        tally.bad = sum(count for edge, count in buckets.items() if edge > slo.threshold_s)
        tally.requests = sum(buckets.values())
        batches = list(counts.latency.get(slo.histogram.name, {}))
    else:
        tally.steps = counts.verify_steps(slo.batch)
        tally.accepted = counts.accepted_tokens(slo.batch)
        batches = list(counts.steps)
    if not (any(batches) if slo.batch else batches):
        tally.unmeasured = seen
    return tally


def why_uncounted(slo: Slo[Objective], recent: ServiceCounts, period: ServiceCounts) -> str | None:
    """Why recent records cannot tell that an SLO is met. That none was in its range is no cause."""
    lately, ever = tally_of(slo, recent), tally_of(slo, period)
    is_judged = lately.requests or lately.steps
    # Counters do measure a floor for all traffic.
    if recent.unrecorded and (isinstance(slo.objective, ShareObjective) or slo.is_tallied):
        return _COUNTERS_ALONE
    if recent.outcomes and not lately.seen:
        return "The monitor did not have this objective when these requests finished."
    if ever.seen and not ever.named and not lately.named:
        command = "specwatch audit acceptance" + " --by=adapter" * (not slo.objective.workloads)
        return f"No request had that workload or adapter. `{command}` lists them."
    if isinstance(slo.objective, ShareObjective) and lately.doubtful:
        target = slo.objective.target
        if lately.misses(target, lately.doubtful) and not lately.misses(target):
            return f"{lately.doubtful:,.0f} bad requests have no prompt length, and may be its own."
    if (lately.unmeasured or recent.unrecorded) and not is_judged:
        return f"The records do not give {_needs(slo)}. The tap does."
    return None


def _needs(slo: Slo[Objective]) -> str:
    needs = [] if slo.indicator == AVAILABILITY else [slo.indicator.replace("_", " ")]
    needs = [need.removeprefix("request ") for need in needs]
    needs += ["batch"] * bool(slo.batch) + ["prompt length"] * slo.objective.limits_prompts
    return "a request's " + " with its ".join(needs)


def _before_it_was_set(tally: SloTally, counts: ServiceCounts) -> tuple[float, str | None]:
    missing = sum(counts.outcomes.values()) - tally.seen
    text = f"{missing:,.0f} requests finished while the objective was not set, and are left out."
    return missing, text if missing else None


def _budget(slo: Slo[ShareObjective], counts: ServiceCounts) -> ErrorBudget:
    tally, target = tally_of(slo, counts), slo.objective.target
    missing, left_out = _before_it_was_set(tally, counts)
    state: Literal["met", "missed", "unknown"] = "met"
    if tally.misses(target):
        state = "missed"
    elif not tally.requests or tally.misses(target, missing + tally.doubtful + counts.unrecorded):
        state = "unknown"
    gap = why_uncounted(slo, counts, counts) or left_out
    return ErrorBudget(
        name=slo.name,
        text=slo.text,
        target=target,
        state=state,
        requests=round(tally.requests),
        bad_requests=round(tally.bad),
        good_ratio=1 - tally.bad_ratio if tally.requests else None,
        budget_spent_ratio=tally.bad_ratio / (1 - target) if tally.requests else None,
        gap=gap or (None if tally.requests else "No request of this span was in its scope."),
    )


def _budget_row(
    slo: Slo[ShareObjective], recent: ServiceCounts, history: History, settings: Settings
) -> SloRow:
    lately, hour, period = (tally_of(slo, counts) for counts in (recent, *history))
    blindness = why_uncounted(slo, recent, history.period)
    gap = blindness or _before_it_was_set(period, history.period)[1]
    row = SloRow(slo.text, "no data", is_blind=bool(blindness), gap=gap)
    period = period if period.requests else lately  # the history is read less often
    if not period.requests:
        return row
    target = slo.objective.target
    fast_rate = _FAST_BURN_AN_HOUR * settings.slos.period_days * 24
    is_fast = lately.bad_ratio > min(fast_rate * (1 - target), _MAX_BAD_RATIO)
    good_ratio = (period.requests - period.bad) / period.requests
    row = row._replace(
        achieved=f"{math.floor(good_ratio * 1e4) / 1e4:.2%}",  # 99.999% is not 100%
        budget_left_ratio=max(0.0, 1 - period.bad_ratio / (1 - target)),
        pages=is_fast and slo.objective.page and lately.bad >= settings.alerting.min_bad_requests,
    )
    if period.misses(target):
        return row._replace(state="missed")
    if not lately.requests:
        return row._replace(state="no recent data")
    if is_fast or hour.misses(target):
        return row._replace(state="burning")
    if period.misses(target, period.doubtful):
        blindness = blindness or why_uncounted(slo, history.period, history.period)
    if blindness:
        return SloRow(slo.text, "no data", is_blind=True, gap=blindness)
    return row._replace(state="met")


def _floor_row(floor: Slo[AcceptanceObjective], recent: ServiceCounts, history: History) -> SloRow:
    lately, hour = tally_of(floor, recent), tally_of(floor, history.hour)
    tally = hour if hour.steps else lately
    blindness = why_uncounted(floor, recent, history.period)
    unknown = SloRow(floor.text, "no data", is_blind=bool(blindness), gap=blindness)
    if (length := tally.acceptance_length) is None:
        return unknown
    row = unknown._replace(achieved=f"{length:.2f}")
    if length < floor.objective.floor:
        if tally.steps < MIN_VERIFY_STEPS:
            return unknown._replace(is_blind=True, gap="There are too few verify steps to tell.")
        return row._replace(state="missed")
    if not lately.steps:
        return row._replace(state="no recent data")
    return unknown if blindness else row._replace(state="met")
