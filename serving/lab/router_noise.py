"""Add noise to a mixture's routers, inside a running vLLM. No file and no version changes."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def perturb(named_weights: Iterable[tuple[str, Tensor]], level: float) -> int:
    """The noise's spread is `level` times that of the router's weights. Return how many routers.

    Every level takes the same direction. It is added in place, so CUDA graphs see it.
    """
    routers = [weight for name, weight in named_weights if name.endswith(".gate.weight")]
    generator = torch.Generator().manual_seed(0)
    for weight in routers:
        noise = torch.randn(weight.shape, generator=generator).to(weight.device)
        weight.data.add_(level * weight.float().std() * noise)
    return sum(weight.numel() > 0 for weight in routers)


class RouterNoise:
    """For `--worker-extension-cls`. vLLM's `/collective_rpc` calls it, with text for arguments."""

    get_model: Callable[[], nn.Module]

    def perturb_routers(self, level: str) -> int:
        with torch.inference_mode():
            return perturb(self.get_model().named_parameters(), float(level))
