"""The report as JSON. A figure that cannot be known is None, and `missing` says what gives it."""

from typing import Annotated

import msgspec
from msgspec import Meta

from specwatch.monitor.audit.messages import SpanQuestion
from specwatch.monitor.slo_rows import ErrorBudget
from specwatch.verdicts import Severity, Verdict

Interval = tuple[float, float]
"""The least and the most that a figure may be. docs/report.md says what each covers."""


class Working(msgspec.Struct, kw_only=True):
    """What the savings are worked out from: the speculating requests that the curve reaches."""

    requests: int
    output_tokens: int
    replica_hours: float
    """For which replicas were busy with them."""
    replica_hours_without_speculation: float | None = None
    gpus_per_replica: int
    replica_hour_dollars: float | None
    curve: str | None
    """Where the time of a plain step came from."""
    covered_ratio: float | None = None
    """Their share of the busy time of all speculating requests."""
    busy_ratio: float | None = None
    """That of all speculating requests, over the hours in which each replica served any."""


class SavingsRow(msgspec.Struct, kw_only=True):
    """The speculating requests of one workload, adapter, context, batch bucket or method."""

    by: str
    name: str
    requests: int
    acceptance_length: float | None
    gpu_hours: float
    speedup: float | None
    speedup_interval: Interval | None
    gpu_hours_saved: float | None


class Moment(msgspec.Struct, kw_only=True):
    ts: int
    acceptance_length: float | None
    speedup: float | None


class KAdvice(msgspec.Struct, kw_only=True):
    batch: str
    requests: int
    present_k: int
    k: int
    gain_ratio: float
    """Of speed: 0.1 is a tenth faster."""
    gain_interval: Interval
    p99_change_ratio: float | None
    """Of the time per token of the hundredth of requests that the draft serves worst."""


class Retraining(msgspec.Struct, kw_only=True):
    id: Annotated[str, Meta(description="For `specwatch report ids`.")]
    traffic: str
    workload: str | None
    adapter: str | None
    requests: int
    step_share: float
    alpha: float
    fitting_alpha: float
    acceptance_length: float
    fitting_acceptance_length: float
    gain_ratio: float
    """Of this traffic's decoding speed."""
    steps_won: int
    steps_won_ratio: float
    """Of all verify steps."""
    gpu_hours_won: float | None
    dollars_won: float | None
    ids_command: str


class IncidentCost(msgspec.Struct, kw_only=True):
    id: str
    verdict: Verdict
    severity: Severity
    state: str
    since: float
    until: float
    """Both lie within the report's span."""
    replicas: int
    steps_lost: int | None = None
    gpu_hours_lost: float | None = None
    gpu_hours_lost_interval: Interval | None = None
    dollars_lost: float | None = None
    why_unknown: str | None = None


class DeploymentReport(msgspec.Struct, kw_only=True):
    deployment: str
    decision: list[str] = []
    """Does it pay, what k, and should the draft be retrained."""
    since: float | None = None
    until: float | None = None
    """The span that was summed: that of the question, rounded outward to whole rollups."""
    requests: int = 0
    acceptance_length: float | None = None

    speedup: float | None = None
    speedup_interval: Interval | None = None
    gpu_hours_saved: float | None = None
    gpu_hours_saved_interval: Interval | None = None
    dollars_saved: float | None = None
    dollars_saved_interval: Interval | None = None
    dollars_per_million_tokens: float | None = None
    dollars_per_million_tokens_without: float | None = None
    dollars_per_million_tokens_without_interval: Interval | None = None
    working: Working | None = None
    breakdown: list[SavingsRow] = []
    loses_on: list[SavingsRow] = []
    timeline: list[Moment] = []
    timeline_step_s: int | None = None

    version: str | None = None
    """The one that the advice on k and on retraining is about."""
    method: str | None = None
    k_by_batch: dict[str, int] | None = None
    k_for_vllm: list[list[int]] | None = None
    """The same as `num_speculative_tokens_per_batch_size`: first batch, last batch and k."""
    k_gain_ratio: float | None = None
    k_gain_interval: Interval | None = None
    k_advice: list[KAdvice] = []
    retrain_on: list[Retraining] = []
    served_well: list[str] | None = None
    """The kinds of traffic on which a fitting draft would win nothing. None if none is known."""

    incidents: list[IncidentCost] = []
    slos: list[ErrorBudget] = []
    notes: list[str] = []
    """What a reader must know to take the figures rightly."""
    missing: list[str] = []

    def lacks(self, what: str, remedy: str) -> None:
        self.missing.append(f"{what}: {remedy}")


class SavingsReport(msgspec.Struct):
    deployments: list[DeploymentReport]
    missing: list[str] = []
    """Settings that name a deployment which the store does not have."""


class IdsQuestion(SpanQuestion, kw_only=True):
    of: Annotated[
        str,
        Meta(max_length=100, pattern=r"^[^\x00]*$", description="A finding, or a `retrain_on` id."),
    ]
    limit: Annotated[int, Meta(ge=1, le=1_000_000, description="The newest so many.")] = 100_000


class RequestIds(msgspec.Struct, kw_only=True):
    deployment: str
    selection: Annotated[str, Meta(description="Which requests these are, in words.")]
    request_ids: Annotated[list[str], Meta(description="Each once, oldest first.")]
    without_id: Annotated[int, Meta(description="Such requests whose record has no id.")]
    over_limit: int
    expired: Annotated[int, Meta(description="Those whose records are gone, or were not read.")]
    expired_is_estimate: bool = False
    unread_before: Annotated[
        float | None, Meta(description="Older records were too many; ask again with `until`.")
    ] = None
