"""TensorRT-LLM's `trtllm-serve`.

Its `/metrics` is a queue of iteration statistics that reading drains. Whoever else reads it would
lose them, so Specwatch only ever asks for `/prometheus/metrics`.
"""

from typing import Annotated

import msgspec

from specwatch.engines.dialect import (
    Dialect,
    LogLine,
    ResponseFields,
    ResponseStats,
    StepHistogram,
    outcomes,
    stats_of_choices,
    totals_of_histogram,
)
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import RankSeries
from specwatch.record import Count, StepTokens

NAME = "tensorrt-llm"


def _read_metrics(family: RankSeries) -> EngineSample:
    config = family.labels("speculative_config_info")
    drafted = family.count("spec_decode_num_draft_tokens")
    # A dead draft has no series of accepted tokens at all.
    accepted = None if drafted is None else family.count("spec_decode_num_accepted_tokens") or 0
    drafted_at = family.positions("spec_decode_drafted_tokens", "token_position") or ()
    k = len(drafted_at)
    accepted_at = (family.positions("spec_decode_accepted_tokens", "token_position", k) or ())[:k]
    if drafted_at:
        # Positions count a request when it ends, and the totals count each iteration. Only the
        # positions give steps, and the two must not be mixed.
        drafted, accepted = sum(drafted_at), sum(accepted_at)
    # The counter of cached tokens is made at the first hit, and its histogram at the first request.
    hit = family.count("prompt_cached_tokens")
    if hit is None and "prompt_cached_tokens_per_request_sum" in family:
        hit = 0
    return EngineSample(
        engine=NAME,
        role="both",
        speculation=bool(config or drafted),
        method=config.get("spec_method", "").lower() or None,
        draft=config.get("spec_draft_model"),
        k=k or _configured_k(config.get("spec_num_tokens", "")),
        steps=drafted_at[0] if drafted_at else None,
        drafted=drafted,
        accepted=accepted,
        position_drafted=drafted_at or None,
        position_accepted=accepted_at or None,
        output_tokens=family.count("generation_tokens"),
        requests=outcomes(family.by("request_success", "finished_reason")),
        running=family.count("num_requests_running"),
        waiting=family.count("num_requests_waiting"),
        queue_wait=family.buckets("request_queue_time_seconds"),
        first_token=family.buckets("time_to_first_token_seconds"),
        time_per_output_token=family.buckets("time_per_output_token_seconds"),
        duration=family.buckets("e2e_request_latency_seconds"),
        kv_cache_used=family.share("kv_cache_utilization"),
        prefix_queried=None if hit is None else family.count("prompt_tokens"),
        prefix_hit=hit,
    )


def _configured_k(label: str) -> int | None:
    return int(label) if label.isdecimal() and len(label) < 3 else None


class _Speculation(msgspec.Struct):
    num_spec_steps: Count
    total_draft_tokens: Count
    total_accepted_draft_tokens: Count
    acceptance_histogram: StepHistogram = []
    num_spec_tokens: StepTokens | None = None


class _Choice(msgspec.Struct):
    speculative_decoding: _Speculation | None = None
    avg_decoded_tokens_per_iter: Annotated[float, msgspec.Meta(ge=1)] | None = None


def _read_response(fields: ResponseFields) -> ResponseStats | None:
    choices = msgspec.json.decode(fields.get("choices", b"[]"), type=list[_Choice], strict=False)
    if any(choice.speculative_decoding for choice in choices):
        return stats_of_choices([_stats_of(choice.speculative_decoding) for choice in choices])
    length = choices[0].avg_decoded_tokens_per_iter if choices else None
    return ResponseStats(engine=NAME, gauge_length=length) if length else None


def _stats_of(given: _Speculation | None) -> ResponseStats:
    if given is None:  # nothing was drafted for this choice
        return ResponseStats(engine=NAME, choices=1)
    counts = (given.num_spec_steps, given.total_draft_tokens, given.total_accepted_draft_tokens)
    totals = totals_of_histogram(*counts, given.acceptance_histogram, given.num_spec_tokens)
    return ResponseStats(engine=NAME, choices=1, k=given.num_spec_tokens, totals=totals)


def _read_log_line(line: str) -> LogLine | None:
    """Its log has no acceptance."""
    return LogLine(EngineSample(engine=NAME)) if "[TRT-LLM]" in line else None


DIALECT = Dialect(
    name=NAME,
    title="TensorRT-LLM",
    owner="tensorrt_llm",
    metrics_path="/prometheus/metrics",
    prefix="trtllm",
    counters=(
        "spec_decode_drafted_tokens",
        "spec_decode_accepted_tokens",
        "spec_decode_num_draft_tokens",
        "spec_decode_num_accepted_tokens",
        "speculative_config_info",
        "generation_tokens",
        "request_success",
        "num_requests_running",
        "num_requests_waiting",
        "kv_cache_utilization",
        "prompt_tokens",
        "prompt_cached_tokens",
        "prompt_cached_tokens_per_request_sum",
    ),
    histograms=(
        "request_queue_time_seconds",
        "time_to_first_token_seconds",
        "time_per_output_token_seconds",
        "e2e_request_latency_seconds",
    ),
    read_metrics=_read_metrics,
    metrics_hint="set return_perf_metrics and enable_iter_perf_stats in trtllm-serve's options",
    speculation_hint="set speculative_config in trtllm-serve's options",
    read_response=_read_response,
    stats_have_steps=True,
    stats_hint="set per_request_spec_decode_stats in the options of a recent trtllm-serve",
    stats_flag="per_request_spec_decode_stats in its options, which recent builds have",
    read_log_line=_read_log_line,
    result_names={"length": r"\[AL\] AVERAGE|acceptance_length_percentiles average"},
)
