"""Train an EAGLE-3 head for the user's target, on that target's own answers."""

import asyncio
import contextlib
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from specwatch.errors import BadInput
from specwatch.files import read_file
from specwatch.prompts import MAX_FILE_BYTES
from specwatch.serving.lab.conversations import Chat, Conversation, Said, converse, read_deck
from specwatch.serving.lab.engine import Engine, own_setup
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.training.budget import Budget, TrainingRun

_CLIENTS = 768
_CACHE_BYTES = 40 * 2**30
_API_SERVERS = ("--api-server-count", "3")
"""One alone would leave the GPU waiting."""
_HEAD, _CHATS = "head", "chats.jsonl"


class Trained(NamedTuple):
    head: Path
    chats: list[Chat]
    """What it was trained on."""


class _Line(msgspec.Struct):
    messages: Chat


class HeadResult(Result, frozen=True, kw_only=True):
    chats: int
    steps: int
    loss: float


def plan(prompts: Path) -> list[Conversation]:
    deck = read_deck(prompts)
    if not deck.kinds:
        raise BadInput(f"{prompts} holds no prompt")
    return [each for kind in deck.kinds for each in deck.draw(kind, deck.size(kind))]


def read_trained(folder: Path) -> Trained:
    if not (folder / _HEAD / "config.json").is_file():
        raise BadInput(f"{folder} has no head; run `python -m specwatch.serving.lab head` first")
    try:
        lines = msgspec.json.Decoder(_Line).decode_lines(read_file(folder / _CHATS, MAX_FILE_BYTES))
    except msgspec.DecodeError as error:
        raise BadInput(f"{folder / _CHATS}: {error}") from None
    return Trained(folder / _HEAD, [line.messages for line in lines])


async def run(
    lab: Lab, target: str, conversations: Sequence[Conversation], steps: int
) -> HeadResult:
    chats = await answer(lab, target, conversations)
    fit = await train(lab, target, [chats], Budget(steps=steps), lab.results / _HEAD)
    return HeadResult(checks=check_losses([fit]), chats=len(chats), steps=steps, loss=fit.loss)


def check_losses(fits: Iterable[TrainingRun]) -> dict[str, bool]:
    return {"the head's loss is finite": all(math.isfinite(fit.loss) for fit in fits)}


async def answer(
    lab: Lab, target: str, conversations: Sequence[Conversation], seconds: float | None = None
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
