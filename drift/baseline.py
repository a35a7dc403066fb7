"""What healthy acceptance looks like, for each segment of a deployment's traffic.

A segment is a workload (or, without a label, a kind of prompt) under one set of conditions.
A baseline knows the version that it was learned on, and no other version ever takes its place.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

import msgspec

from specwatch.drift.kinds import Kinds, find_kinds
from specwatch.drift.sample import Sample, Version
from specwatch.drift.segment import MIN_REQUESTS, Expectation, Moments, Segment, pooled_deviation
from specwatch.finding import BaselineSegment
from specwatch.strata import UNLABELLED

MAX_SEGMENTS = 2048
_GROWN_REQUESTS = 300
_FULL_REQUESTS = 5000

_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Baseline(msgspec.Struct, kw_only=True, dict=True):
    created_at: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    pinned: bool
    requests: Annotated[int, msgspec.Meta(ge=0)]
    distinct_requests: Annotated[int, msgspec.Meta(ge=1)]
    """Of those that it was first made from."""
    version: Version
    k: Annotated[int, msgspec.Meta(ge=1, le=256)]
    alpha: _Ratio
    """Pooled, at the mix of traffic that the baseline was made on."""
    deviation: Annotated[float, msgspec.Meta(gt=0, le=1)]
    """Of alpha within a segment, pooled. The first lesson sets it."""
    looping: _Ratio
    """The share of outputs that looped."""
    usual_clients: dict[str, _Ratio]
    few_prompts: bool
    """A handful of prompts made most of the traffic, so here a repeat is nothing special."""
    blanket_label: str | None
    """A workload that nearly all requests name. It sorts nothing, so features sort instead."""
    kinds: Kinds | None
    featureless: bool
    """Some of the requests had neither a label nor features."""
    segments: Annotated[dict[str, Segment], msgspec.Meta(max_length=MAX_SEGMENTS)] = {}

    def __post_init__(self) -> None:
        self._expectations: dict[str, list[Expectation]] = {}

    def simplify(self, sample: Sample) -> None:
        """Blank what tells nothing in this deployment."""
        if self.few_prompts:
            sample.prompt = None
        if sample.workload == self.blanket_label:
            sample.workload = None

    def is_foreign(self, sample: Sample) -> bool:
        """Whether it lacks both a label and the sort of features that were learned."""
        if sample.workload or self.kinds is None:
            return False
        if sample.features is None:
            return not self.featureless
        return not self.kinds.fits(sample.features)

    def segment_of(self, sample: Sample) -> str | None:
        """None for a prompt that is unlike any kind that the baseline knows."""
        if sample.workload:
            return f"{sample.workload}, {sample.conditions}"
        if self.kinds is None or sample.features is None:
            return f"{UNLABELLED}, {sample.conditions}"
        kind = self.kinds.name_of(sample.features) if self.kinds.fits(sample.features) else None
        return kind and f"{kind}, {sample.conditions}"

    def expectation(self, segment: str, k: int) -> Expectation | None:
        """At the deepest depth that both the request and the baseline have."""
        by_depth = self._expectations.get(segment) or self._expect(segment)
        if not by_depth:
            return None
        return by_depth[k - 1] if k < len(by_depth) else by_depth[-1]

    def position_rate(self, segment: str, position: int) -> float | None:
        """The share accepted of the steps that reached `position`, counted from 0."""
        by_depth = self.segments[segment].by_depth if segment in self.segments else []
        if position >= len(by_depth) or not by_depth[position].reached:
            return None
        return by_depth[position].passed / by_depth[position].reached

    def describe_segments(self) -> tuple[BaselineSegment, ...]:
        known = ((name, self.expectation(name, self.k)) for name in self.segments)
        segments = [
            BaselineSegment(segment=name, requests=e.requests, alpha=e.alpha, deviation=e.deviation)
            for name, e in known
            if e is not None
        ]
        return tuple(sorted(segments, key=lambda segment: -segment.requests))

    def has_room_for(self, segment: str | None, *, settled: bool) -> bool:
        """Whether another request would teach it anything. Once `settled`, only newcomers grow."""
        known = self.segments.get(segment or "")
        if known is None:
            return True
        if settled:
            return known.newcomer and known.requests < _GROWN_REQUESTS
        return known.requests < _FULL_REQUESTS

    def learn(self, samples: Sequence[Sample]) -> None:
        """Take in requests that are known to be healthy, and distinct."""
        if self.kinds is not None:
            self.kinds.extend([s.features for s in samples if s.features and not s.workload])
        placed = [(name, s) for s in samples if (name := self.segment_of(s))]
        self._make_room(Counter(name for name, _ in placed))
        placed = [(name, sample) for name, sample in placed if name in self.segments]
        for name, sample in placed:
            self.segments[name].add(sample)
        self.deviation = self.deviation or pooled_deviation(self.segments.values())
        self._forget(name for name, _ in placed)
        for name, sample in placed:
            self.segments[name].add_clipping(sample, self._expect(name))
        self._forget(name for name, _ in placed)

    def _make_room(self, wanted: Counter[str]) -> None:
        """A flood of names that never come again must not keep out those that do."""
        new = [name for name, _ in wanted.most_common() if name not in self.segments]
        if len(self.segments) + len(new) > MAX_SEGMENTS:
            self.segments = {
                name: segment
                for name, segment in self.segments.items()
                if segment.requests >= MIN_REQUESTS or name in wanted
            }
            self._expectations.clear()
        for name in new[: MAX_SEGMENTS - len(self.segments)]:
            self.segments[name] = Segment([Moments()])

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._expectations.pop(name, None)

    def _expect(self, name: str) -> list[Expectation]:
        if name not in self._expectations and (segment := self.segments.get(name)):
            self._expectations[name] = segment.expectations(
                name, self.k, self.alpha, self.deviation
            )
        return self._expectations.get(name, [])


def make_baseline(reference: Sequence[Sample], now: float, *, pinned: bool) -> Baseline:
    """Learn from the requests that the prevailing version served."""
    version = Version(
        *map(_prevailing, zip(*(sample.version for sample in reference), strict=True))
    )
    samples = [s for s in reference if not s.version.changes_from(version)] or reference
    prompts = Counter(sample.prompt for sample in samples if sample.prompt is not None)
    few_prompts = sum(n for n in prompts.values() if n > len(samples) / 25) > 0.8 * len(samples)
    distinct = samples if few_prompts else first_of_each_prompt(samples)
    clients = Counter(sample.client for sample in samples if sample.client is not None)
    labels = Counter(sample.workload for sample in distinct if sample.features is not None)
    blanket = next((label for label, n in labels.items() if n > 0.9 * len(distinct)), None)
    unlabelled = [s.features for s in distinct if not s.workload or s.workload == blanket]
    features = list(filter(None, unlabelled))
    baseline = Baseline(
        created_at=now,
        pinned=pinned,
        requests=len(samples),
        distinct_requests=len(distinct),
        version=version,
        k=Counter(sample.k for sample in samples).most_common(1)[0][0],
        alpha=fmean(sample.alpha for sample in distinct),
        deviation=0,
        looping=fmean(sample.loops for sample in distinct),
        usual_clients={c: n / len(samples) for c, n in clients.items() if n > len(samples) / 200},
        few_prompts=few_prompts,
        blanket_label=blanket,
        featureless=len(features) < len(unlabelled),
        kinds=find_kinds(features) if features else None,
    )
    for sample in samples:
        baseline.simplify(sample)
    baseline.learn(distinct)
    for segment in baseline.segments.values():
        segment.newcomer = segment.requests < MIN_REQUESTS
    return baseline


def first_of_each_prompt(samples: Sequence[Sample]) -> list[Sample]:
    """A repeat teaches next to nothing, and would make the baseline seem surer than it is."""
    firsts: dict[object, Sample] = {}
    for number, sample in enumerate(samples):
        key = number if sample.prompt is None else (sample.prompt, sample.conditions)
        firsts.setdefault(key, sample)
    return list(firsts.values())


def _prevailing(names: Sequence[str | None]) -> str | None:
    """Of those that served a fair share, the earliest: a newcomer has to be compared with it."""
    known = [name for name in names if name is not None]
    early, counts = Counter(known[: len(known) // 4]), Counter(known)
    fair = (name for name, count in counts.items() if count >= len(known) / 4)
    return max(fair, key=early.__getitem__, default=None)
