"""The engine as the relay sees it: where it is, and the connections to it."""

import asyncio
import fcntl
import logging
import ssl
import sys
import termios
from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import cast
from urllib.parse import urlsplit

from specwatch.collector.relay.proxy.http_messages import Headers, RequestHead, upgrade_to
from specwatch.collector.relay.proxy.memory_budget import PIECE_BYTES

CONNECT_TIMEOUT_S = 10.0
# vLLM, SGLang and llama.cpp close an idle connection after 5 s. The relay lets go well before.
IDLE_S = 2.0

_log = logging.getLogger(__name__)


class UpstreamConnection(asyncio.Protocol):
    """Its transport's protocol while it is idle. Whoever borrows it sets their own."""

    def __init__(self, upstream: "Upstream", on_made: "OnConnection") -> None:
        self.upstream, self._on_made = upstream, on_made
        self.transport: asyncio.Transport
        self.opened_at = monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(PIECE_BYTES)
        self._on_made(self)
        del self._on_made  # the connection outlives its first exchange

    def data_received(self, data: bytes) -> None:
        self.close()  # nothing was asked; it may be a 408

    def close(self) -> None:
        """Closing is how an engine is told to stop generating."""
        self.transport.set_protocol(self)
        self.transport.abort()

    def unacknowledged_bytes(self) -> int:
        """What the engine's kernel had not received when it closed. Only Linux tells."""
        try:
            socket = self.transport.get_extra_info("socket")
            count = fcntl.ioctl(socket.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, AttributeError, ValueError):
            return 0
        return int.from_bytes(count, sys.byteorder)


OnConnection = Callable[[UpstreamConnection], None]


class Upstream:
    def __init__(self, url: str, ca_file: str | None) -> None:
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        self._authority = parts.netloc.rpartition("@")[2].encode("idna")
        self._base_path = parts.path.encode()
        self._origin = b"%b://%b" % (parts.scheme.encode(), self._authority)
        self.fingerprint = b""
        """The JSON of the engine's `system_fingerprint`, if it has one."""
        self.fingerprint_at: float | None = None
        self._address = parts.hostname or "", parts.port or (443 if secure else 80)
        self._tls = ssl.create_default_context(cafile=ca_file) if secure else None
        self._idle: deque[tuple[float, UpstreamConnection]] = deque()
        self._reachable = True

    def head_for(self, request: RequestHead, framing: bytes) -> bytes:
        request.headers.replace(b"host", None)
        return b"%b %b HTTP/1.1\r\nhost: %b\r\n%b%b%b\r\n" % (
            request.method,
            self._base_path + request.target if request.target != b"*" else b"*",
            self._authority,
            request.headers.end_to_end(),
            framing,
            upgrade_to(request.upgrade) if request.upgrade else b"",
        )

    def relocate(self, headers: Headers) -> None:
        """A redirect to the engine's own address would lead the client around the relay."""
        location, base = headers.get(b"location", b""), self._origin + self._base_path
        if location.startswith(base + b"/") and not location.startswith(base + b"//"):
            headers.replace(b"location", location.removeprefix(base))

    def take_idle(self) -> UpstreamConnection | None:
        self.close_idle()
        while self._idle:
            _, connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    def keep(self, connection: UpstreamConnection) -> None:
        connection.transport.set_protocol(connection)
        if not connection.transport.is_closing():
            connection.transport.resume_reading()
        self._idle.append((monotonic(), connection))

    def close_idle(self, keep_at_most: float = inf) -> int:
        """Close the stale connections, and the oldest of too many. Return how many are left."""
        idle, stale_at = self._idle, monotonic() - IDLE_S
        while idle and (idle[0][0] <= stale_at or len(idle) > keep_at_most):
            idle.popleft()[1].close()
        return len(idle)

    async def connect(self, use: OnConnection) -> bool:
        """`use` gets the connection before anything is read from it."""
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await asyncio.get_running_loop().create_connection(
                    lambda: UpstreamConnection(self, use), *self._address, ssl=self._tls
                )
        except OSError as error:
            if self._reachable:
                cause = str(error) or "timed out"
                _log.warning("relay: cannot reach %s: %s", self._origin.decode(), cause)
            self._reachable = False
            return False
        if not self._reachable:
            _log.info("relay: %s answers again", self._origin.decode())
        self._reachable = True
        return True
