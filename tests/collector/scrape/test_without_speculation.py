"""What the scraper makes of an engine that has no draft, or uses none."""

import pytest

from specwatch.drift.detector import Detector
from specwatch.engines.metrics import read_metrics
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from tests.collector.scrape.test_source import RELAY, watch
from tests.support.captures import capture
from tests.support.pages import vllm_page

__all__ = ["watch"]


def drafting(n):
    return vllm_page(steps=1000 * n, accepted=(700 * n, 500 * n, 300 * n), requests=50 * n)


def plain(n):
    page = vllm_page(requests=20 * n, generation_tokens_total=1000 * n)
    return "".join(line for line in page.splitlines(True) if "spec_decode" not in line)


@pytest.mark.parametrize("settings", [{}, {"method": "eagle3"}])
async def test_counters_alone_page_for_a_restart_without_speculation(watch, settings):
    pod, detector = watch(**settings), Detector("chat", DriftSettings())
    for page in (drafting(0), drafting(2), plain(1), plain(2), drafting(0), drafting(1)):
        await pod.scrape(page)
    told = [finding for record in pod.records() for finding in detector.update(record)]
    assert [(f.verdict, f.ending) for f in told] == [
        ("speculation_off", None),
        ("speculation_off", "recovered"),
    ]


async def test_a_method_in_the_settings_does_not_hide_that_the_engine_has_none(watch):
    pod = watch(method="eagle3", **RELAY)
    await pod.scrape(plain(1))
    assert pod.pipeline.stamp(Record(ts=0, model="")).method == "none"


async def test_the_relay_s_records_say_what_its_responses_cannot(watch):
    pod, methods = watch(**RELAY), []
    for page in (drafting(1), plain(1), 503, drafting(0), plain(1), drafting(0)):
        await pod.scrape(page)
        methods.append(pod.pipeline.stamp(Record(ts=0, model="")).method)
    assert methods == [None, "none", None, None, "none", None]


async def test_counters_that_stand_still_are_a_window_without_drafts(watch):
    pod = watch()
    for tokens in (0, 5000):
        await pod.scrape(vllm_page(running=40, generation_tokens_total=tokens))
    (record,) = pod.records()
    assert (record.method, record.totals.drafted, record.running) == (None, 0, 40)


def sglang(length, tokens):
    return (
        f'sglang:spec_accept_length{{model_name="chat"}} {length}\n'
        f'sglang:realtime_tokens_total{{model_name="chat",mode="decode"}} {tokens}\n'
    )


PAGES = {
    "vLLM without a draft": (lambda: capture("vllm-0.26-h100/metrics-plain.txt"), True),
    "vLLM with one": (lambda: capture("vllm-0.26-h100/metrics-eagle3.txt"), False),
    "SGLang without a draft": (lambda: sglang(0, 5000), True),
    "SGLang before its gauge is set": (lambda: sglang(0, 60), False),
    "SGLang with a dead draft": (lambda: sglang(1, 5000), False),
    "TensorRT-LLM without a draft": (lambda: "trtllm_generation_tokens_total 5000\n", True),
    "TensorRT-LLM above its max_concurrency": (
        lambda: (
            "trtllm_generation_tokens_total 5000\n"
            'trtllm_speculative_config_info{spec_method="Eagle"} 1\n'
        ),
        False,
    ),
    "llama.cpp, which may only have found no match": (
        lambda: (
            "llamacpp:tokens_predicted_total 5000\nllamacpp:spec_decode_num_draft_tokens_total 0\n"
        ),
        False,
    ),
}


@pytest.mark.parametrize("case", PAGES)
def test_only_a_page_that_shows_it_is_taken_for_an_engine_without_speculation(case):
    page, is_plain = PAGES[case]
    assert [sample.is_plain for sample in read_metrics(page())] == [is_plain]
