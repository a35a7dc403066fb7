"""What the fallback remembers of a deployment. It is stored as JSON, so only ever add fields."""

from typing import Literal

import msgspec

from specwatch.ingest import FallbackSide

Override = Literal["auto", "primary", "fallback"]
Hold = Literal["dry_run", "payoff", "unmeasured", "unready", "override"]
MAX_DOUBLINGS = 5
_FORGIVEN_AFTER_WAITS = 6


class Backoff(msgspec.Struct, omit_defaults=True):
    """A wait that doubles for as long as its cause keeps coming back.

    >>> backoff = Backoff()
    >>> [backoff.strike(now, 10) for now in (0, 15, 20, 40, 1000)]
    [10, 20, 15, 40, 10]
    """

    strikes: int = 0
    until: float = 0.0

    def strike(self, now: float, first_s: float) -> float:
        """Return the wait. Strikes during a wait have one cause, and count as one."""
        if now >= self.until:
            relapse = now - self.until < _FORGIVEN_AFTER_WAITS * first_s
            self.strikes = self.strikes + 1 if relapse else 1
            self.until = now + first_s * 2 ** min(self.strikes - 1, MAX_DOUBLINGS)
        return self.until - now


class Assignment(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Where one pod is meant to serve from."""

    side: FallbackSide = "primary"
    since: float = 0.0
    reason: str | None = None
    arrived: bool = True
    """Its collector has confirmed the side."""
    on_trial: bool = False
    """It was restarted with its draft, whose probes have yet to pass."""
    stay: Backoff = msgspec.field(default_factory=Backoff)
    draft_speedup: float | None = None
    """When it fell back."""
    trouble_since: float | None = None
    held: Hold | None = None
    held_reason: str | None = None
    silent_since: float | None = None


class FallbackState(msgspec.Struct, kw_only=True, omit_defaults=True):
    dry_run: bool = True
    """The setting of the monitor that last decided."""
    override: Override = "auto"
    pod_overrides: dict[str, Override] = {}
    places: dict[str, Assignment] = {}
    switched_at: float = 0.0
    after_failure: Backoff = msgspec.field(default_factory=Backoff)
    """The fallback itself failed, so no pod falls back for a while."""
    after_trial: Backoff = msgspec.field(default_factory=Backoff)
    """The draft failed a trial, so no other pod is restarted for one for a while."""
    fallback_speedup: float | None = None
    """The last that was measured, which is only possible while the fallback is in use."""

    def override_of(self, pod: str) -> Override:
        return self.pod_overrides.get(pod, self.override)
