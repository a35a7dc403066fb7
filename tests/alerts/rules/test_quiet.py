"""Ordinary events, in which no alert may fire."""

import pytest

from specwatch.catalogue import collector
from specwatch.catalogue.labels import UNKNOWN_MODEL
from tests.support.rule_scenarios import MONITOR, Fleet

pytestmark = pytest.mark.servers


def test_a_rolling_update_with_slow_starts_is_quiet(expect):
    fleet = Fleet(replicas=6)
    for n, (old, new) in enumerate(zip(fleet.pods[:3], fleet.pods[3:], strict=True)):
        begins = 10 + 12 * n
        fleet.gone([new], 0, begins)
        fleet.down([new], begins, begins + 2)
        fleet.set(collector.ENGINE_UP, 0, 0, begins + 12, [new])
        fleet.set(collector.TAP_CONNECTED, 0, 0, begins + 12, [new])
        fleet.traffic(0, 0, begins + 12, [new])
        fleet.down([old], begins + 12)
        fleet.gone([old], begins + 14)
        fleet.last_seen(old, lambda _, begins=begins: (begins + 12) * 60, begins + 12)  # no goodbye
    expect(fleet, {minute: [] for minute in range(0, 80, 2)}, step="2m")


def test_collectors_that_wait_to_learn_their_deployment_page_only_if_they_are_all(expect):
    serving, loading = Fleet(replicas=1), Fleet(replicas=2, deployment=UNKNOWN_MODEL)
    loading.gone([MONITOR, "pod-0"], 0)
    loading.set(collector.ENGINE_UP, 0)
    serving.gone(serving.pods, 15)
    serving.last_seen("pod-0", None, 15)
    expect(serving, {14: [], 24: [], 25: ["EnginesDown"]}, also=[loading])


def test_scaling_from_four_replicas_to_one_and_to_none_is_quiet(expect):
    fleet = Fleet(replicas=4)
    for pods, minute in ((fleet.pods[1:], 5), (fleet.pods[:1], 20)):
        fleet.down(pods, minute)
        fleet.gone(pods, minute + 1)
        for pod in pods:
            fleet.last_seen(pod, None, minute)
    expect(fleet, {minute: [] for minute in range(0, 60, 2)})


def test_scaling_out_is_quiet_while_most_engines_load(expect):
    fleet = Fleet(replicas=4)
    fleet.gone(fleet.pods[1:], 0, 5)
    fleet.set(collector.ENGINE_UP, 0, 0, 25, fleet.pods[1:])
    expect(fleet, {minute: [] for minute in range(0, 45, 2)})


def test_restarts_of_the_only_engine_its_collector_and_the_monitor_are_quiet(expect):
    fleet = Fleet(replicas=1)
    fleet.set(collector.ENGINE_UP, 0, 5, 14)
    fleet.down(fleet.pods, 22, 26)
    fleet.down([MONITOR], 30, 34)
    fleet.set(collector.MONITOR_REACHABLE, 0, 30, 35)
    expect(fleet, {minute: [] for minute in range(50)})


def test_a_few_bad_requests_in_light_traffic_and_then_none_at_all_are_quiet(expect):
    fleet = Fleet(replicas=1)
    fleet.traffic(0.2)
    fleet.in_time("time_to_first_token", 0, 5)
    fleet.set(collector.REQUESTS, 0, outcome="server_error")
    fleet.set(collector.REQUESTS, 0.2, 5, 30, outcome="server_error")
    fleet.traffic(0, 30)
    expect(fleet, {minute: [] for minute in range(0, 70, 2)}, step="30s")


def test_clients_mistakes_and_aborts_spend_no_budget(expect):
    fleet = Fleet()
    fleet.set(collector.REQUESTS, 900, outcome="client_error")
    fleet.set(collector.REQUESTS, 900, outcome="aborted")
    expect(fleet, {10: []})
