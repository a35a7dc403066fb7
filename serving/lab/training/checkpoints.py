"""Write the models as Hugging Face folders that vLLM loads."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from specwatch.serving.lab.training import layers
from specwatch.serving.lab.training.corpus import END_ID
from specwatch.serving.lab.training.head import Head
from specwatch.serving.lab.training.target import Target

_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def save_target(target: Target, folder: Path, tokenizer: Path) -> None:
    weights = {
        name if name.startswith("lm_head") else f"model.{name}": weight
        for name, weight in target.state_dict().items()
    }
    _save(folder, weights, architectures=["LlamaForCausalLM"], num_hidden_layers=len(target.layers))
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)


def save_head(head: Head, folder: Path) -> None:
    """In SpecForge's format. It has no embeddings, so vLLM lends it those of the served target."""
    weights = head.state_dict()
    weights["fc.weight"] = weights["fc.weight"] * weights.pop("input_scale")
    _save(
        folder,
        weights,
        architectures=["LlamaForCausalLMEagle3"],
        num_hidden_layers=1,
        draft_vocab_size=len(head.lm_head.weight),
    )


def _save(folder: Path, weights: Mapping[str, Tensor], **particulars: object) -> None:
    vocab, width = weights["lm_head.weight"].shape
    config = particulars | {
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": vocab,
        "bos_token_id": END_ID,
        "eos_token_id": END_ID,
        "tie_word_embeddings": False,
        "hidden_size": width,
        "hidden_act": "silu",
        "intermediate_size": layers.MLP_RATIO * width,
        "num_attention_heads": width // layers.HEAD_DIM,
        "num_key_value_heads": width // layers.HEAD_DIM,
        "max_position_embeddings": layers.CONTEXT,
        "rms_norm_eps": layers.NORM_EPS,
        "rope_theta": layers.ROPE_THETA,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    stored = {name: part.to("cpu", torch.bfloat16) for name, part in _unfused(weights)}
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})


def _unfused(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for name, weight in weights.items():
        module = name.split(".")[-2]
        parts = _FUSED.get(module, (module,))
        for part, rows in zip(parts, weight.chunk(len(parts)), strict=True):
            yield name.replace(module, part), rows
