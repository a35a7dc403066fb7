"""One replica as its counters show it, from one sample to the next."""

import msgspec

from specwatch.acceptance import Totals
from specwatch.engines.advice import without_counters
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.sample import DEPTH_UNKNOWN, EngineSample
from specwatch.engines.windows import Windows, increase
from specwatch.methods import NO_METHOD
from specwatch.record import Record
from specwatch.roles import RecentRoles, Role

_CLOCK_TOLERANCE_S = 600
_PREFILL_TOKENS = 1.5
"""For each request. A prefill pod makes one."""


class ScrapedReplica:
    def __init__(self, sample: EngineSample, at: float, k: int | None = None) -> None:
        """`at` is in Unix seconds. `k` stands in where the engine's metrics do not give it."""
        self._k = k
        self._windows = Windows()
        self._no_traffic: list[EngineSample] = []
        self._progress_at = at
        self._recent = RecentRoles()
        self._note_role(sample, min(1, sample.finished or 0))
        self.sample = sample
        self.seen_at = at
        self.switched = False
        """Whether the latest sample is from another server, as behind a load balancer."""
        self.advance(sample, at)

    @property
    def restarted(self) -> bool:
        return self._windows.restarted

    @property
    def role(self) -> Role:
        return self.sample.role or self._recent.role or "both"

    @property
    def stalled_s(self) -> float | None:
        """How long it has had requests without making a token."""
        if not DIALECTS[self.sample.engine].shows_progress or self.sample.output_tokens is None:
            return None
        return self.seen_at - self._progress_at

    def advance(
        self, sample: EngineSample, at: float, is_traffic: bool = True
    ) -> EngineSample | None:
        """Return the window that ends with this sample, if there is one.

        A prefill pod's has no requests or tokens, since the pods that decode them count those.
        """
        method = NO_METHOD if sample.is_plain else sample.method
        sample = msgspec.structs.replace(sample, k=sample.k or self._k, method=method)
        self.switched = self._is_another_server(sample)
        if self.switched:
            self._windows = Windows()
        had_work = self.sample.running or self.sample.waiting
        has_work = sample.running or sample.waiting
        if not (had_work and has_work) or sample.output_tokens != self.sample.output_tokens:
            self._progress_at = at
        self.sample, self.seen_at = sample, at
        window = self._windows.advance(sample)
        while window and self._no_traffic:
            window = increase(self._no_traffic.pop(), window)
        if window and is_traffic:
            self._note_role(window, window.finished or 0)
        return window.without_traffic() if window and self.role == "prefill" else window

    def _note_role(self, window: EngineSample, finished: int) -> None:
        if window.role:
            return
        requests = (window.finished or 0) + (window.running or 0)
        if (window.output_tokens or 0) > _PREFILL_TOKENS * max(1, requests):
            self._recent.add("both", max(1, finished))
        elif window.output_tokens:
            self._recent.add("prefill", finished)

    def _is_another_server(self, sample: EngineSample) -> bool:
        """A restarted engine has started since we last looked."""
        before, now = self.sample.started_at, sample.started_at
        if not (before and now) or before == now:
            return False
        return now < max(before, self.seen_at - _CLOCK_TOLERANCE_S)

    def discount(self, request: Record) -> None:
        """Take a request that was no traffic out of the next window."""
        totals = request.tally() or Totals(drafted=0, accepted=0)
        position_drafted, position_accepted = request.positions()
        self._no_traffic.append(
            EngineSample(
                engine=self.sample.engine,
                steps=totals.steps,
                drafted=totals.drafted,
                verified=totals.offered,
                accepted=totals.accepted,
                position_drafted=tuple(position_drafted),
                position_accepted=tuple(position_accepted),
                output_tokens=request.output_tokens,
                requests={"ok": 1},
            )
        )


def why_unwatched(window: EngineSample) -> str | None:
    """Say why a window in which tokens were made tells nothing about acceptance."""
    if window.totals and window.speculation is not False:
        return None
    if window.gauge_length and window.steps is None and window.rank is not None:
        return "it has gauges for each rank but no tokens to weigh them by; upgrade the engine"
    # What all ranks share says nothing on speculation, and need not.
    is_shared = window.speculation is None and not window.caveats
    if is_shared or not (window.output_tokens or window.decode_tokens):
        return None
    if window.depth_unknown:
        return DEPTH_UNKNOWN
    if window.speculation and (window.steps is not None or window.caveats) and not window.k:
        return "its metrics do not say how many tokens it drafts a step; set scrape.k"
    return without_counters(window)
