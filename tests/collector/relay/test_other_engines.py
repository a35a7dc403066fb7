"""SGLang and TensorRT-LLM behind the relay, and engines that prefill and decode apart."""

import json

import pytest

from tests.support.pod import eventually
from tests.support.relay import (
    CHAT,
    END,
    STREAM_HEAD,
    capture,
    chunked,
    events,
    post,
    reply,
    rig,
)

pytestmark = pytest.mark.slow

__all__ = ["rig"]
ANSWER = json.loads(capture("sglang-1.0.1-chat.json"))
DETAILS = ANSWER["sglext"]["spec_tokens_details"]
NATIVE = json.loads(capture("sglang-1.0.1-generate.json"))


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def stream(*values):
    data = [b"data: %b\n\n" % compact(value) for value in values]
    return STREAM_HEAD + chunked(*data, b"data: [DONE]\n\n") + END


async def exchange(rig, request, answer, path="/v1/chat/completions"):
    answer = answer if isinstance(answer, bytes) else reply(compact(answer))
    sent, got = await rig.exchange(post(request, path), answer)
    return json.loads(sent.body), got.body


async def test_a_client_that_asks_sglang_for_more_gets_just_that(rig):
    await rig.start(engine="sglang", tap=None)
    theirs = {"cached_tokens_details": {"device": 3}}
    answer = ANSWER | {"sglext": theirs | ANSWER["sglext"]}

    sent, got = await exchange(rig, CHAT | {"return_cached_tokens_details": True}, answer)

    assert sent["return_spec_tokens_details"] is True
    assert got == compact(ANSWER | {"sglext": theirs})
    assert (await rig.record()).totals.accepted == 38


@pytest.mark.parametrize("theirs", [b"", b',"output_ids":[[5]]'])
async def test_nor_is_anything_else_taken_from_its_stream(rig, theirs):
    """A header or a flag of the server's asks for the ids, so the body does not show it."""
    await rig.start(engine="sglang", tap=None)
    *chunks, stats, usage, done = events("sglang-1.0.1-chat.sse")
    both = stats.replace(b"}}}", b"}%b}}" % theirs)
    left = [stats.partition(b'"spec_tokens')[0] + theirs[1:] + b"}}\n\n"] if theirs else []

    answer = STREAM_HEAD + chunked(*chunks, both, usage, done) + END
    _, got = await exchange(rig, CHAT | {"stream": True}, answer)

    assert got == b"".join([*chunks, *left, done])
    assert (await rig.record()).totals.accepted == 40


async def test_sglangs_choices_are_added_up(rig):
    await rig.start(engine="sglang", tap=None)

    answer = ANSWER | {"sglext": {"spec_tokens_details": [DETAILS, DETAILS]}}
    sent, got = await exchange(rig, CHAT | {"n": 2}, answer)

    assert (sent["return_spec_tokens_details"], b"sglext" in got) == (True, False)
    record = await rig.record()
    assert (record.k, record.totals.steps, record.totals.rejections) == (3, 42, 24)
    assert list(record.totals.position_accepted) == [30, 28, 18]


async def test_the_stats_of_the_first_of_two_prompts_do_not_pass_for_the_requests(rig):
    await rig.start(engine="sglang", tap=None)
    await exchange(rig, {"prompt": ["a", "b"]}, ANSWER, "/v1/completions")
    assert (await rig.record()).totals is None


def growing(final, pieces=3):
    unfinished = {"id": final["meta_info"]["id"], "finish_reason": None}
    return [{"text": final["text"][:n], "meta_info": unfinished} for n in range(1, pieces)] + [
        final
    ]


PROSE = NATIVE | {"text": " ".join(f"word{n}" for n in range(4000))}
GENERATED = {
    "whole": ({}, PROSE, 1),
    "streamed": ({"stream": True}, stream(*growing(PROSE, 60)), 1),
    "a list": ({"sampling_params": {"temperature": 0.5, "n": 2}}, [NATIVE, PROSE], 2),
    "six prompts, streamed": ({"stream": True, "text": ["a"] * 6}, stream(*growing(NATIVE) * 6), 6),
}


@pytest.mark.parametrize("case", GENERATED)
async def test_sglangs_own_route_is_read_and_left_as_it_is(rig, case):
    fields, answer, choices = GENERATED[case]
    await rig.start(engine="sglang", tap=None)
    request = {"text": "Count.", "sampling_params": {"temperature": 0.5}} | fields
    request["sampling_params"] |= {"custom_params": {"specwatch_workload": "code"}}

    sent, _ = await exchange(rig, request, answer, "/generate")

    record = await rig.record()
    assert sent == request
    assert (record.outcome, record.finish_reason, record.temperature) == ("ok", "length", 0.5)
    assert (record.totals.accepted, record.output_tokens) == (36 * choices, 60 * choices)
    assert (record.request_id, record.workload) == (NATIVE["meta_info"]["id"], "code")
    assert record.repetition == (0 if choices == 1 else None)


async def test_an_abort_on_that_route_has_the_outcome_of_its_status(rig):
    await rig.start(engine="sglang", tap=None)
    ended = {"text": "", "meta_info": {"finish_reason": {"type": "abort", "status_code": 503}}}
    await exchange(rig, {"text": "a", "stream": True}, stream(ended), "/generate")
    assert (await rig.record()).outcome == "server_error"


async def test_sglangs_rust_server_is_named_when_the_stats_are_missing(rig, caplog):
    await rig.start(engine="sglang", tap=None)
    await exchange(rig, CHAT, {key: ANSWER[key] for key in ANSWER.keys() - {"sglext"}})
    assert (await rig.record()).tally() is None
    assert "SGLANG_RUST_SERVER" in caplog.text


def tensorrt_choice(index):
    stats = {"total_accepted_draft_tokens": 30, "total_draft_tokens": 60, "num_spec_steps": 20}
    stats |= {"acceptance_histogram": [5, 5, 5, 5], "num_spec_tokens": 3}
    return {"index": index, "text": "x", "finish_reason": "stop", "speculative_decoding": stats}


@pytest.mark.parametrize("choices", [1, 5])
@pytest.mark.parametrize("streamed", [False, True])
async def test_tensorrt_llm_gives_stats_in_each_choice(rig, streamed, choices):
    await rig.start(engine="tensorrt-llm", tap=None)
    each = list(map(tensorrt_choice, range(choices)))
    answer = stream(*({"choices": [one]} for one in each)) if streamed else {"choices": each}

    await exchange(rig, CHAT | {"n": choices, "stream": streamed}, answer)

    record = await rig.record()
    assert (record.k, record.totals.steps, record.totals.alpha) == (3, 20 * choices, 30 / 45)


def answer_of(tokens):
    usage = {"prompt_tokens": 9, "completion_tokens": tokens}
    choices = [{"text": "x", "finish_reason": "length"}]
    return {"id": "cmpl-1", "choices": choices, "usage": usage, "metrics": {"queue_time_ms": 900}}


FOR_A_PEER = {"kv_transfer_params": {"do_remote_decode": True}}
ROOM = {"bootstrap_room": 7, "max_tokens": 50}
ROLES = {
    "vLLM's prefill": (FOR_A_PEER, 1, None, "prefill"),
    "a client that poses as one": (FOR_A_PEER, 50, None, "both"),
    "vLLM's decode": ({"kv_transfer_params": {"do_remote_prefill": True}}, 50, None, "decode"),
    "TensorRT-LLM": (
        {"disaggregated_params": {"request_type": "context_only"}},
        1,
        None,
        "prefill",
    ),
    "SGLang's prefill": (ROOM | {"max_tokens": 1}, 1, "prefill", "prefill"),
    "the same on its decode pod": (ROOM | {"max_tokens": 1}, 1, "decode", "decode"),
    "an SGLang that does not say its role": (ROOM, 1, None, "prefill"),
    "one token, with no peer": ({"max_tokens": 1}, 1, None, "both"),
}


@pytest.mark.parametrize("case", ROLES)
async def test_a_request_counts_only_where_it_is_decoded(rig, case, caplog):
    fields, tokens, told, role = ROLES[case]
    pod = (await rig.start(tap=None)).pod
    pod.pipeline.state.role_told = told

    await exchange(rig, CHAT | fields, answer_of(tokens))

    await eventually(lambda: pod.pipeline.state.recent_requests.role)
    assert pod.metric("role_info", role=role) == 1
    waits_s = [record.queue_wait_s for record in pod.records()]
    assert (pod.metric("requests_total") or 0) == len(waits_s) == (role != "prefill")
    assert ("no speculation stats" in caplog.text) == (role != "prefill")
    assert case != "vLLM's decode" or waits_s == [None]
