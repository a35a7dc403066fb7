"""Compare two sets of requests like for like, without a baseline.

`stratum` puts a request with those that should accept alike. Keep one `AlphaSums` for each stratum
and side, in memory or in a table, and give both sides to `compare`.

>>> before = {"code": AlphaSums(50, 45.0, 40.6), "prose": AlphaSums(50, 25.0, 12.6)}
>>> after = {"code": AlphaSums(10, 9.0, 8.12), "prose": AlphaSums(90, 45.0, 22.7)}
>>> comparison = compare(before, after)
>>> round(comparison.like_for_like.value, 2), round(comparison.mix, 2)
(0.0, -0.16)
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf, sqrt
from typing import NamedTuple

import msgspec

from specwatch.acceptance import length_at
from specwatch.features import TEXT_FIELDS, TEXT_KIND, Features
from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.segment import Segment, segment_of

Z_95 = 1.96
_SHRINKAGE_REQUESTS = 10
_MIN_DEGREES_OF_FREEDOM = 8
MIN_REQUESTS = 5
"""On each side. Fewer say nothing of how that side's requests scatter."""


class AlphaSums(msgspec.Struct):
    """The alphas of one stratum's requests. Every field may be added up, in SQL too."""

    requests: int = 0
    alpha: float = 0.0
    alpha_squared: float = 0.0

    @property
    def mean(self) -> float:
        return self.alpha / self.requests

    @property
    def scatter(self) -> float:
        """The sum of squared distances from the mean."""
        return max(0.0, self.alpha_squared - self.alpha * self.mean)


class StrataComparison(msgspec.Struct, frozen=True, kw_only=True):
    """How the second set differs from the first. `like_for_like` and `mix` add up to all of it."""

    like_for_like: Estimate
    """The change of alpha among requests of the same stratum."""
    mix: float
    """The rest of the change, which comes from the mix of traffic."""
    expected_alpha: float
    """The first set's alpha at the mix that `like_for_like` is weighted by."""
    matched_before: int
    matched_after: int
    """Requests in strata that both sets have. Only those are compared."""


def request_alpha(record: Record) -> float | None:
    """A request's alpha; None without verify steps. Bare totals give the alpha that fits them."""
    totals = record.tally()
    if totals is None or not totals.offered:
        return None
    if totals.rejections is not None:
        return totals.alpha
    # Each step puts out one token beyond those accepted.
    steps = totals.steps or max(0, (record.output_tokens or 0) - totals.accepted)
    k = totals.offered / steps if steps else record.k or 1
    return alpha_at_rate(totals.accepted / totals.offered, k)


def stratum(record: Record) -> str:
    """The name of the request's segment, such as `code, T 0.7, out 65-128, in 0-512`."""
    return _name(segment_of(record, None if record.workload else look(record.features)))


def look(features: Features | None) -> str | None:
    """A crude class of a prompt's text. The `~` tells it from a label."""
    if features is None or features.kind != TEXT_KIND or len(features.vector) != len(TEXT_FIELDS):
        return None
    level = dict(zip(TEXT_FIELDS, features.vector, strict=True))
    if level["tools"]:
        return "~tools"
    if max(level["alphabets"], level["ideographs"]) >= 6:
        return "~non-latin"
    if level["brackets"] + level["symbols"] >= 3 and level["lines"]:
        return "~code"
    return "~numbers" if level["digits"] >= 2 else "~prose"


def compare(
    before: Mapping[str, AlphaSums], after: Mapping[str, AlphaSums]
) -> StrataComparison | None:
    """None if the sets share too little. Each stratum weighs as much as its smaller side allows."""
    pairs = [
        (sums, after[name])
        for name, sums in before.items()
        if sums.requests and name in after and after[name].requests
    ]
    freedom = sum(a.requests + b.requests - 2 for a, b in pairs)
    if freedom < _MIN_DEGREES_OF_FREEDOM:
        return None
    pooled = sum(a.scatter + b.scatter for a, b in pairs) / freedom
    weights = [a.requests * b.requests / (a.requests + b.requests) for a, b in pairs]
    first, second = (_side(sums, weights, pooled) for sums in zip(*pairs, strict=True))
    if round(min(first.effective_requests, second.effective_requests)) < MIN_REQUESTS:
        return None
    change = second.mean - first.mean
    seen, least = sqrt(first.variance + second.variance), max(first.least_error, second.least_error)
    reach = max(seen * _student_95(first, second), least * Z_95)
    return StrataComparison(
        like_for_like=Estimate(change, max(-1.0, change - reach), min(1.0, change + reach)),
        mix=_mean(after) - _mean(before) - change,
        expected_alpha=first.mean,
        matched_before=first.requests,
        matched_after=second.requests,
    )


def length_change_ratio(alpha: float, change: Estimate, k: int) -> Estimate:
    """What a change of alpha does to acceptance length at k tokens a step: -0.2 is a fifth less."""
    before = length_at(alpha, k)
    moved = (min(1.0, max(0.0, alpha + by)) for by in (change.value, change.low, change.high))
    return Estimate(*(length_at(after, k) / before - 1 for after in moved))


def _mean(strata: Mapping[str, AlphaSums]) -> float:
    return sum(s.alpha for s in strata.values()) / sum(s.requests for s in strata.values())


class _Side(NamedTuple):
    requests: int
    effective_requests: float
    """So many of equal weight would say as much."""
    mean: float
    variance: float
    """Of that mean."""

    @property
    def least_error(self) -> float:
        """Requests that happen to be alike do not make their mean certain.

        One time in twenty, n requests miss a kind that makes up 3 / n of the traffic, and that
        kind may have any alpha. Nor is the error less than what one such request would cause.
        """
        unseen = max(3 / self.requests / Z_95, 1 / self.effective_requests)
        return unseen * max(self.mean, 1 - self.mean)


def _side(strata: Sequence[AlphaSums], weights: Sequence[float], pooled: float) -> _Side:
    """A few scattered requests do not borrow the steadiness of many on the other side."""
    if freedom := sum(sums.requests - 1 for sums in strata):
        pooled = max(pooled, sum(sums.scatter for sums in strata) / freedom)
    total = sum(weights)
    shares = [(sums, weight / total) for sums, weight in zip(strata, weights, strict=True)]
    return _Side(
        requests=sum(sums.requests for sums in strata),
        effective_requests=1 / sum(share**2 / sums.requests for sums, share in shares),
        mean=sum(share * sums.mean for sums, share in shares),
        variance=sum(share**2 * _variance_of_mean(sums, pooled) for sums, share in shares),
    )


def _variance_of_mean(sums: AlphaSums, pooled: float) -> float:
    shrunk = sums.scatter + _SHRINKAGE_REQUESTS * pooled
    return shrunk / (sums.requests - 1 + _SHRINKAGE_REQUESTS) / sums.requests


def _student_95(*sides: _Side) -> float:
    """Student's t to within 0.03, at Welch's degrees of freedom."""
    doubt = sum(side.variance**2 / (side.effective_requests - 1) for side in sides)
    freedom = sum(side.variance for side in sides) ** 2 / doubt if doubt else inf
    return Z_95 + 2.4 / freedom + 3 / freedom**2


@lru_cache(maxsize=4096)
def _name(segment: Segment) -> str:
    return str(segment)


def alpha_at_rate(rate: float, k: float) -> float:
    """Solve alpha + alpha**2 + ... + alpha**k = rate * k, by bisection."""
    if k <= 1 or rate in (0, 1):
        return rate
    low, high = rate, 1.0
    for _ in range(14):
        alpha = (low + high) / 2
        if alpha * (1 - alpha**k) < rate * k * (1 - alpha):
            low = alpha
        else:
            high = alpha
    return (low + high) / 2
