"""Hold one request against the baseline: what alpha was to be expected, and how far it fell short.

Its *score* is that shortfall in standard deviations, clipped, centred and scaled. Healthy traffic
has a mean of 0 and a deviation of 1, and a stale head gives a mean of about 0.7.

A request is *familiar* if the baseline knows each of its traits, and its prompt lies within a
known kind; about 3% never are. Only familiar requests can speak for a page. The others are held
against the alpha that a tenth of the baseline's traffic falls short of.

A target decides where its outputs end, so until a new one has proved healthy, their lengths excuse
only so much. Clients that shorten outputs just as it starts can therefore page, unless the records
have the finish reason `length` or the old version's outputs got shorter too.
"""

from collections.abc import Iterable
from math import log2, sqrt
from operator import mul

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.model import CONDITIONS, Baseline, Model, ScoreScale, Typical
from specwatch.drift.baseline.placing import Placer
from specwatch.drift.draft_faults import has_cliff
from specwatch.drift.sample import Sample
from specwatch.features import Features
from specwatch.segment import Segment, Trait, output_band, traits_of

CLIP = (-1.0, 2.0)
"""In standard deviations. A high alpha counts for less than a low one, so that the test for a fall
can bet more without losing all."""
CLIPPED_DEVIATION = 0.84
"""Of a normal variable that is cut off so. Scores are divided by it, to have a deviation of 1."""
_DOUBT = 0.2
"""Allowed for where the baseline is rough, or a request's alpha cannot be cut to its k."""
_MOST_FOR_LENGTH = 0.1
"""The alpha that a new target is excused for the length of its own outputs."""
_NEAR_DOUBLINGS = 1.0
"""An output that is known to have stopped by itself is familiar this near to the usual length."""
_FEW_TOKENS = 16
"""The alpha of so few steps is biased, and only a baseline that has seen such outputs knows how."""
_MOST_CELLS = 8192
_NO_SPREAD = ScoreScale()


class Scored(msgspec.Struct, array_like=True, gc=False):
    number: int
    sample: Sample
    segment: Segment
    """The sample's, with its kind."""
    strange: Trait | None
    """What makes it unfamiliar. Then `score` is the shortfall from the baseline's low alpha."""
    alpha: float
    expected: float
    deviation: float
    score: float
    """How far alpha fell short, in deviations."""
    scarcest: Trait
    """The trait that the baseline knows least, and from how many requests."""
    support: float
    harder: float = 0.0
    """How much less than its workload's usual alpha is expected of it, in deviations."""
    novelty: float = 0.0
    """How much further than usual it lies from the centre of its kind, in deviations."""
    longer: float = 0.0
    """How much longer than usual its output is, in deviations."""
    kind_share: float = 1.0
    """Of the baseline's requests."""
    doubt: float = 0.0
    """A score that may be an artefact of the comparison."""
    own_length: bool = False
    """Whether `longer` is a new target's doing, and so no sign of other traffic."""


NO_BASELINE = Trait("kind", "")
"""As `strange`, it marks a request that no baseline applies to."""


def unscored(sample: Sample, number: int) -> Scored:
    alpha = sample.alpha
    return Scored(number, sample, sample.segment, NO_BASELINE, alpha, alpha, 1, 0, NO_BASELINE, 1)


class _Cell(msgspec.Struct, gc=False):
    """All that a model says of a segment."""

    segment: Segment
    strange: Trait | None
    effect: float
    spread: ScoreScale
    scarcest: Trait
    support: float
    kind_share: float
    usual_distance: tuple[float, float]


def conditions_of(sample: Sample, typical: Typical) -> tuple[float, ...]:
    """Scaled like the levels of features, since one ridge penalty covers them all."""
    repetition = typical.repetition if sample.repetition is None else sample.repetition
    return (
        2 * log2(sample.output_tokens or typical.output_tokens),
        2 * log2(sample.prompt_tokens or typical.prompt_tokens),
        16 * repetition,
        16 * sqrt(repetition),
        16 * repetition if sample.segment.temperature == 0 else 0.0,
        4.0 if sample.finish_reason == "length" else 0.0,
    )


def interactions_of(segment: Segment) -> tuple[str, ...]:
    """Temperature and the length of an output matter more for some traffic than for other."""
    group = segment.workload or segment.kind
    return f"T {segment.temperature} {group}", f"out {segment.output_band} {group}"


def spread_group(segment: Segment) -> str:
    return f"{segment.temperature == 0:d} {segment.kind} {segment.workload}"


class Predictor:
    """A model, made quick for one request at a time."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._cells: dict[tuple[Segment, int], _Cell] = {}
        self.dimensions = size = len(model.kinds[0].centre) if model.kinds else 0
        self._requests = sum(effect.requests for effect in model.effects.get("kind", {}).values())
        self._placer = Placer(model) if size else None
        self._output_slopes, self._slopes = (
            model.slopes[size:-CONDITIONS],
            model.slopes[-CONDITIONS:],
        )
        self._typical_output = sum(map(mul, model.typical.output, self._output_slopes))

    def reads(self, features: Features | None) -> bool:
        """Whether they are of the sort that the model was fitted to."""
        if features is None or features.kind != self.model.feature_kind:
            return False
        return len(features.vector) == self.dimensions

    def expect(self, coming: Iterable[Features | None]) -> None:
        if self._placer:
            self._placer.expect([each.vector for each in coming if each and self.reads(each)])

    def predict(self, sample: Sample) -> tuple[float, _Cell, float]:
        """The expected alpha, the request's cell, and its distance from its kind."""
        model, features = self.model, sample.features
        expected = sum(map(mul, conditions_of(sample, model.typical), self._slopes))
        if self._placer and features is not None:
            kind, distance, effect = self._placer.place(features.vector)
            output = features.output
            if output and len(output) == len(self._output_slopes):
                expected += effect + sum(map(mul, output, self._output_slopes))
            else:
                expected += effect + self._typical_output
        else:
            kind, distance = -1, 0.0
        cell = self._cells.get((sample.segment, kind)) or self._cell(sample.segment, kind)
        expected += model.intercept + cell.effect
        return 0.0 if expected < 0 else 1.0 if expected > 1 else expected, cell, distance

    def _cell(self, unsorted: Segment, kind: int) -> _Cell:
        model = self.model
        segment = unsorted._replace(kind=model.kinds[kind].name) if model.kinds else unsorted
        effects = {t: model.effects.get(t.axis, {}).get(t.value) for t in traits_of(segment)}
        known = {trait: effect for trait, effect in effects.items() if effect is not None}
        support, scarcest = min(
            ((effect.requests, trait) for trait, effect in known.items()),
            default=(1.0, traits_of(segment)[0]),
        )
        joint = sum(model.interactions.get(name, 0.0) for name in interactions_of(segment))
        own = known.get(Trait("kind", segment.kind or ""))
        if len(self._cells) >= _MOST_CELLS:
            self._cells.clear()
        cell = self._cells[unsorted, kind] = _Cell(
            segment=segment,
            strange=next((trait for trait in effects if trait not in known), None),
            effect=sum(effect.alpha for effect in known.values()) + joint,
            spread=model.spreads.get(spread_group(segment), _NO_SPREAD),
            scarcest=scarcest,
            support=support,
            kind_share=own.requests / self._requests if own else 1.0,
            usual_distance=model.kinds[kind].usual if model.kinds else (0.0, 1.0),
        )
        return cell


class Scorer:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._plain = Predictor(baseline.plain)
        self._with_features = Predictor(baseline.with_features) if baseline.with_features else None
        featured = (baseline.with_features or baseline.plain).effects.get("workload", {})
        self._plain_only = baseline.plain.effects.get("workload", {}).keys() - featured.keys()

    def expect(self, coming: Iterable[Features | None]) -> None:
        """The features of the next requests. It changes no score, and makes them cheaper."""
        if self._with_features:
            self._with_features.expect(coming)

    def predictor_for(self, sample: Sample) -> Predictor | None:
        """None for a request with neither a label nor the sort of features that were learned."""
        finer, features = self._with_features, sample.features
        if finer is None:
            return self._plain
        if finer.reads(features):
            return self._plain if sample.segment.workload in self._plain_only else finer
        bare = features is None and self.baseline.featureless
        return self._plain if bare or sample.segment.workload else None

    def score(self, sample: Sample, number: int, *, new_target: bool = False) -> Scored | None:
        """A `new_target` answers for the length of each output that no limit cut off."""
        predictor, baseline = self.predictor_for(sample), self.baseline
        if predictor is None:
            return None
        expected, cell, distance = predictor.predict(sample)
        usual = baseline.workload_alphas.get(sample.segment.workload or "", baseline.alpha)
        strange, alpha = cell.strange, sample.alpha_at(baseline.k)
        usual_output, doublings, longer = cell.spread.output, 0.0, 0.0
        by_itself, tokens = False, sample.output_tokens
        if usual_output is not None and tokens:
            doublings = log2(tokens) - usual_output[0]
            longer, by_itself = doublings / usual_output[1], sample.finish_reason != "length"
        # Were every unknown length strange, a target could hide a fall by answering more briefly.
        if by_itself and strange and strange.axis == "output" and (tokens or 0) > _FEW_TOKENS:
            is_near = sample.finish_reason is not None and abs(doublings) <= _NEAR_DOUBLINGS
            strange = None if new_target or is_near else strange
        if distance > 1 and (strange is None or strange.axis not in ("workload", "adapter")):
            strange = Trait("near_kind", cell.segment.kind or "")
        if strange is not None:
            row = Scored(
                number, sample, cell.segment, None, alpha, expected, 1, 0, cell.scarcest, 1,
            )  # fmt: skip
            row = self.as_stranger(row, strange)
            row.longer = longer if strange.axis == "output" else 0.0
            return row
        model, harder, doubt = predictor.model, usual - expected, _DOUBT * baseline.rough
        if own_length := new_target and by_itself:
            as_usual = predictor.predict(_with_output(sample, (tokens or 0) / 2**doublings))[0]
            # What its own length takes off says little of whether the traffic is harder.
            harder = usual - max(expected, as_usual - baseline.deviation / 4)
            expected = max(expected, as_usual - _MOST_FOR_LENGTH)
        if sample.k != baseline.k:
            if sample.k <= len(model.depths):
                intercept, slope = model.depths[sample.k - 1].alpha
                expected = min(1.0, max(0.0, intercept + slope * expected))
            if sample.k < baseline.k or not sample.passed:
                doubt = _DOUBT
        deviation = cell.spread.scale * sqrt(model.variance[0] + model.variance[1] / sample.steps)
        score = _score((expected - alpha) / deviation) - cell.spread.offset
        novelty = (distance - cell.usual_distance[0]) / cell.usual_distance[1]
        return Scored(
            number, sample, cell.segment, None, alpha, expected, deviation, score,
            cell.scarcest, cell.support, harder / baseline.deviation, novelty, longer,
            cell.kind_share, doubt, own_length,
        )  # fmt: skip

    def as_stranger(self, row: Scored, trait: Trait) -> Scored:
        """Held against the usual traffic, since the baseline does not know its like."""
        baseline = self.baseline
        usual = baseline.workload_alphas.get(row.segment.workload or "", baseline.alpha)
        usual = baseline.alpha if trait.axis == "workload" else usual
        score = _score((min(usual, baseline.low_alpha) - row.alpha) / baseline.deviation)
        if has_cliff(row.sample.reached, row.sample.passed):  # however well its first position does
            score = _score(CLIP[1])
        return Scored(
            row.number, row.sample, row.segment, trait, row.alpha, usual, baseline.deviation, score,
            row.scarcest, baseline.requests or 1,
        )  # fmt: skip


def _with_output(sample: Sample, tokens: float) -> Sample:
    segment = sample.segment._replace(output_band=output_band(round(tokens)))
    return replace(sample, segment=segment, output_tokens=round(tokens))


def _score(shortfall: float) -> float:
    low, high = CLIP
    return (high if shortfall > high else low if shortfall < low else shortfall) / CLIPPED_DEVIATION
