"""The chunks of one stream: how an ordinary one looks, when they came, and the last of them.

An ordinary chunk has output and no finish reason. It is found by a search, and is never parsed.
"""

from bisect import bisect_right
from collections import deque
from operator import sub
from time import monotonic

from specwatch.collector.relay.events import TAIL_CHUNKS
from specwatch.collector.relay.messages import ChunkGaps

USUAL_CHUNK_BYTES = 1024
TAIL_BYTES = 16 * 2**10
MAX_TIMES = 128
# Inside a JSON string the quotes would be escaped, so no output can pose as these.
COMPACT_MARK, SPACED_MARK = b'"finish_reason":null', b'"finish_reason": null'


class ChunkLog:
    """It sorts times into buckets many at once, which is cheaper than chunk by chunk."""

    def __init__(self, buckets_s: tuple[float, ...]) -> None:
        self.mark = COMPACT_MARK
        self.usual_end = b""
        """From the mark of a recent chunk to the CRLF that closed its HTTP chunk."""
        self.times: list[float] = []
        """Since the last `fold`, which is due once there are more than `MAX_TIMES`."""
        self.arrivals: deque[bytes] = deque(maxlen=TAIL_CHUNKS)
        """Whole events. The CRLF that closes an HTTP chunk may follow one."""
        self._buckets_s = (*buckets_s, float("inf"))
        self._gaps_up_to = [0] * len(self._buckets_s)
        self._total_s = self._longest_s = 0.0

    @property
    def count(self) -> int:
        return self._gaps_up_to[-1] + len(self.times)

    def is_ordinary(self, event_and_crlf: bytes) -> bool:
        line, _, end = event_and_crlf.partition(b"\n")
        return end == b"\n\r\n" and line.rfind(self.mark) > 0

    def expect_more_like(self, event_and_crlf: bytes) -> None:
        is_known = self.usual_end and event_and_crlf.endswith(self.usual_end)
        if not is_known and self.is_ordinary(event_and_crlf):
            self.usual_end = event_and_crlf[event_and_crlf.rfind(self.mark) :]

    def add(self, events: bytes, count: int = 1) -> None:
        self.times += [monotonic()] * count
        self.arrivals.append(events)
        if len(self.times) > MAX_TIMES:
            self.fold()
        if len(events) > USUAL_CHUNK_BYTES:  # the deque bounds only the number of arrivals
            self.arrivals = deque([self.tail()], TAIL_CHUNKS)

    def fold(self) -> None:
        times = self.times
        gaps_s = sorted(map(sub, times[1:], times))
        counts = zip(self._gaps_up_to, self._buckets_s, strict=True)
        self._gaps_up_to = [count + bisect_right(gaps_s, edge_s) for count, edge_s in counts]
        self._total_s += times[-1] - times[0]
        self._longest_s = max([self._longest_s, *gaps_s[-1:]])
        del times[:-1]

    def gaps(self) -> ChunkGaps | None:
        if not self.times:
            return None
        self.fold()
        return ChunkGaps(self._gaps_up_to, self._total_s, self._longest_s)

    def tail(self) -> bytes:
        return b"\n\n".join(map(bytes.rstrip, self.arrivals))[-TAIL_BYTES:]
