"""Compare two sets of requests like for like, without a baseline and without labels.

Both sets are sorted together into kinds of prompt, and only kinds that both have are compared.
What still differs within a kind is taken out by regression: the difference is that between the
residuals of the outcome and of the side (Robinson, 1988). Only what a client chose is a covariate.
An output's length or repetition is not, since a new target changes those.

Conversations and repeats of a prompt are clusters, and the error is that of their sums (Liang and
Zeger, 1986). Features are coarse, so where the two sets' traffic visibly differs, it is taken to
differ in unseen ways as well, and the interval is widened. Such traffic seldom passes a canary.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import log2, sqrt
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from specwatch.drift.baseline.prompt_clusters import find_kinds, nearest
from specwatch.drift.sample import Sample, sample_of
from specwatch.drift.stats.dependence import (
    TURN_CORRELATION,
    Floats,
    Numbers,
    check_conversation,
    numbered,
    variance_inflation,
)
from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.segment import options_of

LEAST_CLUSTERS = 8
"""On each side. Fewer say nothing of how that side's requests scatter."""
_KINDS, _PROMPTS_A_KIND, _PROMPTS_FOR_KINDS = 24, 40, 2000
_PENALTY_REQUESTS = 10
_LOAD_BANDS_A_DOUBLING = 3
_CHANCE_DEVIATIONS = (3, 8)
"""A separation counts from the first, and fully at the second. Requests share passages and
templates that no hash shows, so equal traffic reaches 5."""
_MOST_ODDS = 3
"""A request is left out if it looks this many times likelier on one side than requests do."""
_UNSEEN_DIFFERENCE = 1.0
"""In deviations of the outcome, between sets that features tell apart without fail. Of the mixes
in `benchmarks.gate`, hard prompts among ordinary ones need the most, about 0.85."""


class Difference(NamedTuple):
    """The second set's mean less the first's, among like requests."""

    change: Estimate
    before: float
    """The first set's mean among those requests."""
    p_rose: float
    p_fell: float
    matched_before: int
    matched_after: int
    traffic_differs: bool
    """In more than its labels. The interval and the p-values allow for that."""


class Matched:
    """Two sets of requests, each in order of time. Those without a verify step are left out."""

    def __init__(self, before: Sequence[Record], after: Sequence[Record]) -> None:
        sides = [[(r, s) for r in side if (s := sample_of(r))] for side in (before, after)]
        form = _shared_form(*([sample for _, sample in side] for side in sides))
        known = [
            [(r, s) for r, s in side if r.workload or (form and _form(s) == form)] for side in sides
        ]
        self.controlled = all(2 * len(a) > len(b) for a, b in zip(known, sides, strict=True))
        """False where most requests have neither a label nor features to tell their kind."""
        first, second = known if self.controlled else sides
        self.records = [record for record, _ in first + second]
        self.samples = [sample for _, sample in first + second]
        self.is_after = np.arange(len(self.records)) >= len(first)
        self.clusters = _clusters(self.samples, len(first))
        kinds, vectors = _kinds(self.samples, form)
        segments = [sample.segment for sample in self.samples]
        self._labels = numbered((s.workload, s.adapter, options_of(s)) for s in segments)
        self._cells = numbered(zip(self._labels.tolist(), kinds.tolist(), strict=True))
        conditions = np.array([_conditions(record) for record in self.records]).reshape(-1, 5)
        self._covariates = np.hstack([vectors, conditions])

    def difference(
        self,
        outcomes: Iterable[float | None],
        *,
        loads: Sequence[int] | None = None,
        clusters: Numbers | None = None,
    ) -> Difference | None:
        """There is an outcome for each of `records`. None if the sets share too little.

        With `loads`, requests are alike only at about the same one.
        """
        values = np.array(list(outcomes), dtype=float)
        labels, cells, covariates = self._labels, self._cells, self._covariates
        if loads is not None:
            doublings = np.log2(np.maximum(1, loads))
            bands = np.floor(_LOAD_BANDS_A_DOUBLING * doublings).tolist()
            labels, cells = (numbered(zip(n.tolist(), bands, strict=True)) for n in (labels, cells))
        clusters = self.clusters if clusters is None else clusters
        rows = _Rows(values, self.is_after, labels, cells, clusters, covariates)
        everyone = rows.where(~np.isnan(values))
        shared = everyone.in_shared_cells()
        if not shared.are_enough():
            return None
        alike = shared.where(shared.could_be_either()).in_shared_cells()
        if not alike.are_enough():
            return None
        return alike.difference(_UNSEEN_DIFFERENCE * sqrt(everyone.separation()))


class _Rows(NamedTuple):
    values: Floats
    is_after: NDArray[np.bool_]
    labels: Numbers
    cells: Numbers
    """Requests with the same labels and of the same kind."""
    clusters: Numbers
    covariates: Floats

    def where(self, kept: NDArray[np.bool_]) -> "_Rows":
        columns: list[Any] = [column[kept] for column in self]
        return _Rows(*columns)

    def in_shared_cells(self) -> "_Rows":
        shared = np.intersect1d(self.cells[self.is_after], self.cells[~self.is_after])
        return self.where(np.isin(self.cells, shared))

    def are_enough(self) -> bool:
        return self.fewest_clusters() >= LEAST_CLUSTERS

    def fewest_clusters(self) -> int:
        return min(len(np.unique(self.clusters[side])) for side in (self.is_after, ~self.is_after))

    def weights(self) -> Floats:
        on_side = 2 * self.clusters + self.is_after
        worth: Floats = 1 / (1 + TURN_CORRELATION * (np.bincount(on_side)[on_side] - 1))
        return worth

    def residuals(self) -> tuple[Floats, Floats, float]:
        """Of the side and of the outcome, and the number of parameters that were fitted."""
        weights = self.weights()
        columns = np.column_stack([self.is_after, self.values, self.covariates])
        names, cells = np.unique(self.cells, return_inverse=True)
        sums = np.zeros((len(names), columns.shape[1]))
        np.add.at(sums, cells, columns * weights[:, None])
        columns -= (sums / np.bincount(cells, weights)[:, None])[cells]
        targets, design = columns[:, :2], columns[:, 2:]
        gram = (design.T * weights) @ design
        ridge = np.diag(_PENALTY_REQUESTS * gram.diagonal() / weights.sum() + 1e-9)
        inverse = np.linalg.inv(gram + ridge)
        left = targets - design @ (inverse @ ((design.T * weights) @ targets))
        return left[:, 0], left[:, 1], len(names) + float((inverse * gram).sum())

    def could_be_either(self) -> NDArray[np.bool_]:
        if not self.separation():
            return np.ones(len(self.values), dtype=bool)
        chance = np.clip(self.is_after - self.residuals()[0], 1e-3, 1 - 1e-3)
        share = np.average(self.is_after, weights=self.weights())
        odds = chance / (1 - chance) * (1 - share) / share
        return np.asarray((odds < _MOST_ODDS) & (odds > 1 / _MOST_ODDS))

    def separation(self) -> float:
        """The share of a request's side that its features give away, beyond labels and chance."""
        weights, (side, _, parameters) = self.weights(), self.residuals()
        names, labels = np.unique(self.labels, return_inverse=True)
        shares = np.bincount(labels, weights * self.is_after) / np.bincount(labels, weights)
        explained = 1 - weights @ np.square(side) / (weights @ (shares * (1 - shares))[labels])
        extra = max(1.0, parameters - len(names))
        by_chance = extra / weights.sum()
        deviations = (explained / by_chance - 1) / sqrt(2 / extra)
        belief = np.interp(deviations, _CHANCE_DEVIATIONS, (0, 1))
        return float(belief * (explained - by_chance) / (1 - by_chance)) if belief else 0.0

    def difference(self, unseen_deviations: float) -> Difference | None:
        from scipy.special import stdtr, stdtrit

        weights, (side, outcome, parameters) = self.weights(), self.residuals()
        information, freedom = float(weights @ np.square(side)), len(side) - parameters - 1
        if freedom < LEAST_CLUSTERS or information < 1:
            return None
        change = float(weights @ (side * outcome)) / information
        errors = outcome - change * side
        terms = weights * side * errors
        # Without hashes there are no clusters, and conversations show only as serial correlation.
        serial = sum(
            float(terms[own] @ terms[own]) * variance_inflation(terms[own], np.ones(own.sum()))
            for own in (self.is_after, ~self.is_after)
        )
        clustered = float(np.square(np.bincount(self.clusters, terms)).sum())
        # A side whose few requests happen to be alike is no surer than the other.
        pooled = float(np.square(weights * side).sum() * np.square(errors).mean())
        error = sqrt(max(serial, clustered, pooled) * len(side) / freedom) / information + 1e-9
        unseen = unseen_deviations * float(self.values.std())
        degrees = self.fewest_clusters() - 1
        reach = float(stdtrit(degrees, 0.975)) * error + unseen
        first = ~self.is_after
        return Difference(
            change=Estimate(change, change - reach, change + reach),
            before=float(np.average(self.values[first], weights=weights[first])),
            p_rose=float(stdtr(degrees, (unseen - change) / error)),
            p_fell=float(stdtr(degrees, (unseen + change) / error)),
            matched_before=int(first.sum()),
            matched_after=int(self.is_after.sum()),
            traffic_differs=unseen_deviations > 0,
        )


def _form(sample: Sample) -> tuple[str, int] | None:
    features = sample.features
    return (features.kind, len(features.vector)) if features and features.vector else None


def _shared_form(before: list[Sample], after: list[Sample]) -> tuple[str, int] | None:
    """Features of text say nothing of features of tokens."""
    shared = Counter(map(_form, before)) & Counter(map(_form, after))
    return next((form for form, _ in shared.most_common() if form), None)


def _clusters(samples: Sequence[Sample], first_after: int) -> Numbers:
    names: list[Hashable] = []
    of_prompt: dict[Hashable, Hashable] = {}
    longest: dict[str, int] = {}
    for number, sample in enumerate(samples):
        if number == first_after:
            longest.clear()
        check_conversation(sample, longest)
        prompt: Hashable = sample.prompt or (number,)
        if sample.features and sample.features.vector and not sample.features.prompt_hash:
            prompt = sample.features.vector, sample.prompt_tokens
        names.append(of_prompt.setdefault(prompt, sample.conversation or prompt))
    return numbered(names)


def _kinds(samples: Sequence[Sample], form: tuple[str, int] | None) -> tuple[Numbers, Floats]:
    """Each request's kind and feature vector; -1 and zeros for one without features."""
    kinds, vectors = np.full(len(samples), -1), np.zeros((len(samples), form[1] if form else 0))
    if form is None:
        return kinds, vectors
    rows = [number for number, sample in enumerate(samples) if _form(sample) == form]
    featured = [samples[number] for number in rows]
    vectors[rows] = [sample.features.vector for sample in featured if sample.features]
    some = [replace(s, prompt=None) for s in featured[:: 1 + len(rows) // _PROMPTS_FOR_KINDS]]
    found = find_kinds(some, form[0], most=max(1, min(_KINDS, len(rows) // _PROMPTS_A_KIND)))
    kinds[rows] = nearest(vectors[rows], np.array([kind.centre for kind in found]))
    return kinds, vectors


def _conditions(record: Record) -> tuple[float, ...]:
    temperature, context = record.temperature, log2(1 + (record.prompt_tokens or 0))
    return temperature is None, temperature == 0, min(temperature or 0, 2), context, context**2
