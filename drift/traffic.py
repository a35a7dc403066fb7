"""The recent mix of traffic: what it alone does to acceptance, and how much of it is scored."""

from collections.abc import Iterator

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.baseline import Baseline
from specwatch.drift.witness import Testimony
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
    explained: float = 0.0
    """Pooled alpha if nothing but traffic had changed. An unscored request stands for itself."""
    usual_at: float = 0.0
    shifted: bool = False
    comparable_at: float = 0.0
    incomparable: bool = False

    def add(self, alpha: float, expected: float | None, *, foreign: bool = False) -> None:
        self.requests += 1
        weight = 1 / (self.requests if self.requests < self.memory else self.memory)
        self.foreign += weight * (foreign - self.foreign)
        self.unscored += weight * ((expected is None) - self.unscored)
        self.explained += weight * ((alpha if expected is None else expected) - self.explained)
        if expected is not None:
            self.scored += 1
            weight = 1 / (self.scored if self.scored < self.memory else self.memory)
            self.expected += weight * (expected - self.expected)
            self.observed += weight * (alpha - self.observed)

    def review(self, ts: float, baseline: Baseline, *, suspended: bool) -> bool:
        """True if a testimony began or ended. A gross fault would pass for traffic: `suspended`."""
        before = self.shifted, self.incomparable
        moved = abs(
            length_at(self.explained, baseline.k) / length_at(baseline.alpha, baseline.k) - 1
        )
        settled = self.requests >= LEAST_MEMORY
        if suspended or self.foreign > 0.1:
            self.explained = baseline.alpha if not self.shifted else self.explained
        elif moved < _SHIFT_ENDS:
            self.shifted, self.usual_at = False, ts
        elif moved > _SHIFT_BEGINS and settled:
            self.shifted = True
        if self.foreign < 0.05:
            self.incomparable, self.comparable_at = False, ts
        elif self.foreign > 0.25:
            self.incomparable = True
        return before != (self.shifted, self.incomparable)

    def testimonies(self, baseline: Baseline, replicas: tuple[str, ...]) -> Iterator[Testimony]:
        if self.shifted:
            unlike = f"{self.unscored:.0%} of requests are unlike the baseline's and not scored."
            yield Testimony(
                claim="mix_moved",
                controlled=True,
                replicas=replicas,
                change_at=self.usual_at,
                note=unlike if self.unscored > 0.1 else "",
                requests=min(self.scored, round(self.memory)),
                expected_alpha=self.expected if self.scored else None,
                observed_alpha=self.observed if self.scored else None,
                mix=self.explained - baseline.alpha,
            )
        if self.incomparable and baseline.kinds is not None:
            yield Testimony(
                claim="incomparable",
                controlled=True,
                replicas=replicas,
                change_at=self.comparable_at,
                identity_changes=(IdentityChange("features", baseline.kinds.feature_kind, None),),
                note=f"{self.foreign:.0%} of requests have other features and are not scored.",
            )
