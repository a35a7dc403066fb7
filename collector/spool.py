"""Records that wait for the monitor: a bounded queue of JSON Lines files.

A record is written as it arrives, so it survives `kill -9` of the collector. When the spool is
full the oldest records go, because the newest say most about now. When the disk fails, a little
memory stands in for it, so that a full disk does not blind the monitor.

Collectors may share the folder. Each writes the files of its own run, and takes over those of runs
that have ended, if they were for the same monitor or from the same engine.
"""

import contextlib
import itertools
import logging
import os
import secrets
import shutil
import time
from io import FileIO
from pathlib import Path

import msgspec

from specwatch.collector.account import Account, short_hash
from specwatch.collector.reserve import keep_reserve, save_in_reserve
from specwatch.collector.segment import PACKED, PLAIN, Batch, Segment
from specwatch.collector.spool_v1 import migrate_spools
from specwatch.collector.state import PodState
from specwatch.record import Record

log = logging.getLogger(__name__)
SEGMENT_BYTES = 2**19
MEMORY_BYTES = 16 * 2**20
REST_S = 30.0
"""Before records that were held back are offered again."""
_encode = msgspec.json.Encoder().encode


class Spool:
    def __init__(
        self, folder: Path, destination: str, limit_bytes: int, state: PodState, engine: str = ""
    ) -> None:
        self._folder, self._state, self._limit_bytes = folder, state, limit_bytes
        self._segment_bytes = min(SEGMENT_BYTES, limit_bytes // 4)
        self._segments: list[Segment] = []
        self._open: Segment | None = None
        self._file: FileIO | None = None
        self._sending: Segment | None = None
        self._sending_lines: list[bytes] = []
        self._numbers = itertools.count()
        self._bytes = self._memory_bytes = 0
        self._kin = short_hash(destination), short_hash(engine or destination)
        self._make_folder()
        self.account = Account(state, folder, "-".join((*self._kin, secrets.token_hex(8))))
        self.account.claim()
        self._inherited: list[Account] = []
        self._passed_over = {self.account.run}
        state.spool_bytes = 0
        self.sweep()

    @property
    def has_backlog(self) -> bool:
        """Whether more is ready to be sent than the segment that is being filled."""
        return any(segment is not self._open for segment in self._ready())

    def append(self, record: Record) -> None:
        line = _encode(record) + b"\n"
        segment = self._write(line)
        segment.records += 1
        self._resize(segment, len(line))
        if segment.size >= self._segment_bytes:
            self._seal()
        self._make_room()

    def oldest(self, max_bytes: int = SEGMENT_BYTES) -> Batch | None:
        """The next records to send, one at least. They stay until the monitor has `answered`."""
        for segment in self._ready():
            if self._start_sending(segment):
                return self._batch_of(segment, max_bytes)
        return None

    def answered(self, batch: Batch, refused: int = 0) -> None:
        """The monitor has committed the batch, but for the records that it refused."""
        segment = batch.segment
        segment.answered.update(batch.lines)
        segment.delivered += len(batch.lines) - refused
        segment.account.lose("refused", refused)
        self._state.records_shipped += len(batch.lines) - refused
        if len(segment.answered) == segment.records:
            self._remove(segment)

    def hold_back(self, batch: Batch) -> None:
        """Let the records behind it go first."""
        batch.segment.held_back.update(batch.lines)

    def emptied_accounts(self) -> list[Account]:
        """Those of ended runs, of which no record waits any more."""
        waiting = {segment.account for segment in self._segments}
        return [account for account in self._inherited if account not in waiting]

    def is_empty_of(self, account: Account) -> bool:
        return not any(segment.account is account for segment in self._segments)

    def settle(self, account: Account, lost: int) -> None:
        """The monitor has closed the account."""
        if unshown := account.settle(lost):
            log.warning("%d requests of a collector that has ended left no record", unshown)
        if account in self._inherited:
            self._inherited.remove(account)

    def sweep(self) -> None:
        """Take over what ended runs have left, and see whether the disk works. Call it often."""
        with contextlib.suppress(OSError):
            migrate_spools(self._folder)
            runs = {path.name.partition(".")[0] for path in self._folder.glob("*-*-*.*")}
            for run in sorted(runs - self._passed_over):
                self._take_over(run)
        self._make_room()
        self._try_the_disk()
        if not self._state.spool_failing:
            keep_reserve(self._folder)
            self._save_memory()
        oldest = min((segment.since for segment in self._segments), default=None)
        self._state.spool_wait_s = 0.0 if oldest is None else max(0.0, time.time() - oldest)

    def close(self) -> None:
        self._seal()
        self._save_memory()
        if unsaved := [segment for segment in self._segments if segment.path is None]:
            path = self._next_path().with_suffix(PACKED)
            saved = save_in_reserve(path, [bytes(segment.memory) for segment in unsaved])
            if lost := sum(segment.records for segment in unsaved[: len(unsaved) - saved]):
                log.error("%d records are lost: neither the disk nor the monitor takes them", lost)
        for account in (self.account, *self._inherited):
            account.close()

    def _ready(self) -> list[Segment]:
        now = time.monotonic()
        return [segment for segment in self._segments if segment.rests_until <= now]

    def _start_sending(self, segment: Segment) -> bool:
        """False if it has nothing to send now."""
        if segment is self._open:
            self._seal()
        if segment is not self._sending:
            try:
                lines = segment.read()
            except OSError as error:
                log.warning("cannot read a file of the spool: %s", error)
                lines = []
            segment.account.lose("disk_error", max(0, segment.records - len(lines)))
            segment.records = len(lines)
            self._sending, self._sending_lines = segment, lines
        if len(segment.answered) >= segment.records:
            self._remove(segment)
        elif len(segment.answered) + len(segment.held_back) >= segment.records:
            segment.held_back.clear()
            segment.rests_until = time.monotonic() + REST_S
            self._sending = None
        return segment is self._sending

    def _batch_of(self, segment: Segment, max_bytes: int) -> Batch:
        numbers: list[int] = []
        body = bytearray()
        for number, line in enumerate(self._sending_lines):
            if number in segment.answered or number in segment.held_back:
                continue
            if body and len(body) + len(line) > max_bytes:
                break
            numbers.append(number)
            body += line
        return Batch(segment, numbers, bytes(body))

    def _take_over(self, run: str) -> None:
        destination, engine, _ = run.split("-", 2)
        if destination != self._kin[0] and engine != self._kin[1]:
            self._passed_over.add(run)
            if self._files_of(run):
                log.info("%s/%s.* are for another monitor, and stay there", self._folder, run)
            return
        account = Account(self._state, self._folder, run)
        if not account.claim():
            account.close()
            return
        self._passed_over.add(run)
        self._inherited.append(account)
        for path in self._files_of(run):
            with contextlib.suppress(OSError):
                status = path.stat()
                segment = Segment(account, path, status.st_mtime, inherited=True)
                self._segments.append(segment)
                self._resize(segment, status.st_size)
                segment.records = len(segment.read())
        self._segments.sort(key=lambda segment: (segment.since, segment.path or Path()))

    def _files_of(self, run: str) -> list[Path]:
        return [path for path in self._folder.glob(f"{run}.*") if path.suffix in (PLAIN, PACKED)]

    def _write(self, line: bytes) -> Segment:
        segment = self._open or self._start_segment()
        if self._file:
            try:
                if self._file.write(line) != len(line):
                    raise OSError("the disk is full")
                return segment
            except OSError as error:
                self._note_disk_error(error)
                with contextlib.suppress(OSError):
                    os.truncate(self._file.fileno(), segment.size)
                self._seal()
                segment = self._start_segment()
        segment.memory += line
        return segment

    def _try_the_disk(self) -> None:
        """A collector with few records would be slow to find that out by writing them."""
        trial = self._folder / f"{self.account.run}.trial"
        self._make_folder()
        try:
            if shutil.disk_usage(self._folder).free < self._segment_bytes:
                raise OSError("the disk is full")
            if self._state.spool_failing:
                try:
                    trial.write_bytes(bytes(self._segment_bytes))
                finally:
                    trial.unlink(missing_ok=True)
                self._state.spool_failing = False
                log.info("the spool's disk works again")
        except OSError as error:
            self._note_disk_error(error)

    def _start_segment(self) -> Segment:
        path = None if self._state.spool_failing else self._next_path()
        if path:
            try:
                self._make_folder()
                self._file = FileIO(path, "w")
            except OSError as error:
                path = None
                self._note_disk_error(error)
        self._open = Segment(self.account, path, time.time())
        self._segments.append(self._open)
        return self._open

    def _make_folder(self) -> None:
        try:
            self._folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._folder.mkdir(exist_ok=True, mode=0o700)
        except OSError as error:
            self._note_disk_error(error)

    def _next_path(self) -> Path:
        return self._folder / f"{self.account.run}.{next(self._numbers):012}{PLAIN}"

    def _seal(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._open and not self._open.records:
            self._remove(self._open)
        self._open = self._file = None

    def _save_memory(self) -> None:
        """Move what waits in memory to the disk, as far as that has room."""
        if self._open and self._open.path is None:
            self._seal()
        for segment in [segment for segment in self._segments if segment.path is None]:
            path = self._next_path()
            try:
                path.write_bytes(segment.memory)
            except OSError:
                with contextlib.suppress(OSError):
                    path.unlink()
                return
            self._memory_bytes -= segment.size
            segment.path, segment.memory = path, bytearray()

    def _make_room(self) -> None:
        while self._memory_bytes > MEMORY_BYTES and (old := self._oldest_idle(in_memory=True)):
            self._drop(old, "disk_error")
        while self._bytes > self._limit_bytes and (old := self._oldest_idle(in_memory=False)):
            self._drop(old, "spool_full")

    def _oldest_idle(self, in_memory: bool) -> Segment | None:
        idle = (s for s in self._segments if s is not self._open and s is not self._sending)
        return next((s for s in idle if s.path is None or not in_memory), None)

    def _drop(self, segment: Segment, reason: str) -> None:
        segment.account.lose(reason, segment.records - len(segment.answered))
        self._remove(segment)

    def _remove(self, segment: Segment) -> None:
        self._segments.remove(segment)
        self._resize(segment, -segment.size)
        if segment is self._sending:
            self._sending, self._sending_lines = None, []
        with contextlib.suppress(OSError):  # at worst it is sent again, which is harmless
            if segment.path:
                segment.path.unlink()
            segment.account.delivered.add(segment.delivered)

    def _resize(self, segment: Segment, change: int) -> None:
        segment.size += change
        self._memory_bytes += 0 if segment.path else change
        self._bytes += change
        self._state.spool_bytes = self._bytes

    def _note_disk_error(self, error: OSError) -> None:
        if not self._state.spool_failing:
            log.warning("cannot use the spool, so records wait in memory: %s", error)
        self._state.spool_failing = True
