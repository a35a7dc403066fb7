"""Real monitor processes under load: no acknowledged record is lost or counted twice."""

import json
import resource
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from specwatch.ingest import RECORDS_PATH
from tests.support.monitor import MonitorProcess, lines, traffic
from tests.support.postgres import Postgres
from tests.support.processes import wait_until

pytestmark = pytest.mark.servers
COLLECTORS = 3


class Load:
    """Collectors of a skewed target. Each resends a batch until some monitor acknowledges it."""

    def __init__(self, *monitors):
        self.monitors = list(monitors)
        self.acknowledged = []
        self.failures = 0
        self._done = threading.Event()
        self._abandoned = False
        healthy = traffic(800, replicas=COLLECTORS)
        monitors[0].post(healthy)
        self.acknowledged += healthy

    def __enter__(self):
        self._pool = ThreadPoolExecutor(COLLECTORS)
        self._running = [self._pool.submit(self._collect, f"pod-{n}") for n in range(COLLECTORS)]
        self.finding = wait_until(lambda: self.monitors[0].findings(state="open"), "the page")[0]
        return self

    def __exit__(self, error, *_):
        self._abandoned = bool(error)
        self._done.set()
        self._pool.shutdown()
        for collector in self._running:
            collector.result()

    def _collect(self, replica):
        for turn in count():
            batch = traffic(20, target="v2", loss=0.25, replica=replica, seed=f"{replica} {turn}")
            for attempt in count(turn):
                if self._abandoned or self._post(attempt, batch, replica):
                    break
                self.failures += 1
                time.sleep(0.05)
            self.acknowledged += batch
            if self._done.wait(0.05):
                return

    def _post(self, attempt, batch, replica):
        monitor = self.monitors[attempt % len(self.monitors)]
        query = {"deployment": "chat", "replica": replica}
        try:
            status = monitor.http.post(RECORDS_PATH, content=lines(batch), params=query).status_code
        except httpx.TransportError:
            return False
        assert status in (200, 503)
        return status == 200

    def goes_on_at(self, monitor):
        """Wait until records that were acknowledged after this call have been judged."""
        goal = len(self.acknowledged) + 200
        wait_until(lambda: monitor.requests() >= goal, "more records to be judged", timeout_s=120)

    def check(self, monitor):
        total = len(self.acknowledged)
        wait_until(lambda: monitor.requests() >= total, "all records to be judged", timeout_s=120)
        stored = [json.loads(line)["id"] for line in monitor.http.get(RECORDS_PATH).iter_lines()]
        assert Counter(stored) == Counter(record["id"] for record in self.acknowledged)
        versions = monitor.get("versions")["versions"]
        assert [version["target"] for version in versions] == ["v1", "v2"]
        assert sum(version["requests"] for version in versions) == total
        accepted = sum(sum(record["accepted"]) for record in self.acknowledged)
        assert sum(version["accepted"] for version in versions) == accepted
        (finding,) = monitor.findings()
        assert (finding["id"], finding["state"]) == (self.finding["id"], "open")


def test_kill_9_loses_nothing_and_forgets_no_finding(processes, db_url):
    monitor = MonitorProcess(processes, db_url)
    with Load(monitor) as load:
        for _ in range(2):
            monitor.kill()
            monitor.start()
            assert monitor.metric("finding_info", id=load.finding["id"]) == 1
            load.goes_on_at(monitor)
    assert load.failures
    load.check(monitor)


def test_monitors_hand_a_detector_over_in_a_rollout_and_after_a_crash(processes, postgres):
    db_url = postgres.new_database()

    def owner():
        return postgres.execute("SELECT owner FROM detectors", db_url)[0][0] or ""

    first = MonitorProcess(processes, db_url, "first")
    with Load(first) as load:
        second = MonitorProcess(processes, db_url, "second")
        load.monitors.append(second)
        load.goes_on_at(second)
        assert second.metric("finding_info", id=load.finding["id"]) == 1

        first.process.terminate()
        assert first.process.wait(60) == 0
        load.goes_on_at(second)
        assert owner().endswith(second.url.removeprefix("http://"))

        first.start()
        second.kill()
        load.goes_on_at(first)
        assert owner().endswith(first.url.removeprefix("http://"))
    load.check(first)


def test_while_postgresql_is_down_the_monitor_says_so_and_keeps_paging(processes):
    with Postgres() as postgres:
        monitor = MonitorProcess(processes, postgres.new_database())
        with Load(monitor) as load:
            wait_until(lambda: monitor.metric("finding_info"), "the gauge")
            postgres.stop("immediate")
            wait_until(lambda: load.failures and monitor.metric("store_up") == 0, "the outage")
            assert monitor.metric("finding_info", id=load.finding["id"]) == 1
            paths = ("/healthz", "/readyz", "/", "/api/v1/findings")
            assert [monitor.http.get(path).status_code for path in paths] == [200, 503, 503, 503]

            postgres.start()
            wait_until(lambda: monitor.metric("store_up") == 1, "the recovery")
            load.goes_on_at(monitor)
        load.check(monitor)
    assert "Traceback" not in processes.log("monitor")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_disk_that_takes_no_more_refuses_records_until_it_does(processes, sqlite_url):
    monitor = MonitorProcess(processes, sqlite_url)
    _, hard = limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Load(monitor) as load:
        resource.prlimit(monitor.process.pid, resource.RLIMIT_FSIZE, (4096, hard))
        wait_until(lambda: load.failures and monitor.metric("store_up") == 0, "writes to fail")
        resource.prlimit(monitor.process.pid, resource.RLIMIT_FSIZE, limits)
        load.goes_on_at(monitor)
    load.check(monitor)
