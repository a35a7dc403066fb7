import json
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.serving.preflight.compatibility import check
from specwatch.serving.preflight.configs import ModelConfig, is_hub_name
from specwatch.serving.preflight.shapes import draft_of, target_of
from tests.support.model_configs import (
    ASSISTANT,
    DFLASH,
    DSPARK,
    K3_DSPARK,
    SIZES,
    SMALL,
    SPECFORGE,
    TARGET,
    WITH_DSPARK,
    WITH_MTP,
    rope,
    write_model,
)

SPECULATORS = {
    "speculators_model_type": "eagle3",
    "speculators_config": {"verifier": {"name_or_path": "Qwen/Qwen3-8B"}},
    "target_hidden_size": None,
    "draft_vocab_size": 32000,
    "transformer_layer_config": SIZES,
    "eagle_aux_hidden_state_layer_ids": [2, 18, 33],
}
ORIGINAL = SIZES | {"architectures": ["LlamaForCausalLM"], "draft_vocab_size": 32000}
EAGLE_1 = SIZES | {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1}
NEXTN = WITH_MTP | {"architectures": ["DeepseekV3ForCausalLMNextN"], "num_hidden_layers": 1}
BLOCK_ASSISTANT = {
    "architectures": ["MuseGlimmerAssistantModel"],
    "model_type": "muse_glimmer_assistant",
    "hidden_size": 4096,
    "target_layer_ids": [1, 35],
}
DRAFTS = [SPECULATORS, SPECFORGE, DFLASH, EAGLE_1, DSPARK, K3_DSPARK, SMALL, ASSISTANT, NEXTN]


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


@pytest.mark.parametrize("draft", DRAFTS)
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
        (TARGET | {"num_hidden_layers": 35}, DSPARK, 1, "[35] are out of range"),
        (TARGET, DSPARK | {"draft_vocab_size": 8, "target_layer_ids": [61]}, 1, "out of range"),
        (TARGET, DSPARK | {"hidden_size": 2560}, 1, "error: hidden size"),
        (TARGET, DSPARK | {"num_target_layers": 28}, 1, "a target of 28 layers, not 36"),
        (TARGET, DFLASH | {"num_target_layers": 5}, 0, ""),
        (TARGET, K3_DSPARK | {"target_num_hidden_layers": 40}, 1, "a target of 40 layers"),
        (TARGET, K3_DSPARK | {"num_target_layers": 36}, 1, "names 3, but num_target_layers is 36"),
        (TARGET, ASSISTANT | {"backbone_hidden_size": 2560}, 1, "of size 2560"),
        (TARGET | {"vocab_size": 202048}, BLOCK_ASSISTANT, 0, ""),
        (TARGET, BLOCK_ASSISTANT, 1, "error: vocabulary"),
        (TARGET, NEXTN | {"hidden_size": 7168}, 1, "error: hidden size"),
        (WITH_MTP, WITH_MTP | {"hidden_size": 1024}, 1, "Only its mtp layers would be loaded"),
        (TARGET | {"vocab_size": 152064}, SMALL, 1, "error: vocabulary"),
        (TARGET, SMALL | {"architectures": ["LlamaForCausalLM"]}, 0, "the same tokenizer"),
        (TARGET, SMALL | {"num_nextn_predict_layers": 0}, 0, ""),
        (TARGET, DFLASH | rope("yarn", "4.0", "8192"), 0, "from 40960 to 32768"),
        (SMALL, TARGET, 0, "warning: size: the draft is no smaller"),
        (TARGET, SMALL | {"max_position_embeddings": 2048}, 0, "from 40960 to 2048"),
        (TARGET, DFLASH | rope("yarn"), 0, "lowers the whole server's max_model_len"),
        (TARGET, SMALL | {"medusa_num_heads": 4}, 3, "cannot tell"),
        (TARGET, SMALL | {"architectures": ["BertModel"]}, 3, "cannot tell"),
        (ASSISTANT, TARGET, 2, "are the two swapped?"),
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


@pytest.mark.parametrize("kind", ["linear", "dynamic"])
def test_the_targets_own_context_counts_its_rope_scaling(run, kind):
    draft = SPECFORGE | {"max_position_embeddings": 2**17}
    assert run(TARGET, draft, "--max-model-len", 2**17)[0] == 1
    assert run(TARGET | rope(kind), draft, "--max-model-len", 2**17) == (0, "")


def test_yarn_does_not_lengthen_a_target(run):
    target = TARGET | rope("yarn", original=2**15)
    assert run(target, DFLASH) == (0, "")
    status, text = run(target, DFLASH, "--max-model-len", 2**17)
    assert (status, "set max_position_embeddings to 131072" in text) == (1, True)


def test_rope_for_each_type_of_layer_is_read(run):
    by_layer = {"rope_parameters": {"full_attention": rope("yarn")["rope_scaling"]}}
    assert "from 40960 to 32768" in run(TARGET, DFLASH | by_layer)[1]


@pytest.mark.parametrize(
    ("target", "method"),
    [
        (WITH_MTP | {"quantization_config": {"quant_method": "fp8"}}, "mtp"),
        ({"text_config": TARGET | {"mtp_num_hidden_layers": 1}}, "mtp"),
        (TARGET | {"model_type": "mimo_v2_flash"}, "mtp"),
        (TARGET | {"model_type": "qwen3_next"}, "mtp"),
        (WITH_DSPARK, "dspark"),
        (WITH_MTP | {"num_nextn_predict_layers": 0}, None),
        (TARGET, None),
    ],
)
def test_without_a_draft_the_targets_own_layers_are_checked(cli, tmp_path, target, method):
    status, out, err = cli("check", "--target", write_model(tmp_path, target), "--json")
    if method:
        assert json.loads(out) == {"verdict": "compatible", "problems": [], "method": method}
    else:
        assert (status, "give --draft" in err) == (2, True)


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


keys = st.sampled_from(
    sorted({*chain(*DRAFTS), "quantization_config", "rope_scaling", "rope_type", "factor"})
)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8
)


@pytest.mark.slow
@given(st.dictionaries(keys, values), st.dictionaries(keys, values))
def test_no_damaged_config_crashes_or_passes_with_another_hidden_size(in_target, in_draft):
    target = target_of(ModelConfig(None, TARGET | in_target))
    draft = draft_of(ModelConfig(None, SPECFORGE | in_draft))
    if check(target, draft).verdict == "compatible" and draft.method != "draft_model":
        assert target.shape.hidden_size == draft.target_hidden_size is not None


def test_an_exact_key_wins_over_another_spelling(run):
    assert run(TARGET | {"Hidden_Size": 1}, SPECULATORS)[0] == 0
