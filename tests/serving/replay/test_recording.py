import random
from statistics import fmean

import pytest

from specwatch.features import repetition
from specwatch.serving.replay import text
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.recording import GenerationRequest, Recording

RECORDING = Recording(random.Random(0))


def play(prompt, temperature=0.0, max_tokens=None, workload=None, **controls):
    ask = GenerationRequest(
        request_id="r",
        prompt=prompt,
        prompt_ids=[],
        temperature=temperature,
        max_tokens=max_tokens,
        ignore_eos=True,
        workload=workload,
    )
    return RECORDING.script(ask, Controls(**{"noise": 0.0} | controls))


def mean_accepted(**choices):
    return fmean(fmean(play(f"prompt {n}", **choices).accepted) for n in range(300))


def test_a_greedy_prompt_always_plays_the_same_script():
    assert play("one") == play("one") != play("two")


def test_a_sampled_prompt_does_not():
    assert play("one", temperature=1.0) != play("one", temperature=1.0)


def test_no_draft_changes_the_output():
    for draft in ("head-refitted", "dead", "none"):
        assert play("one", draft=draft).pieces == play("one").pieces


def test_a_heavy_fine_tune_changes_the_start_of_most_outputs():
    starts = [
        [play(f"prompt {n}", target=target).pieces[:16] for n in range(20)]
        for target in ("v1", "v2-strong")
    ]
    assert sum(a != b for a, b in zip(*starts, strict=True)) >= 18


def test_noise_turns_its_share_of_greedy_outputs():
    turned = sum(play("one", noise=0.2).pieces != play("one").pieces for _ in range(500))
    assert 70 < turned < 130


def test_the_arms_accept_in_the_recorded_order():
    aligned, mild, strong = (mean_accepted(target=t) for t in ("v1", "v2-mild", "v2-strong"))
    assert aligned > mild > strong > mean_accepted(draft="dead") == 0
    assert mean_accepted(target="v2-strong", draft="head-refitted") > mild


def test_workload_and_temperature_choose_the_row():
    hot_code, hot_prose = (mean_accepted(temperature=1.0, workload=w) for w in ("cpp", "prose"))
    assert mean_accepted(workload="cpp") > hot_code + 0.5 > hot_prose + 0.8


@pytest.mark.parametrize("workload", text.WORKLOADS)
def test_a_prompt_without_a_label_is_known_by_its_text(workload):
    rng = random.Random(1)
    prompts = ["".join(text.made_up(workload, 60, rng)) for _ in range(100)]
    assert sum(text.workload_of(prompt) == workload for prompt in prompts) >= 98


def test_an_output_may_be_longer_than_the_recorded_one():
    script = play("one", max_tokens=2000)
    assert (len(script.pieces), script.finish_reason) == (2000, "length")


def test_a_broken_target_repeats_itself_and_is_always_accepted():
    script = play("one", max_tokens=100, target="broken")
    assert repetition(script.pieces) > 0.98
    assert set(script.accepted) == {3}


def test_silence_holds_only_for_the_change_that_asked_for_it():
    silent = Controls().changed({"target": "v2-mild", "silent": True})
    assert silent.changed({"hang": True}).silent
    assert not silent.changed({"target": "v2-strong"}).silent
