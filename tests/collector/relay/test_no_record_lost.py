"""Every generation request makes a record, however large it is and however it ends."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from specwatch.collector.relay.events import decode_fields
from specwatch.collector.relay.messages import ProxyCounts, RequestBegan, RequestEnded
from specwatch.collector.relay.proxy.request_summary import summarize_request
from specwatch.collector.relay.records import close_request, open_request
from specwatch.features import text_features
from tests.support.paper_relay import PaperRelay, play
from tests.support.relay import CHAT, END, STREAM_HEAD, capture, chunked, events, post, reply

ANSWER = capture("vllm-0.35-chat.json")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2**20}}
PICTURED = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, IMAGE]}]


def record_of(request, answer=ANSWER):
    _, (begun, ended) = play(request, [reply(answer)])
    relayed = open_request(begun, b"key")
    close_request(relayed, ended)
    return relayed.record, ended


async def test_a_burst_of_images_makes_whole_records(relay):
    async def answer():
        engine = await relay.engine()
        await engine.request()
        engine.send(reply(ANSWER))

    request = post({"messages": PICTURED})
    clients = [await relay.client(request) for _ in range(64)]
    await asyncio.gather(*(answer() for _ in clients), *(c.response() for c in clients))

    records = await relay.records(64)
    assert {record.features for record in records} == {text_features(PICTURED, b"key")}
    assert {record.tally().steps for record in records} == {17}


LONG = " ".join(f"wörd{n}," for n in range(2000))
TURNS = [{"role": "user", "content": f"{n} {LONG[:99]}", "name": "x"} for n in range(40)]
SYSTEM = {"role": "system", "content": LONG}


@pytest.mark.parametrize(
    ("request_", "prompt"),
    [
        ({"prompt": LONG}, LONG),
        ({"prompt": [LONG, "b"]}, LONG),
        ({"messages": [SYSTEM, *TURNS]}, [SYSTEM, *TURNS]),
        ({"messages": [{"content": None, "tool_calls": [{}]}]}, [{}]),
        ({"system": [{"type": "text", "text": LONG}], "messages": TURNS}, [SYSTEM, *TURNS]),
        ({"instructions": LONG, "input": "a"}, [SYSTEM, {"role": "user", "content": "a"}]),
        ({"messages": TURNS, "temperature": "warm", "tools": []}, TURNS),
        ({"prompt": [1, 2, 3]}, None),
    ],
)
def test_a_reduced_prompt_has_the_features_of_the_whole(request_, prompt):
    assert record_of(request_)[0].features == (prompt and text_features(prompt, b"key"))


@pytest.mark.parametrize(
    ("fields", "structured"),
    [
        ({"tool_choice": "required"}, True),
        ({"tool_choice": {"type": "function"}}, True),
        ({"tool_choice": {"type": "auto"}}, False),
        ({"structured_outputs": {"regex": "a"}}, True),
        ({"tool_choice": "auto", "structured_outputs": None, "response_format": None}, False),
        ({"structured_outputs": {}, "response_format": {"type": "text"}}, False),
    ],
)
def test_a_reduced_request_tells_whether_it_is_structured(fields, structured):
    assert record_of(CHAT | fields)[0].structured is structured


@pytest.mark.parametrize(
    ("fields", "ignore_eos"),
    [
        ({}, False),
        ({"ignore_eos": True}, True),
        ({"ignore_eos": "true"}, True),
        ({"ignore_eos": 1}, True),
        ({"ignore_eos": False}, False),
        ({"ignore_eos": "false"}, False),
        ({"ignore_eos": None}, False),
        ({"ignore_eos": ["odd"]}, False),
    ],
)
def test_a_reduced_request_tells_whether_it_may_stop(fields, ignore_eos):
    record, _ = record_of(CHAT | {"temperature": 0.5} | fields)
    assert (record.ignore_eos, record.temperature) == (ignore_eos, 0.5)


def test_a_prompt_of_countless_parts_is_not_taken_apart():
    body = json.dumps({"model": "m", "messages": [{"content": "a"}] * 2**17}).encode()

    summary = summarize_request(body, decode_fields(body))

    assert (summary.model, summary.prompt) == ("m", None)


def test_a_large_response_makes_the_same_record_without_crossing_whole():
    small = json.loads(ANSWER)
    small["choices"][0]["message"]["content"] = "again and " * 500
    large = json.loads(json.dumps(small)) | {"prompt_token_ids": list(range(9999))}
    large["choices"][0]["message"]["content"] *= 20
    large["choices"][0]["logprobs"] = {"content": [{"token": "a"}] * 9999}

    expected, _ = record_of(CHAT, json.dumps(small).encode())
    record, ended = record_of(CHAT, json.dumps(large).encode())

    for name in ("accepted", "output_tokens", "finish_reason", "repetition"):
        assert getattr(record, name) == getattr(expected, name) is not None
    assert json.loads(ended.documents[0])["id"] == small["id"]
    assert len(ended.documents[0]) < 2**13


async def test_a_collector_that_is_behind_gets_bare_reports_and_at_last_a_count():
    relay = PaperRelay()
    for backlog_mb in (20, 40):
        relay.to_collector.unread_bytes = backlog_mb * 2**20
        _, engine = relay.start(post(CHAT, headers=b"Authorization: Bearer k\r\n"))
        engine.receive(reply(ANSWER))
    relay.to_collector.unread_bytes = 0

    begun, ended, status = relay.reports()

    relayed = open_request(begun, b"key")
    close_request(relayed, ended)
    assert (relayed.record.outcome, relayed.unobserved, status.dropped) == ("ok", "backlog", 1)
    assert (relayed.record.features, relayed.record.client, ended.documents) == (None, None, [])


async def test_a_request_that_was_only_counted_is_a_dropped_record(rig):
    await rig.start(tap=None)

    rig.source._take(ProxyCounts(dropped=3))

    assert rig.pod.metric("records_dropped_total", reason="relay") == 3


CHUNKED_HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "waited_s", "ends"),
    [
        pytest.param(post(CHAT)[:-5], 0, [("aborted", None)], id="left while sending"),
        pytest.param(post(CHAT)[:-5], 61, [("client_error", 408)], id="a stalled body"),
        pytest.param(post(CHAT)[:50], 61, [("client_error", 408)], id="a stalled head"),
        pytest.param(CHUNKED_HEAD + b"zz\r\n", 0, [("client_error", 400)], id="a bad chunk"),
        pytest.param(
            CHUNKED_HEAD.replace(b"chunked", b"gzip, chunked"),
            0,
            [("client_error", 400)],
            id="a bad head",
        ),
        pytest.param(post(CHAT) * 2, 0, [("aborted", None)] * 2, id="left before its turn"),
        pytest.param(post(CHAT, "/chat/completions"), 0, [("aborted", None)], id="no version"),
        pytest.param(post(CHAT, "/tokenize")[:-5], 61, [], id="no generation"),
    ],
)
async def test_a_request_that_the_engine_never_answers_is_reported_once(sent, waited_s, ends):
    relay = PaperRelay()
    client, _ = relay.start(sent)

    if waited_s:
        client.check_time(asyncio.get_running_loop().time() + waited_s)
    client.connection_lost(None)

    reports = relay.reports()
    assert [(r.outcome, r.status) for r in reports if isinstance(r, RequestEnded)] == ends
    assert [r.number for r in reports if isinstance(r, RequestBegan)] == list(range(len(ends)))


@pytest.mark.parametrize(
    "place",
    [
        "observer.add_stats_request",
        "stream_reader.StreamReader.describe",
        "stream_reader.StreamReader.flush",
    ],
)
def test_a_bug_in_the_proxy_costs_no_report(monkeypatch, place):
    monkeypatch.setattr(f"specwatch.collector.relay.proxy.{place}", Mock(side_effect=KeyError))

    _, reports = play(CHAT | {"stream": True}, [STREAM_HEAD + chunked(*events()) + END])

    assert [type(report) for report in reports] == [RequestBegan, RequestEnded, ProxyCounts]


@pytest.mark.parametrize("place", ["keyed_hash", "merge_stats"])
async def test_a_bug_in_the_collector_leaves_a_bare_record(relay, monkeypatch, place):
    monkeypatch.setattr(f"specwatch.collector.relay.records.{place}", Mock(side_effect=KeyError))

    await relay.exchange(post(CHAT), reply(ANSWER))

    assert (await relay.record()).outcome == "ok"
    assert relay.pod.metric("relay_unobserved_total", reason="fault") == 1
