"""The status of a real monitor: in its API, its pages, its gauges and the command."""

import contextlib
import json
import time

import pytest

from specwatch.monitor.payoff import live
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.settings.payoff import PayoffSettings
from tests.support.monitor import SOUND, TIMINGS, running_monitor, text_of, traffic
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow
ALPHA_GAUGES = ("alpha_observed", "alpha_expected", "unscored_ratio")


def becomes(monitor, label, **condition):
    """Meanwhile pod-0 reports that condition."""

    def has_label():
        monitor.report("pod-0", **condition)
        return (status := monitor.status())["label"] == label and status

    return wait_until(has_label, f"the status {label!r}")


@contextlib.contextmanager
def healthy(db_url, **settings):
    with running_monitor(db_url, **settings) as monitor:
        monitor.feed(traffic(600, start=time.time() - 30, **TIMINGS))
        becomes(monitor, "Healthy")
        yield monitor


def test_a_hung_engine_shows_alike_everywhere_and_sorts_first(db_url, cli):
    with healthy(db_url) as monitor:
        monitor.report("pod-9", deployment="a")
        status = becomes(monitor, "Engine stalled", stalled_s=240, waiting=1789)
        assert "1,789 requests waiting" in status["summary"]
        shown = text_of(monitor, "/")
        assert shown.index("chat Engine stalled") < shown.index("a Learning")
        assert "Healthy" not in shown
        assert monitor.metric("status_info", deployment="chat", status="page") == 1
        assert monitor.metric("status_info", status="ok") is None
        for source in (("--monitor", monitor.url), ("--db", db_url)):
            monitor.report("pod-0", stalled_s=240, waiting=1789)
            found = json.loads(cli("audit", "status", "--json", *source)[1])["deployments"]
            assert [(each["deployment"], each["summary"]) for each in found[:1]] == [
                ("chat", status["summary"])
            ]
            assert (
                "rank's tap is connected" in cli("audit", "status", "--deployment=chat", *source)[1]
            )
            assert cli("audit", "status", "--deployment=typo", *source)[0] == 2


def test_it_follows_failures_and_the_end_of_drafts_and_so_do_the_gauges(sqlite_url):
    with healthy(sqlite_url) as monitor:
        assert None not in [monitor.metric(name) for name in ALPHA_GAUGES]
        monitor.post(traffic(30, accepted=None, source="relay", **TIMINGS))
        assert "show no verify step" in becomes(monitor, "Blind")["summary"]
        assert [monitor.metric(name) for name in ALPHA_GAUGES] == [None] * 3
        monitor.post(traffic(100, seed=1, start=time.time(), rate=1e4, outcome="server_error"))
        assert becomes(monitor, "SLO burning")["status"] == "page"


def test_old_records_give_no_alpha_gauges_and_meet_no_slo(sqlite_url):
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(600, start=time.time() - 1000, **TIMINGS))
        wait_until(lambda: "100.00% 100% No recent data" in text_of(monitor, "/"), "the SLOs")
        assert monitor.status()["label"] == "Not watched"
        assert " Met " not in text_of(monitor, "/")
        assert [monitor.metric(name) for name in ALPHA_GAUGES] == [None] * 3


def test_it_takes_a_fresh_and_readable_report_after_a_restart_or_a_goodbye(sqlite_url):
    def post(**query):
        sender = {"deployment": "chat", "replica": "pod-0", "collector": "pod-0"}
        return monitor.post(traffic(1, **TIMINGS), **sender | query)

    with healthy(sqlite_url):
        pass
    with running_monitor(sqlite_url) as monitor:
        assert monitor.status()["label"] == "Blind"
        for unreadable in ("", "{", '{"stalled_s": -1}', json.dumps(SOUND | {"x": "x" * 1000})):
            monitor.report("pod-0")
            assert "chat Healthy" in text_of(monitor, "/")
            assert post(condition=unreadable)["accepted"] == 1
            assert "chat Partly watched" in text_of(monitor, "/")
        monitor.report("pod-0")
        post(collector="its predecessor", leaving=1)
        assert "chat Healthy" in text_of(monitor, "/")
        post(leaving=1)
        assert "The last collector has stopped" in text_of(monitor, "/")
        assert "chat Blind" in text_of(monitor, "/")


def test_it_answers_while_the_store_is_down_and_the_payoff_gauges_end(sqlite_url, monkeypatch):
    def refuse(store):
        raise StoreUnavailable("cannot use the store")

    monkeypatch.setattr("specwatch.monitor.server.REFRESH_EVERY_S", 0.05)
    with healthy(sqlite_url, payoff={"chat": PayoffSettings(gpu_hour_dollars=2)}) as monitor:
        wait_until(lambda: monitor.metric("payoff_requests"), "the payoff")
        with monkeypatch.context() as outage:
            outage.setattr(Store, "reading", refuse)
            outage.setattr("specwatch.monitor.state_cache._STALE_S", 0.2)
            outage.setattr(live, "_STALE_S", 0.2)
            wait_until(lambda: monitor.status()["label"] == "Blind", "the status")
            assert monitor.status()["rests_on"][0]["part"] == "store"
            assert monitor.http.get("/api/v1/status?deployment=new").status_code == 503
            wait_until(lambda: monitor.metric("payoff_requests") is None, "the gauge to end")


@pytest.mark.parametrize(("token", "code"), [("sesame", 200), ("other", 401)])
def test_it_needs_the_read_token_and_is_in_the_reference(sqlite_url, token, code):
    with running_monitor(sqlite_url, read_token="sesame") as monitor:
        headers = {"Authorization": f"Bearer {token}"}
        assert monitor.http.get("/api/v1/status", headers=headers).status_code == code
        assert "GET /api/v1/status read token" in text_of(monitor, "/docs")
