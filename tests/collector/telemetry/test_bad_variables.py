"""No value of an `OTEL_*` variable stops a collector or its relay, or puts a secret in the log."""

import asyncio
import contextlib
import logging
import os
import sys
from unittest import mock

import pytest

from specwatch.collector.tap_records import observation_of
from specwatch.collector.telemetry import startup
from specwatch.collector.telemetry.environment import exports
from specwatch.tap_messages import Finished
from tests.support.otlp import receiving
from tests.support.pod import Pod
from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.replay import ReplayEngine, send

SECRET = "hunter2"
HTTP, GRPC = "http/protobuf", "grpc"
IGNORED = [
    ("EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
    ("TRACES_EXPORTER", "zipkin"),
    ("METRICS_EXPORTER", "otlp,statsd"),
    ("TRACES_SAMPLER", "jaeger_remote"),
    ("TRACES_SAMPLER_ARG", f"endpoint=http://a:{SECRET}@127.0.0.1"),
    ("EXPORTER_OTLP_TIMEOUT", "10s"),
    ("EXPORTER_OTLP_TRACES_TIMEOUT", "-1"),
    ("EXPORTER_OTLP_METRICS_TIMEOUT", "nan"),
    ("EXPORTER_OTLP_COMPRESSION", "zstd"),
    ("BSP_MAX_QUEUE_SIZE", "0"),
    ("BSP_MAX_EXPORT_BATCH_SIZE", "9" * 30),
    ("BSP_SCHEDULE_DELAY", "-5"),
    ("BSP_EXPORT_TIMEOUT", "0"),
    ("METRIC_EXPORT_INTERVAL", "0"),
    ("METRICS_EXEMPLAR_FILTER", "some"),
    ("SPAN_ATTRIBUTE_COUNT_LIMIT", "many"),
    ("ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1"),
]


@pytest.fixture(autouse=True)
def restored():
    """Starting the export edits the environment and the SDK's logger."""
    sdk_log = logging.getLogger("opentelemetry")
    with mock.patch.dict(os.environ), mock.patch.multiple(sdk_log, handlers=[], propagate=True):
        yield


def set_variables(**variables):
    os.environ.update({f"OTEL_{name}": value for name, value in variables.items()})


async def export_one(tmp_path):
    """Return the records of a collector that exported one request, if it could."""
    pod = Pod(tmp_path, startup.start_telemetry, deployment="chat")
    counts = {"accepted": [3], "drafted": [3], "prompt_tokens": 5, "output_tokens": 4}
    request = Finished(request_id="r", finish_reason="stop", duration_s=2.0, **counts)
    async with pod.telemetry.running() if pod.telemetry else contextlib.nullcontext():
        pod.pipeline.emit(observation_of(request, "pod-0", 3, None))
    return pod.records()


@pytest.mark.parametrize("protocol", [HTTP, GRPC])
async def test_unusable_values_are_named_and_ignored(tmp_path, caplog, protocol):
    with receiving(protocol) as receiver:
        set_variables(EXPORTER_OTLP_ENDPOINT=receiver.url, EXPORTER_OTLP_PROTOCOL=protocol)
        set_variables(**dict(IGNORED))
        await export_one(tmp_path)

    assert (len(receiver.spans()), len(receiver.histograms())) == (1, 1)
    assert [name for name, _ in IGNORED if caplog.text.count(f"OTEL_{name} ") != 1] == []
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_COMPRESSION": "none"},
        {"EXPORTER_OTLP_COMPRESSION": "", "EXPORTER_OTLP_TRACES_TIMEOUT": " "},
        {"BSP_MAX_QUEUE_SIZE": "100"},
        {"METRICS_EXEMPLAR_FILTER": "ALWAYS_ON", "TRACES_SAMPLER": " Always_On"},
        {"TRACES_EXPORTER": "console, otlp"},
    ],
    ids=str,
)
async def test_values_that_the_specification_allows_work_in_silence(tmp_path, caplog, variables):
    with receiving(GRPC) as receiver:
        set_variables(EXPORTER_OTLP_ENDPOINT=receiver.url, EXPORTER_OTLP_PROTOCOL=GRPC, **variables)
        await export_one(tmp_path)

    assert (len(receiver.spans()), caplog.text) == (1, "")


@pytest.mark.parametrize("protocol", [HTTP, GRPC])
@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_HEADERS": f"Authorization: Bearer {SECRET}"},
        {"EXPORTER_OTLP_HEADERS": f"api-key=a%0A{SECRET}"},
        {"RESOURCE_ATTRIBUTES": f"token:{SECRET}"},
        {"EXPORTER_OTLP_ENDPOINT": f"http://ada:{SECRET}@127.0.0.1:PORT/{SECRET}?key={SECRET}"},
        {"EXPORTER_OTLP_ENDPOINT": f"http://ada:{SECRET}@[127.0.0.1"},
        {
            "EXPORTER_OTLP_ENDPOINT": "https://127.0.0.1:PORT",
            "EXPORTER_OTLP_CERTIFICATE": f"-----BEGIN CERTIFICATE-----\n{SECRET}",
            "EXPORTER_OTLP_CLIENT_KEY": f"-----BEGIN PRIVATE KEY-----\n{SECRET}",
        },
    ],
    ids=["header", "newline", "resource", "endpoint", "no URL", "inline key"],
)
async def test_trouble_is_logged_without_its_secret(tmp_path, caplog, capfd, protocol, variables):
    with receiving(protocol) as receiver:
        port = receiver.url.rpartition(":")[2]
        set_variables(EXPORTER_OTLP_ENDPOINT=receiver.url, EXPORTER_OTLP_PROTOCOL=protocol)
        set_variables(EXPORTER_OTLP_TIMEOUT="0.2")
        set_variables(**{name: text.replace("PORT", port) for name, text in variables.items()})
        assert len(await export_one(tmp_path)) == 1

    assert "OpenTelemetry" in caplog.text
    assert SECRET not in caplog.text + "".join(capfd.readouterr())


async def test_a_password_is_not_looked_up_as_part_of_a_grpc_host(tmp_path, caplog):
    set_variables(EXPORTER_OTLP_ENDPOINT=f"ada:{SECRET}@127.0.0.1:1", EXPORTER_OTLP_PROTOCOL=GRPC)

    assert Pod(tmp_path, startup.start_telemetry).telemetry is None

    assert "use OTEL_EXPORTER_OTLP_HEADERS" in caplog.text
    assert not exports("traces")


async def test_without_the_grpc_package_it_says_what_to_install(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.trace_exporter", None)
    set_variables(EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:1", EXPORTER_OTLP_PROTOCOL=GRPC)

    assert Pod(tmp_path, startup.start_telemetry).telemetry is None

    assert "pip install 'specwatch[grpc]'" in caplog.text
    assert not exports("traces"), "the relay would name spans that never come"


async def test_a_certificate_that_never_ends_holds_nothing_up(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(startup, "START_WAIT_S", 0.2)
    os.mkfifo(pipe := tmp_path / "ca.pem")
    set_variables(EXPORTER_OTLP_ENDPOINT="https://127.0.0.1:1", EXPORTER_OTLP_PROTOCOL=GRPC)
    set_variables(EXPORTER_OTLP_CERTIFICATE=str(pipe), METRICS_EXPORTER="none")

    assert len(await export_one(tmp_path)) == 1
    assert "nothing is exported" in caplog.text
    await asyncio.to_thread(pipe.write_bytes, b"")


async def test_a_fault_in_the_sdk_costs_no_record(tmp_path, caplog):
    set_variables(METRICS_EXPORTER="console")
    broken = "opentelemetry.sdk.metrics._internal.instrument.Histogram.record"
    with mock.patch(broken, side_effect=ValueError(SECRET)):
        assert len(await export_one(tmp_path)) == 1
    assert "ValueError" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.servers
def test_a_relay_serves_and_exports_under_every_unusable_value(processes):
    relay, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with receiving() as receiver:
        variables = dict(IGNORED) | {
            "EXPORTER_OTLP_ENDPOINT": receiver.url,
            "EXPORTER_OTLP_PROTOCOL": "pigeon",
            "EXPORTER_OTLP_HEADERS": f"Authorization: Bearer {SECRET}",
            "RESOURCE_ATTRIBUTES": f"token:{SECRET}",
            "PROPAGATORS": "b3",
        }
        collector = processes.start(
            "collector",
            *(*SPECWATCH, "collect", "--upstream", ReplayEngine(processes).url),
            *("--listen", relay, "--admin", admin),
            env={f"OTEL_{name}": value for name, value in variables.items()},
            ready=f"http://{admin}/readyz",
        )
        assert send(f"http://{relay}", 5).ok == 5
        page = f"http://{admin}/metrics"
        wait_until(lambda: metric(get(page), "specwatch_requests_total") == 5, "5 records")
        collector.terminate()
        assert collector.wait(60) == 0

    assert len(receiver.spans()) == 5
    assert SECRET not in processes.log("collector")


@pytest.mark.servers
@pytest.mark.parametrize("command", [("monitor",), ("up", "--upstream")])
def test_a_monitor_works_under_variables_that_name_missing_packages(processes, command):
    engine = [ReplayEngine(processes).url] if "up" in command else []
    admin = f"127.0.0.1:{free_port()}"
    processes.start(
        "up",
        *(*SPECWATCH, *command, *engine, "--admin", admin),
        env={"OTEL_PROPAGATORS": "b3", "OTEL_PYTHON_TRACER_PROVIDER": "missing"},
    )
    wait_until(lambda: get(f"http://{admin}/api/v1/findings"), "the monitor", 30)
