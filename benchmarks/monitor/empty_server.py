"""The monitor's HTTP server without a monitor: it gives every post the same reply, unread."""

import asyncio
import sys

import msgspec
from starlette.responses import Response

from specwatch.admin.server import serve_admin
from specwatch.cli.lifetime import run_until_signalled
from specwatch.ingest import IngestReply
from specwatch.network import listen_on, parse_address


async def _serve(stop: asyncio.Event) -> None:
    reply = Response(msgspec.json.encode(IngestReply()), media_type="application/json")
    with listen_on(parse_address(sys.argv[1], "the address"), "the address") as listener:
        await serve_admin(reply, listener, stop)


if __name__ == "__main__":
    run_until_signalled(_serve)
