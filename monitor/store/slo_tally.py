"""Count an SLO request by request, where the fixed histograms cannot."""

from collections.abc import Iterator

import msgspec
import numpy as np

from specwatch.monitor.store.columns import RecordColumns
from specwatch.monitor.store.grouping import Array, Mask, sum_by
from specwatch.settings.slos import (
    ACCEPTANCE_LENGTH,
    AVAILABILITY,
    BAD_OUTCOME,
    Objective,
    Slo,
)

Latencies = dict[str, tuple[Mask, Array]]
"""By indicator, the requests that it applies to, and their seconds where those were timed."""


def latencies_of(columns: RecordColumns) -> Latencies:
    """A failure counts only as far as it got, so that a quick one does not flatter them."""
    is_ok, waited_s, first_s = columns.is_ok, columns.queue_wait_s, columns.first_token_s
    tokens = columns.output_tokens / np.fmax(columns.choices, 1)
    per_token_s = np.maximum(0, columns.duration_s - first_s) / np.maximum(1, tokens - 1)
    return {
        "queue_wait": (is_ok | (waited_s >= 0), waited_s),
        "time_to_first_token": (is_ok | (first_s >= 0), first_s),
        "time_per_output_token": (is_ok & ~(tokens < 2), per_token_s),
        "request_duration": (is_ok, columns.duration_s),
    }


class SloTally(msgspec.Struct, omit_defaults=True):
    """Of one definition. Counts are floats, so that no record can make one too large to store."""

    seen: float = 0
    """All requests of the deployment that finished while the objective was set."""
    named: float = 0
    """Those of its workloads and adapters."""
    requests: float = 0
    """Those that it judged."""
    bad: float = 0
    unmeasured: float = 0
    """Those that it may apply to, whose records lack what it needs."""
    doubtful: float = 0
    """The unmeasured ones that missed it, if their unknown prompt length is in its range."""
    steps: float = 0
    accepted: float = 0

    def absorb(self, other: "SloTally") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def bad_ratio(self) -> float:
        return self.bad / self.requests if self.requests else 0.0

    @property
    def acceptance_length(self) -> float | None:
        return 1 + self.accepted / self.steps if self.steps else None

    def misses(self, target: float, more_bad: float = 0) -> bool:
        requests = self.requests + more_bad
        return bool(requests) and (self.requests - self.bad) / requests < target


def tallies_by_minute(
    slo: Slo[Objective], columns: RecordColumns, latencies: Latencies
) -> Iterator[tuple[int, SloTally]]:
    objective, tokens = slo.objective, columns.prompt_tokens
    named = _are_named(objective, columns)
    applies, is_measured, is_bad = _verdicts(slo, columns, latencies)
    too_long = tokens > (objective.max_prompt_tokens or np.inf)
    applies = applies & named & ~(tokens < objective.min_prompt_tokens) & ~too_long
    size_is_unknown = np.isnan(tokens) & bool(objective.limits_prompts)
    if slo.batch:
        applies &= columns.batch_bucket.where(lambda batch: not batch or batch in slo.batch)
        is_measured = is_measured & (columns.batch > 0)
    judged = applies & is_measured & ~size_is_unknown
    is_floor = judged & (slo.indicator == ACCEPTANCE_LENGTH)
    fields = [
        *(columns.ones, named, judged, judged & is_bad, applies & ~judged),
        applies & is_bad & size_is_unknown,
        *(np.where(is_floor, column, 0) for column in (columns.steps, columns.accepted)),
    ]
    for (minute,), sums in sum_by([columns.minute], fields, ~columns.is_window):
        yield minute, SloTally(*sums)


def _are_named(objective: Objective, columns: RecordColumns) -> Mask:
    named = columns.ones > 0
    if objective.workloads:
        named &= [record.workload in objective.workloads for record in columns.records]
    if objective.adapters:
        named &= [record.adapter in objective.adapters for record in columns.records]
    return named


def _verdicts(
    slo: Slo[Objective], columns: RecordColumns, latencies: Latencies
) -> tuple[Mask, Mask, Mask]:
    """The requests that the indicator applies to, whose records tell, and that miss the SLO."""
    every = columns.ones > 0
    if slo.indicator == AVAILABILITY:
        is_bad = columns.outcome.where(lambda outcome: outcome == BAD_OUTCOME)
        return columns.is_ok | is_bad, every, is_bad
    if slo.threshold_s is None:  # no single request misses a floor
        return every, columns.steps > 0, ~every
    applies, seconds = latencies[slo.indicator]
    return applies, seconds >= 0, seconds > slo.threshold_s
