import contextlib
import json

import aiohttp
import pytest

from specwatch.collector.scrape import source
from specwatch.collector.scrape.coverage import SPAN_S, StepCoverage
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.state import Identity
from specwatch.engines.sample import EngineSample
from specwatch.errors import CannotTell
from specwatch.record import Record
from specwatch.settings.scrape import ScrapeSettings
from tests.support.captures import capture
from tests.support.pages import models, serving, vllm_page
from tests.support.pod import Pod

TAP, RELAY = {"tap": "tap.sock"}, {"listen": "127.0.0.1:1"}


class Watched(Pod):
    async def scrape(self, page, seen=0, unfinished=0):
        """Show the collector this page, after its other sources have seen `seen` more steps."""
        self.pipeline.verify_steps_seen += seen
        self.pipeline.unfinished_verify_steps["pod-0"] = unfinished
        self.site.pages["/metrics"] = page
        await self.scraper.scrape()
        return self.metric("coverage_ratio")


@pytest.fixture
async def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "SETTLE_S", 0)
    pages = {"/v1/models": models("vllm"), "/version": '{"version": "0.35.0"}'}
    async with serving(pages) as site, aiohttp.ClientSession() as session:
        with contextlib.ExitStack() as spools:

            def start(**settings):
                pod = Watched(tmp_path, **{"tap": None} | settings)
                spools.callback(pod.spool.close)
                pod.site, pod.scraper = site, ScrapeSource(site.url, pod.pipeline, session)
                pod.session = session
                return pod

            yield start


async def test_alone_the_counters_feed_the_totals_and_become_a_record(watch):
    pod = watch()
    await pod.scrape(capture("vllm-0.26-h100/metrics-eagle3-idle.txt"))
    assert pod.metric("verify_steps_total") == 0
    await pod.scrape(capture("vllm-0.26-h100/metrics-eagle3.txt"))
    assert pod.metric("verify_steps_total", deployment="target", batch="") == 57_670
    assert pod.metric("position_accepted_total", position="2") == 32_257
    assert pod.metric("requests_total", outcome="ok") == 1336
    assert pod.metric("identity_info", source="scrape", engine_version="0.35.0") == 1
    (record,) = pod.records()
    assert (record.source, record.replica, record.requests) == ("scrape", "pod-0", 1336)
    assert (record.totals.drafted, record.totals.accepted) == (173_010, 113_791)


async def test_latencies_are_the_engine_s_and_an_empty_queue_does_not_read_300_ms(watch):
    pod = watch()
    for name in ("metrics-eagle3-idle.txt", "metrics-eagle3.txt"):
        await pod.scrape(capture(f"vllm-0.26-h100/{name}"))
    assert pod.metric("time_to_first_token_seconds_sum") == pytest.approx(73.316, abs=0.001)
    assert pod.metric("queue_wait_seconds_bucket", le="0.05") > 0.99 * 1336
    for unknown in ("queue_wait_live_seconds", "step_duration_seconds_count", "coverage_ratio"):
        assert pod.metric(unknown) is None


async def test_what_was_counted_before_the_collector_started_is_not_counted_again(watch):
    pod = watch()
    for page in (vllm_page(1000), vllm_page(1010), 503, vllm_page(1015), vllm_page(3)):
        await pod.scrape(page)
    assert pod.metric("verify_steps_total") == 10 + 5 + 3


async def test_servers_behind_a_balancer_are_not_taken_for_restarts(watch, caplog):
    pod = watch()
    for steps, started_at in ((900, 1e9), (500, 1.1e9), (910, 1e9), (915, 1e9)):
        await pod.scrape(vllm_page(steps, generation_tokens_created=started_at))
    assert pod.metric("verify_steps_total") == 5
    assert "not a balancer" in caplog.text


async def test_each_rank_is_a_replica(watch):
    pod = watch()
    for steps in (0, 10):
        await pod.scrape("".join(vllm_page(steps * n, labels=f'engine="{n}"') for n in (1, 2)))
    seen = [(record.replica, record.totals.steps) for record in pod.records()]
    assert seen == [("pod-0/dp1", 10), ("pod-0/dp2", 20)]


@pytest.mark.parametrize(("own_ranks", "coverage"), [(True, 1), (False, 0.25)])
async def test_a_rank_without_a_tap_is_missed_unless_another_pod_holds_it(
    watch, own_ranks, coverage
):
    pod = watch(**TAP, scrape=ScrapeSettings(own_ranks=own_ranks))
    pod.pipeline.identify("pod-0/dp1", Identity("chat"))
    for steps in (0, 10):
        page = "".join(vllm_page(steps * n, labels=f'engine="{n}"') for n in (1, 3))
        found = await pod.scrape(page, seen=steps)
    assert found == coverage


async def test_the_queue_of_an_engine_that_is_down_is_unknown(watch):
    pod = watch()
    await pod.scrape(vllm_page(running=4))
    assert (pod.metric("engine_up"), pod.metric("requests_running")) == (1, 4)
    await pod.scrape(503)
    assert (pod.metric("engine_up"), pod.metric("requests_running")) == (0, None)


@pytest.mark.parametrize(("settings", "up"), [({}, 0), (RELAY, 1)])
async def test_an_engine_without_metrics_is_blindness_only_where_they_are_all(watch, settings, up):
    pod = watch(**settings)
    await pod.scrape(404)
    assert pod.metric("engine_up", deployment="chat") == up


async def test_speculation_that_is_off_is_said_once_and_counts_no_steps(watch, caplog):
    pod = watch()
    for tokens in (0, 10, 20):
        await pod.scrape(f"vllm:generation_tokens_total {tokens}")
    assert (pod.metric("output_tokens_total"), pod.metric("verify_steps_total")) == (20, None)
    assert caplog.text.count("--speculative-config") == 1


async def test_an_engine_that_sleeps_is_known_to(watch):
    pod, page = watch(**TAP), 'vllm:engine_sleep_state{sleep_state="awake"} '
    for awake in (1, 0, 1):
        await pod.scrape(f"{page}{awake}")
        assert pod.scraper.asleep == (not awake)


async def test_a_restart_brings_the_new_version(watch):
    pod = watch()
    await pod.scrape(vllm_page(100))
    pod.site.pages["/version"] = '{"version": "0.36.0"}'
    for _ in range(2):
        await pod.scrape(vllm_page(1))
    assert pod.metric("identity_info", engine_version="0.36.0") == pod.metric("identity_info") == 1


@pytest.mark.parametrize("settings", [TAP, RELAY])
async def test_beside_another_source_the_counters_only_measure_coverage(watch, settings):
    pod = watch(**settings)
    assert await pod.scrape(vllm_page(5000)) is None
    assert await pod.scrape(vllm_page(5100), seen=100) == 1
    assert await pod.scrape(vllm_page(5400), seen=0) == 0.25
    assert (pod.records(), pod.metric("verify_steps_total")) == ([], None)


async def test_the_tap_covers_a_request_that_is_still_running(watch):
    pod = watch(**TAP)
    await pod.scrape(vllm_page(0))
    assert await pod.scrape(vllm_page(900, running=1), unfinished=900) == 1


async def test_the_relay_is_not_blamed_for_a_request_that_is_still_running(watch):
    pod = watch(**RELAY)
    await pod.scrape(vllm_page(0))
    assert await pod.scrape(vllm_page(900, request_generation_tokens_sum=0)) is None
    assert await pod.scrape(vllm_page(2000, request_generation_tokens_sum=100), seen=100) == 1


async def test_steps_that_died_with_the_engine_do_not_lower_coverage(watch):
    pod = watch(**TAP)
    await pod.scrape(vllm_page(0), unfinished=0)
    await pod.scrape(vllm_page(900), unfinished=900)
    assert await pod.scrape(vllm_page(10), seen=10) is None
    assert await pod.scrape(vllm_page(30), seen=20) == 1


def test_coverage_is_of_recent_minutes_and_absent_once_idle():
    coverage = StepCoverage(sees_unfinished=True)
    coverage.add(0, 0, [EngineSample(engine="vllm", steps=100)])
    coverage.add(SPAN_S, 50, [EngineSample(engine="vllm", steps=0)])
    assert coverage.ratio(50) == 0.5
    coverage.add(SPAN_S + 5, 50, [EngineSample(engine="vllm", steps=0)])
    assert coverage.ratio(50) is None


async def test_a_probe_is_measured_by_the_counters_and_is_no_traffic(watch):
    pod = watch()
    await pod.scrape(vllm_page(100, (50, 20, 10), requests=5))

    async def send():
        pod.site.pages["/metrics"] = vllm_page(104, (53, 22, 11), requests=6)
        return 10

    totals = await pod.scraper.measure(send)
    await pod.scraper.scrape()
    assert (totals.steps, totals.accepted, pod.records()) == (4, 6, [])


async def test_a_probe_beside_other_traffic_is_not_measured_and_the_traffic_is_kept(watch):
    pod = watch()
    await pod.scrape(vllm_page(100))

    async def send():
        pod.site.pages["/metrics"] = vllm_page(150)
        return 10

    with pytest.raises(CannotTell, match="other requests"):
        await pod.scraper.measure(send)
    await pod.scraper.scrape()
    assert pod.metric("verify_steps_total") == 50


async def test_a_probe_with_stats_of_its_own_is_taken_out_of_the_window(watch):
    pod = watch()
    await pod.scrape(vllm_page())

    async def send():
        return Record(ts=1, model="chat", k=3, accepted=[3, 1], output_tokens=6)

    await pod.scraper.exclude(send)
    await pod.scrape(vllm_page(12, (7, 4, 2), requests=2))
    (record,) = pod.records()
    assert (record.requests, record.totals.steps) == (1, 10)
    assert list(record.totals.position_accepted) == [5, 3, 1]


async def test_a_reload_of_weights_is_a_new_target(watch):
    pod = watch()
    answers = ['{"weight_version": "default"}'] * 2 + ['{"weight_version": "v2"}', 500]
    for steps, answer in enumerate(answers):
        pod.site.pages["/weight_info"] = answer
        await pod.scrape(vllm_page(10 * steps))
    loaded, *later = (record.target for record in pod.records())
    assert later == [f"{loaded}+weights=v2"] * 2


async def test_an_engine_that_does_not_name_its_weights_is_asked_once(watch):
    pod = watch()
    for steps in range(3):
        await pod.scrape(vllm_page(steps))
    assert pod.site.asked.count("/weight_info") == 1


def sglang_pages(**arguments):
    info = {"model_path": "/a", "speculative_algorithm": "EAGLE3", "speculative_eagle_topk": 1}
    return {
        "/v1/models": models("sglang"),
        "/get_server_info": json.dumps(info | {"speculative_num_draft_tokens": 4} | arguments),
        "/model_info": '{"model_path": "/b", "weight_version": "7"}',
    }


async def scrape_sglang(pod):
    for steps in (10, 110):
        await pod.scrape(
            f"sglang:realtime_spec_verify_calls_total {steps}\n"
            f'sglang:realtime_tokens_total{{mode="decode"}} {2 * steps}\n'
            f"sglang:num_requests_total {steps // 10}\n"
        )
    (record,) = pod.records()
    return record


async def test_sglang_names_its_settings_and_the_weights_that_it_holds_now(watch):
    pod = watch()
    pod.site.pages |= sglang_pages(speculative_draft_window_size=512)
    record = await scrape_sglang(pod)
    assert (record.target, record.method) == ("/b+weights=7", "eagle3~draft_window_size=512")
    assert record.totals.acceptance_length == 2


async def test_adaptive_sglang_has_no_acceptance_to_judge(watch, caplog):
    pod = watch()
    pod.site.pages |= sglang_pages(speculative_adaptive=True)
    record = await scrape_sglang(pod)
    assert (record.totals, record.requests) == (None, 10)
    assert pod.metric("accepted_tokens_total") == 100
    assert "--speculative-adaptive" in caplog.text


@pytest.mark.parametrize(("seen", "ratio"), [(200, 1), (100, 0.5)])
def test_the_step_that_sglang_runs_past_a_requests_end_is_not_missed_by_the_tap(seen, ratio):
    coverage = StepCoverage(sees_unfinished=True)
    window = EngineSample(engine="sglang", steps=300, finished_steps=200, requests={"ok": 100})
    coverage.add(0, 0, [window])
    assert coverage.ratio(seen) == ratio
