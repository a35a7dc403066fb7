"""The detector inside the monitor: what it exports, and what outlives a restart."""

import threading
import time

import pytest
import sqlalchemy as sa

from specwatch.drift import presence
from specwatch.drift.detector import Detector
from specwatch.monitor import posts, state_cache, worker
from specwatch.monitor.store import schema
from specwatch.monitor.store.database import Store
from specwatch.record import MAX_COUNT, MAX_K
from tests.support.monitor import BASELINE_REQUESTS, running_monitor, traffic
from tests.support.processes import wait_until


@pytest.mark.slow
def test_a_new_target_that_accepts_less_pages_once_and_resolves_on_rollback(db_url):
    with running_monitor(db_url) as monitor:
        monitor.feed(traffic(BASELINE_REQUESTS // 4))
        wait_until(lambda: monitor.metric("baseline_progress_ratio") == 0.25, "progress")
        monitor.feed(traffic(1000))
        assert monitor.findings() == []

    with running_monitor(db_url) as monitor:
        assert monitor.metric("baseline_progress_ratio") == 1
        monitor.feed(traffic(150, target="v2", loss=0.25))
        (finding,) = monitor.findings()
        assert (finding["verdict"], finding["state"]) == ("version_skew", "open")

    with running_monitor(db_url) as monitor:
        labels = {"deployment": "chat", "id": finding["id"]}
        assert monitor.metric("finding_info", **labels, severity="page") == 1
        detail = {"changed": "target v1 -> v2", "replicas": "pod-0, pod-1"}
        assert monitor.metric("finding_detail_info", **labels, **detail) == 1
        assert monitor.metric("finding_length_change_ratio", **labels) < -0.2
        monitor.feed(traffic(1000, seed=1))
        assert [(f["id"], f["ending"]) for f in monitor.findings()] == [
            (finding["id"], "rolled_back")
        ]
        wait_until(lambda: monitor.metric("finding_info") is None, "the series to end")


@pytest.mark.slow
def test_a_fall_with_no_known_cause_orders_probes_once(monitor):
    sender = {"deployment": "chat", "replica": "pod-0"}
    monitor.feed(traffic(1000), **sender)
    assert monitor.feed(traffic(300, loss=0.25), **sender)["orders"] == []
    assert monitor.post([], **sender)["orders"] == [
        {"kind": "run_probes", "reason": "acceptance_drop"}
    ]
    monitor.feed(traffic(100, loss=0.25), **sender)
    assert monitor.post([], **sender)["orders"] == []


def test_a_stuck_detector_shows_as_lag_and_backlog(sqlite_url, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Detector, "update", lambda *_: release.wait() and ())
    with running_monitor(sqlite_url) as monitor:
        try:
            monitor.post(traffic(7))
            wait_until(lambda: (monitor.metric("detector_lag_seconds") or 0) > 0.3, "lag")
            assert monitor.metric("detector_backlog_records") == 7
        finally:
            release.set()
        wait_until(lambda: monitor.metric("detector_lag_seconds") == 0, "no lag")


def test_records_are_judged_once_and_in_order_whether_handed_over_or_read_back(
    sqlite_url, monkeypatch
):
    release, judged = threading.Event(), []

    def update(_, record):
        release.wait()
        judged.append(record.id)

    monkeypatch.setattr(Detector, "update", update)
    monkeypatch.setattr(worker, "_PATIENCE_S", 0.01)
    monkeypatch.setattr(posts, "_SMALL_BYTES", 4000)
    sent = [traffic(count) for count in (2, 3, 4, 50, 5, 60, 6)]
    with running_monitor(sqlite_url) as monitor:
        try:
            for records in sent[:4]:  # the first holds the detector up, so some offers lapse
                monitor.post(records)
        finally:
            release.set()
        for records in sent[4:]:
            monitor.post(records)
        wait_until(lambda: monitor.requests() >= 130, "the detector")
        assert monitor.requests() == 130
    assert judged == [record["id"] for records in sent for record in records]


def test_a_store_that_hangs_is_not_up_and_not_ready(sqlite_url, monkeypatch):
    with running_monitor(sqlite_url) as monitor:
        assert monitor.metric("store_up") == 1
        release = threading.Event()
        monkeypatch.setattr(state_cache, "_STALE_S", 0.3)
        monkeypatch.setattr(state_cache, "read_states", lambda *_: release.wait() and [])
        try:
            wait_until(lambda: monitor.metric("store_up") == 0, "the gauge to fall")
            assert monitor.http.get("/readyz").status_code == 503
        finally:
            release.set()


@pytest.mark.slow
def test_a_record_that_breaks_the_detector_is_counted_and_skipped(sqlite_url, monkeypatch):
    update = Detector.update
    monkeypatch.setattr(Detector, "update", lambda d, r: 1 / 0 if r.client else update(d, r))
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(2, client="odd") + traffic(50, accepted=[0] * 40))
        assert monitor.metric("detector_errors_total") == 2
        assert [finding["verdict"] for finding in monitor.findings()] == ["dead_draft"]


@pytest.mark.slow
def test_unreadable_state_is_never_replaced_in_silence_and_a_reset_mends_it(sqlite_url, cli):
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(50, accepted=[0] * 40))
    with Store.open(sqlite_url) as store, store.writing() as db:
        db.execute(sa.update(schema.detectors).values(snapshot=b"damaged"))

    with running_monitor(sqlite_url) as monitor:
        monitor.post(traffic(10))
        wait_until(lambda: monitor.metric("detector_errors_total"), "the fault")
        wait_until(lambda: monitor.metric("detector_backlog_records") == 10, "the backlog")
    assert cli("baseline", "reset", "--db", sqlite_url)[0] == 0
    with running_monitor(sqlite_url) as monitor:
        wait_until(lambda: monitor.requests() == 60, "the detector")
        assert monitor.findings(state="open") == []


def test_probes_stay_out_of_the_rollups_but_are_kept(monitor):
    probe = {"prompt": "p1", "round": "r1", "round_size": 32}
    monitor.post(traffic(20, probe=probe, target="probed") + traffic(5))
    assert wait_until(monitor.requests, "the rollups") == 5
    assert [version["target"] for version in monitor.get("versions")["versions"]] == ["v1"]
    assert monitor.http.get("/api/v1/records").text.count("probed") == 20


def test_what_a_source_cannot_know_is_absent_and_distorts_nothing(monitor):
    bare = traffic(1, accepted=None, totals={"drafted": 100, "accepted": 90}, workload="bare")
    monitor.feed(bare + traffic(1, accepted=[3, 0, 1], workload="steps"))
    rows = monitor.get("acceptance", step="1d")["acceptance"]
    assert [(row["acceptance_length"], row["alpha"]) for row in rows] == [
        (None, None),
        pytest.approx((1 + 4 / 3, 4 / 6), abs=1e-6),
    ]
    (total,) = monitor.get("acceptance", by="total", step="1d", until=time.time())["acceptance"]
    assert (total["acceptance_rate"], total["alpha"]) == pytest.approx((94 / 109, 4 / 6), abs=1e-6)


@pytest.mark.slow
def test_the_largest_values_that_a_record_may_hold_block_nothing(monitor):
    huge = dict.fromkeys(("batch", "prompt_tokens", "output_tokens"), MAX_COUNT)
    huge |= {"first_token_s": 0, "duration_s": 1e9, "temperature": 1e6, "start": 0}
    totals = dict.fromkeys(("drafted", "accepted", "steps", "rejections"), MAX_COUNT)
    totals |= dict.fromkeys(("position_drafted", "position_accepted"), [MAX_COUNT] * MAX_K)
    window = {"source": "scrape", "requests": MAX_COUNT}
    monitor.feed(
        traffic(500, k=MAX_K, accepted=[MAX_K, 0], **huge)
        + traffic(20, accepted=None, totals=totals, **huge)
        + traffic(20, accepted=None, totals=totals, **huge, **window)
    )
    assert monitor.requests() == 520 + 20 * MAX_COUNT
    assert len(monitor.get("acceptance", by="position")["acceptance"]) == 16
    assert monitor.metric("detector_errors_total") == 0
    assert monitor.http.get("/").status_code == 200


@pytest.mark.slow
def test_what_only_a_replica_that_left_has_shown_resolves(sqlite_url, monkeypatch):
    monkeypatch.setattr(presence, "LEAST_SILENCE_S", 0.5)
    sender = {"deployment": "chat", "replica": "pod-0"}
    dead = {"drafted": 3000, "accepted": 0, "steps": 1000, "rejections": 1000}
    windows = traffic(10, rate=0.1, replicas=1, source="scrape", accepted=None, totals=dead)
    with running_monitor(sqlite_url) as monitor:
        monitor.post(windows, **sender)
        wait_until(lambda: monitor.metric("finding_info", verdict="dead_draft"), "the page")
        monitor.post([], leaving=1, **sender)
        (ended,) = wait_until(lambda: monitor.findings(state="resolved"), "it to resolve")
        assert ended["ending"] == "gone"


@pytest.mark.slow
def test_a_finding_ends_when_all_traffic_stops_and_opens_again_when_it_is_back(db_url, monkeypatch):
    dead = {"accepted": [0] * 40, "rate": 1000}
    with running_monitor(db_url) as monitor:
        monitor.feed(traffic(200, **dead))
        (page,) = monitor.findings(state="open")
        with monkeypatch.context() as patch:
            patch.setattr(presence, "LEAST_SILENCE_S", 0.5)
            (ended,) = wait_until(lambda: monitor.findings(state="resolved"), "it to resolve")
        assert (ended["id"], ended["ending"]) == (page["id"], "gone")
    with running_monitor(db_url) as monitor:
        monitor.feed(traffic(200, **dead))
        found = [(f["id"], f["state"], f["ending"]) for f in monitor.findings()]
        assert found == [(page["id"], "open", None)]
