"""Which k would be fastest in one batch bucket, by mean speed.

The tokens that a step would make at another k come from the acceptance at each position. A
speculating step's extra time is partly fixed, and the rest grows with k. k = 0 is taken to cost
what no speculation does, though under `k_by_batch` vLLM still runs the head once a step.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil
from operator import mul
from typing import NamedTuple

from specwatch.catalogue.payoff import WORTH_A_CHANGE
from specwatch.methods import drafts_by_lookup
from specwatch.monitor.store.timing import Timing

MAX_ADVISED_K = 16
_FIXED_DRAFTS = 1
"""What a step pays at least for speculating at all, in draft tokens."""
_MOST_A_DRAFT, _FULL_BATCH = 0.2, 32
"""In benchmarks/h100, which ends at that batch, one more draft token never cost more than this
share of a plain step. So the rest of a dearer step is fixed. A larger batch is short of
arithmetic, and pays for each token."""
_LEAST_A_DRAFT, _CURVE_ERROR = 0.02, 0.1
"""Both in plain steps. A step that seems to cost nothing extra shows the error of the curve."""
_UNSEEN_TRIALS = 2
"""A position that was never drafted is taken to be as hard as the last one this many times over,
since a head is trained for few. Like the others, it is fitted to benchmarks/h100."""
_IN_ONE_PASS = ("p-eagle", "dflash", "dspark")
_LEAST_STEPS = 50


class Choice(NamedTuple):
    """What a bucket would do at another k."""

    k: int
    present_k: int
    speed_ratio: float
    """Over the present speed, with prefill."""
    least_ratio: float
    most_ratio: float
    """With none or all of a step's extra time fixed, and with new positions easy or hard."""
    step_ratio: float
    """The time of a step over the present one's."""


def pass_rates(positions: Sequence[tuple[float, float]]) -> list[float]:
    """Of the steps that reached each position, the share that passed it.

    >>> pass_rates([(100, 80), (100, 40), (3, 1)])
    [0.8, 0.5]
    """
    rates, reached = [], 1.0
    for offered, accepted in positions:
        if offered < _LEAST_STEPS or not reached:
            break
        rates.append(min(0.999, accepted / offered / reached))
        reached = accepted / offered
    return rates


def length_of(rates: Sequence[float], k: float) -> float:
    """Positions beyond the last are taken to do as well as that one.

    >>> length_of([0.5], 2), length_of([0.5], 1.5)
    (1.75, 1.625)
    """
    deep = [rates[min(position, len(rates) - 1)] for position in range(int(k) + 1)]
    reached: list[float] = list(accumulate(deep, mul))
    return 1 + sum(reached[:-1]) + k % 1 * reached[-1]


def rates_for(length: float, k: float, shape: Sequence[float] = ()) -> list[float]:
    """Rates that give this length, and that rise or fall by position as those in `shape` do.

    >>> [round(rate, 3) for rate in rates_for(1.75, 2)]
    [0.5]
    """
    shape = [max(0.001, rate) for rate in shape] or [0.5]
    low, high = -12.0, 12.0
    for _ in range(24):
        middle = (low + high) / 2
        rates = [rate**2**middle for rate in shape]
        low, high = (middle, high) if length_of(rates, k) > length else (low, middle)
    return rates


def choose_k(timing: Timing, plain_step_s: float, shape: Sequence[float], method: str) -> Choice:
    """Look from 0 to twice the present k. `shape` is the deployment's `pass_rates`."""
    mean_k, drafting_share = timing.drafted / timing.steps, timing.steps / timing.engine_steps
    rates = rates_for(1 + timing.accepted / timing.steps, mean_k, shape)
    rates += rates[-1:] * (ceil(mean_k) - len(rates))
    step_cost = timing.decode_s / timing.engine_steps / plain_step_s
    extra = max(0.0, step_cost - 1)
    a_draft = max(_LEAST_A_DRAFT, extra / (mean_k + _FIXED_DRAFTS))
    if timing.mean_batch <= _FULL_BATCH:
        a_draft = min(a_draft, _MOST_A_DRAFT)

    def step_ratio(k: int, a_draft: float = a_draft) -> float:
        return 1 + a_draft * (k - mean_k) / step_cost if k else 1 / step_cost

    def speed_ratio(k: int, a_draft: float = a_draft, trials: int = _UNSEEN_TRIALS) -> float:
        deeper = [*rates, rates[-1] ** trials]
        before, after = (1 + drafting_share * (length_of(deeper, n) - 1) for n in (mean_k, k))
        decode_s = timing.decode_s * step_ratio(k, a_draft) * before / after
        return (timing.prefill_s + timing.decode_s) / (timing.prefill_s + decode_s)

    present = max(1, round(mean_k))
    choices: Sequence[int] = range(min(2 * present, max(present, MAX_ADVISED_K)) + 1)
    if drafts_by_lookup(method):  # its matches, and not k, end most of its drafts
        present, choices = max(present, len(shape)), [0]
    elif method.startswith(_IN_ONE_PASS):  # trained for one k, and vLLM fails with a second
        choices = [0]
    best = max(choices, key=speed_ratio)
    if best == present or speed_ratio(best) <= WORTH_A_CHANGE:
        return Choice(present, present, 1.0, 1.0, 1.0, 1.0)
    dearest = max(a_draft, (extra + _CURVE_ERROR) / mean_k)
    extremes = [
        speed_ratio(best, cost, trials)
        for cost in (0, dearest)
        for trials in (1, 2 * _UNSEEN_TRIALS)
    ]
    return Choice(best, present, speed_ratio(best), min(extremes), max(extremes), step_ratio(best))
