"""Keeps the relay's process running.

The collector holds the listening socket, so while the process restarts, clients wait in the
kernel's queue and none is refused.
"""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable
from time import monotonic

import msgspec

from specwatch.collector.relay.messages import FrameReader, ProxyConfig, ProxyReport, frame
from specwatch.errors import CannotTell

log = logging.getLogger(__name__)
_COMMAND = (sys.executable, "-P", "-m", "specwatch.collector.relay.proxy")
MIN_LIFE_S = 1.0
"""A process that dies at once is started no more often than this."""
EXIT_GRACE_S = 5.0


class Supervisor:
    def __init__(
        self,
        config: ProxyConfig,
        on_report: Callable[[ProxyReport], None],
        on_death: Callable[[], None],
    ) -> None:
        self._config, self._on_report, self._on_death = config, on_report, on_death
        self._writer: asyncio.StreamWriter | None = None
        self._serving = asyncio.Event()
        self._stopping = False

    def configure(self, config: ProxyConfig) -> None:
        """It holds for the requests that come from now on."""
        if config != self._config and self._writer and not self._stopping:
            self._writer.write(frame(config))
        self._config = config

    @contextlib.asynccontextmanager
    async def running(self, listener: socket.socket, counter_fd: int | None) -> AsyncIterator[None]:
        """Enters once requests are served, and leaves once the open ones have ended."""
        keeper = asyncio.create_task(self._keep_running(listener, counter_fd), name="the relay")
        serving = asyncio.create_task(self._serving.wait())
        try:
            await asyncio.wait([keeper, serving], return_when=asyncio.FIRST_COMPLETED)
            if keeper.done():
                raise CannotTell("the relay's process did not start; its log is above")
            yield
        finally:
            self._stopping = True
            serving.cancel()
            listener.close()
            if self._writer:
                self._writer.write_eof()  # as if we had died, but we still hear its reports
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(keeper, self._config.limits.drain_s + EXIT_GRACE_S)

    async def _keep_running(self, listener: socket.socket, counter_fd: int | None) -> None:
        while not self._stopping:
            started_at = monotonic()
            try:
                cause = f"exit status {await self._run_once(listener, counter_fd)}"
            except OSError as error:
                cause = str(error)
            if self._stopping or not self._serving.is_set():
                return
            log.error("the relay's process ended (%s) and will restart", cause)
            self._on_death()
            await asyncio.sleep(started_at + MIN_LIFE_S - monotonic())

    async def _run_once(self, listener: socket.socket, counter_fd: int | None) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [
                fd for fd in (listener.fileno(), theirs.fileno(), counter_fd) if fd is not None
            ]
            process = await asyncio.create_subprocess_exec(
                *_COMMAND,
                *map(str, descriptors),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
            )
        try:
            await self._converse(ours)
            return await process.wait()
        finally:
            if process.returncode is None:
                process.kill()

    async def _converse(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        frames = FrameReader[ProxyReport](msgspec.msgpack.Decoder(ProxyReport))
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if self._stopping:
                return
            self._writer = writer
            try:
                writer.write(frame(self._config))
                while data := await reader.read(2**18):
                    self._serving.set()
                    for report in frames.feed(data):
                        self._on_report(report)
            finally:
                self._writer = None
