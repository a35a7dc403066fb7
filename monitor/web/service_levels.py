"""Latency by batch and the state of each SLO, from the monitor's own counts."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.monitor.payoff.estimate import Payoff
from specwatch.monitor.store.service import ServiceCounts
from specwatch.settings.slos import BAD_OUTCOME, GOOD_OUTCOME, Floor, Slo, SloSettings


class Spread(NamedTuple):
    p50_s: float | None
    p99_s: float | None


class BatchRow(NamedTuple):
    batch: str
    requests: float
    per_token: Spread
    first_token: Spread
    acceptance_length: float | None


class SloRow(NamedTuple):
    text: str
    state: Literal["met", "burning", "missed", "no data"]
    achieved: str = ""
    budget_left_ratio: float | None = None


def quantile(buckets: dict[float, float], edges: Iterable[float], share: float) -> float | None:
    """Interpolated within a bucket, as Prometheus does; past the last edge it is that edge."""
    rank, below, lower = share * sum(buckets.values()), 0.0, 0.0
    if not rank:
        return None
    for edge in sorted({*edges, *buckets} - {math.inf}):
        count = buckets.get(edge, 0)
        if below + count >= rank:
            return lower + (edge - lower) * (rank - below) / count
        below, lower = below + count, edge
    return lower


def batch_rows(counts: ServiceCounts) -> list[BatchRow]:
    histograms = (catalogue.TIME_PER_OUTPUT_TOKEN, catalogue.TIME_TO_FIRST_TOKEN)
    rows = []
    for batch in (*BATCH_BUCKETS, ""):
        buckets = [counts.buckets(histogram, [batch]) for histogram in histograms]
        per_token, first_token = (
            Spread(*(quantile(counted, histogram.buckets, share) for share in (0.5, 0.99)))
            for counted, histogram in zip(buckets, histograms, strict=True)
        )
        if requests := max(sum(counted.values()) for counted in buckets):
            length = _acceptance_length(counts, [batch])
            rows.append(BatchRow(batch or "unknown", requests, per_token, first_token, length))
    return rows


def speedups_by_batch(
    estimates: Mapping[tuple[str, ...], Payoff], deployment: str
) -> dict[str, float]:
    """Of the method that served the most requests at each batch."""
    by_requests = sorted(estimates.items(), key=lambda item: item[1].requests)
    return {
        batch: payoff.speedup
        for (name, _, batch), payoff in by_requests
        if name == deployment and payoff.speedup is not None
    }


def _acceptance_length(counts: ServiceCounts, batches: Iterable[str]) -> float | None:
    batches = list(batches or counts.steps)
    steps = sum(counts.steps.get(batch, 0) for batch in batches)
    return 1 + sum(counts.accepted.get(batch, 0) for batch in batches) / steps if steps else None


def slo_rows(
    settings: SloSettings, deployment: str, period: ServiceCounts, last_hour: ServiceCounts
) -> list[SloRow]:
    budgeted = [slo for slo in settings.budgeted() if slo.objective.covers(deployment)]
    floors = [floor for floor in settings.floors() if floor.objective.covers(deployment)]
    return [
        *(_budget_row(slo, period, last_hour) for slo in budgeted),
        *(_floor_row(floor, last_hour) for floor in floors),
    ]


def _budget_row(slo: Slo, period: ServiceCounts, last_hour: ServiceCounts) -> SloRow:
    good_ratio, target = _good_ratio(slo, period), slo.objective.target
    if good_ratio is None:
        return SloRow(slo.text, "no data")
    left = 1 - (1 - good_ratio) / (1 - target)
    achieved = f"{math.floor(good_ratio * 1e4) / 1e4:.2%}"  # 99.999% is not 100%
    if good_ratio < target:
        return SloRow(slo.text, "missed", achieved, 0)
    recent = _good_ratio(slo, last_hour)
    is_burning = recent is not None and recent < target
    return SloRow(slo.text, "burning" if is_burning else "met", achieved, left)


def _good_ratio(slo: Slo, counts: ServiceCounts) -> float | None:
    if slo.histogram is None or slo.threshold_s is None:
        good = counts.outcomes.get(GOOD_OUTCOME, 0)
        total = good + counts.outcomes.get(BAD_OUTCOME, 0)
    else:
        buckets = counts.buckets(slo.histogram, slo.batch)
        good = sum(count for edge, count in buckets.items() if edge <= slo.threshold_s)
        total = sum(buckets.values())
    return good / total if total else None


def _floor_row(floor: Floor, last_hour: ServiceCounts) -> SloRow:
    length = _acceptance_length(last_hour, floor.objective.batch)
    if length is None:
        return SloRow(floor.text, "no data")
    return SloRow(
        floor.text, "met" if length >= floor.objective.floor else "missed", f"{length:.2f}"
    )
