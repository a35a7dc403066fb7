"""Follow a stream of server-sent events, and take out again what the relay asked for.

This is the hot path. An ordinary chunk is recognised by two searches and is never parsed.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from specwatch.collector.relay.events import (
    DONE,
    EVENT_END,
    UNREADABLE,
    Event,
    data_of,
    decode_event,
    decode_fields,
)
from specwatch.collector.relay.messages import Ended, Gaps, Unobserved
from specwatch.record import Outcome

if TYPE_CHECKING:
    from specwatch.collector.relay.proxy.observation import Observation

MAX_EVENT_BYTES = 4 * 2**20
TAIL_BYTES = 16 * 2**10
FINGERPRINT_WAIT_S = 0.2
# Inside a JSON string the quotes would be escaped, so no output can pose as this.
_UNFINISHED = b'"finish_reason":null'
_NO_USAGE = b',"usage":null'


class StreamReader:
    def __init__(
        self, observation: "Observation", send: Callable[[bytes], None], connected_at: float
    ) -> None:
        self._observation = observation
        self._upstream = observation.upstream
        self._send = send
        self._connected_at = connected_at
        self._hide_usage = observation.asked.usage
        self._hidden_keys = observation.asked.response_keys
        self.edits = self._hide_usage or bool(self._hidden_keys)

        self._cruising = False
        """Between two events, after the first token, with nothing waiting."""
        self._partial = bytearray()
        self._skipping = False
        self._unstamped: bytes | None = None
        self._timer: asyncio.TimerHandle | None = None

        self._first_at: float | None = None
        self._last_at = self._longest_gap_s = 0.0
        self._gap_buckets_s = observation.config.gap_buckets_s
        self._gap_counts = [0] * (len(self._gap_buckets_s) + 1)
        self._tail = bytearray()
        self._closing_events: deque[bytes] = deque(maxlen=4)
        self._response_id: str | None = None
        self._finishes = 0
        self._done = False
        self._failure: Outcome | None = None
        self._unobserved: Unobserved | None = None

    @property
    def finished(self) -> bool:
        """Every token has been generated."""
        return self._done or self._finishes >= self._observation.choices

    def feed(self, piece: bytes) -> None:
        if self._cruising and _UNFINISHED in piece and piece.find(b"\n\n") == len(piece) - 2:
            self._send(piece)
            self._note_chunk(piece)
            return
        if not self.edits:
            self._send(piece)
        self._split(piece)
        self._cruising = self._first_at is not None and not (
            self._partial or self._skipping or self._unstamped
        )

    def flush(self) -> None:
        """The response is over, whole or not."""
        self._release()
        if self._partial:
            self._pass(bytes(self._partial))
            self._partial.clear()

    def describe(self, ended: Ended) -> None:
        if self._failure:
            ended.outcome = self._failure
        elif self.finished and ended.outcome == "aborted":
            ended.outcome = "ok"  # many clients hang up at the last token
        elif ended.outcome == "ok" and self._first_at and not (self.finished or self._unobserved):
            ended.outcome = "server_error"  # it stopped short
        if self._first_at is not None:
            ended.first_token_s = self._first_at - self._observation.started_at
            total_s = self._last_at - self._first_at
            ended.gaps = Gaps(
                counts=self._gap_counts, total_s=total_s, longest_s=self._longest_gap_s
            )
        ended.response_id = self._response_id
        ended.documents = list(self._closing_events)
        ended.tail = bytes(self._tail[-TAIL_BYTES:])
        ended.unobserved = ended.unobserved or self._unobserved

    def _note_chunk(self, event: bytes) -> None:
        now = monotonic()
        gap_s, self._last_at = now - self._last_at, now
        self._gap_counts[bisect_left(self._gap_buckets_s, gap_s)] += 1
        if gap_s > self._longest_gap_s:
            self._longest_gap_s = gap_s
        tail = self._tail
        tail += event
        if len(tail) > 2 * TAIL_BYTES:
            del tail[:-TAIL_BYTES]

    def _split(self, piece: bytes) -> None:
        partial = self._partial
        start, searched = 0, max(0, len(partial) - 3)
        partial += piece
        for end in [match.end() for match in EVENT_END.finditer(partial, searched)]:
            event, start = bytes(partial[start:end]), end
            if self._skipping:
                self._skipping = False
                self._pass(event)
            else:
                self._take(event)
        del partial[:start]
        if len(partial) > (3 if self._skipping else MAX_EVENT_BYTES):
            self._skipping, self._unobserved = True, "too_large"
            self._pass(bytes(partial[:-3]))  # the rest may be the start of the event's end
            del partial[:-3]

    def _take(self, event: bytes) -> None:
        try:
            shown = self._read(event)
        except UNREADABLE:
            shown, self._unobserved = event, "unreadable"
        except Exception as error:
            shown = event
            self._observation.link.count_fault(error)
        if shown:
            self._pass(shown)

    def _read(self, event: bytes) -> bytes | None:
        """Return what the client gets for it now."""
        if self._first_at is not None and _UNFINISHED in event:
            self._note_chunk(event)
            return event
        data = data_of(event)
        if not data or data == DONE:
            self._done = self._done or data == DONE
            return event
        parsed = decode_event(data)
        self._response_id = self._response_id or parsed.response_id
        self._failure = self._failure or parsed.failure
        if parsed.has_output:
            self._note_output(event)
        if parsed.choices and parsed.has_usage and not parsed.finish_reasons:
            self._hide_usage = False  # --enable-force-include-usage: every client gets usage
        elif parsed.has_usage or parsed.finish_reasons or parsed.choices == []:
            self._closing_events.append(data)
            self._finishes += len(parsed.finish_reasons)
            return self._closing_event(event, data, parsed)
        return event

    def _note_output(self, event: bytes) -> None:
        if self._first_at is not None:
            self._note_chunk(event)
            return
        self._first_at = self._last_at = monotonic()
        self._tail += event
        self._observation.decoding_began()

    def _closing_event(self, event: bytes, data: bytes, parsed: Event) -> bytes | None:
        is_usage = parsed.choices == [] and parsed.has_usage
        if is_usage or parsed.system_fingerprint:
            self._upstream.fingerprint = bytes(parsed.system_fingerprint)
            self._upstream.fingerprint_at = monotonic()
        if is_usage and self._hide_usage:
            self._release()
            return None
        if parsed.choices == [] and not (
            is_usage or decode_fields(data).keys().isdisjoint(self._hidden_keys)
        ):
            return None
        if self._hide_usage and parsed.choices and not parsed.system_fingerprint:
            return self._restore_fingerprint(event)
        return event

    def _restore_fingerprint(self, event: bytes) -> bytes | None:
        """Asked for usage, vLLM moves `system_fingerprint` from this chunk to the next.

        One seen since this connection opened is of the same engine process. Failing that, the
        chunk waits for the next, which vLLM writes in the same breath.
        """
        if (self._upstream.fingerprint_at or 0) > self._connected_at:
            return _stamped(event, self._upstream.fingerprint)
        self._release()
        self._unstamped = event
        self._timer = asyncio.get_running_loop().call_later(FINGERPRINT_WAIT_S, self._release)
        return None

    def _release(self) -> None:
        event, self._unstamped = self._unstamped, None
        if event and self._timer:
            self._timer.cancel()
            self._send(_stamped(event, self._upstream.fingerprint))

    def _pass(self, data: bytes) -> None:
        if self.edits:
            self._release()
            self._send(data)


def _stamped(event: bytes, fingerprint: bytes) -> bytes:
    """Put it where vLLM does: after `choices` and `usage`."""
    if fingerprint in (b"", b"null"):
        return event
    before, choices, after = event.partition(bytes(decode_fields(data_of(event))["choices"]))
    if not choices:
        return event
    usage = _NO_USAGE if after.startswith(_NO_USAGE) else b""
    field = b',"system_fingerprint":' + fingerprint
    return b"".join((before, choices, usage, field, after[len(usage) :]))
