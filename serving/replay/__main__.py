"""`python -m specwatch.serving.replay`: serve until SIGTERM or Ctrl-C, then drain."""

import asyncio
import signal
import socket
from collections.abc import Iterator

import click
import msgspec
from msgspec import inspect

from specwatch.errors import BadInput
from specwatch.network import bound_address, listen_on, parse_address
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.engine import ReplayEngine
from specwatch.serving.replay.server import ReplayServer


def _control_options() -> Iterator[click.Option]:
    info = inspect.type_info(Controls)
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        assert isinstance(field.type, inspect.Metadata) and field.type.extra_json_schema
        name, kind = field.name.replace("_", "-"), field.type.type
        yield click.Option(
            [f"--{name}/--no-{name}" if isinstance(kind, inspect.BoolType) else f"--{name}"],
            type=click.Choice(kind.values) if isinstance(kind, inspect.LiteralType) else None,
            default=field.default,
            show_default=True,
            help=field.type.extra_json_schema["description"],
        )


@click.command(
    params=list(_control_options()),
    epilog="Example: python -m specwatch.serving.replay --listen 127.0.0.1:8000 --target v2-strong",
)
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:8000", show_default=True)
@click.option("--tap", metavar="SOCKET", envvar="SPECWATCH_TAP", help="The collector's socket.")
@click.option("--model", default="replay", show_default=True, help="The served model's name.")
@click.option("--api-key", help="Require this bearer token under /v1.")
@click.option("--seed", type=int, help="Makes the choice of recorded requests repeatable.")
def command(
    listen: str, tap: str | None, model: str, api_key: str | None, seed: int | None, **flags: object
) -> None:
    """Serve like vLLM with EAGLE-3, from recorded acceptance. No model runs.

    POST /replay with JSON such as {"target": "v2-strong"} changes a control while it runs.
    """
    try:
        controls = Controls().changed(flags)
        listener = listen_on(parse_address(listen, "--listen"), "--listen")
    except (BadInput, msgspec.ValidationError) as error:
        raise click.UsageError(str(error)) from None
    asyncio.run(_serve(ReplayServer(ReplayEngine(model, controls, seed), tap, api_key), listener))


async def _serve(server: ReplayServer, listener: socket.socket) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with server.serving(listener):
        url = bound_address(listener).url
        click.echo(f"Replaying recorded acceptance at {url}. No model runs.", err=True)
        await stop.wait()


if __name__ == "__main__":
    command(prog_name="python -m specwatch.serving.replay")
