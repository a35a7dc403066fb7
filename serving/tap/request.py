"""What the collector needs of a request that has left, but for the ledger's steps and times."""

from collections.abc import Mapping, Sequence

from specwatch.first_turn import opening_of
from specwatch.tap_messages import (
    OUTPUT_TAIL_TOKENS,
    PROMPT_HEAD_TOKENS,
    PROMPT_TAIL_TOKENS,
    Finished,
)

MAX_TEXT_CHARS = 1024


def finished_request(
    request_id: str,
    reason: object,
    prompt: list[int],
    output: Sequence[int],
    labels: Mapping[str, object] | None,
) -> Finished:
    """`labels` are the free fields of the request's body."""
    finished = refused_request(request_id, reason, len(prompt))
    finished.output_tokens = len(output)
    finished.prompt_head = prompt[:PROMPT_HEAD_TOKENS]
    finished.prompt_tail = prompt[-PROMPT_TAIL_TOKENS:]
    if len(prompt) > PROMPT_TAIL_TOKENS:
        finished.prompt_opening = opening_of(prompt)
    finished.output_tail = list(output[-OUTPUT_TAIL_TOKENS:])
    if labels:
        finished.workload = as_label(labels.get("specwatch_workload"))
        finished.probe = as_label(labels.get("specwatch_probe"))
    return finished


def refused_request(request_id: str, reason: object, prompt_tokens: int) -> Finished:
    return Finished(
        request_id=request_id[:MAX_TEXT_CHARS],
        finish_reason=str(reason),
        accepted=[],
        drafted=[],
        prompt_tokens=prompt_tokens,
        output_tokens=0,
    )


def as_label(value: object) -> str | None:
    """A client may send a label of any type and length."""
    if isinstance(value, (str, int, float)):
        return str(value)[:MAX_TEXT_CHARS] or None
    return None
