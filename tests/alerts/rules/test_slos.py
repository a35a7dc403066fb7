import pytest

from specwatch.catalogue import collector, payoff
from tests.support.rule_scenarios import HOSTILE, MONITOR, Fleet

pytestmark = pytest.mark.servers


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
