"""Have a target answer prompts, and train an EAGLE-3 head on those answers."""

import asyncio
import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from specwatch.serving.lab.conversations import Chat, Conversation, Said, converse
from specwatch.serving.lab.engine import Engine, own_setup
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.training.budget import Budget, TrainingRun
from specwatch.serving.lab.workspace import DENSE, Workspace

_CLIENTS = 768
_CACHE_BYTES = 40 * 2**30
_API_SERVERS = ("--api-server-count", "3")
"""One alone would leave the GPU waiting."""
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
    lab: Lab, target: str, conversations: Sequence[Conversation], seconds: float
) -> list[Chat]:
    """The target answers in a random order, until the prompts or the seconds run out."""
    engine, setup = Engine(lab, "plain"), own_setup(target, None, _CACHE_BYTES)
    setup = replace(setup, max_batch=_CLIENTS, tapped=False, flags=(*setup.flags, *_API_SERVERS))
    shuffled = random.Random(0).sample(conversations, len(conversations))
    log: list[Said] = []
    async with engine.running(setup):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await converse(engine.server, shuffled, _CLIENTS, log)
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
