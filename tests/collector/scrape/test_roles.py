"""What the engine's counters add to every source: its caches, its role and deferred requests."""

import json

import pytest

from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.scrape import source
from specwatch.collector.tasks import in_background
from specwatch.settings.probes import ProbeSettings
from tests.collector.scrape.test_source import RELAY, TAP, watch
from tests.support.pages import models, vllm_page
from tests.support.pod import eventually

__all__ = ["watch"]


def cached(n):
    counters = {"prefix_cache_queries_total": 100 * n, "prefix_cache_hits_total": 40 * n}
    return vllm_page(n, kv_cache_usage_perc=0.75, num_preemptions_total=n, **counters)


def one_token_each(requests, connector=True, **more):
    counters = {"generation_tokens_total": requests, "request_generation_tokens_sum": requests}
    counters["external_prefix_cache_queries_total"] = 500 * requests * connector
    return vllm_page(requests=requests, **counters | more)


@pytest.mark.parametrize("settings", [{}, TAP, RELAY, {"role": "prefill"}], ids=str)
async def test_the_caches_are_exported_with_every_source(watch, settings):
    pod = watch(**settings)
    for page in (cached(5), cached(7), cached(1)):  # the last after a restart
        await pod.scrape(page)
    names = ("preemptions", "prefix_cache_queried_tokens", "prefix_cache_hit_tokens")
    assert [pod.metric(f"{name}_total", replica="pod-0") for name in names] == [3, 300, 120]
    assert pod.metric("kv_cache_used_ratio", deployment="chat") == 0.75
    assert (pod.metric("verify_steps_total") or 0) == (0 if settings else 3)
    await pod.scrape(503)
    assert pod.metric("kv_cache_used_ratio") is None


@pytest.mark.parametrize(("deferred", "stalled_s"), [(3, 0), (2, 100)])
async def test_requests_that_wait_for_a_peer_are_no_stall(watch, monkeypatch, deferred, stalled_s):
    pod = watch()
    page = vllm_page(num_requests_waiting=3) + (
        f'vllm:num_requests_waiting_by_reason{{model_name="chat",reason="deferred"}} {deferred}\n'
    )
    for now in (1000, 1100):
        monkeypatch.setattr(source.time, "time", lambda now=now: now)
        await pod.scrape(page)
    names = ("engine_stalled_seconds", "requests_waiting", "requests_deferred")
    assert [pod.metric(name) for name in names] == [stalled_s, 3 - deferred, deferred]


@pytest.mark.parametrize(
    ("settings", "connector", "role"),
    [({}, True, "prefill"), ({"role": "prefill"}, False, "prefill"), ({}, False, "both")],
)
async def test_a_prefill_pod_counts_no_request_but_a_classifier_does(
    watch, settings, connector, role
):
    pod = watch(**settings)
    for requests in (0, 40, 900):
        await pod.scrape(one_token_each(requests, connector))
    assert pod.metric("role_info", role=role) == 1
    counted = 900 if role == "both" else 0
    assert (pod.metric("requests_total") or 0) == counted
    assert sum(record.requests for record in pod.records()) == counted


async def test_a_prefill_pod_that_hangs_or_dies_shows(watch, monkeypatch):
    pod = watch()
    for now in (1000, 1100):
        monkeypatch.setattr(source.time, "time", lambda now=now: now)
        await pod.scrape(one_token_each(50, num_requests_running=2))
    assert pod.pipeline.state.condition().stalled_s == 100
    await pod.scrape(503)
    condition = pod.pipeline.state.condition()
    assert (condition.role, condition.engine_up) == ("prefill", False)


@pytest.mark.parametrize(("from_peer", "role"), [(990, "decode"), (300, "both")])
async def test_a_pod_with_a_connector_that_generates_is_counted(watch, from_peer, role):
    pod = watch()
    for n in (0, 1):
        connector = {"queries_total": 1000 * n, "hits_total": from_peer * n}
        more = {f"external_prefix_cache_{name}": count for name, count in connector.items()}
        await pod.scrape(vllm_page(90 * n, requests=3 * n, **more))
    assert (pod.metric("role_info", role=role), pod.metric("requests_total")) == (1, 3)


@pytest.mark.parametrize("mode", ["prefill", "decode", "null"])
async def test_sglang_says_its_role_and_gets_probes_only_if_it_does_both(watch, mode):
    pod = watch(probes=ProbeSettings(pause_s=0, first_round_s=0))
    pod.site.pages |= {
        "/v1/models": models("sglang"),
        "/server_info": json.dumps({"disaggregation_mode": mode}),
    }
    await pod.scrape('sglang:num_running_reqs{model_name="chat"} 0\n')
    runner = ProbeRunner(
        pod.site.url, load_prompts(None), pod.pipeline, pod.scraper, pod.orders, pod.session
    )
    async with in_background("probing", runner.run):
        problem = await eventually(lambda: runner._last_problem)
    is_whole = mode == "null"
    assert any(path.endswith("completions") for path in pod.site.asked) == is_whole
    assert pod.metric("probes_usable") == (0 if is_whole else None)
    assert is_whole or f"{mode} pod" in problem
    assert "/get_server_info" not in pod.site.asked
