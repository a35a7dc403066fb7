"""With nothing in the pod: vLLM's own series, and a monitor that reads them."""

import pytest

from specwatch.catalogue import collector, rules
from specwatch.catalogue.fleet import PROMETHEUS_STALE_REPLICAS, PROMETHEUS_UP
from tests.support.rule_scenarios import MONITOR, Fleet

pytestmark = pytest.mark.servers


def test_vllms_own_series_feed_every_default_slo(expect):
    fleet = Fleet(sidecars=False)
    slow = f"{rules.VLLM_HISTOGRAMS[collector.TIME_TO_FIRST_TOKEN]}_bucket"
    fleet.set(slow, 0, 40, le="5.0", deployment=None, model_name="chat")
    expect(fleet, {39: [], 44: [], 47: ["LatencyFastBurn"]})


def test_a_threshold_that_vllm_has_no_edge_for_is_a_ticket_and_not_green(expect):
    slos = {"time_to_first_token": [{"threshold_s": 3}]}
    expect(Fleet(sidecars=False), {25: [], 30: ["SloWithoutData"]}, step="5m", slos=slos)


def test_vllm_targets_that_stay_down_page_for_them_and_for_the_lost_sight(expect):
    fleet = Fleet(sidecars=False)
    fleet.down(fleet.pods, 5)
    fleet.set(collector.OUTPUT_TOKENS, None, 5, on=[MONITOR])
    fleet.set(PROMETHEUS_UP, 0, 5, on=[MONITOR], deployment=None)
    fleet.read_by_the_monitor(None, 5)
    expect(fleet, {14: [], 15: ["EnginesDown"], 50: ["EnginesDown", "PrometheusUnreadable"]})


def test_a_prometheus_that_the_monitor_cannot_read_pages(expect):
    fleet = Fleet(sidecars=False)
    fleet.set(PROMETHEUS_UP, 0, 5, on=[MONITOR], deployment=None)
    fleet.read_by_the_monitor(None, 5)
    expect(fleet, {16: [], 17: ["PrometheusUnreadable"]})


def test_some_replicas_whose_samples_stop_are_a_ticket(expect):
    fleet = Fleet(sidecars=False)
    fleet.set(PROMETHEUS_STALE_REPLICAS, 1, 5, on=[MONITOR])
    expect(fleet, {14: [], 15: ["SomeReplicasUnread"]}, "Replicas with only old samples: 1")
