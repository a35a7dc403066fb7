"""However the network cuts a response, the client gets the same bytes and the record is the same.

The proxy runs in this process on transports of paper, so that every cut really is one read.
"""

import json
from itertools import accumulate, pairwise
from unittest.mock import Mock

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.collector.relay.messages import ChunkGaps
from specwatch.collector.relay.proxy import chunk_log, exchange, stream_reader
from specwatch.collector.relay.records import close_request, open_request
from tests.support.paper_relay import PaperRelay, play
from tests.support.relay import CHAT, END, STREAM_HEAD, capture, chunked, events, post, reply

TIMES = ("ts", "duration_s", "first_token_s", "chunk_gap_mean_s", "chunk_gap_max_s")
PLAIN = CHAT | {"stream": True}
WITH_USAGE = PLAIN | {"stream_options": {"include_usage": True}}
VERSIONS = ["0.32", "0.35", "0.35-rust"]


def relay(request, reads):
    """Return the body, the record without its times, and the last report."""
    body, (begun, ended) = play(request, reads)
    relayed = open_request(begun, b"key")
    close_request(relayed, ended)
    return body, msgspec.structs.replace(relayed.record, **dict.fromkeys(TIMES)), ended


def cut(data, places):
    edges = sorted({0, len(data), *(place % len(data) for place in places)})
    return [data[start:end] for start, end in pairwise(edges)]


def widened(body):
    """The captures are ASCII, so some of their words become characters of two to four bytes."""
    return body.replace(b" two", " é两🦊".encode()).replace(b" lazy", " 懒🐕".encode())


def one_event_a_read(body, end=b"\n\n"):
    return [STREAM_HEAD, *(chunked(event + end) for event in body.split(end)[:-1]), END]


PLACES = st.lists(st.integers(0, 2**16), max_size=40)


@pytest.mark.slow
@pytest.mark.parametrize("request_", [PLAIN, WITH_USAGE], ids=["hidden", "asked"])
@pytest.mark.parametrize("name", [*(f"{v}-usage" for v in VERSIONS), "0.35-n2", "0.35-completion"])
@given(in_chunks=PLACES, in_reads=PLACES, inside=st.integers(1, 3), crlf=st.booleans())
def test_cuts_change_nothing(name, request_, in_chunks, in_reads, inside, crlf):
    end = b"\r\n\r\n" if crlf else b"\n\n"
    body = widened(capture(f"vllm-{name}.sse")).replace(b"\n\n", end)
    expected_body, expected_record, whole = relay(request_, one_event_a_read(body, end))
    wire = STREAM_HEAD + chunked(*cut(body, [*in_chunks, body.index(b"\xf0") + inside])) + END

    got_body, record, ended = relay(request_, cut(wire, in_reads))

    assert got_body == expected_body
    assert record == expected_record
    assert ended.gaps.counts == whole.gaps.counts
    assert record.outcome == "ok" and record.output_tokens > 0
    assert request_ is PLAIN or got_body == body


@pytest.mark.parametrize("version", VERSIONS)
def test_a_client_that_did_not_ask_for_usage_sees_the_end_that_vllm_itself_would_send(version):
    with_usage, direct = (events(f"vllm-{version}-{kind}.sse") for kind in ("usage", "plain"))
    wire = STREAM_HEAD + chunked(*with_usage) + END

    body, record, _ = relay(PLAIN, cut(wire, range(len(wire))))

    # The two captures are of different requests, so they differ in their id and time.
    ours, theirs = json.loads(with_usage[0][6:]), json.loads(direct[0][6:])
    last = direct[-2].replace(theirs["id"].encode(), ours["id"].encode())
    last = last.replace(b"%d" % theirs["created"], b"%d" % ours["created"])
    assert body == b"".join([*with_usage[:-3], last, direct[-1]])
    assert record.accepted in ([3, 3], [2, 2, 0, 0, 2, 2, 3])


@pytest.mark.slow
@given(PLACES, st.sampled_from([b":null", b": null"]), st.sampled_from([1, 200, 9000]))
def test_cuts_change_nothing_in_a_long_stream_of_which_only_the_end_is_kept(places, null, size):
    role, token, *_, finish, usage, done = events()
    token = token.replace(b":null", null)
    words = [b" %d" % (n % 50) + b"!" * (size * (n == 90)) for n in range(150)]
    body = b"".join([role, *(token.replace(b" one", w) for w in words), finish, usage, done])
    expected_body, expected_record, _ = relay(PLAIN, one_event_a_read(body))

    got_body, record, ended = relay(PLAIN, [STREAM_HEAD, *map(chunked, cut(body, places)), END])

    assert (got_body, record, ended.gaps.counts) == (expected_body, expected_record, [150])


@pytest.mark.parametrize("ids", [b"null", b"[77]"], ids=["the usual end", "another"])
async def test_an_ordinary_chunk_is_written_as_the_engine_framed_it(ids):
    first = events()[1].replace(b" one", b" one" + b"!" * (0x1AB - len(events()[1])))
    token = first.replace(b'"token_ids":null', b'"token_ids":' + ids)
    client, engine = PaperRelay().start(post(PLAIN))

    for data in (STREAM_HEAD + chunked(first), b"1AB\r\n%b\r\n" % token):
        engine.receive(data)

    assert client.transport.written.endswith(chunked(first) + b"1AB\r\n%b\r\n" % token)


async def test_no_chunk_overtakes_the_rest_of_one_that_the_socket_did_not_take():
    token = chunked(events()[1])
    client, engine = PaperRelay().start(post(PLAIN))
    engine.receive(STREAM_HEAD + token)
    paper = client.transport
    paper.room_bytes, paper.send = 7, Mock(wraps=paper.send)

    for _ in range(3):
        engine.receive(token)
        paper.unread_bytes = 1
    paper.send.assert_called_once()
    paper.unread_bytes, paper.send = 0, Mock(side_effect=BlockingIOError)
    for _ in range(2):
        engine.receive(token)

    paper.send.assert_called_once()
    assert paper.written.partition(b"\r\n\r\n")[2] == token * 6


def test_every_gap_is_in_its_bucket_however_long_the_stream(monkeypatch):
    gaps_s = [0.25, 0.5, 1.0] * 100 + [3.0, 0.5]
    clock = iter(accumulate([1.0, *gaps_s])).__next__
    for module in (chunk_log, exchange):
        monkeypatch.setattr(module, "monotonic", clock)
    _, token, *_ = events()
    reads = one_event_a_read(token * (1 + len(gaps_s)))

    _, (_, ended) = play(PLAIN, reads, gap_buckets_s=(0.1, 0.5, 2))

    assert ended.gaps == ChunkGaps([0, 201, 301, 302], total_s=178.5, longest_s=3.0)


@pytest.mark.parametrize("before", [b"", events()[1] + b"\r\n", events()[1]], ids=len)
def test_body_that_looks_like_an_http_chunk_stays_body(before):
    token = events()[1]
    inside = [before, chunked(token), b"\n", *events()[-3:]]
    size_line = b"%x\r\n" % sum(map(len, inside))
    reads = [STREAM_HEAD + chunked(token), size_line + before, *inside[1:], b"\r\n" + END]

    assert play(WITH_USAGE, reads)[0] == token + b"".join(inside)


@pytest.mark.slow
@given(PLACES)
def test_cuts_change_nothing_in_a_response_that_is_one_document(places):
    body = widened(capture("vllm-0.35-chat.json"))

    got_body, record, _ = relay(CHAT, cut(reply(body), places))

    assert got_body == body
    assert record == relay(CHAT, [reply(body)])[1]
    assert (record.tally().steps, record.tally().accepted) == (17, 14)


@pytest.mark.slow
@given(st.lists(st.binary() | st.sampled_from([b"\n\n", b"data: ", b"{}", b"[" * 9999])), PLACES)
def test_what_cannot_be_parsed_is_relayed_as_it_is(pieces, places):
    body = b"data: {broken\n\n" + b"".join(pieces)

    got_body, record, ended = relay(PLAIN, [STREAM_HEAD, *map(chunked, cut(body, places)), END])

    assert got_body == body
    assert (ended.unobserved, record.accepted) == ("unreadable", None)


@pytest.mark.slow
@given(PLACES)
def test_an_event_over_the_limit_is_passed_on_and_the_rest_still_read(places):
    large = b'data: {"choices":[{"text":"%b"}]}\n\n' % (b"a" * 5000)
    body = large + capture("vllm-0.35-usage.sse")
    pieces = cut(body, [*places, 4000])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream_reader, "MAX_EVENT_BYTES", 2000)
        got_body, record, ended = relay(PLAIN, [STREAM_HEAD, *map(chunked, pieces), END])

    assert got_body == large + relay(PLAIN, one_event_a_read(capture("vllm-0.35-usage.sse")))[0]
    assert (ended.unobserved, record.output_tokens) == ("too_large", 16)


@pytest.mark.parametrize(
    "place", ["stream_reader.decode_event", "observer.add_stats_request", "observer.RequestEnded"]
)
def test_a_bug_in_observing_does_not_touch_the_request_or_quote_it(monkeypatch, caplog, place):
    body = capture("vllm-0.35-plain.sse")
    fault = Mock(side_effect=KeyError("Count to five."))
    monkeypatch.setattr(f"specwatch.collector.relay.proxy.{place}", fault)

    assert play(PLAIN, one_event_a_read(body))[0] == body
    assert "KeyError" in caplog.text
    assert "five" not in caplog.text
