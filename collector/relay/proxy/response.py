"""One response on its way from the engine to the client."""

from collections.abc import Callable

import httptools

from specwatch.collector.relay.proxy import http_messages as http
from specwatch.collector.relay.proxy.chunk_log import ChunkLog
from specwatch.collector.relay.proxy.http_messages import Headers, RequestHead, Send, discard
from specwatch.collector.relay.proxy.observer import RequestObserver
from specwatch.collector.relay.proxy.stream_reader import StreamReader
from specwatch.collector.relay.proxy.upstream import UpstreamConnection


class Response:
    """The `on_*` methods are httptools'."""

    def __init__(
        self,
        request: RequestHead,
        connection: UpstreamConnection,
        observer: RequestObserver | None,
        write: Send,
        may_keep_alive: Callable[[], bool],
    ) -> None:
        self._request, self._connection, self._observer = request, connection, observer
        self.write, self._may_keep_alive = write, may_keep_alive
        self.status: int | None = None
        """Set once the client has been sent the head."""
        self.failure: str | None = None
        self.is_tunnel = self.ends_at_close = self.keeps_client = self.keeps_engine = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._reason, self._headers, self._trailers = b"", Headers(), b""
        self._take_body: Send = discard
        self._chunked = self._ended = False
        self._stream: StreamReader | None = None
        """Set if the engine's HTTP chunks of events can go to the client as they are."""
        self.shortcut: ChunkLog | None = None
        """While it is set, an HTTP chunk of an ordinary event may be logged here and not fed."""

    def feed(self, data: bytes) -> bool:
        """Take what one read brought. True once the response has ended, or has a `failure`."""
        if self.is_tunnel:
            self.write(data)
            return False
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._ended or self.feed(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None  # our own fault
        except httptools.HttpParserError:
            if not self._ended:
                self.failure = "The engine's response is not valid HTTP."
            self._ended, self.keeps_engine = True, False
        last = self._pieces[-1] if self._pieces else b""
        self._pass_body()
        self.shortcut = None
        # If the read ends in a CRLF that is no part of the body, that closes an HTTP chunk.
        between_chunks = data.endswith(b"\n\n\r\n") and last.endswith(b"\n\n")
        if between_chunks and self._stream and self._stream.steady:
            self.shortcut = self._stream.chunks
            self.shortcut.expect_more_like(last + b"\r\n")
        return self._ended

    def close(self, *, whole: bool) -> None:
        """Only a whole response gets its end, so the client can tell one that broke."""
        if whole and self._chunked:
            self.write(b"0\r\n%b\r\n" % self._trailers)
        del self._parser, self._take_body, self._stream, self._may_keep_alive  # they refer back

    def on_message_begin(self) -> None:
        self._reason, self.keeps_engine = b"", False  # one may follow that nobody asked for

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.add(name, value)

    def on_headers_complete(self) -> None:
        headers, self._headers = self._headers, Headers()
        status = self._parser.get_status_code()
        line = b"HTTP/1.1 %d %b\r\n" % (status, self._reason)
        if self._ended:
            return
        if status == 101:
            self._open_tunnel(line, headers)
        elif status >= 200:
            framing = self._choose_framing(status, headers)
            self._connection.upstream.relocate(headers)
            self.status = status
            self.write(b"%b%b%b\r\n" % (line, headers.end_to_end(), framing))
            if self._request.method == b"HEAD":  # the parser would wait for the body
                self._ended, self._take_body = True, discard
        elif not self._request.http_1_0:
            self.write(b"%b%b\r\n" % (line, headers.end_to_end()))

    def on_message_complete(self) -> None:
        if self.status and not (self._ended or self.is_tunnel):
            self._pass_body()
            self._ended, self._take_body = True, discard
            self._trailers = self._headers.end_to_end()
            self.keeps_engine = self._parser.should_keep_alive()

    def _pass_body(self) -> None:
        """All that one read brought goes on in one write."""
        if pieces := self._pieces:
            body = b"".join(pieces)
            pieces.clear()
            self._take_body(body)

    def _choose_framing(self, status: int, headers: Headers) -> bytes:
        """Set the body's way to the client, and return the headers that tell the client of it."""
        request, length = self._request, headers.get(b"content-length")
        comes_chunked = b"chunked" in headers.tokens(b"transfer-encoding")
        self.ends_at_close = not (length or comes_chunked)
        self._take_body, reader = self._send, None
        if self._observer:
            self._take_body = self._observer.read(status, headers, self._send, self._connection)
            reader = self._observer.reader
            length = None if reader and reader.edits else length
        open_ended = length is None and request.method != b"HEAD" and status not in (204, 304)
        self._chunked = open_ended and not request.http_1_0
        if comes_chunked and self._chunked and isinstance(reader, StreamReader):
            self._stream = reader if self._take_body == reader.feed else None  # or it is unpacked
        self.keeps_client = self._may_keep_alive()
        framing = http.CHUNKED if self._chunked else b""
        if length is not None:
            framing = http.content_length(int(length))
        return framing if self.keeps_client else framing + http.CLOSE

    def _send(self, piece: bytes) -> None:
        self.write(http.chunk(piece) if self._chunked else piece)

    def _open_tunnel(self, line: bytes, headers: Headers) -> None:
        if self._request.upgrade is None:
            self._ended, self.failure = True, "The engine switched protocols unasked."
            return
        self.status, self.is_tunnel, self.ends_at_close = 101, True, True
        upgrade = http.upgrade_to(headers.get(b"upgrade", b""))
        self.write(b"%b%b%b\r\n" % (line, headers.end_to_end(), upgrade))
