"""Records that wait for the monitor: a bounded queue of JSON Lines files.

A record is written as it arrives, so it survives `kill -9` of the collector. When the spool is
full the oldest records go, because the newest say most about now. When the disk fails, a little
memory stands in for it, so that a full disk does not blind the monitor.
"""

import contextlib
import fcntl
import hashlib
import itertools
import logging
import os
from collections import deque
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

import msgspec

from specwatch.collector.state import PodState
from specwatch.record import Record

log = logging.getLogger(__name__)
SEGMENT_BYTES = 2**19
MEMORY_BYTES = 16 * 2**20
_encode = msgspec.json.Encoder().encode


@dataclass(eq=False)
class Segment:
    """One batch for the monitor, in a file or else in memory."""

    path: Path | None
    size: int = 0
    records: int = 0
    memory: bytearray = field(default_factory=bytearray)


class Spool:
    def __init__(self, root: Path, destination: str, limit_bytes: int, state: PodState) -> None:
        """Records that were spooled for one `destination` never go to another."""
        self._state = state
        self._limit_bytes = limit_bytes
        self._segment_bytes = min(SEGMENT_BYTES, limit_bytes // 4)
        self._segments: deque[Segment] = deque()
        self._open: Segment | None = None
        self._file: FileIO | None = None
        self._sending: Segment | None = None
        self._lock: FileIO | None = None
        self.folder: Path | None = None
        self._bytes = self._memory_bytes = 0
        self._disk_failing = False
        try:
            self._claim_folder(root / hashlib.sha256(destination.encode()).hexdigest()[:12])
        except OSError as error:
            self._note_disk_error(error)
        last = self._segments[-1].path if self._segments else None
        self._numbers = itertools.count(int(last.stem) + 1 if last else 0)
        state.spool_bytes = self._bytes

    @property
    def has_backlog(self) -> bool:
        """Whether a whole batch is waiting, beyond the one that is being filled."""
        return len(self._segments) > (self._open is not None)

    def append(self, record: Record) -> None:
        line = _encode(record) + b"\n"
        segment = self._write(line)
        segment.records += 1
        self._resize(segment, len(line))
        if segment.size >= self._segment_bytes:
            self._seal()
        self._make_room()

    def oldest(self) -> tuple[Segment, bytes] | None:
        """The next batch to send. It stays in the spool until `remove`."""
        while self._segments:
            segment = self._sending = self._segments[0]
            if segment is self._open:
                self._seal()
            try:
                return segment, segment.path.read_bytes() if segment.path else bytes(segment.memory)
            except OSError as error:
                self._note_disk_error(error)
                self._drop(segment, "disk_error")
        return None

    def remove(self, segment: Segment) -> None:
        self._segments.remove(segment)
        self._resize(segment, -segment.size)
        if segment.path:
            with contextlib.suppress(OSError):  # at worst it is sent again, which is harmless
                segment.path.unlink()

    def close(self) -> None:
        self._seal()
        if self._lock:
            self._lock.close()

    def _claim_folder(self, parent: Path) -> None:
        """Take the first folder that no other collector holds, with what it was left with."""
        for slot in itertools.count():
            folder = parent / str(slot)
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            lock = FileIO(folder / "lock", "w")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                continue
            self._lock, self.folder = lock, folder
            for path in sorted(folder.glob("[0-9]" * 12 + ".jsonl")):
                data = path.read_bytes()
                self._segments.append(segment := Segment(path, records=len(data.splitlines())))
                self._resize(segment, len(data))
            return

    def _write(self, line: bytes) -> Segment:
        if self._open is None:
            self._start_segment(on_disk=True)
        if self._file and self._open:
            try:
                if self._file.write(line) != len(line):
                    raise OSError("the disk is full")
                self._disk_failing = False
                return self._open
            except OSError as error:
                self._note_disk_error(error)
                with contextlib.suppress(OSError):
                    os.truncate(self._file.fileno(), self._open.size)
                self._seal()
                self._start_segment(on_disk=False)
        assert self._open
        self._open.memory += line
        return self._open

    def _start_segment(self, on_disk: bool) -> None:
        path = None
        if on_disk and self.folder:
            try:
                path = self.folder / f"{next(self._numbers):012}.jsonl"
                self._file = FileIO(path, "w")
            except OSError as error:
                path = None
                self._note_disk_error(error)
        self._open = Segment(path)
        self._segments.append(self._open)

    def _seal(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._open and not self._open.records:
            self.remove(self._open)
        self._open = self._file = None

    def _make_room(self) -> None:
        while self._memory_bytes > MEMORY_BYTES and (old := self._oldest_idle(in_memory=True)):
            self._drop(old, "disk_error")
        while self._bytes > self._limit_bytes and (old := self._oldest_idle(in_memory=False)):
            self._drop(old, "spool_full")

    def _oldest_idle(self, in_memory: bool) -> Segment | None:
        idle = (s for s in self._segments if s is not self._open and s is not self._sending)
        return next((s for s in idle if s.path is None or not in_memory), None)

    def _drop(self, segment: Segment, reason: str) -> None:
        self._state.records_dropped[reason] += segment.records
        self.remove(segment)

    def _resize(self, segment: Segment, change: int) -> None:
        segment.size += change
        self._memory_bytes += 0 if segment.path else change
        self._bytes += change
        self._state.spool_bytes = self._bytes

    def _note_disk_error(self, error: OSError) -> None:
        if not self._disk_failing:
            log.warning("cannot use the spool, so records wait in memory: %s", error)
        self._disk_failing = True
