"""SGLang, from 0.4 to 1.0. Before 1.0 it has gauges of acceptance but no counters."""

import re

import msgspec

from specwatch.engines.dialect import (
    Description,
    Dialect,
    LogLine,
    ResponseFields,
    ResponseStats,
    StepHistogram,
    stats_of_choices,
    steps_reaching,
    totals_of_histogram,
    wrapped,
)
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import RankSeries
from specwatch.record import MAX_K, Count, StepTokens
from specwatch.roles import Role, role_named
from specwatch.sglang_settings import changed_settings

NAME = "sglang"
_LEAST_RATE = 1e-6
_FULL_SHARE = 0.9
_DEFERRED = (
    "num_grammar_queue_reqs",
    "num_prefill_bootstrap_queue_reqs",
    "num_prefill_inflight_queue_reqs",
    "num_decode_prealloc_queue_reqs",
    "num_decode_transfer_queue_reqs",
)
_STEPS_A_LINE = 40
"""The default of --decode-log-interval."""
_DECODE_LINE = wrapped(r"Decode batch(?:[^#]{0,40}#running-req: (\d{1,9}),)?")
_PREFILL_LINE = wrapped(r"#new-token: (\d{1,9}), #cached-token: (\d{1,9}),")
_LENGTH = wrapped(r"(?<!block\s)accept len: (\d{1,3}\.\d\d)(?:, accept rate: (\d\.\d\d))?")
_QUEUE = wrapped(r"#queue-req: (\d{1,9})")
_RANK = re.compile(r"(?<![A-Z_])DP(\d{1,4})")
_ARGUMENT = re.compile(r"\bspeculative_(algorithm|draft_model_path|adaptive)'?[=:] ?'?([^',]*)")


def _read_metrics(family: RankSeries) -> EngineSample:
    length = family.value("spec_accept_length") or 0  # 0 with speculation off, else at least 1
    steps = family.count("realtime_spec_verify_calls")
    decode_tokens = family.count("realtime_tokens", mode="decode")
    tree_size = family.count("spec_num_draft_tokens") or 0  # with its root, which is no draft
    possible_k = _possible_k(length, family.value("spec_accept_rate") or 0, rounding=1e-6)
    if 1 < tree_size <= MAX_K:
        possible_k = frozenset({tree_size - 1})
    if decode_tokens is None:
        steps = None
    finished = family.count("num_requests")
    role, (waiting, deferred) = _role(family), _queues(family)
    # A decode pod repeats what its prefill pod found in its cache.
    queried = None if role == "decode" else family.count("prompt_tokens")
    return EngineSample(
        engine=NAME,
        role=role,
        speculation=_speculates(family, length, steps, decode_tokens),
        k=min(possible_k) if len(possible_k) == 1 else None,
        steps=steps,
        # A verify step makes its accepted tokens and one more.
        accepted=None if steps is None else max(0, (decode_tokens or 0) - steps),
        gauge_length=length if length >= 1 else None,
        output_tokens=family.count("generation_tokens"),
        decode_tokens=decode_tokens,
        finished_steps=family.count("spec_verify_calls"),
        requests=None if finished is None else {"ok": finished},
        # With priority scheduling the total has an empty priority, beside its parts.
        running=family.count("num_running_reqs", priority=""),
        waiting=waiting,
        deferred=deferred,
        queue_wait=family.buckets("queue_time_seconds"),
        first_token=family.buckets("time_to_first_token_seconds"),
        time_per_output_token=family.buckets("request_time_per_output_token_seconds"),
        duration=family.buckets("e2e_request_latency_seconds"),
        kv_cache_used=family.share("token_usage"),
        preemptions=_retractions(family),
        prefix_queried=queried,
        prefix_hit=None if queried is None else family.count("cached_tokens") or 0,
    )


def _role(family: RankSeries) -> Role | None:
    kind = (family.labels("num_running_reqs") or family.labels("num_requests")).get("engine_type")
    return None if kind == "dynamic" else role_named(kind) or "both"


def _queues(family: RankSeries) -> tuple[int | None, int | None]:
    """Requests that wait for room, and those that wait for a peer or a grammar.

    A decode pod's prealloc queue has both kinds. It lacks room when running requests fill the
    cache, and not when transfers that never end do.
    """
    waiting = family.count("num_queue_reqs", priority="")
    held = {name: family.count(name, priority="") or 0 for name in _DEFERRED if name in family}
    in_transfer = family.share("prealloc_full_token_usage") or 0
    is_full = (family.share("token_usage") or 0) - in_transfer >= _FULL_SHARE
    if is_full and waiting is not None and family.count("num_running_reqs", priority=""):
        waiting += held.pop("num_decode_prealloc_queue_reqs", 0)
    return waiting, sum(held.values()) if held else None


def _retractions(family: RankSeries) -> int | None:
    """The counter is made at the first one. Releases that count tokens as they come have it."""
    counted = family.count("num_retracted_requests")
    return 0 if counted is None and "realtime_tokens" in family else counted


def _speculates(
    family: RankSeries, length: float, steps: int | None, decode_tokens: int | None
) -> bool | None:
    if length or steps:
        return True
    return False if "spec_accept_length" in family or decode_tokens else None


def _possible_k(length: float, rate: float, rounding: float) -> frozenset[int]:
    """The values of k at which an acceptance length and a rate agree.

    Up to 0.5.10 the rate counts the bonus token, and nothing beside it names the version.

    >>> [set(_possible_k(*gauges, 1e-6)) for gauges in ((2.8, 0.6), (2.8, 0.7), (1.0, 0.25))]
    [{3}, {3}, {3}]
    """
    if length < 1 or rate < _LEAST_RATE:
        return frozenset()
    candidates = ((round((length - 1) / rate), 0), (round(length / rate) - 1, 1))
    return frozenset(
        k
        for k, bonus in candidates
        if 1 <= k <= MAX_K
        and abs(rate * (k + bonus) - (length - 1 + bonus)) <= rounding * (k + bonus + 1)
    )


def _read_log_line(line: str) -> LogLine | None:
    if "server_args=" in line:
        return _read_arguments(line)
    if not ("batch" in line or "accept len" in line):
        return None
    named = _RANK.search(line)
    rank = int(named[1]) if named else None
    if prefill := _PREFILL_LINE.search(line):
        new, hit = int(prefill[1]), int(prefill[2])
        return LogLine(
            EngineSample(engine=NAME, rank=rank, prefix_queried=new + hit, prefix_hit=hit)
        )
    decode, stated, queue = _DECODE_LINE.search(line), _LENGTH.search(line), _QUEUE.search(line)
    if not (decode or stated):
        return None
    length = float(stated[1]) if stated else 0
    running = int(decode[1]) if decode and decode[1] else None
    is_damaged = not stated and "accept" in line
    # The length stands before the queue, so a line that has only the queue had no drafts.
    tokens = (running or 0) * _STEPS_A_LINE * (length or bool(queue and not is_damaged))
    sample = EngineSample(
        engine=NAME,
        rank=rank,
        speculation=True if length or is_damaged else None,
        gauge_length=length if length >= 1 else None,
        decode_tokens=round(tokens) or None,
        running=running,
        waiting=int(queue[1]) if queue else None,
    )
    possible_k = _possible_k(length, float((stated and stated[2]) or 0), rounding=0.005)
    return LogLine(sample, possible_k=possible_k, cut_off=is_damaged or not queue)


def _read_arguments(line: str) -> LogLine:
    given = {name: value for name, value in _ARGUMENT.findall(line) if value != "None"}
    sample = EngineSample(
        engine=NAME,
        speculation=True if "algorithm" in given else None,
        method=given.get("algorithm", "").lower() or None,
        draft=given.get("draft_model_path"),
        depth_unknown=given.get("adaptive") == "True",
    )
    return LogLine(sample)


class _ServerInfo(msgspec.Struct):
    version: str | None = None
    model_path: str | None = None
    speculative_algorithm: str | None = None
    speculative_draft_model_path: str | None = None
    speculative_num_draft_tokens: StepTokens | None = None
    disaggregation_mode: str | None = None
    enable_pd_role_switch: bool | None = None


def _read_info(body: bytes) -> Description:
    info = msgspec.json.decode(body, type=_ServerInfo)
    mode = info.disaggregation_mode
    settings = changed_settings(msgspec.json.decode(body, type=dict[str, object]))
    return Description(
        version=info.version,
        target=info.model_path,
        draft=info.speculative_draft_model_path,
        method=info.speculative_algorithm and info.speculative_algorithm.lower(),
        settings=settings,
        k=(info.speculative_num_draft_tokens or 1) - 1 or None,
        depth_unknown="adaptive" in settings,
        role=role_named(mode) or "both" if mode and not info.enable_pd_role_switch else None,
    )


class _Details(msgspec.Struct):
    spec_verify_ct: Count = 0
    spec_num_correct_drafts: Count | None = None
    spec_num_proposed_drafts: Count | None = None
    spec_correct_drafts_histogram: StepHistogram = []
    spec_cap_lens_histogram: StepHistogram = []
    """Steps by the tokens verified, with the one that is no draft, where the engine caps them."""
    # The names in `meta_info` of 0.5.
    spec_accept_token_num: Count | None = None
    spec_draft_token_num: Count | None = None
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class _Extension(msgspec.Struct):
    spec_tokens_details: _Details | list[_Details] | None = None
    """A list where n > 1. Of several prompts with n = 1, it tells only the first."""


def _read_response(fields: ResponseFields) -> ResponseStats | None:
    if "sglext" in fields:
        given = msgspec.json.decode(
            fields["sglext"], type=_Extension, strict=False
        ).spec_tokens_details
    elif "meta_info" in fields:  # the native /generate
        given = msgspec.json.decode(fields["meta_info"], type=_Details, strict=False)
    else:
        return None
    if not given:
        return ResponseStats(engine=NAME)
    if isinstance(given, list):  # it is whole, although it leaves out outputs of one token
        return msgspec.structs.replace(stats_of_choices(list(map(_stats_of, given))), choices=None)
    return _stats_of(given)


def _stats_of(given: _Details) -> ResponseStats:
    steps, tokens = given.spec_verify_ct, given.completion_tokens
    stats = ResponseStats(
        engine=NAME, choices=1, prompt_tokens=given.prompt_tokens, output_tokens=tokens
    )
    drafted = given.spec_num_proposed_drafts or given.spec_draft_token_num
    accepted = given.spec_num_correct_drafts or given.spec_accept_token_num or 0
    if not steps:
        return stats
    if not drafted:
        length = max(1.0, (tokens - 1) / steps) if tokens else None
        return msgspec.structs.replace(stats, gauge_length=length)
    k = drafted // steps if drafted % steps == 0 and drafted // steps <= MAX_K else None
    capped = given.spec_cap_lens_histogram[1:]
    verified = steps_reaching(capped, k) if k and sum(capped) == steps else None
    histogram = given.spec_correct_drafts_histogram
    totals = totals_of_histogram(
        steps, drafted, accepted, histogram, k, sum(verified) if verified else None, verified
    )
    return msgspec.structs.replace(stats, k=k, totals=totals)


DIALECT = Dialect(
    name=NAME,
    title="SGLang",
    owner="sglang",
    info_paths=("/server_info", "/get_server_info"),
    read_info=_read_info,
    weights_path="/model_info",
    prefix="sglang",
    rank_label="dp_rank",
    counters=(
        "spec_accept_length",
        "spec_accept_rate",
        "spec_num_draft_tokens",
        "realtime_spec_verify_calls",
        "realtime_tokens",
        "spec_verify_calls",
        "generation_tokens",
        "num_requests",
        "num_running_reqs",
        "num_queue_reqs",
        *_DEFERRED,
        "token_usage",
        "prealloc_full_token_usage",
        "num_retracted_requests",
        "prompt_tokens",
        "cached_tokens",
    ),
    histograms=(
        "queue_time_seconds",
        "time_to_first_token_seconds",
        "request_time_per_output_token_seconds",
        "e2e_request_latency_seconds",
    ),
    read_metrics=_read_metrics,
    metrics_hint="start SGLang with --enable-metrics",
    speculation_hint="start SGLang with --speculative-algorithm",
    read_response=_read_response,
    request_fields={"return_spec_tokens_details": True},
    added_to_response=("sglext", "spec_tokens_details"),
    stats_have_steps=True,
    stats_hint="unset SGLANG_RUST_SERVER, whose OpenAI routes drop them, as SGLang before 1.0 does",
    stats_since=(1, 0),
    tap_since=(1, 0),
    read_log_line=_read_log_line,
    result_names={"length": "Accept length|accept_length"},
)
