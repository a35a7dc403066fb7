"""The request detector's working state. Restoring it and going on equals going on."""

from math import log

import msgspec

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.calibration import Allowance, Pace, Test, threshold
from specwatch.drift.detectors.requests.fleet import FleetVersions
from specwatch.drift.detectors.requests.learning import Learning
from specwatch.drift.detectors.requests.misfits import Misfits
from specwatch.drift.detectors.requests.traffic_mix import TrafficMix
from specwatch.drift.version import Version

_RECENT_ROWS = 2500
_LOOKS = 2
"""Breadth is read several times in a run, which about doubles the chance of passing it."""


class SharedState(msgspec.Struct, gc=False):
    """What the tests on one deployment's requests share: the budget, and the traffic around."""

    pace: Pace = msgspec.field(default_factory=Pace)
    rollouts: Allowance = msgspec.field(default_factory=Allowance)
    episodes: Allowance = msgspec.field(default_factory=Allowance)
    misfits: Misfits = msgspec.field(default_factory=Misfits)
    recent: list[Scored] = []
    """The latest familiar requests that no alarm covers."""
    trigger: float = 1.0
    """The level of a run under which it cannot have the evidence that a page needs."""
    changed_outputs: list[Version] = []
    """The latest versions whose outputs changed. They are no measure for those that follow."""
    budget: float = 1.0
    min_length_change: float = 0.0
    """Both are copied from the settings whenever the detector starts or is restored."""

    def count(self, ts: float, requests: int) -> None:
        self.pace.count(ts, requests)
        self.trigger = log(self.threshold("fleet"))
        if len(self.recent) > 1.1 * _RECENT_ROWS:
            del self.recent[:-_RECENT_ROWS]

    def threshold(self, test: Test, parts: int = 1) -> float:
        """For a test that starts anew at each request, and has one of `parts` of its share."""
        trials = parts * self.pace.per_month
        return threshold(test, false_pages_per_month=self.budget, trials_per_month=trials)

    def rollout_threshold(self, ts: float) -> float:
        return self.rollouts.spend("new_version", ts, false_pages_per_month=self.budget)

    def breadth_z(self, ts: float) -> float:
        """What the traffic that shows a shift least must reach, in standard errors."""
        from scipy.special import ndtri

        odds = self.episodes.spend("breadth", ts, false_pages_per_month=self.budget)
        return float(-ndtri(min(0.25, 1 / (_LOOKS * odds))))


class RequestState(msgspec.Struct, gc=False):
    requests: int = 0
    learned: int = 0
    """Requests towards the first baseline, with verify steps or without."""
    baseline: Baseline | None = None
    learning: Learning = msgspec.field(default_factory=Learning)
    fleet: FleetVersions = msgspec.field(default_factory=FleetVersions)
    shared: SharedState = msgspec.field(default_factory=SharedState, name="context")
    mix: TrafficMix = msgspec.field(default_factory=TrafficMix)
    conversations: dict[str, int] = {}
    """The longest prompt of each recent conversation."""
