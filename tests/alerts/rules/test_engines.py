import pytest

from specwatch.catalogue import collector, relay
from tests.support.rule_scenarios import Fleet

pytestmark = pytest.mark.servers


def test_stalled_engines_page_once_for_the_stall_and_the_queue(expect):
    fleet = Fleet(replicas=5)
    fleet.set(collector.ENGINE_STALLED, lambda minute: (minute - 5) * 60, 5, 30)
    fleet.set(collector.QUEUE_WAIT_LIVE, lambda minute: (minute - 5) * 60, 5, 30)
    fleet.traffic(0, 5, 30)
    stalled = {minute: ["EngineStalled"] for minute in range(9, 34)}
    expect(
        fleet,
        {8: []} | stalled | {minute: [] for minute in range(36, 70)},
        "Stalled for up to 4m 0s: pod-0, pod-1, pod-2 and 2 more",
    )


def test_a_dead_relay_pages(expect):
    fleet = Fleet()
    fleet.set(relay.RELAY_UP, 1)
    fleet.set(relay.RELAY_UP, 0, 5, on=["pod-1"])
    expect(fleet, {7: [], 9: ["RelayDown"]}, "Down on pod-1")


def test_a_relay_that_keeps_restarting_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(relay.RELAY_RESTARTS, 0)
    fleet.set(relay.RELAY_RESTARTS, 1, 2, 5, on=["pod-1"])
    expect(fleet, {12: [], 14: ["RelayRestarting"]}, "Three times or more in an hour, on pod-1")


def test_half_of_the_engines_down_is_one_page(expect):
    fleet = Fleet(replicas=4)
    fleet.set(collector.ENGINE_UP, 0, 5, on=fleet.pods[2:])
    expect(
        fleet,
        {14: [], 15: ["EnginesDown"], 50: ["EnginesDown"]},
        "For 10 minutes, longer than a restart takes: pod-2, pod-3",
    )


def test_engines_that_never_come_up_page(expect):
    fleet = Fleet()
    fleet.set(collector.ENGINE_UP, 0)
    expect(fleet, {19: [], 20: ["EnginesDown"]}, alerting={"restart_minutes": 20})


def test_errors_from_dead_engines_page_at_once_and_their_absence_after_a_restart_s_time(expect):
    fleet = Fleet()
    fleet.set(collector.REQUESTS, 0, outcome="server_error")
    fleet.set(collector.ENGINE_UP, 0, 5)
    fleet.set(collector.REQUESTS, 600, 5, outcome="server_error")
    expect(fleet, {8: ["AvailabilityFastBurn"], 59: ["AvailabilityFastBurn", "EnginesDown"]})


def test_one_engine_of_many_down_is_a_ticket(expect):
    fleet = Fleet(replicas=3)
    fleet.set(collector.ENGINE_UP, 0, 30, on=["pod-1"])
    expect(
        fleet,
        {43: [], 45: ["SomeEnginesDown"]},
        "Down for most of the last 30 minutes, and now: pod-1",
    )


@pytest.mark.parametrize("gauge", [collector.QUEUE_WAIT_LIVE, collector.REQUESTS_WAITING], ids=str)
def test_a_queue_that_does_not_drain_is_a_ticket(expect, gauge):
    fleet = Fleet()
    fleet.set(gauge, 30, 5)
    fleet.in_time("queue_wait", 0, 5)
    expect(
        fleet,
        {19: [], 20: ["QueueSaturated"], 45: ["QueueSaturated", "LatencySlowBurn"]},
        "For 15 minutes the queue has not drained on 100%",
    )
