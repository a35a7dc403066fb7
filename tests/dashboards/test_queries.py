"""The queries on real servers, under a hostile name. tests/compose runs them on the whole stack."""

import re

import pytest

from specwatch.settings.model import Settings
from tests.support.fleet_series import HOSTILE
from tests.support.grafana import ALL, Viewer, dashboards
from tests.support.monitor import running_monitor, traffic
from tests.support.postgres import postgres  # noqa: F401
from tests.support.processes import SPECWATCH, free_port, wait_until
from tests.support.prometheus import Prometheus, speed_up
from tests.support.replay import ReplayEngine

pytestmark = pytest.mark.servers
(AUDIT,) = (each for each in dashboards(Settings()) if each["uid"] == "specwatch-audit")
OTHERS = [each for each in dashboards(Settings()) if each != AUDIT]


def test_with_nothing_in_the_pod_each_panel_has_data_or_says_what_it_needs(
    processes, tmp_path, cli
):
    engine = ReplayEngine(processes, model=HOSTILE)
    monitor = f"http://127.0.0.1:{free_port()}"
    prometheus = Prometheus(
        processes, {"vllm": [engine.url], "specwatch": [monitor]}, interval="1s"
    )
    command = (*SPECWATCH, "monitor", "--prometheus", prometheus.url, "--admin", monitor[7:])
    env = {"SPECWATCH_SCRAPE_WINDOW_S": 2, "SPECWATCH_SCRAPE_BACKFILL_HOURS": 0}
    processes.start("monitor", *command, env=env, ready=f"{monitor}/metrics")
    cli("generate", "--out", tmp_path / "out")
    speed_up(tmp_path / "out")

    def serve_until(expression):
        wait_until(lambda: engine.send(50) and prometheus.query(expression), expression, 120)

    serve_until("rate(specwatch_verify_steps_total[10s]) > 0")
    prometheus.load_rules(tmp_path.glob("out/rules/*.yml"))
    serve_until("count(specwatch:slo_budget_left:ratio) == 5")
    serve_until("specwatch:slo_acceptance_length:mean30m")
    serve_until("increase(specwatch_detector_errors_total[1h])")  # the detector starts last

    silent, shown = set(), set()
    for dashboard in OTHERS:
        opened = Viewer(dashboard, prometheus)
        assert opened.choices["deployment"] == [HOSTILE]
        for viewer, panel in opened.drawn():
            words = panel["fieldConfig"]["defaults"]["noValue"]
            if any(viewer.has_data(target) for target in panel["targets"]):
                shown.add(panel["title"])
            elif not re.match("Needs |No collector|No baseline|None", words):
                silent.add(f"{dashboard['title']}: {panel['title']}")
    assert silent == set()
    assert {"SLOs", "Acceptance by position", "p99 by batch", "Queue wait", "Spread"} <= shown
    assert {"Replicas, the slowest first", "KV cache in use", "Preemptions a minute"} <= shown


def test_the_audit_keeps_deployments_apart_whatever_the_link_brings(postgres):  # noqa: F811
    url = postgres.new_database()
    with running_monitor(url) as monitor:
        names = {"deployment": HOSTILE, "replica": HOSTILE, "target": "<img src=x>"}
        other = {"deployment": "other", "replica": HOSTILE, "adapter": "sql"}
        monitor.post(traffic(30, **names) + traffic(50, **other))
        for name, requests in ((HOSTILE, 30), ("other", 50)):
            wait_until(lambda n=name, r=requests: monitor.requests(deployment=n) == r, "rollups")

    def opened(**link):
        return Viewer(AUDIT, None, lambda sql: postgres.execute(sql, url), url=link)

    def shown(**link):
        """Each panel's rows, by the deployment in its heading and its title."""
        viewer = opened(**link)
        for annotation in AUDIT["annotations"]["list"]:
            viewer.result(annotation["target"])
        return {
            (row.picked["deployment"], panel["title"]): row.result(panel["targets"][0])
            for row, panel in viewer.drawn()
        }

    both = {HOSTILE: [(HOSTILE, 30)], "other": [(HOSTILE, 50)]}
    for value, expected in (
        (HOSTILE, {HOSTILE: both[HOSTILE]}),
        ("All", both),
        (ALL, both),
        ([HOSTILE, "other"], both),
        ("gone", {"gone": []}),
    ):
        replicas = {
            name: [row[:2] for row in rows]
            for (name, title), rows in shown(deployment=value, replica="All").items()
            if title == "Replicas, the lowest first"
        }
        assert replicas == expected

    everything = shown()
    for label, value in (("adapter", "sql"), ("context", "0-512")):
        assert {row[1] for row in everything["other", f"Acceptance length by {label}"]} == {value}
    ((_, text),) = opened(deployment=HOSTILE).result(AUDIT["annotations"]["list"][0]["target"])
    assert "target &lt;img src=x>" in text
    assert "<b>" not in text
