"""`specwatch monitor`: the monitor alone."""

from pathlib import Path

import click

from specwatch.cli import options
from specwatch.otel_plugins import ignore_otel_plugins


@click.command(
    "monitor",
    epilog="""\b
Examples:
  specwatch monitor
  specwatch monitor --admin 0.0.0.0:8102 --db postgresql://specwatch@db/specwatch
  specwatch monitor --prometheus http://prometheus:9090""",
)
@options.admin
@options.db
@click.option("--prometheus", metavar="URL", help="Read engines' counters from this Prometheus.")
@options.allow_open_admin
@options.config
def command(config: Path | None, **flags: str | bool | None) -> None:
    """Take collectors' records, watch them for drift, and keep the history.

    Pages, API and /metrics are on the admin port, 127.0.0.1:8102 by default. Without --db the
    store is a SQLite file in ~/.local/state/specwatch.
    """
    import asyncio

    ignore_otel_plugins()  # before FastAPI is imported
    import gc
    import logging

    from specwatch.admin.access import ALL_ROLES, Access
    from specwatch.admin.server import new_registry
    from specwatch.alerts.runbooks import as_html
    from specwatch.cli.lifetime import run_until_signalled
    from specwatch.cli.output import start_logging
    from specwatch.monitor.server import serve_monitor
    from specwatch.network import MONITOR_ADMIN, bound_address, listen_on, parse_address
    from specwatch.settings.loading import load_settings

    settings = load_settings(config, **flags)
    start_logging()
    address = parse_address(settings.admin or MONITOR_ADMIN, "--admin")
    Access(settings, address, ALL_ROLES)  # refuses before the port is open
    # Records come by the thousand and form no cycles, so looking for cycles among them is waste.
    gc.freeze()
    gc.set_threshold(50_000)

    async def serve(stop: asyncio.Event) -> None:
        with listen_on(address, "--admin") as listener:
            url = bound_address(listener).url
            logging.getLogger(__name__).info("pages, API and metrics are at %s", url)
            await serve_monitor(
                settings, new_registry("monitor"), listener, stop, runbooks=as_html()
            )

    run_until_signalled(serve)
