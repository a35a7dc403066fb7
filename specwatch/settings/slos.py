"""The service level objectives.

Each indicator has a list of them. Setting one list leaves the others at their defaults, and an
empty list turns its indicator off.
"""

from collections import Counter
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta

from specwatch.catalogue import collector
from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.catalogue.metric import Histogram
from specwatch.settings.section import Section

MAX_OBJECTIVES = 100
GOOD_OUTCOME, BAD_OUTCOME = "ok", "server_error"
"""Availability counts these two. A client's mistake or impatience is neither good nor bad."""

Batch = Literal["1", "2-4", "5-8", "9-16", "17-32", "33-64", "65-128", "129-256", "257+"]
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$", max_length=64)]
_Batches = Annotated[
    tuple[Batch, ...], Meta(description="Only requests in these batch buckets; unset, all.")
]


class Objective(Section, frozen=True, kw_only=True):
    name: Annotated[
        _Name | None, Meta(description="The `slo` label; unset, made from the other keys.")
    ] = None
    deployments: Annotated[
        tuple[str, ...], Meta(description="Only these deployments; unset, each of them.")
    ] = ()

    def covers(self, deployment: str) -> bool:
        return not self.deployments or deployment in self.deployments


class ShareObjective(Objective, frozen=True, kw_only=True):
    """A share of requests must be good. The rest is the error budget."""

    target: Annotated[float, Meta(description="The share that must be good, such as 0.99.")] = 0.99
    page: Annotated[bool, Meta(description="Whether a fast burn pages, or is a ticket.")] = True

    def __post_init__(self) -> None:
        if not 0.5 <= self.target < 1:
            hint = f"; for {self.target:g}% write {self.target / 100:g}"
            raise ValueError(
                "`target` must be at least 0.5 and under 1"
                + (hint if 50 <= self.target < 100 else "")
            )


class TimeObjective(ShareObjective, frozen=True, kw_only=True):
    histogram: ClassVar[Histogram]
    threshold_s: Annotated[
        float, Meta(description="A request is good up to this time, an edge of the histogram.")
    ]

    def __post_init__(self) -> None:
        super().__post_init__()
        edges = self.histogram.buckets
        if self.threshold_s not in edges:
            below = [edge for edge in edges if edge < self.threshold_s][-1:]
            above = [edge for edge in edges if edge > self.threshold_s][:1] or edges[-1:]
            nearest = " or ".join(f"{edge:g}" for edge in dict.fromkeys((*below, *above)))
            raise ValueError(
                f"`threshold_s: {self.threshold_s:g}` is no bucket edge of {self.histogram}; "
                f"use {nearest}"
            )


class QueueObjective(TimeObjective, frozen=True):
    """It has no `batch`, because a request that waits is in none."""

    histogram = collector.QUEUE_WAIT


class _BatchedObjective(TimeObjective, frozen=True, kw_only=True):
    batch: _Batches = ()


class FirstTokenObjective(_BatchedObjective, frozen=True):
    histogram = collector.TIME_TO_FIRST_TOKEN


class PerTokenObjective(_BatchedObjective, frozen=True):
    histogram = collector.TIME_PER_OUTPUT_TOKEN


class DurationObjective(_BatchedObjective, frozen=True):
    histogram = collector.REQUEST_DURATION


class AcceptanceObjective(Objective, frozen=True, kw_only=True):
    floor: Annotated[
        float, Meta(gt=1, le=257, description="The least acceptance length, in tokens a step.")
    ]
    batch: _Batches = ()


class Slo(msgspec.Struct, frozen=True, kw_only=True):
    """An objective with an error budget, as rules, dashboards and pages need it."""

    name: str
    text: str
    """Such as `99% of requests: time to first token ≤ 5 s`."""
    objective: ShareObjective
    histogram: Histogram | None = None
    """None for availability."""
    threshold_s: float | None = None
    batch: tuple[str, ...] = ()


class Floor(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    text: str
    objective: AcceptanceObjective


LATENCY_INDICATORS = (
    "time_to_first_token",
    "time_per_output_token",
    "request_duration",
    "queue_wait",
)


class SloSettings(Section, frozen=True):
    # The default thresholds are edges of vLLM's own histograms too, so they hold without a sidecar.
    period_days: Annotated[
        int, Meta(ge=7, le=90, description="The days over which an error budget is spent.")
    ] = 30
    availability: Annotated[
        tuple[ShareObjective, ...], Meta(description="Requests that end without a server error.")
    ] = (ShareObjective(target=0.999),)
    time_to_first_token: Annotated[
        tuple[FirstTokenObjective, ...],
        Meta(description="Time to the first token, with the queue."),
    ] = (FirstTokenObjective(threshold_s=5.0),)
    time_per_output_token: Annotated[
        tuple[PerTokenObjective, ...], Meta(description="A request's mean time per later token.")
    ] = (PerTokenObjective(threshold_s=0.1),)
    request_duration: Annotated[
        tuple[DurationObjective, ...],
        Meta(description="Time to the last token. It follows the outputs' length."),
    ] = (DurationObjective(threshold_s=120.0, page=False),)
    queue_wait: Annotated[
        tuple[QueueObjective, ...], Meta(description="Time in the queue, before joining a batch.")
    ] = (QueueObjective(threshold_s=2.0, page=False),)
    acceptance_length: Annotated[
        tuple[AcceptanceObjective, ...],
        Meta(description="Floors on acceptance length. Traffic moves it, so these never page."),
    ] = (AcceptanceObjective(floor=1.2),)

    def __post_init__(self) -> None:
        budgeted = self.budgeted()
        names = [slo.name for slo in budgeted] + [floor.name for floor in self.floors()]
        if len(names) > MAX_OBJECTIVES:
            raise ValueError(f"there are {len(names)} objectives; the limit is {MAX_OBJECTIVES}")
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"two objectives are called `{name}`; give each its own `name`")

    def budgeted(self) -> list[Slo]:
        """Availability and the latency objectives."""
        slos = [
            Slo(
                name=objective.name or "availability",
                text=f"{_percent(objective.target)} of requests: no server error",
                objective=objective,
            )
            for objective in self.availability
        ]
        for indicator in LATENCY_INDICATORS:
            slos += [_latency_slo(indicator, objective) for objective in getattr(self, indicator)]
        return slos

    def floors(self) -> list[Floor]:
        return [
            Floor(
                name=objective.name or _name("acceptance_length", objective.batch),
                text=f"acceptance length ≥ {objective.floor:g}{_at_batch(objective.batch)}",
                objective=objective,
            )
            for objective in self.acceptance_length
        ]


def _latency_slo(indicator: str, objective: TimeObjective) -> Slo:
    threshold_s = objective.threshold_s
    batch = objective.batch if isinstance(objective, _BatchedObjective) else ()
    limit = f"{threshold_s:g} s" if threshold_s >= 1 else f"{threshold_s * 1000:g} ms"
    return Slo(
        name=objective.name or _name(indicator, batch),
        text=f"{_percent(objective.target)} of requests{_at_batch(batch)}: "
        f"{indicator.replace('_', ' ')} ≤ {limit}",
        objective=objective,
        histogram=objective.histogram,
        threshold_s=threshold_s,
        batch=_in_order(batch),
    )


def _in_order(batch: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(bucket for bucket in BATCH_BUCKETS if bucket in batch)


def _name(indicator: str, batch: tuple[str, ...]) -> str:
    return "_".join((indicator, "batch", *_in_order(batch))) if batch else indicator


def _at_batch(batch: tuple[str, ...]) -> str:
    return f" at batch {', '.join(_in_order(batch))}" if batch else ""


def _percent(share: float) -> str:
    return f"{share * 100:.10g}%"
