"""A target cannot hide a fall by answering briefly, and clients that ask for less page nobody."""

from functools import cache
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.drift import outputs
from benchmarks.drift.cases import Case
from benchmarks.drift.runs import run
from benchmarks.drift.streams import START_TS
from specwatch.record import Record
from tests.support.drift import Watched

pytestmark = pytest.mark.slow
ALPHAS = {"chat": 0.6, "code": 0.8, "search": 0.7, "rag": 0.65}
REPLICAS = 30


class Fleet(Watched):
    def __init__(self, learned=None):
        super().__init__(baseline_requests=400)
        self.random, self.numbers = Random(bool(learned)), count(900 if learned else 0)
        if learned:
            self.detector.restore(learned)

    def send(self, requests, *, first=REPLICAS, usual=100, **changes):
        """The `changes` apply to the first so many replicas."""
        for _ in range(requests):
            number = next(self.numbers)
            replica = self.random.randrange(REPLICAS)
            own = changes if replica < first else {}
            self.feed([self._record(number, replica, **{"tokens": usual} | own)])
        return self

    def _record(self, number, replica, tokens, loss=0.0, target="v1", finish_reason=None):
        """Without `tokens`, an output has 30 steps, and so the baseline ties length to alpha."""
        workload = self.random.choice(list(ALPHAS))
        alpha, steps = ALPHAS[workload] - loss + self.random.gauss(0, 0.03), []
        while len(steps) + sum(steps) < tokens if tokens else len(steps) < 30:
            steps.append(next((n for n in range(3) if self.random.random() > alpha), 3))
        return Record(
            ts=START_TS + number / 10, model="chat", replica=f"pod-{replica}", k=3,
            target=target, accepted=steps, workload=workload, prompt_tokens=100,
            output_tokens=tokens or 31 + sum(steps), finish_reason=finish_reason,
        )  # fmt: skip


@cache
def learned(tokens=100):
    return Fleet().send(900, usual=tokens).detector.snapshot()


@pytest.mark.parametrize("replicas", [16, REPLICAS])
@pytest.mark.parametrize(("usual", "tokens"), [(100, 60), (100, 25), (100, 400), (None, None)])
def test_a_skewed_target_pages_whatever_the_length_of_its_outputs(usual, tokens, replicas):
    fleet = Fleet(learned(usual))
    fleet.send(150, first=replicas, usual=usual, tokens=tokens, loss=0.3, target="v2")
    assert [page.verdict for page in fleet.pages] == ["version_skew"]
    assert not {"draft_misfit", "traffic_shift"} & set(fleet.verdicts)


@pytest.mark.parametrize("replicas", [16, REPLICAS])
def test_a_silent_skew_pages_though_its_outputs_are_just_shorter_than_any_before(replicas):
    fleet = Fleet(learned()).send(600, first=replicas, tokens=60, loss=0.3, finish_reason="stop")
    assert [page.verdict for page in fleet.pages] == ["acceptance_drop"]


@pytest.mark.parametrize(("usual", "tokens"), [(100, 60), (100, 25), (100, 4), (None, None)])
def test_a_healthy_target_does_not_page_whatever_the_length_of_its_outputs(usual, tokens):
    assert Fleet(learned(usual)).send(600, tokens=tokens, target="v2").pages == []


@pytest.mark.parametrize(("target", "reason"), [("v1", None), ("v1", "length"), ("v2", "length")])
@pytest.mark.parametrize("tokens", [60, 25])
def test_a_lower_limit_does_not_page_even_where_first_tokens_are_hard(tokens, target, reason):
    fleet = Fleet(learned())
    assert fleet.send(600, tokens=tokens, loss=0.3, target=target, finish_reason=reason).pages == []


def test_a_new_target_is_not_blamed_for_brief_answers_that_clients_asked_for_before_it():
    brief = {"tokens": 25, "loss": 0.3, "finish_reason": "stop"}
    assert Fleet(learned()).send(100, **brief).send(600, target="v2", **brief).pages == []


@pytest.mark.parametrize("view", ["text", "labels"])
def test_a_recorded_skew_pages_with_outputs_of_a_third_of_the_length(view):
    def story(stream):
        for record in stream.traffic(300, arm="stale", target="v2"):
            worse = [max(0, tokens - (n % 3 == 0)) for n, tokens in enumerate(record.accepted)]
            brief = outputs.cut_at(
                replace(record, accepted=worse), max(2, record.output_tokens // 3)
            )
            yield replace(brief, finish_reason="stop")

    assert "version_skew" in run(Case("brief", story), view, seed=0).opened_after


def test_the_terse_target_is_only_a_ticket():
    result = run(outputs.CASES["`terse`, new version"], "labels", seed=0)
    assert (result.paged_after, "output_changed" in result.opened_after) == (None, True)
