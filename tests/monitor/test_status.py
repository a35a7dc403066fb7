"""The function that says how a deployment is doing, on evidence that is made by hand."""

from dataclasses import replace

import msgspec
import pytest

from specwatch.finding import DetectorStatus, Finding
from specwatch.ingest import Condition, FallbackReport
from specwatch.monitor.slo_rows import History, slo_rows
from specwatch.monitor.state_cache import DeploymentState, ReplicaState
from specwatch.monitor.status.board import worst_first
from specwatch.monitor.status.evidence import Polled, StatusEvidence
from specwatch.monitor.status.judge import status_of
from specwatch.record import Record
from specwatch.settings.model import Settings
from specwatch.settings.slos import BatchedTimeObjective, SloSettings
from tests.support.monitor import SOUND, TIMINGS, service_counts

NOW = 1_800_000_000.0
FALLEN_BACK = FallbackReport(pod="pod-0", side="fallback")


def served(count, ago_s=1, **fields):
    usual = {"ts": NOW - ago_s, "model": "chat", "k": 3, "accepted": [2] * 30, "output_tokens": 90}
    record = msgspec.convert(usual | TIMINGS | fields, Record)
    return [record] * count


def windows(count, **fields):
    usual = {"ts": NOW - 1, "model": "chat", "source": "scrape", "k": 3, "requests": 10}
    usual |= {"output_tokens": 900, "totals": {"steps": 300, "drafted": 900, "accepted": 600}}
    return [msgspec.convert(usual | fields, Record)] * count


def pod(name="pod-0", ago_s=1, fallback=None, **changes):
    return ReplicaState(name, NOW - ago_s, None, Condition(**SOUND | changes), fallback)


def among_200(one):
    return [one, *(pod(f"pod-{number}") for number in range(1, 200))]


def finding(verdict="version_skew", severity="page", **fields):
    times = {"opened_at": NOW - 60, "change_at": NOW - 90, "state": "open", "summary": "It fell."}
    where = {"id": "f1", "deployment": "chat", "replicas": ("pod-0",)}
    return Finding(verdict=verdict, severity=severity, **times, **where, **fields)


def evidence(recent=None, earlier=(), slos=None, **changes):
    """Of a deployment on which all is well, but for the changes."""
    status = {"deployment": "chat", "baseline": "pinned", "baseline_requests": 9}
    status |= {"baseline_needs": 9, "unscored_ratio": 0.1, "alpha_at": NOW - 1}
    status |= {"expected_alpha": 0.7, "observed_alpha": 0.7}
    state = {"id": 1, "name": "chat", "replicas": [pod()], "findings": [], "backlog": 0}
    state |= {"waiting_since": None, "received_at": NOW - 1, "newest_ts": NOW - 1, "left_at": None}
    status, state = ({k: changes.pop(k, v) for k, v in each.items()} for each in (status, state))
    recent = served(100) if recent is None else recent
    lately, ever = service_counts(recent), service_counts([*earlier, *recent])
    settings = Settings(slos=slos or SloSettings())
    return StatusEvidence(
        now=NOW,
        settings=settings,
        state=DeploymentState(status=DetectorStatus(**status), **state),
        recent=lately,
        slos=slo_rows(settings, "chat", lately, History(ever, ever)),
        **{"read_at": NOW} | changes,
    )


def one(**changes):
    return {"replicas": [pod(**changes)]}


def one_of_200(**changes):
    return {"replicas": among_200(pod(**changes))}


HEALTHY = {
    "all is well": {},
    "on 200 replicas": one_of_200(),
    "the traffic has shifted": {"findings": [finding("traffic_shift", "info")]},
    "a request waits briefly": one(waiting=3, longest_wait_s=0.5, queued_s=300),
    "one queue of 200 is a little long": one_of_200(waiting=9, longest_wait_s=4),
    "a long prefill behind a relay": one(tap_connected=None, stalled_s=6),
    "a record is on its way": one(spool_wait_s=2),
    "requests wait for a KV peer": one(deferred=9),
    "a prefill pod has only its counters": {
        "replicas": [pod(), pod("pod-1", role="prefill", source="scrape", tap_connected=None)]
    },
    "a standby is not in use": one(fallback=FallbackReport(pod="pod-0")),
    "a collector left, and another reports": {"left_at": NOW - 1},
    "short answers have no verify step": {
        "recent": served(9, 60) + served(50, accepted=[], output_tokens=1)
    },
    "no request is in an objective's batch": {
        "slos": SloSettings(
            time_per_output_token=(BatchedTimeObjective(threshold_s=0.02, batch=("257+",)),)
        )
    },
}
NO_DRAFTS = served(500, 60) + served(20, accepted=None, k=None)
FAILING = served(50) + served(50, outcome="server_error")
HUNG = Condition(engine_up=True, stalled_s=90, waiting=7)
NOT_HEALTHY = {
    "page": {
        "Version skew": [{"findings": [finding()]}, {"findings": [finding()], "trouble": "down"}],
        "Engine stalled": [
            one(stalled_s=240, waiting=1789, longest_wait_s=240),
            one_of_200(stalled_s=61),
            {"replicas": [], "recent": [], "polled": Polled(conditions={"pod-0": HUNG})},
        ],
        "Engine down": [one(engine_up=False, tap_connected=False, stalled_s=None)],
        "Relay down": [one(relay_up=False)],
        "SLO burning": [
            {"recent": FAILING},
            {"recent": served(100, first_token_s=9, duration_s=10)},
        ],
    },
    "blind": {
        "Blind": [
            one_of_200(ago_s=5.1),
            one_of_200(tap_connected=False),
            one_of_200(coverage_ratio=0.79),
            one_of_200(spool_wait_s=5.1),
            one_of_200(spool_failing=True),
            one_of_200(resending=True),
            one_of_200(engine_up=None),
            {"replicas": [], "left_at": NOW - 1},
            {"started_at": NOW - 0.5},
            {"read_at": NOW - 6},
            {"trouble": "a write to the store has just failed"},
            {"waiting_since": NOW - 61, "backlog": 5},
            {"unscored_ratio": 0.6, "alpha_at": NOW - 3600},
            {"recent": NO_DRAFTS},
            {"recent": windows(9, ts=NOW - 20) + windows(2, totals=None)},
            {"polled": Polled("Prometheus does not answer")},
            {"polled": Polled(stale=["pod-9"])},
        ]
    },
    "ticket": {
        "Version skew": [{"findings": [finding(acknowledged_at=NOW, acknowledged_by="ada")]}],
        "Draft misfit": [{"findings": [finding("draft_misfit", "ticket")]}],
        "Engine down": [one_of_200(engine_up=False, tap_connected=False)],
        "Relay down": [one_of_200(relay_up=False)],
        "Engine stalled": [one(stalled_s=6)],
        "Queue saturated": [
            one(waiting=40, longest_wait_s=3),
            one(waiting=40, longest_wait_s=None, queued_s=121),
            one_of_200(waiting=40, longest_wait_s=61),
        ],
        "On fallback": [
            one_of_200(fallback=FALLEN_BACK),
            one(fallback=FALLEN_BACK) | {"recent": NO_DRAFTS},
        ],
        "Fallback unusable": [one(fallback=FallbackReport(pod="pod-0", problem="it differs"))],
        "SLO missed": [
            {"recent": served(3) + served(3, outcome="server_error")},
            {"earlier": served(50, 3000, outcome="server_error")},
            {"recent": served(100, accepted=[0] * 30)},
        ],
        "SLO burning": [
            {"earlier": served(6000, 3000), "recent": served(5) + served(5, outcome="server_error")}
        ],
    },
    "idle": {
        "Idle": [{"recent": [], "earlier": served(100, 700)}, {"recent": served(100, 601)}],
        "Not watched": [{"recent": [], "replicas": [], "newest_ts": 1e9}],
    },
    "learning": {
        "Learning": [{"baseline": "learning"}, {"recent": [], "received_at": None}],
        "Not yet scored": [{"expected_alpha": None}, {"alpha_at": None}, {"alpha_at": NOW - 601}],
    },
    "partial": {
        "Partly watched": [
            {"replicas": []},
            {"replicas": among_200(ReplicaState("pod-0", NOW, None))},
            one(stalled_s=None),
            {"fleet_size": 2000},
            one_of_200(source="scrape", tap_connected=None),
            {"polled": Polled(conditions={"pod-9": Condition(engine_up=True, stalled_s=0)})},
            {"recent": served(3, accepted=[0] * 30)},
            one(source="scrape", tap_connected=None) | {"recent": windows(9)},
            {"recent": served(100, queue_wait_s=None), "earlier": served(100, 3000)},
            {"recent": served(5, accepted=None, k=None)},
        ]
    },
}


@pytest.mark.parametrize("changes", HEALTHY.values(), ids=HEALTHY)
def test_healthy_says_what_it_rests_on_and_how_old_that_is(changes):
    status = status_of(evidence(**changes))
    assert (status.status, status.label) == ("ok", "Healthy")
    parts = {part.part for part in status.rests_on}
    assert parts >= {"findings", "engines", "slos", "acceptance", "collectors", "delivery"}
    assert all(part.age_s is not None and part.evidence for part in status.rests_on)


@pytest.mark.parametrize(
    ("state", "label", "changes"),
    [
        (state, label, changes)
        for state, labels in NOT_HEALTHY.items()
        for label, cases in labels.items()
        for changes in cases
    ],
)
def test_one_fault_or_one_gap_in_the_evidence_ends_healthy(state, label, changes):
    status = status_of(evidence(**changes))
    assert (status.status, status.label) == (state, label), status.summary


def test_the_summary_names_the_one_bad_replica_and_ranks_count_as_one():
    ranks = [pod(f"pod-0/dp{rank}", stalled_s=240, waiting=1789) for rank in range(4)]
    summary = status_of(evidence(replicas=[*ranks, *among_200(None)[1:]])).summary
    for fact in ("240 s", "1,789 requests", "1 of 200 replicas (pod-0)"):
        assert fact in summary


def test_the_last_word_of_a_silent_collector_is_no_claim_about_its_engine():
    for changes in ({}, {"engine_up": False}):
        parts = status_of(evidence(**one(ago_s=30, **changes))).rests_on
        assert [part.state for part in parts if part.part == "engines"] == ["partial"]
        assert not {"tap", "coverage", "delivery"} & {part.part for part in parts}


def test_an_slo_is_not_met_on_old_requests_or_on_none():
    def states(**traffic):
        return {row.state for row in evidence(**traffic).slos}

    assert states() == {"met"}
    assert states(recent=[], earlier=served(100, 3000)) == {"no recent data"}
    assert states(recent=[]) == {"no data"}


@pytest.mark.parametrize(
    ("changes", "has_alphas", "has_unscored"),
    [
        ({}, True, True),
        ({"recent": NO_DRAFTS}, False, False),
        ({"recent": NO_DRAFTS + served(1, 0)}, True, True),
        ({"recent": served(100, 601)}, False, False),
        ({"alpha_at": NOW - 601}, False, True),
    ],
)
def test_the_alphas_end_without_recent_evidence(changes, has_alphas, has_unscored):
    seen = evidence(**changes)
    values = (seen.observed_alpha, seen.expected_alpha, seen.unscored_ratio)
    assert [value is not None for value in values] == [has_alphas, has_alphas, has_unscored]


def test_the_worst_come_first_and_the_retired_last():
    fleet = [
        replace(evidence(recent=[], replicas=[]), now=NOW + 86_400, read_at=NOW + 86_400),
        evidence(),
        evidence(baseline="learning"),
        evidence(**one(tap_connected=False)),
        evidence(recent=FAILING),
    ]
    labels = [each.status.label for each in worst_first(fleet)]
    assert labels == ["SLO burning", "Blind", "Learning", "Healthy", "Not watched"]


def test_a_hook_that_failed_is_named():
    status = status_of(evidence(**one(failed_hooks=("step_times",))))
    assert status.status == "partial"
    assert "step_times" in status.summary


def test_prefill_pods_alone_are_neither_blind_nor_healthy():
    status = status_of(evidence(recent=[], received_at=None, **one(role="prefill")))
    assert (status.status, status.label) == ("idle", "Prefill only")
    assert {part.state for part in status.rests_on} == {"idle", "ok"}


@pytest.mark.parametrize(
    ("fault", "label"),
    [({"engine_up": False}, "Engine down"), ({"stalled_s": 90}, "Engine stalled")],
)
def test_the_only_prefill_pod_among_200_pages_when_it_fails(fault, label):
    status = status_of(evidence(**one_of_200(role="prefill", **fault)))
    assert (status.status, status.label) == ("page", label)


@pytest.mark.parametrize(("held_s", "label"), [(30, "Healthy"), (400, "Requests deferred")])
def test_a_pod_whose_peer_never_answers_is_not_stalled_and_not_healthy(held_s, label):
    assert status_of(evidence(**one_of_200(deferred=3, held_s=held_s))).label == label
