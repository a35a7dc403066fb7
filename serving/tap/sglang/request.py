"""Reads SGLang's `Req` once it has left the scheduler."""

from typing import Any

from specwatch.serving.tap.request import as_label, finished_request
from specwatch.tap_messages import Finished

_GRAMMARS = ("json_schema", "regex", "ebnf", "structural_tag")


def read_request(
    reason: dict[str, Any] | None, scheduler: Any, role: str, request: Any
) -> Finished | None:
    """`reason` is what the client was told, where the request does not hold that itself."""
    sampling = request.sampling_params
    # SGLang checks its health with requests, and caches a prompt before it makes `n` choices.
    if request.rid.startswith("HEALTH_CHECK") or sampling.max_new_tokens == 0:
        return None
    finished = finished_request(
        request.rid,
        _finish_reason(reason or request.finished_reason.to_json()),
        list(request.origin_input_ids),
        request.output_ids_through_stop,
        sampling.custom_params,
    )
    # SGLang turns a temperature of 0 into 1, and keeps only the likeliest token.
    finished.temperature = 0.0 if sampling.top_k == 1 else float(sampling.temperature)
    finished.ignore_eos = bool(sampling.ignore_eos)
    finished.structured = any(getattr(sampling, kind, None) for kind in _GRAMMARS)
    finished.prefill_only = role == "prefill" and bool(request.bootstrap_host)
    if request.lora_id:
        name = scheduler.kv_event_lora_names.resolve(request.lora_id)
        finished.adapter = as_label(name or request.lora_id)
    return finished


def _finish_reason(told: dict[str, Any]) -> str:
    """A full queue, a time limit and a failed KV transfer are all aborts, with a status."""
    return "error" if (told.get("status_code") or 0) >= 500 else str(told["type"])
