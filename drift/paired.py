"""Paired statistics of probes: the same greedy prompts, before and after.

Each prompt is compared with itself, so traffic plays no part. The test is the exact sign-flip
test on the differences of alpha. It assumes only that, with nothing wrong, a prompt is as likely
to gain as to lose; and a few outputs that rounding has sent another way can never satisfy it,
because n differences give a p-value of 2**-n at best.

Greedy output belongs to the target alone. So if acceptance fell and the outputs changed, the
target moved, and if they did not change, the draft did.

>>> before = [Reading(alpha=0.9, fingerprints=(f"{n}",)) for n in range(16)]
>>> after = [Reading(alpha=0.6, fingerprints=(f"{n}",)) for n in range(16)]
>>> paired = compare_pairs(list(zip(before, after)), k=3)
>>> paired.p_fell == 2**-16, paired.outputs_changed
(True, False)
"""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, median, stdev

import msgspec

from specwatch.finding import Estimate
from specwatch.record import Record
from specwatch.strata import Z_95, length_change_ratio, request_alpha

MIN_PAIRS = 12
DEAD_ALPHA = 0.03
_CHANGED_OUTPUTS_SHARE = 9 / 16
"""Rounding and batch size change up to a tenth of the outputs, and other weights most."""
_LOOPING, _NOT_LOOPING = 0.95, 0.9
_GRID = 100


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    """What one prompt gave, once or typically."""

    alpha: float
    fingerprints: tuple[str, ...] = ()
    repetition: float | None = None


class Paired(msgspec.Struct, frozen=True, kw_only=True):
    pairs: int
    alpha_before: float
    alpha_after: float
    like_for_like: Estimate
    length_change_ratio: Estimate
    p_fell: float
    """The chance of so large a fall if nothing had changed."""
    outputs_compared: int
    outputs_differing: int
    degenerate: bool
    """The outputs now repeat one phrase, and did not before."""

    @property
    def outputs_changed(self) -> bool | None:
        if self.outputs_compared < MIN_PAIRS:
            return None
        return self.outputs_differing >= _CHANGED_OUTPUTS_SHARE * self.outputs_compared

    def on_outputs(self) -> str:
        """A sentence that says what moved."""
        count = f"{self.outputs_differing} of {self.outputs_compared} probe outputs changed"
        if self.outputs_changed is None:
            return "Too few probe outputs are known to say whether the target or the draft moved."
        if self.outputs_changed:
            return f"{count}, so the target moved."
        return f"{count}, so the target is the same and the draft moved."


def reading_of(record: Record) -> Reading | None:
    """None for a probe whose acceptance is unknown."""
    alpha = request_alpha(record)
    if alpha is None or record.probe is None:
        return None
    fingerprints = (record.probe.fingerprint,) if record.probe.fingerprint else ()
    return Reading(alpha=alpha, fingerprints=fingerprints, repetition=record.repetition)


def depth_of(record: Record) -> int:
    """The draft tokens that a step of this request had, on average."""
    totals = record.tally()
    if totals and totals.steps:
        return max(1, round(totals.drafted / totals.steps))
    return record.k or 1


def compare_pairs(pairs: Sequence[tuple[Reading, Reading]], k: int) -> Paired | None:
    """Each pair is (before, after). None if there are too few."""
    if len(pairs) < MIN_PAIRS:
        return None
    differences = [after.alpha - before.alpha for before, after in pairs]
    freedom, change = len(pairs) - 1, fmean(differences)
    reach = (Z_95 + 2.4 / freedom + 3 / freedom**2) * stdev(differences) / sqrt(len(pairs))
    like_for_like = Estimate(change, change - reach, change + reach)
    alpha_before = fmean(before.alpha for before, _ in pairs)
    outputs = [
        set(before.fingerprints).isdisjoint(after.fingerprints)
        for before, after in pairs
        if before.fingerprints and after.fingerprints
    ]
    looped_before, loops_now = (_typical_repetition(side) for side in zip(*pairs, strict=True))
    return Paired(
        pairs=len(pairs),
        alpha_before=alpha_before,
        alpha_after=alpha_before + change,
        like_for_like=like_for_like,
        length_change_ratio=length_change_ratio(alpha_before, like_for_like, k),
        p_fell=sign_flip_p(differences),
        outputs_compared=len(outputs),
        outputs_differing=sum(outputs),
        degenerate=loops_now >= _LOOPING and looped_before < _NOT_LOOPING,
    )


def sign_flip_p(differences: Sequence[float]) -> float:
    """The chance that the gains add up to so little, if each difference had a random sign.

    >>> sign_flip_p([-0.3, -0.2, 0.0, 0.1])
    0.25
    """
    import numpy as np  # it takes a fifth of a second, and most detectors never see a probe

    steps = [round(difference * _GRID) for difference in differences]
    chances = np.zeros(sum(step for step in steps if step > 0) + 1)
    chances[0] = 1.0
    for size in map(abs, filter(None, steps)):
        chances[size:] += chances[: max(0, len(chances) - size)].copy()
        chances /= 2
    return float(chances.sum())


def _typical_repetition(readings: Sequence[Reading]) -> float:
    return median([r.repetition for r in readings if r.repetition is not None] or [0.0])
