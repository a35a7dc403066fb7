"""The recent mix of traffic: what it alone does to acceptance, and how much of it is scored."""

from collections.abc import Iterator
from math import hypot, sqrt

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.signal import Signal
from specwatch.finding import IdentityChange

LEAST_MEMORY = 400
_SHIFT_BEGINS, _SHIFT_ENDS = 0.06, 0.025
"""Changes of acceptance length. They lie far apart so that the finding does not flap."""
_CHANCE_Z = 3.5
_LOWEST_TENTH_Z = 1.28
_FOREIGN_BEGINS, _FOREIGN_ENDS = 0.25, 0.05
_CROWDING_MEMORY = 10
_USUAL_CROWDING = 0.15
"""One stranger now and then stays under this."""
_HIDDEN_SCORE = 2.0
"""That of a request which the draft fails at."""
_LENGTH_MEMORY, _USUAL_LENGTH = 50, 0.5
"""Requests, and deviations: five times what chance gives a mean over so many."""


class TrafficMix(msgspec.Struct, gc=False):
    """Moving means over about `memory` requests."""

    memory: float = LEAST_MEMORY
    requests: int = 0
    scored: int = 0
    unscored: float = 0.0
    foreign: float = 0.0
    """The share whose features are of another sort than the baseline's."""
    expected: float = 0.0
    observed: float = 0.0
    scored_at: float | None = None
    """Of the newest request in those two."""
    lead: float = 0.0
    """What the mix of traffic adds to pooled alpha. An unfamiliar request stands for itself."""
    usual_at: float = 0.0
    shifted: bool = False
    comparable_at: float = 0.0
    incomparable: bool = False
    crowding: dict[str, float] = {}
    """For each kind, the recent share of the prompts nearest to it that were too far to belong."""
    longer: float = 0.0
    """How much longer than usual the outputs of trusted versions were lately, in deviations."""

    @property
    def has_usual_lengths(self) -> bool:
        """If not, clients have changed them, and a new target cannot be blamed for its own."""
        return abs(self.longer) < _USUAL_LENGTH

    def add_length(self, row: Scored) -> None:
        if row.strange is None or row.strange.axis == "output":
            self.longer += (row.longer - self.longer) / _LENGTH_MEMORY

    def doubt_from_neighbours(self, row: Scored) -> float:
        """Where new prompts crowd around a kind, some of them are inside it, and look familiar."""
        if (kind := row.segment.kind) is None:
            return 0.0
        share = self.crowding.get(kind, 0.0)
        is_new = row.strange is not None and row.strange.axis == "near_kind"
        self.crowding[kind] = share + (is_new - share) / _CROWDING_MEMORY
        return _HIDDEN_SCORE * (share - _USUAL_CROWDING) if share > _USUAL_CROWDING else 0.0

    def add(self, row: Scored, baseline: Baseline) -> None:
        if row.strange is not None:
            # What the familiar requests have lost, this one has presumably lost too.
            self._count(row.alpha - baseline.alpha + self.expected - self.observed, True, False)
            return
        usual = baseline.workload_alphas.get(row.segment.workload or "", baseline.alpha)
        self._count(usual - row.harder * baseline.deviation - baseline.alpha, False, False)
        self.scored += 1
        if self.scored_at is None or row.sample.ts > self.scored_at:
            self.scored_at = row.sample.ts
        weight = 1 / (self.scored if self.scored < self.memory else self.memory)
        self.expected += weight * (row.expected - self.expected)
        self.observed += weight * (row.alpha - self.observed)

    def add_incomparable(self, *, foreign: bool) -> None:
        self._count(self.lead, True, foreign)

    def review(self, ts: float, baseline: Baseline, *, suspended: bool) -> bool:
        """True if a signal began or ended. A gross fault would pass for traffic: `suspended`."""
        if not self.usual_at:
            self.usual_at = self.comparable_at = ts
        before = self.shifted, self.incomparable
        usual, now = (length_at(baseline.alpha + lead, baseline.k) for lead in (0, self.lead))
        moved = abs(now / usual - 1)
        if suspended:
            self.lead = self.lead if self.shifted else 0.0
        elif moved < _SHIFT_ENDS:
            self.shifted, self.usual_at = False, ts
        elif moved > _SHIFT_BEGINS and self.requests >= LEAST_MEMORY:
            self.shifted = self.shifted or abs(self.lead) > self._chance(baseline)
        if self.foreign < _FOREIGN_ENDS:
            self.incomparable, self.comparable_at = False, ts
        elif self.foreign > _FOREIGN_BEGINS:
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
        if self.incomparable and (model := baseline.with_features) is not None:
            yield Signal(
                claim="incomparable",
                replicas=replicas,
                change_at=self.comparable_at,
                identity_changes=(IdentityChange("features", model.feature_kind, None),),
                note=f"{self.foreign:.0%} of requests have other features and are not scored.",
            )

    def _chance(self, baseline: Baseline) -> float:
        """How far two samples of the same traffic may lie apart: the baseline's, and the recent."""
        between_kinds = (baseline.alpha - baseline.low_alpha) / _LOWEST_TENTH_Z
        sizes = max(1, baseline.requests), min(self.requests, 2 * self.memory)
        error = hypot(between_kinds, baseline.deviation) * sqrt(sum(1 / size for size in sizes))
        return _CHANCE_Z * error

    def _count(self, lead: float, unscored: bool, foreign: bool) -> None:
        self.requests += 1
        weight = 1 / (self.requests if self.requests < self.memory else self.memory)
        self.lead += weight * (lead - self.lead)
        self.unscored += weight * (unscored - self.unscored)
        self.foreign += weight * (foreign - self.foreign)
