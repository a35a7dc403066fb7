"""Records that wait for the monitor: a bounded queue of JSON Lines files.

A record is written as it arrives, so it survives `kill -9` of the collector. When the spool is
full the oldest records go, because the newest say most about now. When the disk fails, a little
memory stands in for it, so that a full disk does not blind the monitor.
"""

import contextlib
import logging
import time
from pathlib import Path

import msgspec

from specwatch.collector.delivery.account import Account
from specwatch.collector.delivery.chunk import Chunk, Shipment
from specwatch.collector.delivery.disk import SpoolDisk
from specwatch.collector.delivery.runs import Runs
from specwatch.collector.state import PodState
from specwatch.record import Record

log = logging.getLogger(__name__)
CHUNK_BYTES = 2**19
MEMORY_BYTES = 16 * 2**20
REST_S = 30.0
"""Before records that were held back are offered again."""
_encode = msgspec.json.Encoder().encode


class Spool:
    def __init__(
        self, folder: Path, destination: str, limit_bytes: int, state: PodState, engine: str = ""
    ) -> None:
        self._state, self._limit_bytes = state, limit_bytes
        self._chunk_bytes = min(CHUNK_BYTES, limit_bytes // 4)
        self._chunks: list[Chunk] = []
        self._open: Chunk | None = None
        self._sending: Chunk | None = None
        self._sending_lines: list[bytes] = []
        self._bytes = self._memory_bytes = 0
        self._runs = Runs(folder, destination, engine or destination, state)
        self._disk = SpoolDisk(folder, self._runs.own, state)
        self.account = Account(state, folder, self._runs.own)
        self.account.claim()
        self._inherited: list[Account] = []
        state.spool_bytes = 0
        self.sweep()

    @property
    def has_backlog(self) -> bool:
        """Whether more is ready to be sent than the chunk that is being filled."""
        return any(chunk is not self._open for chunk in self._ready())

    def append(self, record: Record) -> None:
        line = _encode(record) + b"\n"
        chunk = self._write(line)
        chunk.records += 1
        chunk.size += len(line)
        self._count_bytes(len(line), in_memory=chunk.path is None)
        if chunk.size >= self._chunk_bytes:
            self._seal()
        self._make_room()

    def oldest(self, max_bytes: int = CHUNK_BYTES) -> Shipment | None:
        """The next records to send, one at least. They stay until the monitor has `answered`."""
        for chunk in self._ready():
            if self._start_sending(chunk):
                return self._shipment_of(chunk, max_bytes)
        return None

    def answered(self, shipment: Shipment, refused: int = 0) -> None:
        """The monitor has committed the shipment, but for the records that it refused."""
        chunk = shipment.chunk
        chunk.answered.update(shipment.lines)
        chunk.delivered += len(shipment.lines) - refused
        chunk.account.lose("refused", refused)
        self._state.records_shipped += len(shipment.lines) - refused
        if len(chunk.answered) == chunk.records:
            self._remove(chunk)

    def hold_back(self, shipment: Shipment) -> None:
        """Let the records behind it go first."""
        shipment.chunk.held_back.update(shipment.lines)

    def emptied_accounts(self) -> list[Account]:
        """Those of ended runs, of which no record waits any more."""
        return [account for account in self._inherited if self.is_empty_of(account)]

    def is_empty_of(self, account: Account) -> bool:
        return not any(chunk.account is account for chunk in self._chunks)

    def settle(self, account: Account, lost: int) -> None:
        """The monitor has closed the account."""
        if unshown := account.settle(lost):
            log.warning("%d requests of a collector that has ended left no record", unshown)
        if account in self._inherited:
            self._inherited.remove(account)

    def sweep(self) -> None:
        """Take over what ended runs have left, and see whether the disk works. Call it often."""
        for account, chunks in self._runs.take_over_ended():
            self._inherited.append(account)
            self._chunks += chunks
            self._chunks.sort(key=lambda chunk: (chunk.since, chunk.path or Path()))
            self._count_bytes(sum(chunk.size for chunk in chunks), in_memory=False)
        self._make_room()
        if self._disk.check(self._chunk_bytes):
            self._save_memory()
        oldest = min((chunk.since for chunk in self._chunks), default=None)
        self._state.spool_wait_s = 0.0 if oldest is None else max(0.0, time.time() - oldest)

    def close(self) -> None:
        self._seal()
        self._save_memory()
        if unsaved := [chunk for chunk in self._chunks if chunk.path is None]:
            saved = self._disk.save_in_reserve([chunk.memory for chunk in unsaved])
            if lost := sum(chunk.records for chunk in unsaved[: len(unsaved) - saved]):
                log.error("%d records are lost: neither the disk nor the monitor takes them", lost)
        for account in (self.account, *self._inherited):
            account.close()

    def _ready(self) -> list[Chunk]:
        now = time.monotonic()
        return [chunk for chunk in self._chunks if chunk.rests_until <= now]

    def _start_sending(self, chunk: Chunk) -> bool:
        """False if it has nothing to send now."""
        if chunk is self._open:
            self._seal()
        if chunk is not self._sending:
            try:
                lines = chunk.read()
            except OSError as error:
                log.warning("cannot read a file of the spool: %s", error)
                lines = []
            chunk.account.lose("disk_error", max(0, chunk.records - len(lines)))
            chunk.records = len(lines)
            self._sending, self._sending_lines = chunk, lines
        if len(chunk.answered) >= chunk.records:
            self._remove(chunk)
        elif len(chunk.answered) + len(chunk.held_back) >= chunk.records:
            chunk.held_back.clear()
            chunk.rests_until = time.monotonic() + REST_S
            self._sending = None
        return chunk is self._sending

    def _shipment_of(self, chunk: Chunk, max_bytes: int) -> Shipment:
        numbers: list[int] = []
        body = bytearray()
        for number, line in enumerate(self._sending_lines):
            if number in chunk.answered or number in chunk.held_back:
                continue
            if body and len(body) + len(line) > max_bytes:
                break
            numbers.append(number)
            body += line
        return Shipment(chunk, numbers, bytes(body))

    def _write(self, line: bytes) -> Chunk:
        chunk = self._open or self._start_chunk()
        if chunk.path and not self._disk.append(line):
            self._seal()
            chunk = self._start_chunk()  # in memory, now that the disk has failed
        if chunk.path is None:
            chunk.memory += line
        return chunk

    def _start_chunk(self) -> Chunk:
        self._open = Chunk(self.account, self._disk.open_file(), time.time())
        self._chunks.append(self._open)
        return self._open

    def _seal(self) -> None:
        self._disk.close_file()
        if self._open and not self._open.records:
            self._remove(self._open)
        self._open = None

    def _save_memory(self) -> None:
        """Move what waits in memory to the disk, as far as that has room."""
        if self._open and self._open.path is None:
            self._seal()
        for chunk in [chunk for chunk in self._chunks if chunk.path is None]:
            if (path := self._disk.save(chunk.memory)) is None:
                return
            self._memory_bytes -= chunk.size
            chunk.path, chunk.memory = path, bytearray()

    def _make_room(self) -> None:
        while self._memory_bytes > MEMORY_BYTES and (old := self._oldest_idle(in_memory=True)):
            self._drop(old, "disk_error")
        while self._bytes > self._limit_bytes and (old := self._oldest_idle(in_memory=False)):
            self._drop(old, "spool_full")

    def _oldest_idle(self, in_memory: bool) -> Chunk | None:
        idle = (c for c in self._chunks if c is not self._open and c is not self._sending)
        return next((c for c in idle if c.path is None or not in_memory), None)

    def _drop(self, chunk: Chunk, reason: str) -> None:
        chunk.account.lose(reason, chunk.records - len(chunk.answered))
        self._remove(chunk)

    def _remove(self, chunk: Chunk) -> None:
        self._chunks.remove(chunk)
        self._count_bytes(-chunk.size, in_memory=chunk.path is None)
        if chunk is self._sending:
            self._sending, self._sending_lines = None, []
        with contextlib.suppress(OSError):  # at worst it is sent again, which is harmless
            if chunk.path:
                chunk.path.unlink()
            chunk.account.delivered.add(chunk.delivered)

    def _count_bytes(self, change: int, in_memory: bool) -> None:
        self._memory_bytes += change if in_memory else 0
        self._bytes += change
        self._state.spool_bytes = self._bytes
