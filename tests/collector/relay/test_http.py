"""The relay as a plain HTTP proxy."""

import asyncio
import json
import os
import ssl
import subprocess

import h11
import pytest

from specwatch.errors import BadInput
from tests.support.pod import eventually
from tests.support.processes import free_port, require
from tests.support.relay import CHAT, END, STREAM_HEAD, chunked, post, relay_process, reply

pytestmark = pytest.mark.slow

GET = b"GET /health HTTP/1.1\r\nHost: relay\r\n\r\n"


@pytest.mark.parametrize("method", [b"GET", b"PUT", b"DELETE", b"PATCH", b"OPTIONS"])
async def test_method_target_headers_status_and_body_pass_through(relay, method):
    headers = b"Authorization: Bearer k\r\nX-Twice: 1\r\nx-twice: 2\r\nX-Empty:\r\nX-Odd: \xe9\r\n"
    request = post(b"\0\xff", "/a%20b//c?x=1&y=%2F", headers).replace(b"POST", method)
    response = reply(b"tea", b"418 Teapot", b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n")

    received, answer = await relay.exchange(request, response)

    assert (received.head.method, received.head.target) == (method, b"/a%20b//c?x=1&y=%2F")
    assert received.head.headers.raw_items() == [
        (b"host", relay.engine_host.encode()),
        (b"Authorization", b"Bearer k"),
        (b"X-Twice", b"1"),
        (b"x-twice", b"2"),
        (b"X-Empty", b""),
        (b"X-Odd", b"\xe9"),
        (b"content-length", b"2"),
    ]
    assert received.body == b"\0\xff"
    assert (answer.head.status_code, answer.head.reason, answer.body) == (418, b"Teapot", b"tea")
    assert answer.head.headers.raw_items()[:2] == [(b"Set-Cookie", b"a=1"), (b"Set-Cookie", b"b=2")]


async def test_hop_by_hop_headers_stop_here_but_cannot_take_the_framing_with_them(relay):
    hops = b"Connection: X-Hop, Content-Length\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nTE: x\r\n"

    received, answer = await relay.exchange(post(b"abc", "/x", hops), reply(headers=hops))

    assert received.headers.keys() == {b"host", b"content-length"}
    assert answer.headers.keys() == {b"content-length"}
    assert (received.body, answer.body) == (b"abc", b"ok")


async def test_a_path_in_the_upstream_url_is_a_prefix_and_redirects_lead_back_here(rig):
    await rig.start("http://{}/pod-1")
    location = b"location: http://%b/pod-1/docs\r\n" % rig.engine_host.encode()
    request = b"GET http://elsewhere.invalid/docs/ HTTP/1.1\r\nHost: x\r\n\r\n"

    received, answer = await rig.exchange(request, reply(b"", b"307 Moved", location))

    assert received.head.target == b"/pod-1/docs/"
    assert answer.headers[b"location"] == b"/docs"


@pytest.mark.parametrize(
    ("method", "head"),
    [
        ("HEAD", b"200 OK\r\ncontent-length: 9"),
        ("HEAD", b"200 OK\r\ntransfer-encoding: chunked"),
        ("GET", b"204 No Content"),
        ("GET", b"304 Not Modified\r\ncontent-length: 9"),
    ],
)
async def test_a_response_without_a_body_ends_at_its_head(relay, method, head):
    client = await relay.client(GET.replace(b"GET", method.encode()))
    engine = await relay.engine()
    await engine.request()
    engine.send(b"HTTP/1.1 %b\r\n\r\n" % head)
    first = await client.response(method)
    client.send(GET)
    engine = await relay.engine() if method == "HEAD" else engine
    await engine.request()
    engine.send(reply())

    assert first.headers.get(b"content-length") == (b"9" if b"length" in head else None)
    assert (await client.response()).body == b"ok"


async def test_pipelined_requests_are_answered_in_order_over_one_upstream_connection(relay):
    client = await relay.client(b"".join(post(b"%d" % n, "/echo") for n in range(20)))
    engine = await relay.engine()
    for _ in range(20):
        engine.send(reply((await engine.request()).body))

    assert [int((await client.response()).body) for _ in range(20)] == list(range(20))


@pytest.mark.parametrize("surplus", [reply(b"stale"), b"nonsense"])
async def test_what_follows_a_response_unasked_is_not_the_next_ones_answer(relay, surplus):
    client, engine = await relay.client(GET + GET), await relay.engine()
    await engine.request()
    engine.send(reply(b"first") + surplus)

    assert await asyncio.wait_for(engine.closed(), 10) == b""
    (await relay.engine()).send(reply(b"second"))
    assert [(await client.response()).body for _ in range(2)] == [b"first", b"second"]


async def test_a_broken_request_is_refused_after_the_sound_one_before_it(relay):
    client, engine = await relay.client(GET + b"nonsense\r\n\r\n"), await relay.engine()
    await engine.request()
    engine.send(reply())

    assert [(await client.response()).head.status_code for _ in range(2)] == [200, 400]


@pytest.mark.parametrize("path", ["/upload", "/v1/chat/completions"])
async def test_a_chunked_request_body_arrives_whole(relay, path):
    head = b"POST %b HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n" % path.encode()

    received, _ = await relay.exchange(head + chunked(b'{"a"', b": 1}") + END, reply())

    assert received.body == b'{"a": 1}'


async def test_trailers_of_a_response_pass(relay):
    client, engine = await relay.client(GET), await relay.engine()
    engine.send(STREAM_HEAD + chunked(b"a") + b"0\r\nx-sum: 97\r\n\r\n")

    assert (await client.response()).body == b"a"
    assert client.trailers == {b"x-sum": b"97"}


async def test_the_relay_lets_a_prompt_continue_because_it_needs_all_of_it(relay):
    head, _, body = post(CHAT, headers=b"Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    client = await relay.client(head + b"\r\n\r\n")
    assert (await client.response_head()).status_code == 100
    client.send(body)

    received = await (await relay.engine()).request()
    assert received.body == body
    assert b"expect" not in received.headers


async def test_on_other_paths_the_engine_says_whether_to_continue(relay):
    client = await relay.client(post(b"abc", "/upload", b"Expect: 100-continue\r\n")[:-3])
    engine = await relay.engine()
    assert b"Expect: 100-continue" in await engine.reader.readuntil(b"\r\n\r\n")
    engine.send(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert (await client.response_head()).status_code == 100
    client.send(b"abc")
    assert await engine.reader.readexactly(3) == b"abc"
    engine.send(reply())

    assert (await client.response()).body == b"ok"


async def test_an_http_1_0_client_gets_a_stream_without_chunks(relay):
    client, engine = await relay.client(b"GET / HTTP/1.0\r\n\r\n"), await relay.engine()
    await engine.request()
    engine.send(STREAM_HEAD + chunked(b"one ", b"two") + END)

    assert (await client.closed()).endswith(b"connection: close\r\n\r\none two")


async def test_a_response_that_ends_by_closing_keeps_the_clients_connection(relay):
    _, answer = await relay.exchange(GET, b"HTTP/1.0 200 OK\r\n\r\nuntil the end")

    assert answer.body == b"until the end"
    assert answer.headers == {b"transfer-encoding": b"chunked"}


async def test_a_websocket_is_tunnelled_both_ways(relay):
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    client, engine = await relay.client(GET[:-2] + upgrade), await relay.engine()
    assert b"upgrade: websocket" in await engine.reader.readuntil(b"\r\n\r\n")
    engine.send(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"\x81\x02hi")
    assert b"upgrade: websocket" in await client.reader.readuntil(b"\r\n\r\n\x81\x02hi")
    client.send(b"\x88\x00")
    assert await engine.reader.readexactly(2) == b"\x88\x00"
    engine.send(b"bye")
    engine.close()

    assert await client.closed() == b"bye"


async def test_an_offer_of_http_2_is_ignored_and_its_body_is_not_lost(relay):
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAA\r\n"

    received, answer = await relay.exchange(post(CHAT, headers=offer), reply())

    assert json.loads(received.body) == CHAT
    assert received.headers.keys() == {b"host", b"content-length"}
    assert answer.body == b"ok"


async def test_bodies_over_the_limit_are_relayed_unread(rig):
    await rig.start(limits={"max_read_mb": 1})
    body = json.dumps(CHAT | {"stream": True, "padding": os.urandom(2**22).hex()}).encode()

    received, answer = await rig.exchange(post(body), reply(body))

    assert received.body == answer.body == body
    assert (await rig.record()).outcome == "ok"
    assert rig.pod.metric("relay_unobserved_total", reason="too_large") == 1


async def test_an_answer_that_comes_before_the_body_ends_reaches_the_client(relay):
    client = await relay.client(post(bytes(2**22), "/upload")[: 2**20])
    engine = await relay.engine()
    await engine.reader.readuntil(b"\r\n\r\n")
    engine.send(reply(b"too large", b"413 Too Large"))

    answer = await client.response()
    assert (answer.head.status_code, answer.body) == (413, b"too large")
    assert answer.headers[b"connection"] == b"close"


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        pytest.param(
            b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n" + END, 400, id="CL TE"
        ),
        pytest.param(
            b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n" + END, 400, id="TE CL"
        ),
        pytest.param(b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400, id="two lengths"),
        pytest.param(b"Content-Length: -1\r\n\r\n", 400, id="negative length"),
        pytest.param(b"Transfer-Encoding: gzip, chunked\r\n\r\n" + END, 400, id="other coding"),
        pytest.param(b"Transfer-Encoding : chunked\r\n\r\n" + END, 400, id="space in a name"),
        pytest.param(b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, id="bad chunk"),
        pytest.param(b"X: " + b"a" * 70_000 + b"\r\n\r\n", 431, id="one large header"),
        pytest.param(b"X: " + b"a" * 70_000, 431, id="a header that never ends"),
        pytest.param(b"X: " + b"a" * 2**22, 431, id="one that is still being sent"),
        pytest.param(b"X: a\r\n" * 12_000 + b"\r\n", 431, id="many headers"),
    ],
)
async def test_ambiguous_or_oversized_heads_are_refused_and_never_reach_the_engine(
    relay, rest, status
):
    client = await relay.client(b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n" + rest)

    answer = await client.response()
    assert answer.head.status_code == status
    assert json.loads(answer.body)["error"]["type"] == "invalid_request_error"
    assert await client.closed() == b""
    await eventually(lambda: relay.pod.metric("relay_own_responses_total", status=str(status)))
    assert relay.connections.empty()


async def test_slow_heads_and_stalled_bodies_time_out_and_silent_clients_are_closed(rig):
    await rig.start(limits={"request_timeout_s": 0.1})
    slow = [await rig.client(start) for start in (GET[:20], post(CHAT)[:-5])]
    silent = await rig.client()

    assert [(await client.response()).head.status_code for client in slow] == [408, 408]
    assert await silent.closed() == b""


async def test_a_dead_upstream_is_a_502_in_openais_format_and_the_connection_lives_on(rig):
    await rig.start(f"http://127.0.0.1:{free_port()}")
    client = await rig.client(post(CHAT) + GET)

    answers = [await client.response(), await client.response()]
    assert [answer.head.status_code for answer in answers] == [502, 502]
    assert json.loads(answers[0].body)["error"] == {
        "message": "The engine cannot be reached.",
        "type": "server_error",
        "param": None,
        "code": "upstream_unavailable",
    }
    assert (await rig.record()).outcome == "server_error"


async def test_an_upstream_that_speaks_no_http_is_a_502(relay):
    _, answer = await relay.exchange(GET, b"SSH-2.0-OpenSSH\r\n")

    assert answer.head.status_code == 502


async def test_an_upstream_that_dies_mid_stream_breaks_the_stream_for_the_client_too(relay):
    client, engine = await relay.open_stream()
    engine.close()

    with pytest.raises(h11.RemoteProtocolError, match="incomplete chunked read"):
        await client.rest_of_body()
    assert (await relay.record()).outcome == "server_error"


async def test_a_request_that_the_engine_may_have_begun_is_never_sent_again(relay):
    client, engine = await relay.client(GET + post(CHAT)), await relay.engine()
    await engine.request()
    engine.send(reply())
    await engine.request()
    engine.close()

    assert [(await client.response()).head.status_code for _ in range(2)] == [200, 502]
    assert relay.connections.empty()


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux tells what was received")
async def test_a_request_that_met_a_connection_already_closed_is_sent_on_a_new_one(relay):
    client, engine = await relay.client(GET + post(CHAT)), await relay.engine()
    await engine.request()
    process = relay_process()
    process.suspend()  # so that it finds the response and the close waiting together
    engine.send(reply())
    engine.close()
    await engine.writer.wait_closed()
    process.resume()

    second = await relay.engine()
    assert json.loads((await second.request()).body) == CHAT
    second.send(reply())
    assert [(await client.response()).head.status_code for _ in range(2)] == [200, 200]


async def test_a_client_that_leaves_closes_the_engines_connection(relay):
    streaming, engine = await relay.open_stream()
    streaming.close()
    assert await engine.closed() == b""
    waiting, engine = await relay.client(post(CHAT)), await relay.engine()
    await engine.request()
    waiting.close()
    assert await engine.closed() == b""

    assert [record.outcome for record in await relay.records(2)] == ["aborted", "aborted"]


async def bytes_until_pushed_back(peer, piece):
    """A stall is the thing to be seen, so here a wait has to run out."""
    for count in range(1, 2**28 // len(piece)):
        peer.send(piece)
        try:
            await asyncio.wait_for(peer.writer.drain(), 0.5)
        except TimeoutError:
            return count * len(piece)
    raise AssertionError("the relay took 256 MiB that had nowhere to go")


async def test_a_slow_client_pushes_back_on_the_engine_and_loses_nothing(relay):
    client, engine = await relay.open_stream()
    event = b'data: {"choices":[{"text":"%b","finish_reason":null}]}\n\n' % (b"a" * 60_000)

    count = await bytes_until_pushed_back(engine, chunked(event)) // len(chunked(event))
    engine.send(END)

    assert await client.rest_of_body() == event * count


async def test_a_slow_engine_pushes_back_on_an_upload(relay):
    client = await relay.client(b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
    engine, piece = await relay.engine(), chunked(bytes(2**16))

    count = await bytes_until_pushed_back(client, piece) // len(piece)
    client.send(END)

    assert len((await engine.request()).body) == count * 2**16


@pytest.fixture
def certificate(tmp_path):
    """The path of a self-signed certificate, and a server's context that has it."""
    path, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=engine"
    names = ("-addext", "subjectAltName=IP:127.0.0.1", "-out", path, "-keyout", key)
    openssl = require("openssl", "apt-get install openssl")
    subprocess.run([openssl, *command.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path, key)
    return str(path), context


@pytest.mark.servers
async def test_a_tls_upstream_is_relayed(rig, certificate):
    await rig.start("https://{}", tls=certificate[1], limits={"ca_file": certificate[0]})

    received, answer = await rig.exchange(post(CHAT), b"HTTP/1.1 200 OK\r\n\r\nsecret")

    assert (json.loads(received.body), answer.body) == (CHAT, b"secret")


@pytest.mark.servers
async def test_a_tls_upstream_that_nobody_vouches_for_is_a_502(rig, certificate, capfd):
    await rig.start("https://{}", tls=certificate[1])

    assert (await (await rig.client(GET)).response()).head.status_code == 502
    await eventually(lambda: "certificate verify failed" in capfd.readouterr().err)


async def test_a_missing_ca_file_is_named(rig):
    with pytest.raises(BadInput, match=r"relay\.ca_file.*no-such"):
        await rig.start(limits={"ca_file": "no-such.pem"})
