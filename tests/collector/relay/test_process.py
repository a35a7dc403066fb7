"""The relay's process lives and dies with its collector, and never waits for it."""

import asyncio
import fcntl
import os
import random
import signal
import socket
import struct
import subprocess
import sys

import h11
import psutil
import pytest

from specwatch.errors import BadInput
from specwatch.network import Address, listen_on
from tests.support.pod import eventually
from tests.support.processes import SPECWATCH, free_port, get, metric
from tests.support.relay import CHAT, END, STREAM_HEAD, chunked, events, post, relay_process, reply

*_, FINISH, USAGE, DONE = events()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def refuses_connections(rig):
    while True:
        try:
            (await rig.client()).close()
        except ConnectionError:
            return True
        await asyncio.sleep(0.01)


@pytest.fixture
async def collector(rig, processes):
    """`specwatch collect`, whose monitor is down, in front of the rig's engine."""
    await rig.start_engine(ignore_gets=True)
    admin = f"127.0.0.1:{free_port()}"
    rig.metrics = lambda: get(f"http://{admin}/metrics")
    return await asyncio.to_thread(
        processes.start,
        "collector",
        *(*SPECWATCH, "collect", "--upstream", rig.engine_host, "--admin", admin),
        *("--listen", f"127.0.0.1:{rig.port}", "--deployment", "chat"),
        *("--monitor", f"http://127.0.0.1:{free_port()}"),
        ready=f"http://{admin}/readyz",
    )


@pytest.mark.servers
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_when_the_collector_ends_open_streams_finish_and_nothing_is_left(rig, collector, how):
    child = relay_process(collector.pid)
    client, engine = await rig.open_stream()

    collector.send_signal(how)
    assert await refuses_connections(rig)
    engine.send(chunked(FINISH, USAGE, DONE) + END)

    assert (await client.rest_of_body()).endswith(DONE)
    assert await client.closed() == b""
    await eventually(lambda: has_ended(child) and collector.poll() is not None)
    assert collector.returncode == (0 if how == signal.SIGTERM else -how)


@pytest.mark.servers
async def test_a_frozen_collector_costs_no_request_and_no_record(rig, collector):
    large = post(CHAT | {"padding": "a" * 2**22})

    collector.send_signal(signal.SIGSTOP)
    answers = [(await rig.exchange(large, reply(b"{}")))[1].body for _ in range(12)]
    collector.send_signal(signal.SIGCONT)

    assert answers == [b"{}"] * 12
    await eventually(lambda: metric(rig.metrics(), "specwatch_requests_total") == 12)


async def test_a_stream_that_ends_while_draining_is_still_recorded(rig):
    await rig.start(limits={"drain_s": 60})
    _, engine = await rig.open_stream()

    stopping = asyncio.create_task(rig.running.aclose())
    assert await refuses_connections(rig)
    engine.send(chunked(FINISH, USAGE, DONE) + END)
    await stopping

    assert (await rig.record()).output_tokens == 16


async def test_a_stream_that_outlasts_the_drain_is_cut(relay):
    client, engine = await relay.open_stream()

    await relay.running.aclose()

    with pytest.raises((h11.RemoteProtocolError, ConnectionResetError)):
        await client.rest_of_body()
    assert await engine.closed() == b""
    assert (await relay.record()).outcome == "server_error"


async def test_a_request_is_recorded_when_the_relay_dies_while_draining(rig):
    await rig.start(limits={"drain_s": 60})
    await rig.open_stream()
    await eventually(lambda: rig.pod.metric("relay_open_requests") == 1)

    stopping = asyncio.create_task(rig.running.aclose())
    assert await refuses_connections(rig)
    relay_process().kill()
    await stopping

    assert [record.outcome for record in rig.pod.records()] == ["server_error"]


async def test_a_stream_whose_client_left_at_its_last_token_is_recorded_at_a_stop(relay):
    client, engine = await relay.open_stream(stream_options={"include_usage": True})
    engine.send(chunked(FINISH))
    await client.body_bytes(len(FINISH))
    client.writer.write_eof()
    await client.closed()

    await relay.running.aclose()

    assert [record.outcome for record in relay.pod.records()] == ["ok"]


async def test_a_log_that_nobody_reads_stops_no_request(rig):
    unread, log = os.pipe()
    os.write(log, bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
    stderr = os.dup(2)
    os.dup2(log, 2)
    try:
        await rig.start(f"http://127.0.0.1:{free_port()}")
    finally:
        os.dup2(stderr, 2)

    try:
        answer = await asyncio.wait_for((await rig.client(post(CHAT))).response(), 10)
    finally:
        for descriptor in (unread, log, stderr):
            os.close(descriptor)

    assert answer.head.status_code == 502


@pytest.mark.slow
async def test_a_relay_that_dies_is_restarted_and_no_new_client_is_refused(relay):
    await relay.open_stream()
    await eventually(lambda: relay.pod.metric("relay_open_requests") == 1)

    relay_process().kill()
    assert (await relay.record()).outcome == "server_error"
    _, answer = await relay.exchange(post(CHAT), reply(b"{}"))

    assert answer.body == b"{}"
    assert relay.pod.metric("relay_restarts_total") == 1
    await eventually(lambda: relay.pod.metric("relay_up") == 1)


async def test_a_port_in_use_is_named(rig):
    taken = listen_on(Address("127.0.0.1", rig.port), "test")

    with taken, pytest.raises(BadInput, match="--listen: cannot listen"):
        await rig.start()


def test_the_relays_process_imports_nothing_heavy():
    program = "import sys, specwatch.collector.relay.proxy.__main__; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    heavy = {"aiohttp", "fastapi", "numpy", "opentelemetry", "prometheus_client", "yaml"}
    assert "httptools" in modules
    assert heavy.isdisjoint(modules)


@pytest.mark.slow
async def test_connections_that_break_at_any_moment_leave_nothing_behind(relay):
    dice, process = random.Random(0), relay_process()
    at_rest = process.num_fds()
    response = STREAM_HEAD + chunked(*events()) + END

    async def break_one():
        client, engine = await relay.client(post(CHAT | {"stream": True})), await relay.engine()
        first, second = sorted(dice.choices(range(len(response) + 1), k=2))
        engine.send(response[:first])
        await asyncio.sleep(dice.random() / 200)
        broken = dice.choice([client, engine])
        if dice.random() < 0.5:  # a reset, not a close
            linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            broken.writer.get_extra_info("socket").setsockopt(*linger)
        engine.send(response[first:second])
        broken.writer.transport.abort()
        return client, engine

    pairs = [await break_one() for _ in range(150)]
    for client, engine in pairs:
        client.close()
        engine.close()

    await eventually(lambda: relay.pod.metric("requests_total") == 150)
    await eventually(lambda: process.num_fds() <= at_rest + 1)  # libuv keeps a spare one
    assert relay.pod.metric("relay_open_requests") == 0
    assert relay.pod.metric("relay_unobserved_total", reason="fault") == 0
