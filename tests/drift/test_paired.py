import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.drift.paired import Reading, compare_pairs, sign_flip_p


def pairs(differences, changed=0):
    return [
        (
            Reading(alpha=0.6, fingerprints=("old",)),
            Reading(alpha=0.6 + difference, fingerprints=("new" if n < changed else "old",)),
        )
        for n, difference in enumerate(differences)
    ]


@given(st.lists(st.integers(-100, 100), max_size=9))
def test_the_p_value_is_the_share_of_sign_patterns_that_fall_as_far(hundredths):
    patterns = itertools.product(*((step, -step) for step in hundredths))
    as_low = sum(sum(pattern) <= sum(hundredths) for pattern in patterns)
    assert sign_flip_p([step / 100 for step in hundredths]) == as_low / 2 ** len(hundredths)


def test_a_few_outputs_that_went_astray_are_never_significant():
    assert compare_pairs(pairs([-0.6] * 5 + [0] * 27), k=3).p_fell == 1 / 32


def test_too_few_pairs_give_no_answer():
    assert compare_pairs(pairs([-0.3] * 11), k=3) is None


@pytest.mark.parametrize(("changed", "moved"), [(8, "draft moved"), (9, "target moved")])
def test_nine_changed_outputs_of_sixteen_blame_the_target(changed, moved):
    assert moved in compare_pairs(pairs([-0.3] * 16, changed), k=3).on_outputs()


def test_the_interval_covers_the_true_change_95_times_in_100():
    rng = random.Random(0)
    samples = ([rng.gauss(-0.05, 0.1) for _ in range(16)] for _ in range(600))
    intervals = [compare_pairs(pairs(sample), k=3).like_for_like for sample in samples]
    assert 0.925 < sum(i.low < -0.05 < i.high for i in intervals) / 600 < 0.975
