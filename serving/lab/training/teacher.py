"""A published target as the teacher of a head: the states that it reads, and what it must say."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from specwatch.errors import BadInput
from specwatch.serving.lab.training.device import DEVICE, DTYPE, compiled
from specwatch.serving.lab.training.layers import HEAD_DIM

_FAMILIES = ("llama", "granitemoe")
_TEMPERATURE = 0.7
_CROSS_ENTROPY_WEIGHT = 0.25
_ALIGNMENT = 64
"""A GPU multiplies several times more slowly by a vocabulary of an odd size."""


class HiddenStates(NamedTuple):
    embedded: Tensor
    tapped: list[Tensor]
    """The three hidden states that vLLM hands to a head that names none."""
    last: Tensor


class Teacher:
    def __init__(self, folder_or_hub_name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder_or_hub_name)
        model = AutoModelForCausalLM.from_pretrained(folder_or_hub_name, dtype=DTYPE)
        config = self.config = model.config
        if (
            config.model_type not in _FAMILIES
            or config.hidden_size != HEAD_DIM * config.num_attention_heads
        ):
            raise BadInput(
                f"{folder_or_hub_name} is no Llama or Granite MoE with heads of {HEAD_DIM} values"
            )
        self._layers = model.to(DEVICE).eval().requires_grad_(False).model
        self.gain: Tensor = self._layers.norm.weight
        self.output: Tensor = model.lm_head.weight / getattr(config, "logits_scaling", 1)
        """From a last hidden state to logits. A head shares it, and does not train it."""
        self._aligned = functional.pad(self.output, (0, 0, 0, -len(self.output) % _ALIGNMENT))

    def embed(self, tokens: Tensor) -> Tensor:
        return self._layers.embed_tokens(tokens)

    def states(self, tokens: Tensor) -> HiddenStates:
        output = self._layers(tokens, output_hidden_states=True, use_cache=False)
        depth = self.config.num_hidden_layers
        tapped = [output.hidden_states[layer] for layer in (2, depth // 2, depth - 3)]
        return HiddenStates(self.embed(tokens), tapped, output.last_hidden_state)

    def mark(self, drafted: Tensor, taught: Tensor) -> tuple[Tensor, Tensor]:
        """For each pair of last states: a loss, and the chance that a sampled draft is accepted."""
        marks = _mark(drafted.flatten(0, 1), taught.flatten(0, 1), self._aligned, len(self.output))
        loss, accepted = (each.view(drafted.shape[:2]) for each in marks)
        return loss, accepted.detach()


@compiled
def _mark(drafted: Tensor, taught: Tensor, output: Tensor, vocab: int) -> tuple[Tensor, Tensor]:
    """Acceptance is the aim, but only cross-entropy teaches a head that is still far off."""
    ours, theirs = (functional.linear(x, output)[:, :vocab].float() for x in (drafted, taught))
    cross_entropy = -(theirs.softmax(-1) * ours.log_softmax(-1)).sum(-1)
    shared = torch.minimum((ours / _TEMPERATURE).softmax(-1), (theirs / _TEMPERATURE).softmax(-1))
    accepted = shared.sum(-1)
    return _CROSS_ENTROPY_WEIGHT * cross_entropy + 1 - accepted, accepted
