"""The mean score that healthy traffic like this could keep up. Only what lies beyond it counts.

The margin adds up the baseline's own error; a share of each way in which the traffic visibly
differs; and each request's `doubt`, as for a smaller k or unfamiliar prompts around its kind. That
unseen changes come with seen ones is an assumption, which is why a page needs grounds as well.

A shift of traffic, or of the outputs' lengths, widens the margin, and can hide a mild skew for as
long as it lasts. Without a new target, outputs under half as long as usual can hide any fall.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import sqrt
from statistics import fmean

import numpy as np

from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.stats.dependence import Floats, weights

FALL, RISE = 1, -1
_CLIPPED_RISE = 0.15
"""What the bets on a rise gain from ignoring how far the worst requests fall."""
HIDDEN_SHIFT = (0.6, 0.8, 0.7)
"""Traffic that is seen to change may also change unseen, in proportion (Altonji, Elder and Taber,
2005). This is the score allowed for each deviation by which requests are seen to be harder, further
out in their kinds, and longer or shorter. `benchmarks.drift.calibrate` checks that it suffices."""
_MOST_OWN_LENGTH = 0.75
"""In deviations. A new target's own lengths count up to this, since brief answers are somewhat
harder to draft. Without a bound, the more a target changed the less it could page."""


def baseline_error(rows: Sequence[Scored], worth: Floats) -> float:
    """The standard error of a mean score that more such requests would not average away.

    The baseline knows each trait from only so many requests, so narrow traffic has a larger one.
    It is estimated from pairs of requests, which is unbiased also for a short run.
    """
    sums: dict[object, float] = defaultdict(float)
    pairs = 0.0
    for row, weight in zip(rows, worth.tolist(), strict=True):
        pairs += 2 * weight * sums[row.scarcest] / row.support
        sums[row.scarcest] += weight
    all_pairs = float(worth.sum() ** 2 - worth @ worth)
    return sqrt(pairs / all_pairs if all_pairs > 1e-9 else 1 / rows[0].support)


def margin(rows: Sequence[Scored], worth: Floats, direction: int, *, lean: bool = False) -> float:
    """A `lean` one is for a single replica, whose runs are short and whose shift must be large."""
    signs = [
        (direction * row.harder, row.novelty, row.longer, row.longer * row.own_length, row.doubt)
        for row in rows
    ]
    harder, novelty, longer, own, doubt = np.average(signs, axis=0, weights=worth)
    if direction == FALL:
        longer += np.clip(own, -_MOST_OWN_LENGTH, _MOST_OWN_LENGTH) - own
    # The weights play swollen kinds down, but those are the best sign of what else has changed.
    harder = max(harder, fmean([sign[0] for sign in signs]))
    errors, chance = (1, 2 / sqrt(worth.sum())) if lean else (2, 1 / sqrt(worth.sum()))
    seen = np.maximum(0, np.array([harder, novelty, abs(longer)]) - chance)
    doubt += _CLIPPED_RISE * (direction == RISE)
    return float(errors * baseline_error(rows, worth) + seen @ HIDDEN_SHIFT + doubt)


def worth_of(rows: Sequence[Scored], repeats: float = 1.0) -> Floats:
    """Each request's weight. A kind that has swollen has new traffic in it, and counts for less."""
    worth = weights([row.sample for row in rows], repeats)
    totals: dict[str | None, float] = defaultdict(float)
    for row, weight in zip(rows, worth.tolist(), strict=True):
        totals[row.segment.kind] += weight
    usual = worth.sum() * np.array([row.kind_share for row in rows])
    allowed = usual + 2 * np.sqrt(usual) + 1  # what chance alone gives a count
    kept: Floats = np.minimum(1, allowed / [totals[row.segment.kind] for row in rows])
    return worth * kept
