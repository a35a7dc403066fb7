# mypy: allow-subclassing-any
"""The EAGLE-3 head (arXiv 2503.01840): one layer that drafts from the target's hidden states.

It is trained as it will run: each draft step reads the hidden state of the step before it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.chats import TokenBatch
from specwatch.serving.lab.training.layers import Attention, Linear, Mlp, Norm, rotation_at
from specwatch.serving.lab.training.teacher import Teacher

DRAFT_STEPS = 4
_DRAFTED_SHARE = 5 / 8
"""Of a row's positions. The rest are mostly prompt and padding."""
_LEAST_REACH = 0.1


class DraftLayer(nn.Module):
    def __init__(self, width: int, key_heads: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(width)
        self.hidden_norm = Norm(width)
        self.self_attn = Attention(2 * width, width, key_heads)
        self.post_attention_layernorm = Norm(width)
        self.mlp = Mlp(width)

    def project(
        self, embedded: Tensor, hidden: Tensor, positions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values. `positions` has a row for each row of the others."""
        both = torch.cat([self.input_layernorm(embedded), self.hidden_norm(hidden)], dim=-1)
        return self.self_attn.split_heads(both, rotation_at(positions[:, None]))

    def forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.self_attn.merge_heads(attended)
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class Head(nn.Module):
    def __init__(self, gain: Tensor, sample: list[Tensor], key_heads: int) -> None:
        """It starts with the `gain` of the target's last norm.

        The tapped states differ much in size, so a `sample` of them sets a fixed scale for each.
        """
        super().__init__()
        width = len(gain)
        self.fc = Linear(3 * width, width)
        self.midlayer = DraftLayer(width, key_heads)
        self.norm = Norm(width)
        self.norm.load_state_dict({"weight": gain})
        sizes = torch.stack([state.detach().float().square().mean() for state in sample])
        self.register_buffer("input_scale", sizes.rsqrt().repeat_interleave(width))

    def forward(
        self, embedded: Tensor, tapped: list[Tensor], at: Tensor | None = None
    ) -> list[Tensor]:
        """Last states of each draft step: from position t, step j imitates the target at t + 1 + j.

        `at` holds the positions of each row to draft from. Unset, it drafts from all.
        """
        everywhere = torch.arange(embedded.shape[1], device=embedded.device)[None]
        at = everywhere if at is None else at
        layer = self.midlayer
        hidden = self.fc(torch.cat(tapped, dim=-1) * self.input_scale.to(embedded.dtype))
        _, keys, values = layer.project(_ahead(embedded, 0), hidden, everywhere)
        # A draft sees the verified tokens up to its position, then only its own earlier steps.
        visible, own = everywhere <= at[..., None], at[..., None] == at[:, None]
        hidden, drafted = picked(hidden, at), []
        for step in range(DRAFT_STEPS):
            query, key, value = layer.project(picked(_ahead(embedded, step), at), hidden, at + step)
            if step:
                keys, values = torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)
                visible = torch.cat([visible, own], dim=-1)
            attended = functional.scaled_dot_product_attention(
                query, keys, values, visible[:, None]
            )
            hidden = layer(hidden, attended)
            drafted.append(self.norm(hidden))
        return drafted


def picked(x: Tensor, at: Tensor) -> Tensor:
    """The states of each row at that row's positions."""
    return x.take_along_dim(at[..., None], dim=1)


def serial_loss(head: Head, teacher: Teacher, batch: TokenBatch) -> tuple[Tensor, list[Tensor]]:
    """And for each draft step, the mean chance that its draft is accepted.

    A later draft counts as far as the drafts before it are accepted, as it does in serving.
    """
    tokens, weights = batch
    length = tokens.shape[1]
    # The first draft from position t guesses the token at t + 2.
    guessed = functional.pad(weights, (0, DRAFT_STEPS + 1))[:, 2:]
    shuffled = guessed[:, :length] * (1 + torch.rand_like(weights))
    at = shuffled.topk(round(length * _DRAFTED_SHARE)).indices
    embedded, tapped, last = teacher.states(tokens)
    total, reach, shares = weights.new_zeros(()), weights.new_ones(at.shape), []
    for step, drafted in enumerate(head(embedded, tapped, at)):
        loss, accepted = teacher.mark(drafted, picked(last, (at + 1 + step).clamp(max=length - 1)))
        weight = guessed.take_along_dim(at + step, dim=1)
        total = total + (loss * weight * reach.clamp(min=_LEAST_REACH)).mean()
        reach = reach * accepted
        shares.append((accepted * weight).sum() / weight.sum())
    return total, shares


def _ahead(x: Tensor, step: int) -> Tensor:
    """Shift position t + 1 + step to t. The last positions wrap around, and mean nothing."""
    return x.roll(-1 - step, dims=1)
