"""Room on the spool's disk that is kept free for a collector that must stop while it is full."""

import contextlib
import fcntl
import gzip
import os
import shutil
from pathlib import Path

RESERVE_BYTES = 4 * 2**20
"""Packed, the records that may wait in memory take about this much."""
_MOST_OF_FREE_ROOM = 1 / 8
_NAME = "reserve"


def keep_reserve(folder: Path) -> None:
    """Set the room aside, or as much of it as the disk can spare."""
    with contextlib.suppress(OSError), (folder / _NAME).open("ab") as file:
        spare = int(shutil.disk_usage(folder).free * _MOST_OF_FREE_ROOM)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (size := min(RESERVE_BYTES, spare)) > file.tell():
            os.posix_fallocate(file.fileno(), 0, size)


def save_in_reserve(path: Path, pieces: list[bytes]) -> int:
    """Pack as many of the last `pieces` as there is room for into `path`. Return how many."""
    packed = [gzip.compress(piece) for piece in pieces]
    reserve = path.with_name(_NAME)
    # Written in place: whatever filled the disk would take the room if it were freed first.
    with contextlib.suppress(OSError), reserve.open("r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        room = os.fstat(file.fileno()).st_size
        while sum(map(len, packed)) > room:
            del packed[0]
        data = b"".join(packed)
        if data and file.write(data) == len(data):
            file.truncate()
            reserve.rename(path)
            return len(packed)
    return 0
