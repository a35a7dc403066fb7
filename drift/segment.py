"""What the baseline knows of one segment: requests that should all accept alike.

A request teaches it at every depth up to its k, so that requests at another k can be compared at
a depth that both have.
"""

from collections.abc import Iterable
from math import sqrt
from typing import Annotated

import msgspec

from specwatch.drift.sample import MAX_DEPTH, Sample

MIN_REQUESTS = 4
_CLIP = 2.0
"""Scores are in standard deviations, and no request counts for more than this."""
_SHRINKAGE_REQUESTS = 10
_MIN_DEVIATION = 0.02

_Sum = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
_SignedSum = Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)]


class Expectation(msgspec.Struct, frozen=True, gc=False):
    segment: str
    depth: int
    alpha: float
    deviation: float
    offset: float
    requests: int
    ease: float
    lead: float
    """How far the segment lies above the baseline's mix of traffic, at the baseline's k."""

    def score(self, alpha: float) -> float:
        """How far `alpha` falls short. On the baseline's own requests the mean is zero."""
        score = (self.alpha - alpha) / self.deviation
        return (_CLIP if score > _CLIP else -_CLIP if score < -_CLIP else score) - self.offset


class Moments(msgspec.Struct, array_like=True, gc=False):
    """Sums over the segment's requests, cut off at one depth."""

    requests: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    alpha: _Sum = 0.0
    alpha_squared: _Sum = 0.0
    clipping: _SignedSum = 0.0
    """What clipping added to the scores. Alpha is lopsided, so this does not cancel."""
    reached: _Sum = 0.0
    passed: _Sum = 0.0
    """Steps that tried, and passed, the last position of this depth."""

    @property
    def mean(self) -> float:
        return min(1.0, self.alpha / max(1, self.requests))

    @property
    def scatter(self) -> float:
        return max(0.0, self.alpha_squared - self.alpha * self.mean)


class Segment(msgspec.Struct, array_like=True):
    by_depth: Annotated[list[Moments], msgspec.Meta(min_length=1, max_length=MAX_DEPTH)]
    ease: _SignedSum = 0.0
    newcomer: bool = True
    """It was unknown when the baseline was made, so it may grow in a pinned one."""

    @property
    def requests(self) -> int:
        return self.by_depth[0].requests

    def add(self, sample: Sample) -> None:
        depth = min(sample.k, MAX_DEPTH)
        self.ease += sample.ease
        self.by_depth.extend(Moments() for _ in range(depth - len(self.by_depth)))
        for position in range(depth):
            moments, alpha = self.by_depth[position], sample.alpha_at(position + 1)
            moments.requests += 1
            moments.alpha += alpha
            moments.alpha_squared += alpha * alpha
            if position < len(sample.passed):
                moments.reached += sample.reached[position]
                moments.passed += sample.passed[position]

    def add_clipping(self, sample: Sample, expectations: list[Expectation]) -> None:
        """The second half of `add`, for once the expectations include the sample."""
        for moments, expected in zip(self.by_depth, expectations[: sample.k], strict=False):
            score = (expected.alpha - sample.alpha_at(expected.depth)) / expected.deviation
            moments.clipping += _clipped(score) - score

    def expectations(self, name: str, k: int, alpha: float, deviation: float) -> list[Expectation]:
        """One for each depth that most requests had. The arguments are the whole baseline's."""
        lead, expectations = self.by_depth[:k][-1].mean - alpha, []
        for depth, moments in enumerate(self.by_depth, 1):
            count = moments.requests
            if count < max(MIN_REQUESTS, self.requests / 2):
                break
            shrunk = moments.scatter + _SHRINKAGE_REQUESTS * deviation**2
            expectations.append(
                Expectation(
                    segment=name,
                    depth=depth,
                    alpha=moments.mean,
                    deviation=max(_MIN_DEVIATION, sqrt(shrunk / (count - 1 + _SHRINKAGE_REQUESTS))),
                    offset=_clipped(moments.clipping / count),
                    requests=count,
                    ease=self.ease / max(1, self.requests),
                    lead=lead,
                )
            )
        return expectations


def pooled_deviation(segments: Iterable[Segment]) -> float:
    deepest = [segment.by_depth[-1] for segment in segments]
    freedom = sum(max(0, moments.requests - 1) for moments in deepest)
    return max(_MIN_DEVIATION, sqrt(sum(moments.scatter for moments in deepest) / max(1, freedom)))


def _clipped(score: float) -> float:
    return max(-_CLIP, min(_CLIP, score))
