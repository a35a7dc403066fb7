"""What Specwatch must know about an engine in order to read it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from specwatch.acceptance import Totals, sum_if_known, sum_of_totals
from specwatch.engines.sample import EngineSample, totals_of_counts
from specwatch.engines.series import RankSeries
from specwatch.record import MAX_K, Count, Outcome
from specwatch.roles import Role

ResponseFields = Mapping[str, msgspec.Raw]
"""The top level of a response, or of one event of a stream."""
StepHistogram = Annotated[list[Count], msgspec.Meta(max_length=MAX_K + 1)]
"""How many verify steps accepted 0, 1, 2 ... draft tokens."""


class ResponseStats(msgspec.Struct, frozen=True, kw_only=True):
    """What a response says about its request. What it does not say is None."""

    engine: str | None = None
    id: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    queue_wait_s: float | None = None

    k: int | None = None
    totals: Totals | None = None
    """Set whenever the response has counts, also where `accepted` gives them step by step."""
    accepted: list[int] | None = None
    drafted: list[int] | None = None
    """Step by step; None where every step drafted k tokens."""
    verified: list[int] | None = None
    """Step by step; None where the target verified all that was drafted."""
    gauge_length: float | None = None
    """An acceptance length that comes without counts."""
    choices: int | None = None
    """How many outputs the counts are of, where they may not be of the whole request."""


class LogLine(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one line of an engine's log says."""

    sample: EngineSample
    cumulative: bool = False
    """Its counts are since the engine started, not since the line before."""
    follows: bool = False
    """It adds to the line before it, which alone may name the rank."""
    rates: tuple[float, ...] = ()
    """The share of steps that accepted each position, where the line does not tell the steps."""
    tokens_per_s: float | None = None
    """That the engine generated; on a line that follows, those that verify steps made."""
    possible_k: frozenset[int] = frozenset()
    version: str | None = None
    cut_off: bool = False
    """Its end is missing, or comes on the next line."""


def wrapped(pattern: str) -> re.Pattern[str]:
    """A pattern for log lines, in which a space stands for any number: wrapping drops some."""
    return re.compile(pattern.replace(" ", r"\s*+"))


RATES = r"\d\.\d{3}(?:, \d\.\d{3})*+"


def rates_in(text: str | None) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")[:MAX_K])) if text else ()


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """What a server says about itself."""

    engine: str | None = None
    version: str | None = None
    model: str | None = None
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    settings: Mapping[str, object] | None = None
    """The method's settings that move acceptance and are not at their defaults."""
    k: int | None = None
    depth_unknown: bool = False
    """It drafts more or fewer than k tokens as it sees fit, and reports every step as k."""
    role: Role | None = None


class Weights(msgspec.Struct, frozen=True):
    """What a server says of the weights that it holds now, which a reload changes."""

    weight_version: str | None = None
    model_path: str | None = None


class _Version(msgspec.Struct):
    version: str


def _read_version(body: bytes) -> Description:
    return Description(version=msgspec.json.decode(body, type=_Version).version)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    title: str
    owner: str
    """How `owned_by` starts in `/v1/models`."""
    info_paths: tuple[str, ...] = ("/version",)
    """The first that it has is read."""
    read_info: Callable[[bytes], Description] = _read_version
    weights_path: str | None = None

    metrics_path: str = "/metrics"
    prefix: str
    rank_label: str | None = None
    counters: tuple[str, ...]
    """The counters and gauges that `read_metrics` uses, without the prefix and `_total`."""
    histograms: tuple[str, ...] = ()
    read_metrics: Callable[[RankSeries], EngineSample]
    shows_progress: bool = False
    """Tokens and running requests are current at every step, so a stall can be seen."""
    metrics_hint: str
    """What makes the engine serve its metrics."""
    speculation_hint: str
    """What makes it speculate."""

    read_response: Callable[[ResponseFields], ResponseStats | None]
    request_fields: Mapping[str, object] = field(default_factory=dict)
    """What a request must carry for its response to have stats."""
    added_to_response: tuple[str, str] | None = None
    """What `request_fields` add: a key at the top of a response, and the key inside that."""
    stats_have_steps: bool = False
    stats_hint: str
    """What makes the engine put speculation stats into responses."""

    stats_since: tuple[int, int] | None = None
    """The first release that can."""
    stats_flag: str | None = None
    """What such a release must be started with."""
    tap_since: tuple[int, int] | None = None
    """The oldest release that the tap is tested in."""

    read_log_line: Callable[[str], LogLine | None]
    result_names: Mapping[str, str] = field(default_factory=dict)
    """Patterns of the names in its benchmarks' results, by the figure that they give."""


def outcomes(by_finish_reason: Mapping[str, int]) -> dict[Outcome, int] | None:
    """Engines count aborted and failed requests under `request_success_total` too."""
    unhappy: dict[str, Outcome] = {
        "abort": "aborted",
        "cancelled": "aborted",
        "error": "server_error",
        "timeout": "server_error",
    }
    counts: dict[Outcome, int] = {}
    for reason, count in by_finish_reason.items():
        outcome = unhappy.get(reason, "ok")
        counts[outcome] = counts.get(outcome, 0) + count
    return counts or None


def totals_of_histogram(
    steps: int,
    drafted: int,
    accepted: int,
    histogram: Sequence[int],
    k: int | None,
    verified: int | None = None,
    position_verified: Sequence[int] | None = None,
) -> Totals:
    """A histogram that does not add up to the counts is left out.

    >>> totals_of_histogram(4, 8, 3, [2, 1, 1], 2).position_accepted
    (2, 1)
    """
    adds_up = sum(histogram) == steps and sum(n * c for n, c in enumerate(histogram)) == accepted
    if not (k and adds_up) or any(histogram[k + 1 :]):
        return totals_of_counts(steps, drafted, accepted, verified=verified)
    reached = steps_reaching(histogram, k)
    return totals_of_counts(steps, drafted, accepted, reached, position_verified, verified)


def stats_of_choices(choices: Sequence[ResponseStats]) -> ResponseStats:
    """Add up the outputs of one request. One without counts had no verify step."""
    if len(choices) == 1:
        return choices[0]
    counted = [each.totals for each in choices if each.totals]
    depths = {each.k for each in choices if each.totals}
    return ResponseStats(
        engine=choices[0].engine,
        choices=sum(each.choices or 1 for each in choices),
        prompt_tokens=choices[0].prompt_tokens,
        output_tokens=sum_if_known([each.output_tokens for each in choices]),
        k=depths.pop() if len(depths) == 1 else None,
        totals=sum_of_totals(counted) if counted else None,
    )


def steps_reaching(histogram: Sequence[int], k: int) -> tuple[int, ...]:
    """For each draft position, the steps with more tokens than that."""
    return tuple(sum(histogram[position + 1 :]) for position in range(k))
