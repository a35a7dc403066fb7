import random
from collections import Counter

import pytest

from benchmarks.probe_rounds import BUILT_IN, Rounds
from specwatch.drift.gate import compare_live, decide, pair_probes
from specwatch.strata import Sums


def gate(rounds, live=None, max_loss=0.05, **canary):
    return decide(pair_probes(rounds.play(), rounds.play(**canary)), live, max_loss)


def verdicts(**canary):
    """Of 100 runs, each on other recorded prompts."""
    rounds, seen = Rounds(), Counter()
    for run in range(100):
        rounds.use_other_rows(run)
        seen[gate(rounds, **canary).verdict] += 1
    return seen


def traffic(**kinds):
    """Each kind is (requests, mean alpha)."""
    rng, strata = random.Random(0), {}
    for name, (requests, alpha) in kinds.items():
        sums = strata[f"{name}, T 0.7"] = Sums()
        for _ in range(requests):
            sums.add(rng.gauss(alpha, 0.12))
    return strata


def test_strong_skew_fails_within_one_round():
    assert len(BUILT_IN) == 64
    assert verdicts(target="v2-strong") == {"fail": 100}


def test_an_equal_canary_passes_at_least_99_runs_of_100():
    seen = verdicts()
    assert seen["pass"] >= 99
    assert not seen["fail"]


@pytest.mark.parametrize(
    ("canary", "verdict", "moved"),
    [
        ({"target": "v2-strong"}, "fail", "target"),
        ({"draft": "head-refitted"}, "fail", "draft"),
        ({"draft": "dead"}, "fail", "draft"),
        ({"target": "broken"}, "fail", "target"),
        ({"target": "v2-strong", "draft": "head-refitted"}, "pass", "target"),
        ({"target": "v2-strong", "max_loss": 0.4}, "pass", "target"),
        ({"target": "v2-mild", "max_loss": 0.02}, "unknown", "target"),
    ],
)
def test_the_verdict_says_what_moved(canary, verdict, moved):
    decision = gate(Rounds(), **canary)
    assert (decision.verdict, decision.moved) == (verdict, moved)


def test_without_evidence_it_cannot_tell():
    assert decide(pair_probes(Rounds().play(), []), None, 0.05).verdict == "unknown"


def test_live_traffic_fails_a_canary_that_the_probes_would_pass():
    live = compare_live(traffic(code=(500, 0.8)), traffic(code=(200, 0.7)), k=3)
    assert gate(Rounds(), live).verdict == "fail"


def test_a_canary_with_another_mix_of_traffic_passes():
    stable = traffic(code=(500, 0.8), prose=(100, 0.4))
    canary = traffic(code=(50, 0.8), prose=(400, 0.4))
    assert gate(Rounds(), compare_live(stable, canary, k=3)).verdict == "pass"


def test_unlabelled_traffic_never_fails_a_canary_but_casts_doubt_on_a_new_target():
    live = compare_live(traffic(unlabelled=(500, 0.8)), traffic(unlabelled=(200, 0.5)), k=3)
    assert gate(Rounds(), live).verdict == "pass"
    assert gate(Rounds(), live, target="v2-strong", draft="head-refitted").verdict == "unknown"


def test_a_few_live_requests_are_not_used():
    assert compare_live(traffic(code=(500, 0.8)), traffic(code=(30, 0.2)), k=3) is None
