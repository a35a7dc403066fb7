"""A monitor's port, which answers while the monitor behind it cannot start, and says why.

It imports little, so that `specwatch up` can start its collector first.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from specwatch.admin.access import Access
from specwatch.admin.server import NotReady, open_routes, serve_admin, wants_a_page
from specwatch.catalogue.monitor import STORE_UP
from specwatch.errors import BadInput, CannotTell

log = logging.getLogger(__name__)
RETRY_S = 1.0
_STARTING = "the monitor is starting"
_HOLD_S = 20.0
"""From the start, requests wait this long for the monitor: an answer without it would mislead."""
_HOLD_SHARED_S = 3.0
"""For a /metrics that a collector shares. Its other routes never wait."""


class RunningMonitor(NamedTuple):
    app: ASGIApp
    registry: Collector
    trouble: NotReady


RunMonitor = Callable[[Callable[[RunningMonitor], None]], Awaitable[None]]
"""Calls its argument once it is running, and goes on until it fails or is cancelled."""


class AdminPort:
    """An ASGI application, and a collector for prometheus_client."""

    def __init__(
        self,
        registry: CollectorRegistry,
        access: Access,
        *,
        not_ready: NotReady | None = None,
        routes: Sequence[Route] = (),
    ) -> None:
        """`not_ready` replaces the monitor's own readiness. `routes` are always served."""
        self._access = access
        self._running: RunningMonitor | None = None
        self._fault = _STARTING
        self._tried = asyncio.Event()
        self._started_at = time.monotonic()
        own = [*open_routes(registry, not_ready or self._trouble), *routes]
        self._own_paths = {route.path for route in own}
        self._own_holds_s = (
            {"/metrics": _HOLD_SHARED_S} if not_ready else dict.fromkeys(self._own_paths, _HOLD_S)
        )
        self._own = Starlette(routes=own)
        registry.register(self)

    async def serve(
        self, monitor: RunMonitor, listener: socket.socket, stop: asyncio.Event
    ) -> None:
        """Until `stop` is set. The monitor outlives the requests that are then in flight."""
        keeping = asyncio.create_task(self._keep_running(monitor))
        try:
            await serve_admin(self, listener, stop)
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        is_own = scope["type"] != "http" or path in self._own_paths
        if not self._tried.is_set():
            await self._wait_for_the_start(self._own_holds_s.get(path, 0) if is_own else _HOLD_S)
        if is_own:
            await self._own(scope, receive, send)
        elif self._running:
            await self._running.app(scope, receive, send)
        else:
            await self._refusal(Request(scope))(scope, receive, send)

    def collect(self) -> Iterator[Metric]:
        """A fault in the monitor's metrics must not take the collector's with it."""
        running, families = self._running, []
        try:
            families = list(running.registry.collect()) if running else []
        except Exception:
            log.exception("the monitor's metrics failed")
        yield from families or [STORE_UP.family({(): 0})]

    async def _wait_for_the_start(self, hold_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._started_at + hold_s - time.monotonic()):
                await self._tried.wait()

    async def _keep_running(self, monitor: RunMonitor) -> None:
        while True:
            try:
                await monitor(self._show)
            except Exception as error:
                is_plain = isinstance(error, BadInput | CannotTell)
                fault = str(error) if is_plain else "the monitor has failed; see its log"
                if fault != self._fault:
                    log.error("blind, and trying again: %s", error, exc_info=not is_plain)
                self._fault = fault
            self._running = None
            self._tried.set()
            await asyncio.sleep(RETRY_S)

    def _show(self, running: RunningMonitor) -> None:
        if self._fault != _STARTING:
            log.info("the monitor is running")
        self._running, self._fault = running, _STARTING
        self._tried.set()

    def _trouble(self) -> str | None:
        return self._running.trouble() if self._running else self._fault

    def _refusal(self, request: Request) -> Response:
        fault, headers = self._fault, {"Retry-After": "1", "X-Content-Type-Options": "nosniff"}
        try:
            self._access.check(request, "read")
        except HTTPException:
            fault = "the monitor is not running; see its log"
        path = request.scope["path"]
        if path.startswith("/api/"):
            return JSONResponse({"detail": fault}, 503, headers)
        from specwatch.monitor.web.frame import Frame, asset  # only now, as it needs Jinja

        if file := asset(path.removeprefix("/assets/")):
            return file
        if wants_a_page(request):
            return Frame().error(request, 503, fault, headers)
        return PlainTextResponse(f"Blind: {fault}\n", 503, headers)
