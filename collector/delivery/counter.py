"""A count that outlives its process.

The count is the length of a file with nothing in it. That takes no room, so it can rise on a full
disk, and a kill cannot leave it half written. The relay's process imports this file.
"""

import contextlib
import fcntl
import os
from pathlib import Path


class FileCounter:
    """Without a file, or while writing fails, it counts in memory."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = descriptor
        self.value = 0
        self.reread()

    @classmethod
    def at(cls, path: Path | None) -> "FileCounter":
        for flags in (os.O_RDWR | os.O_CREAT, os.O_RDONLY) if path else ():
            with contextlib.suppress(OSError):
                return cls(os.open(str(path), flags, 0o600))
        return cls()

    def add(self, count: int) -> None:
        self.raise_to(self.value + count)

    def raise_to(self, value: int) -> None:
        if value <= self.value:
            return
        self.value = value
        if self.descriptor is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(self.descriptor, value)

    def reread(self) -> int:
        """Take in what another process has counted."""
        if self.descriptor is not None:
            with contextlib.suppress(OSError):
                self.value = max(self.value, os.fstat(self.descriptor).st_size)
        return self.value

    def lock(self) -> bool:
        """False if another holds it. It lasts until all that inherit the file have closed it."""
        try:
            if self.descriptor is not None:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor = None
