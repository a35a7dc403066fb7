"""Run a long-lived command until SIGTERM or Ctrl-C."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import uvloop

log = logging.getLogger(__name__)
_T = TypeVar("_T")
Service = Callable[[asyncio.Event], Coroutine[None, None, _T]]
"""Serves until the event is set."""


def run_until_signalled(serve: Service[_T]) -> _T:
    """The first signal sets the event that `serve` is given. A second one ends the process."""

    async def main() -> _T:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def on_signal(number: signal.Signals) -> None:
            if stop.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal, number)
        return await serve(stop)

    return uvloop.run(main())


def run_until_interrupted(work: Coroutine[None, None, None]) -> None:
    """Run `work` to its end, or cancel it at the first signal and let it clean up."""

    async def serve(stop: asyncio.Event) -> None:
        working, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        working.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await working

    run_until_signalled(serve)


async def run_collector_beside(
    admin: Service[None],
    collector: AbstractAsyncContextManager[None],
    banner: str,
    stop: asyncio.Event,
) -> None:
    """The admin port outlives the collector, which needs it to drain and to ship its last batch."""
    collector_done = asyncio.Event()
    serving = asyncio.create_task(admin(collector_done))
    serving.add_done_callback(lambda _: stop.set())
    try:
        async with collector:
            log.info("%s", banner)
            await stop.wait()
    finally:
        collector_done.set()
        await serving
