"""Turn what the relay saw of a request into a record. Prompts and outputs end here."""

import contextlib
from dataclasses import dataclass

from specwatch.collector.observation import Observation
from specwatch.collector.relay.events import UNREADABLE, ResponseEvent, decode_event, text_of_chunks
from specwatch.collector.relay.messages import RequestBegan, RequestEnded, Trace, Unobserved
from specwatch.engines.responses import ResponseStats, merge_stats, read_response
from specwatch.features import excerpt_features, keyed_hash, text_repetition
from specwatch.record import Record, fit_name
from specwatch.roles import Role


@dataclass(kw_only=True)
class Relayed(Observation):
    """A request as the relay saw it. The fields beyond its record are for its span."""

    started_ts: float
    path: str
    trace: Trace | None = None
    requested_model: str | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    bootstrapped: bool = False
    ids_may_differ: bool = False
    """The tap may know its choices by other ids than the response's."""
    status: int | None = None
    unobserved: Unobserved | None = None
    end_unheard: bool = False
    """The relay's process died before it reported the end."""

    @property
    def gives_stats(self) -> bool:
        """Whether an engine that is set up for it puts stats into this kind of response."""
        return self.path.endswith(("/completions", "/generate")) and not self.record.choices


def bare_request(begun: RequestBegan) -> Relayed:
    """That there was a request, and no more. Nothing that a client sends can make this fail."""
    record = Record(
        ts=begun.ts,
        model="",  # the pipeline stamps the identity
        source="relay",
        choices=begun.choices if begun.choices > 1 else None,
    )
    return Relayed(record, started_ts=begun.ts, path=begun.path, trace=begun.trace)


def open_request(begun: RequestBegan, hash_key: bytes | None) -> Relayed:
    """Reduce a request at once, so that no text is held while its answer is generated."""
    relayed, request = bare_request(begun), begun.summary
    relayed.traceparent = begun.traceparent.decode("latin-1") or None
    relayed.requested_model, relayed.top_p = request.model, request.top_p
    relayed.max_tokens = request.max_tokens
    relayed.role, relayed.bootstrapped = request.role, request.bootstrapped
    record = relayed.record
    record.temperature, record.structured = request.temperature, request.structured
    record.ignore_eos = request.ignore_eos
    record.workload = fit_name(begun.workload.decode(errors="replace")) or request.workload or None
    if client := begun.credential + request.user.encode() or begun.address.encode():
        record.client = keyed_hash(client, hash_key)
    if request.prompt:
        record.features = excerpt_features(request.prompt, hash_key, tools=request.tools)
    return relayed


def close_request(relayed: Relayed, ended: RequestEnded) -> ResponseStats:
    """Complete the record, and return what the response said."""
    record = relayed.record
    relayed.status, relayed.request_id = ended.status, ended.response_id
    relayed.unobserved = relayed.unobserved or ended.unobserved
    _add_timing(record, relayed.started_ts, ended)
    try:
        stats = merge_stats(map(read_response, ended.documents), record.choices or 1)
    except ValueError:
        stats, relayed.unobserved = ResponseStats(), "unreadable"
    closing = _events(ended.documents)
    named = (ended.response_id, stats.id, *(event.response_id for event in closing))
    relayed.request_id = relayed.response_id = next(filter(None, named), None)
    _add_stats(record, stats)
    if relayed.role == "decode":
        _discount_padded_step(record)
        record.queue_wait_s = None  # the engine's figure includes the wait for the KV peer
    reasons = [reason for event in closing for reason in event.finish_reasons]
    record.finish_reason = fit_name(reasons[-1]) if reasons else None
    if record.choices is None and ended.outcome == "ok":
        output = text_of_chunks(ended.tail) or "".join(event.text for event in closing)
        record.repetition = text_repetition(output)
    if ended.outcome == "ok" and stats.totals is None:
        relayed.unobserved = relayed.unobserved or "no_stats"
    return stats


def role_in(relayed: Relayed, told: Role | None) -> Role:
    """What this pod did of a closed request. `told` is what the pod is, if that is sure.

    Any client can send a router's fields, so only a request that got no output is a prefill.
    """
    record = relayed.record
    got_no_output = (record.output_tokens or 0) <= (record.choices or 1)
    if not relayed.bootstrapped:
        return "both" if relayed.role == "prefill" and not got_no_output else relayed.role
    was_cut = got_no_output and record.finish_reason == "length" and relayed.max_tokens != 1
    return told or ("prefill" if was_cut else "both")


def _add_timing(record: Record, started_ts: float, ended: RequestEnded) -> None:
    record.ts = round(started_ts + ended.duration_s, 3)
    record.outcome = ended.outcome
    record.duration_s = round(ended.duration_s, 6)
    if ended.first_token_s is not None:
        record.first_token_s = round(ended.first_token_s, 6)
    if ended.gaps and (count := ended.gaps.counts[-1]):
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


def _events(documents: list[bytes]) -> list[ResponseEvent]:
    events = []
    for document in documents:
        with contextlib.suppress(*UNREADABLE):
            events.append(decode_event(document))
    return events
