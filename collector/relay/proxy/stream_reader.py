"""Follow a stream of server-sent events: log its chunks, and keep the events that close it."""

import re
from collections import deque
from collections.abc import Callable

from specwatch.collector.relay.events import DONE, UNREADABLE, data_of, decode_event
from specwatch.collector.relay.messages import RequestEnded, Unobserved
from specwatch.collector.relay.proxy.chunk_log import (
    SPACED_MARK,
    TAIL_BYTES,
    USUAL_CHUNK_BYTES,
    ChunkLog,
)
from specwatch.collector.relay.proxy.memory_budget import Reservation
from specwatch.collector.relay.proxy.response_outcome import StreamOutcome
from specwatch.collector.relay.proxy.response_summary import MAX_READ_CHOICES, summarize_response
from specwatch.collector.relay.proxy.state import ProxyState
from specwatch.collector.relay.proxy.stream_editor import StreamEditor

MAX_EVENT_BYTES = 4 * 2**20
_EVENT_END = re.compile(rb"\n\r?\n")


class StreamReader:
    def __init__(
        self,
        state: ProxyState,
        editor: StreamEditor,
        outcome: StreamOutcome,
        memory: Reservation,
        on_first_token: Callable[[], None],
    ) -> None:
        self._link, self._editor, self._memory = state.link, editor, memory
        self.outcome, self.edits, self._on_first_token = outcome, editor.edits, on_first_token
        self.steady = False
        """Between two events, after the first token, with nothing waiting."""
        self._partial = bytearray()
        self._skipping = False
        self.chunks = ChunkLog(state.config.gap_buckets_s)
        self._closing_events: deque[bytes] = deque(
            maxlen=3 + min(outcome.choices, MAX_READ_CHOICES)
        )
        self._response_id: str | None = None
        self._unobserved: Unobserved | None = None

    def feed(self, piece: bytes) -> None:
        if not self.edits:
            self._editor.send(piece)
        if not self.steady:  # many chunks may follow the first token, or a cut event
            boundary = _EVENT_END.search(piece, USUAL_CHUNK_BYTES)
            cut = boundary.end() if boundary else len(piece)
            self._split(piece[:cut])
            piece = piece[cut:]
        if piece := self._pass_run_of_chunks(piece) if self.steady else piece:
            self._split(piece)
        self._editor.flush()

    def flush(self) -> None:
        """The response is over, whole or not."""
        rest = bytes(self._partial)
        self._editor.add(rest)
        self._editor.flush()
        if self._skipping or rest.strip():
            self.outcome.note_rest(b"" if self._skipping else rest)

    def describe(self, ended: RequestEnded) -> None:
        ended.outcome = self.outcome.judge(ended.outcome, self.chunks.count)
        ended.gaps, ended.tail = self.chunks.gaps(), self.chunks.tail()
        ended.response_id = self._response_id
        ended.documents = list(self._closing_events)
        ended.unobserved = ended.unobserved or self._unobserved

    def _pass_run_of_chunks(self, piece: bytes) -> bytes:
        """A busy relay reads many chunks at once. Return what follows them."""
        if (last := piece.rfind(self.chunks.mark)) < 0:
            return piece
        end = piece.find(b"\n\n", last) + 2
        count = piece.count(self.chunks.mark, 0, end)
        if count == 0 or piece.count(b"\n", 0, end) != 2 * count:
            return piece
        self._editor.add(piece[:end])
        self.chunks.add(piece[max(0, end - TAIL_BYTES) : end], count)
        return piece[end:]

    def _split(self, piece: bytes) -> None:
        partial = self._partial
        start, searched = 0, max(0, len(partial) - 3)
        partial += piece
        for end in [match.end() for match in _EVENT_END.finditer(partial, searched)]:
            event, start = bytes(partial[start:end]), end
            if self._skipping:
                self._skipping = False
                self._editor.add(event)
            elif shown := self._read_safely(event):
                self._editor.add(shown)
        del partial[:start]
        if not self._skipping and partial and not self._may_keep(len(partial)):
            self._skipping, self._unobserved = True, "too_large"
            self.outcome.note_unread(bytes(partial[:USUAL_CHUNK_BYTES]), self.chunks.count)
        if self._skipping and len(partial) > 3:
            self._editor.add(bytes(partial[:-3]))  # the rest may be the start of the event's end
            del partial[:-3]
        waits = partial or self._skipping or self._editor.held
        self.steady = bool(self.chunks.times) and not waits

    def _may_keep(self, event_bytes: int) -> bool:
        size = event_bytes + sum(map(len, self._closing_events))
        return event_bytes <= MAX_EVENT_BYTES and self._memory.cover(size)

    def _read_safely(self, event: bytes) -> bytes | None:
        try:
            return self._read(event)
        except UNREADABLE:
            self._unobserved = "unreadable"
        except Exception as error:
            self._link.count_fault(error)
        self.outcome.note_unread(event, self.chunks.count)
        return event

    def _read(self, event: bytes) -> bytes | None:
        """Return what the client gets for it now."""
        if self.chunks.times and event.rfind(self.chunks.mark) > 0:
            self.chunks.add(event)
            return event
        data = data_of(event)
        if not data or data == DONE:
            self.outcome.note_without_json(event)
            return event
        parsed = decode_event(data)
        self._response_id = self._response_id or parsed.response_id
        self.outcome.note(event, parsed)
        if parsed.has_output:
            if not self.chunks.times:
                self.chunks.mark = SPACED_MARK if SPACED_MARK in event else self.chunks.mark
                self._on_first_token()
            self.chunks.add(event)
        has_usage, finishes = parsed.has_usage, parsed.finish_reasons
        if parsed.choices and has_usage and not finishes:
            self._editor.hides_usage = False  # --enable-force-include-usage: all clients get usage
        elif has_usage or finishes or parsed.choices == []:
            self._closing_events.append(summarize_response(data))
            return self._editor.edit(event, data, parsed)
        return event
