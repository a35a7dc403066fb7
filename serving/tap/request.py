"""Reads what the collector needs from vLLM's `Request`, once it has left the scheduler."""

from typing import Any

from specwatch.first_turn import opening_of
from specwatch.tap_messages import (
    OUTPUT_TAIL_TOKENS,
    PROMPT_HEAD_TOKENS,
    PROMPT_TAIL_TOKENS,
    Finished,
)

MAX_TEXT_CHARS = 1024


def read_request(request: Any) -> Finished:
    """Everything but its steps and times, which the ledger knows."""
    prompt = request.prompt_token_ids or []
    finished = Finished(
        request_id=request.request_id[:MAX_TEXT_CHARS],
        finish_reason=str(request.get_finished_reason()),
        accepted=[],
        drafted=[],
        prompt_tokens=request.num_prompt_tokens,
        output_tokens=request.num_output_tokens,
        structured=request.use_structured_output,
        prompt_head=prompt[:PROMPT_HEAD_TOKENS],
        prompt_tail=prompt[-PROMPT_TAIL_TOKENS:],
        prompt_opening=opening_of(prompt),
        output_tail=request.output_token_ids[-OUTPUT_TAIL_TOKENS:],
    )
    if (sampling := request.sampling_params) is not None:
        finished.temperature = float(sampling.temperature)
        finished.ignore_eos = bool(sampling.ignore_eos)
        if labels := sampling.extra_args:
            finished.workload = _text(labels.get("specwatch_workload"))
            finished.probe = _text(labels.get("specwatch_probe"))
        if finished.finish_reason == "abort" and finished.output_tokens and sampling.stop:
            # The API server finds stop strings, and ends the request with an ordinary abort.
            finished.finish_reason = "stop_or_abort"
    if request.lora_request is not None:
        finished.adapter = _text(request.lora_request.lora_name)
    if request.trace_headers:
        finished.traceparent = _text(request.trace_headers.get("traceparent"))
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


def _text(value: object) -> str | None:
    """A client may send a label of any type and length."""
    if isinstance(value, (str, int, float)):
        return str(value)[:MAX_TEXT_CHARS] or None
    return None
