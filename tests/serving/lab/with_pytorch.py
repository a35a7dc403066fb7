"""Print, as JSON, the figures of toy models that test_training.py judges. It needs PyTorch."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModelForCausalLM

from specwatch.serving.lab.padding import pad_target
from specwatch.serving.lab.router_noise import perturb
from specwatch.serving.lab.training import chats, parallel_head
from specwatch.serving.lab.training.budget import Budget
from specwatch.serving.lab.training.checkpoints import load_head, save_head, save_parallel_head
from specwatch.serving.lab.training.head import Head, serial_loss
from specwatch.serving.lab.training.layers import rotation_at
from specwatch.serving.lab.training.optimiser import fit
from specwatch.serving.lab.training.teacher import Teacher

MODELS, SCRATCH = map(Path, sys.argv[1:])
CHAT = [{"role": "user", "content": "step"}, {"role": "assistant", "content": "the draft is in"}]


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def shaken(module):
    for weight in module.parameters():
        weight.add_(0.05 * torch.randn_like(weight))
    return module


def padded_and_taught(name, tokens):
    """How far the padded copy's logits, and the teacher's, are from those of Transformers."""
    pad_target(MODELS / name, SCRATCH / name, parameters=3e5)
    plain, padded = (
        AutoModelForCausalLM.from_pretrained(folder / name, dtype=torch.float32)
        for folder in (MODELS, SCRATCH)
    )
    assert padded.config.intermediate_size > plain.config.intermediate_size
    teacher, logits = Teacher(str(MODELS / name)), plain(tokens).logits
    taught = teacher.states(tokens).last @ teacher.output.T
    return error(padded(tokens).logits, logits), error(taught, logits)


def picked_and_loaded(teacher, tokens):
    embedded, tapped, _ = teacher.states(tokens)
    head, loaded = (Head(teacher.gain, [each * scale for each in tapped], 1) for scale in (1, 3))
    save_head(shaken(head), teacher, SCRATCH / "serial")
    load_head(loaded, SCRATCH / "serial")
    at = torch.tensor([[11, 3, 7], [0, 15, 8]])
    everywhere = torch.stack(head(embedded, tapped))
    return (
        error(torch.stack(head(embedded, tapped, at)), everywhere[:, [[0], [1]], at]),
        error(torch.stack(loaded(embedded, tapped)), everywhere),
    )


def parallel_as_served(teacher, tokens, anchor=12):
    """vLLM appends the masks to one request's tokens, and makes an ordinary causal pass."""
    masks, tapped = parallel_head.PARALLEL_DRAFTS - 1, teacher.states(tokens).tapped
    head = shaken(parallel_head.ParallelHead(Head(teacher.gain, tapped, 1), 1))
    trained = head(teacher, tokens, tapped)[0, parallel_head.slots(tokens)[0] == anchor]

    save_parallel_head(head, teacher, folder := SCRATCH / "parallel")
    saved = {name: each.float() for name, each in load_file(folder / "model.safetensors").items()}
    mask_id = json.loads((folder / "config.json").read_text())["ptd_token_id"]
    ids = functional.pad(tokens[:, 1 : anchor + 2], (0, masks), value=mask_id)
    states = [torch.cat(tapped, -1)[:, : anchor + 1], saved["mask_hidden"].expand(1, masks, -1)]
    hidden = torch.cat(states, 1) @ saved["fc.weight"].T
    for index, layer in enumerate(head.layers):
        normed = layer.input_layernorm(hidden if index else teacher.embed(ids))
        if index == 0:
            normed = torch.cat([normed, layer.hidden_norm(hidden)], -1)
        heads = layer.self_attn.split_heads(normed, rotation_at(torch.arange(ids.shape[1])))
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        hidden = hidden + layer.self_attn.merge_heads(attended)
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    return error(head.norm(hidden)[0, anchor:], trained)


def accepted_before_and_after(teacher, batch):
    head = Head(teacher.gain, teacher.states(batch.tokens).tapped, 1)
    before = serial_loss(head, teacher, batch)[1]
    with torch.enable_grad():
        fit(head, iter(lambda: serial_loss(head, teacher, batch)[0], None), Budget(steps=12))
    return [float(shares[0]) for shares in (before, serial_loss(head, teacher, batch)[1])]


def noise_of_router_and_mlp():
    gate = torch.randn(4, 8)
    weights = {"moe.gate.weight": gate.clone(), "mlp.gate_proj.weight": gate.clone()}
    assert perturb(weights.items(), 0.5) == 1
    return [error(weight, gate) for weight in weights.values()]


torch.manual_seed(0)
torch.set_grad_enabled(False)
tokens, teacher = torch.randint(12, (2, 40)), Teacher(str(MODELS / "target-v1"))
batch = next(chats.batches(teacher.tokenizer, [CHAT]))
short = chats.TokenBatch(*(each[:1, :48] for each in batch))
figures = {
    "dense": padded_and_taught("target-v1", tokens),
    "moe": padded_and_taught("target-moe", tokens),
    "serial": picked_and_loaded(teacher, tokens),
    "parallel": parallel_as_served(teacher, tokens[:1]),
    "answer": teacher.tokenizer.decode(batch.tokens[batch.weights == 1]),
    "accepted": accepted_before_and_after(teacher, short),
    "noise": noise_of_router_and_mlp(),
}
print(json.dumps(figures))
