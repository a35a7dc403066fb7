"""One address and one tap socket, behind which running engines take turns.

To Specwatch a turn looks like a restart with other weights, but costs no time on the GPU.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from specwatch.serving.lab.engine import Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.processes import HOST, LabServer, free_port

_Connect = Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
_CHUNK_BYTES = 2**16


class Switch:
    """A sidecar watches it as it would an engine."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.name = name
        self.tap = lab.sockets / f"{name}.sock"
        self._port = free_port()
        self.server = LabServer(f"http://{HOST}:{self._port}", lab.http)

    @contextlib.asynccontextmanager
    async def turned_to(self, engine: Engine) -> AsyncIterator[None]:
        """Pass requests to the engine and its tap's reports back. The end cuts every connection."""
        writers: list[asyncio.StreamWriter] = []
        to_engine = partial(_forward, partial(asyncio.open_connection, HOST, engine.port), writers)
        to_sidecar = partial(_forward, partial(asyncio.open_unix_connection, self.tap), writers)
        listeners = [
            await asyncio.start_server(to_engine, HOST, self._port),
            await asyncio.start_unix_server(to_sidecar, engine.tap),
        ]
        try:
            yield
        finally:
            for listener in listeners:
                listener.close()
            for writer in writers:
                writer.close()
            engine.tap.unlink(missing_ok=True)


async def _forward(
    connect: _Connect,
    writers: list[asyncio.StreamWriter],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    writers.append(writer)
    with contextlib.closing(writer), contextlib.suppress(OSError):
        far_reader, far_writer = await connect()
        writers.append(far_writer)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
