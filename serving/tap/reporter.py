"""The tap's own thread: two to ten times a second it reads the journal and sends a pulse."""

import functools
import secrets
import threading
import time
from collections.abc import Callable

import msgspec

from specwatch.methods import with_weights
from specwatch.serving.tap.journal import Journal, Reloaded, Stepped, describe
from specwatch.serving.tap.ledger import Ledger
from specwatch.serving.tap.sender import Sender, log
from specwatch.tap_messages import BUSY_PULSE_INTERVAL_S, PULSE_INTERVAL_S, Hello

LAST_PULSE_WAIT_S = 0.5


class Reporter:
    def __init__(self, journal: Journal, path: str) -> None:
        self.stopping = False
        self._journal = journal
        self._path = path
        self._ledger = Ledger()
        self._process = secrets.token_hex(8)
        self._identity: Hello | None = None
        self._sender: Sender | None = None
        self._weight_version: str | None = None
        self._unintroduced_total = 0
        self._pause_s = PULSE_INTERVAL_S
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="specwatch-tap", daemon=True)

    def start(self, identify: Callable[[], Hello]) -> None:
        self._weight_version = self._journal.weight_version
        if self._can_go_on():
            self._launch(self._thread)
            self.identify(identify)

    def identify(self, identify: Callable[[], Hello]) -> None:
        """On a thread apart, because it reads files, and a file system can hang."""
        self._launch(
            threading.Thread(
                target=self._introduce, args=(identify,), name="specwatch-identity", daemon=True
            )
        )

    def finish(self) -> None:
        """Send one last pulse, if that takes no longer than a moment."""
        self.stopping = True
        self._finishing.set()
        if self._thread.is_alive():
            self._thread.join(LAST_PULSE_WAIT_S)

    def report(self) -> None:
        now = time.perf_counter()
        self._read_journal(now)
        self._send_pulse(now)

    def _launch(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError:
            self._turn_off("the process cannot start another thread")

    def _turn_off(self, reason: str) -> None:
        """The connection closes too, so that the collector knows it is blind."""
        self.stopping = True
        say_off(self._journal.engine, reason)

    def _can_go_on(self) -> bool:
        if "departures" in self._journal.failed_hooks:
            self._turn_off("without the hook `departures` it sees no request end")
        return not self.stopping

    def _introduce(self, identify: Callable[[], Hello]) -> None:
        try:
            self._identity = hello = identify()
        except Exception as error:
            self._turn_off(f"the engine's configuration is unreadable ({describe(error)})")
            return
        log.info(
            "Specwatch tap is on: reporting to %s; target %s, draft %s.",
            self._path,
            hello.target,
            hello.draft or "none",
        )

    def _run(self) -> None:
        goes_on = True
        while goes_on:
            self._finishing.wait(self._pause_s)
            goes_on = self._can_go_on()
            try:
                self.report()
            except Exception as error:
                self._journal.note_error(error)
        if self._sender:
            self._sender.close()

    def _send_pulse(self, now: float) -> None:
        journal = self._journal
        failed_hooks = journal.failed_hooks.keys()
        pulse = self._ledger.take_pulse(now, failed_hooks)
        if self._identity is None:
            self._unintroduced_total += len(pulse.finished)
            return
        pulse.dropped_total += self._unintroduced_total
        pulse.errors_total = journal.errors_total
        # This thread's CPU time: its wall time is mostly spent waiting for the engine's GIL.
        pulse.busy_total_s = sum(journal.busy_s.values()) + time.thread_time()
        loaded = self._identity
        hello = msgspec.structs.replace(
            loaded,
            process=self._process,
            target=loaded.target and with_weights(loaded.target, self._weight_version),
            failed_hooks=sorted(failed_hooks),
        )
        sender = self._introduced(hello)
        sender.send(pulse)
        # To wake takes the engine more time than to count many steps. A lone request, such as a
        # probe, is still reported soon, and a collector that has just started is found soon.
        is_busy = pulse.step_batches and pulse.running and sender.connected
        longer_s = min(self._pause_s + PULSE_INTERVAL_S, BUSY_PULSE_INTERVAL_S)
        self._pause_s = longer_s if is_busy else PULSE_INTERVAL_S

    def _introduced(self, hello: Hello) -> Sender:
        if self._sender is None:
            self._sender = Sender(self._path, hello)
        elif hello != self._sender.hello:
            if hello.target != self._sender.hello.target:
                log.info("Specwatch tap: the weights were reloaded; target %s.", hello.target)
            self._sender.introduce(hello)
        return self._sender

    def _read_journal(self, now: float) -> None:
        journal, events = self._journal, self._journal.events
        self._ledger.sees_arrivals = "arrivals" not in journal.failed_hooks
        if len(events) == events.maxlen:
            self._ledger.forget_open_requests()
            self._weight_version = journal.weight_version
        for _ in range(len(events)):
            event = events.popleft()
            try:
                if isinstance(event, Reloaded):
                    self._send_pulse(now)  # What has finished belongs to the weights before.
                    self._weight_version = event.weight_version
                else:
                    self._ledger.enter(event)
            except Exception as error:
                # A request is a client's data, and no client may turn a hook off.
                journal.note_error(error, "steps" if isinstance(event, Stepped) else None)


@functools.cache
def say_off(engine: str, reason: str) -> None:
    log.warning(
        "Specwatch tap is off in this %s: %s. Serving is unaffected. "
        "The relay and the scraper need no plugin.",
        engine,
        reason,
    )
