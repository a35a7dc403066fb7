"""The SDK's providers, with the exporters that the environment names.

Exporters read their own endpoints, headers and timeouts. They work on threads, behind bounded
queues, so a receiver that is down holds nothing up.
"""

import importlib
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator

from specwatch import __version__
from specwatch.collector.telemetry.environment import Transport, transport
from specwatch.errors import BadInput


def resource(replica: str) -> Resource:
    ours = {"service.name": "specwatch", "service.version": __version__}
    given = OTELResourceDetector().detect()
    return Resource.create(ours | {"service.instance.id": replica}).merge(given)


def tracer_provider(resource: Resource, ids: IdGenerator) -> TracerProvider:
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    if way := transport("traces"):
        exporter = (
            ConsoleSpanExporter() if way == "console" else _otlp(way, "trace").OTLPSpanExporter()
        )
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def meter_provider(resource: Resource) -> MeterProvider:
    readers = []
    if way := transport("metrics"):
        exporter = (
            ConsoleMetricExporter()
            if way == "console"
            else _otlp(way, "metric").OTLPMetricExporter()
        )
        readers.append(PeriodicExportingMetricReader(exporter))
    return MeterProvider(readers, resource, shutdown_on_exit=False)


def _otlp(way: Transport, signal: str) -> Any:
    package = way.partition("/")[0]
    try:
        return importlib.import_module(
            f"opentelemetry.exporter.otlp.proto.{package}.{signal}_exporter"
        )
    except ImportError:
        raise BadInput(
            "OTLP over gRPC needs `pip install 'specwatch[grpc]'`; "
            "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        ) from None
