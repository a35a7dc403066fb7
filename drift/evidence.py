"""Turn the scored requests since a change into the evidence that a finding shows."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, sqrt

from msgspec.structs import replace

from specwatch.drift.baseline import Baseline
from specwatch.drift.signal import Signal
from specwatch.drift.watch import Observation, systematic_error
from specwatch.finding import (
    Estimate,
    IdentityChange,
    PositionEvidence,
    SegmentEvidence,
    TimelinePoint,
)
from specwatch.strata import Z_95, length_change_ratio

_MOST_SEGMENTS = 8
_TIMELINE_POINTS = 12
_LEAST_POSITION_STEPS = 20


def with_evidence(
    signal: Signal,
    before: Sequence[Observation],
    run: Sequence[Observation],
    baseline: Baseline,
) -> Signal:
    """`before` and `run` are the affected requests on either side of the change."""
    if not run:
        return signal
    expected, observed = _means(run)
    change = _like_for_like(run, observed - expected)
    k = round(sum(seen.k for seen in run) / len(run))
    ratio = length_change_ratio(expected, change, k)
    new_k = (IdentityChange("k", str(baseline.k), str(k)),) if k != baseline.k else ()
    return replace(
        signal,
        identity_changes=signal.identity_changes + new_k,
        requests=len(run),
        expected_alpha=expected,
        observed_alpha=observed,
        like_for_like=change,
        mix=expected - baseline.alpha,
        length_change_ratio=ratio,
        tokens_lost_per_s=_tokens_lost_per_s(run, ratio.value),
        segments=_segments(run, fell=observed < expected),
        positions=_positions(run, baseline),
        timeline=_timeline(before, run),
    )


def affected_replicas(run: Sequence[Observation], direction: int) -> set[str] | None:
    """Those that carry a shift. None if the replicas differ no more than chance would have it."""
    scores = defaultdict(list)
    for seen in run:
        scores[seen.replica].append(direction * seen.score)
    freedom = len(scores) - 1
    total = sum(map(sum, scores.values()))
    squares = sum(sum(own) ** 2 / len(own) for own in scores.values())
    # Scores have a variance of about 1, so this is a chi-square test at about 0.001.
    if total <= 0 or squares - total**2 / len(run) < freedom + 3 * sqrt(2 * freedom) + 6:
        return None
    # If each replica is either healthy or off by d, this estimates d.
    size = (squares - len(scores)) / total
    return {
        replica
        for replica, own in scores.items()
        if sum(own) / len(own) > max(size / 2, 2 / sqrt(len(own)))
    } or None


def _means(run: Sequence[Observation]) -> tuple[float, float]:
    return sum(s.expected for s in run) / len(run), sum(s.alpha for s in run) / len(run)


def _like_for_like(run: Sequence[Observation], change: float) -> Estimate:
    """The interval covers chance among these requests, and the baseline's own error."""
    usual = sum(seen.deviation**2 for seen in run) / len(run)
    scatter = sum((seen.alpha - seen.expected - change) ** 2 for seen in run)
    variance = (scatter + usual) / len(run) ** 2 + usual * systematic_error(run) ** 2
    return Estimate(change, change - Z_95 * sqrt(variance), change + Z_95 * sqrt(variance))


def _tokens_lost_per_s(run: Sequence[Observation], length_change: float) -> float | None:
    """What the same verify steps would have put out besides, at the baseline's acceptance."""
    elapsed_s = max(seen.ts for seen in run) - min(seen.ts for seen in run)
    if elapsed_s < 1e-3 or length_change >= 0:
        return None
    tokens = sum(seen.steps + sum(seen.passed) for seen in run[1:])
    return tokens / elapsed_s * -length_change / (1 + length_change)


def _segments(run: Sequence[Observation], *, fell: bool) -> tuple[SegmentEvidence, ...]:
    """Those that add most to the change come first."""
    members = defaultdict(list)
    for seen in run:
        members[seen.segment].append(seen)
    segments = []
    for name, own in members.items():
        expected, observed = _means(own)
        segments.append(
            SegmentEvidence(
                segment=name, requests=len(own), expected_alpha=expected, observed_alpha=observed
            )
        )
    segments.sort(key=lambda s: s.requests * (s.expected_alpha - s.observed_alpha), reverse=fell)
    return tuple(segments[:_MOST_SEGMENTS])


def _positions(run: Sequence[Observation], baseline: Baseline) -> tuple[PositionEvidence, ...]:
    positions = []
    for position in range(max(len(seen.passed) for seen in run)):
        rates = {name: baseline.position_rate(name, position) for name in {s.segment for s in run}}
        reached, passed, expected = 0, 0, 0.0
        for seen in run:
            if position < len(seen.passed) and (rate := rates[seen.segment]) is not None:
                reached += seen.reached[position]
                passed += seen.passed[position]
                expected += seen.reached[position] * rate
        if reached >= _LEAST_POSITION_STEPS:
            positions.append(
                PositionEvidence(
                    position=position,
                    expected_rate=expected / reached,
                    observed_rate=passed / reached,
                )
            )
    return tuple(positions)


def _timeline(
    before: Sequence[Observation], run: Sequence[Observation]
) -> tuple[TimelinePoint, ...]:
    points = []
    for part in (before, run):
        size = max(10, ceil(len(part) / _TIMELINE_POINTS))
        for start in range(0, len(part), size):
            block = part[start : start + size]
            expected, observed = _means(block)
            points.append(
                TimelinePoint(
                    ts=block[0].ts,
                    requests=len(block),
                    expected_alpha=expected,
                    observed_alpha=observed,
                )
            )
    return tuple(points)
