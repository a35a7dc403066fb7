"""What the detector says about a deployment: its findings, and how well it can see."""

from typing import Literal

import msgspec

from specwatch.verdicts import Severity, Verdict

Grounds = Literal["breadth", "contrast", "step", "probes"]
"""Evidence that traffic cannot fake. drift/stats/ruling_out_traffic.py has the tests."""
Ending = Literal["recovered", "rolled_back", "gone", "accepted"]
BaselineState = Literal["learning", "provisional", "pinned"]


class Estimate(msgspec.Struct, frozen=True):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class IdentityChange(msgspec.Struct, frozen=True):
    field: str
    """`target`, `draft`, `method`, `engine_version` or `k`."""
    before: str | None
    after: str | None


class SegmentEvidence(msgspec.Struct, frozen=True, kw_only=True):
    segment: str
    requests: int
    expected_alpha: float
    observed_alpha: float


class PositionEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """Of the steps that reached a draft position, the share that passed it."""

    position: int
    """From 0, as in the metrics."""
    expected_rate: float
    observed_rate: float


class TimelinePoint(msgspec.Struct, frozen=True, kw_only=True):
    ts: float
    requests: int
    expected_alpha: float
    observed_alpha: float


class Marks(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the requests of a misfit have in common, in terms of their records."""

    workload: str | None = None
    adapter: str | None = None
    client: str | None = None
    options: tuple[str, ...] = ()
    """As a segment's name has them, such as `structured`."""
    prefix_hash: str | None = None
    prompt_tokens: tuple[int, int] | None = None
    max_alpha: float | None = None
    """It stands in for the kind of prompt, which only the baseline of that time could tell."""


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One cause, however many replicas it hits. Times are Unix seconds."""

    id: str
    deployment: str
    replicas: tuple[str, ...]
    """All that it ever hit."""
    cleared_replicas: tuple[str, ...] = ()
    """While it is open, those of them that no longer show it."""
    verdict: Verdict
    severity: Severity
    state: Literal["open", "resolved"]
    opened_at: float
    change_at: float
    resolved_at: float | None = None
    ending: Ending | None = None
    """Why it resolved. None while it is open, and where an earlier release opened it and no
    reason is known."""
    accepted_by: str | None = None
    """Who replaced the baseline, where that ended it."""
    grounds: tuple[Grounds, ...] = ()
    """What has ruled out traffic as the cause."""
    summary: str = ""
    next_command: str | None = None

    requests: int = 0
    """Scored requests behind the evidence, which is the strongest that was ever seen."""
    expected_alpha: float | None = None
    observed_alpha: float | None = None
    like_for_like: Estimate | None = None
    """The change of alpha among requests of the same kind."""
    mix: float | None = None
    """The change of alpha that the mix of traffic explains."""
    length_change_ratio: Estimate | None = None
    """The like-for-like change of acceptance length: -0.2 is a fifth less."""
    tokens_lost_per_s: float | None = None
    identity_changes: tuple[IdentityChange, ...] = ()
    segments: tuple[SegmentEvidence, ...] = ()
    positions: tuple[PositionEvidence, ...] = ()
    timeline: tuple[TimelinePoint, ...] = ()
    traffic_share: float | None = None
    """The share of recent requests that a `draft_misfit` is about."""
    example_requests: tuple[str, ...] = ()
    """The `request_id`s of a few of them, or of looping outputs, to look up in the user's logs."""
    marks: Marks | None = None
    adapter: str | None = None
    """Set if the loss lies mainly in this adapter's requests, while others are served as usual."""
    min_prompt_tokens: int | None = None
    """Set if it lies mainly in prompts this long or longer, while shorter ones do as usual."""

    acknowledged_at: float | None = None
    acknowledged_by: str | None = None

    @property
    def affected_replicas(self) -> tuple[str, ...]:
        """Those that still show it; of a resolved finding, all."""
        cleared = set(self.cleared_replicas)
        return tuple(replica for replica in self.replicas if replica not in cleared)


class DetectorStatus(msgspec.Struct, frozen=True, kw_only=True):
    deployment: str
    baseline: BaselineState
    baseline_requests: int
    baseline_needs: int
    """Requests before the first are scored."""
    unscored_ratio: float | None = None
    """The share of recent requests with verify steps that could not be scored."""
    expected_alpha: float | None = None
    """For the recent mix of traffic."""
    observed_alpha: float | None = None
    alpha_at: float | None = None
    """The `ts` of the newest record behind the two alphas. None where that is not known."""


class BaselineSegment(msgspec.Struct, frozen=True, kw_only=True):
    segment: str
    requests: int
    """Distinct ones; repeats of a prompt count once."""
    alpha: float
    deviation: float


class BaselineSummary(msgspec.Struct, frozen=True, kw_only=True):
    """While the state is `learning`, only the counts are known."""

    deployment: str
    state: BaselineState
    requests: int
    needs: int
    created_at: float | None = None
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    engine_version: str | None = None
    k: int | None = None
    feature_kind: str | None = None
    alpha: float | None = None
    segments: tuple[BaselineSegment, ...] = ()
    """Those that are scored, the largest first."""
