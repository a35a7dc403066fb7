import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.acceptance import totals_of_steps
from specwatch.engines.responses import merge_stats, read_response, request_fields
from tests.support.captures import capture, captures


def read_stream(text):
    events = [line[6:] for line in text.splitlines() if line.startswith("data: {")]
    return merge_stats(map(read_response, events))


def vllm_summary(steps, k):
    histogram = [steps.count(accepted) for accepted in range(k + 1)]
    return {
        "num_spec_steps": len(steps),
        "num_draft_tokens": k * len(steps),
        "num_accepted_draft_tokens": sum(steps),
        "num_spec_tokens": k,
        "acceptance_histogram": histogram,
    }


def read_vllm(speculation):
    body = {"usage": {"completion_tokens": 9}, "metrics": {"speculative_decoding": speculation}}
    return read_response(json.dumps(body))


@pytest.mark.parametrize("name", captures("vllm*/chat.json"))
def test_a_captured_response_gives_the_engine_s_own_totals(name):
    body = json.loads(capture(name))
    own, stats = body["metrics"]["speculative_decoding"], read_response(capture(name))
    assert stats.accepted == own["per_step_accepted"]
    assert stats.totals.acceptance_length == pytest.approx(own["mean_acceptance_length"])
    assert stats.totals.acceptance_rate == pytest.approx(own["draft_acceptance_rate"])
    assert stats.queue_wait_s == body["metrics"]["queue_time_ms"] / 1000


def test_a_stream_has_its_stats_in_the_usage_chunk():
    stats = read_stream(capture("vllm-0.35-scripted/chat_stream.sse"))
    assert (stats.id, stats.totals.steps, stats.output_tokens) == ("chatcmpl-trial-1", 13, 32)
    assert stats.drafted is None


def test_drafted_is_given_by_step_where_k_varied():
    stats = read_stream(capture("vllm-0.35-scripted-rust/load_0.sse"))
    assert (sum(stats.drafted), stats.totals.position_drafted) == (21, (19, 1, 1))


@pytest.mark.parametrize(
    "name",
    [
        "vllm-0.35-scripted/responses.json",
        "vllm-0.35-scripted/messages.json",
        "vllm-0.32-ngram/completion_stop_string.json",
    ],
)
def test_a_response_without_stats_still_has_its_usage(name):
    stats = read_response(capture(name))
    assert stats.totals is None
    assert stats.prompt_tokens > 0 and stats.output_tokens > 0


@pytest.mark.parametrize("name", ["chat_stream_plain.sse", "completion_stream_n2.sse"])
def test_acceptance_is_never_inferred_from_chunks(name):
    assert read_stream(capture(f"vllm-0.35-scripted/{name}")).totals is None


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30))
def test_a_histogram_gives_the_same_alpha_as_its_steps(steps):
    assert read_vllm(vllm_summary(steps, 4)).totals.alpha == totals_of_steps(steps, 4).alpha


@pytest.mark.parametrize(
    "wrong", [{"num_accepted_draft_tokens": 99}, {"num_spec_steps": -1}, {"num_draft_tokens": "x"}]
)
def test_impossible_stats_are_absent_and_cost_nothing_else(wrong):
    stats = read_vllm(vllm_summary([3, 1], 3) | wrong)
    assert (stats.totals, stats.output_tokens) == (None, 9)


def test_counts_that_a_gateway_wrote_as_floats_are_counts():
    assert read_vllm(vllm_summary([3, 1], 3) | {"num_spec_steps": 2.0}).totals.steps == 2


def test_sglang_sends_its_stats_before_the_usage_and_its_histogram_may_be_short():
    details = {
        "spec_verify_ct": 4,
        "spec_num_proposed_drafts": 12,
        "spec_num_correct_drafts": 3,
        "spec_correct_drafts_histogram": [2, 1, 1],
    }
    events = [{"sglext": {"spec_tokens_details": details}}, {"usage": {"completion_tokens": 8}}]
    stats = merge_stats(read_response(json.dumps(event)) for event in events)
    assert (stats.engine, stats.k, stats.output_tokens) == ("sglang", 3, 8)
    assert (stats.totals.position_accepted, stats.totals.rejections) == ((2, 1, 0), 4)
    assert request_fields("sglang") == {"return_spec_tokens_details": True}


def test_sglang_s_list_for_several_choices_is_not_one_request():
    body = {"sglext": {"spec_tokens_details": [{"spec_verify_ct": 4}] * 2}}
    assert read_response(json.dumps(body)).totals is None


def test_sglang_0_5_has_other_names_in_its_native_response():
    meta = {"spec_verify_ct": 4, "spec_draft_token_num": 12, "spec_accept_token_num": 6}
    assert read_response(json.dumps({"meta_info": meta})).totals.acceptance_length == 2.5


def test_llama_cpp_gives_tokens_but_no_steps():
    whole = read_response(capture("llama.cpp-b9222/chat.json")).totals
    assert (whole.drafted, whole.accepted, whole.steps) == (40, 20, None)
    stream = read_stream(capture("llama.cpp-b9222/chat_stream.sse"))
    assert (stream.totals.accepted, stream.prompt_tokens, stream.output_tokens) == (10, 36, 16)


def test_tensorrt_llm_gives_only_a_length():
    stats = read_response('{"choices": [{"avg_decoded_tokens_per_iter": 2.5}]}')
    assert (stats.engine, stats.gauge_length, stats.totals) == ("tensorrt-llm", 2.5, None)


@pytest.mark.parametrize("body", [b"[DONE]", b"", b"[]", b'{"id": "cut', b"\xff", b'{"a":' * 9999])
def test_what_is_no_json_object_is_a_value_error(body):
    with pytest.raises(ValueError, match="not a JSON object"):
        read_response(body)


KEYS = st.sampled_from(
    [
        "metrics",
        "speculative_decoding",
        "usage",
        "timings",
        "predicted_n",
        "draft_n",
        "draft_n_accepted",
        "sglext",
        "meta_info",
        "spec_verify_ct",
        "spec_draft_token_num",
        "choices",
        "response",
        "message",
        "model",
    ]
)
JSON = st.recursive(
    st.none() | st.integers(-1, 9) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, JSON))
def test_any_object_reads_without_an_error(body):
    totals = read_response(json.dumps(body)).totals
    assert totals is None or 0 <= totals.accepted <= totals.drafted
