"""Paired statistics of probes: the same greedy prompts, before and after.

Each prompt is compared with itself, so traffic plays no part, and the prompt is the unit. The test
is Wilcoxon's (1945) signed-rank test on the differences of alpha, with its exact distribution. It
assumes only that, with nothing wrong, each prompt is as likely to gain as to lose. A probe that
takes the same steps again differs by exactly 0 and drops out. So a few outputs that rounding has
sent another way never satisfy the test: n differences give a p-value of 2**-n at best.

The size of a change is in acceptance length. Where the output is the same, it is exactly the ratio
of the verify steps that this output took.

Greedy output belongs to the target alone. So if acceptance fell and the outputs changed, the
target moved, and if they did not change, the draft did.

>>> before = ProbeReading(alpha=0.7, k=3, steps=40, tokens=96, output="a", starts=("a",))
>>> after = ProbeReading(alpha=0.5, k=3, steps=50, tokens=98, output="a", starts=("a",))
>>> paired = compare_pairs([(before, after)] * 16, k=3)
>>> paired.p_fell == 2**-16, round(paired.length_change_ratio.value, 3), paired.outputs_changed
(True, -0.2, False)
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from math import expm1, log, sqrt
from statistics import fmean, stdev

import msgspec

from specwatch.acceptance import length_at
from specwatch.features import LOOPING_REPETITION
from specwatch.finding import Estimate
from specwatch.loops import is_looping
from specwatch.record import Record
from specwatch.strata import request_alpha

MIN_PAIRS = 12
"""Three quarters of the smallest file of prompts. Fewer are a round that broke off."""
_CHANGED_OUTPUTS_SHARE = 9 / 16
"""Rounding and batch size change the start of up to a tenth of outputs, and other weights most."""
_UNSEEN_CHANGE = 0.4
"""One time in twenty, n prompts miss a kind that makes up 3 / n. It may have changed this much."""


class ProbeReading(msgspec.Struct, frozen=True, kw_only=True):
    """What one prompt gave once."""

    alpha: float
    k: int
    steps: int | None = None
    tokens: int | None = None
    """What those steps yielded. The last may run up to k tokens past the output's end."""
    output: str | None = None
    """Equal for equal outputs."""
    starts: tuple[str, ...] = ()
    """The fingerprint of the output's start; in a reference, of every healthy output's."""
    repetition: float | None = None
    looping: bool = False

    @property
    def length(self) -> float:
        if self.tokens and self.steps:
            return self.tokens / self.steps
        return length_at(self.alpha, self.k)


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
    """From their start."""
    same_outputs: int = 0
    """Pairs with the same output to its end, whose steps were compared exactly."""
    more_steps: int = 0
    fewer_steps: int = 0
    began_looping: int = 0
    degenerate: bool
    """Most outputs now loop, and did not before."""

    @property
    def outputs_changed(self) -> bool | None:
        if self.outputs_compared < MIN_PAIRS:
            return None
        return self.outputs_differing >= _CHANGED_OUTPUTS_SHARE * self.outputs_compared

    def on_outputs(self) -> str:
        """What moved, in words."""
        count = f"{self.outputs_differing} of {self.outputs_compared} probe outputs changed"
        if self.outputs_changed is None:
            return "Too few probe outputs are known to say whether the target or the draft moved."
        if self.outputs_changed:
            return f"{count}, so the target moved."
        moved = f"{count}, so the target is the same and the draft moved."
        if not self.same_outputs:
            return moved
        return (
            f"{moved} Of {self.same_outputs} with the very same output, "
            f"{self.more_steps} took more verify steps and {self.fewer_steps} fewer."
        )


def reading_of(record: Record) -> ProbeReading | None:
    """None for a probe whose acceptance is unknown."""
    alpha, totals, probe = request_alpha(record), record.tally(), record.probe
    if alpha is None or totals is None or probe is None:
        return None
    return ProbeReading(
        alpha=alpha,
        k=depth_of(record),
        steps=totals.steps or None,
        tokens=totals.steps + totals.accepted if totals.steps else None,
        output=probe.output_hash,
        starts=(probe.fingerprint,) if probe.fingerprint else (),
        repetition=record.repetition,
        looping=bool(is_looping(record)),
    )


def depth_of(record: Record) -> int:
    """The draft tokens that the target verified in a step of this request, on average."""
    totals = record.tally()
    if totals and totals.steps:
        return max(1, round(totals.offered / totals.steps))
    return record.k or 1


def compare_pairs(
    pairs: Sequence[tuple[ProbeReading, ProbeReading]], k: int, prompts: Sequence[str] | None = None
) -> Paired | None:
    """Each pair is (before, after). None if there are too few.

    `k` turns alpha into acceptance length for pairs whose steps cannot be compared. Where
    several pairs come from one prompt, `prompts` names each pair's, and they count as one.
    """
    names = prompts or range(len(pairs))
    if len(set(names)) < MIN_PAIRS:
        return None
    differences = mean_by_prompt(names, [after.alpha - before.alpha for before, after in pairs])
    log_ratios = mean_by_prompt(names, [log(_length_ratio(*pair, k)) for pair in pairs])
    log_ratio = mean_with_interval(log_ratios)
    new_starts = [
        set(before.starts).isdisjoint(after.starts)
        for before, after in pairs
        if before.starts and after.starts
    ]
    exact = [_length_ratio(*pair, k) for pair in pairs if _same_output(*pair)]
    began_looping = sum(_began_looping(*pair) for pair in pairs)
    return Paired(
        pairs=len(pairs),
        alpha_before=fmean(before.alpha for before, _ in pairs),
        alpha_after=fmean(after.alpha for _, after in pairs),
        like_for_like=mean_with_interval(differences),
        length_change_ratio=Estimate(*map(expm1, msgspec.structs.astuple(log_ratio))),
        p_fell=signed_rank_p(differences),
        outputs_compared=len(new_starts),
        outputs_differing=sum(new_starts),
        same_outputs=len(exact),
        more_steps=sum(ratio < 1 for ratio in exact),
        fewer_steps=sum(ratio > 1 for ratio in exact),
        began_looping=began_looping,
        degenerate=2 * began_looping > len(pairs),
    )


def signed_rank_p(differences: Sequence[float]) -> float:
    """The chance that the gains' ranks add up to so little, if each difference had a random sign.

    SciPy's `wilcoxon` is exact only without ties, and the far tail is what decides a page.

    >>> signed_rank_p([-0.3, -0.2, 0.0, 0.1])
    0.25
    """
    import numpy as np  # it takes a fifth of a second, and most detectors never see a probe

    moved = [difference for difference in differences if difference]
    sizes = sorted(map(abs, moved))
    # Ties share their mean rank. Doubled, that is a whole number.
    ranks = [bisect_left(sizes, abs(d)) + bisect_right(sizes, abs(d)) + 1 for d in moved]
    gained = sum(rank for rank, difference in zip(ranks, moved, strict=True) if difference > 0)
    chances = np.zeros(gained + 1)  # of each sum up to that
    chances[0] = 1.0
    for rank in ranks:
        chances[rank:] += chances[: max(0, len(chances) - rank)].copy()
        chances /= 2
    return float(chances.sum())


def _began_looping(before: ProbeReading, after: ProbeReading) -> bool:
    """Or it looped before, as small models do, and now says less than half as much."""
    was, is_now = before.repetition or 0, after.repetition or 0
    if before.looping or was > LOOPING_REPETITION:
        return after.looping and 2 * (1 - is_now) < 1 - was
    return after.looping


def _same_output(before: ProbeReading, after: ProbeReading) -> bool:
    """And both sides' steps cover it alike: a drafter that finds no match may count no step."""
    if not (before.output and before.tokens and after.tokens) or before.k != after.k:
        return False
    return before.output == after.output and abs(before.tokens - after.tokens) <= after.k


def _length_ratio(before: ProbeReading, after: ProbeReading, k: int) -> float:
    if not (before.steps and after.steps) or before.k != after.k:
        return length_at(after.alpha, k) / length_at(before.alpha, k)
    if _same_output(before, after):
        return before.steps / after.steps
    return after.length / before.length


def mean_by_prompt(prompts: Sequence[Hashable], values: Sequence[float]) -> list[float]:
    own = defaultdict(list)
    for prompt, value in zip(prompts, values, strict=True):
        own[prompt].append(value)
    return [fmean(each) for each in own.values()]


def mean_with_interval(values: Sequence[float]) -> Estimate:
    """Student's 95% interval. Values that happen to be alike do not make their mean certain."""
    from scipy.special import stdtrit

    mean = fmean(values)
    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / sqrt(len(values))
    alike_share = max(Counter(values).values()) / len(values)
    reach = max(reach, alike_share * 3 / len(values) * _UNSEEN_CHANGE)
    return Estimate(mean, mean - reach, mean + reach)
