"""What the demo runs on: a replay engine and `specwatch up`, all in this process."""

import asyncio
import contextlib
import os
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from specwatch.catalogue.metric import Metric
from specwatch.cli.demo.threshold import Served
from specwatch.cli.up import serve_together
from specwatch.finding import Finding
from specwatch.network import Address, bound_address, listen_on
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.engine import Engine, Generation
from specwatch.serving.replay.recording import K
from specwatch.serving.replay.server import ReplayServer
from specwatch.settings.model import Settings
from specwatch.settings.probes import ProbeSettings

MODEL = "replay"
_MAX_SOCKET_FOLDER_CHARS = 60
"""A Unix socket's whole path has room for about 100."""


class _Findings(msgspec.Struct):
    findings: list[Finding]


@dataclass
class Stage:
    server: ReplayServer
    engine_url: str
    monitor_url: str
    session: aiohttp.ClientSession
    served: list[Served] = field(default_factory=list)
    """The story's requests as the engine saw them, for the chart and the plain threshold."""

    def note(self, generation: Generation) -> None:
        if generation.ask.probe is None:
            steps = generation.accepted
            self.served.append(Served(time.time(), K * len(steps), sum(steps)))

    async def findings(self) -> list[Finding]:
        return msgspec.json.decode(await self._get("/api/v1/findings"), type=_Findings).findings

    async def metric(self, metric: Metric) -> float | None:
        """The sum of its series; None if it has none."""
        lines = (await self._get("/metrics")).splitlines(keepends=True)
        page = "".join(line for line in lines if line.startswith(metric.name))
        values = [s.value for f in text_string_to_metric_families(page) for s in f.samples]
        return sum(values) if values else None

    async def _get(self, path: str) -> str:
        async with self.session.get(self.monitor_url + path, raise_for_status=True) as response:
            return await response.text()


@contextlib.asynccontextmanager
async def set_stage(listener: socket.socket, stop: asyncio.Event) -> AsyncIterator[Stage]:
    """`stop` is set if the collector or the monitor ends by itself."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]  # replayed figures must not reach anyone's real telemetry
    is_deep = len(tempfile.gettempdir()) > _MAX_SOCKET_FOLDER_CHARS
    temporary = tempfile.TemporaryDirectory(prefix="specwatch-", dir="/tmp" if is_deep else None)
    with (
        temporary as folder,
        listen_on(Address("127.0.0.1", 0), "the replay engine") as engine_listener,
    ):
        settings = Settings(
            upstream=bound_address(engine_listener).url,
            tap=f"{folder}/tap.sock",
            replica="replay-0",
            state_dir=folder,
            allow_open_admin=not bound_address(listener).is_loopback,
            probes=ProbeSettings(first_round_s=1, pause_s=0),
        )
        server = ReplayServer(Engine(MODEL, Controls()), settings.tap)
        urls = bound_address(engine_listener).url, bound_address(listener).url
        async with server.serving(engine_listener), aiohttp.ClientSession() as session:
            done = asyncio.Event()
            watching = asyncio.create_task(serve_together(settings, listener, done))
            watching.add_done_callback(lambda _: stop.set())
            try:
                yield Stage(server, *urls, session)
            finally:
                done.set()
                await watching
