import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from specwatch.drift.stats.probe_pairs import ProbeReading, compare_pairs, signed_rank_p


def pairs(differences, changed=0):
    return [
        (
            ProbeReading(alpha=0.6, k=3, starts=("old",)),
            ProbeReading(alpha=0.6 + difference, k=3, starts=("new" if n < changed else "old",)),
        )
        for n, difference in enumerate(differences)
    ]


@pytest.mark.slow
@settings(deadline=None)
@given(st.lists(st.integers(-100, 100), max_size=9))
def test_the_p_value_is_the_share_of_sign_patterns_that_fall_as_far(hundredths):
    from scipy.stats import rankdata  # it takes over a second to import

    moved = [step for step in hundredths if step]
    ranks = rankdata([abs(step) for step in moved])
    gained = sum(rank for rank, step in zip(ranks, moved, strict=True) if step > 0)
    as_low = sum(sum(kept) <= gained for kept in itertools.product(*((r, 0) for r in ranks)))
    assert signed_rank_p([step / 100 for step in hundredths]) == as_low / 2 ** len(moved)


@pytest.mark.slow
def test_without_ties_the_p_value_is_scipys():
    from scipy.stats import wilcoxon

    rng = random.Random(0)
    differences = [rng.gauss(-0.05, 0.1) for _ in range(40)]
    exact = wilcoxon(differences, alternative="less", method="exact").pvalue
    assert signed_rank_p(differences) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("after", "change", "counts"),
    [
        ({}, 0.0, (16, 0, 0)),
        ({"steps": 50, "tokens": 99}, -0.2, (16, 16, 0)),
        ({"steps": 32, "tokens": 96}, 0.25, (16, 0, 16)),
        # The start is the same and the rest is not, so these are steps of another text.
        ({"steps": 50, "tokens": 99, "output": "other"}, 99 / 50 / 2.4 - 1, (0, 0, 0)),
        ({"steps": 20, "tokens": 48}, 0.0, (0, 0, 0)),  # steps without a match went uncounted
        ({"steps": 30, "k": 5}, 0.0, (0, 0, 0)),
    ],
)
def test_steps_are_compared_exactly_only_for_the_same_whole_output(after, change, counts):
    before = ProbeReading(alpha=0.6, k=3, steps=40, tokens=96, output="whole", starts=("start",))
    paired = compare_pairs([(before, replace(before, **after))] * 16, k=3)
    assert paired.length_change_ratio.value == pytest.approx(change)
    assert (paired.same_outputs, paired.more_steps, paired.fewer_steps) == counts


def test_a_few_outputs_that_went_astray_are_never_significant():
    assert compare_pairs(pairs([-0.6] * 5 + [0] * 27), k=3).p_fell == 1 / 32


def test_identical_changes_do_not_make_an_interval_of_no_width():
    few, many = (compare_pairs(pairs([0] * count), k=3) for count in (16, 64))
    assert few.length_change_ratio.low < many.length_change_ratio.low < 0 < many.like_for_like.high


def test_repeats_of_a_prompt_are_no_new_sample():
    once = pairs([-0.1] * 8 + [0.05] * 4)
    thrice = compare_pairs(once * 3, k=3, prompts=list("abcdefghijkl") * 3)
    assert thrice.p_fell == compare_pairs(once, k=3).p_fell
    assert compare_pairs(once[:6] * 3, k=3, prompts=list("abcdef") * 3) is None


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
