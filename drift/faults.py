"""Faults so gross that most requests show them, whatever the traffic. They need no score.

Each request weighs for or against a fault, by at most 1 for it. A cumulative sum of those weights
turns the fault on, and only a return to zero turns it off.
"""

from math import log
from typing import Literal

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.sample import Sample
from specwatch.drift.segment import Expectation

Fault = Literal["dead", "degenerate", "incomparable"]
"""The last is a new method, whose acceptance the baseline says nothing about."""
_ON, _MOST = 12, 48
_AGAINST = -3.0


class Streak(msgspec.Struct, array_like=True):
    change_at: float
    level: float = 0.0
    on: bool = False
    requests: int = 0
    alpha: float = 0.0
    """Summed over the requests that spoke for the fault."""

    def add(self, weight: float, alpha: float) -> bool:
        """True if it went on or off."""
        self.level = min(_MOST, max(0.0, self.level + weight))
        if weight > 0:
            self.requests += 1
            self.alpha += alpha
        was_on, self.on = self.on, self.level > 0 if self.on else self.level >= _ON
        return self.on != was_on


def deadness(sample: Sample, expected: Expectation | None = None) -> float:
    """A log-likelihood ratio that is even at an alpha of 0.05.

    A sound draft may do as badly beyond its own context length, so there it is even at 0.014.
    """
    if sample.alpha > 0.3:
        return _AGAINST
    if expected is not None and expected.alpha < 0.1:
        return 0.0
    dead, alive = (0.005, 0.03) if sample.long_context else (0.02, 0.1)
    accepted = sample.steps * sample.alpha / (1 - sample.alpha)
    ratio = sample.steps * log((1 - dead) / (1 - alive)) + accepted * log(dead / alive)
    return max(_AGAINST, min(1.0, ratio))


def degeneracy(sample: Sample, expected: Expectation | None, baseline: Baseline) -> float:
    """It adds up only while four requests in five loop, and that is far from the baseline."""
    if not sample.loops or baseline.looping > 0.25:
        return _AGAINST
    return 0.0 if expected is not None and expected.alpha > 0.93 else 0.75
