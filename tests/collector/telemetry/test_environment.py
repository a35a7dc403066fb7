import subprocess
import sys

import pytest

from specwatch.collector.telemetry.environment import transports

HTTP, ENDPOINT = "http/protobuf", {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.mark.parametrize(
    ("variables", "traces", "metrics"),
    [
        ({}, None, None),
        ({"SERVICE_NAME": "x", "EXPORTER_OTLP_ENDPOINT": ""}, None, None),
        (ENDPOINT, HTTP, HTTP),
        (ENDPOINT | {"SDK_DISABLED": "True"}, None, None),
        (ENDPOINT | {"METRICS_EXPORTER": "none"}, HTTP, None),
        (ENDPOINT | {"EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, "grpc", HTTP),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, HTTP, None),
        ({"TRACES_EXPORTER": "console", "METRICS_EXPORTER": "otlp"}, "console", HTTP),
    ],
)
def test_the_standard_variables_switch_each_signal_on(monkeypatch, variables, traces, metrics):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)

    assert transports("traces") == ([traces] if traces else [])
    assert transports("metrics") == ([metrics] if metrics else [])


def test_a_collector_does_not_import_opentelemetry_unasked():
    program = "import sys, specwatch.collector.service; print('opentelemetry' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"
