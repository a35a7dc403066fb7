import asyncio
import json
import subprocess

import aiohttp
import openai
import pytest

from specwatch.engines.metrics import read_metrics
from specwatch.engines.responses import read_response
from specwatch.serving.replay.traffic import TrafficPlan, send_traffic
from tests.support.processes import metric, wait_until
from tests.support.replay import TRAFFIC, ReplayEngine, eventually, replay_in_loop
from tests.support.tap_listener import TapListener

CHAT = {"messages": [{"role": "user", "content": "Tell a story."}], "temperature": 0}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def heard(tmp_path):
    with TapListener(tmp_path / "tap") as listener:
        yield listener


async def sample(http, url):
    [only] = read_metrics(await (await http.get(f"{url}/metrics")).read())
    return only


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_the_openai_client_gets_the_same_text_streamed_or_not():
    async with (
        replay_in_loop(noise=0) as (_, url),
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        ask = {"model": (await client.models.list()).data[0].id, "max_tokens": 20}
        whole = await client.chat.completions.create(**ask, **CHAT)
        stream = await client.chat.completions.create(**ask, **CHAT, stream=True)
        pieces = [chunk.choices[0].delta.content async for chunk in stream]
        assert "".join(pieces) == whole.choices[0].message.content
        assert whole.usage.completion_tokens == 20

        ask |= {"prompt": "def f(x):", "temperature": 0}
        whole = await client.completions.create(**ask)
        stream = await client.completions.create(**ask, stream=True)
        assert "".join([chunk.choices[0].text async for chunk in stream]) == whole.choices[0].text


async def test_counters_stats_and_tap_tell_of_the_same_steps(http, heard, tmp_path):
    async with replay_in_loop(tap=tmp_path / "tap") as (_, url):
        stats = read_response(
            await (await http.post(f"{url}/v1/chat/completions", json=CHAT)).read()
        )
        await send_traffic([url], TrafficPlan(requests=50, stream=True))
        await eventually(lambda: len(heard.finished) == 51, "all requests at the tap")
        counters = await sample(http, url)
    requests = heard.finished
    assert requests[0].accepted == stats.accepted
    assert counters.steps == sum(len(request.accepted) for request in requests)
    assert counters.accepted == sum(sum(request.accepted) for request in requests)
    assert counters.output_tokens == sum(request.output_tokens for request in requests)
    assert {request.workload for request in requests[1:]} == {"python", "cpp", "prose"}


async def test_the_tap_tells_of_a_request_that_may_not_stop(http, heard, tmp_path):
    async with replay_in_loop(tap=tmp_path / "tap") as (_, url):
        for fields in ({}, {"ignore_eos": True}):
            body = CHAT | {"max_tokens": 8} | fields
            await (await http.post(f"{url}/v1/chat/completions", json=body)).read()
        await eventually(lambda: len(heard.finished) == 2, "both requests at the tap")
    assert [request.ignore_eos for request in heard.finished] == [False, True]


async def test_a_stream_has_stats_only_when_it_asks_for_usage(http):
    async with replay_in_loop() as (_, url):
        for options, expected in (({}, False), ({"include_usage": True}, True)):
            body = CHAT | {"stream": True, "stream_options": options}
            events = await (await http.post(f"{url}/v1/chat/completions", json=body)).text()
            assert ("speculative_decoding" in events) == expected
            assert events.endswith("data: [DONE]\n\n")


async def test_requests_beyond_the_batch_wait_and_a_hang_ages_them(http, heard, tmp_path):
    async with replay_in_loop(tap=tmp_path / "tap", max_batch=4, hang=True) as (server, url):
        sending = asyncio.create_task(send_traffic([url], TrafficPlan(requests=10, concurrency=10)))
        await eventually(lambda: any(pulse.waiting == 10 for pulse in heard.pulses), "the queue")
        await eventually(lambda: heard.pulses[-1].longest_wait_s > 0.2, "the queue to age")
        await eventually(lambda: heard.pulses[-1].stalled_s > 0.2, "the stall to show")
        assert (await sample(http, url)).waiting == 10
        server.control(hang=False)
        assert (await sending).ok == 10
        await eventually(lambda: len(heard.finished) == 10, "all requests at the tap")
    assert max(batch for pulse in heard.pulses for batch in pulse.step_batches) == 4


async def test_a_client_that_leaves_aborts_its_request(http, heard, tmp_path):
    async with replay_in_loop(tap=tmp_path / "tap", step_ms=5) as (server, url):
        body = CHAT | {"stream": True, "max_tokens": 30_000, "ignore_eos": True}
        response = await http.post(f"{url}/v1/chat/completions", json=body)
        await response.content.readline()
        response.close()
        await eventually(lambda: heard.finished, "the abort")
        assert heard.finished[0].finish_reason == "abort"
        assert not server.engine.running


async def test_a_new_target_is_announced_unless_it_is_silent(http, heard, tmp_path):
    def targets():
        return [hello.target for hello in heard.hellos]

    async with replay_in_loop(tap=tmp_path / "tap") as (_, url):
        await eventually(targets, "the first hello")
        await http.post(f"{url}/replay", json={"target": "v2-mild", "silent": True})
        await http.post(f"{url}/replay", json={"target": "v2-strong"})
        await eventually(lambda: len(targets()) > 1, "the second hello")
    assert targets() == ["v1", "v2-strong"]


async def test_without_speculation_neither_counters_nor_stats_speak_of_it(http):
    async with replay_in_loop(draft="none") as (_, url):
        body = await (await http.post(f"{url}/v1/chat/completions", json=CHAT)).read()
        assert read_response(body).totals is None
        assert (await sample(http, url)).totals is None


async def test_a_failure_is_a_500_or_an_error_in_a_stream(http):
    async with replay_in_loop(error_rate=1) as (_, url):
        assert (await http.post(f"{url}/v1/chat/completions", json=CHAT)).status == 500
        stream = await http.post(f"{url}/v1/chat/completions", json=CHAT | {"stream": True})
        assert stream.status == 200
        assert (await stream.text()).startswith('data: {"error"')


async def test_added_latency_comes_before_the_first_token(http):
    async with replay_in_loop(latency_ms=150) as (_, url):
        reply = await (await http.post(f"{url}/v1/chat/completions", json=CHAT)).json()
    assert reply["metrics"]["time_to_first_token_ms"] >= 150


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/chat/completions", b"{", 400),
        ("/v1/chat/completions", b"{}", 400),
        ("/v1/completions", b'{"prompt": "a", "temperature": -1}', 400),
        ("/v1/completions", b'{"prompt": "a", "stream_options": {}}', 400),
        ("/v1/completions", b'{"prompt": "a", "max_tokens": 32768}', 400),
        ("/v1/completions", b'{"prompt": "a", "model": "another"}', 404),
        ("/replay", b'{"target": "v3"}', 400),
        ("/replay", b'{"tagret": "v1"}', 400),
    ],
)
async def test_a_bad_request_gets_an_error_object(http, path, body, status):
    async with replay_in_loop() as (_, url):
        response = await http.post(url + path, data=body)
        assert (response.status, (await response.json())["error"]["code"]) == (status, status)


@pytest.mark.servers
async def test_sigterm_finishes_the_requests_in_flight(http, processes):
    engine = ReplayEngine(processes, step_ms=10)
    body = CHAT | {"stream": True, "max_tokens": 200, "ignore_eos": True}
    response = await http.post(f"{engine.url}/v1/chat/completions", json=body)
    await response.content.readline()
    engine.process.terminate()
    assert '"finish_reason":"length"' in await response.text()
    assert engine.process.wait(30) == 0


@pytest.mark.servers
def test_the_traffic_command_counts_what_was_answered(processes):
    engine = ReplayEngine(processes)
    command = [*TRAFFIC, engine.url, "--requests=20", "--rate=200", "--mix=python=2,prose"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"ok": 20, "failed": 0})
    engine.set(error_rate=1)
    done = subprocess.run([*command, "--stream"], capture_output=True)
    assert (done.returncode, json.loads(done.stdout)) == (1, {"ok": 0, "failed": 20})


@pytest.mark.servers
def test_traffic_that_a_script_put_in_the_background_stops_on_sigterm(processes):
    engine = ReplayEngine(processes)
    ignoring_sigint = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")
    traffic = processes.start("traffic", *ignoring_sigint, *TRAFFIC, engine.url)
    wait_until(lambda: metric(engine.metrics(), "vllm:prompt_tokens_total"), "some traffic")
    traffic.terminate()
    assert traffic.wait(10) == 0
