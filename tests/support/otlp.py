"""An OTLP receiver on loopback, over HTTP or gRPC, built on OpenTelemetry's own protobufs."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2, metrics_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

TRACES = trace_service_pb2.ExportTraceServiceRequest
METRICS = metrics_service_pb2.ExportMetricsServiceRequest


class Receiver:
    def __init__(self):
        self.exports = []
        self.url = None

    def Export(self, request, context):
        self.exports.append(request)
        if isinstance(request, TRACES):
            return trace_service_pb2.ExportTraceServiceResponse()
        return metrics_service_pb2.ExportMetricsServiceResponse()

    def spans(self):
        groups = [g for e in self.exports if isinstance(e, TRACES) for g in e.resource_spans]
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    def histograms(self):
        """The latest points of each, by name."""
        groups = [g for e in self.exports if isinstance(e, METRICS) for g in e.resource_metrics]
        metrics = [m for group in groups for scope in group.scope_metrics for m in scope.metrics]
        return {metric.name: metric.histogram.data_points for metric in metrics}


def attributes(owner):
    return {pair.key: _plain(pair.value) for pair in owner.attributes}


def _plain(value):
    content = getattr(value, value.WhichOneof("value"))
    return [_plain(item) for item in content.values] if value.HasField("array_value") else content


@contextlib.contextmanager
def receiving(protocol="http/protobuf"):
    receiver = Receiver()
    with (_grpc if protocol == "grpc" else _http)(receiver) as port:
        receiver.url = f"http://127.0.0.1:{port}"
        yield receiver


@contextlib.contextmanager
def _grpc(receiver):
    server = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    metrics_service_pb2_grpc.add_MetricsServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


@contextlib.contextmanager
def _http(receiver):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            kind = {"/v1/traces": TRACES, "/v1/metrics": METRICS}.get(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if kind:
                receiver.Export(kind.FromString(body), None)
            self.send_response(200 if kind else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
