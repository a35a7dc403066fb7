"""An engine's counters at one moment, or their increase over a window."""

from collections.abc import Mapping, Sequence

import msgspec

from specwatch.acceptance import Totals
from specwatch.record import Outcome
from specwatch.roles import Role

# An engine trims a request's last draft to fit its length limit. So few leave k as good as fixed.
_TRIMMED_SHARE = 0.01
_TOKENS_TO_SHOW_DRAFTS = 500
"""Some engines make their speculation series, or set their gauge, only after the first steps."""
DEPTH_UNKNOWN = (
    "with --speculative-adaptive, SGLang drafts fewer tokens under load and does not say how many, "
    "so a short draft cannot be told from a rejected one"
)


class Buckets(msgspec.Struct, frozen=True):
    """A histogram of seconds. Counts are cumulative, and the last edge is infinite."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]
    total_s: float


class EngineSample(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One data-parallel rank of one engine. What the engine does not say is None."""

    engine: str
    model: str | None = None
    rank: int | None = None
    """None for an engine with one rank, and for counters that all ranks share."""
    target: str | None = None
    """The pod or instance, where the series came through Prometheus."""
    scraped_by: str = ""
    """Tells apart several scrapes of one target, whose counters are read at different times."""
    started_at: float | None = None
    role: Role | None = None
    """None where only the length of its outputs could show that it is a prefill pod."""

    speculation: bool | None = None
    method: str | None = None
    draft: str | None = None
    k: int | None = None
    depth_unknown: bool = False

    steps: int | None = None
    drafted: int | None = None
    verified: int | None = None
    accepted: int | None = None
    position_drafted: tuple[int, ...] | None = None
    position_accepted: tuple[int, ...] | None = None
    gauge_length: float | None = None
    """An acceptance length that the engine gives without a sample size, and keeps while idle."""
    estimated: bool = False
    """The speculation counts are made from `gauge_length` and the tokens generated."""

    output_tokens: int | None = None
    decode_tokens: int | None = None
    """Tokens from decode steps, counted as they are made; so not a request's first token."""
    finished_tokens: int | None = None
    finished_steps: int | None = None
    """Of finished requests only, where `output_tokens` and `steps` count running ones too."""
    requests: Mapping[Outcome, int] | None = None
    running: int | None = None
    waiting: int | None = None
    """Requests that lack nothing but room."""
    deferred: int | None = None
    """Requests that wait for a KV peer or a grammar."""
    asleep: bool = False
    queue_wait: Buckets | None = None
    first_token: Buckets | None = None
    time_per_output_token: Buckets | None = None
    duration: Buckets | None = None

    kv_cache_used: float | None = None
    preemptions: int | None = None
    prefix_queried: int | None = None
    prefix_hit: int | None = None
    """Prompt tokens that were looked up in the prefix cache, and those found there."""

    caveats: tuple[str, ...] = ()
    """What a person who reads the engine's own figures should know about them."""

    @property
    def finished(self) -> int | None:
        return None if self.requests is None else sum(self.requests.values())

    @property
    def is_plain(self) -> bool:
        """Whether counters since the engine's start show that it is not set up to speculate.

        Speculation counters that stand at 0 do not: an engine that finds nothing to draft has them.
        """
        decoded = self.decode_tokens or (self.output_tokens or 0) - (self.finished or 0)
        has_none = self.speculation is False and self.drafted is None
        return has_none and decoded >= _TOKENS_TO_SHOW_DRAFTS and self.role != "prefill"

    def without_traffic(self) -> "EngineSample":
        """Only the counters of the caches, for requests that are counted elsewhere."""
        return EngineSample(
            engine=self.engine,
            model=self.model,
            role=self.role,
            preemptions=self.preemptions,
            prefix_queried=self.prefix_queried,
            prefix_hit=self.prefix_hit,
        )

    @property
    def totals(self) -> Totals | None:
        if self.depth_unknown:
            return None
        drafted = self.drafted
        if drafted is None and self.steps is not None and self.k:
            drafted = max(self.steps * self.k, self.accepted or 0)
        if drafted is None or self.accepted is None or self.accepted > drafted:
            return None
        positions = (self.position_accepted, self.position_drafted)
        return totals_of_counts(self.steps, drafted, self.accepted, *positions, self.verified)


def totals_of_counts(
    steps: int | None,
    drafted: int,
    accepted: int,
    position_accepted: Sequence[int] | None = None,
    position_drafted: Sequence[int] | None = None,
    verified: int | None = None,
) -> Totals:
    """Add what follows from the counts where every step offered the same number of tokens.

    Where that varied, a step that accepted all of a short draft looks like a rejection in a long
    one, so rejections stay unknown.

    >>> totals_of_counts(10, 20, 12, [8, 4]).rejections
    6
    >>> totals_of_counts(10, 15, 12, [8, 4]).rejections is None
    True
    >>> totals_of_counts(10, 30, 12, [8, 4, 0], [9, 9, 0], verified=18).rejections
    5
    """
    if verified is not None and not accepted <= verified < drafted:
        verified = None
    rejections = None
    if steps is not None and position_accepted:
        k = len(position_accepted)
        shortfall = steps * k - (drafted if verified is None else verified)
        if not position_drafted and abs(shortfall) <= _TRIMMED_SHARE * steps:
            position_drafted = (steps,) * k
        if position_drafted:
            rejections = _rejections(steps, position_drafted, position_accepted)
    return Totals(
        steps=steps,
        drafted=drafted,
        verified=verified,
        accepted=accepted,
        rejections=rejections,
        position_drafted=position_drafted,
        position_accepted=position_accepted,
    )


def _rejections(steps: int, offered: Sequence[int], accepted: Sequence[int]) -> int | None:
    """By position. A step that offered nothing is no trial."""
    trials = min(steps, offered[0])
    depth = min(sum(map(bool, offered)), len(accepted))
    if abs(trials * depth - sum(offered)) > _TRIMMED_SHARE * trials:
        return None
    return max(0, trials - accepted[depth - 1])
