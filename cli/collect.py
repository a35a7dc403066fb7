"""`specwatch collect`: the sidecar alone."""

from pathlib import Path

import click

from specwatch.cli import options


@click.command(
    "collect",
    epilog="""\b
Example:
  specwatch collect --upstream http://127.0.0.1:8000 --tap /run/specwatch/tap.sock \\
      --monitor http://specwatch:8102""",
)
@options.upstream
@options.tap
@options.listen
@options.monitor
@options.admin
@options.deployment
@options.replica
@options.allow_open_admin
@options.config
def command(config: Path | None, **flags: str | bool | None) -> None:
    """Watch one engine: export its metrics, and ship its records to a monitor.

    With neither --tap nor --listen it reads the engine's counters only. Without --monitor it only
    exports metrics. The admin port is 127.0.0.1:8101 by default.
    """
    import asyncio

    from starlette.applications import Starlette

    from specwatch.admin.access import Access
    from specwatch.admin.server import new_registry, open_routes, serve_admin
    from specwatch.cli.lifetime import run_collector_beside, run_until_signalled
    from specwatch.cli.output import start_logging
    from specwatch.collector.service import Collector
    from specwatch.network import COLLECTOR_ADMIN, bound_address, listen_on, parse_address
    from specwatch.settings.loading import load_settings

    settings = load_settings(config, **flags)
    start_logging()
    address = parse_address(settings.admin or COLLECTOR_ADMIN, "--admin")
    access = Access(settings, address, ["admin"])
    registry = new_registry("collector")
    collector = Collector(settings, registry)
    listener = listen_on(address, "--admin")
    app = Starlette(routes=[*open_routes(registry, collector.not_ready), *collector.routes(access)])

    async def serve(stop: asyncio.Event) -> None:
        banner = f"metrics are at {bound_address(listener).url}/metrics"
        await run_collector_beside(
            lambda done: serve_admin(app, listener, done), collector.running(), banner, stop
        )

    run_until_signalled(serve)
