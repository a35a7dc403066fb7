"""Have a target answer prompts, and train an EAGLE-3 head on those answers."""

import asyncio
import contextlib
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from specwatch.serving.lab.conversations import Chat, Conversation, Said, converse
from specwatch.serving.lab.engine import NEWER_RUNNER, Engine, Setup
from specwatch.serving.lab.fleet import together
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.training.budget import Budget, TrainingRun
from specwatch.serving.lab.workspace import DENSE, Workspace

_ENGINES = 4
"""A small target waits for its engine's Python, so one alone would leave the GPU idle."""
_CLIENTS = 224
"""Of each engine. Together they stay under the usual limit of 1,024 open files."""
_CACHE_BYTES = 10 * 2**30
_CHATS = "chats.jsonl"


class Trained(NamedTuple):
    head: Path
    chats: list[Chat]
    """What it was trained on."""


class _Line(msgspec.Struct):
    messages: Chat


def read_trained(workspace: Workspace) -> Trained:
    file = workspace.require(workspace.training / DENSE / _CHATS)
    lines = msgspec.json.Decoder(_Line).decode_lines(file.read_bytes())
    return Trained(workspace.require(workspace.head(DENSE)), [line.messages for line in lines])


async def answer(
    lab: Lab, version: str, conversations: Sequence[Conversation], seconds: float
) -> list[Chat]:
    """That target answers in a random order, until the prompts or the seconds run out."""
    setup = Setup(
        target=version,
        speculation=None,
        timed=True,
        tapped=False,
        max_batch=_CLIENTS,
        cache_bytes=_CACHE_BYTES,
        env=NEWER_RUNNER,
    )
    engines = [Engine(lab, f"plain-{number}") for number in range(_ENGINES)]
    shuffled = random.Random(0).sample(conversations, len(conversations))
    log: list[Said] = []
    async with together(engine.running(setup) for engine in engines):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), asyncio.TaskGroup() as group:
                for first, engine in enumerate(engines):
                    share = shuffled[first::_ENGINES]
                    group.create_task(converse(engine.server, share, _CLIENTS, log))
    chats = [said.chat for said in log]
    (lab.results / _CHATS).write_bytes(msgspec.json.Encoder().encode_lines(list(map(_Line, chats))))
    return chats


async def train(
    lab: Lab,
    target: str,
    sources: Sequence[Sequence[Chat]],
    budget: Budget,
    folder: Path,
    start: Path | None = None,
) -> TrainingRun:
    from specwatch.serving.lab.training.fitting import train_head  # it needs PyTorch

    lab.log.info("training %s on %s chats", folder.name, " and ".join(str(len(s)) for s in sources))
    fit = await asyncio.to_thread(train_head, target, sources, budget, folder, start)
    lab.log.info("%s", fit)
    return fit
