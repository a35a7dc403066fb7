"""What the relay asks for, hides and records."""

import gzip
import json
import zlib

import pytest

from specwatch.features import text_features
from tests.support.relay import CHAT, END, STREAM_HEAD, capture, chunked, events, post, reply

pytestmark = pytest.mark.slow

STREAM = CHAT | {"stream": True}
FINGERPRINT = b'"system_fingerprint":"vllm-0.35.0-2d567f2d"'
*CONTENT, FINISH, USAGE, DONE = events()


def streamed(*pieces):
    return STREAM_HEAD + chunked(*pieces) + END


def sse(*documents):
    return [b"data: %b\n\n" % json.dumps(document).encode() for document in documents]


async def test_a_record_has_the_engines_stats_and_what_only_the_relay_knows(relay):
    headers = b"X-Specwatch-Workload: code\r\nAuthorization: Bearer secret\r\n"
    request = STREAM | {"temperature": 0.7, "response_format": {"type": "json_object"}}

    await relay.exchange(post(request, headers=headers), streamed(*events()))

    record = await relay.record()
    assert (record.k, record.accepted) == (3, [2, 2, 0, 0, 2, 2, 3])
    assert (record.prompt_tokens, record.output_tokens) == (46, 16)
    assert (record.source, record.outcome, record.finish_reason) == ("relay", "ok", "length")
    assert (record.workload, record.temperature, record.structured) == ("code", 0.7, True)
    assert (record.batch, record.batch_estimated) == (1, True)
    assert record.queue_wait_s == pytest.approx(0.000099, abs=1e-6)
    assert 0 < record.first_token_s <= record.duration_s
    assert record.chunk_gap_mean_s <= record.chunk_gap_max_s <= record.duration_s
    assert record.features == text_features(CHAT["messages"], b"key")
    assert record.repetition > 0.5
    assert relay.pod.metric("chunk_gap_seconds_count") == len(CONTENT) - 1
    assert relay.pod.pipeline.state.fingerprint == "vllm-0.35.0-2d567f2d"
    assert "secret" not in repr(record) and "five" not in repr(record)


async def test_clients_are_told_apart_by_key_and_user(relay):
    for key, user in [(b"a", None), (b"a", None), (b"b", None), (b"a", "u")]:
        headers = b"Authorization: Bearer %b\r\n" % key
        await relay.exchange(post(CHAT | {"user": user}, headers=headers), reply(b"{}"))

    clients = [record.client for record in await relay.records(4)]
    assert clients[0] == clients[1]
    assert len(set(clients)) == 3


async def test_a_model_name_other_than_the_served_one_is_an_adapter(relay):
    relay.pod.pipeline.state.model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    base = capture("vllm-0.35-chat.json")
    for body in (base, base.replace(b"HuggingFaceTB/SmolLM2-135M-Instruct", b"sql-lora")):
        await relay.exchange(post(CHAT, "/gateway/v1/chat/completions"), reply(body))

    assert [record.adapter for record in await relay.records(2)] == [None, "sql-lora"]


async def test_each_chunk_arrives_before_the_next_is_sent(relay):
    client, engine = await relay.open_stream()
    for event in CONTENT[2:]:
        engine.send(chunked(event))
        assert await client.body_bytes(len(event)) == event
    engine.send(chunked(FINISH))  # it waits for a fingerprint, but not for ever

    assert await client.body_bytes(len(FINISH)) == FINISH


async def test_a_fingerprint_seen_on_this_connection_is_put_back_without_the_usage_chunk(relay):
    client, engine = await relay.open_stream()
    engine.send(chunked(FINISH, USAGE, DONE) + END)
    stamped = (await client.rest_of_body()).removesuffix(DONE)
    assert FINGERPRINT in stamped

    client.send(post(STREAM))
    await engine.request()
    engine.send(STREAM_HEAD + chunked(FINISH))
    await client.response_head()
    assert await client.body_bytes(len(stamped)) == stamped


async def test_a_restarted_engine_does_not_get_the_old_fingerprint(relay):
    await relay.exchange(post(STREAM), streamed(*events()))
    restarted = USAGE.replace(b"2d567f2d", b"00000000")

    _, answer = await relay.exchange(post(STREAM), streamed(*CONTENT, FINISH, restarted, DONE))

    assert b"00000000" in answer.body and b"2d567f2d" not in answer.body


async def test_usage_that_the_engine_forces_on_every_client_is_not_hidden(relay):
    forced = events("vllm-0.35-completion.sse")

    _, answer = await relay.exchange(post(STREAM), streamed(*forced))

    assert answer.body == b"".join(forced)


async def test_the_first_token_is_not_the_chunk_that_names_the_role(relay):
    client, engine = await relay.client(post(STREAM)), await relay.engine()
    engine.send(STREAM_HEAD + chunked(CONTENT[0]))
    await client.response_head()
    client.close()

    assert (await relay.record()).first_token_s is None


async def test_a_client_that_hangs_up_at_the_last_token_is_ok_and_has_its_stats(relay):
    client, engine = await relay.open_stream(stream_options={"include_usage": True})
    engine.send(chunked(FINISH))
    await client.body_bytes(len(FINISH))
    client.writer.write_eof()
    await client.closed()
    engine.send(chunked(USAGE, DONE) + END)

    record = await relay.record()
    assert (record.outcome, record.output_tokens) == ("ok", 16)


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ([*sse({"error": {"message": "out of memory", "code": 500}}), DONE], "server_error"),
        ([*sse({"error": {"message": "too long", "code": 400}}), DONE], "client_error"),
        ([FINISH.replace(b'"length"', b'"error"'), DONE], "server_error"),
        ([], "server_error"),
    ],
)
async def test_a_stream_that_fails_after_its_200_is_an_error(relay, ending, outcome):
    _, answer = await relay.exchange(post(STREAM), streamed(*CONTENT, *ending))

    assert answer.body == b"".join([*CONTENT, *ending])
    assert (await relay.record()).outcome == outcome


async def test_http_errors_have_their_outcome_and_other_paths_are_no_requests(relay):
    await relay.exchange(post(CHAT, "/tokenize"), reply())
    await relay.exchange(post(b"{not json"), reply(b"{}", b"400 Bad Request"))
    await relay.exchange(post(CHAT), reply(b"{}", b"503 Unavailable"))

    assert [r.outcome for r in await relay.records(2)] == ["client_error", "server_error"]
    assert relay.pod.metric("relay_unobserved_total", reason="unreadable") == 1


async def test_without_stats_acceptance_is_absent_and_the_log_names_the_flag_once(relay, caplog):
    bare = USAGE.partition(b',"metrics"')[0] + b"}\n\n"
    for _ in range(2):
        await relay.exchange(post(STREAM), streamed(*CONTENT, FINISH, bare, DONE))

    assert [(r.tally(), r.output_tokens) for r in await relay.records(2)] == [(None, 16)] * 2
    assert relay.pod.metric("verify_steps_total") is None
    assert relay.pod.metric("relay_unobserved_total", reason="no_stats") == 2
    assert caplog.text.count("--per-request-spec-decode-metrics") == 1


async def test_several_choices_count_as_one_request_without_acceptance(relay, caplog):
    request = STREAM | {"n": 2, "stream_options": {"include_usage": True}}

    await relay.exchange(post(request), streamed(*events("vllm-0.35-n2.sse")))

    record = await relay.record()
    assert (record.choices, record.batch, record.output_tokens) == (2, 2, 24)
    assert record.tally() is None
    assert "--tap" in caplog.text


async def test_batch_is_estimated_from_the_streams_that_are_decoding(relay):
    await relay.client(post(STREAM))  # still queued
    await relay.engine()
    for _ in range(3):
        _, engine = await relay.open_stream()
    engine.send(chunked(FINISH, USAGE, DONE) + END)

    assert (await relay.record()).batch == 3


async def test_a_gzipped_response_passes_as_it_is_and_is_read(relay):
    packed = gzip.compress(capture("vllm-0.35-chat.json"))

    _, answer = await relay.exchange(
        post(CHAT), reply(packed, headers=b"Content-Encoding: gzip\r\n")
    )

    assert (answer.body, answer.headers[b"content-encoding"]) == (packed, b"gzip")
    assert (await relay.record()).tally().steps == 17


async def test_usage_is_hidden_in_a_compressed_stream_too(relay):
    packer = zlib.compressobj()
    packed = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for event in events()]
    response = streamed(*packed).replace(b"\r\n", b"\r\ncontent-encoding: deflate\r\n", 1)
    request = post(STREAM, headers=b"Accept-Encoding: br, deflate\r\n")

    received, answer = await relay.exchange(request, response)

    assert received.headers[b"accept-encoding"] == b"deflate"
    assert b"content-encoding" not in answer.headers
    assert answer.body == (await relay.exchange(post(STREAM), streamed(*events())))[1].body


SGLEXT = {
    "spec_tokens_details": {
        "spec_verify_ct": 2,
        "spec_num_proposed_drafts": 6,
        "spec_num_correct_drafts": 4,
    }
}


async def test_sglang_is_asked_for_its_details_and_they_are_hidden(rig):
    await rig.start(engine="sglang")
    chunk = {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]}
    ours = sse({"choices": [], "sglext": SGLEXT}, {"choices": [], "usage": {"prompt_tokens": 1}})
    document = b'{"id":"1","choices":[]%b}'

    received, stream = await rig.exchange(post(STREAM), streamed(*sse(chunk), *ours, DONE))
    extension = b',"sglext":' + json.dumps(SGLEXT).encode()
    _, whole = await rig.exchange(post(CHAT), reply(document % extension))

    assert json.loads(received.body)["return_spec_tokens_details"] is True
    assert (stream.body, whole.body) == (sse(chunk)[0] + DONE, document % b"")
    assert [record.tally().accepted for record in await rig.records(2)] == [4, 4]


async def test_llama_cpp_is_asked_for_nothing(rig):
    await rig.start(engine="llama.cpp")
    timings = {"predicted_n": 9, "draft_n": 8, "draft_n_accepted": 6}
    last = sse({"choices": [{"delta": {}, "finish_reason": "stop"}], "timings": timings})

    received, _ = await rig.exchange(post(STREAM), streamed(*last, DONE))

    assert json.loads(received.body) == STREAM
    assert (await rig.record()).tally().acceptance_rate == 0.75


def answer_with_steps(accepted, output_tokens, **more):
    speculation = {
        "num_spec_steps": len(accepted),
        "num_draft_tokens": 3 * len(accepted),
        "num_accepted_draft_tokens": sum(accepted),
        "num_spec_tokens": 3,
        "per_step_accepted": accepted,
        "per_step_drafted": [3] * len(accepted),
    }
    body = {
        "id": "chatcmpl-7",
        "usage": {"completion_tokens": output_tokens},
        "metrics": {"speculative_decoding": speculation | more},
    }
    return reply(json.dumps(body).encode())


async def test_a_record_has_the_verified_tokens(relay):
    await relay.exchange(post(CHAT), answer_with_steps([2, 0], 5, per_step_verified=[2, 1]))

    record = await relay.record()
    assert (record.verified, record.drafted, record.tally().rejections) == ([2, 1], None, 1)


@pytest.mark.parametrize(
    ("is_decode_node", "output_tokens", "verified"),
    [(True, 4, [0, 3]), (True, 5, None), (False, 4, None)],
)
async def test_a_decode_nodes_padded_step_is_no_trial(
    relay, is_decode_node, output_tokens, verified
):
    request = CHAT | {"kv_transfer_params": {"do_remote_prefill": is_decode_node}}
    await relay.exchange(post(request), answer_with_steps([0, 2], output_tokens))

    assert (await relay.record()).verified == verified


async def test_acceptance_is_absent_where_the_engine_hides_how_much_it_drafted(relay, caplog):
    relay.pod.pipeline.state.depth_unknown = True
    details = {"spec_verify_ct": 9, "spec_num_proposed_drafts": 27, "spec_num_correct_drafts": 0}
    body = json.dumps({"sglext": {"spec_tokens_details": details}}).encode()
    await relay.exchange(post(CHAT), reply(body))

    assert (await relay.record()).tally() is None
    assert "--speculative-adaptive" in caplog.text


async def test_the_request_id_is_the_traces_or_else_the_responses(relay):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    for headers in (b"traceparent: 00-%b-00f067aa0ba902b7-01\r\n" % trace.encode(), b""):
        await relay.exchange(post(CHAT, headers=headers), answer_with_steps([1], 3))

    assert [record.request_id for record in await relay.records(2)] == [trace, "chatcmpl-7"]
