"""Fit a model of alpha: weighted ridge regression, checked by cross-validation.

The penalty is the one with the least error on held-out conversations. The same held-out errors
give the variances, so that a score means on new traffic what it means on the baseline's.

Alpha is regressed on the features of prompt and output; on their lengths, the output's repetition
and whether it reached its limit; and on the traits of the request's segment, such as its workload.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from math import sqrt
from statistics import fmean, median
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from specwatch.drift.baseline.model import (
    MAX_VALUES,
    Depth,
    Effect,
    Kind,
    LinearFit,
    Model,
    ScoreScale,
    Typical,
)
from specwatch.drift.baseline.prompt_clusters import nearest
from specwatch.drift.baseline.scoring import (
    CLIP,
    CLIPPED_DEVIATION,
    conditions_of,
    interactions_of,
    spread_group,
)
from specwatch.drift.sample import MAX_DEPTH, Sample
from specwatch.drift.stats.dependence import Floats, Numbers, grouped, numbered, weights
from specwatch.segment import OPTIONS, Axis, Segment, Trait, traits_of

LEAST_REQUESTS = 5
"""A trait with fewer is not known."""
LEAST_DEVIATION = 0.02
_FOLDS = 5
_PENALTIES = (2, 8, 32, 128)
"""On an effect, in requests. A level's slope has 64 times that, since levels span about 8."""
_LABEL_PENALTY = 0.5
"""Workloads and adapters can differ by any amount, so their effects are hardly drawn in."""
_SHRINKAGE_REQUESTS = 20
_HALF_WEIGHT_STEPS = 20
"""A request with this many verify steps has half the weight of a very long one."""
_MOST_INTERACTIONS = 512
_LEAST_DOUBLINGS = 0.5
"""Where all outputs reach one limit, a slightly different limit is still no other traffic."""


def fit_model(
    samples: Sequence[Sample], k: int, feature_kind: str | None, kinds: list[Kind]
) -> tuple[Model, list[Segment], Floats]:
    """Also returns each sample's segment, and the alpha expected of it when it was held out."""
    typical = _typical(samples, features=bool(kinds))
    covariates = np.array([_covariates(s, typical, features=bool(kinds)) for s in samples])
    segments = _sorted_into(kinds, samples, covariates)
    alphas, worth = np.array([s.alpha_at(k) for s in samples]), weights(samples)
    steps = np.array([sample.steps for sample in samples])
    names, indicators = _indicators(segments)
    design = np.hstack([covariates, indicators])
    scales = [64.0] * covariates.shape[1] + [1.0] * len(names)
    labels = [False] * covariates.shape[1] + [_is_label(name) for name in names]
    precision = worth * steps / (steps + _HALF_WEIGHT_STEPS)
    intercept, coefficients, held_out = _ridge(
        design, alphas, precision, _folds(samples), np.array(scales), np.array(labels)
    )
    slopes, own = np.split(coefficients, [covariates.shape[1]])
    effects: dict[Axis, dict[str, Effect]] = defaultdict(dict)
    for name, requests, alpha in zip(names, worth @ indicators, own, strict=True):
        if isinstance(name, Trait):
            effects[name.axis][name.value] = Effect(float(requests), float(alpha))
    variance = _variance(held_out - alphas, steps, worth)
    scores = (held_out - alphas) / np.sqrt(variance[0] + variance[1] / steps)
    model = Model(
        feature_kind=feature_kind,
        kinds=kinds,
        typical=typical,
        intercept=intercept,
        slopes=tuple(slopes.tolist()),
        effects=dict(effects),
        interactions={n: float(a) for n, a in zip(names, own, strict=True) if isinstance(n, str)},
        variance=variance,
        spreads=_spreads(segments, scores, worth, _log_outputs(samples)),
        depths=[_depth(samples, held_out, depth) for depth in range(1, min(k, MAX_DEPTH) + 1)],
    )
    return model, segments, held_out


def _covariates(sample: Sample, typical: Typical, *, features: bool) -> tuple[float, ...]:
    conditions = conditions_of(sample, typical)
    if not features or sample.features is None:
        return conditions
    output = sample.features.output
    known = output if len(output) == len(typical.output) else typical.output
    return sample.features.vector + known + conditions


def _typical(samples: Sequence[Sample], *, features: bool) -> Typical:
    outputs = [s.features.output for s in samples if features and s.features and s.features.output]
    size = Counter(map(len, outputs)).most_common(1)[0][0] if outputs else 0
    outputs = [levels for levels in outputs if len(levels) == size]
    enough = len(outputs) > len(samples) / 2
    return Typical(
        prompt_tokens=float(median([s.prompt_tokens for s in samples if s.prompt_tokens] or [1])),
        output_tokens=float(median([s.output_tokens for s in samples if s.output_tokens] or [1])),
        repetition=fmean([s.repetition for s in samples if s.repetition is not None] or [0]),
        output=tuple(np.mean(outputs, axis=0).tolist()) if enough else (),
    )


def _sorted_into(kinds: list[Kind], samples: Sequence[Sample], covariates: Floats) -> list[Segment]:
    if not kinds:
        return [sample.segment for sample in samples]
    centres = np.array([kind.centre for kind in kinds])
    numbers = nearest(covariates[:, : centres.shape[1]], centres)
    return [s.segment._replace(kind=kinds[n].name) for s, n in zip(samples, numbers, strict=True)]


def _indicators(segments: Sequence[Segment]) -> tuple[list[Trait | str], Floats]:
    """A column for each trait and interaction that is frequent enough."""
    names_of: dict[Segment, tuple[Trait | str, ...]] = {
        segment: (*traits_of(segment), *interactions_of(segment)) for segment in set(segments)
    }
    rows = [names_of[segment] for segment in segments]
    columns: dict[Trait | str, int] = {}
    taken: Counter[Hashable] = Counter()
    for name, count in Counter(chain.from_iterable(rows)).most_common():
        axis, most = (
            (name.axis, MAX_VALUES) if isinstance(name, Trait) else ("", _MOST_INTERACTIONS)
        )
        if count >= LEAST_REQUESTS and taken[axis] < most:
            taken[axis] += 1
            columns[name] = len(columns)
    places = np.array([[columns.get(name, -1) for name in row] for row in rows])
    matrix = np.zeros((len(rows), len(columns) + 1))  # the last column takes the rare ones
    np.put_along_axis(matrix, places, 1, axis=1)
    return list(columns), np.ascontiguousarray(matrix[:, :-1])


def _is_label(name: Trait | str) -> bool:
    return isinstance(name, Trait) and name.axis in ("workload", "adapter", *OPTIONS)


def _folds(samples: Sequence[Sample]) -> Numbers:
    """Requests that depend on one another stay together. The key of the hashes plays no part."""
    units = (s.conversation or s.prompt or (number,) for number, s in enumerate(samples))
    return np.array([crc32(b"%d" % number) % _FOLDS for number in numbered(units).tolist()])


def _ridge(
    design: Floats,
    alphas: Floats,
    precision: Floats,
    folds: Numbers,
    scales: Floats,
    labels: NDArray[np.bool_],
) -> tuple[float, Floats, Floats]:
    """The intercept, the coefficients, and each row's prediction without its own fold."""
    centre, mean = np.average(design, 0, precision), float(np.average(alphas, weights=precision))
    design, alphas = design - centre, alphas - mean
    parts = [folds == fold for fold in range(_FOLDS)]
    grams = [(design[part].T * precision[part]) @ design[part] for part in parts]
    moments = [(design[part].T * precision[part]) @ alphas[part] for part in parts]
    gram, moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    trials = []
    for penalty in _PENALTIES:
        ridge = np.diag(np.where(labels, _LABEL_PENALTY, penalty * scales))
        held_out = np.empty(len(alphas))
        for part, own_gram, own_moment in zip(parts, grams, moments, strict=True):
            fitted = np.linalg.solve(gram - own_gram + ridge, moment - own_moment)
            held_out[part] = design[part] @ fitted
        trials.append((float(precision @ np.square(held_out - alphas)), ridge, held_out))
    _, ridge, held_out = min(trials, key=lambda trial: trial[0])
    coefficients = np.linalg.solve(gram + ridge, moment)
    return mean - float(centre @ coefficients), coefficients, np.clip(held_out + mean, 0, 1)


def _variance(errors: Floats, steps: Numbers, worth: Floats) -> tuple[float, float]:
    between, per_step = fit_line(1 / steps, np.square(errors), worth)
    per_step = min(max(0.0, per_step), 0.25)  # one step is at worst the toss of a coin
    between = float(np.average(np.square(errors) - per_step / steps, weights=worth))
    return max(LEAST_DEVIATION**2, between), per_step


def _log_outputs(samples: Sequence[Sample]) -> Floats | None:
    lengths = np.array([sample.output_tokens or np.nan for sample in samples])
    return None if np.isnan(lengths).mean() > 0.5 else np.log2(lengths)


def _spreads(
    segments: Sequence[Segment], scores: Floats, worth: Floats, outputs: Floats | None
) -> dict[str, ScoreScale]:
    """Each group's are drawn towards those of all, the more the smaller it is."""
    members = grouped((spread_group(segment), number) for number, segment in enumerate(segments))
    scales, clipped = {}, np.empty(len(scores))
    for group, own in members.items():
        squares = worth[own] @ np.square(scores[own]) + _SHRINKAGE_REQUESTS
        scales[group] = sqrt(squares / (worth[own].sum() + _SHRINKAGE_REQUESTS))
        clipped[own] = np.clip(scores[own] / scales[group], *CLIP) / CLIPPED_DEVIATION
    prior = _SHRINKAGE_REQUESTS * np.average(clipped, weights=worth)
    return {
        group: ScoreScale(
            float((worth[own] @ clipped[own] + prior) / (worth[own].sum() + _SHRINKAGE_REQUESTS)),
            scales[group],
            None if outputs is None else _usual(outputs[own], outputs),
        )
        for group, own in members.items()
    }


def _usual(own: Floats, everyone: Floats) -> tuple[float, float] | None:
    own = own[~np.isnan(own)]
    if len(own) < LEAST_REQUESTS:
        return None
    squares = own.var() * len(own) + LEAST_REQUESTS * np.nanvar(everyone)
    return float(own.mean()), max(_LEAST_DOUBLINGS, sqrt(squares / (len(own) + LEAST_REQUESTS)))


def _depth(samples: Sequence[Sample], expected: Floats, depth: int) -> Depth:
    alphas = np.array([sample.alpha_at(depth) for sample in samples])
    reached = np.array([s.reached[depth - 1] if len(s.passed) >= depth else 0 for s in samples])
    passed = np.array([s.passed[depth - 1] if len(s.passed) >= depth else 0 for s in samples])
    return Depth(
        alpha=fit_line(expected, alphas, np.ones(len(samples))),
        rate=fit_line(expected, passed / np.maximum(1, reached), reached)
        if reached.any()
        else None,
    )


def fit_line(x: Floats, y: Floats, weight: Floats) -> LinearFit:
    """Weighted least squares; flat where x does not vary."""
    mean_x, mean_y = np.average(x, weights=weight), np.average(y, weights=weight)
    scatter = weight @ np.square(x - mean_x)
    slope = weight @ ((x - mean_x) * (y - mean_y)) / scatter if scatter > 1e-6 else 0.0
    return float(mean_y - slope * mean_x), float(slope)
