import math
import re

import msgspec
import pytest

from specwatch.alerts.runbooks import as_html
from specwatch.monitor.store.database import Store
from specwatch.monitor.web.advice import ADVICE, SLO_ADVICE
from specwatch.monitor.web.service_levels import quantile
from specwatch.monitor.web.templating import latency
from specwatch.settings.alerting import AlertingSettings
from specwatch.settings.payoff import PayoffSettings
from tests.support.monitor import TIMINGS, running_monitor, text_of, traffic
from tests.support.paged import paged, refuse
from tests.support.processes import ROOT, wait_until
from tests.support.report import served, write_curve

BROWSER = {"Accept": "text/html,*/*"}


def test_every_fault_of_a_status_has_advice_and_a_runbook_that_exists():
    assert {each.runbook for each in (*ADVICE.values(), *SLO_ADVICE.values())} <= set(as_html())
    source = "".join(path.read_text() for path in (ROOT / "monitor/status").glob("*.py"))
    labels = set(re.findall(r'"(?:page|ticket|blind)",\s+"([A-Z][\w ]+)",', source))
    by_their_part = {"Late", "Resending", "SLO burning", "SLO missed"}
    assert labels - {label for key in ADVICE for label in key} == by_their_part


@pytest.mark.slow
def test_the_banner_says_what_to_do_and_links_to_a_runbook(sqlite_url):
    with running_monitor(sqlite_url, as_html()) as monitor:
        monitor.feed(traffic(600, **TIMINGS))
        for changes, runbook in (
            ({"engine_up": False}, "EnginesDown"),
            ({"relay_up": False}, "RelayDown"),
            ({"stalled_s": 90}, "EngineStalled"),
            ({"longest_wait_s": 9}, "QueueSaturated"),
            ({"tap_connected": False}, "TapDisconnected"),
            ({"failed_hooks": ["kv_cache"]}, "TapHookFailed"),
            ({"coverage_ratio": 0.1}, "CoverageLow"),
            ({"spool_wait_s": 60}, "MonitorUnreachable"),
            ({"spool_failing": True}, "RecordsDropped"),
        ):
            monitor.report("pod-0", **changes)
            banner = monitor.http.get("/").text.partition("<details")[0]
            assert "What to do" in banner
            assert f'href="runbooks/Specwatch{runbook}?deployment=chat"' in banner
        monitor.report("pod-0")
        assert "What to do" not in text_of(monitor, "/")
        monitor.feed(traffic(100, seed=1, outcome="server_error"))
        wait_until(lambda: "AvailabilityFastBurn" in monitor.http.get("/").text, "the banner")


@pytest.mark.slow
def test_a_finding_names_every_replica_and_says_of_how_many(sqlite_url):
    own = AlertingSettings(runbook_url="https://wiki.test/{alert}")
    with paged(sqlite_url, alerting=own) as monitor:
        assert "2 of 3 replicas of those that served" in text_of(monitor, monitor.path)
        monitor.feed(traffic(800, mix={"code": 1}, loss=0.3, target="v2", replicas=16))
        names = [f"pod-{number}" for number in range(30)]
        monitor.post([], deployment="chat", replica=names)
        monitor.report("prefill-0", role="prefill")
        listed = f"Seen on {' '.join(names[:16])} Not seen on {' '.join(names[16:])}"
        assert listed in text_of(monitor, monitor.path)
        for path in (monitor.path, "/"):
            assert "on 16 of 30 replicas" in text_of(monitor, path)
            assert 'href="https://wiki.test/SpecwatchVersionSkew"' in monitor.http.get(path).text


@pytest.mark.slow
def test_the_overview_gives_the_reports_speed_up_or_says_why_not(sqlite_url, tmp_path):
    curve = PayoffSettings(curve=write_curve(tmp_path / "results.json"))
    payoff = {"chat": curve, "huge": curve, "typo": PayoffSettings(baseline="nobody")}
    with running_monitor(sqlite_url, payoff=payoff) as monitor:
        for fields in ({}, {"model": "bare"}, {"model": "typo"}, {"model": "huge", "batch": 200}):
            monitor.feed(msgspec.to_builtins(served(40, **fields)))
        monitor.feed(traffic(40, model="untimed"))
        (report,) = monitor.get("report", deployment="chat")["deployments"]
        for name, shown in {
            "chat": f"{report['speedup']:.2f}× over no speculation, 1h to 2024-10-04 00:00:02",
            "bare": "– no engine without a draft to compare with",
            "typo": "– its curve or baseline cannot be used",
            "huge": "– the curve lacks these batches",
            "untimed": "– under 20 requests have their times",
        }.items():
            assert f"Speed-up {shown}" in text_of(monitor, f"/?deployment={name}")
        monitor.report("pod-0", waiting=3, longest_wait_s=1.5)
        shown = text_of(monitor, "/?deployment=chat")
        assert re.search("Queue wait 995 ms p99, 1h to [^;]+; the longest now is 1.5 s", shown)
        assert "Queue wait – no record has one" in text_of(monitor, "/?deployment=untimed")


def test_errors_are_pages_for_a_browser_and_json_under_the_api(sqlite_url, monkeypatch):
    def check(status, page, route, method="GET", **headers):
        shown, data = (
            monitor.http.request(method, path, headers=BROWSER | headers) for path in (page, route)
        )
        assert (shown.status_code, data.status_code) == (status, status)
        assert data.json()["detail"]
        assert "<h1>" in shown.text
        assert "frame-ancestors 'none'" in shown.headers["Content-Security-Policy"]
        return shown

    with running_monitor(sqlite_url, read_token="sesame") as monitor:
        assert "Basic" in check(401, "/report", "/api/v1/report").headers["WWW-Authenticate"]
        monitor.http.headers["Authorization"] = "Bearer sesame"
        check(400, "/?range=x", "/api/v1/findings?since=x")
        check(403, "/findings/x", "/api/v1/findings/x/ack", "POST", Origin="http://other.test")
        assert 'href="../../assets/style' in check(404, "/a%2Fb/c/d", "/api/v1/nothing").text
        assert "<b>" not in check(404, "/findings/<b>", "/api/v1/findings/x").text
        check(405, "/", "/api/v1/status", "DELETE")
        with monkeypatch.context() as outage:
            outage.setattr(Store, "reading", refuse)
            assert "The disk is full." in check(503, "/", "/api/v1/findings").text


def test_a_monitor_that_cannot_start_says_so_in_a_page(sqlite_url, monkeypatch):
    monkeypatch.setattr(Store, "open", refuse)
    with running_monitor(sqlite_url, is_ready=False) as monitor:
        page = monitor.http.get("/findings/x", headers=BROWSER)
        assert (page.status_code, "<h1>The monitor is blind" in page.text) == (503, True)
        assert monitor.http.get("/assets/style.css").status_code == 200
        assert monitor.http.get("/api/v1/status", headers=BROWSER).json()["detail"]


@pytest.mark.slow
def test_the_overview_follows_a_deployment_from_nothing_to_healthy(monitor):
    assert "Nothing is watched yet" in text_of(monitor, "/")
    assert "default-src 'none'" in monitor.http.get("/").headers["Content-Security-Policy"]
    monitor.report("pod-0")
    assert "Learning 1 replica · no record yet" in text_of(monitor, "/")
    monitor.feed(traffic(100, **TIMINGS))
    assert "100 of 400 requests" in text_of(monitor, "/")
    monitor.feed(traffic(900, **TIMINGS))
    for name in ("15m", "1h", "24h", "7d", "90d"):
        monitor.report("pod-0")
        wait_until(lambda: monitor.status()["label"] == "Healthy", "the status")
        shown = text_of(monitor, f"/?range={name}")
        assert "chat Healthy" in shown
        assert re.search("5-8 1,000 1[23] ms 15 ms 3[78] ms 50 ms", shown)  # within their buckets
    for path, status in {"/?deployment=x": 404, "/findings/x": 404, "/?range=x": 400}.items():
        assert monitor.http.get(path).status_code == status


@pytest.mark.slow
def test_an_slo_is_met_missed_or_without_data_and_probes_do_not_count(sqlite_url):
    probe = {"prompt": "p", "round": "r", "round_size": 32}
    with running_monitor(sqlite_url) as monitor:
        monitor.post(traffic(30, probe=probe, outcome="server_error"))
        monitor.feed(
            traffic(97, first_token_s=5) + traffic(3, first_token_s=5.1, outcome="client_error")
        )
        wait_until(lambda: monitor.status()["label"] == "SLO missed", "the status")
        shown = text_of(monitor, "/")
    assert "No server error 99.9% 100.00% 100% Met" in shown
    assert "Time to first token ≤ 5 s 99% 97.00% 0% Missed" in shown
    assert "Queue wait ≤ 2 s 99% No data" in shown


@pytest.mark.slow
def test_a_finding_without_a_baseline_has_a_page_too(sqlite_url):
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(50, accepted=[0] * 40, replica=None, target=None, draft=None))
        shown = text_of(monitor, f"/findings/{monitor.findings()[0]['id']}")
        assert "Dead draft Page" in shown
        assert "Around the change" in shown
        assert "chat Dead draft" in text_of(monitor, "/")


def test_a_quantile_is_interpolated_within_its_own_bucket():
    edges = (1, 2, 5)
    assert quantile({5: 10}, edges, 0.5) == (3.5, False)
    assert quantile({}, edges, 0.5) is None


@pytest.mark.parametrize(
    ("buckets", "share", "shown"),
    [
        ({1: 98, math.inf: 2}, 0.99, "> 5.0 s"),
        ({1: 98, math.inf: 2}, 0.49, "500 ms"),
        ({1: 90, 10: 9, math.inf: 1}, 0.95, "> 5.0 s"),
    ],
)
def test_a_quantile_among_times_that_were_stored_only_as_too_long_is_a_bound(buckets, share, shown):
    assert latency(quantile(buckets, (1, 2, 5), share)) == shown


def test_a_p99_past_the_last_edge_of_the_histogram_is_shown_as_it_is(sqlite_url):
    slow = TIMINGS | {"first_token_s": 401, "duration_s": 401 + 99 * 3}
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(80, **TIMINGS) + traffic(20, **slow))
        shown = text_of(monitor, "/")
    per_token_s, first_token_s = re.search(r"5-8 100 \S+ ms (\S+) s \S+ ms (\S+) s", shown).groups()
    assert (float(per_token_s), float(first_token_s)) == pytest.approx((3, 401), rel=0.09)
