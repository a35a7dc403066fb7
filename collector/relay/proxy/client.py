"""One client's connection: its requests in order, its limits and its back-pressure."""

import asyncio
import re
import select
import socket
from collections import deque
from time import monotonic
from typing import cast

import httptools

from specwatch.collector.relay.proxy.exchange import Exchange
from specwatch.collector.relay.proxy.http_messages import MAX_HEAD_BYTES, ProxyError, RequestHead
from specwatch.collector.relay.proxy.memory_budget import PIECE_BYTES, Reservation
from specwatch.collector.relay.proxy.observer import observer_for
from specwatch.collector.relay.proxy.state import ProxyState

LINGER_S = 5.0
LAST_CALL_S = 1.0
"""While draining, how long a new connection may take to send its request."""
IDLE_GRACE_S, STALLED_GRACE_S = 1.0, 10.0
"""While others wait for its place: how long a client may be without a request, or stall in one."""
_HUNG_UP = getattr(select, "POLLRDHUP", 0)  # only Linux has it; errors are always reported
_ABSOLUTE_PREFIX = re.compile(rb"\Ahttps?://[^/?]*/?", re.IGNORECASE)
_PIECE = memoryview(bytearray(PIECE_BYTES))


class ClientConnection(asyncio.BufferedProtocol):
    """It is in `clients` for as long as it is open. The `on_*` methods are httptools'."""

    def __init__(
        self,
        state: ProxyState,
        connection: socket.socket,
        address: str,
        clients: set["ClientConnection"],
    ) -> None:
        self._state, self._socket, self._address = state, connection, address
        self._clients = clients
        self.transport: asyncio.Transport
        self._full = False
        """The client reads more slowly than the engine writes."""
        self._parser = httptools.HttpRequestParser(self)
        self._exchanges: deque[Exchange] = deque()
        """The one being served, then those pipelined behind it."""
        self._receiving: Exchange | None = None
        self._head: RequestHead | None = None
        """One that is still arriving."""
        self._upgrade: bytes | None = None
        self._unparsed_bytes = 0
        self._refusal: ProxyError | None = None
        self._waiting_since = self._full_since = monotonic()
        self._unwritten = Reservation(state.budget)
        """Of a response that waits to be written. No other is begun meanwhile."""
        self._used = self._paused = self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(PIECE_BYTES)
        self._clients.add(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        """uvloop would read 256 KB at once, which a stalled client would then be left holding."""
        return _PIECE

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(_PIECE[:nbytes]))

    def data_received(self, data: bytes) -> None:
        if self._exchanges and self._exchanges[0].is_tunnel:
            self._exchanges[0].request_continued(data)
        elif not (self._closing or self._refusal):
            try:
                self._parse(data)
            except ProxyError as refusal:
                self._refuse(refusal)
            self._regulate()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closing = True
        self._abandon_exchanges()
        self._unwritten.release()
        del self._parser  # it refers back to this object
        self._clients.discard(self)
        self._state.acceptor.free_place()

    def pause_writing(self) -> None:
        self._full, self._full_since = True, monotonic()
        if self._exchanges:
            self._exchanges[0].hold_response(True)

    def resume_writing(self) -> None:
        self._full = False
        self._unwritten.release()
        if self._exchanges:
            self._exchanges[0].hold_response(False)
        self._serve_next()

    def check_time(self, now: float) -> None:
        limits, waited_s = self._state.config.limits, now - self._waiting_since
        if self._paused and self._polled(_HUNG_UP):  # nothing else tells while it is not read
            self.transport.abort()
        elif self._closing:
            if waited_s > limits.idle_timeout_s:  # it never read the end of its response
                self.transport.abort()
            elif waited_s > LINGER_S or self._state.draining:
                self.transport.close()
        elif self._receiving or (self._head and not self._exchanges):
            if waited_s > limits.request_timeout_s and not self._paused:
                self._refuse(_too_slow())
        elif not self._exchanges:
            limit_s = limits.idle_timeout_s if self._used else limits.request_timeout_s
            if self._state.draining:
                limit_s = 0 if self._used else LAST_CALL_S
            if waited_s >= limit_s:
                self._close()

    def overdue_s(self, now: float) -> float:
        """For how long past its grace it has held a place and done nothing; 0 if it has not."""
        if self._full:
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
            if self._receiving or self._head:
                self._refuse(_too_slow())
            self.transport.close()

    def cut(self) -> None:
        """The time to drain is up."""
        if self._exchanges:
            self._exchanges[0].fail("The server is shutting down.")
        self.transport.abort()

    def on_message_begin(self) -> None:
        self._head, self._waiting_since = RequestHead(self._address), monotonic()

    def on_url(self, piece: bytes) -> None:
        assert self._head
        self._head.method = self._parser.get_method()
        self._head.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if head := self._head:  # else it is a trailer
            head.headers.add(name, value)
            if head.headers.size + len(head.target) > MAX_HEAD_BYTES:
                raise _head_too_large()

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        if (head := self._head) and not self._parser.should_upgrade():
            self._complete_head(head)
            self._head = None
            self._receiving = Exchange(
                self._state, head, self.transport, self._socket, self._exchange_changed
            )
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

    def _parse(self, data: bytes) -> None:
        while data:
            self._unparsed_bytes += len(data)
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserCallbackError as error:
                if isinstance(error.__context__, ProxyError):
                    raise error.__context__ from None
                self._state.link.count_fault(error.__context__ or error)
                raise ProxyError(500, "relay_fault", "The relay failed.") from None
            except httptools.HttpParserError as error:
                raise _malformed(str(error)) from None
        if self._unparsed_bytes > MAX_HEAD_BYTES:  # httptools gathers one line without limit
            raise _head_too_large()

    def _head_without_upgrade(self) -> bytes:
        """httptools skips the body of a request to upgrade, so that is parsed again as plain."""
        head, version = self._head, self._parser.get_http_version().encode()
        if head is None or head.method == b"CONNECT":
            raise ProxyError(405, "method_not_allowed", "This is not a forward proxy.")
        self._upgrade = head.headers.get(b"upgrade")
        head.headers.replace(b"upgrade", None)
        self._parser = httptools.HttpRequestParser(self)
        lines = head.headers.verbatim()
        return b"%b %b HTTP/%b\r\n%b\r\n" % (head.method, head.target, version, lines)

    def _complete_head(self, head: RequestHead) -> None:
        upgrade, self._upgrade = self._upgrade, None
        version, codings = self._parser.get_http_version(), head.headers.get(b"transfer-encoding")
        if len(head.target) > MAX_HEAD_BYTES:
            raise _head_too_large()
        if version not in ("1.0", "1.1"):
            raise _malformed("only HTTP/1.0 and HTTP/1.1 are spoken here")
        if codings is not None and (codings.lower() != b"chunked" or version == "1.0"):
            raise _malformed("Transfer-Encoding can only be chunked, and only in HTTP/1.1")
        length = head.headers.get(b"content-length")
        head.length, head.chunked = None if length is None else int(length), codings is not None
        head.target = _ABSOLUTE_PREFIX.sub(b"/", head.target)
        head.http_1_0, head.keep_alive = version == "1.0", self._parser.should_keep_alive()
        # A server may ignore an offer to upgrade. Inside HTTP/2 the relay would see nothing.
        if upgrade and not (head.chunked or head.length or b"h2c" in upgrade):
            head.upgrade = upgrade

    def _regulate(self) -> None:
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

    def _exchange_changed(self) -> None:
        if not (self._exchanges and self._exchanges[0].done):
            self._regulate()
            return
        served = self._exchanges.popleft()
        self._used, self._waiting_since = True, monotonic()
        self._unwritten = served.response_memory
        if not self._full:
            self._unwritten.release()
        if not served.keep_alive or (self._state.draining and not self._exchanges):
            self._close()
        elif self._refusal and not self._exchanges:
            self._refuse(self._refusal)
        else:
            self._serve_next()

    def _serve_next(self) -> None:
        if self._exchanges and not self._full:
            self._exchanges[0].take_turn()
        self._regulate()

    def _refuse(self, refusal: ProxyError) -> None:
        """Answer a broken request in its turn, after the sound ones before it."""
        if self._head and (observer := observer_for(self._state, self._head)):
            observer.end(refusal.status, None)
        broken, self._receiving, self._head = self._receiving, None, None
        if broken and broken in self._exchanges:
            self._exchanges.remove(broken)
            broken.abandon(refusal.status)
        self._refusal = refusal
        if not self._exchanges:
            if not (broken and broken.responding):
                self._state.link.counts().own_responses[refusal.status] += 1
                self.transport.write(refusal.response(close=True))
            self._close()

    def _polled(self, events: int) -> bool:
        if self.transport.is_closing():
            return False
        poll = select.poll()
        poll.register(self._socket, events)
        return bool(poll.poll(0))

    def _close(self) -> None:
        unread = self._refusal or self._receiving or self._head or self._exchanges
        self._closing, self._waiting_since = True, monotonic()
        self._abandon_exchanges()
        if unread and not self.transport.is_closing():
            # To close on unread bytes would reset the connection, and the answer could be lost.
            self.transport.write_eof()
            self._regulate()
        else:
            self.transport.close()

    def _abandon_exchanges(self) -> None:
        self._receiving = None
        while self._exchanges:
            self._exchanges.pop().abandon()


def _too_slow() -> ProxyError:
    return ProxyError(408, "request_timeout", "The request came too slowly.")


def _malformed(cause: str) -> ProxyError:
    return ProxyError(400, "malformed_request", f"The request is not valid HTTP: {cause}.")


def _head_too_large() -> ProxyError:
    limit = f"{MAX_HEAD_BYTES // 2**10} KiB"
    return ProxyError(431, "headers_too_large", f"The request's URL and headers are over {limit}.")
