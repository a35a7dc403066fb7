"""The stored form of a baseline: what healthy acceptance looks like on a deployment's traffic.

`fitting` makes one and `scoring` uses it. It holds sums and coefficients, and nothing of any one
request. It knows the version that it was learned on, and no other version ever takes its place.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from specwatch.drift.baseline.output_norms import OutputNorms
from specwatch.drift.sample import MAX_DEPTH
from specwatch.drift.version import Version
from specwatch.finding import BaselineSegment
from specwatch.record import MAX_COUNT
from specwatch.segment import OPTIONS, Axis

FORMAT = 2
MAX_KINDS = 64
MAX_VALUES = 512
"""Of one axis, such as adapters."""
MAX_SEGMENTS = 2048
CONDITIONS = 6
"""How many of a model's slopes are for lengths, repetition and the finish reason."""

_Ratio = Annotated[float, Meta(ge=0, le=1)]
_Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
_Positive = Annotated[float, Meta(ge=1e-9, le=1e12)]
LinearFit = tuple[_Number, _Number]
"""An intercept and a slope."""


class Kind(msgspec.Struct, frozen=True):
    """A cluster of prompts' feature vectors."""

    name: str
    centre: tuple[_Number, ...]
    variances: tuple[_Positive, ...]
    radius: _Positive
    """The largest mean of squared, standardised offsets that a prompt of this kind has."""
    usual: tuple[_Number, _Positive] = (1.0, 1.0)
    """The mean and the deviation of that distance among new prompts, as shares of the radius."""


class Effect(msgspec.Struct, frozen=True, array_like=True):
    """What one trait adds to the expected alpha."""

    requests: _Positive
    """The independent ones that it was learned from."""
    alpha: _Number


class ScoreScale(msgspec.Struct, frozen=True, array_like=True):
    """Brings a group's scores to a mean of 0 and a deviation of 1."""

    offset: _Number = 0.0
    scale: _Positive = 1.0
    output: tuple[_Number, _Positive] | None = None
    """The mean and the deviation of the logarithm of its outputs' lengths."""


class Depth(msgspec.Struct, frozen=True, array_like=True):
    """Functions of the alpha that is expected at the baseline's k."""

    alpha: LinearFit
    """With only so many tokens a step."""
    rate: LinearFit | None
    """Of the steps that reach this position, the share that pass it."""


class Typical(msgspec.Struct, frozen=True, kw_only=True):
    """Stands in for what a request does not say."""

    prompt_tokens: Annotated[float, Meta(gt=0, le=MAX_COUNT)]
    output_tokens: Annotated[float, Meta(gt=0, le=MAX_COUNT)]
    repetition: _Ratio
    output: tuple[_Number, ...]


class Model(msgspec.Struct, kw_only=True):
    """A ridge regression of a request's alpha on its features, its conditions and its traits."""

    feature_kind: str | None
    """None for the model that does without features."""
    kinds: Annotated[list[Kind], Meta(max_length=MAX_KINDS)]
    typical: Typical
    intercept: _Number
    slopes: tuple[_Number, ...]
    effects: dict[Axis, Annotated[dict[str, Effect], Meta(max_length=MAX_VALUES)]]
    interactions: dict[str, _Number]
    variance: tuple[_Positive, _Number]
    """Between requests, and what a single verify step adds to that."""
    spreads: dict[str, ScoreScale]
    depths: Annotated[list[Depth], Meta(min_length=1, max_length=MAX_DEPTH)]

    def __post_init__(self) -> None:
        sizes = {len(side) for kind in self.kinds for side in (kind.centre, kind.variances)}
        slopes = sum(sizes) + len(self.typical.output) + CONDITIONS
        if len(sizes) != (self.feature_kind is not None) or len(self.slopes) != slopes:
            raise ValueError("the model's kinds and slopes do not fit together")
        if self.variance[1] < 0:
            raise ValueError("a variance is negative")
        for axis in OPTIONS:  # a model that is older than an option knows requests without it
            self.effects.setdefault(axis, {"": Effect(requests=1e9, alpha=0.0)})


class Baseline(msgspec.Struct, kw_only=True):
    created_at: Annotated[float, Meta(ge=0, le=1e11)]
    pinned: bool
    requests: Annotated[int, Meta(ge=0)]
    version: Version
    k: Annotated[int, Meta(ge=1, le=256)]
    alpha: _Ratio
    """At the mix of traffic that the baseline was made on."""
    low_alpha: _Ratio
    """A tenth of that traffic is expected to do worse. New traffic far below it is a misfit."""
    deviation: Annotated[float, Meta(gt=0, le=1)]
    """Of a request's alpha from what is expected."""
    workload_alphas: dict[str, _Ratio]
    looping: _Ratio
    """The share of outputs that looped. Where `outputs` was left empty, only pure loops counted."""
    outputs: OutputNorms = msgspec.field(default_factory=OutputNorms)
    """Where it is empty, healthy traffic fills it in."""
    few_prompts: bool
    """A handful of prompts made most of the traffic, so here a repeat is nothing special."""
    featureless: bool
    """Some of the requests had neither a label nor features."""
    rough: bool = False
    """It was made from means alone, so healthy traffic will replace it with a finer one."""
    plain: Model
    with_features: Model | None
    segments: Annotated[tuple[BaselineSegment, ...], Meta(max_length=MAX_SEGMENTS)]
    """For people to read. The largest come first."""
