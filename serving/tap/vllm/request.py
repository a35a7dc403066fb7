"""Reads vLLM's `Request` once it has left the scheduler, and so no longer changes."""

import functools
from typing import Any

from specwatch.serving.tap.request import as_label, finished_request
from specwatch.tap_messages import Finished

_name_of = functools.cache(str)  # An enum's own `str` is slow.


def read_request(kv_role: str | None, request: Any) -> Finished:
    """`kv_role` is that of the engine's KV connector, if it has one."""
    sampling = request.sampling_params
    finished = finished_request(
        request.request_id,
        _name_of(request.get_finished_reason()),
        request.prompt_token_ids or [],
        request.output_token_ids,
        sampling and sampling.extra_args,
    )
    finished.prompt_tokens = request.num_prompt_tokens  # A prompt may be embeddings.
    finished.structured = request.use_structured_output
    if sampling is not None:
        finished.temperature = float(sampling.temperature)
        finished.ignore_eos = bool(sampling.ignore_eos)
        if finished.finish_reason == "abort" and finished.output_tokens and sampling.stop:
            # The API server finds stop strings, and ends the request with an ordinary abort.
            finished.finish_reason = "stop_or_abort"
    if request.lora_request is not None:
        finished.adapter = as_label(request.lora_request.lora_name)
    if request.trace_headers:
        finished.traceparent = as_label(request.trace_headers.get("traceparent"))
    if kv_role and request.max_tokens == 1:
        # NIXL's routers mark the request. Others give a producer its one token without a word.
        transfer = request.kv_transfer_params
        marked = isinstance(transfer, dict) and bool(transfer.get("do_remote_decode"))
        finished.prefill_only = marked or kv_role == "kv_producer"
    return finished
