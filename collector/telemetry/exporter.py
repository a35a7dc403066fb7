"""Export each finished request, from the tap or the relay, as a span and as GenAI metrics."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from specwatch import __version__
from specwatch.catalogue import telemetry as catalogue
from specwatch.collector.metrics import Exemplar
from specwatch.collector.observation import Observation
from specwatch.collector.relay.messages import Trace
from specwatch.collector.relay.records import Relayed
from specwatch.collector.state import PodState
from specwatch.collector.telemetry import providers
from specwatch.collector.telemetry.attributes import Attributes, metric_attributes, span_attributes
from specwatch.collector.telemetry.environment import exports
from specwatch.collector.telemetry.sdk_log import sdk_log
from specwatch.record import Record

log = logging.getLogger(__name__)
FLUSH_WAIT_S = 3.0
_extract = TraceContextTextMapPropagator().extract


class _PromisedIds(RandomIdGenerator):
    """Gives a span the ids that the relay has already told the engine."""

    promised: Trace | None = None

    def generate_trace_id(self) -> int:
        if self.promised:
            return int.from_bytes(self.promised.trace_id)
        return super().generate_trace_id()

    def generate_span_id(self) -> int:
        if self.promised:
            return int.from_bytes(self.promised.span_id)
        return super().generate_span_id()


class Telemetry:
    def __init__(self, state: PodState) -> None:
        self._state = state
        self._ids = _PromisedIds()
        self._tracing = exports("traces")
        resource = providers.resource(state.replica_name())
        self._traces = providers.tracer_provider(resource, self._ids)
        self._metrics = providers.meter_provider(resource)
        self._tracer = self._traces.get_tracer("specwatch", __version__)
        meter = self._metrics.get_meter("specwatch", __version__)
        self._duration, self._first_token, self._per_token = (
            meter.create_histogram(
                metric.name, "s", metric.help, explicit_bucket_boundaries_advisory=metric.buckets
            )
            for metric in (
                catalogue.REQUEST_DURATION,
                catalogue.TIME_TO_FIRST_TOKEN,
                catalogue.TIME_PER_OUTPUT_TOKEN,
            )
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        log.info("exporting to OpenTelemetry, as the OTEL_* variables ask")
        try:
            yield
        finally:
            await asyncio.to_thread(self._flush)

    def export(self, observation: Observation) -> Exemplar | None:
        """Return the exemplar for the latency histograms, if the span was sampled."""
        try:
            return self._export(observation)
        except Exception as error:  # the request's record and metrics come after this
            sdk_log.warning("a request was not exported: %s", error)
            return None

    def _export(self, observation: Observation) -> Exemplar | None:
        attributes = metric_attributes(observation, self._state.engine)
        span = self._span(observation, attributes) if self._tracing else trace.INVALID_SPAN
        self._measure(observation.record, attributes, trace.set_span_in_context(span))
        ids = span.get_span_context()
        return {"trace_id": f"{ids.trace_id:032x}"} if ids.trace_flags.sampled else None

    def _span(self, observation: Observation, common: Attributes) -> trace.Span:
        record = observation.record
        self._ids.promised, started_ts = None, record.ts - (record.duration_s or 0)
        if isinstance(observation, Relayed):
            self._ids.promised, started_ts = observation.trace, observation.started_ts
        span = self._tracer.start_span(
            f"{common['gen_ai.operation.name']} {record.model}",
            _extract({"traceparent": observation.traceparent or ""}),
            trace.SpanKind.SERVER,
            start_time=int(started_ts * 1e9),
        )
        if span.is_recording():
            span.set_attributes(common | span_attributes(observation))
            if record.outcome == "server_error":
                span.set_status(trace.StatusCode.ERROR)
        span.end(int((started_ts + (record.duration_s or 0)) * 1e9))
        return span

    def _measure(self, record: Record, attributes: Attributes, context: Context) -> None:
        timings = [(self._duration, record.duration_s)]
        if record.outcome == "ok":
            timings.append((self._first_token, record.first_token_s))
            timings.append((self._per_token, record.time_per_output_token_s))
        for histogram, seconds in timings:
            if seconds is not None:
                histogram.record(seconds, attributes, context)

    def _flush(self) -> None:
        """A receiver that is down would hold the exit up for as long as the exporters retry."""
        deadline = time.monotonic() + FLUSH_WAIT_S
        threads = [
            threading.Thread(target=provider.shutdown, daemon=True)
            for provider in (self._traces, self._metrics)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
