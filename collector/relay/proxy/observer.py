"""What the relay learns of one request that generates text, from its start to its end."""

import time
import zlib
from time import monotonic

from msgspec.structs import replace

from specwatch.collector.relay.events import UNREADABLE, decode_fields
from specwatch.collector.relay.messages import (
    RequestBegan,
    RequestEnded,
    RequestSummary,
    StatsRequest,
    Unobserved,
)
from specwatch.collector.relay.proxy.document_reader import DocumentReader
from specwatch.collector.relay.proxy.http_messages import Headers, RequestHead, Send, discard
from specwatch.collector.relay.proxy.memory_budget import Reservation
from specwatch.collector.relay.proxy.request_summary import (
    count_choices,
    generate_as_completion,
    summarize_request,
)
from specwatch.collector.relay.proxy.response_outcome import StreamOutcome
from specwatch.collector.relay.proxy.state import ProxyState
from specwatch.collector.relay.proxy.stats_request import NOTHING, add_stats_request, is_streamed
from specwatch.collector.relay.proxy.stream_editor import StreamEditor
from specwatch.collector.relay.proxy.stream_reader import StreamReader
from specwatch.collector.relay.proxy.upstream import UpstreamConnection
from specwatch.record import Outcome

_PATHS = {path.encode(): path for path in ("/v1/completions", "/v1/responses", "/v1/messages")} | {
    b"/chat/completions": "/v1/chat/completions"  # llama.cpp serves it without the version too
}
_WORKLOAD_BYTES = 1024
_ZLIB_CODINGS = (b"gzip", b"x-gzip", b"deflate")
_ANY_ZLIB_HEADER = zlib.MAX_WBITS | 32
_INFLATE_STEP_BYTES = 2**16


class RequestObserver:
    """No fault in here may cost a request its answer, or its record."""

    def __init__(self, state: ProxyState, request: RequestHead, path: str) -> None:
        self._state, self._request, self._path = state, request, path
        self.memory = Reservation(state.budget)
        """For what is kept of the response."""
        self.reader: StreamReader | DocumentReader | None = None
        self._requested, self._choices = NOTHING, 1
        self._started_at = 0.0
        self._first_token_s: float | None = None
        self._number: int | None = None
        self._batch_entry: tuple[float, float] | None = None
        self._unobserved: Unobserved | None = None
        self._undecodable = False

    @property
    def generated_all(self) -> bool:
        return isinstance(self.reader, StreamReader) and self.reader.outcome.generated_all

    def begin(self, body: bytes | None) -> bytes | None:
        """Report the request, and return the body to send. None is a body too large to read."""
        self._started_at = monotonic()
        sent, streamed, summary = body, False, RequestSummary()
        if body is None:
            self._unobserved = "too_large"
        else:
            try:
                fields = decode_fields(body)
                if self._path == "/generate":
                    fields = generate_as_completion(fields)
                self._choices, streamed = count_choices(fields), is_streamed(fields)
                summary = summarize_request(body, fields)
                sent, self._requested = add_stats_request(body, fields, self._stats_wanted())
            except UNREADABLE:
                self._unobserved = "unreadable"
            except Exception as error:
                self._state.link.count_fault(error)
        self._report_start(summary)
        if not streamed:  # nothing tells when its queueing ends
            self._batch_entry = self._state.batch.enter(self._choices)
        if sent is not body:
            _accept_only_readable_codings(self._request.headers)
        return sent

    def read(self, status: int, headers: Headers, send: Send, origin: UpstreamConnection) -> Send:
        """Choose the `reader` of a response, and return what takes the pieces of its body."""
        if status != 200:
            return send
        coding = headers.get(b"content-encoding", b"identity").lower()
        if coding != b"identity" and coding not in _ZLIB_CODINGS:
            self._unobserved = "unreadable"
            return send
        state, requested = self._state, self._requested
        is_stream = headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        edits = bool(requested.added) or (is_stream and requested.usage)
        # A compressed body that needs no edit goes on as it is, and only a copy is unpacked.
        copied = coding != b"identity" and not edits
        output = discard if copied else send
        if is_stream:
            editor = StreamEditor(requested, origin, output)
            outcome = StreamOutcome(self._path, self._choices, state.config.promises_done)
            self.reader = StreamReader(state, editor, outcome, self.memory, self._on_first_token)
        else:
            self.reader = DocumentReader(state.config, requested, output, self.memory)
        if coding == b"identity":
            return self.reader.feed
        if edits:
            headers.replace(b"content-encoding", None)
        return self._inflating(self.reader.feed, send if copied else discard)

    def end(self, status: int | None, broke: Outcome | None) -> None:
        """`broke` says who is to blame if the response did not arrive whole."""
        state, reader, self.reader = self._state, self.reader, None
        if not self._started_at:  # one that ends before the engine saw any of it has a record too
            self._started_at = monotonic()
            self._report_start(RequestSummary())
        try:
            if reader:
                reader.flush()
        except Exception as error:
            state.link.count_fault(error)
        batch = self._batch_entry and state.batch.leave(self._choices, self._batch_entry)
        if self._number is None:
            return
        ended = RequestEnded(
            number=self._number,
            outcome=outcome_of(status, broke),
            duration_s=monotonic() - self._started_at,
            first_token_s=self._first_token_s,
            status=status,
            batch=batch,
            unobserved=self._unobserved,
        )
        try:
            if reader and not self._undecodable:
                reader.describe(ended)
        except Exception as error:
            state.link.count_fault(error)
        state.link.end(ended)

    def _report_start(self, summary: RequestSummary) -> None:
        link, headers = self._state.link, self._request.headers
        began = RequestBegan(
            number=next(link.numbers),
            ts=time.time(),
            path=self._path,
            choices=self._choices,
            workload=headers.get(b"x-specwatch-workload", b"")[:_WORKLOAD_BYTES],
        )
        if link.behind:
            self._unobserved = "backlog"
        else:
            began.summary, began.address = summary, self._request.address
            began.credential = headers.get(b"authorization") or headers.get(b"x-api-key", b"")
            began.traceparent = headers.get(b"traceparent", b"")
        if self._state.propagate_trace:
            try:
                began.trace = self._state.propagate_trace(headers)
            except Exception as error:
                link.count_fault(error)
        if link.begin(began):
            self._number = began.number

    def _on_first_token(self) -> None:
        self._first_token_s = monotonic() - self._started_at
        self._batch_entry = self._batch_entry or self._state.batch.enter(self._choices)

    def _stats_wanted(self) -> StatsRequest:
        if not self._path.endswith("/completions"):
            return NOTHING
        if self._choices > 1 and self._state.engine.fingerprint_at is None:
            # One choice may finish long before the usage brings the fingerprint that belongs on
            # its last chunk.
            return replace(self._state.config.stats_request, usage=False)
        return self._state.config.stats_request

    def _inflating(self, feed: Send, send_original: Send) -> Send:
        inflater = zlib.decompressobj(_ANY_ZLIB_HEADER)

        def take(piece: bytes) -> None:
            send_original(piece)
            try:
                while plain := inflater.decompress(piece, _INFLATE_STEP_BYTES):
                    feed(plain)
                    piece = inflater.unconsumed_tail
            except zlib.error:
                self._unobserved, self._undecodable = "unreadable", True

        return take


def observer_for(state: ProxyState, request: RequestHead) -> RequestObserver | None:
    """None unless it generates text."""
    target = request.target.partition(b"?")[0]
    # A gateway may add a prefix, but other engines than SGLang have routes that end in /generate.
    known = next(filter(target.endswith, _PATHS), b"")
    path = "/generate" if target == b"/generate" else _PATHS.get(known)
    return RequestObserver(state, request, path) if path and request.method == b"POST" else None


def outcome_of(status: int | None, broke: Outcome | None) -> Outcome:
    if status and status >= 300:
        return "server_error" if status >= 500 else "client_error"
    return broke or "ok"


def _accept_only_readable_codings(headers: Headers) -> None:
    """The relay could not take the stats back out of a response in Brotli or Zstandard."""
    offered = headers.tokens(b"accept-encoding")
    known = [c for c in offered if c.partition(b";")[0].strip() in (b"identity", *_ZLIB_CODINGS)]
    if known != offered:
        headers.replace(b"accept-encoding", b", ".join(known) or b"identity")
