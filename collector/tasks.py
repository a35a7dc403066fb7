"""Background work that outlives its own faults."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

log = logging.getLogger(__name__)
RESTART_AFTER_S = 5.0


@contextlib.asynccontextmanager
async def in_background(name: str, work: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `work` while the block runs. If it raises, log that and start it again."""

    async def keep_running() -> None:
        while True:
            try:
                return await work()
            except Exception:
                log.exception("%s failed and will restart", name)
            await asyncio.sleep(RESTART_AFTER_S)

    task = asyncio.create_task(keep_running(), name=name)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def until_any(*events: asyncio.Event, at_most_s: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=at_most_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
