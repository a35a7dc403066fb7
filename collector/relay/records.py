"""Turn what the relay saw of a request into a record. Prompts and outputs end here."""

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from specwatch.collector.pipeline import Observation
from specwatch.collector.relay.events import UNREADABLE, Event, decode_event, text_of_chunks
from specwatch.collector.relay.messages import Begun, Ended, Trace, Unobserved
from specwatch.collector.request_ids import id_for_record
from specwatch.engines.responses import ResponseStats, merge_stats, read_response
from specwatch.features import Features, keyed_hash, repetition, text_features
from specwatch.record import Count, Record, fit_name

_REPETITION_CHARS = 4096
_LONG_WORD_CHARS = 16


class _ResponseFormat(msgspec.Struct):
    type: str | None = None


class _KvTransfer(msgspec.Struct):
    do_remote_prefill: bool | None = None


class _Request(msgspec.Struct):
    model: str | None = None
    user: str | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    top_p: float | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_output_tokens: Count | None = None

    messages: list[Any] | None = None
    prompt: str | list[Any] | None = None
    input: str | list[Any] | None = None
    system: str | list[Any] | None = None
    instructions: str | None = None
    tools: list[msgspec.Raw] | None = None

    response_format: _ResponseFormat | None = None
    structured_outputs: Any = None
    tool_choice: Any = None
    vllm_xargs: dict[str, Any] | None = None
    kv_transfer_params: _KvTransfer | None = None


_decode_request = msgspec.json.Decoder(_Request, strict=False).decode


@dataclass(kw_only=True)
class Relayed(Observation):
    """A request as the relay saw it. The fields beyond its record are for its span."""

    started_ts: float
    path: str
    trace: Trace | None = None
    requested_model: str | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    prefilled_elsewhere: bool = False
    status: int | None = None
    unobserved: Unobserved | None = None

    @property
    def gives_stats(self) -> bool:
        """Whether an engine that is set up for it puts stats into this kind of response."""
        return self.path.endswith("/completions") and not self.record.choices


def open_request(begun: Begun, hash_key: bytes | None) -> Relayed:
    """Reduce a request at once, so that no prompt is held while its answer is generated."""
    try:
        request = _decode_request(begun.body)
    except UNREADABLE:
        request = _Request()
    workload = begun.workload.decode(errors="replace") or (request.vllm_xargs or {}).get(
        "specwatch_workload"
    )
    client = begun.credential + (request.user or "").encode() or begun.address.encode()
    record = Record(
        ts=begun.ts,
        model="",  # the pipeline stamps the identity
        source="relay",
        temperature=request.temperature,
        choices=begun.choices if begun.choices > 1 else None,
        workload=fit_name(workload) if workload and isinstance(workload, str) else None,
        client=keyed_hash(client, hash_key),
        structured=_is_structured(request),
        features=_features(request, hash_key),
    )
    return Relayed(
        record,
        traceparent=begun.traceparent.decode("latin-1") or None,
        started_ts=begun.ts,
        path=begun.path,
        trace=begun.trace,
        requested_model=request.model and fit_name(request.model),
        max_tokens=request.max_completion_tokens or request.max_tokens or request.max_output_tokens,
        top_p=request.top_p,
        prefilled_elsewhere=bool((request.kv_transfer_params or _KvTransfer()).do_remote_prefill),
    )


def close_request(relayed: Relayed, ended: Ended) -> ResponseStats:
    """Complete the record, and return what the response said."""
    record = relayed.record
    relayed.status, relayed.unobserved = ended.status, ended.unobserved
    try:
        stats = merge_stats(map(read_response, ended.documents))
    except ValueError:
        stats, relayed.unobserved = ResponseStats(), "unreadable"
    relayed.request_id = ended.response_id or stats.id
    record.request_id = id_for_record(relayed.traceparent, relayed.request_id)
    _add_timing(record, relayed.started_ts, ended)
    _add_stats(record, stats)
    if relayed.prefilled_elsewhere:
        _discount_padded_step(record)
    closing = _events(ended.documents)
    reasons = [reason for event in closing for reason in event.finish_reasons]
    record.finish_reason = fit_name(reasons[-1]) if reasons else None
    if record.choices is None and ended.outcome == "ok":
        output = text_of_chunks(ended.tail) or "".join(event.text for event in closing)
        record.repetition = _repetition(output)
    if ended.outcome == "ok" and stats.totals is None:
        relayed.unobserved = relayed.unobserved or "no_stats"
    return stats


def _features(request: _Request, hash_key: bytes | None) -> Features | None:
    prompt = request.messages or request.input or request.prompt
    if isinstance(prompt, list) and prompt and not isinstance(prompt[0], dict):
        prompt = prompt[0] if isinstance(prompt[0], str) else None  # else it is token ids
    if not prompt:
        return None
    if system := request.system or request.instructions:
        turns = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
        prompt = [{"role": "system", "content": system}, *turns]
    return text_features(prompt, hash_key, tools=bool(request.tools))


def _is_structured(request: _Request) -> bool:
    """Whether a grammar constrains the output."""
    formatted = request.response_format and request.response_format.type not in (None, "text")
    forces_tool = request.tool_choice == "required" or isinstance(request.tool_choice, dict)
    return bool(formatted or forces_tool or request.structured_outputs)


def _add_timing(record: Record, started_ts: float, ended: Ended) -> None:
    record.ts = round(started_ts + ended.duration_s, 3)
    record.outcome = ended.outcome
    record.duration_s = round(ended.duration_s, 6)
    if ended.first_token_s is not None:
        record.first_token_s = round(ended.first_token_s, 6)
    if ended.gaps and (count := sum(ended.gaps.counts)):
        record.chunk_gap_mean_s = round(ended.gaps.total_s / count, 6)
        record.chunk_gap_max_s = round(ended.gaps.longest_s, 6)
    if ended.batch and ended.status == 200:
        record.batch, record.batch_estimated = ended.batch, True


def _add_stats(record: Record, stats: ResponseStats) -> None:
    record.prompt_tokens, record.output_tokens = stats.prompt_tokens, stats.output_tokens
    record.queue_wait_s, record.k = stats.queue_wait_s, stats.k
    if stats.accepted is None:
        record.totals = stats.totals
    else:
        record.accepted, record.drafted = stats.accepted, stats.drafted
        record.verified = stats.verified


def _discount_padded_step(record: Record) -> None:
    """A vLLM decode node pads a request's first step with dummy drafts, and counts them.

    An output that is longer than its verify steps can explain began with a plain step instead.
    """
    accepted = record.accepted
    if (
        accepted
        and not accepted[0]
        and (record.output_tokens or 0) <= sum(accepted) + len(accepted)
    ):
        record.verified = [0, *(record.offered or [record.k or 0] * len(accepted))[1:]]


def _events(documents: list[bytes]) -> list[Event]:
    events = []
    for document in documents:
        with contextlib.suppress(*UNREADABLE):
            events.append(decode_event(document))
    return events


def _repetition(output: str) -> float | None:
    """By words. Text without spaces, like Chinese or `!!!!`, is cut every four characters."""
    text = output[-_REPETITION_CHARS:]
    words = text.split()
    if len(words) * _LONG_WORD_CHARS < len(text):
        words = [text[start : start + 4] for start in range(0, len(text), 4)]
    return repetition(words) if words else None
