"""One request on its way to the engine, and its response on the way back."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from specwatch.collector.relay.proxy import heads
from specwatch.collector.relay.proxy.heads import Headers, Refusal, Request
from specwatch.collector.relay.proxy.memory import SMALL_BYTES, Lease
from specwatch.collector.relay.proxy.observation import (
    Observation,
    generates,
    outcome_of,
    report_unsent,
)
from specwatch.collector.relay.proxy.upstream import Upstream, UpstreamConnection
from specwatch.record import Outcome

if TYPE_CHECKING:
    from specwatch.collector.relay.proxy.client import ClientConnection
    from specwatch.collector.relay.proxy.server import Proxy

LAST_EVENTS_WAIT_S = 1.0


class Exchange:
    def __init__(self, proxy: "Proxy", client: "ClientConnection", request: Request) -> None:
        self.proxy, self.client, self._request = proxy, client, request
        self.responding = False
        self._upstream = proxy.upstream
        self._write: Callable[[bytes], None] = client.transport.write
        self._observation: Observation | None = None
        self._connection: UpstreamConnection | None = None
        self._pending: asyncio.Task[None] | asyncio.TimerHandle | None = None

        self._generates = generates(request)
        self._room = proxy.config.limits.max_read_mb * 2**20 if self._generates else SMALL_BYTES
        self._expects_continue = request.headers.tokens(b"expect") == [b"100-continue"]
        self._gathering = (request.length or 0) <= self._room and (
            self._generates or not (request.chunked or self._expects_continue)
        )
        self._unsent: list[bytes] = []
        self._gathered = bytearray()
        self._lease = Lease(proxy.budget)
        """For the body, until the engine's connection has taken it."""
        self._resend: bytes | None = None
        self._shifted = False
        """It goes to the standby, whose own collector reads it."""
        self._shifted_body: bytes | None = None
        self._status: int | None = None
        self._has_turn = self._request_whole = self._dispatched = False
        self._chunked = self._keep_alive = self._orphaned = self._outlives_client = False

    @property
    def congested(self) -> bool:
        """More of the request's body would only pile up here."""
        if self._request_whole and not self.client.tunnel:
            return False  # reading on is how the client is seen to leave
        if self._connection:
            return self._connection.full
        return not (self._has_turn and self._gathering)

    def regulate(self) -> None:
        """Read from the engine only as fast as the client does."""
        if self._connection and not self._connection.transport.is_closing():
            transport = self._connection.transport
            transport.pause_reading() if self.client.full else transport.resume_reading()

    # The client's side

    def take_turn(self) -> None:
        if not self._has_turn:
            self._has_turn = True
            if self._gathering and self._expects_continue and not self._request.http_1_0:
                self._request.headers.replace(b"expect", None)
                self._write(heads.CONTINUE)
            self._dispatch_when_ready()
        self.regulate()

    def request_continued(self, piece: bytes) -> None:
        if self._dispatched:
            self._forward(heads.chunk(piece) if self._request.chunked else piece)
            return
        self._gathered += piece
        if len(self._gathered) > self._room or not self._lease.cover(len(self._gathered)):
            self._gathering = False
            self._dispatch_when_ready()

    def request_ended(self) -> None:
        self._request_whole = True
        if not self._dispatched:
            self._dispatch_when_ready()
        elif self._request.chunked:
            self._forward(heads.chunk(b""))

    def client_left(self) -> None:
        self._orphaned, self._write = True, lambda data: None
        if self._connection and self._observation and self._observation.finished:
            # The GPU is done with it, and the stats are in the next event.
            self._connection.transport.resume_reading()
            self._outlives_client = True
            self.proxy.acceptor.take_place()
            self._pending = asyncio.get_running_loop().call_later(
                LAST_EVENTS_WAIT_S, self._end, "aborted"
            )
        else:
            self._end("aborted")

    def refused(self, status: int) -> None:
        """The rest of the request is broken or late."""
        self._orphaned, self._write = True, lambda data: None
        self._end("aborted", None if self.responding else status)

    # The engine's side

    def engine_caught_up(self) -> None:
        self._lease.release()
        self.client.regulate()

    def response_began(self, status: int, reason: bytes, headers: Headers) -> None:
        connection, request, self._resend = self._connection, self._request, None
        assert connection is not None
        line = b"HTTP/1.1 %d %b\r\n" % (status, reason)
        if status == 101:
            self._open_tunnel(connection, line, headers)
        elif status >= 200:
            framing = self._choose_framing(connection, status, headers)
            self._upstream.relocate(headers)
            self.responding, self._status = True, status
            self._write(b"%b%b%b\r\n" % (line, headers.end_to_end(), framing))
            if request.method == b"HEAD":  # the parser would wait for the body that it announces
                self.response_ended(Headers(), reusable=False)
        elif not request.http_1_0:
            self._write(b"%b%b\r\n" % (line, headers.end_to_end()))

    def response_ended(self, trailers: Headers, *, reusable: bool) -> None:
        connection = self._connection
        if connection and reusable and self._request_whole and not connection.full:
            self._connection = None
            self._upstream.keep(connection)
        self._end(None)
        if self._chunked:
            self._write(b"0\r\n%b\r\n" % trailers.end_to_end())
        self._give_way(keep_alive=self._keep_alive)

    def upstream_closed(self, unacknowledged_bytes: int) -> None:
        """Send again only what the engine's kernel provably never received."""
        if self._resend and unacknowledged_bytes >= len(self._resend):
            self._unsent, self._resend, self._connection = [self._resend], None, None
            self._start_connecting()
        else:
            self.upstream_failed("The engine closed the connection without an answer.")

    def upstream_failed(self, message: str) -> None:
        """A response that has begun is left without its end, so the client sees that it broke."""
        keep_alive = self._may_keep_alive() and not self.responding
        self._end("server_error", None if self.responding else 502)
        if not self.responding:
            self.proxy.link.count_own_response(502)
            refusal = Refusal(502, "upstream_unavailable", message)
            with_body = self._request.method != b"HEAD"
            self._write(refusal.response(close=not keep_alive, with_body=with_body))
        self._give_way(keep_alive=keep_alive)

    def _dispatch_when_ready(self) -> None:
        if not self._has_turn or (self._gathering and not self._request_whole):
            return
        self._dispatched = True
        standby = self.proxy.standby if self._generates and self._request_whole else None
        body, self._gathered = bytes(self._gathered), bytearray()
        self._dispatch(body, standby)

    def _dispatch(self, body: bytes, standby: Upstream | None) -> None:
        request, self._upstream = self._request, standby or self.proxy.upstream
        self._shifted, self._shifted_body = bool(standby), body if standby else None
        if self._generates and not standby:
            self._observation = Observation(self.proxy, request)
            whole = body if self._request_whole else None
            body = self._observation.begin(whole, self.client.address) or body
        if self._request_whole:
            has_body = request.chunked or request.length is not None
            framing = heads.content_length(len(body)) if has_body else b""
        elif request.chunked:
            framing, body = heads.CHUNKED, body and heads.chunk(body)
        else:
            framing = heads.content_length(request.length or 0)
        head = self._upstream.head_for(request, framing)
        # A small request is kept until it is answered, so it may use an idle connection, which
        # the engine could be closing at that very moment. A larger one gets a new connection.
        small = len(body) <= SMALL_BYTES
        self._unsent = [head + body] if small else [head, body]
        if small and self._request_whole and (idle := self._upstream.take_idle()):
            self._resend = self._unsent[0]
            self._use(idle)
        else:
            self._start_connecting()

    def _start_connecting(self) -> None:
        self.proxy.spare_a_descriptor()
        self._pending = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        task = asyncio.current_task()
        if await self._upstream.connect(self._connected) or self._pending is not task:
            return
        if self._shifted_body is None:
            self.upstream_failed("The engine cannot be reached.")
        else:  # the standby has seen none of it, and a slow answer is better than none
            self._pending = None
            self._dispatch(self._shifted_body, None)
            self.client.regulate()

    def _connected(self, connection: UpstreamConnection) -> None:
        if self._pending is None:  # the client left meanwhile
            connection.close()
            return
        self._pending = None
        self._use(connection)
        self.client.regulate()

    def _use(self, connection: UpstreamConnection) -> None:
        self._connection, connection.exchange = connection, self
        unsent, self._unsent, self._shifted_body = self._unsent, [], None
        for data in unsent:
            connection.transport.write(data)
        if not connection.full:
            self._lease.release()

    def _forward(self, data: bytes) -> None:
        if self._connection is None:
            self._unsent.append(data)
        elif not self._connection.transport.is_closing():
            self._connection.transport.write(data)

    def _choose_framing(
        self, connection: UpstreamConnection, status: int, headers: Headers
    ) -> bytes:
        """Set the body's way to the client, and return the headers that tell the client of it."""
        request, length = self._request, headers.get(b"content-length")
        send: Callable[[bytes], None] = self._send
        if self._observation:
            send, edits = self._observation.read_response(
                status, headers, send, connection.opened_at
            )
            length = None if edits else length
        connection.body_sink = send
        open_ended = length is None and request.method != b"HEAD" and status not in (204, 304)
        self._chunked = open_ended and not request.http_1_0
        self._keep_alive = self._may_keep_alive()
        framing = heads.CHUNKED if self._chunked else b""
        if length is not None:
            framing = heads.content_length(int(length))
        return framing if self._keep_alive else framing + heads.CLOSE

    def _send(self, piece: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(piece), piece) if self._chunked else piece)

    def _may_keep_alive(self) -> bool:
        request = self._request
        wanted = request.keep_alive and not request.http_1_0
        unwelcome = self.proxy.draining or self.proxy.acceptor.crowded
        return wanted and self._request_whole and not unwelcome

    def _open_tunnel(self, connection: UpstreamConnection, line: bytes, headers: Headers) -> None:
        if self._request.upgrade is None:
            self.upstream_failed("The engine switched protocols unasked.")
            return
        self.responding = True
        upgrade = heads.upgrade_to(headers.get(b"upgrade", b""))
        self._write(b"%b%b%b\r\n" % (line, headers.end_to_end(), upgrade))
        connection.tunnel_to(self._send)
        self.client.tunnel = self._forward

    def _end(self, broke: Outcome | None, status: int | None = None) -> None:
        if self._pending:
            self._pending.cancel()
        if self._connection:
            self._connection.close()
        self._pending = self._connection = self._resend = self._shifted_body = None
        self._unsent, self._gathered = [], bytearray()
        self._lease.release()
        try:
            self._report(broke, status)
        except Exception as error:
            self.proxy.link.count_fault(error)
        if self._outlives_client:
            self._outlives_client = False
            self.proxy.free_place()

    def _report(self, broke: Outcome | None, status: int | None) -> None:
        """Only the first call has anything to say."""
        observation, self._observation = self._observation, None
        shifted, dispatched = self._shifted, self._dispatched
        self._shifted, self._dispatched = False, True
        if observation:
            observation.flush()
            self.client.release_when_written(observation.lease)
            observation.end(broke, status)
        elif shifted:
            self.proxy.link.count_shifted(outcome_of(status or self._status, broke))
        elif not dispatched:
            report_unsent(self.proxy, self._request, self.client.address, broke, status)

    def _give_way(self, *, keep_alive: bool) -> None:
        if not self._orphaned:
            self.client.served(keep_alive=keep_alive)
