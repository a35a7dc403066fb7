"""One replica as windows of its counters show it, and whether its draft is dead."""

import msgspec

from specwatch.drift.detectors.cusum import Level, Run, Shortfall
from specwatch.drift.paired import DEAD_ALPHA
from specwatch.record import Record
from specwatch.strata import request_alpha

_STEPS_A_REQUEST = 50
"""Stands in where an engine does not count requests."""
_ENOUGH_STEPS, _ENOUGH_REQUESTS = 100, 10
_VERSIONS = ("target", "draft", "method", "engine_version")


class Window(msgspec.Struct, frozen=True):
    ts: float
    level: Level
    steps: float
    mean_k: float | None
    """None in a window so small that a few trimmed drafts would move it."""
    versions: dict[str, str]


def window_of(record: Record) -> Window | None:
    totals, alpha = record.totals, request_alpha(record)
    if totals is None or alpha is None:
        return None
    steps = totals.steps or totals.drafted / (record.k or 1)
    first = min(1.0, totals.position_accepted[0] / steps) if totals.position_accepted else alpha
    # A window in which none finished holds part of a request.
    requests = steps / _STEPS_A_REQUEST if record.requests is None else max(record.requests, 0.1)
    return Window(
        ts=record.ts,
        level=Level(min(requests, steps), alpha, first),
        steps=steps,
        mean_k=totals.drafted / steps if totals.steps and steps >= _ENOUGH_STEPS else None,
        versions={name: value for name in _VERSIONS if (value := getattr(record, name))},
    )


class CountedReplica(msgspec.Struct):
    heard_at: float = 0.0
    versions: dict[str, str] = {}
    round: Level = Level()
    last_round: Level | None = None
    standing: Level = Level()
    """Its alpha is how far this replica has lately been under its peers."""
    against_peers: Shortfall = msgspec.field(default_factory=Shortfall)
    dead: Run | None = None
    turning: Run | None = None
    """The latest windows, if they say the opposite of `dead`. Its score counts their steps."""

    @property
    def seems_dead(self) -> bool:
        return bool(self.dead or (self.turning and self.turning.score >= _ENOUGH_STEPS))

    def watch_for_death(self, window: Window) -> bool:
        """True if the draft has just died or come back. One odd request is neither."""
        turning = self.turning or Run(window.ts)
        turning.add(Level(), window.level)
        turning.score += window.steps
        if self.dead:
            is_turning = min(window.level.alpha, turning.observed.alpha / 2) > DEAD_ALPHA
        else:
            is_turning = turning.observed.alpha < DEAD_ALPHA
        self.turning = turning if is_turning else None
        if is_turning and turning.score >= _ENOUGH_STEPS and turning.requests >= _ENOUGH_REQUESTS:
            self.dead = None if self.dead else turning
            self.turning, self.against_peers = None, Shortfall()
            return True
        if self.dead and not is_turning:
            self.dead.add(Level(), window.level)
        return False
