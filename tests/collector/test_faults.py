"""Faults on the collector's side, under load, between a replay engine and a real monitor."""

import json
import resource
import sys
import time

import psutil
import pytest

from tests.support.collector import CollectorProcess, Load
from tests.support.monitor import MonitorProcess
from tests.support.processes import metric, wait_until
from tests.support.relay import relay_process
from tests.support.replay import ReplayEngine

pytestmark = pytest.mark.servers

WITH_A_SKEWED_CLOCK = """
import sys, time
real_s, real_ns = time.time, time.time_ns
time.time, time.time_ns = lambda: real_s() + {0}, lambda: real_ns() + {0} * 10**9
from specwatch.cli.main import main
sys.exit(main())
"""


class Pod:
    def __init__(self, processes, folder, relay=False, **settings):
        self._spool = folder / "state/specwatch/spool"
        tap = {} if relay else {"tap": folder / "tap"}
        self.engine = ReplayEngine(processes, wait=False, **tap)
        self.monitor = MonitorProcess(processes, f"sqlite:///{folder / 'store.db'}")
        self.engine.wait()
        settings |= {"upstream": self.engine.url, "monitor": self.monitor.url, **tap}
        self.collector = CollectorProcess(processes, relay=relay, probes_enabled=False, **settings)
        if tap:
            self.engine.wait_for_tap()
        self.load = Load(self.collector.url if relay else self.engine.url, max_tokens=12)

    def dropped(self, **reason):
        return self.collector.metric("records_dropped_total", **reason)

    def stored(self):
        """Every record, once the spool is empty. None is there twice, raw or in the rollups."""
        wait_until(lambda: not self.collector.metric("spool_bytes"), "an empty spool")
        wait_until(lambda: len(list(self._spool.glob("*.owed"))) == 1, "ended runs' accounts")
        records = [
            json.loads(line) for line in self.monitor.http.get("/api/v1/records").iter_lines()
        ]
        assert len({record["id"] for record in records}) == len(records)
        wait_until(lambda: self.monitor.requests() >= len(records), "the rollups")
        assert self.monitor.requests() == len(records)
        return records

    def has_seen_all(self):
        wait_until(lambda: self.collector.metric("requests_total") == self.load.sent.ok, "the tap")

    def kill_the_collector_with_records_in_its_spool(self):
        """Return how many requests it had counted."""
        self.load.goes_on()
        self.monitor.kill()
        self.load.goes_on(200)
        counted = self.collector.metric("requests_total")
        assert self.collector.metric("spool_bytes")
        self.collector.kill()
        return counted


def has_ended(orphan):
    try:
        return orphan.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_kill_9_beside_a_tap_costs_no_request_and_no_spooled_record(processes, tmp_path):
    pod = Pod(processes, tmp_path)
    with pod.load as load:
        counted = pod.kill_the_collector_with_records_in_its_spool()
        load.goes_on(300)
        pod.monitor.start()
        pod.collector.start()
        pod.engine.wait_for_tap()
        load.goes_on()
    pod.engine.process.terminate()  # its tap sends what it has, and leaves
    wait_until(lambda: not pod.collector.metric("tap_connected"), "the last pulse")

    stored, dropped = len(pod.stored()), pod.dropped()
    assert load.sent.failed == 0
    assert stored >= counted + pod.collector.metric("requests_total")
    assert dropped >= 300 - 2 * Load.CLIENTS
    assert stored + dropped == load.sent.ok


def test_kill_9_of_a_relays_collector_breaks_no_open_request_and_loses_no_spooled_record(
    processes, tmp_path
):
    pod = Pod(processes, tmp_path, relay=True)
    proxy = relay_process(pod.collector.process.pid)
    with pod.load as load:
        counted = pod.kill_the_collector_with_records_in_its_spool()
        wait_until(lambda: has_ended(proxy), "the proxy to drain")
        pod.monitor.start()
        served_before = load.sent.ok  # clients are refused now, and a balancer would go elsewhere
        pod.collector.start()
        load.goes_on()
    since = load.sent.ok - served_before
    wait_until(lambda: pod.collector.metric("requests_total") >= since, "the last reports")

    stored, dropped = len(pod.stored()), pod.dropped(reason="ended")
    assert stored >= counted + since and dropped > 0
    assert stored + dropped == load.sent.ok
    began = metric(pod.engine.metrics(), "vllm:time_to_first_token_seconds_count")
    assert began == load.sent.ok


def test_a_full_spool_drops_the_oldest_and_counts_each(processes, tmp_path):
    pod = Pod(processes, tmp_path, spool_mb=1)
    pod.monitor.kill()
    pod.engine.set(step_ms=0)
    with pod.load as load:
        wait_until(pod.dropped, "the spool to fill", timeout_s=180)
        assert pod.collector.metric("spool_bytes") <= 2**20
    pod.has_seen_all()
    pod.monitor.start()

    assert len(pod.stored()) + pod.dropped(reason="spool_full") == load.sent.ok
    assert load.sent.failed == 0


def test_a_full_disk_loses_nothing_even_while_the_monitor_is_away(processes, tmp_path):
    pod = Pod(processes, tmp_path)
    pid, limits = pod.collector.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
    with pod.load as load:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (4000, limits[1]))  # it cuts a line in two
        load.goes_on()
        pod.monitor.kill()
        load.goes_on(200)
        on_disk = sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl"))
        assert pod.collector.metric("spool_bytes") > 2 * on_disk
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        load.goes_on()
    pod.has_seen_all()
    pod.monitor.start()

    assert (len(pod.stored()), pod.dropped(), load.sent.failed) == (load.sent.ok, 0, 0)


def test_a_skewed_clock_moves_no_record_and_resends_count_once(processes, tmp_path):
    skew_s = -86_400
    program = (sys.executable, "-c", WITH_A_SKEWED_CLOCK.format(skew_s))
    pod, started_at = Pod(processes, tmp_path, program=program), time.time()
    with pod.load as load:
        wait_until(lambda: pod.collector.metric("records_shipped_total"), "a first batch")
        pod.monitor.kill()
        load.goes_on()
    pod.has_seen_all()
    spooled = {path: path.read_bytes() for path in tmp_path.rglob("*.jsonl")}
    pod.monitor.start()
    pod.stored()
    pod.collector.kill()
    for path, data in spooled.items():  # as if it had died before the replies came
        path.write_bytes(data)
    pod.collector.start()

    times = [record["ts"] for record in pod.stored()]
    assert (len(times), load.sent.failed) == (load.sent.ok, 0)
    assert pod.monitor.metric("records_ingested_total", result="duplicate") >= 50 - Load.CLIENTS
    assert started_at - 30 < min(times) and max(times) < time.time() + 30
    assert pod.monitor.metric("collector_clock_skew_seconds") == pytest.approx(skew_s, abs=30)
