"""Run a long-lived command until SIGTERM or Ctrl-C."""

import asyncio
import signal
from collections.abc import Callable, Coroutine

import uvloop


def run_until_signalled(serve: Callable[[asyncio.Event], Coroutine[None, None, None]]) -> None:
    """The first signal sets the event that `serve` is given. A second one ends the process."""

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def on_signal(number: signal.Signals) -> None:
            if stop.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal, number)
        await serve(stop)

    uvloop.run(main())
