"""`specwatch monitor --prometheus`, on a real Prometheus that scrapes eight replay engines."""

import time

import pytest

from tests.support.monitor import Client
from tests.support.processes import SPECWATCH, free_port, metric, wait_until
from tests.support.prometheus import Prometheus
from tests.support.replay import ReplayEngine, send

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]
STEPS = "vllm:spec_decode_num_drafts_total"


class Site:
    def __init__(self, processes, rule_files):
        self.processes = processes
        self.engines = [self.start_engine(number, wait=False) for number in range(8)]
        self.monitor = Client(f"http://127.0.0.1:{free_port()}")
        pods = [(engine.url, {"pod": f"pod-{n}"}) for n, engine in enumerate(self.engines)]
        jobs = {"pods": pods, "service": pods, "specwatch": [self.monitor.url]}
        self.prometheus = Prometheus(processes, jobs, rule_files=rule_files)
        wait_until(lambda: len(self.prometheus.query(STEPS)) == 16, "the first scrapes")
        self.wait_for_a_reading()

    def start_engine(self, number, **flags):
        return ReplayEngine(self.processes, f"pod-{number}", seed=number, step_ms=0, **flags)

    def start_monitor(self):
        settings = {"SCRAPE_WINDOW_S": 1, "SCRAPE_BACKFILL_HOURS": 0.2}
        settings["DRIFT_BASELINE_REQUESTS"] = 1500
        return self.processes.start(
            "monitor",
            *(*SPECWATCH, "monitor", "--prometheus", self.prometheus.url),
            *("--admin", self.monitor.url.removeprefix("http://")),
            env={f"SPECWATCH_{name}": value for name, value in settings.items()},
            ready=f"{self.monitor.url}/readyz",
        )

    def send(self, requests=400, **traffic):
        sent = send([engine.url for engine in self.engines], requests, rate=500, **traffic)
        assert sent.ok == requests

    def send_until(self, condition, what, **traffic):
        return wait_until(lambda: self.send(**traffic) or condition(), what, timeout_s=120)

    def wait_for_a_reading(self):
        """Until Prometheus has scraped every engine since now, and a window has ended since."""
        now = time.time()
        oldest = f"min(timestamp({STEPS})) > {now + 1}"
        wait_until(lambda: self.prometheus.query(oldest), "a scrape of every engine")

    def wait_for_the_detector(self):
        self.wait_for_a_reading()
        now, read = time.time(), self.monitor.metric
        for later_s in (0, 2):  # the second wait gives the first one's records time to show
            wait_until(
                lambda s=later_s: (read("prometheus_read_timestamp_seconds") or 0) > now + s,
                "the monitor to read Prometheus",
            )
        wait_until(lambda: read("detector_backlog_records") == 0, "the detector")

    def steps_by_the_engines(self):
        return sum(metric(engine.metrics(), STEPS) for engine in self.engines)

    def open_findings(self):
        return [finding for finding in self.monitor.findings() if finding["state"] == "open"]

    def pages(self):
        return [alert for alert in self.prometheus.firing() if alert["severity"] == "page"]


def test_a_fleet_is_watched_with_nothing_installed_in_its_pods(processes, cli, tmp_path):
    assert cli("generate", "--out", tmp_path / "generated")[0] == 0
    rule_files = sorted(tmp_path.glob("generated/rules/*.yml"))
    for path in rule_files:  # evaluated more often, with their windows and holds as they are
        path.write_text(path.read_text().replace("interval: 30s", "interval: 2s"))
    site = Site(processes, rule_files)
    monitor, engines = site.monitor, site.engines

    # The baseline comes from history, and each request counts once, also after a restart.
    site.send(2400)
    site.wait_for_a_reading()
    for restart in (True, False):
        process = site.start_monitor()
        site.wait_for_the_detector()
        assert (monitor.requests(), monitor.metric("baseline_progress_ratio")) == (2400, 1)
        if restart:
            process.terminate()
            process.wait()

    # An engine's restart is neither a drop nor a burst, and two scrapes of it count once.
    before = site.steps_by_the_engines() - metric(engines[3].metrics(), STEPS)
    engines[3].process.kill()
    engines[3].process.wait()
    engines[3] = site.start_engine(3, port=engines[3].port)
    site.wait_for_the_detector()
    site.send(1600)
    site.wait_for_the_detector()
    assert monitor.metric("verify_steps_total") == site.steps_by_the_engines() - before
    assert monitor.findings() == []

    # One skewed replica is named, in a ticket.
    engines[5].set(target="v2-strong")
    (finding,) = site.send_until(site.open_findings, "the skewed replica to be named")
    assert (finding["verdict"], finding["severity"]) == ("unexplained", "ticket")
    assert finding["replicas"] == ["pod-5"]
    engines[5].set(target="v1")
    site.send_until(lambda: not site.open_findings(), "the ticket to resolve")

    # A shift of the whole fleet's traffic is noticed, and does not page.
    hot_prose = {"mix": {"prose": 1}, "temperatures": [1]}
    site.send_until(site.open_findings, "the shift to be noticed", **hot_prose)
    site.send(800, **hot_prose)
    site.wait_for_the_detector()
    assert {finding["severity"] for finding in monitor.findings()} == {"ticket"}
    assert site.pages() == []
    site.send_until(lambda: not site.open_findings(), "the shift's ticket to resolve")

    # A dead draft pages.
    engines[1].set(draft="dead")
    (page,) = site.send_until(site.pages, "the page")
    (finding,) = site.open_findings()
    assert (page["verdict"], finding["replicas"]) == ("dead_draft", ["pod-1"])

    # Without Prometheus the monitor says that it is blind, and resolves nothing.
    assert (monitor.metric("prometheus_up"), monitor.metric("identity_info")) == (1, 8)
    site.prometheus.stop()
    wait_until(lambda: monitor.metric("prometheus_up") == 0, "blindness")
    assert monitor.metric("requests_running") is None
    assert "blind to drift: cannot query" in processes.log("monitor")
    site.prometheus.start()
    wait_until(lambda: monitor.metric("prometheus_up") == 1, "sight to come back")
    assert [each["id"] for each in site.open_findings()] == [finding["id"]]
