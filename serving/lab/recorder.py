"""Stands between the gate and a collector, and keeps what the collector answers.

The gate's probes reach no store, so only this lets a run be judged again without the GPU.
"""

import contextlib
import lzma
import time
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from aiohttp import web

from specwatch.serving.lab.processes import HOST, LabServer, free_port

_PASSED_ON = ("Content-Type", "Allow")


class RecordedAnswer(msgspec.Struct, frozen=True, kw_only=True):
    """A collector's admin port carries features and hashes, never text."""

    ts: float
    replica: str
    method: str
    path: str
    request: str
    status: int
    response: str


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved: list[RecordedAnswer] = []
        path.unlink(missing_ok=True)

    @contextlib.asynccontextmanager
    async def before(self, replica: str, collector: LabServer) -> AsyncIterator[str]:
        """Gives the URL that stands for the collector's. The end adds to the file."""

        async def forward(request: web.BaseRequest) -> web.Response:
            method, path, asked = request.method, request.path_qs, await request.read()
            headers = {
                name: request.headers[name] for name in _PASSED_ON if name in request.headers
            }
            async with collector.http.request(
                method, collector.url + path, data=asked or None, headers=headers
            ) as reply:
                answer = await reply.read()
            exchange = RecordedAnswer(
                ts=time.time(),
                replica=replica,
                method=method,
                path=path,
                request=asked.decode(),
                status=reply.status,
                response=answer.decode(),
            )
            self._unsaved.append(exchange)
            headers = {name: reply.headers[name] for name in _PASSED_ON if name in reply.headers}
            return web.Response(status=reply.status, body=answer, headers=headers)

        runner, port = web.ServerRunner(web.Server(forward, access_log=None)), free_port()
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, port).start()
            yield f"http://{HOST}:{port}"
        finally:
            self._save()
            await runner.cleanup()

    def _save(self) -> None:
        with lzma.open(self._path, "ab", preset=1) as file:
            file.write(msgspec.json.Encoder().encode_lines(self._unsaved))
        self._unsaved.clear()
