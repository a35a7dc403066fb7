"""Each test states every alert that fires at a minute, so it also shows that no second one does."""

import re
from pathlib import Path

import msgspec
import pytest

from specwatch.alerts.blindness import WATCHDOG
from specwatch.alerts.drift import alert_name
from specwatch.alerts.rule_files import all_alerts
from specwatch.catalogue import collector, fallback, monitor, payoff, relay, rules
from specwatch.catalogue.fleet import PROMETHEUS_UP
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.finding import DEFAULT_SEVERITIES
from specwatch.settings.model import Settings
from tests.support.prometheus import MAJOR_VERSIONS, program
from tests.support.rule_scenarios import MONITOR, Fleet, check_rules

pytestmark = pytest.mark.servers
HOSTILE = 'a"} or vector(1) # {{ .X }} <b>&%s \\ `é'


@pytest.fixture(params=MAJOR_VERSIONS, ids="prometheus{}".format)
def expect(request, tmp_path):
    promtool = program("promtool", request.param)

    def run(fleet, firing, says=None, labels=None, step="1m", also=(), values=(), **settings):
        says = None if says is None else {"text": says} | (labels or {})
        settings = msgspec.convert(settings, Settings)
        check_rules(promtool, tmp_path, settings, [fleet, *also], firing, says, step, dict(values))

    return run


def test_every_alert_is_named_in_a_test_here():
    named = set(re.findall(r"\w+", Path(__file__).read_text()))
    verdicts = set(map(alert_name, DEFAULT_SEVERITIES))
    # `check_rules` expects the watchdog at every minute that it looks at.
    untested = {alert.name for alert in all_alerts(Settings())} - verdicts - {WATCHDOG.name}
    assert {name for name in untested if name.removeprefix("Specwatch") not in named} == set()


# What must stay quiet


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
    expect(fleet, {minute: [] for minute in range(0, 80, 2)})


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


# Drift


@pytest.mark.parametrize(("verdict", "severity"), DEFAULT_SEVERITIES.items())
def test_a_finding_fires_at_once_and_says_what_changed_when_and_where(expect, verdict, severity):
    fleet = Fleet(deployment=HOSTILE)
    fleet.finding(verdict, severity, 3, 6)
    about = {"on": [MONITOR], "id": "f1"}
    fleet.set(monitor.FINDING_DETAIL, 1, changed="target v1 -> v2", replicas="pod-1", **about)
    fleet.set(monitor.FINDING_LENGTH_CHANGE, -0.234, **about)
    fleet.set(monitor.FINDING_CHANGE_TIME, 1790000000.5, **about)
    name = alert_name(verdict).removeprefix("Specwatch")
    expect(
        fleet,
        {2: [], 3: [name], 5: [name], 6: []},
        "Changed: target v1 -> v2. Acceptance length: -23% on like traffic. "
        "Since 2026-09-21 14:13:20 +0000 UTC. On pod-1. ",
        {"id": "f1", "verdict": verdict, "severity": severity},
    )


@pytest.mark.parametrize("away", ["down", "gone"])
def test_a_page_outlasts_a_restart_of_the_monitor(expect, away):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 1, 12)
    getattr(fleet, away)([MONITOR], 4, 8)
    expect(fleet, {minute: ["VersionSkew"] for minute in range(1, 12)} | {12: []})


def test_an_acknowledged_finding_stays_firing_beside_its_inhibitor(expect):
    fleet = Fleet()
    fleet.finding("dead_draft", "page", 1, 8)
    fleet.set(monitor.FINDING_ACKNOWLEDGED, 0, 1, 8, [MONITOR], id="f1")
    fleet.set(monitor.FINDING_ACKNOWLEDGED, 1, 4, 8, [MONITOR], id="f1")
    expect(fleet, {3: ["DeadDraft"], 4: ["DeadDraft", "FindingAcknowledged"], 8: []})


def test_a_drift_page_is_the_only_word_of_the_slowness_that_it_causes(expect):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 5, 50)
    fleet.in_time("time_per_output_token", 0, 5, 50)
    fleet.in_time("queue_wait", 0, 5, 50)
    fleet.set(collector.QUEUE_WAIT_LIVE, 30, 5, 50)
    fleet.set(collector.ACCEPTED_TOKENS, 0, 5, 50, batch="2-4")
    during = {minute: ["VersionSkew"] for minute in range(5, 50, 4)}
    expect(fleet, during | {minute: [] for minute in range(50, 130, 2)})


def test_an_hour_old_drift_page_no_longer_hides_a_latency_page(expect):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 1)
    fleet.in_time("time_per_output_token", 0, 30)
    expect(fleet, {62: ["VersionSkew"], 63: ["VersionSkew", "LatencyFastBurn"]})


# SLOs


def test_slow_requests_on_200_replicas_and_in_four_slos_are_one_page(expect):
    fleet = Fleet(replicas=200, deployment=HOSTILE)
    fleet.in_time("time_per_output_token", 0, 1)
    for indicator in ("time_to_first_token", "queue_wait", "request_duration"):
        fleet.in_time(indicator, 0, 5)
    expect(fleet, {2: [], 3: ["LatencyFastBurn"], 9: ["LatencyFastBurn"]})


def test_a_latency_page_fires_resolves_and_leaves_no_ticket_behind(expect):
    fleet = Fleet(deployment=HOSTILE)
    fleet.in_time("time_per_output_token", 0, 61, 80)
    fleet.in_time("time_to_first_token", 300, 61, 80)
    fleet.in_time("queue_wait", 0, 61, 80)
    expect(
        fleet,
        {67: [], 68: ["LatencyFastBurn"], 100: ["LatencyFastBurn"], 120: [], 160: []},
        "In the last 5m, 100% missed “99% of requests: time per output token ≤ 100 ms”",
    )


def test_a_slight_steady_miss_is_a_ticket(expect):
    fleet = Fleet()
    fleet.in_time("time_to_first_token", 576)
    expect(
        fleet,
        {31: [], 32: ["LatencySlowBurn"]},
        "In the last 2h, 4% missed “99% of requests: time to first token ≤ 5 s”",
    )


def test_an_slo_that_does_not_page_is_a_ticket_however_fast_it_burns(expect):
    fleet = Fleet()
    fleet.in_time("request_duration", 0)
    expect(fleet, {30: [], 31: ["LatencySlowBurn"]})


def test_a_lax_target_can_still_page(expect):
    fleet = Fleet()
    fleet.in_time("time_to_first_token", 0)
    slos = {"time_to_first_token": [{"threshold_s": 5, "target": 0.8}]}
    expect(fleet, {2: [], 3: ["LatencyFastBurn"]}, slos=slos)


@pytest.mark.parametrize(
    ("only", "firing"),
    [
        ({"batch": ["1", "2-4"]}, ["LatencyFastBurn"]),
        ({"batch": ["129-256", "257+"]}, []),
        ({"deployments": [HOSTILE]}, ["LatencyFastBurn"]),
    ],
)
def test_an_slo_judges_only_its_batch_buckets_and_deployments(expect, only, firing):
    fleet = Fleet(deployment=HOSTILE)
    fleet.in_time("time_per_output_token", 0)
    slos = {"time_per_output_token": [{"threshold_s": 0.1} | only]}
    expect(fleet, {35: firing}, slos=slos)


def test_server_errors_page(expect):
    fleet = Fleet()
    fleet.set(collector.REQUESTS, 150, outcome="server_error")
    expect(
        fleet,
        {2: [], 3: ["AvailabilityFastBurn"]},
        "In the last 5m, 20% missed “99.9% of requests: no server error”",
    )


def test_a_trickle_of_server_errors_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(collector.REQUESTS, 2, outcome="server_error")
    expect(fleet, {34: [], 36: ["AvailabilitySlowBurn"]}, step="30s")


def test_acceptance_under_its_floor_is_a_ticket(expect):
    fleet = Fleet()
    fleet.set(collector.ACCEPTED_TOKENS, 600, batch="2-4")
    expect(
        fleet,
        {30: [], 31: ["AcceptanceLengthLow"]},
        "Over 30 minutes, 1.10 misses “acceptance length ≥ 1.2”",
    )


def test_speculation_that_loses_on_most_requests_is_a_ticket_and_on_few_is_not(expect):
    fleet = Fleet(replicas=1)
    for batch, speedup, before, after in (("2-4", 1.5, 900, 100), ("65-128", 0.8, 100, 900)):
        bucket = {"on": [MONITOR], "method": "eagle3", "batch": batch}
        fleet.set(payoff.SPEEDUP, speedup, **bucket)
        fleet.set(payoff.PAYOFF_REQUESTS, before, **bucket)
        fleet.set(payoff.PAYOFF_REQUESTS, after, 4, **bucket)
    expect(
        fleet,
        {62: [], 64: ["SpeculationLosing"]},
        "For an hour, requests ran at about 0.87× the speed without it: 0.80× at batch 65-128",
        step="2m",
    )


# Engines


def test_stalled_engines_page_once_for_the_stall_the_queue_and_the_late_answers(expect):
    fleet = Fleet(replicas=5)
    fleet.set(collector.ENGINE_STALLED, lambda minute: (minute - 5) * 60, 5, 30)
    fleet.set(collector.QUEUE_WAIT_LIVE, lambda minute: (minute - 5) * 60, 5, 30)
    fleet.traffic(0, 5, 30)
    fleet.in_time("time_to_first_token", 0, 30, 31)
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


def test_errors_from_dead_engines_do_not_page_a_second_time(expect):
    fleet = Fleet()
    fleet.set(collector.REQUESTS, 0, outcome="server_error")
    fleet.set(collector.ENGINE_UP, 0, 5)
    fleet.set(collector.REQUESTS, 600, 5, outcome="server_error")
    expect(fleet, {minute: ["AvailabilityFastBurn"] for minute in range(8, 60, 3)})


def test_one_engine_of_many_down_is_a_ticket(expect):
    fleet = Fleet(replicas=3)
    fleet.set(collector.ENGINE_UP, 0, 30, on=["pod-1"])
    expect(
        fleet,
        {43: [], 45: ["SomeEnginesDown"]},
        "Down for most of the last 30 minutes, and now: pod-1",
    )


@pytest.mark.parametrize("gauge", [collector.QUEUE_WAIT_LIVE, collector.REQUESTS_WAITING], ids=str)
def test_a_queue_that_does_not_drain_is_one_ticket(expect, gauge):
    fleet = Fleet()
    fleet.set(gauge, 30, 5)
    fleet.in_time("queue_wait", 0, 5)
    expect(
        fleet,
        {19: [], 20: ["QueueSaturated"], 45: ["QueueSaturated"]},
        "For 15 minutes the queue has not drained on 100%",
    )


# Scaling


def scaled_fleet(**targets):
    fleet = Fleet(namespace="prod")
    for signal, target in targets.items():
        fleet.set(rules.SCALING_TARGET, target, on=[MONITOR], signal=signal)
    return fleet


def test_the_scaling_ratio_is_the_mean_over_its_own_namespace_and_is_capped(expect):
    fleet, staging = scaled_fleet(load=16, queue_wait=0.5), Fleet(namespace="staging")
    for each, running in ((fleet, 8), (staging, 100)):
        each.set(collector.REQUESTS_RUNNING, running)
        each.set(collector.REQUESTS_WAITING, 0)
    fleet.set(collector.REQUESTS_WAITING, 8, on=["pod-0"])
    fleet.set(collector.QUEUE_WAIT_LIVE, 60)
    load, wait = (f'{rules.SCALING_RATIO}{{signal="{name}"}}' for name in ("load", "queue_wait"))
    expect(fleet, {2: []}, also=[staging], values={load: 0.75, wait: 2})


def test_a_scaling_target_without_its_signal_is_a_ticket(expect):
    expect(
        scaled_fleet(queue_wait=0.5),
        {14: [], 15: ["ScalingSignalMissing"]},
        "In the namespace prod",
        {"namespace": "prod"},
    )


def test_a_signal_that_the_autoscaler_cannot_fetch_is_a_ticket(expect):
    fleet = scaled_fleet(queue_wait=0.5)
    fleet.set(collector.QUEUE_WAIT_LIVE, 0)
    inactive = {"condition": "ScalingActive", "status": "false", "deployment": None}
    name = {"horizontalpodautoscaler": "chat-specwatch-engine"}
    fleet.set(
        "kube_horizontalpodautoscaler_status_condition", 1, 5, on=[MONITOR], **inactive | name
    )
    expect(fleet, {19: [], 20: ["ScalingSignalMissing"]})


# Blindness


@pytest.mark.parametrize("away", ["down", "gone"])
def test_a_dead_monitor_is_one_page_also_while_collectors_find_their_way_back(expect, away):
    fleet = Fleet()
    getattr(fleet, away)([MONITOR], 5, 40)
    fleet.set(collector.MONITOR_REACHABLE, 0, 5, 42)
    down = {minute: ["MonitorDown"] for minute in range(10, 45)}
    after = {minute: [] for minute in range(45, 65)}
    expect(fleet, {9: []} | down | after, "", {"deployment": None})


def test_one_host_lost_with_monitor_and_collectors_is_one_page(expect):
    fleet = Fleet()
    fleet.down([MONITOR, *fleet.pods], 5)
    expect(fleet, {minute: ["MonitorDown"] for minute in range(10, 60, 5)})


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


def test_collectors_that_the_monitor_refuses_are_one_page(expect):
    fleet = Fleet()
    fleet.set(collector.MONITOR_REACHABLE, 0, 5)
    fleet.set(collector.RECORDS_DROPPED, 600, 8, reason="spool_full")
    expect(
        fleet,
        {14: [], 15: ["MonitorUnreachable"], 45: ["MonitorUnreachable"]},
        "The monitor is up, but for 10 minutes it has taken nothing from pod-0, pod-1",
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


def test_a_baseline_that_is_never_learned_is_a_ticket(expect):
    fleet = Fleet(replicas=1)
    fleet.set(monitor.BASELINE_PROGRESS, 0.4, on=[MONITOR])
    expect(fleet, {1436: [], 1440: ["BaselineNotLearned"]}, "After a day it is 40%", step="4m")


def test_an_slo_without_series_is_a_ticket(expect):
    fleet = Fleet()
    fleet.in_time("queue_wait", None)
    expect(fleet, {29: [], 30: ["SloWithoutData"]}, "No data for queue_wait")


def test_collectors_that_prometheus_was_never_told_of_are_a_ticket(expect):
    fleet = Fleet()
    fleet.gone(fleet.pods, 0)
    expect(fleet, {29: [], 30: ["SloWithoutData"]})


def test_an_slo_for_a_misspelt_deployment_is_a_ticket(expect):
    expect(
        Fleet(),
        {29: [], 30: ["SloWithoutData"]},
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


# With nothing in the pod: vLLM's own series, and a monitor that reads them


def test_vllms_own_series_feed_every_default_slo(expect):
    fleet = Fleet(sidecars=False)
    slow = f"{rules.VLLM_HISTOGRAMS[collector.TIME_TO_FIRST_TOKEN]}_bucket"
    fleet.set(slow, 0, 40, le="5.0", deployment=None, model_name="chat")
    expect(fleet, {39: [], 44: [], 47: ["LatencyFastBurn"]})


def test_a_threshold_that_vllm_has_no_edge_for_is_a_ticket_and_not_green(expect):
    slos = {"time_to_first_token": [{"threshold_s": 3}]}
    expect(Fleet(sidecars=False), {29: [], 30: ["SloWithoutData"]}, slos=slos)


def test_vllm_targets_that_stay_down_are_one_page(expect):
    fleet = Fleet(sidecars=False)
    fleet.down(fleet.pods, 5)
    fleet.set(collector.OUTPUT_TOKENS, None, 5, on=[MONITOR])
    fleet.set(PROMETHEUS_UP, 0, 5, on=[MONITOR], deployment=None)
    expect(fleet, {14: [], 15: ["EnginesDown"], 50: ["EnginesDown"]})


def test_a_prometheus_that_the_monitor_cannot_read_pages(expect):
    fleet = Fleet(sidecars=False)
    fleet.set(PROMETHEUS_UP, 0, 5, on=[MONITOR], deployment=None)
    expect(fleet, {16: [], 17: ["PrometheusUnreadable"]})
