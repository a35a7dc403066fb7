"""The relay's process as a whole: it accepts clients until it is told to drain."""

import asyncio
import heapq
import logging
import math
import signal
import socket
from time import monotonic
from typing import Any

from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.relay.messages import ProxyConfig
from specwatch.collector.relay.proxy.acceptor import Acceptor
from specwatch.collector.relay.proxy.client import ClientConnection
from specwatch.collector.relay.proxy.collector_link import CollectorLink
from specwatch.collector.relay.proxy.exchange import LAST_EVENTS_WAIT_S
from specwatch.collector.relay.proxy.state import ProxyState

TICK_S = 0.5
EVICTED_SHARE = 1 / 8
"""Of all places, the most that are cleared at once."""

_log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, counter_fd: int | None = None) -> None:
        self.clients: set[ClientConnection] = set()
        self._changed = asyncio.Event()
        self._link = CollectorLink(self._configure, self._drain, FileCounter(counter_fd))
        self._acceptor = Acceptor(self.new_client, self._make_room, self._changed.set)
        self.state = ProxyState(self._link, self._acceptor)

    async def run(self, listener: socket.socket, collector: socket.socket) -> None:
        """Drains on a signal, and also when the collector is gone, so it is never an orphan."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._count_fault)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._drain)
        await loop.create_unix_connection(lambda: self._link, sock=collector)
        await self._changed.wait()
        if not self.state.draining:
            self._acceptor.start(listener)
            self._link.counts()  # the first tell the collector that we take requests
            while not self.state.draining:
                await self._tick()
            self._acceptor.stop()
            await self._finish_requests()
        self._link.close()
        await self._link.closed.wait()

    def new_client(self, connection: socket.socket, address: str) -> ClientConnection:
        return ClientConnection(self.state, connection, address, self.clients)

    def _configure(self, config: ProxyConfig) -> None:
        self.state.configure(config)
        self._changed.set()

    def _drain(self) -> None:
        self.state.draining = True
        self._changed.set()

    def _make_room(self) -> None:
        """Clients wait for a place, so those go that have done nothing with theirs for longest."""
        now = monotonic()
        idlers = {client: idle_s for client in self.clients if (idle_s := client.overdue_s(now))}
        most = math.ceil(self._acceptor.capacity * EVICTED_SHARE)
        for client in heapq.nlargest(most, idlers, key=idlers.__getitem__):
            client.evict()

    async def _tick(self) -> None:
        """One clock for every timeout is cheaper than a timer for every request."""
        self._changed.clear()
        now = monotonic()
        for client in list(self.clients):
            client.check_time(now)
        for upstream in self.state.upstreams.values():
            upstream.close_idle()
        self.state.budget.return_unused()
        timer = asyncio.get_running_loop().call_later(TICK_S, self._changed.set)
        await self._changed.wait()
        timer.cancel()

    async def _finish_requests(self) -> None:
        await self._wait_until_empty(self.state.config.limits.drain_s)
        if self.clients:
            _log.warning("relay: `relay.drain_s` is over; connections cut: %d", len(self.clients))
        for client in list(self.clients):
            client.cut()
        await self._wait_until_empty(LAST_EVENTS_WAIT_S + TICK_S)  # for the last reports

    async def _wait_until_empty(self, limit_s: float) -> None:
        deadline = monotonic() + limit_s
        while self._acceptor.taken and monotonic() < deadline:
            await self._tick()

    def _count_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error and not isinstance(error, OSError):
            self._link.count_fault(error)
