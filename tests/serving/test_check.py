import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.serving.preflight.compatibility import check
from specwatch.serving.preflight.configs import Config, is_hub_name
from specwatch.serving.preflight.shapes import draft_of, target_of

SIZES = {"hidden_size": 4096, "vocab_size": 151936, "max_position_embeddings": 40960}
TARGET = SIZES | {"architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": 36}
SPECULATORS = {
    "speculators_model_type": "eagle3",
    "speculators_config": {"verifier": {"name_or_path": "Qwen/Qwen3-8B"}},
    "target_hidden_size": None,
    "draft_vocab_size": 32000,
    "transformer_layer_config": SIZES,
    "eagle_aux_hidden_state_layer_ids": [2, 18, 33],
}
SPECFORGE = SIZES | {
    "architectures": ["LlamaForCausalLMEagle3"],
    "eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 17, 32]},
}
DFLASH = SIZES | {
    "architectures": ["DFlashDraftModel"],
    "num_target_layers": 36,
    "dflash_config": {"target_layer_ids": [1, 9, 17, 25, 35]},
}
ORIGINAL = SIZES | {"architectures": ["LlamaForCausalLM"], "draft_vocab_size": 32000}
EAGLE_1 = SIZES | {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1}


@pytest.fixture
def run(cli, tmp_path):
    def check_configs(target, draft, *flags, name="Qwen3-8B", save=str.encode):
        for folder, config in ((name, target), ("draft", draft)):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / "config.json").write_bytes(save(json.dumps(config, indent=1)))
        paths = ("--target", tmp_path / name, "--draft", tmp_path / "draft/config.json")
        status, out, err = cli("check", *paths, "--json", *flags)
        if status == 2:
            return status, err
        report = json.loads(out)
        assert status == {"compatible": 0, "incompatible": 1, "unknown": 3}[report["verdict"]]
        return status, "\n".join(f"{p['severity']}: {p['message']}" for p in report["problems"])

    return check_configs


@pytest.mark.parametrize("draft", [SPECULATORS, SPECFORGE, DFLASH, EAGLE_1])
@pytest.mark.parametrize("target", [TARGET, {"hidden_size": 1152, "text_config": TARGET}])
def test_a_matching_pair_has_no_problem(run, target, draft):
    assert run(target, draft) == (0, "")


@pytest.mark.parametrize(
    ("target", "draft", "status", "words"),
    [
        (TARGET | {"hidden_size": 5120}, SPECULATORS, 1, "error: hidden size"),
        (TARGET, SPECFORGE | {"hidden_size": 1024, "target_hidden_size": 4096}, 0, ""),
        (TARGET | {"vocab_size": 128256}, SPECFORGE, 1, "error: vocabulary"),
        (TARGET, SPECULATORS | {"draft_vocab_size": 200_000}, 1, "proposes from 200000"),
        (TARGET | {"num_hidden_layers": 28}, SPECULATORS, 1, "[33] are out of range"),
        (TARGET | {"num_hidden_layers": 33}, SPECULATORS, 0, "the target's last layer"),
        (TARGET | {"num_hidden_layers": 35}, DFLASH, 1, "[35] are out of range"),
        (TARGET | {"num_hidden_layers": 48}, DFLASH, 1, "a target of 36 layers, not 48"),
        (
            TARGET,
            ORIGINAL,
            0,
            "warning: tapped layers: the draft names none, so vLLM guesses 2, 18",
        ),
        (TARGET, SPECFORGE | {"max_position_embeddings": 2048}, 0, "warning: context length"),
        (
            TARGET | {"quantization_config": {"quant_method": "awq"}},
            SPECFORGE,
            0,
            "quantised (awq)",
        ),
        (TARGET | {"quantization_config": {"transform_config": {"a": 1}}}, DFLASH, 0, "rotations"),
        (TARGET, EAGLE_1 | {"hidden_size": 5120}, 1, "error: hidden size"),
        (TARGET, SPECULATORS | {"eagle_aux_hidden_state_layer_ids": ["2", 40.0]}, 1, "[40] are"),
        (TARGET | {"_name_or_path": "\ud800"}, SPECULATORS, 0, "warning: named target"),
        (TARGET, TARGET, 3, "cannot tell"),
        (TARGET, {}, 3, "cannot tell"),
        ({}, SPECULATORS, 3, "the target's hidden size"),
        (TARGET, SPECULATORS | {"transformer_layer_config": None}, 3, "the draft's hidden size"),
        (SPECULATORS, TARGET, 2, "are the two swapped?"),
        (TARGET, [], 2, "expected a JSON object"),
    ],
)
def test_what_configs_reveal(run, target, draft, status, words):
    seen_status, text = run(target, draft)
    assert seen_status == status
    assert words in text


def test_a_short_draft_is_fine_for_short_requests(run):
    draft = SPECFORGE | {"max_position_embeddings": 2048}
    assert run(TARGET, draft, "--max-model-len", 2048) == (0, "")


@pytest.mark.parametrize("kind", ["yarn", "linear", "dynamic"])
def test_the_targets_own_context_counts_its_rope_scaling(run, kind):
    draft = SPECFORGE | {"max_position_embeddings": 2**17}
    rope = {"rope_type": kind, "factor": 4.0, "original_max_position_embeddings": 2**15}
    assert run(TARGET, draft, "--max-model-len", 2**17)[0] == 1
    assert run(TARGET | {"rope_scaling": rope}, draft, "--max-model-len", 2**17) == (0, "")


def test_another_name_is_a_warning_but_a_quantised_copy_is_the_same_model(run):
    status, text = run(TARGET, SPECULATORS, name="Qwen3-8B-legal")
    assert (status, "trained for Qwen/Qwen3-8B, not Qwen3-8B-legal" in text) == (0, True)
    assert run(TARGET, SPECULATORS, name="qwen3-8b-FP8-dynamic") == (0, "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(run, encoding):
    saved = run(TARGET, DFLASH, save=lambda text: text.replace("\n", "\r\n").encode(encoding))
    assert saved == (0, "")


def test_a_broken_config_gets_its_line(run):
    status, message = run(TARGET, DFLASH, save=lambda text: text[:40].encode())
    assert status == 2
    assert "config.json:3: not valid JSON" in message


@pytest.mark.parametrize("path", ["~nobody-at-all/model", "/" + "x" * 300])
def test_a_path_that_cannot_be_gets_one_line(cli, path):
    status, _, err = cli("check", "--target", path, "--draft", path)
    assert (status, err.count("\n")) == (2, 1)


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert is_hub_name("Qwen/Qwen3-8B")
    assert not any(map(is_hub_name, ["models/typo", "./a", "/a/b", "a/config.json", "a/b/c", "a"]))


keys = st.sampled_from([*SPECULATORS, *DFLASH, *SPECFORGE, "text_config", "quantization_config"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))


@given(st.dictionaries(keys, values), st.dictionaries(keys, values))
def test_no_damaged_config_crashes_or_passes_with_another_hidden_size(in_target, in_draft):
    target = target_of(Config(None, TARGET | in_target))
    draft = draft_of(Config(None, SPECFORGE | in_draft))
    if check(target, draft).verdict == "compatible":
        assert target.shape.hidden_size == draft.target_hidden_size is not None


def test_an_exact_key_wins_over_another_spelling(run):
    assert run(TARGET | {"Hidden_Size": 1}, SPECULATORS)[0] == 0
