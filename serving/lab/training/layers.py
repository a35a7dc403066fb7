# mypy: allow-subclassing-any
"""The parts of a Llama layer, of which heads are made."""

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_DIM = 64
MLP_RATIO = 3
NORM_EPS = 1e-5
ROPE_THETA = 10_000.0


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, std: float = 0.02) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(outputs, inputs))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype))


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight.shape, self.weight.to(x.dtype), NORM_EPS)


class Mlp(nn.Module):
    """Its output starts at zero, as attention's does, so a new layer changes nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate_up_proj = Linear(width, 2 * MLP_RATIO * width)
        self.down_proj = Linear(MLP_RATIO * width, width, std=0)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, dim=-1)
        return self.down_proj(functional.silu(gate) * up)


class Attention(nn.Module):
    """The projections around attention. What may attend to what is the caller's choice."""

    def __init__(self, inputs: int, width: int, key_heads: int) -> None:
        super().__init__()
        self._widths = width, key_heads * HEAD_DIM, key_heads * HEAD_DIM
        self.qkv_proj = Linear(inputs, sum(self._widths))
        self.o_proj = Linear(width, width, std=0)

    def split_heads(self, x: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each of shape (row, head, position, HEAD_DIM)."""
        queries, keys, values = (
            part.unflatten(-1, (-1, HEAD_DIM)).transpose(1, 2)
            for part in self.qkv_proj(x).split(self._widths, dim=-1)
        )
        queries, keys = _rotate(queries, rotation), _rotate(keys, rotation)
        if (sharing := self._widths[0] // self._widths[1]) > 1:
            keys, values = (part.repeat_interleave(sharing, dim=1) for part in (keys, values))
        return queries, keys, values

    def merge_heads(self, attended: Tensor) -> Tensor:
        return self.o_proj(attended.transpose(1, 2).flatten(2))


def rotation_at(positions: Tensor) -> Tensor:
    """RoPE's cosines and sines."""
    rates = ROPE_THETA ** (torch.arange(0, HEAD_DIM, 2, device=positions.device) / -HEAD_DIM)
    angles = positions[..., None] * rates
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    cos, sin = rotation.unbind()
    real, imaginary = x.chunk(2, dim=-1)
    turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    return torch.cat(turned, dim=-1).to(x.dtype)
