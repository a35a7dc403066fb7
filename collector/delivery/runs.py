"""Collectors may share the spool's folder. Each takes over what ended runs have left there.

A run is named `MONITOR-ENGINE-RANDOM`, the first two as hashes. It is taken over by a collector
that has the same monitor or the same engine.
"""

import contextlib
import fcntl
import logging
import secrets
from collections.abc import Iterator
from pathlib import Path

from specwatch.collector.delivery.account import Account, short_hash
from specwatch.collector.delivery.chunk import PACKED, PLAIN, Chunk
from specwatch.collector.state import PodState

log = logging.getLogger(__name__)


class Runs:
    def __init__(self, folder: Path, monitor: str, engine: str, state: PodState) -> None:
        self._folder, self._state = folder, state
        self._monitor, self._engine = short_hash(monitor), short_hash(engine)
        self.own = f"{self._monitor}-{self._engine}-{secrets.token_hex(8)}"
        self._dealt_with = {self.own}

    def take_over_ended(self) -> Iterator[tuple[Account, list[Chunk]]]:
        """The account and the records of each run that has ended since the last call."""
        with contextlib.suppress(OSError):
            _migrate_format_1(self._folder)
            runs = {path.name.partition(".")[0] for path in self._folder.glob("*-*-*.*")}
            for run in sorted(runs - self._dealt_with):
                if account := self._claim(run):
                    yield account, list(self._chunks_of(account))

    def _claim(self, run: str) -> Account | None:
        monitor, engine, _ = run.split("-", 2)
        if monitor != self._monitor and engine != self._engine:
            self._dealt_with.add(run)
            if self._files_of(run):
                log.info("%s/%s.* are for another monitor, and stay there", self._folder, run)
            return None
        account = Account(self._state, self._folder, run)
        if not account.claim():
            account.close()
            return None
        self._dealt_with.add(run)
        return account

    def _chunks_of(self, account: Account) -> Iterator[Chunk]:
        for path in self._files_of(account.run):
            with contextlib.suppress(OSError):
                status = path.stat()
                chunk = Chunk(account, path, status.st_mtime, status.st_size, inherited=True)
                with contextlib.suppress(OSError):  # the spool will drop it, with a warning
                    chunk.records = len(chunk.read())
                yield chunk

    def _files_of(self, run: str) -> list[Path]:
        return [path for path in self._folder.glob(f"{run}.*") if path.suffix in (PLAIN, PACKED)]


def _migrate_format_1(folder: Path) -> None:
    """Release 0.1.0 kept each spool in a locked folder, `MONITOR/SLOT/`.

    Each that no collector holds becomes an ended run, of an engine that is not known.
    """
    for lock_path in folder.glob("*/*/lock"):
        slot = lock_path.parent
        with contextlib.suppress(OSError), lock_path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run = f"{slot.parent.name}-unknown-{secrets.token_hex(8)}"
            for path in sorted(slot.glob("*.jsonl")):
                path.rename(folder / f"{run}.{path.name}")
            for path in slot.iterdir():
                path.unlink()
            slot.rmdir()
            slot.parent.rmdir()
