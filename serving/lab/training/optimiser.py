"""Fit a head within a budget of seconds or steps: Muon for its matrices, Adam for the rest."""

import time
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from specwatch.serving.lab.training.budget import Budget, TrainingRun
from specwatch.serving.lab.training.device import DTYPE, ON_GPU

_MUON_RATE, _ADAM_RATE = 0.01, 0.003
_MOMENTUM = 0.93
_WARM_UP_STEPS = 20
_COOL_DOWN_SHARE = 0.6
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class _Muon:
    """Unlike torch.optim.Muon it stacks matrices of one shape, or small ones idle the GPU."""

    def __init__(self, matrices: list[Tensor]) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self._stacks = [
            (alike, alike[0].new_zeros(len(alike), *shape)) for shape, alike in by_shape.items()
        ]

    def step(self, rate: float) -> None:
        with torch.no_grad():
            for matrices, momentum in self._stacks:
                gradients = torch.stack([matrix.grad for matrix in matrices])
                momentum.lerp_(gradients, 1 - _MOMENTUM)
                updates = _orthogonalised(gradients.lerp_(momentum, _MOMENTUM))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.sub_(update, alpha=rate)


def fit(model: nn.Module, losses: Iterator[Tensor], budget: Budget, rate: float = 1) -> TrainingRun:
    """Train `model` in place. `rate` scales every learning rate."""
    muon = _Muon([weight for weight in model.parameters() if weight.ndim > 1])
    gains = [weight for weight in model.parameters() if weight.ndim == 1]
    adam = torch.optim.Adam(gains, betas=(0.9, 0.95), fused=ON_GPU)
    began = clock_started = time.monotonic()
    steps, spent = 0, 0.0
    while spent < 1:
        steps += 1
        scale = rate * min(steps / _WARM_UP_STEPS, 1, (1 - spent) / _COOL_DOWN_SHARE)
        loss = next(losses)
        loss.backward()
        adam.param_groups[0]["lr"] = _ADAM_RATE * scale
        adam.step()
        muon.step(_MUON_RATE * scale)
        model.zero_grad()
        if steps == 1:
            clock_started = time.monotonic()
        spent = max(steps / budget.steps, (time.monotonic() - clock_started) / budget.seconds)
    return TrainingRun(steps=steps, loss=loss.item(), seconds=time.monotonic() - began)


def _orthogonalised(stack: Tensor) -> Tensor:
    """Push each matrix's singular values towards 1, with five Newton-Schulz steps."""
    rows, columns = stack.shape[-2:]
    if rows > columns:
        return _orthogonalised(stack.mT).mT * (rows / columns) ** 0.5
    a, b, c = _NEWTON_SCHULZ
    x = stack.to(DTYPE)
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
