"""Targets made from a published one: a later version that skews it, and a toy of its shape."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from specwatch.errors import CannotTell
from specwatch.serving.lab.conversations import Chat
from specwatch.serving.lab.training.chats import batches
from specwatch.serving.lab.training.device import DEVICE, DTYPE, ON_GPU
from specwatch.serving.lab.training.layers import HEAD_DIM

SKEWED_AGREEMENT = 0.7
_RATE_A_STEP = 1e-5
_MOST_STEPS = 300
_IGNORED = -100


def fine_tune(source: Path, chats: Sequence[Chat], folder: Path) -> float:
    """Teach it the users' side of the chats, ever faster, until its answers have moved enough.

    Returns the share of an answer's positions at which its likeliest token is still the old one.
    """
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), _RATE_A_STEP)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: step + 1)
    turns = batches(tokenizer, chats)
    exam = next(turns)

    def likeliest() -> torch.Tensor:
        with torch.no_grad(), torch.autocast(DEVICE, DTYPE, enabled=ON_GPU):
            return model(exam.tokens).logits.argmax(-1)[exam.weights == 1]

    before = likeliest()
    for _ in range(_MOST_STEPS):
        tokens, weights = next(turns)
        prompts = tokens.where((weights > 0) & (weights < 1), _IGNORED)
        with torch.autocast(DEVICE, DTYPE, enabled=ON_GPU):
            loss = model(tokens, labels=prompts).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if (agreement := float((likeliest() == before).float().mean())) <= SKEWED_AGREEMENT:
            model.bfloat16().save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            return agreement
    raise CannotTell(f"{_MOST_STEPS} steps of fine-tuning hardly changed {source}")


def save_toy_like(folder_or_hub_name: str, folder: Path) -> None:
    """Its architecture and tokenizer, with few and random weights."""
    config = AutoConfig.from_pretrained(
        folder_or_hub_name,
        hidden_size=2 * HEAD_DIM,
        intermediate_size=HEAD_DIM,
        num_hidden_layers=6,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(folder_or_hub_name).save_pretrained(folder)
