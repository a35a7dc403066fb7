"""Training needs PyTorch, so most of this runs in the environment that holds it."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from specwatch.errors import BadInput
from specwatch.serving.lab.training.recipe import read_apart
from specwatch.serving.lab.workspace import Workspace, by_workload
from tests.support.processes import TOOLS, require

PYTHON = TOOLS / "vllm/bin/python"
CONFIGS = {
    "dense": {"model_type": "llama"},
    "moe": {
        "model_type": "granitemoe",
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "logits_scaling": 6.0,
    },
}
WORDS = ["the", "of", "draft", "target", "token", "and", "is", "step", "queue", "in"]
TOKENIZER = {
    "tokenizer.json": {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: n for n, word in enumerate(["?", "<end>", *WORDS])},
            "unk_token": "?",
        },
    },
    "tokenizer_config.json": {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<end>",
        "chat_template": "{% for message in messages %}{{ message.content }} {% endfor %}",
    },
}
with_pytorch = pytest.mark.servers
pytestmark = pytest.mark.xdist_group("pytorch")


def python(*arguments):
    done = subprocess.run([PYTHON, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    require(PYTHON, ".ci/install-vllm")
    folder, rng = tmp_path_factory.mktemp("lab"), random.Random(0)
    (folder / "texts").mkdir()
    for name in (f"{number}.{suffix}" for number in range(12) for suffix in ("py", "h", "md")):
        (folder / "texts" / name).write_text(" ".join(rng.choices(WORDS, k=40)))
    for name, config in CONFIGS.items():
        (folder / name).mkdir()
        for file, content in (TOKENIZER | {"config.json": config | {"vocab_size": 15}}).items():
            (folder / name / file).write_text(json.dumps(content))
    sources = [f"--{name}={folder / name}" for name in CONFIGS]
    train = ("-m", "specwatch.serving.lab", "train", folder / "models", "--tiny")
    python(*train, "--root", folder / "texts", *sources)
    return Workspace(folder / "models")


@pytest.fixture(scope="module")
def figures(models, tmp_path_factory):
    script = Path(__file__).with_name("with_pytorch.py")
    return json.loads(python(script, models.root, tmp_path_factory.mktemp("toys")))


@with_pytorch
def test_tiny_training_writes_every_model_that_an_experiment_needs(models):
    folders = [*map(models.target, ("v1", "v2-strong", "moe"))]
    folders += map(models.head, ("v1", "v1-parallel", "moe"))

    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 6
    assert list(by_workload(models.read_prompts())) == ["python", "cpp", "prose"]
    head = json.loads((models.head("moe") / "config.json").read_text())
    assert (head["num_key_value_heads"], head["vocab_size"]) == (1, 15)
    result = json.loads((models.root / "training/v1/result.json").read_text())
    assert result["skewed_agreement"] <= 0.7


@with_pytorch
@pytest.mark.parametrize("target", CONFIGS)
def test_the_padded_target_and_the_teacher_compute_what_transformers_does(figures, target):
    assert max(figures[target]) < 1e-5


@with_pytorch
def test_a_head_is_trained_as_it_will_be_served(figures):
    picked, loaded = figures["serial"]
    assert picked < 1e-5
    assert max(loaded, figures["parallel"]) < 0.02  # a checkpoint is rounded to bfloat16


@with_pytorch
def test_a_head_learns_to_draft_the_answer(figures):
    before, after = figures["accepted"]
    assert figures["answer"] == "the draft is in <end>"
    assert after > before + 0.02


@with_pytorch
def test_noise_reaches_only_the_routers(figures):
    assert figures["noise"] == [pytest.approx(0.5, abs=0.2), 0]


def write(path, *texts, **fields):
    lines = [json.dumps({"messages": [{"role": "user", "content": t}], **fields}) for t in texts]
    path.write_text("\n".join(lines))
    return path


def test_a_prompt_that_is_held_out_is_not_trained_on(tmp_path):
    held_out = write(tmp_path / "held-out.jsonl", "b", kind="maths")

    conversations, kept = read_apart(write(tmp_path / "prompts.jsonl", "a", "b"), held_out)

    assert [turn.messages[0]["content"] for each in conversations for turn in each] == ["a"]
    assert [(prompt.messages[0]["content"], prompt.workload) for prompt in kept] == [("b", "maths")]
    with pytest.raises(BadInput, match="is also in"):
        read_apart(held_out, held_out)
