"""What a baseline knows of outputs: for each group of like requests, how they go and how they end.

Lengths are kept as the rate at which outputs stop, in each band of length that they reach. An
output that a limit cut off then counts only as far as it got, so `max_tokens` does not move the
rate (Nelson, 1972; Aalen, 1978).
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import zip_longest
from math import log2
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from specwatch.drift.sample import Sample
from specwatch.loops import STOPPED, loops
from specwatch.segment import Segment

MAX_GROUPS = 2048
_BANDS, _BANDS_A_DOUBLING = 40, 2
_LEAST_IN_GROUP, _LEAST_IN_ALL = 5, 200
_ENOUGH_IN_GROUP, _ENOUGH_IN_ALL = 30, 2000
_PRIOR_REQUESTS = 10
"""A group's shares are drawn towards those of all, as if by so many requests."""
_PRIOR_IN_BAND = 1
_REPEATING = 0.3
_PURE_ALPHA, _PURE_REPETITION = 0.95, 0.85
_TOOL_CALLS = ("tool_calls", "function_call")

_Sum = Annotated[float, Meta(ge=0, le=1e18)]
_ByBand = Annotated[list[_Sum], Meta(max_length=_BANDS)]
Share = Literal["looping", "repeating", "cut", "tool_calls", "no_tool_calls"]


def is_loop(sample: Sample) -> bool | None:
    return loops(sample.repetition, sample.finish_reason, sample.output_tokens)


def is_pure_loop(sample: Sample) -> bool:
    """Next to nothing in it is new, and nearly all was accepted."""
    repeats = (sample.repetition or 0) > _PURE_REPETITION
    return repeats and sample.alpha > _PURE_ALPHA and sample.finish_reason != "stop"


def has_stopped(sample: Sample) -> bool:
    """The tap cannot tell a stop string from an abort, and the first is far more common."""
    return sample.finish_reason in STOPPED or sample.finish_reason == "stop_or_abort"


SHARES: dict[Share, Callable[[Sample], bool | None]] = {
    "looping": is_loop,
    "repeating": lambda s: None if s.repetition is None else s.repetition > _REPEATING,
    "cut": lambda s: s.finish_reason == "length" if s.finish_reason and not is_loop(s) else None,
    "tool_calls": lambda s: s.finish_reason in _TOOL_CALLS if has_stopped(s) else None,
    "no_tool_calls": lambda s: s.finish_reason not in _TOOL_CALLS if has_stopped(s) else None,
}
"""Whether an output is of that sort; None where it does not count either way."""


class OutputCounts(msgspec.Struct):
    requests: _Sum = 0.0
    shares: dict[Share, tuple[_Sum, _Sum]] = {}
    """The outputs of that sort, and those that count."""
    stopped: _ByBand = []
    reached: _ByBand = []
    """The outputs that went through each band, with fractions for those that ended in it."""
    tokens: _Sum = 0.0
    limit: _Sum = 0.0
    """The length of the longest output that was cut off."""

    def add(self, sample: Sample) -> None:
        self.requests += 1
        for name, is_so in SHARES.items():
            if (answer := is_so(sample)) is not None:
                some, counted = self.shares.get(name, (0.0, 0.0))
                self.shares[name] = some + answer, counted + 1
        if not (sample.output_tokens and sample.finish_reason):
            return
        self.tokens += sample.output_tokens
        if sample.finish_reason == "length":
            self.limit = max(self.limit, float(sample.output_tokens))
        band, part = _band_of(sample.output_tokens)
        for sums in (self.stopped, self.reached):
            sums += [0.0] * (band + 1 - len(sums))
        self.stopped[band] += has_stopped(sample)
        self.reached[:band] = [count + 1 for count in self.reached[:band]]
        self.reached[band] = round(self.reached[band] + part, 3)


class OutputNorms(msgspec.Struct):
    groups: Annotated[dict[str, OutputCounts], Meta(max_length=MAX_GROUPS)] = {}
    greedy: OutputCounts = msgspec.field(default_factory=OutputCounts)
    sampled: OutputCounts = msgspec.field(default_factory=OutputCounts)

    @property
    def requests(self) -> float:
        return self.greedy.requests + self.sampled.requests

    @property
    def is_usable(self) -> bool:
        return self.requests >= _LEAST_IN_ALL

    def wants(self, segment: Segment) -> bool:
        """Once it has enough of a group, that is fixed, so that slow decay is never learned."""
        if (own := self.groups.get(group_of(segment))) is None:
            return len(self.groups) < MAX_GROUPS
        return own.requests < _ENOUGH_IN_GROUP or self.requests < _ENOUGH_IN_ALL

    def learn(self, requests: Iterable[tuple[Segment, Sample]]) -> None:
        for segment, sample in requests:
            name = group_of(segment)
            is_told = sample.finish_reason is not None or sample.repetition is not None
            has_room = name in self.groups or len(self.groups) < MAX_GROUPS
            if is_told and has_room and not sample.ignore_eos:
                self.groups.setdefault(name, OutputCounts()).add(sample)
                self._pooled(segment).add(sample)

    def norm_of(self, segment: Segment) -> "OutputNorm | None":
        own = self.groups.get(group_of(segment))
        if own is None or own.requests < _LEAST_IN_GROUP or not self.is_usable:
            return None
        return OutputNorm(own, self._pooled(segment))

    def _pooled(self, segment: Segment) -> OutputCounts:
        return self.greedy if segment.temperature == 0 else self.sampled


class OutputNorm(msgspec.Struct, gc=False):
    """What is expected of one group's outputs."""

    own: OutputCounts
    pooled: OutputCounts

    def share(self, name: Share) -> float | None:
        some, counted = self.own.shares.get(name, (0, 0))
        if counted < _LEAST_IN_GROUP:
            return None
        all_some, all_counted = self.pooled.shares.get(name, (0, 0))
        prior = _PRIOR_REQUESTS * all_some / max(1, all_counted)
        return min(1.0, (some + prior) / (counted + _PRIOR_REQUESTS))

    @property
    def mean_tokens(self) -> float:
        return self.own.tokens / self.own.requests

    @property
    def limit(self) -> float:
        return self.own.limit or self.pooled.limit

    def outruns_limit(self, sample: Sample) -> bool:
        """The baseline's outputs were cut off well before this length, and so say nothing of it."""
        return (sample.output_tokens or 0) > 1.25 * self.limit

    def stops(self, sample: Sample, most: float) -> tuple[bool, float] | None:
        """Whether the output stopped, and how many stops were to be expected on its way.

        The two have the same mean, whatever the limit. The way ends where the baseline's outputs
        did, if those were cut off, and at `most` expected stops.
        """
        own, pooled = self.own, self.pooled
        if not (sample.output_tokens and sample.finish_reason and own.reached):
            return None
        is_cut_off = pooled.limit and _band_of(pooled.limit)[0] >= len(pooled.reached) - 1
        tokens = min(sample.output_tokens, pooled.limit) if is_cut_off else sample.output_tokens
        bands = zip_longest(own.stopped, own.reached, pooled.stopped, pooled.reached, fillvalue=0)
        rates = [
            (stopped + _PRIOR_IN_BAND * all_stopped / (all_reached or 1))
            / (reached + _PRIOR_IN_BAND)
            for stopped, reached, all_stopped, all_reached in bands
        ]
        band, part = _band_of(tokens)
        expected = sum(rates[:band]) + part * sum(rates[band : band + 1])
        is_within = expected <= most and tokens == sample.output_tokens and band < len(rates)
        return is_within and has_stopped(sample), min(most, expected)


@lru_cache(maxsize=8192)
def group_of(segment: Segment) -> str:
    """An output's own length is no part of it. A label says more than a kind does."""
    like = segment.workload or segment.kind or ""
    return f"{segment.temperature == 0:d}{segment.structured:d} {segment.adapter or ''} {like}"


def _band_of(tokens: float) -> tuple[int, float]:
    """The band that an output ends in, and how far it got through it."""
    place = min(_BANDS - 0.5, _BANDS_A_DOUBLING * log2(tokens + 0.5))
    return max(0, int(place)), place % 1
