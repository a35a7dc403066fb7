import json
import random
import time

import msgspec
import pytest

from benchmarks.h100.advice import BLIND, FITTED, checks
from specwatch.acceptance import length_at
from specwatch.catalogue.payoff import WORTH_A_CHANGE
from specwatch.errors import BadInput
from specwatch.monitor import server
from specwatch.monitor.payoff.advice import choose_k, pass_rates
from specwatch.monitor.payoff.curve import StepCurve, curve_of_benchmark
from specwatch.monitor.payoff.estimate import estimate
from specwatch.monitor.store.timing import Timing
from specwatch.record import Record
from specwatch.settings.payoff import PayoffSettings
from tests.support.monitor import running_monitor, service_counts
from tests.support.processes import wait_until

PLAIN_STEP_S = 0.01
CURVE = StepCurve([(1, PLAIN_STEP_S), (32, PLAIN_STEP_S)])


def requests(alpha, k, step_s, batch=8, drafting=1.0, **fields):
    """Requests of 100 engine steps each, after a second in the queue."""
    rng = random.Random(0)
    for _ in range(100):
        steps = round(100 * drafting) if k else 0
        accepted = [next((n for n in range(k) if rng.random() > alpha), k) for _ in range(steps)]
        yield Record(
            **{"ts": time.time(), "model": "chat", "source": "tap", "batch": batch} | fields,
            method="eagle3" if k else None,
            k=k or None,
            accepted=accepted if k else None,
            output_tokens=101 + sum(accepted),
            queue_wait_s=1.0,
            first_token_s=1.0,
            duration_s=1.0 + 100 * step_s,
        )


def payoff_of(records, **options):
    timings = service_counts(records).timings
    [[timing]] = (by_batch.values() for by_batch in timings.values())
    return estimate(timing, CURVE, **options)


def test_speedup_is_length_over_what_a_step_costs():
    payoff = payoff_of(requests(alpha=0.7, k=3, step_s=0.015))
    assert payoff.break_even_length == pytest.approx(1.5)
    assert payoff.speedup == pytest.approx(length_at(0.7, 3) / 1.5, rel=0.02)


def test_good_acceptance_loses_if_few_steps_have_a_draft():
    assert payoff_of(requests(alpha=0.7, k=3, step_s=0.013, drafting=0.1)).speedup < 0.9


def test_cost_shares_the_replica_among_the_batch():
    payoff = payoff_of(requests(alpha=0, k=0, step_s=0.0101, batch=10), gpu_hour_dollars=3.6)
    assert payoff.dollars_per_million_tokens == pytest.approx(1.0)


def test_far_outside_the_curve_nothing_is_claimed():
    payoff = payoff_of(requests(alpha=0.7, k=3, step_s=0.05, batch=200))
    assert (payoff.speedup, payoff.advised_k, payoff.requests) == (None, None, 100)


@pytest.mark.parametrize(
    ("alpha", "cost_per_token", "k"), [(0.9, 0.05, 6), (0.6, 0.1, 3), (0.4, 0.25, 1), (0.1, 0.2, 0)]
)
def test_the_advised_k_follows_acceptance_and_the_cost_of_a_draft_token(alpha, cost_per_token, k):
    step_s = PLAIN_STEP_S * (1 + 3 * cost_per_token)
    assert payoff_of(requests(alpha, 3, step_s)).advised_k == k


def test_a_larger_k_is_advised_just_where_an_h100_was_faster_with_it():
    found = list(checks(FITTED))
    assert {(target, clients) for target, clients, *_ in found} >= {("mixture", 32), ("dense", 32)}
    for *run, choice, measured in found:
        assert (choice.k > 3) == (measured > WORTH_A_CHANGE), run
        assert choice.k == 3 or choice.least_ratio < measured < choice.most_ratio, run


def test_on_published_models_a_larger_k_is_advised_only_where_it_was_faster():
    deeper = [check for check in checks(BLIND) if check.choice.k > 3]
    assert deeper and all(check.measured_ratio > 1 for check in deeper)


def test_the_advice_follows_acceptance_by_position():
    """Both drafts have the same length at k = 3, but one fails early and the other late."""
    timing = Timing(decode_tokens=2400, decode_s=13, batch_by_tokens=2400, steps=1000)
    timing.drafted, timing.accepted = 3000, 1400
    early, late = (
        choose_k(timing, PLAIN_STEP_S, pass_rates([(1000, n) for n in accepted]), "eagle3").k
        for accepted in ((500, 460, 440), (900, 440, 60))
    )
    assert (early, late) == (6, 2)


def test_a_step_that_seems_free_does_not_make_the_gain_certain():
    timing = Timing(decode_tokens=1800, decode_s=9.5, batch_by_tokens=1800, steps=1000)
    timing.drafted, timing.accepted = 1000, 800
    choice = choose_k(timing, PLAIN_STEP_S, (), "eagle3")
    assert choice.step_ratio > 1
    assert choice.least_ratio + 0.1 < choice.speed_ratio < choice.most_ratio - 0.05


def test_a_large_batch_is_taken_to_pay_for_every_draft_token():
    def advised(batch):
        timing = Timing(decode_tokens=3000, decode_s=25, batch_by_tokens=3000 * batch, steps=1000)
        timing.drafted, timing.accepted = 3000, 2000
        return choose_k(timing, PLAIN_STEP_S, (), "eagle3").k

    assert advised(32) > 3 >= advised(128)


def write_curve(path, **first_cell):
    cell = {"arm": "none", "concurrency": 8, "tpot_mean_s": PLAIN_STEP_S} | first_cell
    path.write_text(json.dumps({"cells": [cell, cell | {"arm": "other", "tpot_mean_s": 1}]}))
    return path


def test_a_curve_is_refused_if_its_first_arm_speculates(tmp_path):
    with pytest.raises(BadInput, match="speculates"):
        curve_of_benchmark(write_curve(tmp_path / "results.json", acceptance={"alpha": 0.5}))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["benchmark", "replica", "deployment"])
def test_the_monitor_exports_payoff_from_each_source_of_a_curve(source, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "REFRESH_EVERY_S", 0.05)
    settings, plain = {
        "benchmark": (PayoffSettings(curve=str(write_curve(tmp_path / "results.json"))), []),
        "replica": (PayoffSettings(), requests(0, 0, PLAIN_STEP_S)),
        "deployment": (
            PayoffSettings(baseline="plain"),
            requests(0, 0, PLAIN_STEP_S, deployment="plain", source="relay"),
        ),
    }[source]
    with running_monitor(f"sqlite:///{tmp_path}/db", payoff={"chat": settings}) as monitor:
        monitor.post(msgspec.to_builtins([*plain, *requests(alpha=0.7, k=3, step_s=0.015)]))
        labels = {"deployment": "chat", "method": "eagle3", "batch": "5-8"}
        speedup = wait_until(lambda: monitor.metric("speedup_ratio", **labels), "an estimate")
        assert monitor.metric("cost_dollars_per_million_tokens") is None
    assert speedup == pytest.approx(length_at(0.7, 3) / 1.5, rel=0.02)
