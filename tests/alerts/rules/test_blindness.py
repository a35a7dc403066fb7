import math

import pytest

from specwatch.catalogue import collector, fallback, monitor, probes
from tests.support.rule_scenarios import MONITOR, Fleet

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(("away", "alone"), [("down", False), ("gone", False), ("gone", True)])
def test_a_dead_monitor_is_one_page_also_while_collectors_find_their_way_back(expect, away, alone):
    fleet = Fleet()
    getattr(fleet, away)([MONITOR], 5, 40)
    fleet.set(collector.MONITOR_REACHABLE, 0, 5, 42)
    down = {minute: ["MonitorDown"] for minute in range(10, 45)}
    after = {minute: [] for minute in range(45, 65)}
    expect(fleet, {9: []} | down | after, "", {"deployment": None}, alone=alone)


def test_one_host_lost_with_monitor_and_collectors_is_a_page_for_each(expect):
    fleet = Fleet()
    fleet.down([MONITOR, *fleet.pods], 5)
    expect(fleet, {minute: ["MonitorDown", "CollectorsDown"] for minute in range(15, 60, 5)})


def test_a_dead_database_is_one_page(expect):
    fleet = Fleet()
    fleet.set(monitor.STORE_UP, 0, 5, on=[MONITOR], deployment=None)
    fleet.set(collector.MONITOR_REACHABLE, 0, 5)
    expect(fleet, {9: [], 10: ["StoreDown"], 45: ["StoreDown"]})


@pytest.mark.parametrize(("away", "minute"), [("down", 11), ("gone", 14)])
def test_killed_collectors_are_one_page(expect, away, minute):
    fleet = Fleet()
    getattr(fleet, away)(fleet.pods, 5)
    for pod in fleet.pods:
        fleet.last_seen(pod, 330, 6)
    expect(
        fleet,
        {minute - 1: [], minute: ["CollectorsDown"], 50: ["CollectorsDown"]},
        "No answer for 6 minutes from pod-0, pod-1",
    )


def test_one_collector_of_many_down_is_a_ticket(expect):
    fleet = Fleet(replicas=3)
    fleet.down(["pod-2"], 30)
    expect(
        fleet,
        {44: [], 46: ["SomeCollectorsDown"]},
        "Down, or cut off from the monitor, for most of the last 30 minutes: pod-2",
    )


def test_collectors_that_the_monitor_refuses_are_one_page_and_lost_records_a_ticket(expect):
    fleet = Fleet()
    fleet.set(collector.MONITOR_REACHABLE, 0, 5)
    fleet.set(collector.RECORDS_DROPPED, 600, 8, reason="spool_full")
    expect(
        fleet,
        {14: [], 15: ["MonitorUnreachable"], 45: ["MonitorUnreachable", "RecordsDropped"]},
        "For 10 minutes the monitor has taken nothing from pod-0, pod-1",
    )


def test_a_detector_that_falls_behind_pages(expect):
    fleet = Fleet()
    fleet.set(monitor.DETECTOR_LAG, 400, 5, on=[MONITOR])
    expect(fleet, {19: [], 20: ["DetectorBehind"]}, "Records have waited 6m 40s")


def test_detector_errors_are_a_ticket(expect):
    fleet = Fleet()
    fleet.set(monitor.DETECTOR_ERRORS, 0, on=[MONITOR])
    fleet.set(monitor.DETECTOR_ERRORS, 1, 2, 3, on=[MONITOR])
    expect(fleet, {31: [], 32: ["DetectorErrors"]})


def test_a_silent_tap_is_one_ticket_for_it_and_its_coverage(expect):
    fleet = Fleet()
    fleet.set(collector.TAP_CONNECTED, 0, on=["pod-1"])
    fleet.set(collector.COVERAGE, 0, on=["pod-1"])
    expect(
        fleet, {9: [], 10: ["TapDisconnected"], 45: ["TapDisconnected"]}, "For 10 minutes, on pod-1"
    )


def test_a_hook_that_does_not_fit_the_engine_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(collector.TAP_HOOK_FAILED, 1, 2, on=["pod-1"], hook="finish")
    expect(fleet, {6: [], 7: ["TapHookFailed"]}, "The hook finish is off on pod-1")


def test_low_coverage_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(collector.COVERAGE, 0.25, on=["pod-1"])
    expect(
        fleet,
        {39: [], 40: ["CoverageLow"]},
        "As little as 25% of verify steps were seen over 30 minutes, on pod-1",
    )


def test_records_that_keep_being_dropped_are_a_ticket_and_one_burst_is_not(expect):
    fleet = Fleet()
    fleet.set(collector.RECORDS_DROPPED, 0, reason="tap")
    fleet.set(collector.RECORDS_DROPPED, 5000, 2, 3, ["pod-0"], reason="tap")
    fleet.set(collector.RECORDS_DROPPED, 200, 20, on=["pod-1"], reason="tap")
    expect(
        fleet,
        {minute: [] for minute in range(40)} | {40: ["RecordsDropped"]},
        "3000 in 15 minutes, for the reason tap, on pod-1",
    )


def test_replicas_on_their_fallback_are_one_ticket(expect):
    fleet = Fleet(replicas=3)
    fleet.set(fallback.FALLBACK_ACTIVE, 0)
    fleet.set(fallback.FALLBACK_ACTIVE, 1, 5, on=["pod-0", "pod-2"])
    expect(fleet, {9: [], 10: ["FallbackActive"]}, "Replicas on the fallback: 2")


def test_a_standby_that_no_relay_can_use_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(fallback.STANDBY_READY, 1)
    fleet.set(fallback.STANDBY_READY, 0, 0, on=["pod-0"])
    fleet.set(fallback.STANDBY_READY, 0, 10, on=["pod-1"])
    expect(fleet, {39: [], 40: ["StandbyUnusable"]})


def test_traffic_that_is_not_scored_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(monitor.UNSCORED, 0.7, on=[MONITOR])
    expect(fleet, {59: [], 60: ["TrafficUnscored"]}, "For an hour, 70%")


def refused_probes(start, end=math.inf):
    """A round an hour. On pod-1 it fails for a time, and is retried every 5 minutes."""
    fleet = Fleet()
    fleet.set(probes.PROBES, lambda minute: 32 * (minute % 60 == 4), result="ok")
    fleet.set(probes.PROBES, 0, result="failed")
    fleet.set(probes.PROBES_USABLE, 1)
    fleet.set(probes.PROBES_USABLE, 0, start, end, ["pod-1"])
    fleet.set(probes.PROBES, 0, start, end, ["pod-1"], result="ok")
    fleet.set(probes.PROBES, 32, end, end + 1, ["pod-1"], result="ok")
    fleet.set(probes.PROBES, lambda m: int(m % 5 == 4), start, end, ["pod-1"], result="failed")
    return fleet


def test_probes_that_an_engine_keeps_refusing_are_a_ticket_until_one_is_answered(expect):
    expect(
        refused_probes(0, 50),
        {33: [], 34: ["ProbesFailing"], 64: ["ProbesFailing"], 66: []},
        "Every probe has failed on pod-1",
    )


def test_probes_that_fail_for_a_while_or_beside_good_ones_are_quiet(expect):
    fleet = refused_probes(0, 25)
    fleet.set(probes.PROBES, 1, on=["pod-0"], result="failed")
    expect(fleet, {minute: [] for minute in range(0, 130, 2)}, step="2m")


def test_probes_that_are_answered_but_cannot_be_measured_are_quiet(expect):
    fleet = Fleet()
    fleet.set(probes.PROBES_USABLE, 0)
    fleet.set(probes.PROBES, 0.2, result="ok")
    fleet.set(probes.PROBES, 0.1, result="failed")
    expect(fleet, {70: []})


def test_a_stalled_engine_is_no_ticket_for_its_probes_too(expect):
    fleet = refused_probes(0)
    fleet.set(collector.ENGINE_STALLED, 600, on=["pod-1"])
    expect(fleet, {45: ["EngineStalled"]})


def test_a_baseline_that_is_never_learned_is_a_ticket(expect):
    fleet = Fleet(replicas=1)
    fleet.set(monitor.BASELINE_PROGRESS, 0.4, on=[MONITOR])
    expect(fleet, {1420: [], 1440: ["BaselineNotLearned"]}, "After a day it is 40%", step="20m")


def test_an_slo_without_series_is_a_ticket(expect):
    fleet = Fleet()
    fleet.in_time("queue_wait", None)
    expect(fleet, {29: [], 30: ["SloWithoutData"]}, "Not counted in full: queue_wait")


def test_collectors_that_prometheus_was_never_told_of_are_a_ticket(expect):
    fleet = Fleet()
    fleet.gone(fleet.pods, 0)
    expect(fleet, {29: [], 30: ["SloWithoutData"]})


def test_an_slo_for_a_misspelt_deployment_is_a_ticket(expect):
    expect(
        Fleet(),
        {25: [], 30: ["SloWithoutData"]},
        step="5m",
        slos={"availability": [{"deployments": ["chat", "caht"]}]},
    )


def test_a_monitor_with_nothing_to_watch_is_a_ticket(expect):
    fleet = Fleet(replicas=0)
    fleet.set(monitor.BASELINE_PROGRESS, None, on=[MONITOR])
    expect(fleet, {59: [], 60: ["NothingWatched"]})


def test_a_selector_keeps_another_installations_trouble_out(expect):
    ours, theirs = Fleet(namespace="prod"), Fleet(namespace="staging")
    theirs.finding("dead_draft", "page", 0)
    theirs.in_time("time_to_first_token", 0)
    ours.set(collector.ENGINE_STALLED, 100, 5, on=["pod-1"])
    team = {"team": "{{ 100% }}"}
    expect(
        ours,
        {6: [], 7: ["EngineStalled"]},
        "Stalled for up to 1m 40s: pod-1",
        team,
        also=[theirs],
        alerting={"selector": 'namespace=~"prod|%s"', "labels": team},
    )
