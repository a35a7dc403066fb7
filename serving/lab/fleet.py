"""Several engines at once, each with Specwatch beside it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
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
    engines = {name: Engine(lab, name) for name in setups}
    sidecars = {name: Sidecar(lab, engines[name]) for name in setups}
    servers = [engines[name].running(setups[name]) for name in setups]
    servers += [sidecar.running(**settings) for sidecar in sidecars.values()]
    async with together(servers):
        for sidecar in sidecars.values():
            await sidecar.wait_for_engine()
        yield {name: Replica(engines[name], sidecars[name]) for name in setups}


@contextlib.asynccontextmanager
async def together(servers: Iterable[AbstractAsyncContextManager[None]]) -> AsyncIterator[None]:
    """Start them at once and stop them at once, which takes hardly longer than one alone."""
    stacks = []
    try:
        async with asyncio.TaskGroup() as group:
            for server in servers:
                stacks.append(contextlib.AsyncExitStack())
                group.create_task(stacks[-1].enter_async_context(server))
        yield
    finally:
        await asyncio.gather(*(stack.aclose() for stack in stacks))
