"""The fallback's decisions, second by second, without a server."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from specwatch.finding import Finding
from specwatch.ingest import FallbackReport
from specwatch.monitor.fallback.evidence import AcceptanceBlock, AcceptanceTracker, RecentAcceptance
from specwatch.monitor.fallback.machine import FORGET_AFTER_S, MAX_SILENT_PODS, decide, wants_probes
from specwatch.monitor.fallback.policy import ObservedPod, Speeds, speeds_of
from specwatch.monitor.fallback.state import FallbackState
from specwatch.monitor.payoff.estimate import Payoff
from specwatch.record import Probe, Record
from specwatch.settings.fallback import FallbackSettings

AFTER_S, HOLD_S, INTERVAL_S = 3, 20, 5


class Fleet:
    """Pods `a`, `b`, ... whose collectors obey at once, or after `restart_s`."""

    def __init__(self, names="a", restart_s=None, **settings):
        timing = {"after_s": AFTER_S, "hold_s": HOLD_S, "interval_s": INTERVAL_S}
        self.settings = FallbackSettings(**{"dry_run": False} | timing | settings)
        method = "ngram" if restart_s else None
        self.pods = {
            n: ObservedPod(report=FallbackReport(pod=n, restarts_with=method, ready=True))
            for n in names
        }
        self.state, self.speeds, self.now, self.log = FallbackState(), Speeds(), 1000.0, []
        self._restart_s, self._up_at = restart_s or 0, {}

    def run(self, seconds):
        """Return what was logged meanwhile. The state passes through its stored form."""
        start = len(self.log)
        for _ in range(seconds):
            self.now += 1
            state, decisions = decide(self.state, self.pods, self.speeds, self.settings, self.now)
            self.state = msgspec.json.decode(msgspec.json.encode(state), type=FallbackState)
            self.log += decisions
            self._obey()
        return [f"{action} {pod}" for action, pod, _ in self.log[start:]]

    def _obey(self):
        for name, pod in self.pods.items():
            if (side := self.state.places[name].side) != pod.report.side:
                self._up_at[name] = self.now + self._restart_s
                self.reports(name, side=side, ready=pod.report.ready and not self._restart_s)
            if self._restart_s and self._up_at.get(name) == self.now:
                self.reports(name, ready=True)

    def reports(self, name, **fields):
        self.pods[name] = replace(self.pods[name], report=replace(self.pods[name].report, **fields))

    def serves(self, names, length, requests=25):
        for name in names:
            block = self._span(length, requests=requests)
            self._shows(name, blocks=(*self.pods[name].evidence.blocks, block))

    def probes(self, name, length=2.5, **fields):
        self._shows(name, probes=self._span(length, **fields))

    def finding(self, name, verdict="version_skew"):
        times = {"opened_at": self.now, "change_at": self.now}
        about = {"id": "f1", "deployment": "chat", "replicas": (name,), "verdict": verdict}
        finding = Finding(**about, **times, severity="page", state="open")
        self.pods[name] = replace(self.pods[name], findings=(finding,))

    def _shows(self, name, **fields):
        pod = self.pods[name]
        self.pods[name] = replace(pod, evidence=replace(pod.evidence, **fields))

    def _span(self, length, **fields):
        return AcceptanceBlock(
            started_at=self.now, steps=1000, accepted=round(1000 * (length - 1)), **fields
        )

    @property
    def reason(self):
        return self.log[-1].reason

    def fallen(self):
        self.serves(self.pods, 1.0)
        while any(place.side == "primary" for place in self.state.places.values()) or not self.log:
            self.run(1)
        return self


def test_by_default_it_only_says_once_what_it_would_do():
    fleet = Fleet(dry_run=FallbackSettings().dry_run)
    fleet.serves("a", 1.0)
    assert fleet.run(100) == ["would_fall_back a"]
    assert fleet.state.places["a"].side == "primary"
    fleet.serves("a", 2.4)
    assert fleet.run(100) == ["trouble_over a"]


def test_only_the_pod_under_the_threshold_falls_back_and_only_if_that_lasts():
    fleet = Fleet("ab")
    for length in (1.1, 2.4, 1.1, 2.4):
        fleet.serves("b", length)
        assert fleet.run(AFTER_S) == []
    fleet.serves("b", 1.1)
    assert fleet.run(AFTER_S + 1) == ["fall_back b"]
    assert fleet.reason.startswith(
        "acceptance length is 1.10, under 1.2; the draft's payoff is not"
    )


def test_pods_switch_no_faster_than_the_rate_limit():
    fleet = Fleet("abc")
    fleet.serves("abc", 1.0)
    assert fleet.run(AFTER_S + INTERVAL_S) == ["fall_back a"]
    assert [fleet.run(INTERVAL_S) for _ in range(2)] == [["fall_back b"], ["fall_back c"]]


@pytest.mark.parametrize(
    ("length", "fallback_speedup", "action", "why"),
    [
        (1.9, None, "stay", "at 1.36x of plain decoding and the fallback is taken to run at 1.00x"),
        (1.3, 0.9, "stay", "at 0.93x of plain decoding and the fallback runs at 0.90x"),
        (1.3, 1.0, "fall_back", "at 0.93x of plain decoding and the fallback runs at 1.00x"),
        (1.9, 1.6, "fall_back", "at 1.36x of plain decoding and the fallback runs at 1.60x"),
    ],
)
def test_measured_payoff_decides_and_the_reason_says_why(length, fallback_speedup, action, why):
    fleet = Fleet()
    fleet.speeds = Speeds(break_even_length=1.4, fallback_speedup=fallback_speedup)
    fleet.finding("a")
    fleet.serves("a", length)
    assert fleet.run(10) == [f"{action} a"]
    assert fleet.reason.startswith("version_skew f1 is open") and fleet.reason.endswith(why)


def test_without_a_curve_a_skewed_draft_stays_until_it_is_under_the_threshold():
    fleet = Fleet()
    fleet.finding("a")
    fleet.serves("a", 2.2)
    assert fleet.run(100) == ["stay a"]
    assert "may still pay" in fleet.reason
    fleet.serves("a", 1.1)
    assert fleet.run(10) == ["fall_back a"]


def test_a_replica_that_has_stopped_drafting_is_not_restarted_for_it():
    fleet = Fleet(restart_s=5)
    fleet.finding("a", "speculation_off")
    assert fleet.run(100) == []


def test_a_gap_in_the_measurements_does_not_undo_the_verdict_of_payoff():
    fleet = Fleet()
    fleet.speeds = Speeds(break_even_length=1.4)
    fleet.finding("a")
    assert fleet.run(10) == []  # its own acceptance is not known yet
    fleet.serves("a", 1.9)
    assert fleet.run(10) == ["stay a"]
    fleet.speeds = Speeds()
    assert fleet.run(100) == []


def test_one_bad_block_does_not_outweigh_a_draft_that_still_pays():
    fleet = Fleet()
    fleet.speeds = Speeds(break_even_length=1.4)
    fleet.finding("a")
    for length in (1.6, 1.6, 1.6, 1.25, 1.6):
        fleet.serves("a", length)
        fleet.run(5)
    assert [decision.action for decision in fleet.log] == ["stay"]


def test_speed_is_no_reason_to_keep_degenerate_output():
    fleet = Fleet()
    fleet.speeds = Speeds(break_even_length=1.4)
    fleet.finding("a", "degenerate_output")
    fleet.serves("a", 4.0)
    assert fleet.run(10) == ["fall_back a"]


def test_a_fallback_that_proves_slower_is_left_and_not_tried_again():
    fleet = Fleet()
    fleet.speeds = Speeds(break_even_length=1.1)
    fleet.fallen().speeds = Speeds(fallback_speedup=0.8)
    assert fleet.run(HOLD_S) == ["return a"]
    fleet.speeds = Speeds(break_even_length=1.1)  # its measurement has left the window
    fleet.serves("a", 1.0)
    assert fleet.run(100) == ["stay a"]


def test_the_way_back_needs_the_hold_and_probes_that_pass_since_the_switch():
    fleet = Fleet()
    fleet.probes("a")
    fleet.fallen()
    assert not wants_probes(fleet.state.places["a"], False, fleet.now)
    assert fleet.run(10 * HOLD_S) == []  # no finding is open, but nothing says that it is well
    assert wants_probes(fleet.state.places["a"], False, fleet.now)
    for failing in ({"troubled": True}, {"length": 1.21}):
        fleet.probes("a", **failing)
        assert fleet.run(10) == []
    fleet.probes("a")
    assert fleet.run(100) == ["return a"]


def test_each_relapse_doubles_the_stay():
    fleet, stays = Fleet(), []
    for _ in range(3):
        fell_at = fleet.fallen().now
        fleet.probes("a")
        while not fleet.run(1):
            pass
        stays.append(fleet.now - fell_at)
    assert stays == [HOLD_S, 2 * HOLD_S, 4 * HOLD_S]


def test_a_finding_that_stayed_open_without_traffic_gets_requests_to_close_it():
    fleet = Fleet()
    fleet.finding("a", "degenerate_output")
    assert fleet.run(10) == ["fall_back a"]
    fleet.probes("a")
    assert fleet.run(1000) == ["return a"]
    fleet.serves("a", 1.9, requests=399)
    assert fleet.run(10) == []
    fleet.serves("a", 1.9, requests=1)
    assert fleet.run(10) == ["fall_back a"]


@pytest.mark.parametrize("override", ["auto", "fallback"])
def test_nothing_goes_to_a_standby_that_is_not_verified(override):
    fleet = Fleet()
    fleet.state.override = override
    fleet.serves("a", 1.0)
    fleet.reports("a", ready=False)
    assert fleet.run(10) == []
    fleet.reports("a", problem="the standby repeats one phrase")
    assert fleet.run(10) == ["stay a"]
    assert fleet.reason.endswith("but the standby repeats one phrase")
    fleet.reports("a", ready=True, problem=None)
    assert fleet.run(1) == ["fall_back a"]


def test_a_standby_that_dies_is_left_by_all_at_once_and_not_trusted_for_a_while():
    fleet = Fleet("ab").fallen()
    for name in "ab":
        fleet.reports(name, side="primary", ready=False, problem="the standby does not answer")
    assert fleet.run(1) == ["return a", "return b"]
    for name in "ab":
        fleet.reports(name, ready=True, problem=None)
    fleet.serves("ab", 1.0)
    assert fleet.run(HOLD_S - 1) == ["stay a", "stay b"]
    assert fleet.run(1) == ["fall_back a"]


def test_an_overloaded_standby_is_relieved_one_pod_at_a_time():
    fleet = Fleet("abc").fallen()
    for name in "abc":
        fleet.reports(name, overloaded=True)
    assert fleet.run(INTERVAL_S) == ["return a"]
    for name in "abc":
        fleet.reports(name, overloaded=False)
    assert fleet.run(2 * INTERVAL_S) == []


def test_an_override_acts_in_a_dry_run_and_without_waiting():
    fleet = Fleet("abc", dry_run=True)
    fleet.state.override, fleet.state.pod_overrides = "fallback", {"c": "auto"}
    assert fleet.run(1) == ["fall_back a", "fall_back b"]
    fleet.probes("a")
    assert fleet.run(100) == []
    fleet.state.override = "auto"
    assert fleet.run(100) == ["return a", "return b"]


def test_an_override_keeps_a_pod_on_its_draft():
    fleet = Fleet().fallen()
    fleet.state.override = "primary"
    assert fleet.run(1) == ["return a"]
    fleet.serves("a", 1.0)
    assert fleet.run(100) == ["stay a"]


def test_a_silent_pod_keeps_its_order_for_a_while_and_is_then_forgotten():
    fleet = Fleet().fallen()
    fleet.pods.clear()
    assert fleet.run(int(FORGET_AFTER_S)) == []
    assert fleet.state.places["a"].side == "fallback"
    fleet.run(2)
    assert fleet.state.places == {}


def test_a_flood_of_pod_names_is_remembered_within_a_bound():
    fleet = Fleet([f"pod-{n}" for n in range(2 * MAX_SILENT_PODS)])
    fleet.run(1)
    fleet.pods.clear()
    fleet.run(1)
    assert len(fleet.state.places) == MAX_SILENT_PODS


def test_a_monitor_that_lost_its_store_leaves_pods_where_they_are():
    fleet = Fleet().fallen()
    fleet.state = FallbackState()
    assert fleet.run(100) == []
    assert fleet.state.places["a"].side == "fallback"


def test_an_engine_restarts_only_once_the_one_before_is_back_even_if_its_collector_is_silent():
    fleet = Fleet("ab", restart_s=1000)
    fleet.serves("ab", 1.0)
    assert fleet.run(50) == ["fall_back a"]
    silent = fleet.pods.pop("a")
    assert fleet.run(50) == []
    fleet.pods["a"] = silent
    fleet.reports("a", ready=True)
    assert fleet.run(1) == ["fall_back b"]


def test_a_fallback_engine_that_fails_stops_the_others_from_restarting():
    fleet = Fleet("ab", restart_s=8)
    fleet.serves("ab", 1.0)
    assert fleet.run(AFTER_S + 2) == ["fall_back a"]
    fleet.reports("a", problem="ngram repeats one phrase")
    assert fleet.run(1) == ["return a", "stay b"]
    fleet.reports("a", problem=None)
    assert fleet.run(HOLD_S - 1) == []


def test_restarted_engines_return_through_one_trial_at_a_time():
    fleet = Fleet("ab", restart_s=2).fallen()
    assert fleet.run(100) == ["return a"]
    assert wants_probes(fleet.state.places["a"], True, fleet.now)
    fleet.probes("a", method="ngram")  # a late round of the engine before says nothing
    assert fleet.run(10) == []
    fleet.probes("a", 1.1, troubled=True)
    assert fleet.run(HOLD_S) == ["fall_back a"]
    assert fleet.run(100) == ["return b"]
    fleet.probes("b")
    assert fleet.run(100) == ["trouble_over b", "return a"]


def test_an_engine_that_a_person_started_anew_is_tried_and_not_restarted():
    fleet = Fleet(restart_s=2).fallen()
    fleet.run(5)
    fleet.reports("a", side="primary")
    assert fleet.run(100) == ["return a"]
    assert fleet.state.places["a"].on_trial


EVENTS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from(["dead", "well", "pass", "fail", "auto", "primary", "fallback"]),
    st.integers(1, 15),
)


@pytest.mark.slow
@given(st.lists(EVENTS, max_size=25))
def test_whatever_happens_two_engines_are_never_restarting_together(events):
    fleet = Fleet("abc", restart_s=7)
    for name, event, seconds in events:
        if event in ("dead", "well"):
            fleet.serves("abc", 1.0 if event == "dead" else 2.4)
        elif event in ("pass", "fail"):
            fleet.probes(name, troubled=event == "fail")
        else:
            fleet.state.override = event
        for _ in range(seconds):
            fleet.run(1)
            assert sum(not pod.report.ready for pod in fleet.pods.values()) <= 1


def test_the_fallback_is_compared_at_the_batch_size_of_the_draft():
    estimates = {
        ("chat", "eagle3", "1"): Payoff(requests=30, break_even_length=1.1),
        ("chat", "eagle3", "9-16"): Payoff(requests=900, break_even_length=1.5),
        ("chat", "ngram", "1"): Payoff(requests=5000, speedup=1.3, break_even_length=1.02),
        ("chat", "ngram", "9-16"): Payoff(requests=40, speedup=0.9, break_even_length=1.3),
        ("chat-standby", "ngram", "9-16"): Payoff(requests=40, speedup=1.1),
        ("other", "eagle3", "1"): Payoff(requests=9000, break_even_length=3),
    }
    assert speeds_of("chat", "ngram", estimates) == Speeds(
        break_even_length=1.5, fallback_speedup=0.9
    )
    assert speeds_of("chat", "none", estimates).fallback_speedup == 1
    assert speeds_of("chat", None, estimates).fallback_speedup == 1.1
    assert speeds_of("new", None, estimates) == Speeds()


def test_evidence_is_of_whole_blocks_and_whole_rounds_only():
    pod = AcceptanceTracker()

    def add(count, accepted, size=None):
        probe = size and Probe(prompt="p", round=f"of {size}", round_size=size)
        for _ in range(count):
            record = Record(ts=1, model="chat", k=3, accepted=[accepted] * 20, probe=probe)
            pod.add(record, lambda replica: False)

    add(24, 0)
    add(3, 0, size=3)
    add(31, 2, size=32)
    assert pod.evidence == RecentAcceptance()
    add(1, 0)
    add(1, 2, size=32)
    assert (pod.evidence.length, pod.evidence.probes.length) == (1, 3)
