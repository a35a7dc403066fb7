"""How many records one run of a collector owes the monitor.

A request goes on the account before its record goes to the spool. The monitor counts what it has
stored of each run. The difference is what was lost, wherever a kill or a full disk caught it.
Whichever collector finds the account of an ended run closes it.

A run's files are named `RUN.PART`, in one flat folder, since a full disk has no room for another.
"""

import contextlib
import hashlib
import time
from pathlib import Path

from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.state import PodState
from specwatch.ingest import Statement

_TAP_REMEMBERED_S = 30 * 86_400


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class Account:
    """Without a `folder`, as in a collector that has no monitor, it is kept in memory."""

    def __init__(self, state: PodState, folder: Path | None = None, run: str = "") -> None:
        self.run = run
        self._state, self._folder = state, folder
        self._owed = self._counter(f"{run}.owed")
        """What the collector has put on the account. Its lock says that the run has an owner."""
        self.relayed = self._counter(f"{run}.relayed")
        """What the relay's process has put on it. That holds the lock until it has drained."""
        self._excused = self._counter(f"{run}.excused")
        """Those that need no record of their own after all, such as a prefill or a probe."""
        self._lost = self._counter(f"{run}.lost")
        """The losses that a collector's metrics have shown, so that the next does not again."""
        self.delivered = self._counter(f"{run}.delivered")
        """The monitor's own count falls short if an earlier monitor took some of the records."""
        self._tap_totals: dict[str, int] = {}

    def claim(self) -> bool:
        """False if another collector has it."""
        return self._owed.lock()

    def owe(self, records: int) -> None:
        """Fewer, if it is negative."""
        (self._owed if records > 0 else self._excused).add(abs(records))

    def lose(self, reason: str, records: int) -> None:
        self._lost.add(records)
        self._state.records_dropped[reason] += records

    def miss(self, source: str, requests: int) -> None:
        """A source put them on the account and never reported them. A prefill pod owes none."""
        if self._state.role == "prefill":
            self.owe(-requests)
        else:
            self.lose(source, requests)

    def enter_pulse(self, process: str, sent: int, dropped: int, arriving: int) -> int:
        """Owe what an engine process has finished since any collector last heard from its tap.

        The tap had `sent` and `dropped` so many before the `arriving` ones. Return how many of
        them never came. If no collector has left a trace, what was sent is taken to have come.
        """
        total, known = sent + dropped + arriving, self._tap_totals.get(process, -1)
        if total == known and not arriving:
            return 0
        if known < 0:
            self._counter(f"{self.run}.tap").close()  # for `has_neighbour_with_tap`
        # All runs share this counter. It stands at the total plus 1, so that 0 means no trace.
        with contextlib.closing(self._counter(f"tap-{short_hash(process)}")) as shared:
            known = max(known, shared.value - 1)
            missed = dropped if known < 0 else max(0, sent + dropped - known)
            self.owe(missed + arriving)  # first, so that a kill in between hides no loss
            shared.raise_to(total + 1)
        self._tap_totals[process] = total
        return missed

    def has_neighbour_with_tap(self) -> bool:
        """Whether another run for our engine has heard from a tap, and is not yet settled."""
        _, _, engine = self.run.rpartition("-")[0].partition("-")
        return any(path.stem != self.run for path in self._files(f"*-{engine}-*.tap"))

    def statement(self) -> Statement:
        return Statement(run=self.run, lost=self._lost.value)

    def closing_statement(self) -> Statement | None:
        """For when the spool holds nothing of this run. None while its relay still drains."""
        if not self.relayed.lock():
            return None
        owed = self._owed.value + self.relayed.reread() - self._excused.value
        if self._state.role == "prefill":
            owed = min(owed, self.delivered.value + self._lost.value)
        return Statement(run=self.run, owed=max(0, owed), delivered=self.delivered.value)

    def settle(self, lost: int) -> int:
        """Remove the account, which lost that many in all. Return those that were not yet shown."""
        unshown = max(0, lost - self._lost.value)
        self.lose("ended", unshown)
        # The locked file goes last, so that nobody takes over half an account.
        ours = sorted(self._files(f"{self.run}.*"), key=lambda path: path.suffix == ".owed")
        for path in (*ours, *self._files("tap-*")):
            with contextlib.suppress(OSError):
                if path in ours or path.stat().st_mtime < time.time() - _TAP_REMEMBERED_S:
                    path.unlink()
        self.close()
        return unshown

    def close(self) -> None:
        for counter in (self.relayed, self._excused, self._lost, self.delivered, self._owed):
            counter.close()

    def _counter(self, name: str) -> FileCounter:
        return FileCounter.at(self._folder and self._folder / name)

    def _files(self, pattern: str) -> list[Path]:
        try:
            return list(self._folder.glob(pattern)) if self._folder else []
        except OSError:
            return []
