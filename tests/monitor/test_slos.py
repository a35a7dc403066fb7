"""SLOs that the monitor counts request by request: its rows, a span's budget, and its gauges."""

import math
import time
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from specwatch.catalogue import slos as catalogue
from specwatch.engines.export import WindowMetrics
from specwatch.engines.sample import Buckets, EngineSample
from specwatch.monitor.offline import store_replay
from specwatch.monitor.slo_export import SloExport
from specwatch.monitor.slo_rows import History, budgets, slo_rows
from specwatch.monitor.state_cache import StateCache
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.service import ServiceCounts
from specwatch.record import Record
from specwatch.settings.model import Settings
from specwatch.settings.slos import SloSettings
from tests.support.monitor import TIMINGS, running_monitor, service_counts, text_of, traffic
from tests.support.processes import wait_until

OFF = {slo.indicator: [] for slo in SloSettings().every()}
WINDOW = {"source": "scrape", "requests": 50, "accepted": None}
WINDOW |= {"totals": {"steps": 2000, "drafted": 6000, "accepted": 4000}}


def only(indicator="time_to_first_token", **objective):
    return msgspec.convert(OFF | {indicator: [objective]}, SloSettings)


def served(count, **fields):
    usual = {"ts": 1e9, "model": "chat", "k": 3, "accepted": [2] * 30, "workload": "code"}
    usual |= {"prompt_tokens": 100, "output_tokens": 90}
    return [msgspec.convert(usual | TIMINGS | fields, Record)] * count


def counted(slos, records, counts=None):
    counts = counts or ServiceCounts()
    counts.absorb(service_counts(records, slos.tallied("chat")))
    return counts


def row_of(slos, counts):
    (row,) = slo_rows(Settings(slos=slos), "chat", counts, History(counts, counts))
    return row


@pytest.mark.parametrize(
    ("scope", "requests", "bad"),
    [
        ({}, 127, 63),
        ({"workloads": ["prose", "maths"]}, 2, 2),
        ({"adapters": ["sql"]}, 4, 4),
        ({"min_prompt_tokens": 4096}, 24, 24),
        ({"min_prompt_tokens": 101, "max_prompt_tokens": 4096}, 8, 8),
        ({"batch": ["1"], "workloads": ["code"]}, 32, 32),
    ],
)
def test_requests_count_exactly_at_any_threshold_and_only_in_scope(scope, requests, bad):
    slos = only(threshold_s=0.8, **scope)
    records = served(64, first_token_s=0.8)
    others = [{}, {"workload": "prose"}, {"adapter": "sql"}, {"prompt_tokens": 4096}]
    for power, fields in enumerate([*others, {"prompt_tokens": 4097}, {"batch": 1}]):
        records += served(2**power, first_token_s=0.801, **fields)
    (budget,) = budgets(slos, "chat", counted(slos, records))
    assert (budget.requests, budget.bad_requests, budget.state) == (requests, bad, "missed")
    assert budget.budget_spent_ratio == pytest.approx(100 * bad / requests)


@pytest.mark.slow
def test_a_small_workload_that_fails_pages_though_the_deployment_is_fine():
    records = served(5000) + served(10, workload="agent", outcome="server_error")
    records += served(10, workload="agent", outcome="aborted")
    whole, agent = (only("availability", workloads=each) for each in ([], ["agent"]))
    assert row_of(whole, counted(whole, records)).state == "met"
    row = row_of(agent, counted(agent, records))
    assert (row.state, row.achieved, row.pages) == ("missed", "0.00%", True)


def test_a_floor_holds_for_its_adapter_alone():
    slos = only("acceptance_length", floor=2, adapters=["sql"])
    row = row_of(slos, counted(slos, served(500) + served(40, adapter="sql", accepted=[0, 1] * 15)))
    assert (row.state, row.achieved) == ("missed", "1.50")


@pytest.mark.parametrize(
    ("slos", "records", "why"),
    [
        (only(threshold_s=1, workloads=["cdoe"]), served(99), "No request had that workload"),
        (only("acceptance_length", floor=2, adapters=["x"]), served(99), "No request had that"),
        (only(threshold_s=1, max_prompt_tokens=500), served(99, prompt_tokens=None), "prompt len"),
        (
            only(threshold_s=1, workloads=["rag"]),
            served(99) + served(5, workload="rag", first_token_s=None),
            "do not give a request's time to first token",
        ),
        (
            only("availability", max_prompt_tokens=500),
            served(99) + served(50, outcome="server_error", prompt_tokens=None),
            "50 bad requests have no prompt length",
        ),
        (only(threshold_s=0.8), served(99) + served(1, **WINDOW), "Counters alone"),
        (only(threshold_s=1), served(99) + served(1, **WINDOW), "Counters alone"),
        (only("acceptance_length", floor=2, workloads=["code"]), served(1, **WINDOW), "Counters"),
    ],
)
def test_an_slo_that_cannot_be_counted_says_why_and_is_never_met(slos, records, why):
    counts = counted(slos, records)
    row = row_of(slos, counts)
    assert (row.state, row.is_blind) == ("no data", True)
    assert why in row.gap
    for budget in budgets(slos, "chat", counts):
        assert (budget.state, budget.gap) == ("unknown", row.gap)


def test_a_range_of_prompts_without_requests_is_neither_met_nor_blind():
    slos = only(threshold_s=30, min_prompt_tokens=50_000)
    row = row_of(slos, counted(slos, served(99)))
    assert (row.state, row.is_blind) == ("no data", False)


def test_counts_of_another_threshold_do_not_pass_for_the_new_one():
    before, after = only(threshold_s=0.9), only(threshold_s=0.8)
    counts = counted(before, served(1000, first_token_s=0.85))
    assert row_of(before, counts).state == "met"
    assert row_of(after, counts).state == "no data"

    counted(after, served(10), counts)
    (budget,) = budgets(after, "chat", counts)
    assert (budget.state, budget.requests) == ("unknown", 10)
    assert budget.gap.startswith("1,000 requests finished while the objective was not set")
    assert row_of(after, counts).gap == budget.gap
    assert budgets(only(threshold_s=0.75), "chat", counts)[0].bad_requests == 1000  # a fixed edge


@pytest.fixture
def exported(sqlite_url):
    """A store with a request in each minute, which is slow in the last two whole ones."""
    minute = time.time() // 60 * 60
    objectives = [{"threshold_s": 0.8}, {"threshold_s": 1}, {"threshold_s": 1, "adapters": ["x"]}]
    floors = [{"floor": 2, "workloads": ["code"]}]
    slos = OFF | {"time_to_first_token": objectives, "acceptance_length": floors}
    settings = msgspec.convert({"db": sqlite_url, "slos": slos}, Settings)
    records = [
        served(1, ts=minute - 60 * ago, first_token_s=0.9 if ago < 3 else 0.1, accepted=[2] * 50)[0]
        for ago in range(40, -1, -1)
    ]
    store_replay(settings, records)
    with Store.open(sqlite_url) as store:
        clock, registry = SimpleNamespace(now=minute + 15), CollectorRegistry()
        cache = StateCache(store, settings.drift)
        export = SloExport(store, settings.slos, cache, lambda: clock.now)
        registry.register(export)

        def value(gauge, definition="time_to_first_token<=0.8"):
            labels = {"deployment": "chat", "definition": definition}
            return registry.get_sample_value(gauge.name, labels)

        yield SimpleNamespace(refresh=export.refresh, value=value, clock=clock, cache=cache)


def test_the_gauges_hold_five_whole_minutes_of_what_no_histogram_can_count(exported):
    exported.refresh()
    gauges = (catalogue.TALLIED_REQUESTS, catalogue.TALLIED_BAD_REQUESTS, catalogue.TALLY_COMPLETE)
    assert [exported.value(gauge) for gauge in gauges] == [5, 2, 1]
    for other in ("time_to_first_token<=1", "time_to_first_token<=1 adapters=x"):
        assert [exported.value(gauge, other) for gauge in gauges] == [None] * 3
    floor = "acceptance_length workloads=code"
    assert exported.value(catalogue.TALLIED_ACCEPTANCE_LENGTH, floor) == 3

    exported.clock.now += 120  # and the store has not been read since
    assert exported.value(catalogue.TALLIED_BAD_REQUESTS) is None


def test_a_monitor_that_is_behind_exports_no_counts(exported):
    (state,) = exported.cache.states
    exported.cache.states = [msgspec.structs.replace(state, waiting_since=time.time() - 200)]
    exported.refresh()
    assert exported.value(catalogue.TALLIED_BAD_REQUESTS) is None


@pytest.mark.slow
def test_a_running_monitor_pages_on_such_an_slo_and_exports_it(sqlite_url):
    slos = only(threshold_s=0.8, workloads=["code"])
    records = traffic(100, start=time.time() - 100, mix={"code": 1}, **TIMINGS)
    store_replay(
        Settings(db=sqlite_url, slos=slos),
        [msgspec.convert(each | {"first_token_s": 0.81}, Record) for each in records],
    )
    with running_monitor(sqlite_url, slos=slos) as monitor:
        monitor.report("pod-0")
        wait_until(lambda: monitor.metric("slo_recent_bad_requests") == 100, "the gauge")
        assert monitor.status()["label"] == "SLO burning"
        assert "Time to first token ≤ 800 ms 99% of workload code 0.00%" in text_of(monitor, "/")


def test_counters_alone_say_how_many_requests_are_late_only_by_interpolation():
    metrics, registry = WindowMetrics(), CollectorRegistry()
    registry.register(metrics)
    first_token = Buckets((1, 4, 6, math.inf), (50, 80, 90, 100), total_s=1000)
    metrics.add(("chat", "pod-0"), EngineSample(engine="sglang", first_token=first_token))

    def guessed(edge):
        labels = {"deployment": "chat", "replica": "pod-0", "indicator": "time_to_first_token"}
        return registry.get_sample_value(catalogue.GUESSED_LATE.name, labels | {"edge": edge})

    assert (guessed("5"), guessed("1")) == (5, None)
