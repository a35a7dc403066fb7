"""Flags that several commands share. Their names are those of the settings."""

from pathlib import Path

import click

config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Settings file.  [default: specwatch.yaml, if there is one]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
upstream = click.option("--upstream", metavar="URL", help="The engine.")
listen = click.option("--listen", metavar="HOST:PORT", help="Relay clients' requests from here.")
tap = click.option("--tap", metavar="SOCKET", help="Listen for the tap on this Unix socket.")
monitor = click.option("--monitor", metavar="URL", help="The monitor.")
db = click.option("--db", metavar="URL", help="The store: sqlite:///FILE or postgresql://...")
admin = click.option("--admin", metavar="HOST:PORT", help="Where to serve /metrics and the rest.")
deployment = click.option("--deployment", metavar="NAME", help="The deployment.")
replica = click.option("--replica", metavar="NAME", help="This replica.  [default: the host name]")
allow_open_admin = click.option(
    "--allow-open-admin",
    is_flag=True,
    default=None,
    help="Serve the admin port beyond loopback without tokens.",
)
