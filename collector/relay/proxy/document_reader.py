"""Keep a copy of a response that is one JSON document, and read it once it is whole."""

from specwatch.collector.relay.events import UNREADABLE, decode_fields
from specwatch.collector.relay.messages import ProxyConfig, RequestEnded, StatsRequest
from specwatch.collector.relay.proxy.http_messages import Send
from specwatch.collector.relay.proxy.memory_budget import Reservation
from specwatch.collector.relay.proxy.response_outcome import failure_of_document, looks_cut
from specwatch.collector.relay.proxy.response_summary import summarize_outputs
from specwatch.collector.relay.proxy.stats_request import without_stats

_END_BYTES = 64


class DocumentReader:
    def __init__(
        self, config: ProxyConfig, requested: StatsRequest, send: Send, memory: Reservation
    ) -> None:
        self._limit_bytes, self._hidden = config.max_read_bytes, requested.added
        self._send, self._memory, self.edits = send, memory, bool(self._hidden)
        self._copy: bytearray | None = bytearray()
        """None once it has proved too large."""
        self._start = self._end = b""

    def feed(self, piece: bytes) -> None:
        copy = self._copy
        self._start = self._start or piece[:_END_BYTES]
        self._end = piece[-_END_BYTES:].rstrip() or self._end
        if copy is None:
            self._send(piece)
            return
        copy += piece
        if len(copy) > self._limit_bytes or not self._memory.cover(len(copy)):
            self._copy = None
            if self.edits:
                piece = bytes(copy)
            else:
                self._memory.release()
        elif self.edits:
            return
        self._send(piece)

    def flush(self) -> None:
        if self._hidden and self._copy:
            self._send(_without(bytes(self._copy), self._hidden))

    def describe(self, ended: RequestEnded) -> None:
        if self._copy is None:
            ended.unobserved = "too_large"
            if ended.outcome == "ok" and looks_cut(self._start, self._end):
                ended.outcome = "server_error"
        elif ended.outcome == "ok":
            documents = [bytes(self._copy)]
            try:
                documents = ended.documents = summarize_outputs(documents[0])
            except UNREADABLE:
                ended.unobserved = "unreadable"
            ended.outcome = next(filter(None, map(failure_of_document, documents)), "ok")


def _without(document: bytes, added: tuple[str, str]) -> bytes:
    try:
        if edited := without_stats(document, added):
            return edited
    except UNREADABLE:
        return document
    key = added[0]
    whole = b',"%b":%b' % (key.encode(), bytes(decode_fields(document)[key]))
    before, _, after = document.rpartition(whole)
    return before + after
