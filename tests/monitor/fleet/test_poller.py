"""The poller against canned answers, for what a plain Prometheus cannot be made to do."""

import json
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from specwatch.alerts.files import files as alert_files
from specwatch.errors import BadInput, CannotTell
from specwatch.ingest import Condition, IngestReply
from specwatch.monitor.fleet import poller
from specwatch.monitor.fleet.poller import FleetPoller
from specwatch.monitor.fleet.prometheus import Prometheus
from specwatch.monitor.state_cache import ReplicaState
from specwatch.settings.model import Settings
from specwatch.settings.scrape import ScrapeSettings
from tests.support.pages import serving
from tests.support.processes import metric

PATH, STEP_S, NOW = "/api/v1/query_range", 30, 1_790_000_010
LATEST = NOW - STEP_S


@pytest.fixture(autouse=True)
def frozen_clock(monkeypatch):
    monkeypatch.setattr(poller, "time", SimpleNamespace(time=lambda: NOW))


def engine(steps, ended_ago=0, **labels):
    """The series of a vLLM whose last reading, `ended_ago` windows back, is the last of `steps`."""
    times = range(LATEST - ended_ago * STEP_S, 0, -STEP_S)
    labels = {"model_name": "chat", "pod": "pod-0", "job": "pods"} | labels
    return [
        {
            "metric": {"__name__": f"vllm:spec_decode_num_{name}_total"} | labels,
            "values": [[ts, str(n * each)] for ts, n in zip(times, steps[::-1], strict=False)],
        }
        for name, each in (("drafts", 1), ("draft_tokens", 3), ("accepted_tokens", 2))
    ]


def answer(series):
    """Each sample is as new as can be."""
    series = series + [
        {
            "metric": each["metric"] | {"specwatch_sampled_at": "1"},
            "values": [[ts, str(ts)] for ts, _ in each["values"]],
        }
        for each in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}})


async def poll(page, states=(), user="", store_fails=0, **scrape):
    records, failures = [], [CannotTell("the store is down")] * store_fails

    async def ingest(batch):
        if failures:
            raise failures.pop()
        records.extend(batch)
        return IngestReply(accepted=len(batch))

    async with serving({PATH: page}) as site, aiohttp.ClientSession() as session:
        url = site.url.replace("//", f"//{user}")
        fleet = FleetPoller(Settings(prometheus=url, scrape=ScrapeSettings(**scrape)))
        await fleet.catch_up(session, ingest, lambda: states)
    registry = CollectorRegistry()
    registry.register(fleet)
    page = generate_latest(registry).decode()
    return SimpleNamespace(
        fleet=fleet,
        records=records,
        steps=[record.totals.steps for record in records],
        headers=site.headers,
        blindness=fleet.blindness,
        metric=lambda name, **labels: metric(page, f"specwatch_{name}", **labels),
    )


async def test_history_reaches_the_detector_but_is_no_burst_in_the_metrics():
    seen = await poll(answer(engine(range(0, 1010, 10))))
    assert seen.steps == [10] * 100
    assert seen.metric("verify_steps_total", deployment="chat", replica="pod-0") == 40
    assert seen.metric("identity_info", source="prometheus") == seen.metric("prometheus_up") == 1


async def test_two_monitors_give_a_window_the_same_id():
    first, second = [await poll(answer(engine([0, 5, 9]))) for _ in range(2)]
    assert first.records == second.records
    assert len({record.id for record in first.records}) == 2


async def test_when_one_of_two_prometheus_replicas_fails_nothing_counts_twice():
    first = engine([1000, 1010, 1020], ended_ago=2, prometheus_replica="a")
    second = engine([998, 1008, 1018, 1019, 1038], prometheus_replica="b")
    assert (await poll(answer(first + second))).steps == [10, 10, 19]


async def test_a_replica_that_has_gone_leaves_no_series():
    seen = await poll(answer(engine([0, 5], ended_ago=1, pod="old") + engine([0, 7], pod="new")))
    assert seen.metric("verify_steps_total") == 7


async def test_a_label_of_choice_names_the_deployment():
    series = engine([0, 5], namespace="prod") + engine([0, 5], namespace="test")
    seen = await poll(answer(series), deployment_label="namespace")
    places = [(record.deployment, record.replica) for record in seen.records]
    assert places == [("prod", "prod/pod-0"), ("test", "test/pod-0")]


async def test_a_pod_with_a_collector_of_its_own_is_left_to_it():
    series = engine([0, 5], namespace="llm") + engine([0, 7], namespace="llm", pod="pod-1")
    for namespace in (None, "llm"):
        seen = await poll(answer(series), states=with_collector(namespace))
        assert [(each.deployment, each.totals.steps) for each in seen.records] == [("chat", 7)]


async def test_a_collector_in_another_namespace_keeps_its_name_and_stands_for_no_pod_here():
    seen = await poll(answer(engine([0, 5], namespace="llm")), states=with_collector("test"))
    assert [(each.deployment, each.totals.steps) for each in seen.records] == [("chat@llm", 5)]


def with_collector(namespace):
    collector = ReplicaState("pod-0", NOW, None, Condition(namespace=namespace))
    namespaces = (namespace,) if namespace else ()
    return [SimpleNamespace(name="chat", replicas=[collector], namespaces=namespaces)]


async def test_deferred_requests_and_the_kv_cache_are_exported_apart_from_the_queue():
    series = engine([0, 5])
    for name, value, labels in (
        ("num_requests_waiting", 7, {}),
        ("num_requests_waiting_by_reason", 5, {"reason": "deferred"}),
        ("kv_cache_usage_perc", 0.5, {}),
    ):
        series.append(engine([value, value], **labels)[0])
        series[-1]["metric"]["__name__"] = f"vllm:{name}"
    seen = await poll(answer(series))
    read, (condition,) = seen.metric, seen.fleet.polled("chat").conditions.values()
    assert (condition.deferred, condition.held_s) == (5, STEP_S)
    assert (read("requests_waiting"), read("requests_deferred")) == (2, 5)
    assert read("kv_cache_used_ratio") == 0.5


def test_every_query_names_its_metrics_as_google_s_managed_prometheus_demands():
    query = Prometheus("http://127.0.0.1:1", ScrapeSettings(selector='a="{b}"'))._query(True)
    assert 'vllm:num_requests_running{a="{b}"}' in query
    for text in (query, *alert_files(Settings()).values()):
        assert "__name__" not in text


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        ([], 'no series of a known engine that match namespace="llm"'),
        (engine([0, 5], ended_ago=1), "no series of a known engine"),
        (
            [{"metric": {"__name__": "vllm:num_requests_running"}, "values": [[LATEST, "1"]]}],
            "none that speculates",
        ),
    ],
)
async def test_a_query_that_finds_nothing_to_watch_is_blindness(series, cause):
    seen = await poll(answer(series), selector='namespace="llm"')
    assert seen.metric("prometheus_up") == 0
    assert cause in seen.blindness


async def test_token_and_tenant_are_sent_as_mimir_and_thanos_want_them():
    seen = await poll(answer([]), prometheus_token="s3", prometheus_tenant="a|b")
    assert seen.headers["Authorization"] == "Bearer s3"
    assert seen.headers["X-Scope-OrgID"] == seen.headers["THANOS-TENANT"] == "a|b"


async def test_a_password_in_the_url_is_basic_auth_and_stays_out_of_messages():
    seen = await poll(answer([]), user="me:secret@")
    assert seen.headers["Authorization"] == "Basic bWU6c2VjcmV0"
    assert "secret" not in seen.blindness


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (401, "scrape.prometheus_token"),
        (404, "ends in /prometheus"),
        (302, "status 302"),
        ("<html>Sign in</html>", "is it Prometheus's URL"),
    ],
)
async def test_a_refusal_says_what_to_do(page, cause):
    with pytest.raises(CannotTell, match=cause):
        await poll(page)


def test_settings_that_would_change_the_query_or_the_headers_are_refused():
    with pytest.raises(ValueError, match="label matchers"):
        ScrapeSettings(selector='a="x"} or {b="y"')
    with pytest.raises(BadInput, match="printable"):
        FleetPoller(
            Settings(prometheus="127.0.0.1:1", scrape=ScrapeSettings(prometheus_tenant="a\nb"))
        )


async def test_engine_gauges_end_while_the_poller_waits_for_the_store(monkeypatch):
    monkeypatch.setattr(poller, "_RETRY_S", 0)
    queue = engine([7, 7, 7])[0]
    queue["metric"]["__name__"] = "vllm:num_requests_waiting"
    page = answer([*engine([10, 20, 30]), queue])
    assert (await poll(page)).metric("requests_waiting") == 7
    waited = await poll(page, store_fails=1, backfill_hours=0.1)
    assert (waited.metric("requests_waiting"), waited.steps) == (None, [10, 10])
