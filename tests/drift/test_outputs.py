"""Loops and changed outputs: on the recorded targets, and in made-up traffic."""

from functools import cache
from random import Random

import msgspec
import pytest

from benchmarks.drift import cases
from benchmarks.drift.outputs import CASES, VERDICTS
from benchmarks.drift.runs import run
from benchmarks.drift.streams import START_TS
from specwatch.record import Record
from tests.support.drift import Watched

pytestmark = pytest.mark.slow
WORKLOADS = ("chat", "code", "search")
PODS = ("pod-0", "pod-1", "pod-2", "pod-3")
BASELINE = 600


@pytest.mark.parametrize("view", ["text", "tokens"])
@pytest.mark.parametrize("name", ["`looping`, new version", "`looping`, silent"])
def test_the_recorded_looping_target_pages_within_100_requests(name, view):
    result = run(CASES[name], view, seed=100)
    assert [finding.verdict for finding in result.findings] == ["degenerate_output"]
    assert result.paged_after <= 100
    assert "of outputs loop, where" in result.findings[0].summary


@pytest.mark.parametrize(("arm", "words"), [("terse", "stop sooner"), ("int4", "Like for like")])
def test_the_recorded_targets_with_other_outputs_open_one_ticket(arm, words):
    findings = run(CASES[f"`{arm}`, new version"], "text", seed=100).findings
    (ticket,) = [finding for finding in findings if finding.severity != "info"]
    assert (ticket.verdict, ticket.severity) == ("output_changed", "ticket")
    assert words in ticket.summary


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.harmless])
def test_recorded_traffic_that_looks_like_a_broken_target_is_none(name):
    result = run(CASES[name], "tokens", seed=100)
    assert result.paged_after is None
    assert result.opened_after.keys().isdisjoint(VERDICTS)


@pytest.mark.parametrize(
    ("name", "view"),
    [
        ("the same, and a harmless version", "text"),
        ("a harmless version and the batch job", "tokens"),
    ],
)
def test_new_prompts_that_look_familiar_and_come_with_a_version_change_no_outputs(name, view):
    (case,) = [case for case in cases.CASES if case.name == name]
    assert run(case, view, seed=101).opened_after.keys().isdisjoint(VERDICTS)


class Served(Watched):
    """Outputs have a median of `tokens`, and are cut off at `limit`."""

    def __init__(self, **settings):
        super().__init__(baseline_requests=BASELINE, **settings)
        self.random, self.sent = Random(0), 0

    def send(self, count, loops=0.0, tokens=80, limit=1000, alpha=0.7, **fields):
        """`loops` may be a function of the record's fields, and a field a tuple to choose from."""
        return self.feed(self.record(loops, tokens, limit, alpha, fields) for _ in range(count))

    def record(self, loops, tokens, limit, alpha, fields):
        draw = self.random
        own = {"target": "v1", "method": "eagle3", "workload": WORKLOADS, "replica": "pod-0"}
        own |= {"temperature": 0.7, "prompt_tokens": draw.randrange(300, 500)} | fields
        own = {name: draw.choice(v) if type(v) is tuple else v for name, v in own.items()}
        if draw.random() < (loops(own) if callable(loops) else loops):
            length, repetition, accepted = limit, 0.9, [0, 1, *[3] * (limit // 4)]
        else:
            length, repetition = min(limit, 1 + int(tokens * draw.lognormvariate(0, 0.6))), 0.05
            a = min(1, alpha * draw.gauss(1, 0.08))
            accepted = draw.choices(range(4), [1 - a, a - a**2, a**2 - a**3, a**3], k=30)
        own.setdefault("finish_reason", "length" if length == limit else "stop")
        self.sent += 1
        return Record(
            ts=START_TS + self.sent / 10,
            model="chat",
            request_id=f"request-{self.sent}",
            k=3,
            accepted=accepted,
            output_tokens=length,
            repetition=repetition,
            **own,
        )

    @property
    def serious(self):
        return [(f.verdict, f.state) for f in self.findings if f.severity != "info"]

    @property
    def baseline(self):
        return msgspec.json.decode(self.detector.export_baseline())["baseline"]

    def imported(self, without=None):
        export = msgspec.json.decode(self.detector.export_baseline())
        export["baseline"].pop(without, None)
        self.detector.import_baseline(msgspec.json.encode(export), START_TS + self.sent / 10)
        return self


def settled(**fields):
    served = Served()
    served.detector.restore(_after_learning(**fields))
    served.sent, served.random = BASELINE + 300, Random(1)
    return served


@cache
def _after_learning(**fields):
    return Served().send(BASELINE + 300, **fields).detector.snapshot()


def only(field, value, share=1.0):
    return lambda fields: share * (fields.get(field) == value)


PAGE, TICKET = [("degenerate_output", "open")], [("output_changed", "open")]


def test_a_quarter_of_outputs_looping_pages_and_recovers():
    served = settled().send(250, loops=0.25)
    (page,) = served.pages
    assert (page.verdict, page.grounds) == ("degenerate_output", ("breadth",))
    assert len(page.example_requests) == 3
    assert served.send(300, loops=0.25).serious == PAGE
    assert [page.ending for page in served.send(300).pages] == ["recovered"]


def test_the_healthy_request_that_clears_a_draft_of_being_dead_counts_against_loops_too():
    served = settled().send(1, loops=1).send(1, alpha=0).send(1)
    (group,) = served.detector._requests.state.fleet.groups.values()
    assert "dead" not in group.whole.runs
    assert len(group.whole.runs["degenerate"].rows) == 3


def test_a_share_that_the_baseline_had_too_is_nothing():
    assert settled(loops=0.15).send(600, loops=0.2).findings == []


def test_one_looping_replica_is_named_alone():
    served = settled(replica=PODS).send(400, only("replica", "pod-2", 0.6), replica=PODS)
    assert [page.replicas for page in served.pages] == [("pod-2",)]


def test_loops_that_come_with_another_method_page():
    assert settled().send(200, loops=0.4, method="mtp").serious == PAGE


def test_a_canary_that_loops_on_one_workload_pages_beside_the_old_version():
    served = settled().send(
        600, lambda f: 0.7 * (f["target"] == "v2" and f["workload"] == "code"), target=("v1", "v2")
    )
    assert [(p.verdict, p.grounds) for p in served.pages] == [("degenerate_output", ("contrast",))]


@pytest.mark.parametrize(
    ("fields", "grounds"),
    [({"loops": 0.3, "target": "v2"}, ("step",)), ({"loops": 0.95}, ())],
    ids=["a share, with a version", "nearly all, in silence"],
)
def test_one_kind_of_traffic_pages(fields, grounds):
    (page,) = settled(workload="chat").send(200, workload="chat", **fields).pages
    assert (page.verdict, page.grounds) == ("degenerate_output", grounds)


def test_one_kind_of_traffic_that_loops_a_little_in_silence_asks_for_probes():
    served = settled(workload="chat").send(400, loops=0.25, workload="chat")
    assert served.serious == [("unexplained", "open")]
    assert served.detector.probes_wanted()


def test_a_workload_that_loops_does_not_page_even_once_it_is_all_the_traffic():
    served = settled().send(2000, loops=1, workload="code")
    assert served.serious == [("unexplained", "open")]


def test_a_load_test_that_says_ignore_eos_is_nothing():
    served = settled().send(400, loops=1, ignore_eos=True, target="v2")
    assert {"degenerate_output", "output_changed", "unexplained"}.isdisjoint(served.verdicts)


def test_a_higher_limit_that_lets_cut_outputs_run_into_loops_is_no_page():
    served = settled(limit=64)
    for _ in range(150):
        served.send(3, target="v2")
        late = served.record(1, 80, 1000, 0.7, {"target": "v2"})
        served.feed([msgspec.structs.replace(late, accepted=[1] * 60 + late.accepted)])
    assert {"degenerate_output", "output_changed"}.isdisjoint(served.verdicts)


def test_a_gross_fault_pages_without_a_baseline_and_is_not_learned():
    served = Served().send(BASELINE + 200, loops=0.8)
    assert served.serious == PAGE
    assert served.detector.status().baseline == "learning"
    assert served.send(BASELINE + 200).baseline["looping"] == 0


def test_one_client_that_asks_for_loops_does_not_page_without_a_baseline():
    clients = ("chanter", "chanter", "a", "b")
    served = Served().send(2 * BASELINE, only("client", "chanter"), client=clients)
    assert served.pages == []
    assert served.baseline["looping"] < 0.02


def test_loops_that_begin_while_the_baseline_is_made_are_not_learned_and_page():
    served = Served().send(BASELINE // 2).send(BASELINE + 200, loops=0.25)
    assert served.baseline["looping"] < 0.02
    assert served.serious == PAGE


def test_a_provisional_baseline_learns_no_loops_of_one_workload():
    served = Served(live=True).send(BASELINE).send(1500, only("workload", "code", 0.5))
    assert served.baseline["requests"] > BASELINE
    assert served.baseline["looping"] < 0.02


def test_a_baseline_that_knows_no_outputs_pages_gross_faults_and_then_learns_them():
    assert settled().imported(without="outputs").send(100, loops=0.9).serious == PAGE
    served = settled().imported(without="outputs").send(900)
    assert served.send(250, loops=0.25).serious == PAGE


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tokens": 40}, "stop sooner"),
        ({"tokens": 160}, "stop later"),
        ({"tokens": 40, "limit": 50}, "stop sooner"),
        ({"finish_reason": "tool_calls"}, "end in a tool call"),
    ],
)
def test_outputs_that_move_with_a_version_are_a_ticket_until_it_is_rolled_back(fields, words):
    served = settled().send(800, target="v2", **fields)
    assert served.serious == TICKET
    (ticket,) = [f for f in served.send(50).findings if f.verdict == "output_changed"]
    assert words in ticket.summary
    assert ticket.ending == "rolled_back"


@pytest.mark.parametrize(("before", "after"), [(1000, 50), (50, 1000)])
def test_another_max_tokens_with_a_version_is_no_change_of_outputs(before, after):
    assert settled(limit=before).send(600, limit=after, target="v2").serious == []


def test_outputs_that_moved_before_the_version_or_in_one_workload_are_not_its_doing():
    assert settled().send(1000, tokens=40).send(600, tokens=40, target="v2").serious == []
    served = settled()
    for _ in range(200):
        served.send(2, target="v2", workload=("chat", "search"))
        served.send(1, target="v2", workload="code", tokens=20)
    assert served.serious == []


def test_short_outputs_that_finish_first_after_a_restart_are_no_change():
    served = settled().send(250, tokens=40, target="v2", batch=128)
    assert served.send(400, target="v2", batch=128).serious == []


@pytest.mark.parametrize(
    ("first", "then", "verdict"),
    [
        ({"tokens": 40}, {"tokens": 40, "alpha": 0.5}, "version_skew"),
        ({"tokens": 40, "alpha": 0.5}, {"tokens": 40, "alpha": 0.5}, "version_skew"),
        ({"tokens": 40}, {"tokens": 40, "loops": 0.5}, "degenerate_output"),
        ({"alpha": 0.5}, {"alpha": 0.5, "loops": 0.5}, "degenerate_output"),
    ],
)
def test_one_bad_version_is_one_finding(first, then, verdict):
    served = settled().send(250, target="v2", **first).send(250, target="v2", **then)
    assert served.serious == [(verdict, "open")]


def test_a_rise_of_acceptance_is_not_told_as_good_news():
    (ticket,) = [f for f in settled().send(600, alpha=0.85).findings if f.severity == "ticket"]
    assert "read a few answers" in ticket.summary


def test_a_snapshot_in_the_middle_of_loops_and_a_trial_goes_on_alike():
    steady, restarted = (settled().send(60, 0.2, tokens=40, target="v2") for _ in range(2))
    restarted.detector.restore(restarted.detector.snapshot())
    for served in (steady, restarted):
        served.send(300, 0.3, tokens=40, target="v2")
    assert steady.pages
    assert restarted.findings == steady.findings


@pytest.mark.parametrize("alpha", [0.3, 0.0], ids=["worse", "dead"])
def test_a_replica_pinned_to_one_application_does_not_page_just_after_an_import(alpha):
    served = settled().imported().send(1, workload="code")
    for _ in range(100):
        served.send(1, alpha=alpha, workload="code", replica="pinned").send(4, alpha=0.72)
    assert served.pages == []


@pytest.mark.parametrize("alpha", [0.5, 0.0], ids=["worse", "dead"])
def test_a_bad_replica_under_one_kind_of_traffic_pages_just_after_an_import(alpha):
    served = settled(workload="chat").imported()
    for _ in range(60):
        served.send(1, alpha=alpha, workload="chat", replica="bad").send(3, workload="chat")
    assert [page.replicas for page in served.pages] == [("bad",)]


def test_a_pause_in_the_traffic_does_not_water_down_what_a_fall_costs():
    def cost(pause_s):
        served = settled().send(120, alpha=0.5)
        served.sent += 10 * pause_s
        return served.send(300, alpha=0.5).pages[0].tokens_lost_per_s

    assert cost(pause_s=60) == pytest.approx(cost(pause_s=0), rel=0.05)


def test_a_better_version_that_came_and_went_hides_no_later_fall():
    served = settled().send(300, alpha=0.85, target="v2").send(300).send(100, alpha=0.5)
    assert [page.verdict for page in served.pages] == ["acceptance_drop"]
