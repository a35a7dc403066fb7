import contextlib
import socket

import pytest
from prometheus_client.openmetrics.exposition import generate_latest

from specwatch.collector.tap_records import observation_of
from specwatch.collector.telemetry.exporter import Telemetry
from specwatch.tap_messages import Finished
from tests.support.otlp import attributes, receiving
from tests.support.pod import Pod
from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.relay import CHAT, END, STREAM_HEAD, chunked, events, post, reply
from tests.support.replay import ReplayEngine, send

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
STREAM = STREAM_HEAD + chunked(*events()) + END


@pytest.fixture
def receiver(monkeypatch):
    with receiving() as started:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", started.url)
        yield started


async def exported(rig, traceparent=None, response=STREAM):
    """Relay one request, flush the exporters, and return the `traceparent` that the engine got."""
    await rig.start(telemetry=Telemetry)
    rig.pod.pipeline.state.model = "chat"
    header = b"traceparent: %b\r\n" % traceparent.encode() if traceparent else b""
    async with rig.pod.telemetry.running():
        request = post(CHAT | {"stream": True, "max_tokens": 16}, headers=header)
        received, _ = await rig.exchange(request, response)
        await rig.record()
    return received.headers[b"traceparent"].decode()


def exemplars(pod):
    page = generate_latest(pod.pipeline.registry).decode()
    return {line.partition("_bucket")[0] for line in page.splitlines() if "# {trace_id=" in line}


@pytest.mark.slow
async def test_a_span_stands_between_the_clients_and_the_engines(receiver, rig):
    carried = await exported(rig, TRACEPARENT)

    (span,) = receiver.spans()
    assert (span.name, span.kind) == ("chat chat", span.SPAN_KIND_SERVER)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert carried == f"00-{TRACE}-{span.span_id.hex()}-01"
    duration_s = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
    assert duration_s == pytest.approx((await rig.record()).duration_s, abs=1e-5)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.max_tokens": 16,
        "gen_ai.response.finish_reasons": ["length"],
        "gen_ai.usage.input_tokens": 46,
        "gen_ai.usage.output_tokens": 16,
        "specwatch.acceptance_rate": 11 / 21,
        "specwatch.queue_wait_s": pytest.approx(0.000099, abs=1e-6),
        "specwatch.batch": 1,
        "specwatch.batch_estimated": True,
    }
    assert {name: attributes(span)[name] for name in expected} == expected
    assert all(b"five" not in export.SerializeToString() for export in receiver.exports)


async def test_the_genai_metrics_arrive_and_both_kinds_of_histogram_name_the_trace(receiver, rig):
    await exported(rig, TRACEPARENT)

    points = {name: point for name, (point,) in receiver.histograms().items()}
    assert points.keys() == {
        "gen_ai.server.request.duration",
        "gen_ai.server.time_to_first_token",
        "gen_ai.server.time_per_output_token",
    }
    assert {(p.count, p.exemplars[0].trace_id.hex()) for p in points.values()} == {(1, TRACE)}
    assert points["gen_ai.server.request.duration"].explicit_bounds[-1] == 81.92
    assert "specwatch_time_to_first_token_seconds" in exemplars(rig.pod)


@pytest.mark.parametrize("traceparent", [None, "00-nonsense"])
async def test_a_request_without_a_trace_starts_one(receiver, rig, traceparent):
    carried = await exported(rig, traceparent)

    (span,) = receiver.spans()
    assert carried == f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"
    assert span.parent_span_id == b""


async def test_a_trace_that_is_not_sampled_passes_untouched_and_is_no_exemplar(receiver, rig):
    unsampled = f"00-{TRACE}-{PARENT}-00"

    assert await exported(rig, unsampled) == unsampled
    assert (receiver.spans(), exemplars(rig.pod)) == ([], set())
    assert len(receiver.histograms()) == 3


@pytest.mark.slow
async def test_the_engine_is_told_the_verdict_of_the_sampler(receiver, rig, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    await rig.start(telemetry=Telemetry)
    async with rig.pod.telemetry.running():
        sent = [(await rig.exchange(post(CHAT), reply(b"{}")))[0] for _ in range(40)]
        await rig.records(40)

    carried = [request.headers[b"traceparent"].decode().split("-") for request in sent]
    sampled = {span_id for _, _, span_id, flags in carried if flags == "01"}
    assert 0 < len(sampled) < 40
    assert {span.span_id.hex() for span in receiver.spans()} == sampled


async def test_an_error_marks_its_span_and_has_only_a_duration(receiver, rig):
    await exported(rig, response=reply(b"{}", b"503 Unavailable"))

    (span,) = receiver.spans()
    assert (span.status.code, attributes(span)["error.type"]) == (2, "503")
    assert receiver.histograms().keys() == {"gen_ai.server.request.duration"}


async def test_without_the_variables_a_traceparent_passes_as_it_is(relay):
    request = post(CHAT, headers=b"traceparent: %b\r\n" % TRACEPARENT.encode())

    received, _ = await relay.exchange(request, reply(b"{}"))

    assert received.headers[b"traceparent"].decode() == TRACEPARENT


async def test_the_taps_requests_get_spans_too(receiver, tmp_path):
    pod = Pod(tmp_path, Telemetry, deployment="chat", tap="tap.sock")
    finished = Finished(
        request_id="cmpl-x-0-0123abcd",
        finish_reason="stop",
        traceparent=TRACEPARENT,
        accepted=[3, 0],
        drafted=[3, 3],
        prompt_tokens=5,
        output_tokens=6,
        batch=7,
        queue_wait_s=0.25,
        duration_s=2.0,
    )

    async with pod.telemetry.running():
        pod.pipeline.emit(observation_of(finished, "pod-0", 3, None))

    (span,) = receiver.spans()
    assert span.parent_span_id.hex() == PARENT
    assert attributes(span).items() >= {
        ("gen_ai.operation.name", "text_completion"),
        ("specwatch.batch", 7),
        ("specwatch.queue_wait_s", 0.25),
        ("specwatch.acceptance_length", 2.5),
    }


def start_collector(processes, endpoint, protocol="http/protobuf"):
    """Return the process, and the URLs of its relay and its metrics. Its monitor is down."""
    relay, admin, monitor = (f"127.0.0.1:{free_port()}" for _ in range(3))
    process = processes.start(
        "collector",
        *(*SPECWATCH, "collect", "--upstream", ReplayEngine(processes).url),
        *("--listen", relay, "--admin", admin, "--monitor", monitor),
        env={
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_SERVICE_NAME": "chat-relay",
            "OTEL_BSP_SCHEDULE_DELAY": 20,
            "OTEL_METRIC_EXPORT_INTERVAL": 100,
        },
        ready=f"http://{admin}/readyz",
    )
    return process, f"http://{relay}", f"http://{admin}/metrics"


@pytest.mark.servers
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_whole_collector_exports_over_each_protocol(processes, protocol):
    with receiving(protocol) as receiver:
        _, relay, _ = start_collector(processes, receiver.url, protocol)

        send(relay, 20, stream=True)

        wait_until(lambda: len(receiver.spans()) == 20, "20 spans")
        wait_until(lambda: len(receiver.histograms()) == 3, "the metrics")
        assert b"chat-relay" in receiver.exports[0].SerializeToString()


@pytest.mark.servers
@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_requests_do_not_notice_that_receiver_and_monitor_are_down(processes, trouble):
    with contextlib.closing(socket.socket()) as dead:
        dead.bind(("127.0.0.1", 0))
        if trouble == "hangs":
            dead.listen()
        process, relay, page = start_collector(
            processes, f"http://127.0.0.1:{dead.getsockname()[1]}"
        )

        sent = send(relay, 50, stream=True)

        assert (sent.ok, sent.failed) == (50, 0)
        wait_until(lambda: metric(get(page), "specwatch_requests_total") == 50, "50 records")
        process.terminate()
        assert process.wait(60) == 0
