"""One request on its way to the engine, from its head to the end of its response."""

import asyncio
import socket
from collections.abc import Callable
from time import monotonic

from specwatch.collector.relay.proxy import http_messages as http
from specwatch.collector.relay.proxy.chunk_log import MAX_TIMES, USUAL_CHUNK_BYTES, ChunkLog
from specwatch.collector.relay.proxy.http_messages import ProxyError, RequestHead, Send, discard
from specwatch.collector.relay.proxy.memory_budget import SMALL_BYTES, Reservation
from specwatch.collector.relay.proxy.observer import observer_for, outcome_of
from specwatch.collector.relay.proxy.response import Response
from specwatch.collector.relay.proxy.state import ProxyState
from specwatch.collector.relay.proxy.upstream import Upstream, UpstreamConnection
from specwatch.record import Outcome

LAST_EVENTS_WAIT_S = 1.0
_NO_ANSWER = "The engine closed the connection without an answer."
_NEWLINE = ord("\n")
_BYTES_AFTER = {
    form % size: size + 2 for form in (b"%x\r", b"%X\r") for size in range(1, USUAL_CHUNK_BYTES + 1)
}
"""By the first line of a small HTTP chunk, how many bytes of it follow."""


class Exchange(asyncio.Protocol):
    """The protocol of the engine's connection, for as long as it has one.

    It calls `on_change` when it has become `done`, and when `congested` may have changed.
    """

    def __init__(
        self,
        state: ProxyState,
        request: RequestHead,
        client: asyncio.Transport,
        client_socket: socket.socket,
        on_change: Callable[[], None],
    ) -> None:
        self._state, self._request, self._on_change = state, request, on_change
        self._client, self._socket = client, client_socket
        self._write: Send = client.write
        self._chunks: ChunkLog | None = None
        """Set while ordinary chunks may take the shortcut."""
        self.done = self.keep_alive = False
        self._observer = observer_for(state, request)
        self._body_memory = Reservation(state.budget)
        self._connection: UpstreamConnection | None = None
        self._response: Response | None = None
        self._pending: asyncio.Task[None] | asyncio.TimerHandle | None = None

        self._room = state.config.max_read_bytes if self._observer else SMALL_BYTES
        self._expects_continue = request.headers.tokens(b"expect") == [b"100-continue"]
        self._gathering = (request.length or 0) <= self._room and bool(
            self._observer or not (request.chunked or self._expects_continue)
        )
        self._gathered = bytearray()
        self._unsent: list[bytes] = []
        self._resend: bytes | None = None
        self._shifted = False
        """It goes to the standby, whose own collector reads it."""
        self._shifted_body: bytes | None = None
        self._has_turn = self._request_whole = self._dispatched = False
        self._engine_full = self._outlives_client = False

    @property
    def response_memory(self) -> Reservation:
        """Once it is `done`, this is for its owner to release, when the client has read it all."""
        return self._observer.memory if self._observer else Reservation(self._state.budget)

    @property
    def responding(self) -> bool:
        return bool(self._response and self._response.status)

    @property
    def is_tunnel(self) -> bool:
        return bool(self._response and self._response.is_tunnel)

    @property
    def congested(self) -> bool:
        """More of the request's body would only pile up here."""
        if self._request_whole and not self.is_tunnel:
            return False  # reading on is how the client is seen to leave
        if self._connection:
            return self._engine_full
        return not (self._has_turn and self._gathering)

    # The client's side

    def take_turn(self) -> None:
        if not self._has_turn:
            self._has_turn = True
            if self._gathering and self._expects_continue and not self._request.http_1_0:
                self._request.headers.replace(b"expect", None)
                self._write(http.CONTINUE)
            self._dispatch_when_ready()

    def hold_response(self, hold: bool) -> None:
        """Read from the engine only as fast as the client does."""
        if self._connection and not (transport := self._connection.transport).is_closing():
            transport.pause_reading() if hold else transport.resume_reading()

    def request_continued(self, piece: bytes) -> None:
        if self._dispatched:
            self._forward(http.chunk(piece) if self._request.chunked else piece)
            return
        self._gathered += piece
        if len(self._gathered) > self._room or not self._body_memory.cover(len(self._gathered)):
            self._gathering = False
            self._dispatch_when_ready()

    def request_ended(self) -> None:
        self._request_whole = True
        if not self._dispatched:
            self._dispatch_when_ready()
        elif self._request.chunked:
            self._forward(http.chunk(b""))

    def abandon(self, status: int | None = None) -> None:
        """The client left, or gets `status` because the rest of its request is broken or late."""
        self._write, self._on_change, self._chunks = discard, self.response_memory.release, None
        if self._response:
            self._response.write = discard
        if self._observer and self._observer.generated_all:
            # The GPU is done with it, and the stats are in the next event.
            self.hold_response(False)
            self._outlives_client = True
            self._state.acceptor.take_place()
            self._pending = asyncio.get_running_loop().call_later(
                LAST_EVENTS_WAIT_S, self._end, "aborted"
            )
        else:
            self._end("aborted", status)

    def fail(self, message: str) -> None:
        if not self.responding:
            self.keep_alive, with_body = self._may_keep_alive(), self._request.method != b"HEAD"
            self._state.link.counts().own_responses[502] += 1
            error = ProxyError(502, "upstream_unavailable", message)
            self._write(error.response(close=not self.keep_alive, with_body=with_body))
        self._end("server_error", 502)

    # The engine's side

    def data_received(self, data: bytes) -> None:
        """Nearly every read is one HTTP chunk of one ordinary event, and takes this shortcut.

        The parser is where it would be after that chunk, so it need not see it. Every call in here
        shows in `python -m benchmarks.relay`, which is why the usual end is tried before a search.
        """
        size, _, rest = data.partition(b"\n")
        chunks = self._chunks
        if (
            chunks is None
            or _BYTES_AFTER.get(size) != len(rest)
            or (_NEWLINE in rest.removesuffix(chunks.usual_end) and not chunks.is_ordinary(rest))
        ):
            self._parse(data)
            return
        try:
            sent = self._socket.send(data)
        except OSError:  # it is full or gone, and the transport deals with both
            sent = 0
        if sent < len(data):
            self._chunks = None
            self._write(data[sent:])
        chunks.times.append(monotonic())
        chunks.arrivals.append(rest)
        if len(chunks.times) > MAX_TIMES:
            chunks.fold()

    def eof_received(self) -> None:
        connection, response = self._connection, self._response
        assert connection and response
        if response.ends_at_close:
            self._complete(response)
        elif self._resend and connection.unacknowledged_bytes() >= len(self._resend):
            # Only what the engine's kernel provably never received is sent again.
            self._unsent, self._resend = [self._resend], None
            self._connection, self._engine_full = None, False
            connection.close()
            self._start_connecting(connection.upstream)
        else:
            self.fail(_NO_ANSWER)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(_NO_ANSWER)

    def pause_writing(self) -> None:
        self._engine_full = True
        self._on_change()

    def resume_writing(self) -> None:
        self._engine_full = False
        self._body_memory.release()
        self._on_change()

    def _parse(self, data: bytes) -> None:
        response, self._resend, self._chunks = self._response, None, None
        assert response
        if response.feed(data):
            self.fail(response.failure) if response.failure else self._complete(response)
        elif self._write is not discard and not self._client.get_write_buffer_size():
            self._chunks = response.shortcut  # no chunk may overtake bytes that wait

    def _dispatch_when_ready(self) -> None:
        if not self._has_turn or (self._gathering and not self._request_whole):
            return
        body, self._gathered, self._dispatched = bytes(self._gathered), bytearray(), True
        may_shift = self._observer and self._request_whole
        self._dispatch(body, self._state.standby if may_shift else None)

    def _dispatch(self, body: bytes, standby: Upstream | None) -> None:
        request, upstream = self._request, standby or self._state.engine
        self._shifted = bool(standby)
        if self._observer and not standby:
            body = self._observer.begin(body if self._request_whole else None) or body
        if self._request_whole:
            has_body = request.chunked or request.length is not None
            framing = http.content_length(len(body)) if has_body else b""
        elif request.chunked:
            framing, body = http.CHUNKED, body and http.chunk(body)
        else:
            framing = http.content_length(request.length or 0)
        head = upstream.head_for(request, framing)
        # A small request is kept until it is answered, so it may use an idle connection, which
        # the engine could be closing at that very moment. A larger one gets a new connection.
        small = len(body) <= SMALL_BYTES
        self._unsent = [head + body] if small else [head, body]
        self._shifted_body = body if standby else None
        if small and self._request_whole and (idle := upstream.take_idle()):
            self._resend = self._unsent[0]
            self._send_on(idle)
        else:
            self._start_connecting(upstream)

    def _start_connecting(self, upstream: Upstream) -> None:
        self._state.spare_a_descriptor()
        self._pending = asyncio.create_task(self._connect(upstream))

    async def _connect(self, upstream: Upstream) -> None:
        if await upstream.connect(self._connected) or self._pending is not asyncio.current_task():
            return
        self._pending = None
        if self._shifted_body is None:
            self.fail("The engine cannot be reached.")
        else:  # the standby has seen none of it, and a slow answer is better than none
            self._dispatch(self._shifted_body, None)

    def _connected(self, connection: UpstreamConnection) -> None:
        if self.done:  # the client left meanwhile
            connection.close()
        else:
            self._pending = None
            self._send_on(connection)
            self._on_change()

    def _send_on(self, connection: UpstreamConnection) -> None:
        self._connection, observer = connection, None if self._shifted else self._observer
        self._response = Response(
            self._request, connection, observer, self._write, self._may_keep_alive
        )
        connection.transport.set_protocol(self)
        unsent, self._unsent, self._shifted_body = self._unsent, [], None
        for data in unsent:
            connection.transport.write(data)
        if not self._engine_full:
            self._body_memory.release()

    def _forward(self, data: bytes) -> None:
        if self._connection is None:
            self._unsent.append(data)
        elif not self._connection.transport.is_closing():
            self._connection.transport.write(data)

    def _may_keep_alive(self) -> bool:
        wanted = self._request.keep_alive and not self._request.http_1_0
        unwelcome = self._state.draining or self._state.acceptor.crowded
        return wanted and self._request_whole and not unwelcome

    def _complete(self, response: Response) -> None:
        connection, self.keep_alive = self._connection, response.keeps_client
        if connection and response.keeps_engine and self._request_whole and not self._engine_full:
            self._connection = None
            connection.upstream.keep(connection)
        self._end(None)

    def _end(self, broke: Outcome | None, own_status: int | None = None) -> None:
        """`broke` says who is to blame if the response did not arrive whole."""
        if self._pending:
            self._pending.cancel()
        if self._connection:
            self._connection.close()
        self._pending = self._connection = self._resend = self._shifted_body = None
        self.done, self._unsent, self._gathered = True, [], bytearray()
        self._body_memory.release()
        response = self._response
        status = (response and response.status) or own_status
        try:
            if self._shifted:
                self._state.link.counts().shifted[outcome_of(status, broke)] += 1
            elif self._observer:
                self._observer.end(status, broke)
        except Exception as error:
            self._state.link.count_fault(error)
        if response:
            response.close(whole=not broke)
        if self._outlives_client:
            self._state.acceptor.free_place()
        self._on_change()
