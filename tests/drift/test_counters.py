"""Windows of counters, resampled from the replay recording, through the whole detector."""

import msgspec
import pytest

from benchmarks.counters import Fleet, Serving, one, steady, sticky
from specwatch.acceptance import Totals
from specwatch.drift.detector import Detector
from specwatch.drift.detectors.counters import CounterDetector
from specwatch.engines.sample import totals_of_counts
from specwatch.settings.drift import DriftSettings


class Watch:
    def __init__(self, replicas=8, learn=steady):
        self.fleet, self.detector = Fleet(replicas, seed=1), Detector("chat", DriftSettings())
        if learn:
            assert self.run(160 // replicas, learn) == []

    def run(self, rounds, serving, change=lambda record: record):
        """The verdict, severity, state and replicas of each finding, as it changed."""
        return [
            (finding.verdict, finding.severity, finding.state, finding.replicas)
            for record in self.fleet.windows(rounds, serving)
            for finding in self.detector.update(change(record))
        ]


def everywhere(**serving):
    return lambda number: Serving(**serving)


def with_fields(**fields):
    return lambda record: msgspec.structs.replace(record, **fields)


def test_a_dead_draft_pages_in_its_first_window_without_a_baseline_and_resolves():
    watch = Watch(learn=None)
    assert watch.run(1, one("dead")) == [("dead_draft", "page", "open", ("pod-0",))]
    assert watch.run(1, steady) == [("dead_draft", "page", "resolved", ("pod-0",))]


def test_a_dead_draft_pages_on_an_engine_that_counts_neither_steps_nor_requests():
    bare = with_fields(k=None, requests=None, totals=Totals(drafted=900, accepted=2))
    assert Watch(1, learn=None).run(1, steady, bare)[0][:2] == ("dead_draft", "page")


def test_one_long_request_that_accepts_nothing_is_no_dead_draft():
    odd = with_fields(requests=0, totals=totals_of_counts(500, 1500, 0, (0, 0, 0)))
    assert Watch(1, learn=None).run(10, steady, odd) == []


@pytest.mark.parametrize("learn", [steady, None])
def test_one_skewed_replica_is_named_in_a_ticket_even_while_learning(learn):
    watch = Watch(learn=learn)
    assert watch.run(15, one("strong")) == [("unexplained", "ticket", "open", ("pod-0",))]
    assert watch.run(15, steady) == [("unexplained", "ticket", "resolved", ("pod-0",))]


@pytest.mark.parametrize("replicas", [1, 2, 8])
def test_skew_of_the_whole_fleet_is_one_ticket_that_names_all(replicas):
    watch = Watch(replicas)
    news = watch.run(30, everywhere(arm="strong"))
    assert {each[:3] for each in news} == {("unexplained", "ticket", "open")}
    assert len(news[-1][3]) == replicas
    assert [each[2] for each in watch.run(30, steady)] == ["resolved"]


@pytest.mark.parametrize("replicas", [1, 8])
def test_a_shift_of_traffic_looks_the_same_and_so_never_pages_or_flaps(replicas):
    watch = Watch(replicas, learn=everywhere(workload="cpp"))
    news = watch.run(800 // replicas, everywhere(workload="prose"))
    assert {each[:3] for each in news} == {("unexplained", "ticket", "open")}


def test_a_new_target_is_named_and_still_only_a_ticket():
    watch = Watch(learn=None)
    watch.run(20, steady, with_fields(target="v1"))
    watch.run(10, everywhere(arm="strong"), with_fields(target="v2"))
    (finding,) = watch.detector.open_findings()
    assert (finding.severity, finding.identity_changes[0].after) == ("ticket", "v2")


@pytest.mark.parametrize("serving", [steady, sticky])
def test_healthy_replicas_open_nothing_even_under_sticky_routing(serving):
    assert Watch(learn=serving).run(200, serving) == []


def test_two_bad_windows_open_nothing_however_many_requests_they_hold():
    watch = Watch()
    assert watch.run(2, everywhere(arm="strong", requests=2000)) + watch.run(10, steady) == []


def test_a_smaller_k_under_load_is_no_fall():
    def only_first_position(record):
        steps, first = record.totals.steps, record.totals.position_accepted[0]
        return with_fields(totals=totals_of_counts(steps, steps, first, (first, 0, 0)))(record)

    assert Watch().run(60, steady, only_first_position) == []


def test_the_finding_of_a_replica_that_has_gone_resolves():
    watch = Watch()
    watch.run(1, one("dead"))
    news = watch.run(30, steady, lambda r: with_fields(replica=f"new-{r.replica}")(r))
    assert news == [("dead_draft", "page", "resolved", ("pod-0",))]


def test_it_says_how_far_its_baseline_is():
    watch = Watch(learn=None)
    watch.run(6, steady)
    status = watch.detector.status()
    assert (status.baseline, status.baseline_requests) == ("learning", 5 * 8 * 20)
    watch.run(10, steady)
    assert watch.detector.status().baseline == "provisional"


def test_restoring_a_snapshot_and_going_on_equals_going_on():
    fleet, kept, restored = Fleet(8, seed=2), *(CounterDetector(DriftSettings()) for _ in "ab")
    for record in [*fleet.windows(20, steady), *fleet.windows(10, one("strong"))]:
        restored.restore(restored.snapshot())
        assert kept.update(record) == restored.update(record)
    assert kept.signals() == restored.signals() != []
