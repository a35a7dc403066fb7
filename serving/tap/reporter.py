"""The tap's own thread: ten times a second it reads the journal and sends a pulse."""

import threading
import time
from collections.abc import Callable

import msgspec

from specwatch.methods import with_weights
from specwatch.serving.tap.journal import Journal, Reloaded, describe
from specwatch.serving.tap.ledger import Ledger
from specwatch.serving.tap.sender import Sender, log
from specwatch.tap_messages import PULSE_INTERVAL_S, Hello

LAST_PULSE_WAIT_S = 0.5


class Reporter:
    def __init__(self, journal: Journal, path: str, turn_off: Callable[[str], None]) -> None:
        self._journal = journal
        self._turn_off = turn_off
        self._path = path
        self._ledger = Ledger()
        self._sender: Sender | None = None
        self._loaded_target: str | None = None
        self._weight_version: str | None = None
        self._unintroduced_total = 0
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="specwatch-tap", daemon=True)

    def start(self, identify: Callable[[], Hello]) -> None:
        try:
            self._thread.start()
            # Apart, because it reads files, and a file system can hang.
            threading.Thread(
                target=self._introduce, args=(identify,), name="specwatch-identity", daemon=True
            ).start()
        except RuntimeError:
            self._turn_off("the process cannot start another thread")

    def stop(self) -> None:
        """Ask for one last pulse."""
        self._stopping = True

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join(LAST_PULSE_WAIT_S)

    def _introduce(self, identify: Callable[[], Hello]) -> None:
        try:
            hello = identify()
        except Exception as error:
            self._turn_off(f"vLLM's configuration is unreadable ({describe(error)})")
            return
        log.info(
            "Specwatch tap is on: reporting to %s; target %s, draft %s.",
            self._path,
            hello.target,
            hello.draft or "none",
        )
        self._loaded_target = hello.target
        self._sender = Sender(self._path, hello)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            time.sleep(PULSE_INTERVAL_S)
            is_last = self._stopping
            try:
                self.report()
            except Exception as error:
                self._journal.note_error(error)
        if self._sender:
            self._sender.close()

    def report(self) -> None:
        now = time.perf_counter()
        self._read_journal(now)
        self._send_pulse(now)

    def _send_pulse(self, now: float) -> None:
        journal = self._journal
        pulse = self._ledger.take_pulse(now)
        if self._sender is None:
            self._unintroduced_total += len(pulse.finished)
            return
        pulse.dropped_total += self._unintroduced_total
        pulse.errors_total = journal.errors_total
        # This thread's CPU time: its wall time is mostly spent waiting for the engine's GIL.
        pulse.busy_total_s = journal.loop_busy_s + journal.input_busy_s + time.thread_time()
        self._announce_weights(self._sender)
        self._sender.send(pulse)

    def _announce_weights(self, sender: Sender) -> None:
        target = self._loaded_target and with_weights(self._loaded_target, self._weight_version)
        if target != sender.hello.target:
            log.info("Specwatch tap: the weights were reloaded; target %s.", target)
            sender.introduce(msgspec.structs.replace(sender.hello, target=target))

    def _read_journal(self, now: float) -> None:
        events = self._journal.events
        if len(events) == events.maxlen:
            self._ledger.forget_open_requests()
            self._weight_version = self._journal.weight_version
        for _ in range(len(events)):
            try:
                event = events.popleft()
                if isinstance(event, Reloaded):
                    self._send_pulse(now)  # What has finished belongs to the weights before.
                    self._weight_version = event.weight_version
                else:
                    self._ledger.enter(event)
            except Exception as error:
                self._journal.note_error(error)
