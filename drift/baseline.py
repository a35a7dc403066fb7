"""What healthy acceptance looks like, for each segment of a deployment's traffic.

A segment is a workload (or, without a label, a kind of prompt) under one set of conditions. It is
learned at every depth up to its k, so that a request at another k is compared at a common depth.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import fmean
from typing import Annotated

import msgspec

from specwatch.drift.kinds import Kinds, find_kinds
from specwatch.drift.sample import MAX_DEPTH, Sample, Version
from specwatch.finding import BaselineSegment
from specwatch.strata import UNLABELLED

CLIP = 2.0
"""Scores are in standard deviations, and no request counts for more than this."""
MAX_SEGMENTS = 2048
_MIN_REQUESTS = 4
_GROWN_REQUESTS = 300
_FULL_REQUESTS = 5000
_SHRINKAGE_REQUESTS = 10
_MIN_DEVIATION = 0.02

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Moments(msgspec.Struct, array_like=True, gc=False):
    """One segment's requests, cut off at one depth."""

    requests: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    alpha: _Amount = 0.0
    alpha_squared: _Amount = 0.0
    clipping: Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)] = 0.0
    """What clipping added to the scores. Alpha is lopsided, so this does not cancel."""
    reached: _Amount = 0.0
    passed: _Amount = 0.0
    """Steps that tried, and passed, the last position of this depth."""

    @property
    def scatter(self) -> float:
        return max(0.0, self.alpha_squared - self.alpha**2 / max(1, self.requests))


class Segment(msgspec.Struct, array_like=True):
    by_depth: Annotated[list[Moments], msgspec.Meta(min_length=1, max_length=MAX_DEPTH)]
    ease: Annotated[float, msgspec.Meta(ge=-1e15, le=1e15)] = 0.0
    """The sum of the samples'."""
    newcomer: bool = True
    """It was unknown when the baseline was made, so it may grow in a pinned one."""

    @property
    def requests(self) -> int:
        return self.by_depth[0].requests


class Expectation(msgspec.Struct, frozen=True, gc=False):
    segment: str
    depth: int
    alpha: float
    deviation: float
    offset: float
    requests: int
    ease: float
    lead: float
    """How far the segment lies above the baseline's mix of traffic, at the baseline's k."""

    def score(self, alpha: float) -> float:
        """How far `alpha` falls short. On the baseline's own requests the mean is zero."""
        score = (self.alpha - alpha) / self.deviation
        return (CLIP if score > CLIP else -CLIP if score < -CLIP else score) - self.offset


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
            _add(self.segments[name], sample)
        self.deviation = self.deviation or _pooled_deviation(self.segments.values())
        self._forget(name for name, _ in placed)
        for name, sample in placed:
            self._add_clipping(name, sample)
        self._forget(name for name, _ in placed)

    def _make_room(self, wanted: Counter[str]) -> None:
        """A flood of names that never come again must not keep out those that do."""
        new = [name for name, _ in wanted.most_common() if name not in self.segments]
        if len(self.segments) + len(new) > MAX_SEGMENTS:
            for name in [
                name for name, known in self.segments.items() if known.requests < _MIN_REQUESTS
            ]:
                if name not in wanted:
                    del self.segments[name]
                    self._forget([name])
        for name in new[: MAX_SEGMENTS - len(self.segments)]:
            self.segments[name] = Segment([Moments()])

    def _add_clipping(self, name: str, sample: Sample) -> None:
        by_depth = self.segments[name].by_depth
        for expected in (self._expectations.get(name) or self._expect(name))[: sample.k]:
            score = (expected.alpha - sample.alpha_at(expected.depth)) / expected.deviation
            by_depth[expected.depth - 1].clipping += max(-CLIP, min(CLIP, score)) - score

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._expectations.pop(name, None)

    def _expect(self, name: str) -> list[Expectation]:
        """One for each depth that most of the segment's requests had; none if it has too few."""
        segment = self.segments.get(name)
        if segment is None:
            return []
        usual = segment.by_depth[: self.k][-1]
        lead = usual.alpha / max(1, usual.requests) - self.alpha
        ease = segment.ease / max(1, segment.requests)
        expectations = self._expectations[name] = []
        for depth, moments in enumerate(segment.by_depth, 1):
            count = moments.requests
            if count < max(_MIN_REQUESTS, segment.requests / 2):
                break
            shrunk = moments.scatter + _SHRINKAGE_REQUESTS * self.deviation**2
            deviation = max(_MIN_DEVIATION, sqrt(shrunk / (count - 1 + _SHRINKAGE_REQUESTS)))
            mean, offset = min(1.0, moments.alpha / count), moments.clipping / count
            expectations.append(
                Expectation(name, depth, mean, deviation, offset, count, ease, lead)
            )
        return expectations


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
        segment.newcomer = segment.requests < _MIN_REQUESTS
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


def _pooled_deviation(segments: Iterable[Segment]) -> float:
    deepest = [segment.by_depth[-1] for segment in segments]
    freedom = sum(max(0, moments.requests - 1) for moments in deepest)
    return max(_MIN_DEVIATION, sqrt(sum(moments.scatter for moments in deepest) / max(1, freedom)))


def _add(segment: Segment, sample: Sample) -> None:
    by_depth, depth = segment.by_depth, min(sample.k, MAX_DEPTH)
    segment.ease += sample.ease
    by_depth.extend(Moments() for _ in range(depth - len(by_depth)))
    for position in range(depth):
        moments, alpha = by_depth[position], sample.alpha_at(position + 1)
        moments.requests += 1
        moments.alpha += alpha
        moments.alpha_squared += alpha * alpha
        if position < len(sample.passed):
            moments.reached += sample.reached[position]
            moments.passed += sample.passed[position]
