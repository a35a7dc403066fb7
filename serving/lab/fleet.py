"""Several engines at once, each with Specwatch beside it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from specwatch.serving.lab.engine import Engine, Setup
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.sidecar import Sidecar


class Replica(NamedTuple):
    engine: Engine
    sidecar: Sidecar


@contextlib.asynccontextmanager
async def fleet(
    lab: Lab, setups: Mapping[str, Setup], **settings: str
) -> AsyncIterator[dict[str, Replica]]:
    """They start and stop together, which takes hardly longer than one alone."""
    stacks = {name: contextlib.AsyncExitStack() for name in setups}

    async def start(name: str) -> Replica:
        engine = Engine(lab, name)
        sidecar = Sidecar(lab, engine)
        await stacks[name].enter_async_context(sidecar.running(**settings))
        await stacks[name].enter_async_context(engine.running(setups[name]))
        await sidecar.wait_for_tap()
        return Replica(engine, sidecar)

    try:
        async with asyncio.TaskGroup() as group:
            starts = {name: group.create_task(start(name)) for name in setups}
        yield {name: task.result() for name, task in starts.items()}
    finally:
        await asyncio.gather(*(stack.aclose() for stack in stacks.values()))
