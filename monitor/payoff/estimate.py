"""The payoff of speculation in one batch bucket. docs/payoff.md gives the method."""

import msgspec

from specwatch.acceptance import length_at
from specwatch.catalogue.payoff import WORTH_A_CHANGE
from specwatch.monitor.payoff.curve import StepCurve
from specwatch.monitor.store.timing import Timing

MAX_ADVISED_K = 16
_FIXED_DRAFTS = 1
"""What a step pays for speculating at all, in draft tokens. Fitted to benchmarks/h100."""


class Payoff(msgspec.Struct, frozen=True, kw_only=True):
    requests: int
    speedup: float | None = None
    break_even_length: float | None = None
    advised_k: int | None = None
    dollars_per_million_tokens: float | None = None


def estimate(timing: Timing, curve: StepCurve, gpu_hour_dollars: float | None = None) -> Payoff:
    """Prefill is taken to cost the same either way, and the queue is left out."""
    cost = None
    if gpu_hour_dollars is not None:
        tokens = timing.decode_tokens + timing.requests
        cost = gpu_hour_dollars / 3600 * timing.replica_s / tokens * 1e6
    if (plain_step_s := curve.step_s(timing.mean_batch)) is None:
        return Payoff(requests=timing.requests, dollars_per_million_tokens=cost)
    plain_s = timing.prefill_s + plain_step_s * timing.decode_tokens
    # Every engine step makes one token of its own, also a step in which nothing was drafted.
    engine_steps = max(timing.steps, timing.decode_tokens - timing.accepted)
    step_cost = timing.decode_s / engine_steps / plain_step_s
    return Payoff(
        requests=timing.requests,
        speedup=plain_s / (timing.prefill_s + timing.decode_s),
        break_even_length=step_cost if timing.steps else None,
        advised_k=_advise(timing, engine_steps, step_cost) if timing.drafted else None,
        dollars_per_million_tokens=cost,
    )


def _advise(timing: Timing, engine_steps: int, step_cost: float) -> int:
    """Take a step's extra time to be part fixed, part in line with k. Look up to twice k."""
    mean_k = timing.drafted / timing.steps
    present = max(1, round(mean_k))
    alpha = _alpha_for(1 + timing.accepted / timing.steps, present)
    drafting_share = timing.steps / engine_steps
    cost_per_draft = max(0.0, step_cost - 1) / (mean_k + _FIXED_DRAFTS)

    def speed(k: int) -> float:
        length = 1 + drafting_share * (length_at(alpha, k) - 1)
        return length / (1 + cost_per_draft * (k + _FIXED_DRAFTS)) if k else 1.0

    best = max(range(min(2 * present, max(present, MAX_ADVISED_K)) + 1), key=speed)
    return best if speed(best) > WORTH_A_CHANGE * speed(present) else present


def _alpha_for(length: float, k: int) -> float:
    """
    >>> round(_alpha_for(1.75, 2), 3)
    0.5
    """
    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if length_at(middle, k) < length else (low, middle)
    return low
