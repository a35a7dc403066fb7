"""What one alert may keep from being sent, and what it may not."""

import pytest

from specwatch.catalogue import collector, monitor
from specwatch.catalogue.fleet import PROMETHEUS_UP
from tests.support.rule_scenarios import MONITOR, Fleet

pytestmark = pytest.mark.servers


def acknowledge(fleet, value, start, end=1000, **labels):
    fleet.set(monitor.FINDING_ACKNOWLEDGED, value, start, end, [MONITOR], id="f1", **labels)


def test_an_acknowledged_skew_on_one_pod_does_not_hold_back_an_outage_on_another(expect):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 1, replicas=1)
    acknowledge(fleet, 1, 2)
    fleet.in_time("time_per_output_token", 0, 5, on=["pod-1"])
    expect(fleet, {12: ["VersionSkew", "FindingAcknowledged", "LatencyFastBurn"]})


def test_no_page_on_serving_waits_for_another_which_may_be_silenced(expect):
    fleet = Fleet(replicas=4)
    fleet.set(collector.ENGINE_STALLED, 600, on=["pod-0"])
    fleet.set(collector.ENGINE_UP, 0, 3, on=["pod-1", "pod-2"])
    fleet.set(collector.REQUESTS, 0, outcome="server_error")
    fleet.set(collector.REQUESTS, 600, 4, on=["pod-3"], outcome="server_error")
    fleet.in_time("time_to_first_token", 0, 7)
    fleet.set(PROMETHEUS_UP, 0, 4, on=[MONITOR], deployment=None)
    pages = ["EngineStalled", "EnginesDown", "AvailabilityFastBurn", "LatencyFastBurn"]
    expect(fleet, {16: [*pages, "PrometheusUnreadable"]})


@pytest.mark.parametrize("why", ["one replica", "acknowledged", "a ticket"])
def test_a_skew_puts_off_no_ticket_unless_it_pages_for_every_replica(expect, why):
    fleet = Fleet()
    severity = "ticket" if why == "a ticket" else "page"
    fleet.finding("version_skew", severity, 0, replicas=1 if why == "one replica" else 2)
    acknowledge(fleet, int(why == "acknowledged"), 0)
    fleet.set(collector.QUEUE_WAIT_LIVE, 30, 2)
    also = ["FindingAcknowledged"] if why == "acknowledged" else []
    expect(fleet, {18: ["VersionSkew", "QueueSaturated", *also]})


def test_a_skew_of_every_replica_puts_off_its_tickets_for_an_hour(expect):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 0)
    fleet.set(collector.QUEUE_WAIT_LIVE, 30, 2)
    expect(fleet, {72: ["VersionSkew"], 76: ["VersionSkew", "QueueSaturated"]}, step="2m")


def test_a_replaced_monitor_s_acknowledgement_does_not_mute_the_page_that_a_ticket_became(expect):
    fleet = Fleet()
    fleet.finding("draft_misfit", "ticket", 0, 6)
    fleet.finding("version_skew", "page", 6)
    acknowledge(fleet, 1, 0, 3, pod="old")
    acknowledge(fleet, 1, 4, 6, pod="new")
    acknowledge(fleet, 0, 6, pod="new")
    expect(fleet, {3: ["DraftMisfit", "FindingAcknowledged"], 7: ["VersionSkew"]})


def test_a_monitor_that_is_never_up_nor_down_for_long_still_pages(expect):
    fleet = Fleet()
    for start in range(1, 20, 4):
        fleet.down([MONITOR], start, start + 3)
    fleet.set(collector.MONITOR_REACHABLE, 0, 1)
    expect(fleet, {12: ["MonitorUnreachable"]})


def test_a_dead_monitor_does_not_hide_dead_collectors_whose_relays_carry_the_traffic(expect):
    fleet = Fleet()
    fleet.down([MONITOR], 1)
    fleet.down(fleet.pods, 8)
    expect(fleet, {15: ["MonitorDown", "CollectorsDown"]})


def test_a_silent_tap_does_not_hide_low_coverage_on_another_pod(expect):
    fleet = Fleet()
    fleet.set(collector.TAP_CONNECTED, 0, on=["pod-1"])
    fleet.set(collector.COVERAGE, 0.25, on=["pod-0"])
    expect(fleet, {42: ["TapDisconnected", "CoverageLow"]})


def test_a_pause_that_prometheus_only_repeats_is_no_hang(expect):
    fleet = Fleet()
    fleet.set(collector.ENGINE_STALLED, 70, 3)
    fleet.ingest_stops_at = 4
    expect(fleet, {minute: [] for minute in range(10)} | {15: ["MonitorDown"]})
