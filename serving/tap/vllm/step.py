"""Reads a step of vLLM's: its `SchedulerOutput`, the plan, and its `ModelRunnerOutput`.

This runs on the engine's loop at every step, so it spends little on the usual request.
"""

from itertools import count
from typing import Any

from specwatch.serving.tap.journal import RequestStep, Stepped, Verification


def count_sampled(plan: Any, output: Any) -> list[int] | None:
    """Beforehand, because vLLM trims the sampled tokens of a request that stops."""
    if not plan.num_scheduled_tokens:
        return None
    # A model for embeddings samples nothing.
    return [len(tokens) for tokens in output.sampled_token_ids] or [0] * len(output.req_ids)


def read_step(at: float, sampled: list[int], outputs: Any, plan: Any, output: Any) -> Stepped:
    """`outputs` are what the scheduler made of `output`, by client."""
    ids = output.req_ids.copy()
    index_of = getattr(output, "req_id_to_index", None) or dict(zip(ids, count()))  # 0.36 has none.
    # vLLM does not count tokens that it throws away, as after a preemption or a failed KV load.
    # Its rules for that change between releases, but not the sign: the client gets nothing.
    unanswered = index_of.copy()
    for client in outputs.values():
        for answer in client.outputs:
            if answer.new_token_ids:
                del unanswered[answer.request_id]
    if unanswered:
        for index in unanswered.values():
            sampled[index] = 0

    batch, slots = len(plan.num_scheduled_tokens), plan.scheduled_spec_decode_tokens
    width, ragged = -1 if slots else 0, False
    for each in slots.values():
        if len(each) != width:
            width, ragged = len(each), width >= 0
    step = Stepped(at, batch, ids, sampled, width)
    if slots and (
        ragged
        or len(slots) != batch
        or plan.scheduled_new_reqs
        or getattr(plan, "num_invalid_spec_tokens", None)
        or getattr(output, "num_drafted_tokens_per_req", None)
        or getattr(output, "num_verified_tokens_per_req", None)
    ):
        unusual: list[RequestStep] = []
        for request_id in _may_be_unusual(plan, output, width, ragged):
            index = index_of[request_id]
            if sampled[index]:
                unusual.append((request_id, _verification(plan, output, index, sampled[index] - 1)))
                sampled[index] = 0
        step.unusual = unusual
    return step


def _may_be_unusual(plan: Any, output: Any, width: int, ragged: bool) -> list[str]:
    """All requests that did not have just `width` drafts verified, and perhaps some that did."""
    slots = plan.scheduled_spec_decode_tokens
    found, undrafted = [], len(plan.num_scheduled_tokens) - len(slots)
    for request in plan.scheduled_new_reqs:
        found.append(request.req_id)
        undrafted -= request.req_id not in slots
    if ragged or undrafted:
        found += [id_ for id_ in output.req_ids if len(slots.get(id_, ())) != width]
    if invalid := getattr(plan, "num_invalid_spec_tokens", None):
        found += [id_ for id_ in invalid if id_ in slots]
    for name in ("num_drafted_tokens_per_req", "num_verified_tokens_per_req"):
        if counts := getattr(output, name, None):
            found += [id_ for index, id_ in enumerate(output.req_ids) if counts[index] != width]
    return found


def _verification(plan: Any, output: Any, index: int, accepted: int) -> Verification | None:
    """From 0.35 vLLM says how many slots were filled with drafts, and how many were verified.

    Before, it says how many drafts a grammar made invalid.
    """
    request_id = output.req_ids[index]
    drafted = len(plan.scheduled_spec_decode_tokens.get(request_id, ()))
    if not drafted:
        return None
    if any(request.req_id == request_id for request in plan.scheduled_new_reqs):
        # With one token left to compute, as on a decode node or in a beam search, vLLM pads a
        # request's first step with dummies. It counts the step, but nothing was drafted.
        return accepted, 0, 0
    if filled := getattr(output, "num_drafted_tokens_per_req", None):
        drafted = filled[index]
    if invalid := getattr(plan, "num_invalid_spec_tokens", None):
        drafted -= invalid.get(request_id, 0)
    verified = getattr(output, "num_verified_tokens_per_req", None)
    return accepted, drafted, verified[index] if verified else drafted
