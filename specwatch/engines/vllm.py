"""vLLM, from the V0 engine of 0.7 to 0.36, with the Python or the Rust front end."""

from math import ceil
from operator import le
from typing import Annotated

import msgspec

from specwatch.acceptance import by_position, totals_of_steps
from specwatch.engines.dialect import (
    RATES,
    Dialect,
    LogLine,
    ResponseFields,
    ResponseStats,
    StepHistogram,
    outcomes,
    rates_in,
    totals_of_histogram,
    wrapped,
)
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import RankSeries
from specwatch.record import MAX_K, Count, StepTokens
from specwatch.roles import Role

NAME = "vllm"
_FROM_A_PEER_SHARE = 0.9


def _read_metrics(family: RankSeries) -> EngineSample:
    accepted = family.positions("spec_decode_num_accepted_tokens_per_pos", "position")
    verified = family.positions("spec_decode_num_verified_tokens_per_pos", "position")
    waiting = family.count("num_requests_waiting")
    deferred = family.count("num_requests_waiting_by_reason", reason="deferred")
    prefix_cache = "prefix_cache" if "prefix_cache_queries" in family else "gpu_prefix_cache"
    role = _role(family)
    sample = EngineSample(
        engine=NAME,
        started_at=family.value("generation_tokens_created"),
        role=role,
        speculation=any(name in family for name in _SPECULATION),
        k=len(accepted) if accepted else None,
        steps=family.count("spec_decode_num_drafts"),
        drafted=family.count("spec_decode_num_draft_tokens"),
        verified=family.count("spec_decode_num_verified_tokens"),
        accepted=family.count("spec_decode_num_accepted_tokens"),
        position_accepted=accepted,
        position_drafted=verified if len(verified or ()) == len(accepted or ()) else None,
        output_tokens=family.count("generation_tokens"),
        finished_tokens=family.count("request_generation_tokens_sum"),
        requests=outcomes(family.by("request_success", "finished_reason")),
        running=family.count("num_requests_running"),
        waiting=waiting and max(0, waiting - (deferred or 0)),
        deferred=deferred,
        asleep=family.value("engine_sleep_state", sleep_state="awake") == 0,
        # On a decode pod it includes the wait for the KV peer, which is no queue.
        queue_wait=None if role == "decode" else family.buckets("request_queue_time_seconds"),
        first_token=family.buckets("time_to_first_token_seconds"),
        # Not `inter_token_latency_seconds` or its old name `time_per_output_token_seconds`:
        # those are per step, and so grow when speculation makes tokens come faster.
        time_per_output_token=family.buckets("request_time_per_output_token_seconds"),
        duration=family.buckets("e2e_request_latency_seconds"),
        kv_cache_used=family.share("kv_cache_usage_perc", "gpu_cache_usage_perc"),
        preemptions=family.count("num_preemptions"),
        prefix_queried=family.count(f"{prefix_cache}_queries"),
        prefix_hit=family.count(f"{prefix_cache}_hits"),
    )
    is_v0 = any(name in family for name in _V0_ONLY)
    return _as_v0(sample, family) if is_v0 else sample


def _role(family: RankSeries) -> Role | None:
    """An engine with a KV connector asks it for every prompt, and a decode pod gets them."""
    asked = family.count("external_prefix_cache_queries")
    if not asked:
        return "both"
    given = family.count("external_prefix_cache_hits") or 0
    return "decode" if given >= _FROM_A_PEER_SHARE * asked else None


def _as_v0(sample: EngineSample, family: RankSeries) -> EngineSample:
    """V0 adds its lifetime totals to its counters at every report, so only their ratios hold."""
    efficiency = family.value("spec_decode_efficiency")
    k = _v0_k(efficiency, family.value("spec_decode_num_emitted_tokens"), sample.drafted)
    return msgspec.structs.replace(
        sample,
        drafted=None,
        accepted=None,
        k=k,
        gauge_length=max(1.0, efficiency * (k + 1)) if efficiency and k else None,
        caveats=(
            "This is vLLM's V0 engine. Its counters add up running totals, and its acceptance "
            "rate counts matches after a rejection, so neither is used. Its log has true counts.",
        ),
    )


def _v0_k(efficiency: float | None, emitted: float | None, drafted: int | None) -> int | None:
    """Efficiency is length / (k + 1), and emitted / drafted is length / k."""
    if not (efficiency and emitted and drafted) or emitted / drafted <= efficiency:
        return None
    k = efficiency / (emitted / drafted - efficiency)
    return round(k) if 1 <= round(k) <= MAX_K and abs(k - round(k)) < 0.1 else None


class _Speculation(msgspec.Struct):
    num_spec_steps: Count
    num_draft_tokens: Count
    num_accepted_draft_tokens: Count
    num_verified_draft_tokens: Count | None = None
    num_spec_tokens: StepTokens | None = None
    acceptance_histogram: StepHistogram = []
    per_step_accepted: list[StepTokens] | None = None
    per_step_drafted: list[StepTokens] | None = None
    per_step_verified: list[StepTokens] | None = None


class _Metrics(msgspec.Struct):
    queue_time_ms: Annotated[float, msgspec.Meta(ge=0, le=1e12)] | None = None
    speculative_decoding: _Speculation | None = None


def _read_response(fields: ResponseFields) -> ResponseStats | None:
    if "metrics" not in fields:
        return None
    metrics = msgspec.json.decode(fields["metrics"], type=_Metrics, strict=False)
    queue_wait_s = None if metrics.queue_time_ms is None else metrics.queue_time_ms / 1000
    stats = ResponseStats(engine=NAME, queue_wait_s=queue_wait_s)
    if (given := metrics.speculative_decoding) is None:
        return stats

    k, accepted, drafted = given.num_spec_tokens, given.per_step_accepted, given.per_step_drafted
    verified = given.per_step_verified or drafted
    if not (accepted and drafted and verified and _could_be_steps(accepted, verified, drafted)):
        counts = (given.num_spec_steps, given.num_draft_tokens, given.num_accepted_draft_tokens)
        totals = totals_of_histogram(
            *counts, given.acceptance_histogram, k, given.num_verified_draft_tokens
        )
        return msgspec.structs.replace(stats, k=k, totals=totals)
    varied = drafted if drafted != [k] * len(drafted) else None
    fewer = verified if verified != drafted else None
    depth, offered = max([k or 0, *(varied or ())]), fewer or varied
    totals = msgspec.structs.replace(
        totals_of_steps(accepted, varied or depth, fewer),
        position_drafted=tuple(by_position(offered, depth) if offered else [len(drafted)] * depth),
        position_accepted=tuple(by_position(accepted, depth)),
    )
    return msgspec.structs.replace(
        stats, k=k, totals=totals, accepted=accepted, drafted=varied, verified=fewer
    )


def _could_be_steps(accepted: list[int], verified: list[int], drafted: list[int]) -> bool:
    if not len(accepted) == len(verified) == len(drafted):
        return False
    return all(map(le, accepted, verified)) and (
        verified == drafted or all(map(le, verified, drafted))
    )


_N, _X = r"(\d{1,15})", r"(\d{1,15}\.\d+)"
_LOG_INTERVAL_S = 10
_PREFILL_RATIO = 200
"""Prompt tokens for each generated one. A prefill pod generates one for each prompt."""
_LENGTH = wrapped(r"(%, )?Mean acceptance length: (\d{1,3}\.\d\d)")
_COUNTS = wrapped(
    rf"(?:Drafted throughput: {_X} tokens/s, )?"
    rf"Accepted: {_N} tokens, Drafted: {_N} t(?:okens, Verified: {_N} t)?"
)
_POSITIONS = wrapped(rf"Per-position acceptance rate: ({RATES})(, A|(?![,.\d]))")
_AVERAGE = wrapped(r"Avg Draft acceptance rate: [\d.]+%")
_V0_LINE = wrapped(
    rf"Number of speculative tokens: {_N}, Number of accepted tokens: \d+, "
    rf"Number of draft tokens: {_N}, Number of emitted tokens: {_N}\."
)
_THROUGHPUT = wrapped(
    rf"(?:Engine (\d{{3}}): )?Avg prompt throughput: (?:{_X} tokens/s, "
    rf"Avg generation throughput: {_X} t)?"
)
_LOAD = wrapped(
    rf"Running: {_N} reqs, (?:Swapped: \d+ reqs, )?(?:Waiting|Pending): {_N} "
    rf"r(?:eqs, Deferred: {_N} )?"
)
_HIT_RATE = wrapped(rf"Prefix cache hit rate: {_X}%")
_CONFIG = wrapped(r"SpeculativeConfig\(method='([^']*)', model=(?:'([^']*)'|None)")
_VERSION = wrapped(r"(?:LLM engine \(v|vLLM (?:API )?server version )(\d[\w.+]{0,60})")


def _read_log_line(line: str) -> LogLine | None:
    if "SpecDecoding" in line or "Drafted:" in line or "Mean acceptance" in line:
        return _read_acceptance(line)
    if "Speculative metrics" in line or "Number of speculative" in line:
        return _read_v0_acceptance(line)
    if "Avg prompt" in line or "Running:" in line:
        return _read_load(line)
    if "SpeculativeConfig(" in line or "LLM " in line:
        config, version = _CONFIG.search(line), _VERSION.search(line)
        sample = EngineSample(engine=NAME)
        if config:
            sample = EngineSample(engine=NAME, speculation=True, method=config[1], draft=config[2])
        return LogLine(sample, version=version and version[1]) if config or version else None
    return None


def _read_acceptance(line: str) -> LogLine:
    """Of a line that is cut off, as much as is whole."""
    counts, positions, stated = _COUNTS.search(line), _POSITIONS.search(line), _LENGTH.search(line)
    # Where the rate comes first, as up to 0.9, the length may lack the bonus token.
    length = float(stated[2]) if stated and not stated[1] and float(stated[2]) >= 1 else None
    if not counts:
        k = len(rates_in(positions[1])) if positions and positions[2] else None
        sample = EngineSample(engine=NAME, speculation=True, k=k, gauge_length=length)
        return LogLine(sample, follows=True, cut_off=not _AVERAGE.search(line))
    accepted, drafted, verified = int(counts[2]), int(counts[3]), counts[4] and int(counts[4])
    # Those releases end the line with the positions.
    is_whole = bool(positions and (positions[2] or (stated and stated[1]) or not counts[1]))
    if positions and is_whole:
        sample = _logged_counts(accepted, drafted, verified or None, rates_in(positions[1]))
    else:
        steps = _steps_at_length(accepted, drafted, length)
        sample = EngineSample(
            engine=NAME, speculation=True, steps=steps, drafted=drafted, accepted=accepted
        )
    made = (sample.steps or 0) + accepted
    tokens_per_s = float(counts[1]) * made / drafted if counts[1] and drafted else None
    return LogLine(sample, follows=True, tokens_per_s=tokens_per_s, cut_off=not is_whole)


def _steps_at_length(accepted: int, drafted: int, length: float | None) -> int | None:
    """Exact where a fixed k gives that length, which has two decimals."""
    if not (length and length > 1 and accepted):
        return None
    steps = accepted / (length - 1)
    at_fixed_k = drafted / max(1, round(drafted / steps))
    fits = at_fixed_k and abs(1 + accepted / at_fixed_k - length) <= 0.0051
    return round(at_fixed_k if fits else steps)


def _read_v0_acceptance(line: str) -> LogLine:
    if not (match := _V0_LINE.search(line)) or not int(match[1]):
        return LogLine(EngineSample(engine=NAME, speculation=True), follows=True, cut_off=True)
    k, drafted, emitted = map(int, match.groups())
    steps = drafted // k
    accepted = max(0, emitted - steps)  # its own count has matches after a rejection
    sample = EngineSample(
        engine=NAME, speculation=True, k=k, steps=steps, drafted=drafted, accepted=accepted
    )
    return LogLine(sample, cumulative=True, follows=True)


def _read_load(line: str) -> LogLine | None:
    speed, load, hit_rate = _THROUGHPUT.search(line), _LOAD.search(line), _HIT_RATE.search(line)
    if not (speed or load):
        return None
    rank, prompt, generated = speed.groups() if speed else (None, None, None)
    tokens_per_s, prompt_per_s = float(generated or 0), float(prompt or 0)
    prompt_tokens = round(prompt_per_s * _LOG_INTERVAL_S)
    sample = EngineSample(
        engine=NAME,
        rank=int(rank) if rank else None,
        role="prefill" if prompt_per_s > _PREFILL_RATIO * tokens_per_s else None,
        decode_tokens=round(tokens_per_s * _LOG_INTERVAL_S) if generated else None,
        running=int(load[1]) if load else None,
        waiting=max(0, int(load[2]) - int(load[3] or 0)) if load else None,
        prefix_queried=prompt_tokens if hit_rate else None,
        prefix_hit=ceil(prompt_tokens * float(hit_rate[1]) / 100) if hit_rate else None,
    )
    return LogLine(sample, tokens_per_s=tokens_per_s, cut_off=not load)


def _logged_counts(
    accepted: int, drafted: int, verified: int | None, rates: tuple[float, ...]
) -> EngineSample:
    """Steps are not logged. They are drafted / k, if that agrees with the rates.

    The logged length is no help: it has two decimals, and in 0.8.5 it lacks the bonus token.
    """
    k, accepted_a_step = len(rates), sum(rates)
    steps = round(drafted / k)
    rounding = 0.0005 * k * steps
    k_varied = accepted_a_step > 0 and abs(accepted_a_step * steps - accepted) > rounding
    if k_varied:
        steps = round(accepted / accepted_a_step)
    return EngineSample(
        engine=NAME,
        speculation=True,
        k=k,
        steps=steps,
        drafted=drafted,
        verified=verified,
        accepted=accepted,
        position_accepted=tuple(round(rate * steps) for rate in rates),
    )


_V0_ONLY = (
    "spec_decode_efficiency",
    "spec_decode_draft_acceptance_rate",
    "spec_decode_num_emitted_tokens",
)
_SPECULATION = (
    "spec_decode_num_drafts",
    "spec_decode_num_draft_tokens",
    "spec_decode_num_accepted_tokens",
    "spec_decode_num_accepted_tokens_per_pos",
    "spec_decode_num_verified_tokens",
    "spec_decode_num_verified_tokens_per_pos",
    *_V0_ONLY,
)

DIALECT = Dialect(
    name=NAME,
    title="vLLM",
    owner="vllm",
    weights_path="/weight_info",
    prefix="vllm",
    rank_label="engine",
    counters=(
        *_SPECULATION,
        "generation_tokens",
        "generation_tokens_created",
        "request_generation_tokens_sum",
        "request_success",
        "num_requests_running",
        "num_requests_waiting",
        "num_requests_waiting_by_reason",
        "engine_sleep_state",
        "kv_cache_usage_perc",
        "num_preemptions",
        "prefix_cache_queries",
        "prefix_cache_hits",
        "external_prefix_cache_queries",
        "external_prefix_cache_hits",
        # Their names before 0.9.2.
        "gpu_cache_usage_perc",
        "gpu_prefix_cache_queries",
        "gpu_prefix_cache_hits",
    ),
    histograms=(
        "request_queue_time_seconds",
        "time_to_first_token_seconds",
        "request_time_per_output_token_seconds",
        "e2e_request_latency_seconds",
    ),
    read_metrics=_read_metrics,
    shows_progress=True,
    metrics_hint="start vLLM without --disable-log-stats",
    speculation_hint="start vLLM with --speculative-config",
    read_response=_read_response,
    stats_have_steps=True,
    stats_hint="start vLLM 0.29 or newer with --per-request-spec-decode-metrics detailed",
    stats_since=(0, 29),
    stats_flag="--per-request-spec-decode-metrics detailed",
    tap_since=(0, 26),
    read_log_line=_read_log_line,
    # Of `vllm bench serve` as printed and as saved, and of the example for offline inference.
    result_names={
        "steps": "Drafts|(?:spec_decode_)?num_drafts",
        "drafted": "Draft tokens|(?:spec_decode_|num_)+draft_tokens",
        "verified": "Verified tokens|(?:spec_decode_|num_)+verified_tokens",
        "accepted": "Accepted tokens|(?:spec_decode_|num_)+accepted_tokens",
        "length": "(?:mean a|A)cceptance length|spec_decode_acceptance_length",
        "percent_at": r"Position \d+",
        "share_at": r"acceptance at token \d+|spec_decode_per_position_acceptance_rates \d+",
    },
)
