import random

import pytest

from specwatch.engines.responses import ResponseStats
from specwatch.finding import Estimate
from specwatch.serving.bench import statistics
from specwatch.serving.bench.conclusion import conclude, warn
from specwatch.serving.bench.plan import Load, Plan
from specwatch.serving.bench.results import Arm
from specwatch.serving.bench.rounds import Round
from specwatch.serving.bench.runner import empty_results
from specwatch.serving.bench.server import Answer

ONE = Load(concurrency=1)


def answer(duration_s, tokens=101, **fields):
    stats = ResponseStats(output_tokens=tokens, prompt_tokens=10)
    return Answer("w", first_token_s=0.5, duration_s=duration_s, stats=stats, **fields)


def one_client(answers):
    return Round(answers, sum(a.duration_s for a in answers))


def noisy_rounds(rng, seconds):
    """The machine drifts by 10% from round to round, and requests differ by 20%."""
    drifts = [rng.lognormvariate(0, 0.1) for _ in range(5)]
    return [
        one_client([answer(seconds * drift * rng.lognormvariate(0, 0.2)) for _ in range(20)])
        for drift in drifts
    ]


def test_known_timings_give_known_figures_and_a_failure_earns_no_tokens():
    answers = [answer(1.5), answer(1.5), answer(1.0, error="status 500")]
    cell = statistics.summarise("a", ONE, [one_client(answers)])
    assert (cell.requests, cell.failures, cell.errors) == (3, 1, {"status 500": 1})
    assert cell.output_tokens_per_s == 202 / 4
    assert (cell.ttft_p50_s, cell.tpot_p50_s, cell.e2e_p50_s) == (0.5, 0.01, 1.5)
    assert cell.p99_has_few_samples


def test_without_usage_no_token_is_guessed():
    cell = statistics.summarise("a", ONE, [one_client([answer(1, tokens=None, text="a b c")])])
    assert (cell.output_tokens_per_s, cell.tpot_p50_s, cell.e2e_p50_s) == (None, None, 1)


@pytest.mark.parametrize("phrase", ["and so on ", "-the", "!!!"])
def test_looping_output_is_flagged(phrase):
    answers = [answer(1, text=phrase * 20), answer(1, text="one two three four five")]
    assert statistics.summarise("a", ONE, [one_client(answers)]).looping_ratio == 0.5


@pytest.mark.slow
def test_intervals_hold_the_true_speedup_although_the_machine_drifts(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 100)
    rng = random.Random(0)
    speedups = [
        statistics.compare(noisy_rounds(rng, 2), noisy_rounds(rng, 1), ONE, seed)[0]
        for seed in range(60)
    ]
    assert sum(speedup.low <= 2 <= speedup.high for speedup in speedups) >= 55
    assert all(speedup.low > 1.2 for speedup in speedups)


@pytest.mark.slow
def test_in_an_open_loop_the_speedup_is_of_latency():
    slow, fast = (Round([answer(seconds)] * 10, 60) for seconds in (3, 1))
    speedup, p99_ratio = statistics.compare([slow], [fast], Load(rate=1), 0)
    assert (speedup.value, p99_ratio.value) == pytest.approx((3, 1 / 3))


@pytest.mark.slow
def test_a_cell_is_split_by_workload_even_where_a_round_lacks_one():
    def rounds(code_s, prose_s):
        code, prose = answer(code_s), answer(prose_s)
        code.workload, prose.workload = "code", "prose"
        return [one_client([code, prose] * 5), one_client([code] * 3)]

    parts = statistics.split_by_workload(rounds(3, 3), rounds(1, 2), 0)
    found = {name: (p.requests, p.e2e_p50_s, p.speedup.value) for name, p in parts.items()}
    assert found == {"code": (8, 1, pytest.approx(3)), "prose": (5, 2, pytest.approx(1.5))}
    assert statistics.split_by_workload(None, rounds(1, 2), 0)["code"].speedup is None
    assert statistics.split_by_workload(None, [one_client([answer(1)])], 0) == {}


def test_agreement_counts_identical_outputs_and_shared_starts():
    found = statistics.agreement(
        [answer(1, text="abcd")] * 2, [answer(1, text="abcd"), answer(1, text="abxy")]
    )
    assert (found.identical_ratio, found.common_prefix_ratio) == (0.5, 0.75)


def results_with(*speedups, **fields):
    results = empty_results(Plan(prompts=[], loads=[], goal=2.5), None, None)
    results.arms = [Arm(name=name, source="", model="m") for name in ("none", "eagle3")]
    for clients, speedup in zip((1, 8, 32), speedups, strict=False):
        cell = statistics.summarise("eagle3", Load(clients), [one_client([answer(1)])])
        for name, value in (fields | {"speedup": Estimate(*speedup)}).items():
            setattr(cell, name, value)
        results.cells.append(cell)
    return results


def test_the_conclusion_says_where_it_pays_and_where_that_ends():
    verdict, goal = conclude(results_with((2.7, 2.6, 2.8), (1.5, 1.4, 1.6), (0.8, 0.7, 0.9)))
    assert "pays at 1 client (2.70×) and 8 clients (1.50×); it loses at 32 clients" in verdict
    assert "breaks even between 8 clients and 32 clients" in verdict
    assert goal.startswith("2.5× was reached: ")


def test_a_gain_inside_the_noise_is_not_called_a_gain():
    verdict, goal = conclude(results_with((1.1, 0.9, 1.3)))
    assert "pays" not in verdict
    assert goal.startswith("2.5× was not reached")


def test_a_wide_interval_around_1_is_not_called_breaking_even():
    verdict, _ = conclude(results_with((0.44, 0.14, 1.34), (1.02, 0.95, 1.1)))
    assert "is too noisy to judge at 1 client (0.44×); it breaks even, within" in verdict


@pytest.mark.parametrize("few", [False, True])
def test_the_conclusion_owns_up_to_few_samples_and_few_rounds(few):
    fields = {"p99_has_few_samples": few, "rounds": 1 if few else 5}
    verdict, _ = conclude(results_with((2, 1.9, 2.1), e2e_p99_ratio=Estimate(2, 1.5, 3), **fields))
    assert ("p99 is worse" in verdict, "too few rounds" in verdict) == (not few, few)


def test_a_best_figure_from_looping_outputs_says_so_in_the_conclusion():
    assert "But 73% of those" in conclude(results_with((4, 3, 5), looping_ratio=0.73))[-1]
    assert "loop" not in conclude(results_with((4, 3, 5), looping_ratio=0.08))[-1]


def test_looping_flatters_only_an_arm_that_speculates():
    results = results_with((4, 3, 5), looping_ratio=0.5)
    assert "flatters" in " ".join(warn(results))
    results.cells[0].speedup = None
    assert "flatters" not in " ".join(warn(results))


def test_a_busy_load_generator_says_so():
    def complains(share):
        return "bottleneck" in " ".join(warn(results_with((1, 1, 1), generator_cpu_ratio=share)))

    assert (complains(0.5), complains(0.95)) == (False, True)


def test_time_per_token_is_of_one_output_where_a_request_has_several():
    cell = statistics.summarise("a", ONE, [one_client([answer(1.5, tokens=202, outputs=2)])])
    assert (cell.tpot_p50_s, cell.output_tokens) == (0.01, 202)
