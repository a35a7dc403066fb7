"""Make a baseline from healthy requests, and add new traffic to one that exists."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import fmean, median_low

import numpy as np

from specwatch.drift.baseline.loop_limits import without_late_loops
from specwatch.drift.baseline.model import MAX_SEGMENTS, MAX_VALUES, Baseline, Effect, Kind, Model
from specwatch.drift.baseline.output_norms import OutputNorms, is_loop
from specwatch.drift.baseline.prompt_clusters import find_kinds
from specwatch.drift.baseline.regression import LEAST_DEVIATION, LEAST_REQUESTS, fit_model
from specwatch.drift.baseline.scoring import Predictor, Scorer
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import Floats, grouped, weights
from specwatch.drift.version import Version
from specwatch.finding import BaselineSegment
from specwatch.methods import fuller_name, same_version
from specwatch.segment import Segment, Trait

_HANDFUL = 25
_MOST_TO_FIT = 20_000
_LEAST_WITH_FEATURES = 25
_LEAST_TO_JOIN = 20
"""Independent requests from which a new trait is learned."""


def make_baseline(
    reference: Sequence[Sample], now: float, *, pinned: bool, kinds: Sequence[Kind] = ()
) -> Baseline:
    """Learn from the requests that the prevailing version served. Any `kinds` given are kept."""
    version = Version(*map(_prevailing, zip(*(s.version for s in reference), strict=True)))
    served = [s for s in reference if not s.version.changes_from(version)] or reference
    k = median_low(sample.k for sample in served)
    samples = [sample for sample in without_late_loops(served) if sample.k >= k] or list(served)
    samples = samples[:: 1 + len(samples) // _MOST_TO_FIT]
    prompts = Counter(sample.prompt for sample in samples if sample.prompt is not None)
    few_prompts = (
        sum(n for _, n in prompts.most_common(_HANDFUL)) > 0.8 * len(samples) > 2 * _HANDFUL
    )
    if few_prompts:
        for sample in samples:
            sample.prompt = sample.conversation = None
    plain, segments, expected = fit_model(samples, k, None, [])
    with_features = None
    if featured := _with_usual_features(samples):
        with_features, finer_segments, finer = _fit_with_features(featured, k, list(kinds))
        if len(featured) > len(samples) / 2:
            samples, segments, expected = featured, finer_segments, finer
    alphas, worth = np.array([s.alpha_at(k) for s in samples]), weights(samples)
    outputs = OutputNorms()
    outputs.learn(zip(segments, samples, strict=True))
    return Baseline(
        created_at=now,
        pinned=pinned,
        requests=len(served),
        version=version,
        k=k,
        alpha=float(alphas.mean()),
        low_alpha=float(np.quantile(expected, 0.1)),
        deviation=max(LEAST_DEVIATION, sqrt(np.average(np.square(alphas - expected), 0, worth))),
        workload_alphas=workload_alphas(segments, expected, plain),
        looping=fmean([said for said in map(is_loop, samples) if said is not None] or [0]),
        outputs=outputs,
        few_prompts=few_prompts,
        featureless=any(s.features is None and not s.segment.workload for s in served),
        plain=plain,
        with_features=with_features,
        segments=_describe(segments, alphas),
    )


def grow(
    scorer: Scorer, strangers: Sequence[Sample], *, new_kinds: bool
) -> tuple[Scorer, list[Sample]]:
    """Learn the traits, and maybe the kinds, that enough of these unfamiliar requests share.

    What the baseline expects of familiar requests stays as it is. Returns the scorer to go on
    with, and the requests that are still unfamiliar.
    """
    baseline, left, joined = scorer.baseline, list[Sample](), list[Sample]()
    by_model = grouped((model, s) for s in strangers if (model := scorer.predictor_for(s)))
    for predictor, own in by_model.items():
        grown = predictor
        if new_kinds and _add_kinds(grown, own):
            grown = Predictor(grown.model)
        while _add_trait(grown, own, baseline.k):
            grown = Predictor(grown.model)
        for sample in own:
            _, cell, distance = grown.predict(sample)
            (left if cell.strange or distance > 1 else joined).append(sample)
        if grown is not predictor:  # a new scorer is slow until it has filled its tables
            scorer = Scorer(baseline)
    baseline.requests += len(strangers) - len(left)
    baseline.segments = _with_new_segments(scorer, joined)
    return scorer, left


def _prevailing(names: Sequence[str | None]) -> str | None:
    """Of those that served a fair share, the earliest: a newcomer has to be compared with it."""
    known = [name for name in names if name is not None]
    early, counts = Counter(known[: len(known) // 4]), Counter(known)
    fair = (name for name, count in counts.items() if count >= len(known) / 4)
    chosen = max(fair, key=early.__getitem__, default=None)
    for name, _ in counts.most_common():
        chosen = fuller_name(chosen, name) if same_version(chosen, name) else chosen
    return chosen


def _with_usual_features(samples: Sequence[Sample]) -> list[Sample]:
    forms = [s.features and (s.features.kind, len(s.features.vector)) for s in samples]
    for usual, count in Counter(form for form in forms if form and form[1]).most_common(1):
        if count >= _LEAST_WITH_FEATURES:
            return [s for s, form in zip(samples, forms, strict=True) if form == usual]
    return []


def _fit_with_features(
    samples: Sequence[Sample], k: int, kinds: list[Kind]
) -> tuple[Model, list[Segment], Floats]:
    features = [sample.features for sample in samples if sample.features]
    if not kinds or len(kinds[0].centre) != len(features[0].vector):
        kinds = find_kinds(samples, features[0].kind)
    return fit_model(samples, k, features[0].kind, kinds)


def workload_alphas(
    segments: Sequence[Segment], expected: Floats, plain: Model
) -> dict[str, float]:
    members = grouped(zip([s.workload or "" for s in segments], expected.tolist(), strict=True))
    known = plain.effects.get("workload", {})
    return {workload: fmean(own) for workload, own in members.items() if workload in known}


def _describe(segments: Sequence[Segment], alphas: Floats) -> tuple[BaselineSegment, ...]:
    members = grouped(zip(map(str, segments), alphas.tolist(), strict=True))
    described = [
        BaselineSegment(
            segment=name, requests=len(own), alpha=fmean(own), deviation=float(np.std(own))
        )
        for name, own in members.items()
        if len(own) >= LEAST_REQUESTS
    ]
    return largest_first(described)


def largest_first(segments: Iterable[BaselineSegment]) -> tuple[BaselineSegment, ...]:
    return tuple(sorted(segments, key=lambda segment: -segment.requests))[:MAX_SEGMENTS]


def _with_new_segments(scorer: Scorer, samples: Sequence[Sample]) -> tuple[BaselineSegment, ...]:
    old = {segment.segment for segment in scorer.baseline.segments}
    rows = [row for s in samples if (row := scorer.score(s, 0)) and row.strange is None]
    new = _describe([row.segment for row in rows], np.array([row.alpha for row in rows]))
    both = (*scorer.baseline.segments, *(segment for segment in new if segment.segment not in old))
    return largest_first(both)


def _add_kinds(predictor: Predictor, samples: Sequence[Sample]) -> bool:
    model = predictor.model
    novel = [sample for sample in samples if predictor.predict(sample)[2] > 1]
    most = int(weights(novel).sum()) // (2 * _LEAST_TO_JOIN) if novel else 0
    known = len(model.kinds)
    if model.feature_kind and most:
        model.kinds += find_kinds(novel, model.feature_kind, known, most)
    return len(model.kinds) > known


def _add_trait(predictor: Predictor, samples: Sequence[Sample], k: int) -> bool:
    """Give the most frequent unknown trait the mean error of its requests as its effect."""
    model = predictor.model
    members: dict[Trait, list[tuple[Sample, float]]] = defaultdict(list)
    for sample in samples:
        expected, cell, distance = predictor.predict(sample)
        trait = cell.strange
        if trait and distance <= 1 and len(model.effects.get(trait.axis, ())) < MAX_VALUES:
            members[trait].append((sample, sample.alpha_at(k) - expected))
    for trait, own in sorted(members.items(), key=lambda item: -len(item[1])):
        worth = weights([sample for sample, _ in own])
        if worth.sum() >= _LEAST_TO_JOIN:
            error = np.average([error for _, error in own], weights=worth)
            effect = Effect(float(worth.sum()), float(error))
            model.effects.setdefault(trait.axis, {})[trait.value] = effect
            return True
    return False
