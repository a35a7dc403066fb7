import pytest

from specwatch.catalogue import collector, payoff, rules, slos
from tests.support.rule_scenarios import HOSTILE, MONITOR, Fleet

pytestmark = pytest.mark.servers
FIRST_TOKEN = collector.TIME_TO_FIRST_TOKEN
OF_VLLM = {"deployment": None, "model_name": "chat"}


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
        {66: [], 68: ["LatencyFastBurn"], 100: ["LatencyFastBurn"], 120: [], 160: []},
        "In the last 5m, 100% missed “99% of requests: time per output token ≤ 100 ms”",
        step="2m",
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
    chosen = {"time_to_first_token": [{"threshold_s": 5, "target": 0.8}]}
    expect(fleet, {2: [], 3: ["LatencyFastBurn"]}, slos=chosen)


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
    chosen = {"time_per_output_token": [{"threshold_s": 0.1} | only]}
    expect(fleet, {40: firing}, step="5m", slos=chosen)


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


def tally(fleet, definition, requests, bad, complete=1, on=(MONITOR,), **when):
    gauges = (slos.TALLIED_REQUESTS, slos.TALLIED_BAD_REQUESTS, slos.TALLY_COMPLETE)
    for gauge, value in zip(gauges, (requests, bad, complete), strict=True):
        fleet.set(gauge, value, on=on, definition=definition, **when)


def test_the_monitors_counts_page_at_any_threshold_and_two_monitors_count_once(expect):
    chat, agent = Fleet(), Fleet(deployment="agent", namespace="other")
    tally(chat, "time_to_first_token<=0.8", 1000, 250, on=[MONITOR, "pod-0"])
    tally(agent, "time_to_first_token<=5 workloads=code", 1000, 0)
    agent.in_time("time_to_first_token", 0)  # of other workloads
    objectives = [
        {"threshold_s": 0.8, "deployments": ["chat"]},
        {"threshold_s": 5, "deployments": ["agent"], "workloads": ["code"]},
    ]
    expect(
        chat,
        {1: [], 4: ["LatencyFastBurn"]},
        "In the last 5m, 25% missed “99% of requests: time to first token ≤ 800 ms”",
        also=[agent],
        values={f'{rules.SLO_REQUESTS}{{slo="time_to_first_token"}}': 1000},
        slos={"time_to_first_token": objectives},
    )


def test_an_slo_that_nobody_counts_in_full_is_a_ticket_and_one_that_is_counted_is_not(expect):
    names = ("counted", "outdated", "partial", "cut-off")
    counted, outdated, partial, cut_off = (Fleet(1, namespace=name) for name in names)
    tally(counted, "time_to_first_token<=0.8", 1000, 0)
    tally(outdated, "time_to_first_token<=0.9", 1000, 0)  # its monitor has other settings
    tally(partial, "time_to_first_token<=0.8", 1000, 0, complete=0)
    tally(cut_off, "time_to_first_token<=0.8", 0, 0)
    cut_off.set(collector.MONITOR_REACHABLE, 0, 4)
    blind = f"count({rules.SLO_BLIND}{{namespace=~'%s'}}) or vector(0)"
    expect(
        counted,
        {4: []},
        also=[outdated, partial, cut_off],
        values={blind % "counted": 0, blind % "outdated|partial|cut-off": 3},
        slos={"time_to_first_token": [{"threshold_s": 0.8}]},
    )


def test_counts_of_an_earlier_threshold_are_in_no_window_and_no_budget(expect):
    fleet = Fleet()
    earlier = {"slo": "time_to_first_token", "definition": "time_to_first_token<=1"}
    for series in (rules.SLO_REQUESTS, rules.SLO_BAD_REQUESTS):
        fleet.set(series, 5000, 0, 4, [MONITOR], **earlier)
    ours = '{slo="time_to_first_token"}'
    values = {f"{rules.SLO_BUDGET_LEFT}{ours}": 1, f"{rules.SLO_BAD_RATIO['1h']}{ours}": 0}
    expect(fleet, {6: []}, values=values)


def test_a_floor_for_one_workload_is_held_to_the_monitors_length(expect):
    fleet, ours = Fleet(1), {"on": [MONITOR], "definition": "acceptance_length workloads=code"}
    fleet.set(slos.TALLY_COMPLETE, 1, **ours)
    fleet.set(slos.TALLIED_ACCEPTANCE_LENGTH, 1.5, **ours)
    expect(
        fleet,
        {30: ["AcceptanceLengthLow"]},
        "Over 30 minutes, 1.50 misses “acceptance length ≥ 2 of workload code”",
        step="5m",
        slos={"acceptance_length": [{"floor": 2, "workloads": ["code"]}]},
    )


def test_requests_that_are_late_only_by_interpolation_do_not_page_and_are_not_green(expect):
    fleet = Fleet()
    fleet.in_time("time_to_first_token", 300)
    fleet.set(slos.GUESSED_LATE, 300, indicator="time_to_first_token", edge="5")
    expect(fleet, {10: [], 32: ["SloWithoutData"]})


def test_a_latency_page_names_the_slowest_replicas_first(expect):
    fleet = Fleet(replicas=5)
    fleet.in_time("time_to_first_token", 0, on=["pod-3"])
    for histogram, means_s in (
        (FIRST_TOKEN, (0.1, 0.5, 0.2, 12, 0.3)),
        (collector.REQUEST_DURATION, (100, 20, 20, 20, 20)),  # its SLO does not burn
    ):
        fleet.set(f"{histogram}_count", None, batch="2-4")
        for pod, mean_s in zip(fleet.pods, means_s, strict=True):
            ours = {"on": [pod], "replica": pod}
            fleet.set(f"{histogram}_count", 600, **ours)
            fleet.set(f"{histogram}_sum", lambda minute, s=mean_s: 600 * s * (minute + 1), **ours)
    expect(
        fleet,
        {4: ["LatencyFastBurn"]},
        "In the last 5m, 20% missed “99% of requests: time to first token ≤ 5 s”. "
        "Slowest by mean time to first token: pod-3 (12s), pod-1 (500ms), pod-4 (300ms)",
    )


@pytest.mark.parametrize(("for_one_token", "firing"), [(600, []), (300, ["LatencyFastBurn"])])
def test_a_vllm_that_only_prefills_is_in_no_slo(expect, for_one_token, firing):
    fleet, ours = Fleet(sidecars=False), OF_VLLM | {"on": ["pod-0"]}
    fleet.set(f"{rules.VLLM_HISTOGRAMS[FIRST_TOKEN]}_bucket", 0, le="5.0", **ours)
    fleet.set(f"{slos.VLLM_MAX_TOKENS}_count", 600, **ours)
    fleet.set(f"{slos.VLLM_MAX_TOKENS}_bucket", for_one_token, le="1.0", **ours)
    expect(fleet, {6: firing})
