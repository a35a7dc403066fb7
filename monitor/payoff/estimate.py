"""The payoff of speculation in one batch bucket.

The speed-up is the time that the same requests would have taken at the curve's step time, over the
time that they took. The break-even length is the time of a speculating step over a plain one's.
"""

from collections.abc import Sequence

import msgspec

from specwatch.monitor.payoff.advice import choose_k
from specwatch.monitor.payoff.curve import StepCurve
from specwatch.monitor.store.timing import Timing


class Payoff(msgspec.Struct, frozen=True, kw_only=True):
    requests: int
    speedup: float | None = None
    break_even_length: float | None = None
    advised_k: int | None = None
    dollars_per_million_tokens: float | None = None


def estimate(
    timing: Timing,
    curve: StepCurve,
    gpu_hour_dollars: float | None = None,
    pass_rates: Sequence[float] = (),
    method: str = "",
) -> Payoff:
    cost = None
    if gpu_hour_dollars is not None:
        cost = gpu_hour_dollars / 3600 * timing.replica_s / timing.output_tokens * 1e6
    if (plain_step_s := curve.step_s(timing.mean_batch)) is None:
        return Payoff(requests=timing.requests, dollars_per_million_tokens=cost)
    can_advise = timing.drafted and curve.fit(timing) == "alike"
    step_cost = timing.decode_s / timing.engine_steps / plain_step_s
    return Payoff(
        requests=timing.requests,
        speedup=speedup_at(timing, plain_step_s),
        break_even_length=step_cost if timing.steps else None,
        advised_k=choose_k(timing, plain_step_s, pass_rates, method).k if can_advise else None,
        dollars_per_million_tokens=cost,
    )


def speedup_at(timing: Timing, plain_step_s: float) -> float:
    """Prefill is taken to cost the same either way, and the queue is left out."""
    plain_s = timing.prefill_s + plain_step_s * timing.decode_tokens
    return plain_s / (timing.prefill_s + timing.decode_s)
