"""Train a head for a published target, and save it."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from torch import Tensor

from specwatch.serving.lab.conversations import Chat
from specwatch.serving.lab.training.budget import Budget, TrainingRun
from specwatch.serving.lab.training.chats import TokenBatch, batches
from specwatch.serving.lab.training.checkpoints import load_head, save_head, save_parallel_head
from specwatch.serving.lab.training.device import DEVICE
from specwatch.serving.lab.training.head import Head, serial_loss
from specwatch.serving.lab.training.optimiser import fit
from specwatch.serving.lab.training.parallel_head import ParallelHead, parallel_loss
from specwatch.serving.lab.training.teacher import Teacher

log = logging.getLogger("train")

_REFIT_RATE = 0.5
_LOG_EVERY_STEPS = 100


def train_head(
    target: str,
    sources: Sequence[Sequence[Chat]],
    budget: Budget,
    folder: Path,
    start: Path | None = None,
) -> TrainingRun:
    """The sources take turns. With `start`, it goes on from that head."""
    teacher = Teacher(target)
    turns = chain.from_iterable(zip(*(batches(teacher.tokenizer, s) for s in sources), strict=True))
    head = _head(teacher, turns, start)

    def losses() -> Iterator[Tensor]:
        for step in count(1):
            loss, accepted = serial_loss(head, teacher, next(turns))
            if step % _LOG_EVERY_STEPS == 0:
                shares = " ".join(f"{share:.2f}" for share in accepted)
                log.info("%s, step %d: drafts are accepted at %s", folder.name, step, shares)
            yield loss

    fitted = fit(head, losses(), budget, _REFIT_RATE if start else 1)
    save_head(head, teacher, folder)
    return fitted


def train_parallel_head(
    target: str, chats: Sequence[Chat], budget: Budget, folder: Path, serial: Path
) -> TrainingRun:
    teacher = Teacher(target)
    turns = batches(teacher.tokenizer, chats)
    start = _head(teacher, turns, serial)
    head = ParallelHead(start, teacher.config.num_key_value_heads).to(DEVICE)
    fitted = fit(head, (parallel_loss(head, teacher, batch) for batch in turns), budget)
    save_parallel_head(head, teacher, folder)
    return fitted


def _head(teacher: Teacher, turns: Iterator[TokenBatch], start: Path | None) -> Head:
    tokens, weights = next(turns)
    # Only answers set the scale, since the first position's states dwarf all others.
    sample = [state[weights == 1] for state in teacher.states(tokens).tapped]
    head: Head = Head(teacher.gain, sample, teacher.config.num_key_value_heads).to(DEVICE)
    if start:
        load_head(head, start)
    return head
