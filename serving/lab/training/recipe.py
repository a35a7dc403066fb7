"""What `train` makes of a published target, and in which order."""

import asyncio
import math
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from specwatch.errors import BadInput
from specwatch.serving.lab.conversations import Chat, Conversation, read_deck
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.training import answers
from specwatch.serving.lab.training.budget import Budget, TrainingRun
from specwatch.serving.lab.workspace import DENSE, PARALLEL, SKEWED, HeldOutPrompt

_TINY = Budget(steps=2)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    conversations: Sequence[Conversation]
    families: Collection[str]
    answer_s: float
    train_s: float
    tiny: bool


class TrainResult(Result, frozen=True, kw_only=True):
    source: str
    chats: int
    heads: dict[str, TrainingRun]
    skewed_agreement: float | None = None


def read_apart(prompts: Path, held_out: Path) -> tuple[list[Conversation], list[HeldOutPrompt]]:
    """Each kind that is held out is a workload. A prompt that is in both is not trained on."""
    kept = [
        HeldOutPrompt(turn.messages, kind)
        for kind, conversation in _read_all(held_out)
        for turn in conversation
    ]
    taken = {str(prompt.messages[-1].get("content")) for prompt in kept}
    conversations = [
        conversation
        for _, conversation in _read_all(prompts)
        if taken.isdisjoint(str(turn.messages[-1].get("content")) for turn in conversation)
    ]
    if not conversations:
        raise BadInput(f"every prompt of {prompts} is also in {held_out}")
    return conversations, kept


def _read_all(path: Path) -> list[tuple[str, Conversation]]:
    if not (deck := read_deck(path)).kinds:
        raise BadInput(f"{path} holds no prompt")
    return [(kind, each) for kind in deck.kinds for each in deck.draw(kind, deck.size(kind))]


async def run(lab: Lab, version: str, source: str, recipe: Recipe) -> TrainResult:
    """Make `source` the target of this version, and train all that derives from it."""
    from specwatch.serving.lab.training import fitting, targets
    from specwatch.serving.lab.training.device import ON_GPU

    if not (ON_GPU or recipe.tiny):
        raise BadInput("PyTorch sees no GPU; --tiny tries the plumbing without one")
    await lab.turns.wait_until_alone()
    workspace, target = lab.workspace, lab.workspace.target(version)
    await asyncio.to_thread(_place, source, target, recipe.tiny)
    if recipe.tiny:
        chats, budget = _echoes(recipe.conversations), _TINY
    else:
        chats = await answers.answer(lab, version, recipe.conversations, recipe.answer_s)
        budget = Budget(seconds=recipe.train_s)

    serial, agreement = workspace.head(version), None
    heads = {version: await answers.train(lab, str(target), [chats], budget, serial)}
    if version == DENSE and "parallel" in recipe.families:
        heads[PARALLEL] = await asyncio.to_thread(
            fitting.train_parallel_head,
            str(target),
            chats,
            budget,
            workspace.head(PARALLEL),
            serial,
        )
    if version == DENSE and "skewed" in recipe.families:
        agreement = await asyncio.to_thread(
            targets.fine_tune, target, chats, workspace.target(SKEWED)
        )
    return TrainResult(
        checks={"each loss is finite": all(math.isfinite(run.loss) for run in heads.values())},
        source=source,
        chats=len(chats),
        heads=heads,
        skewed_agreement=agreement,
    )


def _place(source: str, target: Path, tiny: bool) -> None:
    from huggingface_hub import snapshot_download

    from specwatch.serving.lab.training.targets import save_toy_like

    if Path(source) == target.resolve():
        return
    if target.is_symlink():
        target.unlink()
    shutil.rmtree(target, ignore_errors=True)
    if tiny:
        save_toy_like(source, target)
    elif Path(source).is_dir():
        target.symlink_to(source)
    else:
        patterns = ["*.json", "*.jinja", "*.txt", "*.safetensors"]
        target.symlink_to(snapshot_download(source, allow_patterns=patterns))


def _echoes(conversations: Sequence[Conversation]) -> list[Chat]:
    """A toy needs no engine: each prompt stands for its own answer."""
    return [
        [*turn.messages, turn.messages[-1] | {"role": "assistant"}]
        for conversation in conversations[:100]
        for turn in conversation
    ]
