"""A peer in Python that only forwards bytes, and notes when each read came.

It parses nothing and makes no record. Its arguments are its own port and the engine's.
"""

import asyncio
import sys
from time import monotonic
from typing import cast

import uvloop


class _FromEngine(asyncio.Protocol):
    def __init__(self, client: asyncio.Transport) -> None:
        self._write = client.write
        self._times: list[float] = []

    def data_received(self, data: bytes) -> None:
        self._write(data)
        self._times.append(monotonic())


async def _serve(port: int, engine_port: int) -> None:
    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = cast(asyncio.Transport, writer.transport)
        engine, _ = await asyncio.get_running_loop().create_connection(
            lambda: _FromEngine(client), "127.0.0.1", engine_port
        )
        while request := await reader.read(2**16):
            engine.write(request)
        engine.close()
        writer.close()

    server = await asyncio.start_server(forward, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*map(int, sys.argv[1:])))
