"""The way to the collector. It never blocks: past a backlog its reports are bare, or counted."""

import asyncio
import itertools
import logging
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import msgspec

from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.relay.messages import (
    FrameReader,
    ProxyConfig,
    ProxyCounts,
    RequestBegan,
    RequestEnded,
    frame,
)

MAX_BACKLOG_BYTES = 32 * 2**20
MAX_RICH_BACKLOG_BYTES = 16 * 2**20
"""The rest is kept for bare reports, which take about 300 bytes for a request."""
# Reports travel in batches, so that the collector does not wake just as a request needs the CPU.
FLUSH_DELAY_S = 0.05

_log = logging.getLogger(__name__)


class CollectorLink(asyncio.Protocol):
    def __init__(
        self, configure: Callable[[ProxyConfig], None], lost: Callable[[], None], began: FileCounter
    ) -> None:
        self._configure, self._lost = configure, lost
        self._began, self._newly_began = began, 0
        self._disk = ThreadPoolExecutor(1, "specwatch-counter")  # no request waits for a disk
        self._reader = FrameReader(msgspec.msgpack.Decoder(ProxyConfig))
        self._transport: asyncio.Transport
        self._batch = bytearray()
        self._counts: ProxyCounts | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._logged: set[str] = set()
        self.numbers = itertools.count()
        """For the requests, so that the collector can match each end to its start."""
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for config in self._reader.feed(data):
            self._configure(config)

    def eof_received(self) -> bool:
        """The collector is stopping, and still listens for the last reports."""
        self._lost()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._lost()

    @property
    def behind(self) -> bool:
        """Only bare reports may be sent."""
        return not self._has_room(MAX_RICH_BACKLOG_BYTES)

    def begin(self, began: RequestBegan) -> bool:
        """False if there is no room, and then the request's end must not be reported either."""
        self._newly_began += 1
        if not self._has_room():
            self.counts().dropped += 1
            return False
        self._queue(began)
        return True

    def end(self, ended: RequestEnded) -> None:
        """Always sent, as the collector waits for it; without its bulk if there is no room."""
        if self.behind:
            ended.documents, ended.tail, ended.unobserved = [], b"", "backlog"
        self._queue(ended)

    def counts(self) -> ProxyCounts:
        """The counts that go with the next batch."""
        self._flush_soon()
        self._counts = self._counts or ProxyCounts()
        return self._counts

    def count_fault(self, error: BaseException) -> None:
        self.counts().faults += 1
        if (where := describe_fault(error)) not in self._logged:
            self._logged.add(where)
            _log.error("relay: %s; please report this as a bug", where)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _has_room(self, limit_bytes: int = MAX_BACKLOG_BYTES) -> bool:
        if self._transport.is_closing():
            return False
        return self._transport.get_write_buffer_size() + len(self._batch) < limit_bytes

    def _queue(self, report: RequestBegan | RequestEnded) -> None:
        self._batch += frame(report)
        self._flush_soon()

    def _flush_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLUSH_DELAY_S, self._flush)

    def _flush(self) -> None:
        batch, self._batch, self._timer = self._batch, bytearray(), None
        if self._newly_began:
            self._disk.submit(self._began.add, self._newly_began)
        self._newly_began = 0
        if self._transport.is_closing():
            return
        if self._counts is not None and self._has_room():
            batch += frame(self._counts)
            self._counts = None
        elif self._counts is not None:
            self._flush_soon()
        self._transport.write(batch)


def describe_fault(error: BaseException) -> str:
    """Its type and place. Its message is left out, because that may quote a prompt."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"
