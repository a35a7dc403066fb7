"""A baseline in format 1: the mean and the variance of alpha in each of many named segments.

It becomes today's form by a fit to requests that have just those means and variances. The result
is marked `rough`, since it knows nothing of how alpha varies inside a segment.
"""

import re
from collections.abc import Iterator
from math import ceil, sqrt
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from specwatch.drift.baseline.fitting import largest_first, workload_alphas
from specwatch.drift.baseline.model import MAX_KINDS, MAX_SEGMENTS, Baseline, Depth, Kind, Model
from specwatch.drift.baseline.regression import LEAST_DEVIATION, fit_line, fit_model
from specwatch.drift.sample import MAX_DEPTH, Sample
from specwatch.drift.version import Version
from specwatch.features import Features
from specwatch.finding import BaselineSegment
from specwatch.methods import counted_method
from specwatch.segment import UNLABELLED, Segment

_MOST_REQUESTS = 6000
_LEAST_SHOWN = 4
_STEPS = 50
_CONDITIONS = re.compile(
    r"T (?:default|(\d\.\d))(?:, out ([\d+-]+))?(?:, in ([\d+-]+))?(, structured)?"
    r"(?:, adapter (.+))?",
    re.DOTALL,
)
_NAME = re.compile(rf"(.+?), ({_CONDITIONS.pattern})", re.DOTALL)
_Ratio = Annotated[float, Meta(ge=0, le=1)]
_Sum = Annotated[float, Meta(ge=0, le=1e15)]


class _Moments(msgspec.Struct, array_like=True):
    requests: Annotated[int, Meta(ge=0, le=10**9)] = 0
    alpha: _Sum = 0.0
    alpha_squared: _Sum = 0.0
    clipping: float = 0.0
    reached: _Sum = 0.0
    passed: _Sum = 0.0

    @property
    def mean(self) -> float:
        return min(1.0, self.alpha / max(1, self.requests))

    @property
    def deviation(self) -> float:
        return min(1.0, sqrt(max(0.0, self.alpha_squared / max(1, self.requests) - self.mean**2)))


class _Segment(msgspec.Struct, array_like=True):
    by_depth: Annotated[list[_Moments], Meta(min_length=1, max_length=MAX_DEPTH)]


class _Kinds(msgspec.Struct):
    feature_kind: str
    dimensions: Annotated[int, Meta(ge=0, le=256)]
    names: Annotated[list[str], Meta(max_length=MAX_KINDS)] = []
    centres: list[tuple[Annotated[float, Meta(ge=-1e6, le=1e6)], ...]] = []
    radii: list[Annotated[float, Meta(ge=1e-3, le=1e6)]] = []

    def __post_init__(self) -> None:
        counts = {len(self.names), len(self.centres), len(self.radii)}
        if len(counts) > 1 or any(len(centre) != self.dimensions for centre in self.centres):
            raise ValueError("the kinds' names, centres and radii do not fit together")


class BaselineV1(msgspec.Struct, kw_only=True):
    created_at: Annotated[float, Meta(ge=0, le=1e11)]
    pinned: bool
    requests: Annotated[int, Meta(ge=0)]
    version: Version
    k: Annotated[int, Meta(ge=1, le=256)]
    alpha: _Ratio
    deviation: Annotated[float, Meta(gt=0, le=1)]
    looping: _Ratio
    few_prompts: bool
    blanket_label: str | None
    kinds: _Kinds | None
    featureless: bool
    segments: Annotated[dict[str, _Segment], Meta(max_length=MAX_SEGMENTS)] = {}


def segment_named(workload: str | None, conditions: str) -> Segment:
    match = _CONDITIONS.fullmatch(conditions)
    if match is None:
        raise msgspec.DecodeError("a segment's name is not one that format 1 has")
    temperature, output, context, structured, adapter = match.groups()
    degrees = None if temperature is None else float(temperature)
    return Segment(workload, None, degrees, output, context, bool(structured), adapter)


def counted(version: Version) -> Version:
    return version._replace(method=counted_method(version.method, version.engine_version))


def upgrade(old: BaselineV1) -> Baseline:
    kinds, samples = _kinds(old.kinds), list(_samples(old))
    if not samples:
        raise msgspec.DecodeError("it has no segments")
    plain, segments, expected = fit_model(samples, old.k, None, [])
    with_features = None
    if old.kinds and (featured := [sample for sample in samples if sample.features]):
        with_features, *_ = fit_model(featured, old.k, old.kinds.feature_kind, kinds)
    shown = [
        BaselineSegment(segment=name, requests=m.requests, alpha=m.mean, deviation=m.deviation)
        for name, segment in old.segments.items()
        if (m := segment.by_depth[: old.k][-1]).requests >= _LEAST_SHOWN
    ]
    return Baseline(
        created_at=old.created_at,
        pinned=old.pinned,
        requests=old.requests,
        version=counted(old.version),
        k=old.k,
        alpha=old.alpha,
        low_alpha=float(np.quantile(expected, 0.1)),
        deviation=max(LEAST_DEVIATION, old.deviation),
        workload_alphas=workload_alphas(segments, expected, plain),
        looping=old.looping,
        few_prompts=old.few_prompts,
        featureless=old.featureless,
        rough=True,
        plain=_with_depths(plain, old),
        with_features=with_features and _with_depths(with_features, old),
        segments=largest_first(shown),
    )


def _kinds(old: _Kinds | None) -> list[Kind]:
    """Each was a ball, which is a kind with the same variance in every dimension."""
    if old is None or not old.dimensions:
        return []
    return [
        Kind(name, centre, (radius**2 / old.dimensions,) * old.dimensions, 1.0)
        for name, centre, radius in zip(old.names, old.centres, old.radii, strict=True)
    ]


def _samples(old: BaselineV1) -> Iterator[Sample]:
    """Half of a segment's lie one deviation above its mean, and half one below."""
    centres = {kind.name: kind.centre for kind in _kinds(old.kinds)}
    total = sum(segment.by_depth[0].requests for segment in old.segments.values())
    for name, segment in old.segments.items():
        if (match := _NAME.fullmatch(name)) is None:
            raise msgspec.DecodeError("a segment's name is not one that format 1 has")
        label, features = match[1], None
        if old.kinds and (centre := centres.get(label.partition(" prefix ")[0])):
            features = Features(kind=old.kinds.feature_kind, vector=tuple(map(round, centre)))
        workload = old.blanket_label if features or label == UNLABELLED else label
        moments, key = segment.by_depth[: old.k][-1], segment_named(workload, match[2])
        count = ceil(moments.requests * min(1, _MOST_REQUESTS / max(1, total)))
        for number in range(count):
            side = 0 if number == count - 1 and count % 2 else (-1) ** number
            alpha = moments.mean + side * moments.deviation
            yield Sample(
                0, "", old.version, key, features, None, None, None, None, None, None, None,
                None, None, alpha, 1, _STEPS, old.k, (), (),
            )  # fmt: skip


def _with_depths(model: Model, old: BaselineV1) -> Model:
    depths = []
    for depth in range(len(model.depths)):
        pairs = [
            (s.by_depth[: old.k][-1], s.by_depth[depth])
            for s in old.segments.values()
            if depth < len(s.by_depth) and s.by_depth[depth].requests
        ]
        if not pairs:
            break
        full, alpha, requests, reached, passed = np.array(
            [(deep.mean, m.mean, m.requests, m.reached, m.passed) for deep, m in pairs]
        ).T
        rate = fit_line(full, passed / np.maximum(1, reached), reached) if reached.any() else None
        depths.append(Depth(fit_line(full, alpha, requests), rate))
    return replace(model, depths=depths or model.depths)
