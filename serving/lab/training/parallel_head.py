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

from specwatch.serving.lab.training.corpus import END_ID
from specwatch.serving.lab.training.device import compiled
from specwatch.serving.lab.training.head import Head, soft_cross_entropy
from specwatch.serving.lab.training.layers import rotation_at
from specwatch.serving.lab.training.target import Layer, Target

PARALLEL_DRAFTS = 7
MASK_ID = END_ID
_LAYERS = 4
_STRIDE = 4


class ParallelHead(nn.Module):
    def __init__(self, serial: Head) -> None:
        """It starts as a copy of `serial`, with more layers that change nothing yet."""
        super().__init__()
        start, width = copy.deepcopy(serial), len(serial.norm.weight)
        self.fc, self.norm, self.lm_head = start.fc, start.norm, start.lm_head
        self.layers = nn.ModuleList(
            [start.midlayer, *(Layer(width, sparse=False) for _ in range(1, _LAYERS))]
        )
        self.mask_hidden = nn.Parameter(torch.randn(3 * width))
        self.register_buffer("input_scale", start.input_scale)

    def forward(self, target: Target, tokens: Tensor, tapped: list[Tensor]) -> Tensor:
        """Logits for the slots of `slots`: one at position p imitates the target at p + 1."""
        anchors, depths = slots(tokens)
        rows, length = tokens.shape
        masks = len(depths) - length
        with torch.no_grad():
            ids = functional.pad(tokens.roll(-1, dims=1), (0, masks), value=MASK_ID)
            embedded = target.embed(ids)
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
        return self.lm_head(self.norm(hidden))


def slots(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """For each slot, the position that it drafts from, and how many drafts come before it."""
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    masked = positions[:-PARALLEL_DRAFTS:_STRIDE]
    depths = torch.arange(1, PARALLEL_DRAFTS, device=tokens.device)
    return (
        torch.cat([positions, masked.repeat(len(depths))]),
        torch.cat([torch.zeros_like(positions), depths.repeat_interleave(len(masked))]),
    )


def parallel_loss(head: ParallelHead, target: Target, tokens: Tensor) -> Tensor:
    with torch.no_grad():
        taught, tapped, _ = target(tokens)
    anchors, depths = slots(tokens)
    imitated = (anchors + depths + 1) % tokens.shape[1]
    per_slot = soft_cross_entropy(head(target, tokens, tapped), taught[:, imitated])
    return (per_slot * (imitated > 0)).mean()


def _visible(anchors: Tensor, depths: Tensor) -> Tensor:
    """A slot sees the verified tokens up to its position, then only its own earlier masks."""
    verified = (depths == 0) & (anchors <= anchors[:, None])
    return verified | ((anchors == anchors[:, None]) & (depths <= depths[:, None]))


@compiled
def _through(
    layer: nn.Module, normed: Tensor, hidden: Tensor, rotation: Tensor, visible: Tensor
) -> Tensor:
    heads = layer.self_attn.split_heads(normed, rotation)
    attended = functional.scaled_dot_product_attention(*heads, visible)
    hidden = hidden + layer.self_attn.merge_heads(attended)
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))
