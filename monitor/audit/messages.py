"""The audit's questions and answers. Their fields are the API's parameters and its JSON."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from specwatch.drift.gate.figures import GateDecision, Limits
from specwatch.errors import BadInput
from specwatch.finding import BaselineSummary, Estimate, Finding

_NO_NUL = r"^[^\x00]*$"  # PostgreSQL's text cannot hold one
_Text = Annotated[str, Meta(max_length=1000, pattern=_NO_NUL)]
_Limit = Annotated[int, Meta(ge=1, le=10_000, description="Only the newest so many.")]
MOST_PROBED = 32
"""Replicas in one order."""
By = Literal["total", "workload", "position", "workload-position", "replica", "adapter", "context"]
CompareBy = Literal["segment", "adapter", "context"]
_Tokens = Annotated[int, Meta(ge=0, le=2**40)]


class NotFound(BadInput):
    pass


class Question(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class OfDeployment(Question, kw_only=True):
    deployment: Annotated[_Text | None, Meta(description="Only this deployment.")] = None


class SpanQuestion(OfDeployment, kw_only=True):
    since: Annotated[_Text | None, Meta(description="Such as 2h, 2026-03-01 or Unix s.")] = None
    until: Annotated[_Text | None, Meta(description="Likewise; a date includes its day.")] = None


class FindingsQuestion(SpanQuestion, kw_only=True):
    state: Literal["open", "resolved"] | None = None
    limit: _Limit = 1000


class FindingQuestion(Question, kw_only=True):
    id: _Text


class CompareQuestion(SpanQuestion, kw_only=True):
    a: Annotated[_Text, Meta(description="A target, a draft, TARGET,DRAFT or a version's number.")]
    b: Annotated[_Text, Meta(description="Likewise.")]
    by: Annotated[CompareBy, Meta(description="What a row of `segments` is about.")] = "segment"
    adapter: Annotated[_Text | None, Meta(description="Only this; empty, the base model.")] = None
    min_prompt_tokens: Annotated[_Tokens | None, Meta(description="Only from so many.")] = None
    max_prompt_tokens: Annotated[_Tokens | None, Meta(description="Only up to so many.")] = None


class GateQuestion(SpanQuestion, kw_only=True):
    stable: Annotated[_Text, Meta(description="A version, named as for `compare`.")]
    canary: Annotated[_Text, Meta(description="Likewise.")]
    max_loss: Annotated[float, Meta(gt=0, le=0.5, description="Of acceptance length.")] = (
        Limits().max_loss
    )
    max_slowdown: Annotated[
        float, Meta(gt=0, le=100, description="Of the time per token, and to the first.")
    ] = Limits().max_slowdown


class AcceptanceQuestion(SpanQuestion, kw_only=True):
    by: By = "workload"
    step: Annotated[_Text | None, Meta(description="Such as 5m; unset, 100 steps or so.")] = None


class LogQuestion(SpanQuestion, kw_only=True):
    limit: _Limit = 1000


class ExportQuestion(OfDeployment, kw_only=True):
    id: Annotated[
        Annotated[int, Meta(ge=0, lt=2**31)] | None, Meta(description="An earlier baseline.")
    ] = None


class Change(Question, kw_only=True):
    by: Annotated[_Text, Meta(description="Who does this, for the audit log.")] = "unknown"
    reason: Annotated[_Text | None, Meta(description="Why, for the audit log.")] = None


class Acknowledgement(Change, kw_only=True):
    id: _Text


class Reset(Change, kw_only=True):
    deployment: Annotated[_Text | None, Meta(description="Needed if there are several.")] = None


class Import(Reset, kw_only=True):
    baseline: Annotated[dict[str, Any], Meta(description="What an export gave.")]


class ProbeOrder(Change, kw_only=True):
    deployment: Annotated[_Text | None, Meta(description="Needed if there are several.")] = None
    replicas: Annotated[list[_Text], Meta(max_length=MOST_PROBED)]


State = Literal["page", "blind", "ticket", "idle", "learning", "partial", "ok"]
"""From the worst to the best."""


class Part(msgspec.Struct, frozen=True):
    """One thing that a status rests on. A part with several faults has an entry for each."""

    part: str
    state: State
    label: str
    evidence: Annotated[str, Meta(description="What was seen, or why it cannot be known.")]
    age_s: Annotated[float | None, Meta(description="Of the evidence, if there is any.")] = None
    finding: str | None = None


class Status(msgspec.Struct, frozen=True):
    deployment: str
    status: State
    label: Annotated[str, Meta(description="`Healthy` only if every part is `ok`.")]
    summary: str
    rests_on: list[Part]
    lost_records: Annotated[
        int, Meta(description="Those that collectors owed and never delivered, over about 90 days.")
    ] = 0


class Statuses(msgspec.Struct):
    deployments: list[Status]


class Findings(msgspec.Struct):
    findings: list[Finding]
    more: bool = False
    """Whether older ones were left out."""


class Measures(msgspec.Struct, kw_only=True):
    requests: int | None = None
    drafted: int = 0
    accepted: int = 0
    acceptance_rate: float | None = None
    acceptance_length: float | None = None
    alpha: float | None = None
    observed_alpha: float | None = None
    expected_alpha: float | None = None


class ServedVersion(Measures, kw_only=True):
    deployment: str
    number: int
    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None
    first_seen_at: float
    last_seen_at: float


class Versions(msgspec.Struct):
    versions: list[ServedVersion]


class Period(Measures, kw_only=True):
    deployment: str
    ts: int
    step_s: int
    workload: str | None = None
    position: int | None = None
    replica: str | None = None
    adapter: str | None = None
    """None for the base model."""
    context: str | None = None
    """A band of prompt tokens."""


class AcceptanceOverTime(msgspec.Struct):
    acceptance: list[Period]
    notes: list[str] = []
    """Each way in which the rows are coarser or fewer than was asked for."""


class Side(Measures, kw_only=True):
    name: str
    versions: list[int]
    since: float | None = None
    until: float | None = None
    """The time that its figures are of."""
    compared_requests: int = 0
    """Those that have their like on the other side."""


class SegmentComparison(msgspec.Struct, kw_only=True):
    segment: str
    """Or an adapter, empty for the base model. Or a band of context, empty if unknown."""
    requests_a: int
    requests_b: int
    alpha_a: float
    alpha_b: float
    change: Estimate


class Comparison(msgspec.Struct, kw_only=True):
    deployment: str
    a: Side
    b: Side
    verdict: Literal["worse", "better", "no_clear_difference"]
    """Of B."""
    like_for_like: Estimate
    """B's alpha less A's, among requests of the same kind."""
    length_change_ratio: Estimate | None
    """What that does to acceptance length: -0.2 is a fifth less."""
    mix: float
    """The rest of the difference in requests' mean alpha, which their traffic explains."""
    segments: list[SegmentComparison]
    by: CompareBy = "segment"
    adapter: str | None = None
    min_prompt_tokens: int | None = None
    max_prompt_tokens: int | None = None
    source: Literal["rollups", "records"] = "rollups"
    """Of the sums."""
    notes: list[str] = []
    """Each way in which the figures are not of just what was asked for."""


class GateAnswer(GateDecision, frozen=True, kw_only=True):
    deployment: str
    canary_is_reporting: Annotated[bool, Meta(description="Whether more evidence may come.")]
    unprobed_replicas: Annotated[
        list[str], Meta(description="Those from which a round of probes would add to it.")
    ]


class ProbesOrdered(msgspec.Struct):
    replicas: Annotated[list[str], Meta(description="Those whose collectors are reporting.")]


class Action(msgspec.Struct, kw_only=True):
    deployment: str
    done_at: float
    action: str
    subject: str | None
    actor: str
    reason: str | None


class Log(msgspec.Struct):
    log: list[Action]
    more: bool = False


class EarlierBaseline(msgspec.Struct):
    id: int
    replaced_at: float
    requests: int


class BaselineAnswer(BaselineSummary, frozen=True, kw_only=True):
    earlier: list[EarlierBaseline]


class Baselines(msgspec.Struct):
    baselines: list[BaselineAnswer]
