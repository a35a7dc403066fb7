import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.acceptance import Totals, length_at, totals_of_steps
from specwatch.record import Record

steps = st.lists(st.integers(1, 8).flatmap(lambda d: st.tuples(st.integers(0, d), st.just(d))))


def test_the_three_measures_of_one_request():
    totals = totals_of_steps([3, 0, 1], 3)
    assert (totals.acceptance_rate, totals.alpha) == (4 / 9, 4 / 6)
    assert totals.acceptance_length == 1 + 4 / 3


def test_a_measure_that_cannot_be_known_is_absent():
    totals = Totals(drafted=9, accepted=4)
    assert (totals.acceptance_length, totals.alpha) == (None, None)
    assert totals_of_steps([], 3).acceptance_rate is None


@pytest.mark.parametrize("k", [1, 3, 8])
def test_alpha_is_the_same_at_every_k(k):
    rng = random.Random(k)
    accepted = [next((n for n in range(k) if rng.random() > 0.6), k) for _ in range(20_000)]
    totals = totals_of_steps(accepted, k)
    assert totals.alpha == pytest.approx(0.6, abs=0.01)
    assert totals.acceptance_length == pytest.approx(length_at(0.6, k), rel=0.02)


@given(steps)
def test_positions_add_up_to_the_totals_and_never_rise(pairs):
    record = Record(ts=0, model="m", accepted=[a for a, _ in pairs], drafted=[d for _, d in pairs])
    drafted, accepted = record.positions()
    assert (sum(drafted), sum(accepted)) == (record.tally().drafted, record.tally().accepted)
    assert list(accepted) == sorted(accepted, reverse=True)
    assert all(a <= d for a, d in zip(accepted, drafted, strict=True))


def test_time_per_token_leaves_out_the_first_token_and_parallel_choices():
    timing = {"ts": 0, "model": "m", "first_token_s": 1.0, "duration_s": 3.0}
    assert Record(**timing, output_tokens=5).time_per_output_token_s == 0.5
    assert Record(**timing, output_tokens=10, choices=2).time_per_output_token_s == 0.5
    assert Record(**timing, output_tokens=1).time_per_output_token_s is None
