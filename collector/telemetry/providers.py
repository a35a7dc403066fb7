"""The SDK's providers, with the exporters that the environment names.

Exporters read their own endpoints, headers and timeouts. They work on threads, behind bounded
queues, so a receiver that is down holds nothing up.
"""

import importlib
import os
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator

from specwatch import __version__
from specwatch.collector.telemetry.environment import (
    SIGNALS,
    OtelSignal,
    Transport,
    has_user_in_endpoint,
    transports,
)
from specwatch.errors import BadInput


def resource(replica: str) -> Resource:
    ours = {"service.name": "specwatch", "service.version": __version__}
    given = OTELResourceDetector().detect()
    return Resource.create(ours | {"service.instance.id": replica}).merge(given)


def tracer_provider(resource: Resource, ids: IdGenerator) -> TracerProvider:
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    for way in transports("traces"):
        exporter = (
            ConsoleSpanExporter() if way == "console" else _otlp(way, "traces").OTLPSpanExporter()
        )
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def meter_provider(resource: Resource) -> MeterProvider:
    readers = []
    for way in transports("metrics"):
        exporter = (
            ConsoleMetricExporter()
            if way == "console"
            else _otlp(way, "metrics").OTLPMetricExporter()
        )
        readers.append(PeriodicExportingMetricReader(exporter))
    return MeterProvider(readers, resource, shutdown_on_exit=False)


def import_exporters() -> None:
    for signal in SIGNALS:
        for way in transports(signal):
            if way != "console":
                _otlp(way, signal)


def _otlp(way: Transport, signal: OtelSignal) -> Any:
    package, module = way.partition("/")[0], f"{signal.removesuffix('s')}_exporter"
    if way == "grpc":
        if has_user_in_endpoint(signal):  # it would go to the name server as part of the host
            raise BadInput(
                "a gRPC endpoint takes no user or password; use OTEL_EXPORTER_OTLP_HEADERS"
            )
        # We fork only to start the relay's process, which must not wait for an export to end.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        return importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}")
    except ImportError:
        if way != "grpc":
            raise
        raise BadInput(
            "OTLP over gRPC needs `pip install 'specwatch[grpc]'`; "
            "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        ) from None
