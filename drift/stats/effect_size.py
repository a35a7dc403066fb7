"""Turn the scored requests since a change into the evidence that a finding shows."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, sqrt

import numpy as np
from msgspec.structs import replace

from specwatch.acceptance import length_at
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import is_loop
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.signal import Signal
from specwatch.drift.stats.concentration import concentration
from specwatch.drift.stats.dependence import grouped, weights
from specwatch.drift.stats.margin import baseline_error
from specwatch.finding import (
    Estimate,
    IdentityChange,
    PositionEvidence,
    SegmentEvidence,
    TimelinePoint,
)
from specwatch.segment import Segment
from specwatch.strata import Z_95, length_change_ratio

_MOST_SEGMENTS = 8
_TIMELINE_POINTS = 12
_LEAST_POSITION_STEPS = 20
_PAUSE_SHARE, _LEAST_FOR_PAUSES = 0.1, 100
"""Among so many steady requests, chance leaves no gap of that share of their span."""
_UNEVEN_P = 0.001


def with_evidence(
    signal: Signal,
    before: Sequence[Scored],
    run: Sequence[Scored],
    baseline: Baseline,
    peers: Sequence[Scored] = (),
) -> Signal:
    """`before` and `run` are the affected requests on either side of the change.

    `peers` are requests of other traffic, from the time of the run.
    """
    expected, observed = _means(run)
    change, k = _like_for_like(run, observed - expected), _usual_k(run)
    ratio = length_change_ratio(expected, change, k)
    new_k = (IdentityChange("k", str(baseline.k), str(k)),) if k != baseline.k else ()
    return replace(
        signal,
        identity_changes=signal.identity_changes + new_k,
        expected_alpha=expected,
        observed_alpha=observed,
        like_for_like=change,
        mix=expected - baseline.alpha,
        length_change_ratio=ratio,
        tokens_lost_per_s=_tokens_lost_per_s(run, ratio.value),
        segments=_segments(run, fell=observed < expected),
        positions=_positions(run, baseline),
        timeline=_timeline(before, run),
        **concentration(run, peers)._asdict(),
    )


def length_change(run: Sequence[Scored]) -> float:
    """The like-for-like change of acceptance length: -0.2 is a fifth less."""
    (expected, observed), k = _means(run), _usual_k(run)
    return length_at(observed, k) / length_at(expected, k) - 1


def affected_replicas(run: Sequence[Scored], direction: int) -> set[str]:
    """Those that carry a shift. Empty if the replicas differ no more than chance would have it."""
    return _carrying(run, [direction * row.score for row in run])


def looping_replicas(run: Sequence[Scored]) -> set[str]:
    """The same for looping outputs."""
    looped = np.array([is_loop(row.sample) is True for row in run])
    return _carrying(run, (looped / looped.std()).tolist()) if looped.std() else set()


def _carrying(run: Sequence[Scored], values: Sequence[float]) -> set[str]:
    from scipy.special import chdtri

    scores = grouped(zip([row.sample.replica for row in run], values, strict=True))
    total = sum(map(sum, scores.values()))
    squares = sum(sum(own) ** 2 / len(own) for own in scores.values())
    # Scores have a variance of about 1, so this is a chi-square test of equal means.
    if total <= 0 or not squares - total**2 / len(run) > chdtri(len(scores) - 1, _UNEVEN_P):
        return set()
    # If each replica is either healthy or off by d, this estimates d.
    size = (squares - len(scores)) / total
    return {
        replica
        for replica, own in scores.items()
        if sum(own) / len(own) > max(size / 2, Z_95 / sqrt(len(own)))
    }


def _means(run: Sequence[Scored]) -> tuple[float, float]:
    return sum([r.expected for r in run]) / len(run), sum([r.alpha for r in run]) / len(run)


def _usual_k(run: Sequence[Scored]) -> int:
    return round(sum([row.sample.k for row in run]) / len(run))


def _like_for_like(run: Sequence[Scored], change: float) -> Estimate:
    """The interval covers chance among these requests, and the baseline's own error."""
    worth = weights([row.sample for row in run])
    usual = float(np.mean(np.square([row.deviation for row in run])))
    scatter = float(np.var([row.alpha - row.expected for row in run])) + usual / len(run)
    reach = Z_95 * sqrt(scatter / worth.sum() + usual * baseline_error(run, worth) ** 2)
    return Estimate(change, change - reach, change + reach)


def _tokens_lost_per_s(run: Sequence[Scored], change: float) -> float | None:
    """What the same verify steps would have put out besides, at the baseline's acceptance."""
    elapsed_s = _busy_s([row.sample.ts for row in run])
    if elapsed_s < 1e-3 or change >= 0:
        return None
    tokens = sum([row.sample.steps * row.sample.length for row in run[1:]])
    return tokens / elapsed_s * -change / (1 + change)


def _busy_s(times: Sequence[float]) -> float:
    """Without the few long pauses, by which one straggler would halve a rate."""
    gaps_s = np.diff(np.sort(times))
    span_s = float(gaps_s.sum())
    busy_s = float(gaps_s[gaps_s <= _PAUSE_SHARE * span_s].sum())
    return busy_s if len(times) >= _LEAST_FOR_PAUSES and busy_s > _PAUSE_SHARE * span_s else span_s


def _segments(run: Sequence[Scored], *, fell: bool) -> tuple[SegmentEvidence, ...]:
    """Those that add most to the change come first."""
    segments = []
    for segment, own in grouped((_as_shown(row.segment), row) for row in run).items():
        expected, observed = _means(own)
        segments.append(
            SegmentEvidence(
                segment=str(segment),
                requests=len(own),
                expected_alpha=expected,
                observed_alpha=observed,
            )
        )
    segments.sort(key=lambda s: s.requests * (s.expected_alpha - s.observed_alpha), reverse=fell)
    return tuple(segments[:_MOST_SEGMENTS])


@lru_cache(maxsize=4096)
def _as_shown(segment: Segment) -> Segment:
    """A label says more than a kind does."""
    return segment._replace(kind=None) if segment.workload else segment


def _positions(run: Sequence[Scored], baseline: Baseline) -> tuple[PositionEvidence, ...]:
    positions = []
    for position, depth in enumerate((baseline.with_features or baseline.plain).depths):
        own = [row for row in run if position < len(row.sample.passed)]
        reached = np.array([row.sample.reached[position] for row in own])
        if depth.rate is None or reached.sum() < _LEAST_POSITION_STEPS:
            break
        intercept, slope = depth.rate
        expected = intercept + slope * np.average([row.expected for row in own], weights=reached)
        positions.append(
            PositionEvidence(
                position=position,
                expected_rate=min(1.0, max(0.0, float(expected))),
                observed_rate=sum([r.sample.passed[position] for r in own]) / int(reached.sum()),
            )
        )
    return tuple(positions)


def _timeline(before: Sequence[Scored], run: Sequence[Scored]) -> tuple[TimelinePoint, ...]:
    points = []
    for part in (before, run):
        size = max(10, ceil(len(part) / _TIMELINE_POINTS))
        for start in range(0, len(part), size):
            block = part[start : start + size]
            expected, observed = _means(block)
            points.append(
                TimelinePoint(
                    ts=block[0].sample.ts,
                    requests=len(block),
                    expected_alpha=expected,
                    observed_alpha=observed,
                )
            )
    return tuple(points)
