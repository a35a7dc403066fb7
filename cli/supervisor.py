"""`specwatch serve` runs an engine beside its sidecar. The engine never depends on the sidecar."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specwatch.collector.fallback.notes import SERVE_FOLDER, EngineStart, follow_wishes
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
    fallback: Sequence[str] | None = None
    """The engine with the fallback method, where that is another than its own."""
    sidecar_env: Mapping[str, str] = field(default_factory=dict)
    """What is secret, and so must not stand in a command line."""


async def supervise(launch: Launch, folder: Path, stop: asyncio.Event) -> int | None:
    """Serve until `stop` is set. If the profile's engine exits before that, return its status.

    The sidecar asks for a restart by a note in `folder`. A fallback engine that exits gives way to
    the profile's own.
    """
    environment = {SERVE_FOLDER: str(folder)} if launch.fallback else {}
    sidecar = asyncio.create_task(
        _keep_running(launch.sidecar, {**environment, **launch.sidecar_env})
    )
    start = EngineStart()
    try:
        while not stop.is_set():
            on_fallback = start.side == "fallback"
            command = launch.fallback if on_fallback and launch.fallback else launch.engine
            async with child_process(command, launch.engine_env) as engine:
                await follow_wishes(folder, start, engine, stop)
                status = engine.returncode
                if stop.is_set() or (status is not None and not on_fallback):
                    if launch.relayed:
                        await _end(sidecar)
                    return status
                start = EngineStart("primary" if on_fallback else "fallback", status)
                log.warning("restarting the engine as the %s", start.side)
        return None
    finally:
        await _end(sidecar)


async def _keep_running(command: Sequence[str], environment: Mapping[str, str]) -> None:
    pause_s = RESTART_AFTER_S
    while True:
        async with child_process(command, environment) as sidecar:
            status = await sidecar.wait()
        log.warning("the sidecar exited with status %d; it restarts in %.0f s", status, pause_s)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, MAX_RESTART_AFTER_S)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
