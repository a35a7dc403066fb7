# mypy: allow-subclassing-any
"""The EAGLE-3 head (arXiv 2503.01840): one layer that drafts from the target's hidden states.

It is trained as it will run: each draft step reads the hidden state of the step before it.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.device import compiled
from specwatch.serving.lab.training.layers import Attention, Linear, Mlp, Norm, rotation_from
from specwatch.serving.lab.training.target import Target

DRAFT_STEPS = 3
_STEP_DISCOUNT = 0.8


class DraftLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(width)
        self.hidden_norm = Norm(width)
        self.self_attn = Attention(2 * width, width)
        self.post_attention_layernorm = Norm(width)
        self.mlp = Mlp(width)

    def forward(
        self, embedded: Tensor, hidden: Tensor, keys: list[Tensor], values: list[Tensor]
    ) -> Tensor:
        """Take the next draft step at every position, and add its keys and values to the lists."""
        step = len(keys)
        both = torch.cat([self.input_layernorm(embedded), self.hidden_norm(hidden)], dim=-1)
        query, key, value = self.self_attn.split_heads(both, rotation_from(step, hidden))
        keys.append(key)
        values.append(value)
        attended = functional.scaled_dot_product_attention(
            query, torch.cat(keys, dim=2), torch.cat(values, dim=2), _visible(step, hidden)
        )
        hidden = hidden + self.self_attn.merge_heads(attended)
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class Head(nn.Module):
    def __init__(self, target: Target, sample: Tensor) -> None:
        """The tapped states differ much in size, so `sample` tokens set a fixed scale for each."""
        super().__init__()
        width = target.embed_tokens.embedding_dim
        self.fc = Linear(3 * width, width)
        self.midlayer = DraftLayer(width)
        self.norm = copy.deepcopy(target.norm)
        self.lm_head = copy.deepcopy(target.lm_head)
        with torch.no_grad():
            sizes = torch.stack([state.float().square().mean() for state in target(sample).tapped])
        self.register_buffer("input_scale", sizes.rsqrt().repeat_interleave(width))

    def forward(self, embedded: Tensor, tapped: list[Tensor]) -> list[Tensor]:
        """Logits of each draft step: at position t, step j imitates the target at t + 1 + j."""
        hidden = self.fc(torch.cat(tapped, dim=-1) * self.input_scale.to(embedded.dtype))
        keys: list[Tensor] = []
        values: list[Tensor] = []
        logits = []
        for step in range(DRAFT_STEPS):
            hidden = self.midlayer(_ahead(embedded, step), hidden, keys, values)
            logits.append(self.lm_head(self.norm(hidden)))
        return logits


def distillation_loss(head: Head, target: Target, tokens: Tensor) -> Tensor:
    with torch.no_grad():
        taught, tapped, _ = target(tokens)
        embedded = target.embed(tokens)
    return sum(
        _STEP_DISCOUNT**step
        * soft_cross_entropy(drafted, _ahead(taught, step))[:, :-DRAFT_STEPS].mean()
        for step, drafted in enumerate(head(embedded, tapped))
    )


@compiled
def soft_cross_entropy(drafted: Tensor, taught: Tensor) -> Tensor:
    """At each position."""
    return -(taught.float().softmax(-1) * drafted.float().log_softmax(-1)).sum(-1)


def _ahead(x: Tensor, step: int) -> Tensor:
    """Shift position t + 1 + step to t. The last positions wrap around, and mean nothing."""
    return x.roll(-1 - step, dims=1)


def _visible(step: int, like: Tensor) -> Tensor:
    """A draft sees the verified tokens up to its position, then only its own earlier steps."""
    positions = torch.arange(like.shape[1], device=like.device)
    verified, own = positions[:, None] >= positions, positions[:, None] == positions
    return torch.cat([verified, *[own] * step], dim=1)
