import dataclasses
import json
from types import SimpleNamespace
from typing import Any

import pytest

from specwatch.methods import same_version
from specwatch.serving.tap.vllm.identity import checkpoint_of, identify
from tests.support.fake_vllm import model_config, vllm_config

CONFIG = {"rope_theta": 10000.0, "transformers_version": "4.1"}


@dataclasses.dataclass
class Speculation:
    method: str = "eagle3"
    model: str | None = None
    num_speculative_tokens: int = 3
    draft_model_config: Any = None
    draft_tensor_parallel_size: int | None = None
    prompt_lookup_max: int | None = None
    draft_temperature_scale: float | None = None
    draft_lm_head_quantization: str | None = None
    setting_of_a_later_release: int = 24
    options: dict = dataclasses.field(default_factory=dict)


@pytest.fixture
def model(tmp_path):
    def model(name="target", config=CONFIG, **fields):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        return model_config(tmp_path / name, **fields)

    return model


def hello(target, version="0.35.0", **settings):
    return identify(vllm_config(target, Speculation(**settings)), version)


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "eagle3~default"),
        ({"num_speculative_tokens": 7, "model": "/a/path"}, "eagle3~default"),
        ({"draft_tensor_parallel_size": 2, "prompt_lookup_max": 0}, "eagle3~default"),
        ({"draft_temperature_scale": 0.0}, "eagle3~draft_temperature_scale=0.0"),
        ({"draft_lm_head_quantization": "fp8"}, "eagle3~draft_lm_head_quantization=fp8"),
        ({"setting_of_a_later_release": 8}, "eagle3~setting_of_a_later_release=8"),
        ({"method": "ngram", "prompt_lookup_max": 4}, "ngram~prompt_lookup_max=4"),
    ],
)
def test_the_method_has_the_settings_that_move_acceptance(model, settings, method):
    assert hello(model(), **settings).method == method


@pytest.mark.parametrize(
    ("method", "version", "reported"),
    [
        ("ngram", "0.32.0", "ngram~runner=v1"),
        ("ngram", "0.31.0", "ngram~default"),
        ("eagle3", "0.32.0", "eagle3~default"),
    ],
)
def test_the_older_runner_is_named_where_it_counts_otherwise(model, method, version, reported):
    config = vllm_config(model(), Speculation(method=method))
    config.use_v2_model_runner = False
    assert identify(config, version).method == reported


@pytest.mark.parametrize(
    "change",
    [
        {"config": CONFIG | {"rope_theta": 5e5}},
        {"hf_overrides": {"rope_theta": 5e5}},
        {"dtype": "torch.float16"},
        {"override_generation_config": {"top_p": 0.5}},
    ],
)
def test_the_same_weights_with_another_config_are_another_target(model, change):
    assert not same_version(hello(model()).target, hello(model(**change)).target)


def test_the_sampling_defaults_and_the_cache_type_are_part_of_the_target(model, tmp_path):
    config = vllm_config(model(generation_config="auto"))
    targets = [identify(config, "0.35.0").target]
    (tmp_path / "target" / "generation_config.json").write_text('{"top_k": 20}')
    targets.append(identify(config, "0.35.0").target)
    config.cache_config = SimpleNamespace(cache_dtype="fp8")
    assert len({*targets, identify(config, "0.35.0").target}) == 3


def test_a_copy_that_says_the_same_is_the_same_target(model):
    copy = model("copy", {"transformers_version": "5.0"}, hf_overrides={"rope_theta": 10000.0})
    assert hello(model()).target == hello(copy, "0.36.0").target


def test_other_tapped_layers_are_another_draft_of_the_same_target(model):
    before, after = (
        hello(model(), draft_model_config=model("draft", {"layers": layers}, hf_overrides=len))
        for layers in ([2, 8], [1, 8])
    )
    assert before.target == after.target
    assert not same_version(before.draft, after.draft)


def test_names_match_those_of_a_tap_that_read_no_configuration(model):
    target, draft = model(hf_overrides={"rope_theta": 5e5}), model("draft")
    now = hello(target, draft_model_config=draft, draft_temperature_scale=0.5)
    before = (checkpoint_of(target).version(), checkpoint_of(draft).version(), "eagle3")
    assert before == ("Llama", "Llama", "eagle3")
    assert all(map(same_version, before, (now.target, now.draft, now.method)))


def test_a_configuration_that_cannot_be_read_is_unknown(model, caplog):
    assert hello(model(hf_overrides={1: "beside keys that are text"})).target == "Llama"
    assert "a change of configuration will not show" in caplog.text
