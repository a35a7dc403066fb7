"""The counters and histograms of served traffic."""

import functools
from collections.abc import Iterable, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry

from specwatch.acceptance import Totals
from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.labels import (
    MAX_ADAPTERS,
    MAX_WORKLOADS,
    BoundedValues,
    BusyValues,
    adapter_label,
    batch_bucket,
    position_label,
)
from specwatch.record import Outcome, Record
from specwatch.segment import context_band

Exemplar = dict[str, str]


class TrafficMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.requests = catalogue.REQUESTS.create(registry)
        self.verify_steps = catalogue.VERIFY_STEPS.create(registry)
        self.draft_tokens = catalogue.DRAFT_TOKENS.create(registry)
        self.accepted_tokens = catalogue.ACCEPTED_TOKENS.create(registry)
        self.output_tokens = catalogue.OUTPUT_TOKENS.create(registry)
        self.adapter_steps = catalogue.ADAPTER_VERIFY_STEPS.create(registry)
        self.adapter_accepted = catalogue.ADAPTER_ACCEPTED_TOKENS.create(registry)
        self.context_steps = catalogue.CONTEXT_VERIFY_STEPS.create(registry)
        self.context_accepted = catalogue.CONTEXT_ACCEPTED_TOKENS.create(registry)
        self.position_drafted = catalogue.POSITION_DRAFTED.create(registry)
        self.position_accepted = catalogue.POSITION_ACCEPTED.create(registry)
        self.queue_wait = catalogue.QUEUE_WAIT.create(registry)
        self.time_to_first_token = catalogue.TIME_TO_FIRST_TOKEN.create(registry)
        self.time_per_output_token = catalogue.TIME_PER_OUTPUT_TOKEN.create(registry)
        self.request_duration = catalogue.REQUEST_DURATION.create(registry)
        self.step_duration = catalogue.STEP_DURATION.create(registry)
        self._series = functools.cache(lambda metric, *labels: metric.labels(*labels))
        """`labels` takes longer than the counting, and a request needs about twenty series."""
        self._workloads = BoundedValues(MAX_WORKLOADS)
        self._adapters = BusyValues(MAX_ADAPTERS, on_drop=self._drop_adapter)
        self._adapter_series: set[tuple[str, str]] = set()

    def start_at_zero(self, deployment: str, replica: str) -> None:
        """`rate()` cannot see the first errors of a series that appears with them."""
        for outcome in get_args(Outcome):
            self._series(self.requests, deployment, replica, outcome)

    def count_request(
        self, record: Record, totals: Totals | None, exemplar: Exemplar | None
    ) -> None:
        self._series(self.requests, *_place(record), record.outcome or "ok").inc()
        self.count_tokens(record, totals)
        self._observe_latency(record, exemplar)

    def count_tokens(self, record: Record, totals: Totals | None) -> None:
        place = _place(record)
        traffic = (*place, self._workloads.label(record.workload), batch_bucket(record.batch))
        if record.output_tokens:
            self._series(self.output_tokens, *traffic).inc(record.output_tokens)
        if totals is None or not totals.drafted:
            return
        if totals.steps is not None:
            self._series(self.verify_steps, *traffic).inc(totals.steps)
            self._count_by_adapter_and_context(record, totals.steps, totals.accepted)
        self._series(self.draft_tokens, *traffic).inc(totals.drafted)
        self._series(self.accepted_tokens, *traffic).inc(totals.accepted)
        for position, (drafted, accepted) in enumerate(zip(*record.positions(), strict=True)):
            self._series(self.position_drafted, *place, position_label(position)).inc(drafted)
            self._series(self.position_accepted, *place, position_label(position)).inc(accepted)

    def observe_steps(
        self, deployment: str, replica: str, batches: Iterable[int], durations_s: Sequence[float]
    ) -> None:
        for batch, duration_s in zip(batches, durations_s, strict=False):
            self._series(self.step_duration, deployment, replica, batch_bucket(batch)).observe(
                duration_s
            )

    def _count_by_adapter_and_context(self, record: Record, steps: int, accepted: int) -> None:
        if record.source == "scrape":  # a window of counters mixes them all
            return
        label = self._adapters.label(adapter_label(record.adapter), record.ts)
        adapter = record.deployment_name, label
        self._adapter_series.add(adapter)
        self._series(self.adapter_steps, *adapter).inc(steps)
        self._series(self.adapter_accepted, *adapter).inc(accepted)
        context = record.deployment_name, context_band(record.prompt_tokens) or ""
        self._series(self.context_steps, *context).inc(steps)
        self._series(self.context_accepted, *context).inc(accepted)

    def _drop_adapter(self, name: str) -> None:
        for labels in [labels for labels in self._adapter_series if labels[1] == name]:
            self._adapter_series.remove(labels)
            self.adapter_steps.remove(*labels)
            self.adapter_accepted.remove(*labels)
        self._series.cache_clear()

    def _observe_latency(self, record: Record, exemplar: Exemplar | None) -> None:
        """A request that failed fast must not flatter the latency, so only `ok` has a duration."""
        place = _place(record)
        if record.queue_wait_s is not None:
            self._series(self.queue_wait, *place).observe(record.queue_wait_s, exemplar)
        timings = [(self.time_to_first_token, record.first_token_s)]
        if record.outcome in ("ok", None):
            timings.append((self.time_per_output_token, record.time_per_output_token_s))
            timings.append((self.request_duration, record.duration_s))
        for histogram, seconds in timings:
            if seconds is not None:
                self._series(histogram, *place, batch_bucket(record.batch)).observe(
                    seconds, exemplar
                )


def _place(record: Record) -> tuple[str, str]:
    return record.deployment_name, record.replica or ""
