"""What a page rests on, and what is only a misfit, in made-up traffic."""

from random import Random

import pytest

from benchmarks.drift.streams import START_TS
from specwatch.record import Record
from tests.support.drift import Watched

pytestmark = pytest.mark.slow


class MadeUp(Watched):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.random, self.sent = Random(0), 0

    def send(self, count, alpha=0.7, k=3, **fields):
        """`alpha` may be a function of the record's fields, and a field a list to choose from."""
        for _ in range(count):
            usual = {"target": "v1", "draft": "d1", "method": "eagle3", "workload": "agent"}
            own = usual | {"replica": "pod-0", "prompt_tokens": self.random.randrange(300, 500)}
            own |= {n: self.random.choice(v) if type(v) is list else v for n, v in fields.items()}
            chance = (alpha(own) if callable(alpha) else alpha) * self.random.gauss(1, 0.08)
            draws = ([self.random.random() < chance for _ in range(k)] for _ in range(40))
            accepted = [[*draw, False].index(False) for draw in draws]
            ts, self.sent = START_TS + self.sent / 10, self.sent + 1
            self.feed([Record(ts=ts, model="chat", k=k, accepted=accepted, **own)])
        return self


ADAPTERS = [f"lora-{number}" for number in range(10)]
PODS = [f"pod-{number}" for number in range(4)]
WORKLOADS = ["chat", "code", "search"]


def only(field, value, alpha):
    return lambda fields: alpha if fields.get(field) == value else 0.7


def test_one_kind_of_traffic_that_falls_in_silence_is_a_misfit_that_wants_probes():
    watched = MadeUp().send(2300, replica=PODS).send(500, 0.55, replica=PODS)
    assert (watched.pages, len(watched.misfits)) == ([], 1)
    assert "workload agent" in watched.misfits[0].summary
    assert [wanted.id for wanted in watched.detector.probes_wanted()] == [watched.misfits[0].id]


def test_one_kind_of_traffic_pages_on_a_step_at_a_new_version():
    (page,) = MadeUp().send(2300).send(100, 0.6, draft="d2").pages
    assert (page.verdict, page.grounds) == ("version_skew", ("step",))


def test_one_kind_of_traffic_pages_on_a_canary_beside_the_old_version():
    watched = MadeUp().send(2300)
    watched.send(600, only("draft", "d2", 0.6), draft=["d1"] * 9 + ["d2"], replica=None)
    assert [(page.verdict, page.state) for page in watched.pages] == [("version_skew", "open")]


def test_one_kind_of_traffic_pages_on_a_replica_beside_its_peers():
    watched = MadeUp().send(2300, replica=PODS)
    (page,) = watched.send(600, only("replica", "pod-2", 0.55), replica=PODS).pages
    assert (page.grounds, page.replicas) == (("contrast",), ("pod-2",))


def test_a_fall_well_after_a_new_version_is_no_step():
    watched = MadeUp().send(2300).send(300, draft="d2").send(400, 0.55, draft="d2")
    assert (watched.pages, len(watched.misfits)) == ([], 1)


def test_a_new_version_is_not_blamed_for_a_misfit_that_was_there_but_can_add_to_it():
    watched = MadeUp().send(2300).send(800, 0.58).send(800, 0.58, draft="d2")
    assert watched.pages == []
    assert [page.verdict for page in watched.send(200, 0.4, draft="d3").pages] == ["version_skew"]


def test_a_new_version_that_comes_with_other_prompts_is_no_step():
    watched = MadeUp().send(2300, prompt_tokens=list(range(100, 200)))
    assert watched.send(500, 0.4, draft="d2").pages == []


def test_traffic_that_was_only_there_before_the_fall_is_no_breadth():
    for healthy in range(2200, 2300, 20):
        watched = MadeUp().send(healthy, workload=WORKLOADS)
        assert watched.send(200, 0.5, workload="chat").pages == []


def test_a_retrained_adapter_is_a_misfit_until_it_is_well_again():
    watched = MadeUp().send(2300, adapter=ADAPTERS)
    (misfit,) = watched.send(1000, only("adapter", "lora-3", 0.35), adapter=ADAPTERS).misfits
    assert "adapter lora-3" in misfit.summary
    assert misfit.traffic_share == pytest.approx(0.1, abs=0.03)
    assert watched.send(1500, adapter=ADAPTERS).misfits[0].ending == "recovered"
    assert watched.pages == []


def test_a_new_adapter_that_fits_badly_is_a_misfit_and_is_never_learned():
    watched = MadeUp().send(2300, adapter=ADAPTERS)
    watched.send(3000, only("adapter", "new", 0.25), adapter=[*ADAPTERS, "new", "new"])
    (misfit,) = watched.misfits
    assert (misfit.state, misfit.like_for_like) == ("open", None)
    assert "adapter new" in misfit.summary
    assert not [s for s in watched.detector.describe_baseline().segments if "new" in s.segment]
    ended = watched.send(1200, adapter=ADAPTERS).misfits[0]
    assert ended.ending == "gone"
    assert ended.summary.endswith("It ended because that traffic stopped.")


def test_structured_output_that_fits_badly_is_named():
    watched = MadeUp().send(2300, workload=WORKLOADS)
    watched.send(600, only("structured", True, 0.3), workload=WORKLOADS, structured=[True, False])
    assert "structured output" in watched.misfits[0].summary
    assert watched.pages == []


def test_a_misfit_does_not_hide_a_later_skew_of_the_rest():
    workloads = [*WORKLOADS, "rag"]
    watched = MadeUp().send(2300, workload=workloads)
    watched.send(800, only("workload", "rag", 0.2), workload=workloads)
    watched.send(200, lambda f: 0.15 if f["workload"] == "rag" else 0.6, workload=workloads)
    assert [(f.verdict, f.state) for f in watched.misfits + watched.pages] == [
        ("draft_misfit", "open"),
        ("acceptance_drop", "open"),
    ]


@pytest.mark.parametrize("requests_before", [100, 2300])
def test_sixteen_hopeless_requests_in_a_row_do_not_page(requests_before):
    watched = MadeUp().send(requests_before, workload=WORKLOADS).send(16, 0, workload=WORKLOADS)
    assert watched.send(200, workload=WORKLOADS).pages == []


@pytest.mark.parametrize("k", [1, 3, 15])
@pytest.mark.parametrize("requests_before", [0, 2300])
def test_a_length_of_1_05_is_dead_at_any_k_and_is_never_a_baseline(k, requests_before):
    watched = MadeUp().send(requests_before, k=k).send(2300, 0.048, k=k)
    assert [(page.verdict, page.state) for page in watched.pages] == [("dead_draft", "open")]
    alpha = watched.detector.describe_baseline().alpha
    assert alpha > 0.6 if requests_before else alpha is None


def test_one_workload_of_several_that_the_draft_fails_at_is_no_dead_draft():
    watched = MadeUp().send(2300, workload=WORKLOADS).send(600, 0.03, workload="search")
    assert (watched.pages, len(watched.misfits)) == ([], 1)


@pytest.mark.parametrize("fault", [{"alpha": 0}, {"alpha": 2, "repetition": 0.99}])
def test_gross_faults_follow_the_budget_and_end_soon_after_a_rollback(fault):
    def watched_at(budget):
        watched = MadeUp(false_pages_per_month=budget, min_length_change=0.9).send(2100)
        return watched.send(100, target="v2", **fault)

    loose, strict = watched_at(1000), watched_at(0.001)
    assert loose.pages[0].opened_at < strict.pages[0].opened_at
    assert strict.send(15).pages[0].ending == "rolled_back"


def test_ngrams_new_way_of_counting_is_another_method():
    watched = MadeUp().send(2300, method="ngram", engine_version="0.31.0")
    watched.send(300, 0.15, method="ngram", engine_version="0.35.0")
    assert watched.verdicts == ["baseline_outdated"]


def test_tokens_that_were_never_verified_are_no_rejections():
    watched = MadeUp().send(2300, workload=WORKLOADS)
    for row in range(600):
        accepted = [int(watched.random.random() < 0.7) for _ in range(40)]
        record = Record(
            ts=START_TS + 300 + row / 10, model="chat", replica="pod-0", k=3, accepted=accepted,
            verified=[1] * 40, workload=WORKLOADS[row % 3], prompt_tokens=400,
        )  # fmt: skip
        watched.feed([record])
    assert watched.findings == []
    assert watched.detector.status().observed_alpha == pytest.approx(0.7, abs=0.02)


def test_a_trickle_of_like_requests_does_not_keep_a_misfit_open():
    def fits_short_contexts(fields):
        return 0.2 if fields["prompt_tokens"] > 8000 else 0.7

    watched = MadeUp().send(2100).send(300, fits_short_contexts, prompt_tokens=[400, 9000])
    assert "a context of 9,000 tokens" in watched.misfits[0].summary
    watched.send(1500, fits_short_contexts, prompt_tokens=[400] * 400 + [9000])
    assert [misfit.ending for misfit in watched.misfits] == ["gone"]


def test_a_replica_that_fell_within_a_misfit_recovers_to_the_misfits_level():
    watched = MadeUp().send(2100, replica=PODS).send(1200, 0.63, replica=PODS)
    watched.send(600, lambda f: 0.3 if f["replica"] == "pod-1" else 0.63, replica=PODS)
    assert [(page.replicas, page.state) for page in watched.pages] == [(("pod-1",), "open")]
    assert watched.send(1500, 0.63, replica=PODS).pages[0].ending == "recovered"


def test_a_chance_dip_of_the_rest_does_not_make_breadth_of_one_hard_fall():
    watched = MadeUp().send(2300, workload=WORKLOADS)
    watched.random = Random(4)  # the other two are then low by 2.7 standard errors for a while
    watched.send(600, only("workload", "code", 0.4), workload=WORKLOADS)
    assert (watched.pages, len(watched.misfits)) == ([], 1)
