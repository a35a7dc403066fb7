"""Write heads as folders that vLLM loads, in SpecForge's format, and read them back."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from specwatch.serving.lab.training import layers
from specwatch.serving.lab.training.head import Head
from specwatch.serving.lab.training.parallel_head import MASK_ID, ParallelHead
from specwatch.serving.lab.training.teacher import Teacher

_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_AS_THE_TARGET = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "max_position_embeddings",
    "bos_token_id",
    "eos_token_id",
)


def save_head(head: Head, teacher: Teacher, folder: Path) -> None:
    """It has no embeddings, so vLLM lends it those of the served target."""
    _save(head.state_dict(), teacher, folder, num_hidden_layers=1)


def save_parallel_head(head: ParallelHead, teacher: Teacher, folder: Path) -> None:
    weights = head.state_dict()
    # vLLM passes the mask through `fc`, which is about to take in the scale.
    weights["mask_hidden"] = (weights["mask_hidden"] / weights["input_scale"]).unsqueeze(0)
    _save(weights, teacher, folder, num_hidden_layers=len(head.layers), ptd_token_id=MASK_ID)


def load_head(head: Head, folder: Path) -> None:
    """Give `head` the weights that `save_head` wrote."""
    saved = load_file(folder / "model.safetensors")
    weights = {
        name: torch.cat([saved[part] for part in _parts_of(name)]).float()
        for name, _ in head.named_parameters()
    }
    weights["fc.weight"] /= head.input_scale.cpu()
    head.load_state_dict(weights, strict=False)


def _save(weights: dict[str, Tensor], teacher: Teacher, folder: Path, **own: object) -> None:
    vocab, width = teacher.output.shape
    config = {name: getattr(teacher.config, name) for name in _AS_THE_TARGET} | {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "draft_vocab_size": vocab,
        "tie_word_embeddings": False,
        "hidden_act": "silu",
        "intermediate_size": layers.MLP_RATIO * width,
        "rms_norm_eps": layers.NORM_EPS,
        "rope_theta": layers.ROPE_THETA,
    }
    weights["fc.weight"] = weights["fc.weight"] * weights.pop("input_scale")
    weights["lm_head.weight"] = teacher.output
    stored = {name: part.to("cpu", torch.bfloat16) for name, part in _unfused(weights, width)}
    folder.mkdir(parents=True, exist_ok=True)
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | own, indent=2))


def _unfused(weights: Mapping[str, Tensor], width: int) -> Iterator[tuple[str, Tensor]]:
    for name, weight in weights.items():
        parts = _parts_of(name)
        if "qkv_proj" in name:
            yield from zip(parts, (weight[:width], *weight[width:].chunk(2)), strict=True)
        else:
            yield from zip(parts, weight.chunk(len(parts)), strict=True)


def _parts_of(name: str) -> list[str]:
    module = name.removesuffix(".weight").rpartition(".")[2]
    return [name.replace(module, part) for part in _FUSED.get(module, (module,))]
