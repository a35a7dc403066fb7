"""Takes a new client only when there is a descriptor for it and one for its way to the engine.

The rest wait in the kernel's queue, where they cost nothing and none is refused.
"""

import asyncio
import logging
import resource
import socket
from collections.abc import Callable
from math import inf
from time import monotonic

MAX_CLIENTS = 8192
SPARE_DESCRIPTORS = 32
"""For the event loop, the link to the collector and looking up the engine's name."""
RETRY_S = 0.1
CROWDED_S = 1.0
REMIND_AFTER_S = 600.0
_ACCEPTS_IN_A_ROW = 64

_log = logging.getLogger(__name__)


class Acceptor:
    def __init__(
        self,
        new_client: Callable[[socket.socket, str], asyncio.BaseProtocol],
        make_room: Callable[[], None],
        on_drained: Callable[[], None],
    ) -> None:
        self.taken = 0
        """Places: one for each client, and one for each response that is read after it left."""
        self._new_client, self._make_room, self._on_drained = new_client, make_room, on_drained
        self._listener: socket.socket | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._starting: set[asyncio.Task[None]] = set()
        self._crowded_at = self._made_room_at = self._warned_at = -inf

    @property
    def capacity(self) -> int:
        """Read each time, so that `prlimit` helps a relay that is running."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if descriptors == resource.RLIM_INFINITY:
            return MAX_CLIENTS
        return max(1, min(MAX_CLIENTS, (descriptors - SPARE_DESCRIPTORS) // 2))

    @property
    def crowded(self) -> bool:
        """Clients wait for a place, so one that has been served should not keep its own."""
        return monotonic() - self._crowded_at < CROWDED_S

    def start(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._watch()

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            asyncio.get_running_loop().remove_reader(listener.fileno())
            listener.close()

    def take_place(self) -> None:
        self.taken += 1

    def free_place(self) -> None:
        self.taken -= 1
        if not (self._listener or self.taken):
            self._on_drained()
        elif self._retry:
            self._watch()

    def _watch(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._retry = None
        if self._listener:
            asyncio.get_running_loop().add_reader(
                self._listener.fileno(), self._accept, self._listener
            )

    def _accept(self, listener: socket.socket) -> None:
        room = self.capacity - self.taken
        if room <= 0:
            self._wait_for_room(listener)
        for _ in range(min(_ACCEPTS_IN_A_ROW, room)):
            try:
                connection, (address, *_) = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # the machine as a whole is out of descriptors or memory
                self._wait_for_room(listener)
                return
            self.take_place()
            task = asyncio.create_task(self._serve(connection, address))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def _serve(self, connection: socket.socket, address: str) -> None:
        """From here on the place is the client's to free."""
        loop = asyncio.get_running_loop()
        try:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            await loop.connect_accepted_socket(
                lambda: self._new_client(connection, address), connection
            )
        except OSError:
            self.free_place()

    def _wait_for_room(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(listener.fileno())
        self._retry = loop.call_later(RETRY_S, self._watch)
        now = self._crowded_at = monotonic()
        if now - self._made_room_at >= RETRY_S:
            self._made_room_at = now
            self._make_room()
        if now - self._warned_at >= REMIND_AFTER_S:
            self._warned_at = now
            advice = "add replicas" if self.taken >= MAX_CLIENTS else "raise `ulimit -Hn`"
            _log.warning(
                "relay: no room for more than %d clients, so idle ones are closed and new ones "
                "wait; %s",
                self.taken,
                advice,
            )
