"""The engine as the relay sees it: where it is, and the connections to it."""

import asyncio
import fcntl
import logging
import ssl
import sys
import termios
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

import httptools

from specwatch.collector.relay.proxy.heads import Headers, Request, upgrade_to
from specwatch.collector.relay.proxy.memory import PIECE_BYTES

if TYPE_CHECKING:
    from specwatch.collector.relay.proxy.exchange import Exchange

CONNECT_TIMEOUT_S = 10.0
# vLLM, SGLang and llama.cpp close an idle connection after 5 s. The relay lets go well before.
IDLE_S = 2.0

_log = logging.getLogger(__name__)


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

    def head_for(self, request: Request, framing: bytes) -> bytes:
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

    def take_idle(self) -> "UpstreamConnection | None":
        self.close_idle(IDLE_S)
        while self._idle:
            _, connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    def keep(self, connection: "UpstreamConnection") -> None:
        connection.release()
        if not connection.transport.is_closing():
            connection.transport.resume_reading()
        self._idle.append((monotonic(), connection))

    def close_idle(self, older_than_s: float) -> None:
        before = monotonic() - older_than_s
        while self._idle and self._idle[0][0] <= before:
            self._idle.popleft()[1].close()

    def limit_idle(self, most: int) -> int:
        """Close the oldest beyond `most`. Return how many are left."""
        while len(self._idle) > max(0, most):
            self._idle.popleft()[1].close()
        return len(self._idle)

    async def connect(self, use: "Callable[[UpstreamConnection], None]") -> bool:
        """`use` gets the connection before anything is read from it."""
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await asyncio.get_running_loop().create_connection(
                    lambda: UpstreamConnection(use), *self._address, ssl=self._tls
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


class UpstreamConnection(asyncio.Protocol):
    """Parses responses for the exchange that holds it. The `on_*` methods are httptools'."""

    def __init__(self, on_made: "Callable[[UpstreamConnection], None]") -> None:
        self._on_made = on_made
        self.transport: asyncio.Transport
        self.opened_at = monotonic()
        self.exchange: Exchange | None = None
        self.full = False
        """The engine reads more slowly than the client sends."""
        self.body_sink: Callable[[bytes], None] = _discard
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._feed: Callable[[bytes], None] = self._parser.feed_data
        self._reason = b""
        self._headers = Headers()
        self._interim = False
        self._ends_at_close = False

    def close(self) -> None:
        """Closing is how an engine is told to stop generating."""
        self.release()
        self.transport.abort()

    def release(self) -> None:
        self.exchange, self.body_sink = None, _discard

    def tunnel_to(self, send: Callable[[bytes], None]) -> None:
        self._feed = send
        self._interim = self._ends_at_close = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(PIECE_BYTES)
        self._on_made(self)
        del self._on_made  # the connection outlives its first exchange

    def data_received(self, data: bytes) -> None:
        try:
            self._feed(data)
            self._pass_body()
        except httptools.HttpParserUpgrade as upgrade:
            self.data_received(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            exchange = self.exchange
            self._pass_body()
            self.close()
            if exchange and isinstance(error, httptools.HttpParserCallbackError):
                exchange.proxy.link.count_fault(error.__context__ or error)
            if exchange:
                exchange.upstream_failed("The engine's response is not valid HTTP.")

    def eof_received(self) -> None:
        if exchange := self.exchange:
            self.release()
            if self._ends_at_close:
                exchange.response_ended(Headers(), reusable=False)
            else:
                exchange.upstream_closed(self._unacknowledged_bytes())

    def connection_lost(self, exc: Exception | None) -> None:
        exchange = self.exchange
        self.release()
        del self._parser, self._feed  # they refer back to this object
        if exchange:
            exchange.upstream_closed(0)

    def pause_writing(self) -> None:
        self.full = True
        if self.exchange:
            self.exchange.client.regulate()

    def resume_writing(self) -> None:
        self.full = False
        if self.exchange:
            self.exchange.engine_caught_up()

    def on_message_begin(self) -> None:
        self._reason = b""
        if self.exchange is None:  # say a 408 on an idle connection
            self.close()

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.add(name, value)

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, Headers()
        status = self._parser.get_status_code()
        self._interim = status < 200
        framed = headers.get(b"content-length") or b"chunked" in headers.tokens(
            b"transfer-encoding"
        )
        self._ends_at_close = not (framed or self._interim)
        if self.exchange:
            self.exchange.response_began(status, self._reason, headers)

    def on_message_complete(self) -> None:
        self._pass_body()
        if self.exchange and not self._interim:
            trailers, self._headers = self._headers, Headers()
            self._ends_at_close = False
            self.exchange.response_ended(trailers, reusable=self._parser.should_keep_alive())

    def _pass_body(self) -> None:
        """All that one read brought goes on in one write."""
        if pieces := self._pieces:
            body = b"".join(pieces)
            pieces.clear()
            self.body_sink(body)

    def _unacknowledged_bytes(self) -> int:
        """What the engine's kernel had not received when it closed. Only Linux tells."""
        try:
            socket = self.transport.get_extra_info("socket")
            count = fcntl.ioctl(socket.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, AttributeError, ValueError):
            return 0
        return int.from_bytes(count, sys.byteorder)


def _discard(piece: bytes) -> None:
    pass
