"""Is a level, read in rounds of many requests, lastingly under what is expected of it?

Three CUSUM tests (Page, 1954) look for a small, a middling and a large shortfall, taking a round's
mean as normal. Their alarm is at most a ticket, so it spends none of the budget of false pages.

>>> usual, low = MeanLevel(requests=100, alpha=0.7), MeanLevel(requests=100, alpha=0.5)
>>> test, rules = Shortfall(), Rules(lambda level: level.alpha, least_gap=0.02, variance=0.06)
>>> [test.update(ts, usual, low, rules) for ts in range(4)]
[False, False, True, False]
"""

from collections.abc import Callable
from math import log
from typing import NamedTuple

import msgspec

_ALARM = log(1e6)
"""The log-likelihood ratio that chance reaches in one round of a million: once a year, at a round
every 30 s."""
_MOST_A_ROUND = 0.34
"""Of the evidence needed, so that an alarm takes three rounds. A burst of odd requests, or a round
that caught only some replicas after a change of traffic, can spoil two."""
_SIZES = (2, 4, 8)
"""Multiples of the least gap that matters. A CUSUM grows only with gaps over half its size."""
_EVIDENCE_REQUESTS = 2000
"""A run's levels are those of about its latest so many requests."""


class MeanLevel(msgspec.Struct, frozen=True):
    """Acceptance over some requests."""

    requests: float = 0.0
    alpha: float = 0.0
    first: float = 0.0
    """The rate at the first draft position. It shows skew less, but does not depend on k at all."""
    length: float = 1.0

    def merged(self, other: "MeanLevel", memory: float = float("inf")) -> "MeanLevel":
        """The mean of both, in which this one counts for at most `memory` requests."""
        requests = min(self.requests, memory) + other.requests
        share = other.requests / requests
        return MeanLevel(
            requests,
            self.alpha + share * (other.alpha - self.alpha),
            self.first + share * (other.first - self.first),
            self.length + share * (other.length - self.length),
        )

    def weighing(self, requests: float) -> "MeanLevel":
        return msgspec.structs.replace(self, requests=requests)

    def without(self, part: "MeanLevel") -> "MeanLevel":
        return self.merged(part.weighing(-part.requests))


class Rules(NamedTuple):
    measure: Callable[[MeanLevel], float]
    least_gap: float
    variance: float
    """Of one request."""
    margin: float = 0.0
    """How far traffic alone is known to move the measure."""
    streams: int = 1
    """How many such tests run side by side."""

    def gap(self, expected: MeanLevel, observed: MeanLevel) -> float:
        return self.measure(expected) - self.measure(observed) - self.margin


class RoundRun(msgspec.Struct):
    """The rounds since a test last stood at 0."""

    since: float
    score: float = 0.0
    requests: float = 0.0
    expected: MeanLevel = MeanLevel()
    observed: MeanLevel = MeanLevel()

    def add(self, expected: MeanLevel, observed: MeanLevel) -> None:
        self.requests += observed.requests
        weighted = expected.weighing(observed.requests)
        self.expected = self.expected.merged(weighted, _EVIDENCE_REQUESTS)
        self.observed = self.observed.merged(observed, _EVIDENCE_REQUESTS)


class Shortfall(msgspec.Struct):
    runs: dict[int, RoundRun] = {}
    alarm: RoundRun | None = None

    @property
    def suspicious(self) -> bool:
        """A quarter of the way to an alarm, which chance reaches in at most one round of 30."""
        return self.alarm is not None or any(run.score > _ALARM / 4 for run in self.runs.values())

    def update(self, since: float, expected: MeanLevel, observed: MeanLevel, rules: Rules) -> bool:
        """Take a round that began at `since`. True if the alarm began or ended."""
        if self.alarm:
            return self._watch_for_recovery(self.alarm, expected, observed, rules)
        threshold = _ALARM + log(rules.streams)
        for multiple in _SIZES:
            run = self.runs.pop(multiple, None) or RoundRun(since)
            evidence = _evidence(multiple * rules.least_gap, expected, observed, rules)
            run.score += min(evidence, _MOST_A_ROUND * threshold)
            run.add(expected, observed)
            if run.score > 0:
                self.runs[multiple] = run
        certain = [run for run in self.runs.values() if run.score >= threshold]
        if certain:
            self.alarm, self.runs = certain[-1], {}
            self.alarm.score = 0.0  # from here on, the evidence of recovery
        return bool(certain)

    def _watch_for_recovery(
        self, alarm: RoundRun, expected: MeanLevel, observed: MeanLevel, rules: Rules
    ) -> bool:
        # With the whole margin, a fall that is just past it would come and go.
        rules = rules._replace(margin=rules.margin / 4)
        size = max(rules.gap(alarm.expected, alarm.observed), _SIZES[0] * rules.least_gap)
        evidence = -_evidence(size, expected, observed, rules)
        alarm.score = max(0.0, alarm.score + min(evidence, _MOST_A_ROUND * _ALARM))
        if alarm.score == 0:
            alarm.add(expected, observed)
        elif alarm.score >= _ALARM:
            self.alarm = None
        return self.alarm is None


def _evidence(size: float, expected: MeanLevel, observed: MeanLevel, rules: Rules) -> float:
    """The log-likelihood ratio of a shortfall of `size` against none."""
    return observed.requests / rules.variance * size * (rules.gap(expected, observed) - size / 2)
