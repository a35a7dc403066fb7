"""llama.cpp's `llama-server`. New builds have vLLM's speculation counters; b9222 has none."""

import msgspec

from specwatch.acceptance import Totals
from specwatch.engines.dialect import (
    RATES,
    Description,
    Dialect,
    LogLine,
    ResponseFields,
    ResponseStats,
    rates_in,
    wrapped,
)
from specwatch.engines.sample import EngineSample
from specwatch.engines.series import RankSeries
from specwatch.record import Count

NAME = "llama.cpp"


def _read_metrics(family: RankSeries) -> EngineSample:
    drafted = family.count("spec_decode_num_draft_tokens")
    output_tokens = family.count("tokens_predicted")
    cached, computed = family.count("prompt_tokens_cached"), family.count("prompt_tokens") or 0
    sample = EngineSample(
        engine=NAME,
        role="both",
        output_tokens=output_tokens,
        running=family.count("requests_processing"),
        waiting=family.count("requests_deferred"),  # its word for those that wait for a slot
        kv_cache_used=family.share("kv_cache_usage_ratio"),  # only old builds have it
        prefix_queried=None if cached is None else cached + computed,
        prefix_hit=cached,
    )
    if drafted is None:
        caveat = "This build of llama-server counts speculation only in its log and responses."
        return msgspec.structs.replace(sample, caveats=(caveat,))
    return msgspec.structs.replace(
        sample,
        speculation=drafted > 0,  # the counters are there, at 0, with speculation off
        steps=family.count("spec_decode_num_drafts"),
        drafted=drafted,
        accepted=family.count("spec_decode_num_accepted_tokens"),
        position_accepted=family.positions("spec_decode_num_accepted_tokens_per_pos", "position"),
    )


class _Props(msgspec.Struct):
    build_info: str | None = None


class _Timings(msgspec.Struct):
    predicted_n: Count
    prompt_n: Count | None = None
    cache_n: Count = 0
    draft_n: Count | None = None
    draft_n_accepted: Count = 0


def _read_response(fields: ResponseFields) -> ResponseStats | None:
    if "timings" not in fields:
        return None
    timings = msgspec.json.decode(fields["timings"], type=_Timings, strict=False)
    # Steps stay unknown: a step for which nothing was drafted makes a token as well.
    totals = timings.draft_n and Totals(drafted=timings.draft_n, accepted=timings.draft_n_accepted)
    return ResponseStats(
        engine=NAME,
        prompt_tokens=None if timings.prompt_n is None else timings.prompt_n + timings.cache_n,
        output_tokens=timings.predicted_n,
        totals=totals or None,
    )


_N = r"(\d{1,15})"
_REQUEST_LINE = wrapped(
    rf"draft acceptance (?:rate )?= [\d.]+ \( {_N} accepted / {_N} generated\)"
    r"(?:, mean (?:len|acceptance length) = (\d{1,3}\.\d\d))?"
)
_POSITIONS = wrapped(rf"(?:per position|acc per pos|#acc rate/pos) = \(({RATES})\)")
_STATISTICS_LINE = wrapped(
    rf"statistics ([\w-]{{1,40}}):[^:]{{0,80}}#gen drafts = {_N}, #acc drafts = \d+, "
    rf"#gen tokens = {_N}, #acc tokens = {_N},"
)


def _read_log_line(line: str) -> LogLine | None:
    if not ("draft" in line or "print_timing" in line or "#calls" in line):
        return None
    positions = _POSITIONS.search(line)
    rates = rates_in(positions and positions[1])
    if match := _REQUEST_LINE.search(line):
        accepted, drafted = int(match[1]), int(match[2])
        accepted_a_step = sum(rates) or float(match[3] or 1) - 1
        steps = round(accepted / accepted_a_step) if accepted_a_step > 0 else None
        sample = EngineSample(
            engine=NAME,
            speculation=True,
            steps=steps,
            drafted=drafted,
            accepted=accepted,
            requests={"ok": 1},
        )
        return LogLine(sample, rates=rates)
    if match := _STATISTICS_LINE.search(line):  # of one drafter, after each request
        steps, drafted, accepted = map(int, match.groups()[1:])
        sample = EngineSample(
            engine=NAME,
            speculation=True,
            method=match[1],
            k=len(rates) or None,
            steps=steps,
            drafted=drafted,
            accepted=accepted,
            position_accepted=tuple(round(rate * steps) for rate in rates) or None,
        )
        return LogLine(sample, cumulative=True, follows=True)
    if rates:
        return LogLine(EngineSample(engine=NAME, speculation=True), follows=True, rates=rates)
    if "draft acceptance" in line or "#calls(b,g,a)" in line:
        return LogLine(EngineSample(engine=NAME, speculation=True), cut_off=True)
    return LogLine(EngineSample(engine=NAME), cut_off=True) if "print_timing" in line else None


DIALECT = Dialect(
    name=NAME,
    title="llama.cpp",
    owner="llamacpp",
    info_paths=("/props",),
    read_info=lambda body: Description(version=msgspec.json.decode(body, type=_Props).build_info),
    prefix="llamacpp",
    counters=(
        "spec_decode_num_drafts",
        "spec_decode_num_draft_tokens",
        "spec_decode_num_accepted_tokens",
        "spec_decode_num_accepted_tokens_per_pos",
        "tokens_predicted",
        "requests_processing",
        "requests_deferred",
        "kv_cache_usage_ratio",
        "prompt_tokens",
        "prompt_tokens_cached",
    ),
    read_metrics=_read_metrics,
    metrics_hint="start llama-server with --metrics, or use the relay (--listen), which needs none",
    speculation_hint="start llama-server with --spec-type",
    read_response=_read_response,
    stats_hint="start llama-server with --spec-type",
    read_log_line=_read_log_line,
)
