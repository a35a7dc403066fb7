"""A response with the status 200 is `ok` only if it ends as its protocol says."""

import json

import pytest

from specwatch.collector.relay.proxy import stream_reader
from specwatch.settings.relay import RelaySettings
from tests.support.paper_relay import play
from tests.support.relay import CAPTURES, CHAT, END, STREAM_HEAD, capture, chunked, events, post

ROLE, TOKEN, *_, FINISH, USAGE, DONE = events()
STREAM = CHAT | {"stream": True, "stream_options": {"include_usage": True}}
UNTIL_CLOSE = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n\r\n"
ODD = b'data: {"choices":"odd"}\n\n'


def named(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()


MESSAGES = [
    named("message_start", message={"id": "m", "usage": {"input_tokens": 3}}),
    named("content_block_delta", delta={"type": "text_delta", "text": "a"}),
    named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 1}),
    named("message_stop"),
]
RESPONSES = [
    named("response.created", response={"id": "r", "status": "in_progress", "error": None}),
    named("response.output_text.delta", delta="a"),
    named("response.output_text.done", text="a"),
    named("response.completed", response={"id": "r", "status": "completed", "error": None}),
]
WHOLE = {
    "/v1/chat/completions": [ROLE, TOKEN, FINISH],
    "/v1/completions": events("vllm-0.35-completion.sse")[:-2],
    "/v1/messages": MESSAGES,
    "/v1/responses": RESPONSES,
}


def outcomes(body, path="/v1/chat/completions", kind=b"text/event-stream", **config):
    """With the last chunk of HTTP, and with a plain close. The client gets every byte."""
    head, found = STREAM_HEAD.replace(b"text/event-stream", kind), set()
    pieces = [body[at : at + 4096] for at in range(0, len(body), 4096)]
    for reads in ([head, *map(chunked, pieces), END], [UNTIL_CLOSE % kind, *pieces]):
        got, (_, ended) = play(STREAM, reads, path, **config)
        assert got == body
        found.add(ended.outcome)
    return found


@pytest.mark.parametrize("path", WHOLE)
def test_a_stream_that_is_cut_anywhere_is_an_error(path):
    whole = WHOLE[path]
    for count, following in enumerate(whole):
        for more in (b"", following[:9], following[:-4]):
            assert outcomes(b"".join(whole[:count]) + more, path) == {"server_error"}
    assert outcomes(b"".join(whole), path) == {"ok"}
    assert outcomes(b"".join(whole).rstrip(), path) == {"ok"}


@pytest.mark.parametrize("name", sorted(path.name for path in CAPTURES.glob("*.sse")))
def test_vllms_streams_are_whole_only_with_their_last_event(name):
    assert outcomes(capture(name), promises_done=True) == {"ok"}
    assert outcomes(capture(name).removesuffix(DONE), promises_done=True) == {"server_error"}


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        pytest.param([FINISH], "ok", id="some builds of llama.cpp send no DONE"),
        pytest.param([FINISH, DONE.rstrip()], "ok", id="or no blank line after it"),
        pytest.param([FINISH, b": ping\n"], "ok", id="a comment"),
        pytest.param([DONE], "ok", id="no finish reason"),
        pytest.param([ODD], "ok", id="a last event of an unknown shape"),
        pytest.param([ODD, TOKEN], "server_error", id="an unknown shape excuses no later cut"),
        pytest.param([FINISH, USAGE[:50]], "server_error", id="cut in the usage"),
        pytest.param([b'error: {"code":400}\n\n', DONE], "client_error", id="an error field"),
        pytest.param([b"error: no memory\n\n", DONE], "server_error", id="one in plain words"),
        pytest.param([b"event: error\ndata: no memory\n\n", DONE], "server_error", id="by name"),
        pytest.param([b'event: error\ndata: {"a":1}\n\n', DONE], "server_error", id="only by name"),
        pytest.param([FINISH, b'data: {"error":"x"}'], "server_error", id="an error at the end"),
    ],
)
def test_the_endings_of_an_engine_that_promises_nothing(ending, outcome):
    assert outcomes(b"".join([ROLE, TOKEN, *ending])) == {outcome}


def test_done_alone_is_no_answer():
    assert outcomes(ROLE + DONE) == {"server_error"}
    assert outcomes(ROLE + TOKEN + DONE, promises_done=True) == {"server_error"}
    assert outcomes(ROLE + FINISH + DONE, promises_done=True) == {"ok"}


@pytest.mark.parametrize(
    ("path", "ending", "outcome"),
    [
        ("/v1/messages", [named("message_delta", delta={}), MESSAGES[-1]], "ok"),
        ("/v1/messages", [named("error", error={"type": "api_error"}), DONE], "server_error"),
        ("/v1/messages", [named("error", error={"type": "invalid_request_error"})], "client_error"),
        ("/v1/responses", [named("response.incomplete", response={})], "ok"),
        ("/v1/responses", [RESPONSES[-1], DONE], "ok"),
        ("/v1/responses", [DONE], "server_error"),
        ("/v1/responses", [named("response.failed", response={})], "server_error"),
        ("/v1/responses", [RESPONSES[-1].replace(b'"completed', b'"cancelled')], "aborted"),
    ],
)
def test_the_endings_of_named_events(path, ending, outcome):
    assert outcomes(b"".join([*WHOLE[path][:2], *ending]), path, promises_done=True) == {outcome}


def test_a_last_event_that_is_too_large_to_read_counts_only_if_it_ends(monkeypatch):
    monkeypatch.setattr(stream_reader, "MAX_EVENT_BYTES", 2000)
    body = b"".join(RESPONSES[:2]) + named("response.completed", response={"a": "a" * 9000})

    assert outcomes(body, "/v1/responses") == {"ok"}
    assert outcomes(body[:-99], "/v1/responses") == {"server_error"}


ANSWER = capture("vllm-0.35-chat.json")
LONG = b'{"a":"%b"}\n' % (b"a" * 2**15)
HUGE = b'{"a":"%b"}\n' % (b"a" * 2**20)


@pytest.mark.parametrize(
    ("document", "outcome"),
    [
        pytest.param(ANSWER, "ok", id="whole"),
        pytest.param(b'{"logprob":-Infinity}', "ok", id="as Python writes numbers"),
        pytest.param(HUGE, "ok", id="too large to read"),
        pytest.param(b"", "server_error", id="empty"),
        pytest.param(ANSWER.rstrip()[:-1], "server_error", id="cut after a brace"),
        pytest.param(b'{"a":1.', "server_error", id="cut in a number"),
        pytest.param(LONG[:-9], "server_error", id="long and cut"),
        pytest.param(HUGE[:-3], "server_error", id="too large and cut"),
        pytest.param(b'{"error":{"code":500}}', "server_error", id="an error"),
        pytest.param(b'{"status":"failed"}', "server_error", id="a failed response"),
        pytest.param(b'{"choices":[{"finish_reason":"abort"}]}', "aborted", id="given up"),
    ],
)
def test_a_response_that_is_one_document(document, outcome):
    limits = RelaySettings(max_read_mb=1)

    assert outcomes(document, kind=b"application/json", limits=limits) == {outcome}


@pytest.mark.parametrize(("engine", "outcome"), [("vllm", "server_error"), ("llama.cpp", "ok")])
async def test_each_engine_is_held_to_its_own_dialect(rig, engine, outcome):
    await rig.start(engine=engine)

    await rig.exchange(post(STREAM), STREAM_HEAD + chunked(TOKEN, FINISH) + END)

    assert (await rig.record()).outcome == outcome
