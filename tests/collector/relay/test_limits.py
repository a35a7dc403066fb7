"""Memory and descriptors are bounded, and at their bounds requests wait and are then served."""

import asyncio
import json
import socket
import struct
import time
from unittest.mock import Mock

import psutil
import pytest

from specwatch.collector.relay.messages import RequestEnded, StatsRequest
from tests.support.paper_relay import PaperRelay
from tests.support.pod import eventually
from tests.support.relay import CHAT, END, STREAM_HEAD, chunked, post, relay_process, reply

GET = b"GET /health HTTP/1.1\r\nHost: relay\r\n\r\n"
LARGE = CHAT | {"padding": "a" * 12 * 2**20}


@pytest.mark.slow
async def test_bodies_that_the_engine_does_not_read_stay_with_their_clients(relay):
    request, pairs = post(LARGE), []
    at_rest = relay_process().memory_info().rss
    head_bytes = request.index(b"\r\n\r\n") + 4

    async def upload():
        loop, client = asyncio.get_running_loop(), socket.socket()
        client.setblocking(False)
        await loop.sock_connect(client, ("127.0.0.1", relay.port))
        return client, asyncio.create_task(loop.sock_sendall(client, request))

    for _ in range(14):
        pairs.append((*await upload(), await relay.engine()))
    await relay.exchange(post(CHAT), reply(b"{}"))
    small = await relay.record()
    *_, (_, sending, engine) = pairs
    assert not sending.done()
    assert len((await engine.request()).body) == len(request) - head_bytes
    for client, sending, _ in pairs:
        sending.cancel()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    await asyncio.wait([sending for _, sending, _ in pairs])
    for client, *_ in pairs:
        client.close()

    assert small.features is not None
    assert [record.outcome for record in (await relay.records(15))[1:]] == ["aborted"] * 14
    assert relay.pod.metric("relay_unobserved_total", reason="too_large") == 4
    await eventually(lambda: relay_process().memory_info().rss < at_rest + 40 * 2**20)
    await relay.exchange(request, reply(b"{}"))
    assert (await relay.records(16))[-1].features is not None


async def test_a_client_is_seen_to_leave_while_the_engine_does_not_read(relay):
    client = await relay.client(post(LARGE))
    engine = await relay.engine()
    await engine.reader.readuntil(b"\r\n\r\n")
    await eventually(lambda: relay.pod.metric("relay_open_requests") == 1)

    client.close()

    assert (await relay.record()).outcome == "aborted"


async def test_responses_share_one_budget_until_their_clients_have_read_them():
    relay = PaperRelay(
        stats_request=StatsRequest(fields={"details": True}, added=("ours", "details"))
    )
    relay.state.budget.limit_bytes = 2**20
    answer = json.dumps({"text": "a" * 600_000}).encode()

    def serve(*, slowly=False):
        client, engine = relay.start(post(CHAT))
        if slowly:
            client.pause_writing()
        engine.receive(reply(answer))
        assert answer in client.transport.written
        return client

    slow = serve(slowly=True)
    serve()
    slow.resume_writing()
    serve()

    reports = [report for report in relay.reports() if isinstance(report, RequestEnded)]
    assert [report.unobserved for report in reports] == [None, "too_large", None]
    assert relay.state.budget.used_bytes == 0


async def test_unfinished_events_share_the_budget_too():
    relay = PaperRelay()
    relay.state.budget.limit_bytes = 2**20
    start = b'data: {"choices":[{"text":"' + b"a" * 600_000
    streams = [relay.start(post(CHAT | {"stream": True})) for _ in range(2)]

    for _, engine in streams:
        engine.receive(STREAM_HEAD + chunked(start))
    passed_on = [len(client.transport.written) > 600_000 for client, _ in streams]
    for _, engine in streams:
        engine.receive(chunked(b'"}]}\n\ndata: [DONE]\n\n') + END)

    assert passed_on == [False, True]
    assert relay.state.budget.used_bytes == 0


@pytest.fixture
async def cramped(relay):
    """It has descriptors for 16 clients, and an engine that answers by itself."""
    relay_process().rlimit(psutil.RLIMIT_NOFILE, (64, 64))

    async def answer(engine):
        while engine_has_more := await engine.reader.read(1):
            engine.unread = engine_has_more
            await engine.request()
            engine.send(reply(b"{}"))

    async def serve():
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(answer(await relay.engine()))

    serving = asyncio.create_task(serve())
    yield relay
    serving.cancel()


@pytest.mark.slow
async def test_more_clients_than_descriptors_are_all_served(cramped):
    clients = [await cramped.client(post(CHAT)) for _ in range(80)]

    answers = await asyncio.gather(*(client.response() for client in clients))

    assert [answer.head.status_code for answer in answers] == [200] * 80


async def test_idle_silent_and_slow_clients_give_way_to_a_new_request(cramped):
    idle = [await cramped.client(GET) for _ in range(8)]
    for client in idle:
        await client.response()
    silent, slow, *_ = [await cramped.client(GET[: n % 2 * 20]) for n in range(20)]

    answer = await (await cramped.client(post(CHAT))).response()

    assert answer.head.status_code == 200
    assert await idle[0].closed() == await silent.closed() == b""
    assert (await slow.response()).head.status_code == 408


async def test_a_client_that_does_not_read_is_dropped_without_waiting_for_it():
    client, engine = PaperRelay().start(GET)
    engine.receive(reply())
    client.transport.unread_bytes, client.transport.abort = 2, Mock()

    client.evict()

    client.transport.abort.assert_called_once()


async def test_idle_connections_to_the_engine_give_way_to_a_new_one(relay):
    relay_process().rlimit(psutil.RLIMIT_NOFILE, (64, 64))
    clients = [await relay.client(GET) for _ in range(16)]
    engines = [await relay.engine() for _ in clients]
    for engine in engines:
        await engine.request()
        engine.send(reply())
    for client in clients:
        await client.response()
    in_use = relay_process().num_fds()

    clients[0].send(post(bytes(2**18), "/upload"))  # too large for a connection that was idle
    await (await relay.engine()).request()

    assert relay_process().num_fds() <= in_use
    await eventually(lambda: any(engine.reader.at_eof() for engine in engines))


async def test_only_a_client_that_keeps_the_relay_waiting_can_lose_its_place():
    relay = PaperRelay()
    waiting, _ = relay.start(post(CHAT))
    not_reading, _ = relay.start(post(CHAT))
    not_reading.pause_writing()
    clients = [waiting, not_reading, relay.client(post(CHAT)[:-5]), relay.client()]

    def overdue(after_s):
        return [client.overdue_s(time.monotonic() + after_s) > 0 for client in clients]

    assert overdue(0) == [False, False, False, False]
    assert overdue(5) == [False, False, False, True]
    assert overdue(3600) == [False, True, True, True]
