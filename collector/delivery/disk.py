"""Writes the spool's files, and finds out whether their disk works.

Some room is kept in a file named `reserve`, for a collector that must stop while the disk is full.
"""

import contextlib
import fcntl
import gzip
import itertools
import logging
import os
import shutil
from io import FileIO
from pathlib import Path

from specwatch.collector.delivery.chunk import PACKED, PLAIN
from specwatch.collector.state import PodState

log = logging.getLogger(__name__)
RESERVE_BYTES = 4 * 2**20
"""Packed, the records that may wait in memory take about this much."""
_MOST_OF_FREE_ROOM = 1 / 8


class SpoolDisk:
    """No method raises: `state.spool_failing` says that the disk is full or unusable."""

    def __init__(self, folder: Path, run: str, state: PodState) -> None:
        self._folder, self._run, self._state = folder, run, state
        self._reserve = folder / "reserve"
        self._numbers = itertools.count()
        self._file: FileIO | None = None
        self._make_folder()

    def open_file(self) -> Path | None:
        """Begin the file to which `append` adds. None while the disk fails."""
        if not self._state.spool_failing:
            self._make_folder()
            try:
                self._file = FileIO(path := self._next_path(), "w")
                return path
            except OSError as error:
                self._note(error)
        return None

    def append(self, line: bytes) -> bool:
        """Add the whole line, or nothing of it."""
        assert self._file
        written = 0
        try:
            if (written := self._file.write(line)) != len(line):
                raise OSError("the disk is full")
            return True
        except OSError as error:
            self._note(error)
            with contextlib.suppress(OSError):
                self._file.truncate(self._file.tell() - written)
            return False

    def close_file(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        self._file = None

    def save(self, lines: bytearray) -> Path | None:
        """Write a whole file, if there is room."""
        path = self._next_path()
        try:
            path.write_bytes(lines)
            return path
        except OSError:
            with contextlib.suppress(OSError):
                path.unlink()
            return None

    def save_in_reserve(self, pieces: list[bytearray]) -> int:
        """Pack as many of the last `pieces` as there is room for. Return how many."""
        packed = [gzip.compress(piece) for piece in pieces]
        # Written in place: whatever filled the disk would take the room if it were freed first.
        with contextlib.suppress(OSError), self._reserve.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            room = os.fstat(file.fileno()).st_size
            while sum(map(len, packed)) > room:
                del packed[0]
            data = b"".join(packed)
            if data and file.write(data) == len(data):
                file.truncate()
                self._reserve.rename(self._next_path().with_suffix(PACKED))
                return len(packed)
        return 0

    def check(self, needed_bytes: int) -> bool:
        """Whether it works. A collector with few records would be slow to learn that from them."""
        trial = self._folder / f"{self._run}.trial"
        self._make_folder()
        try:
            if (free_bytes := shutil.disk_usage(self._folder).free) < needed_bytes:
                raise OSError("the disk is full")
            if self._state.spool_failing:
                try:
                    trial.write_bytes(bytes(needed_bytes))
                finally:
                    trial.unlink(missing_ok=True)
                self._state.spool_failing = False
                log.info("the spool's disk works again")
        except OSError as error:
            self._note(error)
            return False
        self._keep_reserve(min(RESERVE_BYTES, int(free_bytes * _MOST_OF_FREE_ROOM)))
        return True

    def _keep_reserve(self, size_bytes: int) -> None:
        with contextlib.suppress(OSError), self._reserve.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if size_bytes > file.tell():
                os.posix_fallocate(file.fileno(), 0, size_bytes)

    def _make_folder(self) -> None:
        try:
            self._folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._folder.mkdir(exist_ok=True, mode=0o700)
        except OSError as error:
            self._note(error)

    def _next_path(self) -> Path:
        return self._folder / f"{self._run}.{next(self._numbers):012}{PLAIN}"

    def _note(self, error: OSError) -> None:
        if not self._state.spool_failing:
            log.warning("cannot use the spool, so records wait in memory: %s", error)
        self._state.spool_failing = True
