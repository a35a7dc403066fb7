"""`specwatch demo`: the whole story on recorded traffic."""

import socket

import click

from specwatch.cli import options
from specwatch.errors import BadInput
from specwatch.network import MONITOR_ADMIN, Address, listen_on, parse_address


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

    A baseline is learned, other languages open only a ticket, a stale draft pages, and its rollback
    ends the page. Then it goes on serving until Ctrl-C. With --exit the status is 0 only if all of
    that happened.

    It reads none of your settings, and keeps its data in a temporary folder.
    """
    from specwatch.cli.demo.screen import Screen

    listener = ctx.with_resource(admin_listener(admin, bool(allow_open_admin)))
    screen = Screen()
    screen.title(
        "Specwatch demo: did the draft stop matching, or did only the traffic change?",
        "No model runs. Acceptance and the prompts' features are replayed from vLLM on\n"
        "an H100, with SmolLM2-360M and public prompts. The monitor's verdicts are real.",
    )
    with screen.moving():
        from specwatch.cli.demo.play import play  # slow, so the screen comes first

        ctx.exit(play(listener, screen, exit_after))


def admin_listener(admin: str | None, allow_open_admin: bool) -> socket.socket:
    if admin is None:
        try:
            return listen_on(parse_address(MONITOR_ADMIN, "--admin"), "--admin")
        except BadInput:
            return listen_on(Address("127.0.0.1", 0), "--admin")
    address = parse_address(admin, "--admin")
    if not (address.is_loopback or allow_open_admin):
        raise BadInput(f"--admin: the demo has no tokens, so {address} needs --allow-open-admin")
    return listen_on(address, "--admin")
