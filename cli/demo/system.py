"""What the demo runs on: a playback, a collector's pipeline and a monitor, all in this process."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from random import Random

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from specwatch.admin.server import new_registry
from specwatch.alerts import runbooks
from specwatch.catalogue.metric import Metric
from specwatch.cli.demo.playback import SOURCE, Playback
from specwatch.cli.demo.prompt_stream import PromptStream
from specwatch.collector.delivery.shipper import shipping
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.state import PodState
from specwatch.collector.tasks import in_background
from specwatch.finding import Finding
from specwatch.monitor.server import serve_monitor
from specwatch.network import bound_address
from specwatch.settings.model import Settings


class _Findings(msgspec.Struct):
    findings: list[Finding]


@dataclass
class DemoSystem:
    prompt_stream: PromptStream
    playback: Playback
    monitor_url: str
    session: aiohttp.ClientSession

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
async def running_system(listener: socket.socket, stop: asyncio.Event) -> AsyncIterator[DemoSystem]:
    """`stop` is set if the monitor ends by itself."""
    address, registry = bound_address(listener), new_registry("collector", "monitor")
    with tempfile.TemporaryDirectory(prefix="specwatch-") as folder:
        settings = Settings(state_dir=folder, allow_open_admin=not address.is_loopback)
        state, done = PodState(settings, SOURCE), asyncio.Event()
        monitor = asyncio.create_task(
            serve_monitor(settings, registry, listener, done, runbooks=runbooks.as_html())
        )
        monitor.add_done_callback(lambda _: stop.set())
        try:
            async with (
                aiohttp.ClientSession() as session,
                # Records take the same way as in a fleet: through the spool and the ingest route.
                shipping(address.url, state, Orders(), session, address.url, SOURCE) as spool,
            ):
                playback = Playback(Pipeline(state, registry, spool))
                async with (
                    in_background("the replay engine", playback.engine.run),
                    in_background("the report of its load", playback.report_load),
                ):
                    yield DemoSystem(PromptStream(Random()), playback, address.url, session)
        finally:
            done.set()
            await monitor
