"""The guarantees that the budget of false pages rests on."""

from math import exp, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.drift.calibration import MONTH_S, SHARES, Allowance, Pace
from specwatch.drift.sample import sample_of
from specwatch.drift.stats.dependence import check_conversation, variance_inflation, weights
from specwatch.drift.stats.sequential import change_evidence, step_evidence
from specwatch.features import Features
from specwatch.record import Record


def turn(conversation, prompt, tokens=10):
    features = Features(kind="x", prompt_hash=prompt, conversation_hash=conversation)
    return sample_of(
        Record(ts=0, model="m", k=1, accepted=[1], features=features, prompt_tokens=tokens)
    )


def test_the_tests_share_the_whole_budget_and_no_more():
    assert sum(SHARES.values()) == pytest.approx(1)


@given(st.floats(0.01, 1.4), st.floats(0.01, 2.4), st.integers(1, 4))
def test_evidence_has_a_mean_of_one_for_each_start_whatever_the_distribution(loss, gain, count):
    chance = loss / (loss + gain)  # of the gain, so that the mean is zero
    means = np.zeros(2)
    for bits in np.ndindex(*[2] * count):
        values, worth = np.where(bits, gain, -loss), np.ones(count)
        evidence = change_evidence(values, worth)[0], step_evidence(values, worth)
        means += np.exp(evidence) * np.where(bits, chance, 1 - chance).prod()
    assert means == pytest.approx([count, 1])


def test_a_change_is_found_where_it_is():
    random = np.random.default_rng(0)
    values = np.clip(random.normal(np.repeat([0, 0.8], [900, 200])), -1.4, 2.4)
    log_evidence, start = change_evidence(values, np.ones(len(values)))
    assert log_evidence > log(1e9)
    assert start == pytest.approx(900, abs=15)


def test_repeats_of_one_outcome_are_a_fair_bet_together():
    worth = weights([turn(None, "same")] * 50)
    assert np.mean([exp(step_evidence(np.full(50, side), worth)) for side in (-1, 1)]) == (
        pytest.approx(1)
    )


def test_a_long_conversation_is_worth_under_two_requests():
    worth = weights([turn("long", f"{n}") for n in range(40)] + [turn("short", "x")])
    assert 1.9 < worth[:-1].sum() < 2
    assert worth[-1] == 1


def test_requests_that_only_start_alike_are_no_conversation():
    longest, samples = {}, [turn("examples", f"{n}", 500 + n * 37 % 101) for n in range(100)]
    for sample in samples:
        check_conversation(sample, longest)
    assert weights(samples).sum() > 90


@pytest.mark.parametrize(("turns", "expected"), [(1, 1), (15, 1 + 14 * 0.4)])
def test_conversations_without_hashes_show_as_serial_correlation(turns, expected):
    random = np.random.default_rng(1)
    levels = np.repeat(random.normal(size=(6000 // turns // 4, 1, 4)), turns, axis=1).ravel()
    scores = 0.4**0.5 * levels + 0.6**0.5 * random.normal(size=len(levels))
    assert variance_inflation(scores, np.ones(len(scores))) == pytest.approx(expected, rel=0.25)


@given(st.lists(st.floats(0, MONTH_S), max_size=300).map(sorted))
def test_any_number_of_rollouts_spends_at_most_a_months_share_and_what_was_saved(times):
    allowance = Allowance()
    spent = sum(1 / allowance.spend("new_version", now, false_pages_per_month=1) for now in times)
    assert spent <= 2 * SHARES["new_version"]


def test_late_records_count_as_trials_and_take_no_time_back():
    pace = Pace()
    for second in range(1000):
        pace.count(second + 3600)
        pace.count(second)
    assert pace.per_month == pytest.approx(2 * MONTH_S, rel=0.01)
