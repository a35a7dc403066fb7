"""One case for each quirk. SGLang's, TensorRT-LLM's and V0's pages follow their source code."""

import pytest

from specwatch.engines.metrics import read_metrics
from tests.support.captures import capture


def read(page):
    (sample,) = read_metrics(page)
    return sample


def test_vllm_alpha_follows_from_the_last_position():
    totals = read(capture("vllm-0.26-h100/metrics-eagle3.txt")).totals
    assert totals.rejections == 57_670 - 32_257
    assert totals.position_drafted == (57_670,) * 3


def test_vllm_with_k_by_batch_size_divides_by_verified_tokens_and_has_no_alpha():
    totals = read(capture("vllm-0.35-scripted-rust/metrics_after.txt")).totals
    assert (totals.position_drafted, totals.position_accepted) == ((260, 117, 117), (180, 54, 36))
    assert totals.alpha is None


def test_vllm_drafts_trimmed_at_the_length_limit_leave_alpha_known():
    totals = read(capture("vllm-0.26-h100/metrics-ngram.txt")).totals
    assert totals.drafted < 3 * totals.steps
    assert totals.alpha == pytest.approx(0.83, abs=0.001)


def test_vllm_counts_aborts_among_its_successes():
    sample = read(capture("vllm-0.35-scripted-rust/metrics_after.txt"))
    assert sample.requests == {"ok": 21, "aborted": 1, "server_error": 0}


def test_vllm_time_per_token_is_by_request_and_never_by_step():
    assert (
        read(capture("vllm-0.26-h100/metrics-eagle3.txt")).time_per_output_token.counts[-1] == 1336
    )
    old_name = "vllm:time_per_output_token_seconds"
    page = f'vllm:num_requests_running 0\n{old_name}_bucket{{le="+Inf"}} 9\n{old_name}_sum 1'
    assert read(page).time_per_output_token is None


def test_vllm_v0_counters_are_not_believed_but_give_k_and_the_length():
    sample = read("""
vllm:spec_decode_draft_acceptance_rate 0.7
vllm:spec_decode_efficiency 0.5
vllm:spec_decode_num_accepted_tokens_total 3500
vllm:spec_decode_num_draft_tokens_total 5000
vllm:spec_decode_num_emitted_tokens_total 3000
""")
    assert (sample.speculation, sample.totals, sample.k, sample.gauge_length) == (True, None, 5, 3)


def test_sglang_1_0_has_counters_in_which_each_step_makes_one_token_more():
    totals = read("""
sglang:realtime_spec_verify_calls_total{tp_rank="0"} 100
sglang:realtime_tokens_total{tp_rank="0",mode="decode"} 280
sglang:realtime_tokens_total{tp_rank="0",mode="prefill_compute"} 9000
sglang:spec_num_draft_tokens{tp_rank="0"} 4
""").totals
    assert (totals.steps, totals.drafted, totals.accepted) == (100, 300, 180)


def test_sglang_shards_repeat_their_series():
    page = "".join(
        f'sglang:spec_accept_length{{tp_rank="{tp}",pp_rank="{pp}"}} 2.5\n'
        f'sglang:num_running_reqs{{tp_rank="{tp}",pp_rank="{pp}"}} 7\n'
        for tp in (1, 0)
        for pp in (0, 1)
    )
    sample = read(page + "sglang:generation_tokens_total 50")
    assert (sample.gauge_length, sample.running, sample.output_tokens) == (2.5, 7, 50)


def test_sglang_ranks_share_the_tokenizer_s_counters():
    samples = read_metrics("""
sglang:spec_accept_length{dp_rank="0",tp_rank="0"} 2.5
sglang:spec_accept_length{dp_rank="1",tp_rank="4"} 1.5
sglang:num_requests_total{is_streaming="true"} 4
sglang:num_requests_total{is_streaming="false"} 2
""")
    seen = [(sample.rank, sample.gauge_length, sample.finished) for sample in samples]
    assert seen == [(None, None, 6), (0, 2.5, None), (1, 1.5, None)]


def test_sglang_priorities_are_parts_of_a_total():
    page = 'sglang:num_queue_reqs{priority=""} 5\nsglang:num_queue_reqs{priority="1"} 3'
    assert read(page).waiting == 5


def test_sglang_gauges_read_0_with_speculation_off():
    sample = read("sglang:spec_accept_length 0.0\nsglang:spec_accept_rate 0.0")
    assert (sample.speculation, sample.gauge_length) == (False, None)


@pytest.mark.parametrize(
    ("length", "rate", "k"),
    [(2.8, 0.7, 3), (2.8, 0.6, 3), (1.0, 0.25, 3), (1.0, 0.0, None), (2.0, 0.5, None)],
    ids=["with bonus", "without", "dead with bonus", "dead without", "fits both"],
)
def test_sglang_k_follows_from_its_gauges_whether_or_not_the_rate_counts_the_bonus(length, rate, k):
    assert read(f"sglang_spec_accept_length {length}\nsglang_spec_accept_rate {rate}").k == k


def test_tensorrt_llm_positions_give_the_steps_and_are_not_mixed_with_its_totals():
    sample = read("""
trtllm_speculative_config_info{spec_method="Eagle3",spec_draft_model="head",spec_num_tokens="2"} 1
trtllm_spec_decode_num_draft_tokens_total 999
trtllm_spec_decode_num_accepted_tokens_total 888
trtllm_spec_decode_drafted_tokens_total{token_position="0"} 100
trtllm_spec_decode_drafted_tokens_total{token_position="1"} 100
trtllm_spec_decode_accepted_tokens_total{token_position="0"} 60
""")
    totals = sample.totals
    assert (sample.engine, sample.method, sample.draft) == ("tensorrt-llm", "eagle3", "head")
    assert (totals.steps, totals.drafted, totals.position_accepted) == (100, 200, (60, 0))


def test_tensorrt_llm_has_no_series_of_accepted_tokens_for_a_dead_draft():
    totals = read("trtllm_spec_decode_num_draft_tokens_total 300").totals
    assert (totals.steps, totals.drafted, totals.accepted) == (None, 300, 0)


def test_llama_cpp_counters_read_0_with_speculation_off():
    names = ("drafts", "draft_tokens", "accepted_tokens")
    page = "".join(f"llamacpp:spec_decode_num_{name}_total {{}}\n" for name in names)
    assert read(page.format(0, 0, 0)).speculation is False
    assert read(page.format(10, 40, 25)).totals.acceptance_length == 3.5


def test_llama_cpp_without_speculation_counters_is_not_said_to_have_it_off():
    sample = read(capture("llama.cpp-b9222/metrics.txt"))
    assert (sample.speculation, sample.totals, sample.output_tokens) == (None, None, 64)
