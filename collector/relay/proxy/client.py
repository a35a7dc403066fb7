"""One client's connection: its requests in order, its limits and its back-pressure."""

import asyncio
import re
import select
import socket
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, cast

import httptools

from specwatch.collector.relay.proxy.exchange import Exchange
from specwatch.collector.relay.proxy.heads import MAX_HEAD_BYTES, Headers, Refusal, Request
from specwatch.collector.relay.proxy.memory import PIECE_BYTES, Bytes, Lease, SmallReads
from specwatch.collector.relay.proxy.observation import report_unsent

if TYPE_CHECKING:
    from specwatch.collector.relay.proxy.server import Proxy

LINGER_S = 5.0
LAST_CALL_S = 1.0
"""While draining, how long a new connection may take to send its request."""
IDLE_GRACE_S, STALLED_GRACE_S = 1.0, 10.0
"""While others wait for its place: how long a client may be without a request, or stall in one."""
_HUNG_UP = getattr(select, "POLLRDHUP", 0)  # only Linux has it; errors are always reported
_ABSOLUTE_PREFIX = re.compile(rb"\Ahttps?://[^/?]*/?", re.IGNORECASE)


class ClientConnection(SmallReads):
    """The `on_*` methods are httptools'."""

    def __init__(self, proxy: "Proxy") -> None:
        self.proxy = proxy
        self.transport: asyncio.Transport
        self.address = ""
        self.full = False
        """The client reads more slowly than the engine writes."""
        self.tunnel: Callable[[bytes], None] | None = None
        self._parser = httptools.HttpRequestParser(self)
        self._exchanges: deque[Exchange] = deque()
        """The one being served, then those pipelined behind it."""
        self._receiving: Exchange | None = None
        self._target = b""
        self._headers: Headers | None = None
        """Those of a head that is still arriving."""
        self._upgrade: bytes | None = None
        self._unparsed_bytes = 0
        self._refusal: Refusal | None = None
        self._waiting_since = self._full_since = monotonic()
        self._leases: list[Lease] = []
        """Of responses that wait to be written."""
        self._used = self._paused = self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(PIECE_BYTES)
        self.proxy.admit(self)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.address = (transport.get_extra_info("peername") or ("",))[0]

    def data_received(self, data: Bytes) -> None:
        if self.tunnel:
            self.tunnel(bytes(data))
        elif not (self._closing or self._refusal):
            try:
                self._parse(data)
            except Refusal as refusal:
                self._refuse(refusal)
            self.regulate()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing = True
        self._abandon_exchanges()
        self._release_leases()
        del self._parser  # it refers back to this object
        self.proxy.forget(self)

    def pause_writing(self) -> None:
        self.full, self._full_since = True, monotonic()
        if self._exchanges:
            self._exchanges[0].regulate()

    def resume_writing(self) -> None:
        self.full = False
        self._release_leases()
        self._serve_next()

    def release_when_written(self, lease: Lease) -> None:
        if self.full and self in self.proxy.clients:
            self._leases.append(lease)
        else:
            lease.release()

    def regulate(self) -> None:
        """Read from the client only while what it sends has somewhere to go."""
        waiting = self._exchanges
        pause = len(waiting) > 1 or (len(waiting) == 1 and waiting[0].congested)
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            if pause:
                self.transport.pause_reading()
            else:
                self._waiting_since = monotonic()
                self.transport.resume_reading()

    def served(self, *, keep_alive: bool) -> None:
        """The first exchange has written all that it will."""
        self._exchanges.popleft()
        self._used, self._waiting_since = True, monotonic()
        if not keep_alive or (self.proxy.draining and not self._exchanges):
            self._close()
        elif self._refusal and not self._exchanges:
            self._refuse(self._refusal)
        else:
            self._serve_next()

    def check_time(self, now: float) -> None:
        limits, waited_s = self.proxy.config.limits, now - self._waiting_since
        if self._paused and self._polled(_HUNG_UP):  # nothing else tells while it is not read
            self.transport.abort()
        elif self._closing:
            if waited_s > limits.idle_timeout_s:  # it never read the end of its response
                self.transport.abort()
            elif waited_s > LINGER_S or self.proxy.draining:
                self.transport.close()
        elif self._receiving or (self._headers and not self._exchanges):
            if waited_s > limits.request_timeout_s and not self._paused:
                self._refuse(_too_slow())
        elif not self._exchanges:
            limit_s = limits.idle_timeout_s if self._used else limits.request_timeout_s
            if self.proxy.draining:
                limit_s = 0 if self._used else LAST_CALL_S
            if waited_s >= limit_s:
                self._close()

    def overdue_s(self, now: float) -> float:
        """For how long past its grace it has held a place and done nothing; 0 if it has not."""
        if self.full:
            since, grace_s = self._full_since, STALLED_GRACE_S
        elif self._paused or (self._exchanges and not self._receiving):
            return 0  # it is the one who waits
        else:
            in_use = self._receiving or self.transport.get_write_buffer_size()
            since, grace_s = self._waiting_since, STALLED_GRACE_S if in_use else IDLE_GRACE_S
        return max(0, now - since - grace_s)

    def evict(self) -> None:
        if self._closing or self.transport.get_write_buffer_size():
            self.transport.abort()
        elif not self._polled(select.POLLIN):  # else its next request has just come
            if self._receiving or self._headers:
                self._refuse(_too_slow())
            self.transport.close()

    def cut(self) -> None:
        """The time to drain is up."""
        if self._exchanges:
            self._exchanges[0].upstream_failed("The server is shutting down.")
        self.transport.abort()

    def on_message_begin(self) -> None:
        self._target, self._headers = b"", Headers()
        self._waiting_since = monotonic()

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._headers:  # else it is a trailer
            self._headers.add(name, value)
            if self._headers.size + len(self._target) > MAX_HEAD_BYTES:
                raise _head_too_large()

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        if not self._parser.should_upgrade():
            self._receiving = Exchange(self.proxy, self, self._request())
            self._exchanges.append(self._receiving)
            self._serve_next()

    def on_body(self, piece: bytes) -> None:
        self._unparsed_bytes, self._waiting_since = 0, monotonic()
        if self._receiving:
            self._receiving.request_continued(piece)

    def on_message_complete(self) -> None:
        self._unparsed_bytes = 0
        exchange, self._receiving = self._receiving, None
        if exchange:
            exchange.request_ended()

    def _parse(self, data: Bytes) -> None:
        while data:
            self._unparsed_bytes += len(data)
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserCallbackError as error:
                if isinstance(error.__context__, Refusal):
                    raise error.__context__ from None
                self.proxy.link.count_fault(error.__context__ or error)
                raise Refusal(500, "relay_fault", "The relay failed.") from None
            except httptools.HttpParserError as error:
                raise _malformed(str(error)) from None
        if self._unparsed_bytes > MAX_HEAD_BYTES:  # httptools gathers one line without limit
            raise _head_too_large()

    def _head_without_upgrade(self) -> bytes:
        """httptools skips the body of a request to upgrade, so that is parsed again as plain."""
        method, version = self._parser.get_method(), self._parser.get_http_version()
        if method == b"CONNECT" or self._headers is None:
            raise Refusal(405, "method_not_allowed", "This is not a forward proxy.")
        self._upgrade = self._headers.get(b"upgrade")
        self._headers.replace(b"upgrade", None)
        self._parser = httptools.HttpRequestParser(self)
        lines = self._headers.verbatim()
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._target, version.encode(), lines)

    def _request(self) -> Request:
        headers = self._headers or Headers()
        upgrade, self._upgrade = self._upgrade, None
        version, codings = self._parser.get_http_version(), headers.get(b"transfer-encoding")
        if len(self._target) > MAX_HEAD_BYTES:
            raise _head_too_large()
        if version not in ("1.0", "1.1"):
            raise _malformed("only HTTP/1.0 and HTTP/1.1 are spoken here")
        if codings is not None and (codings.lower() != b"chunked" or version == "1.0"):
            raise _malformed("Transfer-Encoding can only be chunked, and only in HTTP/1.1")
        length = headers.get(b"content-length")
        # A server may ignore an offer to upgrade. Inside HTTP/2 the relay would see nothing.
        if upgrade and (codings or int(length or 0) or b"h2c" in upgrade):
            upgrade = None
        self._headers = None
        return Request(
            method=self._parser.get_method(),
            target=_ABSOLUTE_PREFIX.sub(b"/", self._target),
            headers=headers,
            http_1_0=version == "1.0",
            keep_alive=self._parser.should_keep_alive(),
            length=None if length is None else int(length),
            chunked=codings is not None,
            upgrade=upgrade,
        )

    def _serve_next(self) -> None:
        if self._exchanges and not self.full:
            self._exchanges[0].take_turn()
        self.regulate()

    def _refuse(self, refusal: Refusal) -> None:
        """Answer a broken request in its turn, after the sound ones before it."""
        if self._headers:
            self._report_refused_head(self._headers, refusal.status)
        broken, self._receiving, self._headers = self._receiving, None, None
        if broken and broken in self._exchanges:
            self._exchanges.remove(broken)
            broken.refused(refusal.status)
        self._refusal = refusal
        if not self._exchanges:
            if not (broken and broken.responding):
                self.proxy.link.count_own_response(refusal.status)
                self.transport.write(refusal.response(close=True))
            self._close()

    def _report_refused_head(self, headers: Headers, status: int) -> None:
        request = Request(method=self._parser.get_method(), target=self._target, headers=headers)
        report_unsent(self.proxy, request, self.address, None, status)

    def _polled(self, events: int) -> bool:
        if self.transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self.transport.get_extra_info("socket").fileno(), events)
        return bool(poll.poll(0))

    def _release_leases(self) -> None:
        while self._leases:
            self._leases.pop().release()

    def _close(self) -> None:
        unread = self._refusal or self._receiving or self._headers or self._exchanges
        self._closing, self._waiting_since, self.tunnel = True, monotonic(), None
        self._abandon_exchanges()
        if unread and not self.transport.is_closing():
            # To close on unread bytes would reset the connection, and the answer could be lost.
            self.transport.write_eof()
            self.regulate()
        else:
            self.transport.close()

    def _abandon_exchanges(self) -> None:
        self._receiving = None
        while self._exchanges:
            self._exchanges.pop().client_left()


def _too_slow() -> Refusal:
    return Refusal(408, "request_timeout", "The request came too slowly.")


def _malformed(cause: str) -> Refusal:
    return Refusal(400, "malformed_request", f"The request is not valid HTTP: {cause}.")


def _head_too_large() -> Refusal:
    limit = f"{MAX_HEAD_BYTES // 2**10} KiB"
    return Refusal(431, "headers_too_large", f"The request's URL and headers are over {limit}.")
