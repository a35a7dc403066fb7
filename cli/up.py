"""`specwatch up`: a collector and a monitor in one process, on one admin port."""

from pathlib import Path

import click

from specwatch.cli import options


@click.command(
    "up",
    epilog="""\b
Examples:
  specwatch up --upstream http://127.0.0.1:8000 --tap /tmp/specwatch/tap.sock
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
    import asyncio

    import msgspec

    from specwatch.admin.access import ALL_ROLES, Access
    from specwatch.admin.server import new_registry
    from specwatch.alerts import runbooks
    from specwatch.cli.lifetime import run_collector_beside, run_until_signalled
    from specwatch.cli.output import start_logging
    from specwatch.collector.service import Collector
    from specwatch.monitor.server import serve_monitor
    from specwatch.network import MONITOR_ADMIN, bound_address, listen_on, parse_address
    from specwatch.settings.loading import load_settings

    settings = load_settings(config, **flags)
    start_logging()
    address = parse_address(settings.admin or MONITOR_ADMIN, "--admin")
    access = Access(settings, address, ALL_ROLES)
    listener = listen_on(address, "--admin")
    url = bound_address(listener).url
    registry = new_registry("collector", "monitor")
    # Records take the same way as in a fleet: through the spool and the ingest route.
    collector = Collector(msgspec.structs.replace(settings, monitor=url), registry, settings.db_url)

    async def monitor(done: asyncio.Event) -> None:
        await serve_monitor(
            settings,
            registry,
            listener,
            done,
            extra_routes=collector.routes(access),
            not_ready=collector.not_ready,
            runbooks=runbooks.as_html(),
        )

    async def serve(stop: asyncio.Event) -> None:
        banner = f"pages, API and metrics are at {url}"
        await run_collector_beside(monitor, collector.running(), banner, stop)

    run_until_signalled(serve)
