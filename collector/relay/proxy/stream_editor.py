"""Take out of a stream what the relay asked for, so the client gets what it would have got."""

import asyncio
from time import monotonic

from specwatch.collector.relay.events import ResponseEvent, data_of, decode_fields
from specwatch.collector.relay.messages import StatsRequest
from specwatch.collector.relay.proxy.http_messages import Send
from specwatch.collector.relay.proxy.stats_request import without_stats
from specwatch.collector.relay.proxy.upstream import UpstreamConnection

FINGERPRINT_WAIT_S = 0.2
_NO_USAGE = b',"usage":null'


class StreamEditor:
    """Unless it `edits`, the stream is for its reader to `send` as it comes."""

    def __init__(self, requested: StatsRequest, origin: UpstreamConnection, send: Send) -> None:
        self.send, self.hides_usage, self._hidden = send, requested.usage, requested.added
        self._upstream, self._connected_at = origin.upstream, origin.opened_at
        self.edits = self.hides_usage or bool(self._hidden)
        self.held: bytes | None = None
        """A last chunk that waits for its fingerprint."""
        self._timer: asyncio.TimerHandle | None = None
        self._output: list[bytes] = []

    def edit(self, event: bytes, data: bytes, parsed: ResponseEvent) -> bytes | None:
        """Return what the client gets now for one of a stream's closing events."""
        is_usage = parsed.choices == [] and parsed.has_usage
        if is_usage or parsed.system_fingerprint:
            self._upstream.fingerprint = bytes(parsed.system_fingerprint)
            self._upstream.fingerprint_at = monotonic()
        if is_usage and self.hides_usage:
            self._release()
            return None
        if self._hidden and parsed.choices == [] and not is_usage:
            rest = without_stats(data, self._hidden)
            return rest and event.replace(data, rest)
        if self.hides_usage and parsed.choices and not parsed.system_fingerprint:
            return self._restore_fingerprint(event)
        return event

    def add(self, data: bytes) -> None:
        if self.edits:
            self._release()
            self._output.append(data)

    def flush(self) -> None:
        """In one write, as each costs more than all the rest that is done for a chunk."""
        if output := b"".join(self._output):
            self.send(output)
        self._output.clear()

    def _restore_fingerprint(self, event: bytes) -> bytes | None:
        """Asked for usage, vLLM moves `system_fingerprint` from this chunk to the next.

        One seen since this connection opened is of the same engine process. Failing that, the
        chunk waits for the next, which vLLM writes in the same breath.
        """
        if (self._upstream.fingerprint_at or 0) > self._connected_at:
            return _with_fingerprint(event, self._upstream.fingerprint)
        self._release()
        self.held = event
        self._timer = asyncio.get_running_loop().call_later(FINGERPRINT_WAIT_S, self._give_up)
        return None

    def _give_up(self) -> None:
        self._release()
        self.flush()

    def _release(self) -> None:
        event, self.held = self.held, None
        if event and self._timer:
            self._timer.cancel()
            self._output.append(_with_fingerprint(event, self._upstream.fingerprint))


def _with_fingerprint(event: bytes, fingerprint: bytes) -> bytes:
    """Put it where vLLM does: after `choices` and `usage`."""
    if fingerprint in (b"", b"null"):
        return event
    before, choices, after = event.partition(bytes(decode_fields(data_of(event))["choices"]))
    if not choices:
        return event
    usage = _NO_USAGE if after.startswith(_NO_USAGE) else b""
    field = b',"system_fingerprint":' + fingerprint
    return b"".join((before, choices, usage, field, after[len(usage) :]))
