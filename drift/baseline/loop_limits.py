"""How many outputs may loop: the bar for one request, and what must not be learned as usual.

A request's *bar* is far above the share of its like that looped in the baseline. Loops that are
there from the first request, in under a third of outputs, are taken as usual.
"""

from collections.abc import Sequence
from math import log
from statistics import fmean

import msgspec
import numpy as np

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import OutputNorm, group_of, is_loop, is_pure_loop
from specwatch.drift.baseline.scoring import NO_BASELINE, Scored
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import grouped
from specwatch.drift.stats.sequential import change_evidence

GROSS_SHARE = 1 / 3
"""The bar where nothing says what is usual."""
_TIMES_USUAL, _LEAST_BAR = 3, 0.05
_ALWAYS_LOOPED = 0.25
_FIRST_REQUESTS = 200
_SURE_ODDS = 1e6
_LEAST_IN_GROUP = 3


class LoopReading(msgspec.Struct, gc=False):
    looped: bool
    bar: float
    norm: OutputNorm | None
    """None where the baseline does not know the request's like."""
    is_blind: bool = False
    """No baseline applies to any request of its sort, familiar or not."""


def bar_over(usual: float) -> float:
    """Far above a usual share.

    >>> [round(bar_over(usual), 2) for usual in (0, 0.03, 0.5)]
    [0.05, 0.14, 0.75]
    """
    return min(_TIMES_USUAL * usual + _LEAST_BAR, (1 + usual) / 2, 0.9)


def norm_for(row: Scored, baseline: Baseline | None) -> OutputNorm | None:
    """A loop runs to its limit, so a length that is new to the baseline makes no stranger here."""
    is_known = row.strange is None or row.strange.axis == "output"
    return baseline.outputs.norm_of(row.segment) if baseline and is_known else None


def read(row: Scored, baseline: Baseline | None) -> LoopReading | None:
    """None for a request that says nothing of loops."""
    sample = row.sample
    if sample.ignore_eos or (looped := is_loop(sample)) is None:
        return None
    if (norm := norm_for(row, baseline)) and (usual := norm.share("looping")) is not None:
        return LoopReading(looped, bar_over(usual), norm)
    if baseline is not None and baseline.looping > _ALWAYS_LOOPED:
        return None
    is_blind = baseline is None or row.strange == NO_BASELINE or not baseline.outputs.is_usable
    return LoopReading(_is_gross(sample), GROSS_SHARE, None, is_blind)


def without_late_loops(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Leave out the loops from where they became far more frequent than at first."""
    places = [place for place, sample in enumerate(samples) if is_loop(sample) is not None]
    looped = np.array([is_loop(samples[place]) for place in places], dtype=float)
    if len(places) <= _FIRST_REQUESTS:
        return samples
    values = looped / bar_over(float(looped[:_FIRST_REQUESTS].mean())) - 1
    for end in range(2 * _FIRST_REQUESTS, len(values) + _FIRST_REQUESTS, _FIRST_REQUESTS):
        log_evidence, start = change_evidence(values[:end], np.ones(len(values[:end])), (0.1, 0.3))
        if log_evidence >= log(_SURE_ODDS):
            first = places[start]
            return [*samples[:first], *(s for s in samples[first:] if not is_loop(s))]
    return samples


def without_gross_loops(rows: Sequence[Scored]) -> list[Scored]:
    """New traffic has no usual share to be held against, so it must stay under the gross one."""
    by_group = grouped((group_of(row.segment), _is_gross(row.sample)) for row in rows)
    gross = {
        group
        for group, own in by_group.items()
        if sum(own) >= _LEAST_IN_GROUP and fmean(own) > GROSS_SHARE
    }
    return [row for row in rows if not (group_of(row.segment) in gross and is_loop(row.sample))]


def _is_gross(sample: Sample) -> bool:
    """Healthy small models often loop when they are greedy, but seldom on a few tokens."""
    is_sampled = bool(sample.segment.temperature)
    return bool(is_loop(sample)) and (is_sampled or is_pure_loop(sample))
