"""A real collector, with a replay engine in the same event loop."""

import asyncio
import contextlib

import aiohttp
import pytest
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, generate_latest

from benchmarks.probe_rounds import Rounds
from specwatch.collector.delivery.account import Account
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.probes import runner as runner_module
from specwatch.collector.probes.budget import ProbeBudget
from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.state import PodState
from specwatch.collector.tap_receiver import TapReceiver
from specwatch.collector.tasks import in_background
from specwatch.engines.metrics import read_metrics
from specwatch.engines.sample import DEPTH_UNKNOWN
from specwatch.ingest import Order
from specwatch.serving.replay.recording import GenerationRequest
from specwatch.serving.replay.traffic import TrafficPlan, send_traffic
from specwatch.settings.model import Settings
from specwatch.settings.probes import ProbeSettings
from tests.support.processes import metric
from tests.support.replay import eventually, replay_in_loop

pytestmark = pytest.mark.slow


class Pod:
    def __init__(self, server, url, session, tap, probes):
        self.server, self.url, self.shipped = server, url, []
        probes = ProbeSettings(**{"pause_s": 0, "max_per_hour": 100_000} | probes)
        state = PodState(Settings(tap=tap and str(tap), probes=probes))
        self.account = Account(state)  # it stands in for the spool too, and keeps nothing on disk
        self.pipeline = Pipeline(state, CollectorRegistry(), spool=self)
        self.session, self.orders = session, Orders()
        self.scraper = ScrapeSource(url, self.pipeline, session)
        self.runner = ProbeRunner(
            url, load_prompts(None), self.pipeline, self.scraper, self.orders, session
        )

    def append(self, record):
        self.shipped.append(record)

    def probes(self):
        return [record for record in self.shipped if record.probe]

    def metric(self, name, **labels):
        page = generate_latest(self.pipeline.registry).decode()
        return metric(page, f"specwatch_{name}", **labels)

    def order(self):
        self.orders.take(Order("run_probes"))

    def occupy(self):
        """Start a request that outlasts the test."""
        ask = GenerationRequest(
            request_id="", prompt="", prompt_ids=[], max_tokens=30_000, ignore_eos=True
        )
        return self.server.engine.submit(ask)


@pytest.fixture
def pod(tmp_path):
    @contextlib.asynccontextmanager
    async def start(source, probes=None, **controls):
        tap = tmp_path / "tap" if source == "tap" else None
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            engine = replay_in_loop(tap, **{"stats": source == "stats", "noise": 0} | controls)
            pod = Pod(*await enter(engine), await enter(aiohttp.ClientSession()), tap, probes or {})
            if tap:
                await enter(TapReceiver(tap, pod.pipeline, pod.pipeline.emit).running())
                await eventually(lambda: pod.pipeline.state.taps_connected, "the tap")
            await pod.scraper.scrape()
            await enter(in_background("probing", pod.runner.run))
            yield pod

    return start


@pytest.mark.parametrize("source", ["tap", "stats", "counters"])
async def test_every_source_measures_the_probes_exactly_and_none_counts_as_traffic(pod, source):
    async with pod(source) as pod:
        report = await pod.runner.round_now()
        await pod.scraper.scrape()
        [engine] = read_metrics(pod.server.engine.metrics.page(speculates=True))

    assert report.problem is None
    played = Rounds().play(noise=0)
    assert [r.tally().alpha for r in report.probes] == [r.tally().alpha for r in played]
    assert pod.shipped == report.probes
    assert {(r.probe.round_size, r.target) for r in report.probes} == {(64, "v1")}
    assert pod.metric("probe_verify_steps_total") == engine.steps == pod.pipeline.verify_steps_seen
    assert not pod.metric("requests_total")
    assert not pod.metric("verify_steps_total")


async def test_counters_that_other_traffic_pollutes_are_not_used_and_it_says_so(pod, caplog):
    async with pod("counters", {"first_round_s": 0.2}, step_ms=2) as pod:
        pod.occupy()
        await eventually(lambda: pod.metric("probes_usable") == 0, "the round to give up")
    assert not pod.probes()
    assert pod.metric("probes_total") == 1
    assert "probes cannot be used: the engine is serving other requests" in caplog.text


async def test_stats_work_beside_traffic_and_stay_out_of_its_counts(pod):
    async with pod("stats") as pod:
        traffic = send_traffic([pod.url], TrafficPlan(requests=200, concurrency=2))
        report, _ = await asyncio.gather(pod.runner.round_now(), traffic)
        await pod.scraper.scrape()
        [engine] = read_metrics(pod.server.engine.metrics.page(speculates=True))
    assert len(report.probes) == 64
    assert pod.metric("verify_steps_total") + pod.metric("probe_verify_steps_total") == engine.steps
    assert pod.metric("requests_total") == 200


async def test_a_probe_carries_the_tokens_that_the_tap_saw_verified(pod):
    async with pod("tap") as pod:
        redeem = pod.pipeline.probe_tickets.redeem

        def verify_only_what_is_accepted(ticket, record):
            record.verified = record.accepted
            return redeem(ticket, record)

        pod.pipeline.probe_tickets.redeem = verify_only_what_is_accepted
        report = await pod.runner.round_now()
    assert {record.tally().alpha for record in report.probes} == {1.0}


async def test_an_engine_that_hides_its_depth_is_sent_no_probe(pod):
    async with pod("stats") as pod:
        pod.scraper.description = replace(pod.scraper.description, depth_unknown=True)
        report = await pod.runner.round_now()
    assert DEPTH_UNKNOWN in report.problem
    assert (report.probes, pod.metric("probes_total")) == ([], None)


async def test_no_probe_joins_a_queue(pod, monkeypatch):
    monkeypatch.setattr(runner_module, "GATE_PATIENCE_S", 0.3)
    async with pod("tap", max_batch=1, step_ms=5) as pod:
        pod.occupy(), pod.occupy()
        loads = pod.pipeline.state.loads.values()
        await eventually(lambda: any(load.longest_wait_s > 0.1 for load in loads), "a queue")
        report = await pod.runner.round_now()
    assert "has had a queue" in report.problem
    assert pod.metric("probes_total") is None


async def test_a_gate_that_asks_before_the_engine_is_known_waits_for_it(pod):
    async with pod("tap") as pod:
        pod.scraper.description = None
        asked = asyncio.create_task(pod.runner.round_now())
        await pod.scraper.scrape()
        assert len((await asked).probes) == 64


async def test_a_sleeping_engine_is_left_asleep(pod, monkeypatch):
    monkeypatch.setattr(runner_module, "GATE_PATIENCE_S", 0.1)
    async with pod("stats") as pod:
        monkeypatch.setattr(ScrapeSource, "asleep", True)
        assert "asleep" in (await pod.runner.round_now()).problem
    assert pod.metric("probes_total") is None


async def test_a_client_cannot_pass_off_its_request_as_a_probe_even_with_a_used_ticket(pod):
    async with pod("tap", {"first_round_s": 0}) as pod:
        tickets = []
        pod.server.engine.on_finish.append(lambda done: tickets.append(done.request.probe))
        await eventually(lambda: len(tickets) >= 2, "a probe to be claimed")
        for ticket in (tickets[0], "1", ""):
            body = {"prompt": "Hello", "vllm_xargs": {"specwatch_probe": ticket}}
            await (await pod.session.post(f"{pod.url}/v1/completions", json=body)).read()
        await eventually(lambda: pod.metric("requests_total") == 3, "three requests of traffic")


async def test_an_order_and_a_new_target_each_start_a_round(pod):
    async with pod("stats") as pod:
        pod.order()
        await eventually(pod.probes, "the ordered round")
        assert pod.metric("probes_usable") == 1
        pod.server.control(target="v2-strong")
        pod.scraper._client.forget()  # as after the restart that a real engine would need
        await pod.scraper.scrape()
        await eventually(lambda: len(pod.probes()) == 128, "a second round")
    assert [record.target for record in pod.probes()] == ["v1"] * 64 + ["v2-strong"] * 64


async def test_a_flood_of_orders_is_capped_but_never_holds_up_a_new_version(pod, monkeypatch):
    rests_s, rest_s = [], ProbeBudget.rest_s
    monkeypatch.setattr(ProbeBudget, "rest_s", lambda *a: rests_s.append(rest_s(*a)) or rests_s[-1])
    async with pod("tap", {"max_per_hour": 512}) as pod:
        await eventually(lambda: pod.order() or len(pod.probes()) == 128, "two ordered rounds")
        await eventually(lambda: pod.order() or len(rests_s) >= 3, "a third order to be taken up")
        assert rests_s[2] > 60
        pod.server.control(target="v2-strong")
        await eventually(lambda: len(pod.probes()) >= 192, "a round on the new target")
    assert [record.target for record in pod.probes()] == ["v1"] * 128 + ["v2-strong"] * 64


async def test_an_engine_that_does_not_speculate_is_asked_only_a_few_times(pod):
    async with pod("tap", draft="none") as pod:
        report = await pod.runner.round_now()
    assert "is speculation off?" in report.problem
    assert pod.metric("probes_total") == 4


async def test_an_engine_that_fails_ends_the_round_at_once(pod):
    async with pod("counters", error_rate=1) as pod:
        assert "status 500" in (await pod.runner.round_now()).problem
    assert [pod.metric("probes_total", result=name) for name in ("failed", "ok")] == [1, 0]


async def test_a_missing_api_key_keeps_showing_in_the_series_that_the_alert_reads(
    pod, monkeypatch, caplog
):
    monkeypatch.setattr(runner_module, "_RETRY_S", 0.01)
    async with pod("tap", {"first_round_s": 0}, api_key="secret") as pod:
        await eventually(lambda: (pod.metric("probes_total", result="failed") or 0) > 2, "retries")
    assert pod.metric("probes_total", result="ok") == pod.metric("probes_usable") == 0
    assert caplog.text.count("probes cannot be used") == 1


async def test_probes_that_are_switched_off_are_not_sent_for_a_gate_either(pod):
    async with pod("stats", {"enabled": False}) as pod:
        assert "probes.enabled" in (await pod.runner.round_now()).problem


async def test_an_overview_has_the_recent_traffic_of_the_present_version_only(pod):
    async with pod("tap", {"pause_s": 3600}, draft="none") as pod:
        for draft, requests, total in (("dead", 10, 10), ("head-v1", 30, 40)):
            pod.server.control(draft=draft)
            await send_traffic([pod.url], TrafficPlan(requests=requests))
            await eventually(lambda n=total: pod.metric("requests_total") == n, "the records")
        traffic = pod.runner.recent_traffic()
    assert [(record.draft, record.accepted) for record in traffic] == [("head-v1", None)] * 30
    assert any(record.totals for record in traffic)


@pytest.mark.parametrize("source", ["tap", "stats", "counters"])
async def test_a_gates_probe_is_timed_and_is_neither_traffic_nor_part_of_a_round(pod, source):
    async with pod(source, step_ms=1) as pod:
        record = await pod.runner.probe_now(pod.runner.prompts[0].for_gate(0))
        await pod.scraper.scrape()
        [engine] = read_metrics(pod.server.engine.metrics.page(speculates=True))
    played = Rounds().play(noise=0)[0]
    assert (record.tally().alpha, record.batch) == (played.tally().alpha, 1)
    assert record.probe.output_hash == played.probe.output_hash
    assert record.duration_s >= 0.001 * engine.steps > 0 < record.first_token_s
    assert pod.metric("probe_verify_steps_total") == engine.steps == pod.pipeline.verify_steps_seen
    assert not pod.shipped and not pod.metric("requests_total")
