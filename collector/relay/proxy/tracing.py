"""Make the engine's spans children of ours. Imported only when traces are exported.

The span itself is made in the collector once the request is over. Here it only gets its ids,
and the verdict of the same sampler.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from specwatch.collector.relay.messages import Trace
from specwatch.collector.relay.proxy.http_messages import Headers

_provider = TracerProvider(shutdown_on_exit=False)  # it reads OTEL_TRACES_SAMPLER
_extract = TraceContextTextMapPropagator().extract


def propagate_trace(headers: Headers) -> Trace:
    context = _extract({"traceparent": headers.get(b"traceparent", b"").decode("latin-1")})
    parent = get_current_span(context).get_span_context()
    trace_id = parent.trace_id or _provider.id_generator.generate_trace_id()
    span_id = _provider.id_generator.generate_span_id()
    decision = _provider.sampler.should_sample(context, trace_id, "").decision
    sampled = decision is Decision.RECORD_AND_SAMPLE
    # A span that will not be exported must not become the parent of one that is.
    if sampled or not parent.is_valid:
        headers.replace(b"traceparent", b"00-%032x-%016x-%02x" % (trace_id, span_id, sampled))
    return Trace(trace_id=trace_id.to_bytes(16), span_id=span_id.to_bytes(8))
