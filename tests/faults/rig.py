"""One pod on a small disk, a real nginx and a monitor, each a process of its own."""

import json
import time

from tests.faults.clients import WORKLOAD
from tests.support.collector import CollectorProcess
from tests.support.disk import SmallDisk
from tests.support.front import Front
from tests.support.monitor import MonitorProcess
from tests.support.processes import wait_until
from tests.support.replay import ReplayEngine, send

SOURCES = ("relay", "tap", "tap+relay")
BASELINE_REQUESTS = 200
STEP_MS = 8


class Rig:
    def __init__(self, processes, source):
        self._processes = processes
        self.has_tap, self.has_relay = "tap" in source, "relay" in source
        self._tap = {"tap": processes.folder / "tap"} if self.has_tap else {}
        self.disk = SmallDisk(processes)
        self.engine = ReplayEngine(processes, wait=False, step_ms=0, **self._tap)
        self.monitor = MonitorProcess(
            processes,
            f"sqlite:///{processes.folder / 'store.db'}",
            SPECWATCH_DRIFT_BASELINE_REQUESTS=BASELINE_REQUESTS,
        )
        self.front = Front(processes, self.monitor.url)
        self.engine.wait()
        self.collector = self.new_collector()
        self.wait_for_tap()
        self.clients = None

    @property
    def url(self):
        return self.collector.url if self.has_relay else self.engine.url

    def learn(self):
        """Give the detector a baseline. Return the requests that it took."""
        traffic = {"mix": {WORKLOAD: 1}, "temperatures": [0.7]}
        sent = send(self.url, BASELINE_REQUESTS + 20, **traffic)
        assert not sent.failed
        self.engine.set(step_ms=STEP_MS)
        wait_until(lambda: self.monitor.get("status")["deployments"], "the deployment")
        return sent.ok

    def new_collector(self, monitor=None):
        return CollectorProcess(
            self._processes,
            relay=self.has_relay,
            upstream=self.engine.url,
            monitor=monitor or self.front.url,
            state_dir=self.disk.path,
            probes_enabled=False,
            **self._tap,
        )

    def put_in_service(self, collector):
        """Return the one before it, to which no request is on its way any more."""
        old, self.collector = self.collector, collector
        self.clients.url = self.url
        self.let_requests_arrive()
        return old

    def let_requests_arrive(self):
        now = time.monotonic()
        wait_until(
            lambda: (
                time.monotonic() > now + 1
                or all(r.result or r.sent_at > now for r in self.clients.requests)
            ),
            "requests",
        )

    def restart_engine(self):
        port = self.engine.port
        self.engine = ReplayEngine(self._processes, port=port, step_ms=STEP_MS, **self._tap)

    def wait_for_tap(self):
        if self.has_tap:
            wait_until(lambda: self.collector.metric("tap_connected"), "the tap")

    def status(self):
        (status,) = self.monitor.get("status")["deployments"]
        return status

    def settle(self):
        """Stop the collector, and have every account closed. Return the lost records."""
        self.wait_for_tap()
        for _ in range(3):  # a busy monitor may need longer than a stopping collector waits
            wait_until(lambda: len(self._runs_left()) == 1, "the accounts of ended collectors")
            wait_until(lambda: not self.collector.metric("spool_bytes"), "an empty spool")
            self.collector.stop()
            if not self._runs_left():
                self.monitor.http.get("/")  # a page reads the store afresh
                return self.status()["lost_records"]
            self.collector = self.new_collector()
        raise AssertionError("an account was never closed")

    def _runs_left(self):
        return {path.name.partition(".")[0] for path in self.disk.path.glob("spool/*.*")}

    def records(self):
        return [json.loads(line) for line in self.monitor.http.get("/api/v1/records").iter_lines()]
