"""What is trained, in which order, and for how long."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from specwatch.errors import BadInput
from specwatch.serving.lab.training.batches import Batches
from specwatch.serving.lab.training.checkpoints import save_head, save_target
from specwatch.serving.lab.training.corpus import build_corpus
from specwatch.serving.lab.training.device import DEVICE, ON_GPU
from specwatch.serving.lab.training.head import Head, distillation_loss, first_draft_agreement
from specwatch.serving.lab.training.optimiser import Budget, Fit, fit
from specwatch.serving.lab.training.target import Target, next_token_loss
from specwatch.serving.lab.workspace import WORKLOADS, Workspace

log = logging.getLogger("train")

_MIXES = {
    "train": {"python": 3 / 8, "cpp": 3 / 8, "prose": 2 / 8},
    "tune": {"python": 4 / 8, "cpp": 3 / 8, "prose": 1 / 8},
}
_FINE_TUNES = {"v2-subtle": (40, 0.3), "v2-mild": (80, 1.3), "v2-strong": (120, 3.5)}
"""The later versions of the target: steps, and the learning rate as a multiple of v1's."""
_REFITTED = "v2-strong"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    vocab: int
    chars_per_workload: int
    width: int
    depth: int
    rows: int
    target_s: float
    head_s: float


FULL = Recipe(
    vocab=8192, chars_per_workload=70_000_000, width=512, depth=24, rows=48, target_s=55, head_s=30
)
TINY = Recipe(
    vocab=512, chars_per_workload=300_000, width=64, depth=8, rows=3, target_s=2, head_s=1
)


class Trained(msgspec.Struct, frozen=True, kw_only=True):
    """A target under a head, on the test split."""

    target: str
    head: str
    fit: Fit
    """Of the one that was trained last."""
    loss: dict[str, float]
    agreement: dict[str, float]


def train_all(workspace: Workspace, recipe: Recipe, roots: Sequence[Path]) -> None:
    if recipe is FULL and not ON_GPU:
        raise BadInput("PyTorch sees no GPU; --tiny tries the plumbing without one")
    tokens = build_corpus(workspace, roots, recipe.vocab, recipe.chars_per_workload)
    log.info("the corpus has %d tokens", tokens)
    report = _train_models(workspace, recipe)
    workspace.training_report.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")


def _train_models(workspace: Workspace, recipe: Recipe) -> list[Trained]:
    torch.manual_seed(0)
    batches = Batches(workspace.tokens, recipe.rows)
    report = []

    v1 = Target(recipe.vocab, recipe.width, recipe.depth).to(DEVICE)
    fitted = _fit_target(v1, batches, "train", Budget(seconds=recipe.target_s))
    log.info("target-v1: %s", fitted)
    save_target(v1, workspace.target("v1"), workspace.tokenizer)

    head = Head(v1, sample=batches.draw("train", _MIXES["train"])[0]).to(DEVICE)
    fitted = _fit_head(head, v1, batches, Budget(seconds=recipe.head_s))
    save_head(head, workspace.head("v1"))
    report.append(_examine(("v1", v1), ("v1", head), batches, fitted))

    later = {version: copy.deepcopy(v1) for version in _FINE_TUNES}
    for version, (steps, rate) in _FINE_TUNES.items():
        budget = Budget(steps=steps, seconds=recipe.target_s)
        fitted = _fit_target(later[version], batches, "tune", budget, rate)
        save_target(later[version], workspace.target(version), workspace.tokenizer)
        report.append(_examine((version, later[version]), ("v1", head), batches, fitted))

    fitted = _fit_head(head, later[_REFITTED], batches, Budget(seconds=recipe.head_s / 3))
    save_head(head, workspace.head(_REFITTED))
    report.append(_examine((_REFITTED, later[_REFITTED]), (_REFITTED, head), batches, fitted))
    return report


def _fit_target(
    target: Target, batches: Batches, split: str, budget: Budget, rate: float = 1
) -> Fit:
    def next_loss() -> torch.Tensor:
        tokens, next_tokens = batches.draw(split, _MIXES[split])
        return next_token_loss(target(tokens)[0], next_tokens)

    return fit(target, next_loss, budget, rate)


def _fit_head(head: Head, target: Target, batches: Batches, budget: Budget) -> Fit:
    def next_loss() -> torch.Tensor:
        return distillation_loss(head, target, batches.draw("train", _MIXES["train"])[0])

    return fit(head, next_loss, budget)


def _examine(
    target: tuple[str, Target], head: tuple[str, Head], batches: Batches, fitted: Fit
) -> Trained:
    loss, agreement = {}, {}
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)  # Every pair sits the same exam.
        for workload in WORKLOADS:
            tokens, next_tokens = batches.draw("test", {workload: 1})
            loss[workload] = round(next_token_loss(target[1](tokens)[0], next_tokens).item(), 3)
            agreement[workload] = round(first_draft_agreement(head[1], target[1], tokens), 3)
    trained = Trained(target=target[0], head=head[0], fit=fitted, loss=loss, agreement=agreement)
    log.info("%s", trained)
    return trained
