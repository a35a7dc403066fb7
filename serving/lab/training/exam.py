"""How good a target and its head are, on text that neither was trained on."""

import msgspec
import torch
from torch import Tensor

from specwatch.serving.lab.training.batches import Batches
from specwatch.serving.lab.training.head import Head
from specwatch.serving.lab.training.optimiser import Fit
from specwatch.serving.lab.training.parallel_head import ParallelHead
from specwatch.serving.lab.training.target import Target, next_token_loss
from specwatch.serving.lab.workspace import WORKLOADS


class Trained(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A target under a head, on the test split."""

    target: str
    head: str
    fit: Fit
    """Of the one that was trained last."""
    loss: dict[str, float]
    agreement: dict[str, float]
    """How often the first draft token is the target's likeliest."""
    imbalance: dict[str, float] = {}
    """Of a mixture's routing: 1 if the experts are used evenly, up to 8 if the same four are."""


def examine(
    target: tuple[str, Target], head: tuple[str, Head | ParallelHead], batches: Batches, fitted: Fit
) -> Trained:
    trained = Trained(target=target[0], head=head[0], fit=fitted, loss={}, agreement={})
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)  # Every pair sits the same exam.
        for workload in WORKLOADS:
            tokens, next_tokens = batches.draw("test", {workload: 1})
            taught, tapped, imbalance = target[1](tokens)
            drafted = _first_drafts(head[1], target[1], tokens, tapped)
            agrees = drafted[:, :-1].argmax(-1) == taught[:, 1:].argmax(-1)
            trained.loss[workload] = round(next_token_loss(taught, next_tokens).item(), 3)
            trained.agreement[workload] = round(agrees.float().mean().item(), 3)
            if target[1].sparse:
                trained.imbalance[workload] = round(imbalance.item(), 2)
    return trained


def _first_drafts(
    head: Head | ParallelHead, target: Target, tokens: Tensor, tapped: list[Tensor]
) -> Tensor:
    if isinstance(head, ParallelHead):
        return head(target, tokens, tapped)[:, : tokens.shape[1]]
    return head(target.embed(tokens), tapped)[0]
