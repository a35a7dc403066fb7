"""The chart turns a profile into the command that `specwatch serve` runs."""

import json
from typing import get_args

import pytest

from benchmarks.kubernetes import CHART, Refused
from specwatch.errors import BadInput
from specwatch.network import Address
from specwatch.serving.profiles.command import engine_command
from specwatch.serving.profiles.profile import Method, built_in_profiles, load_profile
from tests.support.chart import MARKS, container, pod_spec, render

pytestmark = MARKS
CHARTS_OWN = ("--max-num-seqs", "--shutdown-timeout", "--middleware")


def meaning(command):
    """The program, the target and the flags, whatever their order and spelling."""
    words = [part for word in command[3:] for part in word.split("=", 1)]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    if config := flags.get("--speculative-config"):
        flags["--speculative-config"] = json.loads(config)
    return command[:3], {flag: value for flag, value in flags.items() if flag not in CHARTS_OWN}


def by_chart(values, component="engine"):
    spec = pod_spec(render(values | {"monitoring": {"enabled": False}}), component)
    engine = container(spec, "engine")
    program, flags = meaning(engine["command"] + engine["args"])
    assert str(engine["resources"]["limits"]["nvidia.com/gpu"]) == flags["--tensor-parallel-size"]
    return program, flags


def by_serve(profile, **overrides):
    return meaning(engine_command(load_profile(profile, **overrides), Address("0.0.0.0", 8000)))


def test_the_chart_has_every_built_in_profile():
    assert sorted(path.stem for path in CHART.glob("files/profiles/*")) == built_in_profiles()


@pytest.mark.parametrize("method", get_args(Method))
@pytest.mark.parametrize("profile", built_in_profiles())
def test_each_profile_and_method_gives_the_same_command_or_is_refused_by_both(profile, method):
    values = {"engine": {"profile": profile, "overrides": {"method": method}}}
    try:
        expected = by_serve(profile, method=method)
    except BadInput:
        with pytest.raises(Refused, match=f"name a draft for {method}"):
            by_chart(values)
    else:
        assert by_chart(values) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"k": 5, "draft": "/models/a: b #c", "name": "on"},
        {"k_by_batch": {"1": 5, "2-9": 3, "10-32": 2, "33+": 0}},
        {"sample_drafts": True},
        {"gpus": 4, "quantization": "fp8", "kv_cache": "fp8", "memory_share": 0.85},
        {"target": "ours/tuned", "max_model_len": 1_048_576, "arguments": ["--seed", "7"]},
    ],
    ids=lambda overrides: ",".join(overrides),
)
def test_overrides_give_the_same_command(overrides):
    assert by_chart({"engine": {"overrides": overrides}}) == by_serve("qwen3-8b", **overrides)


@pytest.mark.parametrize("standby", [{"method": "ngram"}, {"method": "eagle3", "k": 1}], ids=str)
def test_the_standby_keeps_the_engines_model_but_not_its_depth(standby):
    values = {
        "engine": {"overrides": {"gpus": 2, "k_by_batch": {"1+": 6}}},
        "collector": {"relay": True},
        "standby": {"enabled": True, "overrides": standby},
    }
    assert by_chart(values, "standby") == by_serve("qwen3-8b", gpus=2, **standby)


def test_an_ngram_standby_does_not_sample_drafts():
    values = {
        "engine": {"overrides": {"sample_drafts": True}},
        "collector": {"relay": True},
        "standby": {"enabled": True, "overrides": {"method": "ngram"}},
    }
    assert by_chart(values, "standby") == by_serve("qwen3-8b", method="ngram")
