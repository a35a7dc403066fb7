"""Run an engine beside its sidecar. The engine never depends on the sidecar."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from specwatch.serving.launch import child_process

log = logging.getLogger(__name__)
RESTART_AFTER_S = 2.0
MAX_RESTART_AFTER_S = 60.0


@dataclass(frozen=True)
class Launch:
    engine: Sequence[str]
    engine_env: Mapping[str, str]
    sidecar: Sequence[str]
    relayed: bool
    """Clients reach the engine through the sidecar, which must therefore drain first."""


async def supervise(launch: Launch, stop: asyncio.Event) -> int | None:
    """Serve until `stop` is set. If the engine exits before that, return its exit status."""
    stopping = asyncio.create_task(stop.wait())
    sidecar = asyncio.create_task(_keep_running(launch.sidecar))
    try:
        async with child_process(launch.engine, launch.engine_env) as engine:
            exited = asyncio.create_task(engine.wait())
            await asyncio.wait([stopping, exited], return_when=asyncio.FIRST_COMPLETED)
            status = engine.returncode
            if launch.relayed:
                await _end(sidecar)
            return status
    finally:
        stopping.cancel()
        await _end(sidecar)


async def _keep_running(command: Sequence[str]) -> None:
    pause_s = RESTART_AFTER_S
    while True:
        async with child_process(command) as sidecar:
            status = await sidecar.wait()
        log.warning("the sidecar exited with status %d; it restarts in %.0f s", status, pause_s)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, MAX_RESTART_AFTER_S)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
