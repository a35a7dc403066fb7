"""What an experiment is given: the models, a folder for its results, and its turn on the GPU."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from specwatch.serving.lab.workspace import Workspace


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """Each experiment adds its figures."""

    checks: dict[str, bool]
    """What the experiment set out to show, and whether it did."""


class Turns:
    """Servers start slowly, so experiments overlap. One that measures time waits for quiet."""

    def __init__(self, experiments: int) -> None:
        self._working = experiments
        self._changed = asyncio.Condition()

    async def leave(self) -> None:
        async with self._changed:
            self._working -= 1
            self._changed.notify_all()

    async def wait_until_alone(self) -> None:
        """Return when every other experiment has ended, or waits here too."""
        await self.leave()
        async with self._changed:
            try:
                await self._changed.wait_for(lambda: self._working == 0)
            finally:
                self._working += 1


@dataclass(frozen=True, kw_only=True)
class Lab:
    workspace: Workspace
    results: Path
    scratch: Path
    """It goes when the run ends."""
    sockets: Path
    """Has a short path, as Unix sockets need."""
    vllm: Sequence[str]
    """The command that stands for `vllm`."""
    http: aiohttp.ClientSession
    turns: Turns
    log: logging.Logger

    @property
    def commands_log(self) -> Path:
        return self.results / "commands.log"
