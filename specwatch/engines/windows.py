"""Turn counters that only grow, until their engine restarts, into windows of what happened."""

from itertools import zip_longest
from typing import Any

import msgspec

from specwatch.acceptance import Totals
from specwatch.engines.sample import Buckets, EngineSample
from specwatch.methods import NO_METHOD
from specwatch.record import Record

# One of these falling means a restart. The others may be derived, and so wobble within a scrape.
_GROWING = ("steps", "drafted", "output_tokens", "decode_tokens", "finished")
_COUNTS = (
    "steps",
    "drafted",
    "verified",
    "accepted",
    "output_tokens",
    "decode_tokens",
    "finished_tokens",
    "finished_steps",
    "preemptions",
    "prefix_queried",
    "prefix_hit",
)
_POSITIONS = ("position_drafted", "position_accepted")
HISTOGRAMS = ("queue_wait", "first_token", "time_per_output_token", "duration")


class Windows:
    """Follows the samples of one replica.

    >>> windows = Windows()
    >>> [windows.advance(EngineSample(engine="vllm", steps=n)) for n in (50, 70, 5)][-1].steps
    5
    """

    def __init__(self) -> None:
        self._start: EngineSample | None = None
        self.restarted = False
        """Whether the engine restarted just before the latest sample."""

    def advance(self, sample: EngineSample) -> EngineSample | None:
        """What happened since the last window; None if that cannot be told yet."""
        start = self._start
        if start is None or start.scraped_by != sample.scraped_by:
            # Another scrape of the same server may be a little behind, which is no restart.
            self._start, self.restarted = sample, False
            return None
        self.restarted = _restarted(start, sample)
        if self.restarted:
            start = EngineSample(engine=sample.engine)
        window = increase(start, sample)
        if window.drafted is not None and (window.accepted or 0) > window.drafted:
            self._start = start if not self.restarted else sample
            return None  # the page was written in the middle of a step; the next window has it
        self._start = _with_gaps_filled(sample, start)
        return window


def increase(before: EngineSample, after: EngineSample) -> EngineSample:
    """Counters become their increase, and gauges stay as in `after`.

    A series that `before` lacks counts from 0: engines make many of them on first use.
    """
    changes: dict[str, Any] = {"k": after.k or before.k}
    for name in _COUNTS:
        if (count := getattr(after, name)) is not None:
            changes[name] = max(0, count - (getattr(before, name) or 0))
    for name in _POSITIONS:
        if counts := getattr(after, name):
            changes[name] = _each_less(counts, getattr(before, name) or ())
    for name in HISTOGRAMS:
        changes[name] = _buckets_increase(getattr(before, name), getattr(after, name))
    if after.requests is not None:
        changes["requests"] = {
            outcome: max(0, count - (before.requests or {}).get(outcome, 0))
            for outcome, count in after.requests.items()
        }
    return estimated_from_gauge(msgspec.structs.replace(after, **changes))


def estimated_from_gauge(window: EngineSample) -> EngineSample:
    """Weigh a gauge by the tokens made meanwhile, so that a stale one counts for nothing."""
    tokens = window.decode_tokens
    if tokens is None and window.output_tokens is not None:
        tokens = max(0, window.output_tokens - (window.finished or 0))  # less the first of each
    if window.steps is not None or window.gauge_length is None or tokens is None:
        return window
    steps = round(tokens / window.gauge_length)
    accepted = round(steps * (window.gauge_length - 1))
    return msgspec.structs.replace(window, steps=steps, accepted=accepted, estimated=True)


def record_of(window: EngineSample, ts: float, model: str) -> Record | None:
    """The window as a record for the monitor; None if nothing happened in it."""
    totals = window.totals
    output_tokens = window.decode_tokens if window.output_tokens is None else window.output_tokens
    if totals and not totals.drafted:
        totals = Totals(steps=0, drafted=0, accepted=0) if output_tokens else None
    if not (totals or window.finished or (output_tokens and window.method == NO_METHOD)):
        return None
    return Record(
        ts=ts,
        model=model,
        source="scrape",
        method=NO_METHOD if window.method == NO_METHOD else None,
        k=window.k,
        totals=totals,
        requests=window.finished,
        running=window.running,
        output_tokens=output_tokens,
    )


def _restarted(before: EngineSample, after: EngineSample) -> bool:
    if before.started_at and after.started_at and before.started_at != after.started_at:
        return True
    pairs = ((getattr(before, name), getattr(after, name)) for name in _GROWING)
    return any(new is not None and old is not None and new < old for old, new in pairs)


def _with_gaps_filled(sample: EngineSample, earlier: EngineSample) -> EngineSample:
    """A series that is missing once must not count from 0 when it is back."""
    names = (*_COUNTS, *_POSITIONS, *HISTOGRAMS, "requests", "k", "started_at")
    gaps = {name: getattr(earlier, name) for name in names if getattr(sample, name) is None}
    return msgspec.structs.replace(sample, **gaps)


def _each_less(after: tuple[int, ...], before: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(
        max(0, new - old) for new, old in zip_longest(after, before[: len(after)], fillvalue=0)
    )


def _buckets_increase(before: Buckets | None, after: Buckets | None) -> Buckets | None:
    if before is None or after is None:
        return after
    if before.edges != after.edges:
        return None
    total_s = max(0.0, after.total_s - before.total_s)
    return Buckets(after.edges, _each_less(after.counts, before.counts), total_s)
