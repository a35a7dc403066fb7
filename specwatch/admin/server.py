"""The routes that every admin port has, and the server that runs them."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import prometheus_client as prom
import uvicorn
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from specwatch import __version__
from specwatch.catalogue.metric import BUILD_INFO

NotReady = Callable[[], str | None]
"""Says why the process should get no traffic now, or returns None."""


def new_registry(*roles: str) -> prom.CollectorRegistry:
    """A registry with the process's own metrics, and `build_info` for each role that it plays."""
    prom.disable_created_metrics()  # type: ignore[no-untyped-call]  # they double the series
    registry = prom.CollectorRegistry()
    prom.ProcessCollector(registry=registry)
    build_info = BUILD_INFO.create(registry)
    for role in roles:
        build_info.labels(role, __version__).set(1)
    return registry


def wants_a_page(request: Request) -> bool:
    """Whether an error is for a person in a browser. Under /api it never is."""
    is_api = request.scope["path"].startswith("/api/")
    return not is_api and "text/html" in request.headers.get("accept", "")


def open_routes(registry: prom.CollectorRegistry, not_ready: NotReady) -> list[Route]:
    """/metrics, /healthz and /readyz. They need no token."""

    # A thread of its own, because requests that wait for a database can take all the shared ones.
    renderer = ThreadPoolExecutor(1, "specwatch-metrics")

    async def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        page = await asyncio.get_running_loop().run_in_executor(renderer, encode, registry)
        return Response(page, headers={"Content-Type": content_type})

    async def healthz(request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(request: Request) -> Response:
        reason = not_ready()
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)

    return [Route("/metrics", metrics), Route("/healthz", healthz), Route("/readyz", readyz)]


class _Server(uvicorn.Server):
    def __init__(self, stop: asyncio.Event, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stop = stop

    async def main_loop(self) -> None:
        """uvicorn's wakes ten times a second to look at a flag. Only `Date` needs a clock."""
        while not self._stop.is_set():
            await self.on_tick(0)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._stop.wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command owns the signals, because it stops several parts in order."""
        yield


async def serve_admin(app: ASGIApp, listener: socket.socket, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, then finish the requests in flight."""
    server = _Server(
        stop,
        uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        ),
    )
    await server.serve([listener])
