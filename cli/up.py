"""`specwatch up`: a collector and a monitor in one process, on one admin port."""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from specwatch.cli import options
from specwatch.cli.lifetime import run_collector_beside, run_until_signalled
from specwatch.cli.output import start_logging
from specwatch.network import (
    MONITOR_ADMIN,
    bound_address,
    listen_on,
    parse_address,
    parse_engine_url,
)
from specwatch.settings.loading import load_settings
from specwatch.settings.model import Settings

if TYPE_CHECKING:
    from specwatch.monitor.server import Monitor

log = logging.getLogger(__name__)
_RETRY_S = 2


@click.command(
    "up",
    epilog="""\b
Examples:
  specwatch up --upstream http://127.0.0.1:8000 --tap ~/.local/state/specwatch/tap.sock
  specwatch up --upstream http://127.0.0.1:8000 --listen 127.0.0.1:8100""",
)
@options.upstream
@options.tap
@options.listen
@options.admin
@options.db
@options.deployment
@options.replica
@options.allow_open_admin
@options.config
def command(config: Path | None, **flags: str | bool | None) -> None:
    """Watch one engine, with the collector and the monitor together.

    With neither --tap nor --listen it reads the engine's counters only. Pages, API and /metrics
    are on the admin port, 127.0.0.1:8102 by default.
    """
    from specwatch.admin.access import ALL_ROLES, Access

    settings = load_settings(config, **flags)
    if not (settings.listen or settings.tap):  # no request depends on it, so it may refuse
        from specwatch.monitor.store.location import parse_location

        parse_location(settings.db_url)
    start_logging()
    address = parse_address(settings.admin or MONITOR_ADMIN, "--admin")
    Access(settings, address, ALL_ROLES)  # refuses an open port before it is ever bound
    listener = listen_on(address, "--admin")
    run_until_signalled(lambda stop: serve_together(settings, listener, stop))


async def serve_together(settings: Settings, listener: socket.socket, stop: asyncio.Event) -> None:
    """Whatever fails in the monitor, the collector goes on, and it alone decides readiness."""
    from specwatch.admin.access import ALL_ROLES, Access
    from specwatch.admin.server import new_registry
    from specwatch.collector.service import Collector
    from specwatch.collector.tasks import in_background
    from specwatch.monitor.admin_port import AdminPort, RunningMonitor

    address = bound_address(listener)
    access, registry = Access(settings, address, ALL_ROLES), new_registry("collector", "monitor")
    # Records take the same way as in a fleet: through the spool and the ingest route.
    shipping_here = msgspec.structs.replace(settings, monitor=address.url)
    collector = Collector(shipping_here, registry, spool_name=settings.db_url)
    port = AdminPort(
        registry, access, not_ready=collector.not_ready, routes=collector.routes(access)
    )
    collecting = asyncio.Event()

    @contextlib.asynccontextmanager
    async def collect() -> AsyncIterator[None]:
        looking = functools.partial(say_if_blind, settings)
        async with collector.running(), in_background("the first look", looking):
            collecting.set()
            yield

    @functools.cache
    def prepare() -> "Monitor":
        from specwatch.alerts import runbooks
        from specwatch.monitor.server import Monitor

        return Monitor(settings, address, runbooks.as_html())

    async def monitor(show: Callable[[RunningMonitor], None]) -> None:
        await collecting.wait()  # its imports alone take a second
        await (await asyncio.to_thread(prepare)).run(show)

    banner = f"pages, API and metrics are at {address.url}"
    await run_collector_beside(
        lambda done: port.serve(monitor, listener, done), collect(), banner, stop
    )


async def say_if_blind(settings: Settings) -> None:
    """As soon as the engine answers. The collector could tell only once requests have come."""
    import aiohttp

    from specwatch.engines.advice import why_blind
    from specwatch.engines.client import EngineClient, EngineDown, NoMetrics

    upstream = parse_engine_url(settings.upstream or "", "--upstream")
    async with aiohttp.ClientSession() as session:
        client = EngineClient(session, upstream, settings.upstream_token)
        while not settings.tap:
            try:
                samples = []
                with contextlib.suppress(NoMetrics):  # the collector says that at once
                    samples = await client.samples()
                told = await client.describe()
            except EngineDown:
                await asyncio.sleep(_RETRY_S)
                continue
            if cause := why_blind(told, samples, has_relay=bool(settings.listen)):
                log.warning("no acceptance will come from %s: %s", client.name, cause)
            return
