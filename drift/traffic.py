"""The recent mix of traffic: what it alone does to acceptance, and how much of it is scored."""

from collections.abc import Iterator
from math import sqrt

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.baseline import Baseline
from specwatch.drift.segment import Expectation
from specwatch.drift.signal import Signal
from specwatch.finding import IdentityChange

LEAST_MEMORY = 400
_SHIFT_BEGINS, _SHIFT_ENDS = 0.06, 0.025
"""Changes of acceptance length. They lie far apart so that the finding does not flap."""


class Traffic(msgspec.Struct):
    """Moving means over about `memory` requests."""

    memory: float = LEAST_MEMORY
    requests: int = 0
    scored: int = 0
    unscored: float = 0.0
    foreign: float = 0.0
    """The share whose features are of another kind than the baseline's."""
    expected: float = 0.0
    observed: float = 0.0
    lead: float = 0.0
    """What the mix of traffic adds to pooled alpha. An unscored request stands for itself."""
    usual_at: float = 0.0
    shifted: bool = False
    comparable_at: float = 0.0
    incomparable: bool = False

    def add(self, alpha: float, expected: Expectation) -> None:
        self._count(expected.lead, False, False)
        self.scored += 1
        weight = 1 / (self.scored if self.scored < self.memory else self.memory)
        self.expected += weight * (expected.alpha - self.expected)
        self.observed += weight * (alpha - self.observed)

    def add_unscored(self, lead: float, *, foreign: bool) -> None:
        """What the scored requests have lost, this one has presumably lost too."""
        self._count(lead + self.expected - self.observed, True, foreign)

    def review(self, ts: float, baseline: Baseline, *, suspended: bool) -> bool:
        """True if a signal began or ended. A gross fault would pass for traffic: `suspended`."""
        if not self.usual_at:
            self.usual_at = self.comparable_at = ts
        before = self.shifted, self.incomparable
        usual, now = (length_at(baseline.alpha + lead, baseline.k) for lead in (0, self.lead))
        moved, settled = abs(now / usual - 1), self.requests >= LEAST_MEMORY
        chance = 0.2 / sqrt(baseline.distinct_requests)
        if suspended or self.foreign > 0.1:
            self.lead = self.lead if self.shifted else 0.0
        elif moved < _SHIFT_ENDS:
            self.shifted, self.usual_at = False, ts
        elif moved > _SHIFT_BEGINS + chance and settled:
            self.shifted = True
        if self.foreign < 0.05:
            self.incomparable, self.comparable_at = False, ts
        elif self.foreign > 0.25:
            self.incomparable = True
        return before != (self.shifted, self.incomparable)

    def signals(
        self, baseline: Baseline, replicas: tuple[str, ...], *, calm: bool
    ) -> Iterator[Signal]:
        """Unless all is `calm`, the observed alpha belongs to another finding."""
        if self.shifted:
            unlike = f"{self.unscored:.0%} of requests are unlike the baseline's and not scored."
            yield Signal(
                claim="mix_moved",
                replicas=replicas,
                change_at=self.usual_at,
                note=unlike if self.unscored > 0.1 else "",
                requests=min(self.scored, round(self.memory)),
                expected_alpha=self.expected if self.scored else None,
                observed_alpha=self.observed if self.scored and calm else None,
                mix=self.lead,
            )
        if self.incomparable and baseline.kinds is not None:
            yield Signal(
                claim="incomparable",
                replicas=replicas,
                change_at=self.comparable_at,
                identity_changes=(IdentityChange("features", baseline.kinds.feature_kind, None),),
                note=f"{self.foreign:.0%} of requests have other features and are not scored.",
            )

    def _count(self, lead: float, unscored: bool, foreign: bool) -> None:
        self.requests += 1
        weight = 1 / (self.requests if self.requests < self.memory else self.memory)
        self.lead += weight * (lead - self.lead)
        self.unscored += weight * (unscored - self.unscored)
        self.foreign += weight * (foreign - self.foreign)
