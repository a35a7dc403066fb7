from random import Random

import pytest

from specwatch.acceptance import Totals, length_at
from specwatch.features import text_features
from specwatch.record import Record
from specwatch.strata import Sums, compare, request_alpha, stratum


def record(**fields):
    return Record(ts=0, model="chat", **fields)


def sums(random, requests, mean):
    result = Sums()
    for _ in range(requests):
        result.add(random.gauss(mean, 0.1))
    return result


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
        comparison = compare(before, after | {"new": sums(random, 9, 0.1)})
        covered += comparison.like_for_like.low < -0.05 < comparison.like_for_like.high
    assert 368 <= covered <= 392
    assert (comparison.matched_before, comparison.matched_after) == (46, 35)
    assert comparison.like_for_like.value + comparison.mix == pytest.approx(
        comparison.alpha_after - comparison.alpha_before
    )


def test_sets_that_share_no_stratum_cannot_be_compared():
    random = Random(0)
    assert compare({"code": sums(random, 99, 0.9)}, {"prose": sums(random, 99, 0.5)}) is None
