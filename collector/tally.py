"""Counts on disk, from which the next collector learns what a killed one never spooled.

They lie beside the spool. A write is a few bytes in place, and a failed one costs only the count.
The relay's process imports this file, so it stays light.
"""

import contextlib
import fcntl
import os
import secrets
import struct
from pathlib import Path

_COUNT = struct.Struct("<Q")
_PAIR = struct.Struct("<QQ")
BEGUN, SETTLED = 0, _COUNT.size
"""Places in a relay's tally: requests that it took, and those that its collector accounted for."""


class Count:
    """One place in a relay's tally. Without a descriptor it is kept nowhere."""

    def __init__(self, descriptor: int | None, place: int) -> None:
        self._descriptor, self._place = descriptor, place
        self._value = 0
        if descriptor is not None:  # a relay that was restarted counts on
            with contextlib.suppress(OSError, struct.error):
                (self._value,) = _COUNT.unpack(os.pread(descriptor, _COUNT.size, place))

    def add(self, requests: int) -> None:
        self._value += requests
        if requests and self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._descriptor, _COUNT.pack(self._value), self._place)


def open_relay_tally(folder: Path | None) -> int | None:
    """It stays locked until both the collector and the relay that inherits it have closed it."""
    if folder is None:
        return None
    try:
        tally = os.open(folder / f"relay-{secrets.token_hex(8)}", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:
        return None
    fcntl.flock(tally, fcntl.LOCK_EX)
    return tally


def sweep_relay_tallies(folder: Path | None) -> int:
    """Remove the tallies of relays that have ended. Return the requests that nobody settled."""
    lost = 0
    for path in folder.glob("relay-*") if folder else ():
        with contextlib.suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            begun, settled = _PAIR.unpack_from(file.read().ljust(_PAIR.size, b"\0"))
            path.unlink()
            lost += max(0, begun - settled)
    return lost


class TapTally:
    """How far collectors have accounted for one engine process's finished requests."""

    def __init__(self, folder: Path | None, rank: int | None, process: str) -> None:
        self._path = folder and folder / f"tap-{rank or 0}"
        self._process = process.encode()
        self._taken: int | None = None
        self._dropped = 0
        self._saved = b""
        if self._path:
            with contextlib.suppress(OSError, struct.error):
                data = self._path.read_bytes()
                if data[_PAIR.size :] == self._process:
                    self._taken, self._dropped = _PAIR.unpack_from(data)

    def lost(self, sent_total: int, dropped_total: int, arriving: int) -> int:
        """The requests before this pulse that nobody has spooled, or counted as lost yet."""
        untaken = 0 if self._taken is None else max(0, sent_total - self._taken)
        dropped = max(0, dropped_total - self._dropped)
        self._taken, self._dropped = sent_total + arriving, dropped_total
        return untaken + dropped

    def save(self, in_hand: int) -> None:
        """`in_hand` were taken, but are not yet in the spool."""
        data = _PAIR.pack(max(0, (self._taken or 0) - in_hand), self._dropped) + self._process
        if self._path and data != self._saved:
            with contextlib.suppress(OSError):
                truncate = 0 if self._saved else os.O_TRUNC
                descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | truncate, 0o600)
                try:
                    os.write(descriptor, data)
                finally:
                    os.close(descriptor)
                self._saved = data
