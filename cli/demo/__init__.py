"""`specwatch demo`: the whole story on recorded traffic."""

import click

from specwatch.cli import options


@click.command(
    "demo",
    epilog="""\b
Example:
  specwatch demo --admin 127.0.0.1:9000""",
)
@click.option(
    "--admin",
    metavar="HOST:PORT",
    help="Where to serve the pages.  [default: 127.0.0.1:8102, or a free port]",
)
@click.option("--exit", "exit_after", is_flag=True, help="Stop when the story has been told.")
@options.allow_open_admin
@click.pass_context
def command(
    ctx: click.Context, admin: str | None, exit_after: bool, allow_open_admin: bool | None
) -> None:
    """Play recorded vLLM traffic through the real collector and monitor. It needs no GPU.

    A baseline is learned, a shift of traffic does not page, and a new target does. Then it goes
    on serving until Ctrl-C. With --exit the status is 0 only if all of that happened.

    It reads none of your settings, and keeps its data in a temporary folder.
    """
    from specwatch.cli.demo.play import play
    from specwatch.cli.demo.stage import admin_listener

    with admin_listener(admin, bool(allow_open_admin)) as listener:
        ctx.exit(play(listener, exit_after))
