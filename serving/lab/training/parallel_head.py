# mypy: allow-subclassing-any
"""A P-EAGLE head, which drafts all its tokens in one pass.

The first draft is EAGLE-3's. Each later one comes from a mask: a slot that holds a fixed token and
a learned state, where a serial head has the draft before it. That is harder, so there are more
layers. Masks are trained after every few positions only, as they would multiply the work.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.chats import TokenBatch
from specwatch.serving.lab.training.head import Head
from specwatch.serving.lab.training.layers import Attention, Mlp, Norm, rotation_at
from specwatch.serving.lab.training.teacher import Teacher

PARALLEL_DRAFTS = 7
MASK_ID = 0
_LAYERS = 4
_STRIDE = 4


class _LaterLayer(nn.Module):
    def __init__(self, width: int, key_heads: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(width)
        self.self_attn = Attention(width, width, key_heads)
        self.post_attention_layernorm = Norm(width)
        self.mlp = Mlp(width)


class ParallelHead(nn.Module):
    def __init__(self, serial: Head, key_heads: int) -> None:
        """It starts as a copy of `serial`, with more layers that change nothing yet."""
        super().__init__()
        start, width = copy.deepcopy(serial), len(serial.norm.weight)
        self.fc, self.norm = start.fc, start.norm
        self.layers = nn.ModuleList(
            [start.midlayer, *(_LaterLayer(width, key_heads) for _ in range(1, _LAYERS))]
        )
        self.mask_hidden = nn.Parameter(torch.randn(3 * width))
        self.register_buffer("input_scale", start.input_scale)

    def forward(self, teacher: Teacher, tokens: Tensor, tapped: list[Tensor]) -> Tensor:
        """Last states for the slots of `slots`: one at position p imitates the target at p + 1."""
        anchors, depths = slots(tokens)
        rows, length = tokens.shape
        masks = len(depths) - length
        embedded = teacher.embed(functional.pad(tokens.roll(-1, dims=1), (0, masks), value=MASK_ID))
        read = self.fc(torch.cat(tapped, dim=-1) * self.input_scale.to(embedded.dtype))
        hidden = torch.cat(
            [read, self.fc(self.mask_hidden.to(read.dtype)).expand(rows, masks, -1)], 1
        )

        rotation, visible = rotation_at(anchors + depths), _visible(anchors, depths)
        first, *later = self.layers
        both = torch.cat([first.input_layernorm(embedded), first.hidden_norm(hidden)], dim=-1)
        hidden = _through(first, both, hidden, rotation, visible)
        for layer in later:
            hidden = _through(layer, layer.input_layernorm(hidden), hidden, rotation, visible)
        return self.norm(hidden)


def slots(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """For each slot, the position that it drafts from, and how many drafts come before it."""
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    masked = positions[::_STRIDE]
    depths = torch.arange(1, PARALLEL_DRAFTS, device=tokens.device)
    return (
        torch.cat([positions, masked.repeat(len(depths))]),
        torch.cat([torch.zeros_like(positions), depths.repeat_interleave(len(masked))]),
    )


def parallel_loss(head: ParallelHead, teacher: Teacher, batch: TokenBatch) -> Tensor:
    tokens, weights = batch
    _, tapped, last = teacher.states(tokens)
    anchors, depths = slots(tokens)
    imitated = (anchors + depths + 1).clamp(max=tokens.shape[1] - 1)
    loss, _ = teacher.mark(head(teacher, tokens, tapped), last[:, imitated])
    guessed = functional.pad(weights, (0, PARALLEL_DRAFTS + 1))[:, anchors + depths + 2]
    return (loss * guessed).mean()


def _visible(anchors: Tensor, depths: Tensor) -> Tensor:
    """A slot sees the verified tokens up to its position, then only its own earlier masks."""
    verified = (depths == 0) & (anchors <= anchors[:, None])
    return verified | ((anchors == anchors[:, None]) & (depths <= depths[:, None]))


def _through(
    layer: nn.Module, normed: Tensor, hidden: Tensor, rotation: Tensor, visible: Tensor
) -> Tensor:
    heads = layer.self_attn.split_heads(normed, rotation)
    attended = functional.scaled_dot_product_attention(*heads, visible)
    hidden = hidden + layer.self_attn.merge_heads(attended)
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))
