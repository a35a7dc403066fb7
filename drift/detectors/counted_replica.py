"""One replica as windows of its counters show it, and whether it accepts next to nothing.

The test for that is Wald's sequential probability ratio test, of a dead draft's alpha against a
working one's. It treats a request as one Bernoulli trial. A request's alpha lies between 0 and 1,
so the ratio is an e-value whenever the mean is at least the working level (Hoeffding, 1963). Real
requests vary about a quarter as much as such trials, which leaves room for turns of a conversation
that are correlated.
"""

from math import log

import msgspec

from specwatch.drift.draft_faults import DEAD_LENGTH, is_dead
from specwatch.drift.stats.counter_cusum import MeanLevel, RoundRun, Shortfall
from specwatch.drift.version import Version, version_of
from specwatch.record import Record
from specwatch.strata import request_alpha

USUAL_K = 3
"""Stands in where an engine tells neither k nor its steps."""
WORKING_ALPHA = 0.5
"""What a working draft gives on mixed traffic. It stands in until a round has shown less. More is
never assumed, so that a spell of easy traffic does not make a page quicker."""
STEPS_A_REQUEST = 50
"""Stands in where an engine does not count requests."""
_STEPS_A_TRIAL = 10
"""A shorter request counts as a part of one, since a one-word answer often accepts nothing."""
_STEPS_TO_TELL_K = 100
"""In a smaller window, a few drafts that were trimmed at an output's end would move the mean."""
_DEAD_ALPHA = (DEAD_LENGTH - 1) / 2
"""The middle of the dead range. Where little is accepted, alpha is about the length less 1."""
_ALIVE_LENGTH = 1 + 2 * (DEAD_LENGTH - 1)
_ALIVE_ALPHA = 1 - 1 / _ALIVE_LENGTH
"""Clearly not dead. Against `_DEAD_ALPHA`, evidence changes its sign at about `DEAD_LENGTH`."""
WORKING_LENGTH = 1 + 4 * (DEAD_LENGTH - 1)
"""A peer must reach this to show that the traffic can be drafted. On languages that a draft never
saw, lengths were 1.07 to 1.17, so single windows of one fleet lie on both sides of 1.1 and 1.2."""
_WORKS = log(1000)
"""The evidence that shows a draft to work. A dead one reaches it in one try of a thousand."""


class CounterWindow(msgspec.Struct, frozen=True):
    ts: float
    level: MeanLevel
    trials: float
    mean_k: float | None
    version: Version


def window_of(record: Record) -> CounterWindow | None:
    totals, alpha = record.totals, request_alpha(record)
    if totals is None or alpha is None:  # there is no alpha where nothing was verified
        return None
    steps = totals.steps or totals.drafted / (record.k or 1)
    k = totals.offered / steps if totals.steps or record.k else USUAL_K
    tries = min(steps, (totals.position_drafted or [0])[0] or steps)  # a step may verify nothing
    first = min(1.0, totals.position_accepted[0] / tries) if totals.position_accepted else alpha
    # A window in which none finished holds part of a request.
    requests = steps / STEPS_A_REQUEST if record.requests is None else max(record.requests, 0.1)
    return CounterWindow(
        ts=record.ts,
        level=MeanLevel(
            min(requests, steps), alpha, first, 1 + k * totals.accepted / totals.offered
        ),
        trials=min(requests, steps / _STEPS_A_TRIAL),
        mean_k=k if totals.steps and steps >= _STEPS_TO_TELL_K else None,
        version=version_of(record),
    )


class CountedReplica(msgspec.Struct):
    version: Version
    heard_at: float = 0.0
    round: MeanLevel = MeanLevel()
    round_at: float = 0.0
    """The time of the newest window that went into a round."""
    last_round: MeanLevel | None = None
    gap_to_peers: MeanLevel = MeanLevel()
    """Its alpha is how far this replica has lately been under its peers."""
    against_peers: Shortfall = msgspec.field(default_factory=Shortfall)

    alive_at: float | None = None
    """The time of its latest window, if that had a working length."""
    low: RoundRun | None = None
    """The latest windows, while together they are at a dead level. Its score is the log e-value."""
    threshold: float = 0.0
    """The score that this run needs."""
    is_low: bool = False
    """The run has reached its threshold, so chance is ruled out."""
    is_dead: bool = False
    """Traffic is ruled out too."""
    working: float = 0.0
    """A CUSUM of the evidence that its draft works, since it was last low or got a new version."""

    @property
    def has_worked(self) -> bool:
        return self.working >= _WORKS

    def watch_level(self, window: CounterWindow, usual_alpha: float, threshold: float) -> None:
        """`threshold` is the e-value that a run needs if it starts with this window."""
        if window.version != self.version:
            self.version, self.working = window.version, 0.0
        self.alive_at = window.ts if window.level.length >= WORKING_LENGTH else None
        evidence = _log_ratio(window, _ALIVE_ALPHA, _DEAD_ALPHA)
        self.working = min(max(0.0, self.working + evidence), _WORKS)
        if not self.is_low:
            self._test_for_death(window, usual_alpha, threshold)
        elif self.has_worked:
            self.low, self.is_low, self.is_dead = None, False, False
        elif self.low and not self.working:
            self.low.add(self.low.expected, window.level)

    def _test_for_death(self, window: CounterWindow, usual_alpha: float, threshold: float) -> None:
        if self.low is None:
            self.low, self.threshold = RoundRun(window.ts), log(threshold)
        working_alpha = min(max(usual_alpha, _DEAD_ALPHA), WORKING_ALPHA)
        self.low.add(MeanLevel(alpha=usual_alpha), window.level)
        self.low.score += _log_ratio(window, _DEAD_ALPHA, working_alpha)
        if not is_dead(self.low.observed.length):
            self.low = None
        elif self.low.score >= self.threshold:
            self.is_low, self.working, self.against_peers = True, 0.0, Shortfall()


def _log_ratio(window: CounterWindow, alpha: float, other: float) -> float:
    """The window's evidence for `alpha` against `other`."""
    seen = window.level.alpha
    accepted, rejected = log(alpha / other), log((1 - alpha) / (1 - other))
    return window.trials * (seen * accepted + (1 - seen) * rejected)
