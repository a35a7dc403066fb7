import json
import multiprocessing
import random
import struct
import sys
from types import SimpleNamespace

import pytest

from specwatch.serving.tap import checkpoint, weights
from specwatch.serving.tap.vllm.identity import checkpoint_of, identify
from tests.support.fake_vllm import model_config, vllm_config

COMMIT = "0123456789abcdef" * 2 + "01234567"
TENSORS = {f"layers.{n}.weight": random.Random(n).randbytes(50_000) for n in range(20)}
TENSORS["norm.weight"] = b"tiny"


def save(path, tensors, **metadata):
    header, offset = {"__metadata__": metadata}, 0
    for name, data in tensors.items():
        span = [offset, offset + len(data)]
        header[name] = {"dtype": "U8", "shape": [len(data)], "data_offsets": span}
        offset += len(data)
    text = json.dumps(header).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(tensors.values()))


def version(folder, **fields):
    return checkpoint_of(model_config(folder, **fields)).version()


def test_the_same_weights_are_one_version_wherever_and_however_they_are_saved(tmp_path):
    save(tmp_path / "a" / "model.safetensors", TENSORS)
    items = list(reversed(TENSORS.items()))
    save(tmp_path / "b" / "one.safetensors", dict(items[:5]), saved="today")
    save(tmp_path / "b" / "two.safetensors", dict(items[5:]))
    (tmp_path / "b" / "training_args.bin").write_bytes(b"not weights")
    assert version(tmp_path / "a") == version(tmp_path / "b") != "Llama"


@pytest.mark.parametrize("tuned", ["layers.13.weight", "norm.weight"])
def test_one_new_tensor_at_the_same_path_is_a_new_version(tmp_path, tuned):
    save(tmp_path / "model.safetensors", TENSORS)
    before = version(tmp_path)
    save(tmp_path / "model.safetensors", TENSORS | {tuned: TENSORS[tuned][::-1]})
    assert version(tmp_path) != before


def test_the_digest_never_changes_between_releases(tmp_path):
    """If it did, an upgrade of the tap would look like a new target."""
    save(tmp_path / "model.safetensors", TENSORS)
    assert version(tmp_path) == "Llama@c44bfcac799b"


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model.gguf", "broken.safetensors"])
def test_other_formats_are_sampled_as_bytes(tmp_path, name):
    (tmp_path / name).write_bytes(b"a" * 100_000)
    before = version(tmp_path)
    (tmp_path / name).write_bytes(b"b" * 100_000)
    assert version(tmp_path) != before
    assert version(tmp_path / name) == version(tmp_path)


def test_a_huge_model_costs_a_bounded_read(tmp_path, monkeypatch):
    size = 2**24
    header = {
        f"expert.{n}": {"dtype": "U8", "shape": [size], "data_offsets": [n * size, (n + 1) * size]}
        for n in range(5000)
    }
    text = json.dumps(header).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + 5000 * size)
    samples, sample = [], weights._sample
    monkeypatch.setattr(weights, "_sample", lambda *a: samples.append(sample(*a)) or samples[-1])
    assert "@" in version(tmp_path)
    assert sum(map(len, samples)) == 2 * 2**20


def test_weights_that_are_missing_or_unreadable_give_no_digest(tmp_path, monkeypatch, caplog):
    def refuse(place):
        raise PermissionError("Permission denied")

    assert version(tmp_path) == "Llama"
    monkeypatch.setattr(checkpoint, "digest_weights", refuse)
    assert version(tmp_path) == "Llama"
    assert "cannot read the weights" in caplog.text


def test_a_hub_model_is_its_name_and_commit_online_or_offline(tmp_path, monkeypatch):
    snapshot = tmp_path / "models--acme--chat-7b" / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)

    def try_to_load_from_cache(repository, name, revision):
        return str(snapshot / name) if repository == "acme/chat-7b" else None

    hub = SimpleNamespace(try_to_load_from_cache=try_to_load_from_cache)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert version("acme/chat-7b") == version(snapshot) == "acme/chat-7b@0123456789ab"
    assert version("acme/uncached") == "acme/uncached"


def test_streamed_weights_are_named_by_their_address(tmp_path):
    assert version(tmp_path, model_weights="s3://models/chat/v2") == "s3://models/chat/v2"


def test_quantising_at_load_is_a_new_version(tmp_path):
    assert version(tmp_path, quantization="fp8") == "Llama+fp8"
    saved_quantised = SimpleNamespace(quantization_config={"quant_method": "awq"})
    assert version(tmp_path, quantization="awq_marlin", hf_config=saved_quantised) == "Llama"


def test_ngram_has_no_draft(tmp_path):
    target = model_config(tmp_path)
    ngram = SimpleNamespace(method="ngram", num_speculative_tokens=5, draft_model_config=target)
    hello = identify(vllm_config(target, ngram), "0.35.0")
    assert (hello.method, hello.k, hello.draft) == ("ngram", 5, None)


@pytest.mark.parametrize(
    ("method", "parallel", "reported"),
    [("eagle3", False, "eagle3"), ("eagle3", True, "p-eagle"), ("dflash", True, "dflash")],
)
def test_parallel_eagle_is_a_method_of_its_own(tmp_path, method, parallel, reported):
    speculation = SimpleNamespace(
        method=method, parallel_drafting=parallel, num_speculative_tokens=7, draft_model_config=None
    )
    assert identify(vllm_config(model_config(tmp_path), speculation), "0.26.0").method == reported


@pytest.mark.parametrize(
    ("drafts", "verification", "reported"),
    [
        ("greedy", "standard", "eagle3"),
        ("probabilistic", "block", "eagle3+probabilistic+block"),
        ("greedy", "synthetic", "eagle3+synthetic"),
    ],
)
def test_another_way_of_sampling_is_another_method(tmp_path, drafts, verification, reported):
    speculation = SimpleNamespace(
        method="eagle3",
        draft_sample_method=drafts,
        rejection_sample_method=verification,
        num_speculative_tokens=3,
        draft_model_config=None,
    )
    assert identify(vllm_config(model_config(tmp_path), speculation), "0.26.0").method == reported


def test_without_speculation_there_is_no_method(tmp_path):
    hello = identify(vllm_config(model_config(tmp_path)), "0.35.0")
    assert (hello.method, hello.k, hello.draft) == (None, None, None)


@pytest.mark.parametrize(
    ("process", "rank", "ranks", "reported"),
    [("EngineCore", 0, 1, None), ("EngineCore_DP0", 0, 1, 0), ("Ray", 1, 1, 1), ("Ray", 0, 2, 0)],
)
def test_only_data_parallel_engines_have_a_rank(
    tmp_path, monkeypatch, process, rank, ranks, reported
):
    monkeypatch.setattr(multiprocessing.current_process(), "name", process)
    config = vllm_config(model_config(tmp_path), rank=rank, ranks=ranks)
    assert identify(config, "0.35.0").rank == reported
