"""The relay's process as a whole: it accepts clients until it is told to drain."""

import asyncio
import heapq
import itertools
import logging
import math
import signal
import socket
from collections.abc import Callable
from time import monotonic
from typing import Any

from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.relay.messages import Config, Trace
from specwatch.collector.relay.proxy.acceptor import Acceptor
from specwatch.collector.relay.proxy.batch import BatchEstimate
from specwatch.collector.relay.proxy.client import ClientConnection
from specwatch.collector.relay.proxy.exchange import LAST_EVENTS_WAIT_S
from specwatch.collector.relay.proxy.heads import Headers
from specwatch.collector.relay.proxy.link import Link
from specwatch.collector.relay.proxy.memory import BUDGET_BYTES, Budget
from specwatch.collector.relay.proxy.upstream import IDLE_S, Upstream

TICK_S = 0.5
EVICTED_SHARE = 1 / 8
"""Of all places, the most that are cleared at once."""

_log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, tally: int | None = None) -> None:
        self.config: Config
        self.upstream: Upstream
        self.standby: Upstream | None = None
        """If it is set, the next generation request goes there."""
        self.propagate: Callable[[Headers], Trace] | None = None
        self.link = Link(self._configure, self.drain, FileCounter(tally))
        self.clients: set[ClientConnection] = set()
        self.batch = BatchEstimate()
        self.numbers = itertools.count()
        self.budget = Budget()
        self.acceptor = Acceptor(lambda: ClientConnection(self), self._make_room)
        self.draining = False
        self._upstreams: dict[str, Upstream] = {}
        self._changed = asyncio.Event()

    async def run(self, listener: socket.socket, collector: socket.socket) -> None:
        """Drains on a signal, and also when the collector is gone, so it is never an orphan."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._count_fault)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.drain)
        await loop.create_unix_connection(lambda: self.link, sock=collector)
        await self._changed.wait()
        if not self.draining:
            self.acceptor.start(listener)
            self.link.status()
            while not self.draining:
                await self._tick()
            self.acceptor.stop()
            await self._finish_requests()
        self.link.close()
        await self.link.closed.wait()

    def drain(self) -> None:
        self.draining = True
        self._changed.set()

    def admit(self, client: ClientConnection) -> None:
        self.clients.add(client)
        self.acceptor.take_place()

    def forget(self, client: ClientConnection) -> None:
        self.clients.discard(client)
        self.free_place()

    def free_place(self) -> None:
        self.acceptor.free_place()
        if self.draining and not self.acceptor.taken:
            self._changed.set()

    def spare_a_descriptor(self) -> None:
        """Before a new connection to an engine. Idle ones may use only the free places' share."""
        room = self.acceptor.capacity - self.acceptor.taken
        for upstream in self._upstreams.values():
            room -= upstream.limit_idle(room)

    def _make_room(self) -> None:
        """Clients wait for a place, so those go that have done nothing with theirs for longest."""
        now = monotonic()
        idlers = {client: idle_s for client in self.clients if (idle_s := client.overdue_s(now))}
        most = math.ceil(self.acceptor.capacity * EVICTED_SHARE)
        for client in heapq.nlargest(most, idlers, key=idlers.__getitem__):
            client.evict()

    def _configure(self, config: Config) -> None:
        for url in (config.upstream, config.standby):
            if url and url not in self._upstreams:
                self._upstreams[url] = Upstream(url, config.limits.ca_file)
        if config.tracing and not self.propagate:
            from specwatch.collector.relay.proxy.tracing import propagator

            self.propagate = propagator()
        self.config, self.upstream = config, self._upstreams[config.upstream]
        self.budget.limit_bytes = max(BUDGET_BYTES, 2 * config.limits.max_read_mb * 2**20)
        self.standby = self._upstreams.get(config.standby or "")
        self._changed.set()

    async def _tick(self) -> None:
        """One clock for every timeout is cheaper than a timer for every request."""
        self._changed.clear()
        now = monotonic()
        for client in list(self.clients):
            client.check_time(now)
        for upstream in self._upstreams.values():
            upstream.close_idle(IDLE_S)
        self.budget.return_unused()
        timer = asyncio.get_running_loop().call_later(TICK_S, self._changed.set)
        await self._changed.wait()
        timer.cancel()

    async def _finish_requests(self) -> None:
        await self._wait_until_empty(self.config.limits.drain_s)
        if self.clients:
            _log.warning("relay: `relay.drain_s` is over; connections cut: %d", len(self.clients))
        for client in list(self.clients):
            client.cut()
        await self._wait_until_empty(LAST_EVENTS_WAIT_S + TICK_S)  # for the last reports

    async def _wait_until_empty(self, limit_s: float) -> None:
        deadline = monotonic() + limit_s
        while self.acceptor.taken and monotonic() < deadline:
            await self._tick()

    def _count_fault(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error and not isinstance(error, OSError):
            self.link.count_fault(error)
