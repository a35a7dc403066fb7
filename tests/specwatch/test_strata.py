from random import Random

import pytest

from specwatch.acceptance import Totals, length_at
from specwatch.features import text_features
from specwatch.record import Record
from specwatch.strata import AlphaSums, compare, length_change_ratio, request_alpha, stratum


def record(**fields):
    return Record(ts=0, model="chat", **fields)


def sums_of(alphas):
    alphas = list(alphas)
    return AlphaSums(len(alphas), sum(alphas), sum(alpha**2 for alpha in alphas))


def sums(random, requests, mean):
    return sums_of(random.gauss(mean, 0.1) for _ in range(requests))


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({}, "unlabelled, T default"),
        (
            {"workload": "code", "temperature": 0.68, "output_tokens": 128, "prompt_tokens": 513},
            "code, T 0.7, out 65-128, in 513-1024",
        ),
        (
            {"temperature": 50, "output_tokens": 0, "prompt_tokens": 10**7},
            "unlabelled, T 2.0, out 0-8, in 131073+",
        ),
        ({"structured": True, "adapter": "sql"}, "unlabelled, T default, structured, adapter sql"),
    ],
)
def test_a_stratum_has_a_readable_name(fields, name):
    assert stratum(record(**fields)) == name


@pytest.mark.parametrize(
    ("prompt", "look"),
    [
        ("Tell me about the history of the bicycle.", "~prose"),
        ("A train covers 120 km in 90 minutes. How fast is it?", "~numbers"),
        ("def area(r):\n    return pi * r ** 2", "~code"),
        ("Расскажи об истории велосипеда.", "~non-latin"),  # noqa: RUF001
    ],
)
def test_without_a_label_a_prompts_look_stands_in(prompt, look):
    assert stratum(record(features=text_features(prompt, None))) == f"{look}, T default"


@pytest.mark.parametrize("fields", [{"steps": 1000}, {}], ids=["steps", "output tokens"])
def test_bare_totals_give_the_alpha_that_fits_them(fields):
    accepted = round(1000 * (length_at(0.7, 4) - 1))
    totals = Totals(drafted=4000, accepted=accepted, **fields)
    alpha = request_alpha(record(totals=totals, output_tokens=1000 + accepted))
    assert alpha == pytest.approx(0.7, abs=0.001)


def test_a_request_without_verify_steps_has_no_alpha():
    assert request_alpha(record(k=3, accepted=[])) is None


def test_the_interval_covers_the_true_change_19_times_in_20_whatever_the_mix_does():
    random, covered = Random(0), 0
    for _ in range(400):
        before = {"code": sums(random, 40, 0.9), "prose": sums(random, 6, 0.5)}
        after = {"code": sums(random, 5, 0.85), "prose": sums(random, 30, 0.45)}
        after["new"] = sums(random, 9, 0.1)
        comparison = compare(before, after)
        covered += comparison.like_for_like.low < -0.05 < comparison.like_for_like.high
    assert 368 <= covered <= 392
    assert (comparison.matched_before, comparison.matched_after) == (46, 35)
    first, second = (sum(each.alpha for each in side.values()) for side in (before, after))
    whole = comparison.like_for_like.value + comparison.mix
    assert whole == pytest.approx(second / 44 - first / 46)


def test_sets_that_share_no_stratum_cannot_be_compared():
    random = Random(0)
    assert compare({"code": sums(random, 99, 0.9)}, {"prose": sums(random, 99, 0.5)}) is None


def test_one_request_is_compared_with_nothing():
    many, one = {"code": sums_of([0.8] * 50)}, {"code": sums_of([0.5])}
    assert compare(many, one) is compare(one, many) is None


@pytest.mark.parametrize("alpha", [0.0, 0.75, 1.0])
def test_identical_values_leave_room_for_the_requests_that_were_not_seen(alpha):
    few, many = (
        compare({"a": sums_of([alpha] * count)}, {"a": sums_of([alpha] * 1000)})
        for count in (10, 1000)
    )
    assert few.like_for_like.low < -0.1 < many.like_for_like.low < 0 < many.like_for_like.high
    length = length_change_ratio(many.expected_alpha, many.like_for_like, 3)
    assert length.low < length.high


SHAPES = {
    "nearly always perfect": (0.92, lambda random: float(random.random() < 0.92)),
    "all or nothing": (0.5, lambda random: float(random.random() < 0.5)),
    "skewed": (0.8, lambda random: random.betavariate(2, 0.5)),
    "narrow": (0.7, lambda random: random.gauss(0.7, 0.03)),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("requests", [5, 12, 40])
def test_the_interval_covers_the_truth_for_a_small_canary_beside_a_steady_fleet(shape, requests):
    random, (mean, draw), covered = Random(0), SHAPES[shape], 0
    for _ in range(400):
        fleet = sums_of(random.gauss(0.7, 0.03) for _ in range(100))
        canary = sums_of(draw(random) for _ in range(requests))
        change = compare({"a": fleet}, {"a": canary}).like_for_like
        covered += change.low < mean - 0.7 < change.high
    assert covered >= 368
