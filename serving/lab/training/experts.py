# mypy: allow-subclassing-any
"""A mixture of experts as Qwen3-MoE has it: softmax, the top few, and their weights rescaled."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from specwatch.serving.lab.training.layers import Linear

EXPERTS, ACTIVE_EXPERTS = 32, 4
EXPERT_RATIO = 1 / 4
"""An expert's width over the model's."""


class Experts(nn.Module):
    """Every expert runs on every token and the unchosen count for nothing.

    That is eight times the arithmetic, but in two large products of a fixed shape.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = int(EXPERT_RATIO * width)
        self.gate = Linear(width, EXPERTS)
        self.gate_up_proj = nn.Parameter(0.02 * torch.randn(EXPERTS, 2 * inner, width))
        self.down_proj = nn.Parameter(torch.zeros(EXPERTS, width, inner))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the imbalance of the routing (arXiv 2101.03961), which is 1 at best."""
        preference = self.gate(x).float().softmax(-1)
        top, experts = preference.topk(ACTIVE_EXPERTS)
        weights = torch.zeros_like(preference).scatter(-1, experts, top / top.sum(-1, keepdim=True))

        both = functional.linear(x, self.gate_up_proj.flatten(0, 1).to(x.dtype))
        gate, up = both.unflatten(-1, (EXPERTS, -1)).chunk(2, dim=-1)
        inner = functional.silu(gate) * up * weights.unsqueeze(-1).to(x.dtype)
        down = self.down_proj.transpose(0, 1).flatten(1).to(x.dtype)

        load = (weights > 0).float().mean((0, 1)) / ACTIVE_EXPERTS
        imbalance = EXPERTS * (load * preference.mean((0, 1))).sum()
        return functional.linear(inner.flatten(-2), down), imbalance
