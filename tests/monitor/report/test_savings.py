"""Speed-up, hours, dollars and k, and what the report says when it cannot know them."""

import html
import json
import re

import msgspec
import pytest
import sqlalchemy as sa
import yaml

from specwatch.acceptance import Totals, length_at
from specwatch.monitor.store import schema
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.retention import prune
from specwatch.monitor.store.rollups import DAY, HOUR
from specwatch.record import Probe, Record
from specwatch.serving.profiles.profile import Profile
from specwatch.settings.payoff import PayoffSettings
from specwatch.settings.store import StoreSettings
from tests.support.monitor import running_monitor, text_of
from tests.support.report import (
    PLAIN_STEP_S,
    PREFILL_S,
    START,
    STEPS,
    Stored,
    mentions,
    served,
    write_curve,
)


def busy_hours(records):
    return sum((r.duration_s - r.queue_wait_s) / r.batch for r in records) / HOUR


def plain_hours(records):
    return sum((PREFILL_S + (r.output_tokens - 1) * PLAIN_STEP_S) / r.batch for r in records) / HOUR


def test_hours_are_shared_among_the_batch_and_counted_for_each_gpu(db_url, curve):
    records = served(100, batch=1) + served(300, batch=24, step_s=0.02)
    report = Stored(db_url, records).report(curve=curve, gpu_hour_dollars=12, gpus=4)
    saved = plain_hours(records) - busy_hours(records)
    assert report.speedup == pytest.approx(plain_hours(records) / busy_hours(records))
    assert (report.gpu_hours_saved, report.dollars_saved) == pytest.approx((4 * saved, 12 * saved))
    assert report.speedup_interval[0] < report.speedup < report.speedup_interval[1]
    assert len(report.decision) == 3
    assert report.decision[0].startswith("Speculation pays")
    assert not mentions(report.missing, "saved")


def test_the_dollars_can_be_worked_out_from_the_page(sqlite_url, curve, cli, tmp_path):
    Stored(sqlite_url, served(100, batch=2), served(200, batch=24), served(50, batch=200))
    settings = {"payoff": {"chat": {"curve": curve, "gpu_hour_dollars": 9876.5, "gpus": 2}}}
    (config := tmp_path / "specwatch.yaml").write_text(json.dumps(settings))
    assert cli("report", "--db", sqlite_url, "--config", config, "--out", tmp_path / "out")[0] == 0
    page = (tmp_path / "out/report.html").read_text()
    rows = re.findall(r"<code>([^<]+)</code></td><td[^>]*>[^<]+</td><td[^>]*>([^<]+)<", page)
    shown = {html.unescape(name): float(re.sub(r"[$,×]", "", text)) for name, text in rows}
    a, b, c, d, e = (shown.pop(letter) for letter in "ABCDE")
    assert shown == pytest.approx(
        {
            "B / A": b / a,
            "(B − A) × C": (b - a) * c,
            "(B − A) × D": (b - a) * d,
            "A × D / E × 10⁶": a * d / e * 1e6,
            "B × D / E × 10⁶": b * d / e * 1e6,
        },
        rel=0.004,
    )
    (report,) = json.loads((tmp_path / "out/report.json").read_text())["deployments"]
    assert report["dollars_saved"] == pytest.approx((b - a) * d, rel=0.001)
    assert not re.search(r"<script|(src|href)=\"(?!data:)", page)


def test_it_names_the_traffic_on_which_speculation_loses(sqlite_url, curve):
    poor = served(100, alpha=0.1, workload="poems", adapter="verse", prompt_tokens=600, batch=2)
    report = Stored(sqlite_url, served(400, workload="code"), poor).report(curve=curve)
    assert {(part.by, part.name) for part in report.loses_on} == {
        ("workload", "poems"),
        ("adapter", "verse"),
        ("context", "513-1024"),
        ("batch", "2-4"),
    }


def test_k_by_batch_is_one_that_a_profile_takes(sqlite_url, curve):
    loads = served(100, alpha=0.85, batch=1, step_s=0.011), served(100, batch=24, step_s=0.045)
    report = Stored(sqlite_url, *loads).report(curve=curve)
    assert report.k_by_batch == {"1": 6, "2+": 0}
    fields = {"target": "t", "method": "eagle3", "draft": "d", "k_by_batch": report.k_by_batch}
    ranges = msgspec.convert(yaml.safe_load(json.dumps(fields)), Profile).k_ranges()
    assert [list(each) for each in ranges] == report.k_for_vllm
    deeper, none = report.k_advice
    assert none.gain_ratio == pytest.approx(busy_hours(loads[1]) / plain_hours(loads[1]) - 1)
    assert deeper.gain_interval[0] < deeper.gain_ratio < deeper.gain_interval[1]
    assert -deeper.gain_ratio < deeper.p99_change_ratio < 0  # the tail gains less than the mean
    assert none.p99_change_ratio < 0


def test_drafting_that_was_turned_off_at_a_load_stays_off(sqlite_url, curve):
    off = served(50, k=0, batch=100, method="eagle3", accepted=[])
    report = Stored(sqlite_url, served(100, alpha=0.6), off).report(curve=curve)
    assert report.k_by_batch == {"1-64": 3, "65+": 0}


def test_a_head_that_drafts_in_one_pass_is_given_no_second_k(sqlite_url, curve):
    cheap = served(100, alpha=0.9, step_s=0.011, method="p-eagle")
    assert Stored(sqlite_url, cheap).report(curve=curve).k_by_batch == {"1+": 3}


def test_the_advice_is_for_the_version_and_the_k_that_served_last(sqlite_url, curve):
    before = served(300, alpha=0.1, draft="old"), served(200, alpha=0.8, k=2, start=START + 120)
    stored = Stored(sqlite_url, *before, served(100, alpha=0.8, k=5, start=START + 240))
    report = stored.report(curve=curve)
    assert [(each.present_k, each.requests) for each in report.k_advice] == [(5, 100)]
    assert mentions(report.notes, "2 versions", "head")
    assert stored.report(until=START + 60, curve=curve).k_by_batch == {"1-4": 3, "5+": 0}


def test_a_canary_does_not_take_the_advice_from_the_stable_version(sqlite_url, curve):
    canary = served(40, alpha=0.1, draft="new", replica="pod-9", start=START + 100, gap_s=5)
    report = Stored(sqlite_url, served(300, gap_s=1), canary).report(curve=curve)
    assert "head" in report.version


def test_a_fallback_is_in_no_saving_and_gives_the_curve(sqlite_url):
    drafted, plain = served(100), served(100, k=0, step_s=PLAIN_STEP_S, start=START + 100)
    report = Stored(sqlite_url, drafted, plain).report()
    assert report.gpu_hours_saved == pytest.approx(plain_hours(drafted) - busy_hours(drafted))
    assert mentions(report.notes, "50%", "fallback")


def test_lookup_has_no_draft_to_retrain(sqlite_url):
    parts = (served(100, method="ngram", alpha=a, workload=str(a)) for a in (0.2, 0.8))
    report = Stored(sqlite_url, *parts).report()
    assert report.retrain_on == []
    assert "no draft to retrain" in report.decision[2]


@pytest.mark.slow
def test_nothing_is_claimed_for_batches_beyond_the_curve(sqlite_url, curve):
    near, far = served(50), served(900, batch=200, step_s=0.05)
    report = Stored(sqlite_url, near, far).report(curve=curve)
    assert report.gpu_hours_saved == pytest.approx(plain_hours(near) - busy_hours(near))
    assert "of the work that could be judged" in report.decision[0]
    assert mentions(report.missing, "--concurrency 1,32,200")


def test_contexts_far_longer_than_the_curves_are_not_said_to_lose(sqlite_url, curve):
    """Their steps are slow with or without a draft, also for the short requests among them."""
    long, short = (served(100, step_s=0.04, prompt_tokens=tokens) for tokens in (60_000, 100))
    report = Stored(sqlite_url, long, short).report(curve=curve)
    assert report.speedup < 1 < length_at(0.7, 3) < report.speedup_interval[1]
    assert "loses" not in report.decision[0]
    assert all(part.speedup_interval[1] > 1 for part in report.breakdown)
    assert report.k_by_batch is None
    assert mentions(report.missing, "k_by_batch", "prompts like the real ones")


def test_a_curve_of_far_longer_contexts_gives_no_speedup(sqlite_url, tmp_path):
    report = Stored(sqlite_url, served(100)).report(curve=write_curve(tmp_path / "r", 50_000))
    assert (report.speedup, report.gpu_hours_saved) == (None, None)
    assert mentions(report.missing, "speedup", "50,050")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gap_s", "said"), [(0.08, ""), (10, "no lower bill"), (0.001, "too many")]
)
def test_hours_are_held_against_the_time_that_the_replicas_had(sqlite_url, curve, gap_s, said):
    report = Stored(sqlite_url, served(1400 if gap_s < 1 else 50, gap_s=gap_s)).report(curve=curve)
    text = " ".join([report.decision[0], *report.notes])
    assert [each for each in ("no lower bill", "too many") if each in text] == [said] * bool(said)


def test_counters_alone_give_acceptance_and_no_saving(sqlite_url, curve):
    totals = Totals(drafted=3000, accepted=1500, steps=1000)
    window = {"model": "chat", "source": "scrape", "k": 3, "requests": 30, "totals": totals}
    stored = Stored(sqlite_url, [Record(ts=START + 15 * n, **window) for n in range(40)])
    report = stored.report(curve=curve, gpu_hour_dollars=3)
    assert (report.requests, report.acceptance_length) == (1200, 2.5)
    assert (report.speedup, report.dollars_saved, report.k_by_batch) == (None, None, None)
    assert mentions(report.missing, "speedup", "--tap")
    assert mentions(report.missing, "retrain_on", "--tap")
    assert all("not known" in each or "cannot be told" in each for each in report.decision)


def test_without_speculation_nothing_is_saved(sqlite_url, curve):
    report = Stored(sqlite_url, served(100, k=0, step_s=0.005)).report(curve=curve)
    assert (report.speedup, report.gpu_hours_saved, report.requests) == (None, None, 100)
    assert report.decision[0].startswith("No request was seen to speculate")


def test_probes_and_failures_are_in_no_saving(sqlite_url, curve):
    probe = Probe(prompt="p", round="r", round_size=1000)
    good, failed = served(100), served(100, outcome="aborted", step_s=1)
    stored = Stored(sqlite_url, good, failed, served(100, alpha=0.99, probe=probe))
    report = stored.report(curve=curve)
    assert report.speedup == pytest.approx(plain_hours(good) / busy_hours(good))
    assert report.requests == 200
    assert mentions(report.notes, "50%", "failed")


def test_lost_records_are_owned_up_to(sqlite_url, curve):
    stored = Stored(sqlite_url, served(50))
    run = {"name": "r", "deployment_id": 1, "stored": 50, "lost": 7, "closed": True}
    with Store.open(sqlite_url) as store, store.writing() as db:
        db.execute(schema.runs.insert(), run | {"changed_at": START, "lost_at": START + 9})
    assert mentions(stored.report(curve=curve).notes, "lost 7 records")


@pytest.mark.slow
def test_each_span_has_just_its_own_requests_also_once_minutes_have_expired(db_url, curve):
    records = served(240, gap_s=2500)  # a week
    stored = Stored(db_url, records)

    def check(since, until, width_s):
        report = stored.report(since=START + since, until=START + until, curve=curve)
        inside = [r for r in records if report.since <= r.ts < report.until]
        assert report.requests == len(inside) > 0
        assert report.working.replica_hours == pytest.approx(busy_hours(inside))
        assert sum(each.requests for each in report.k_advice) == len(inside)
        assert 0 <= START + since - report.since < width_s
        assert 0 <= report.until - START - until < width_s

    check(HOUR + 70, DAY + 5 * HOUR + 1, 60)
    check(HOUR + 70, 5 * DAY + 3 * HOUR, HOUR)
    with Store.open(db_url) as store:
        with store.reading() as db:
            now = db.scalar(sa.select(schema.deployments.c.received_at))
        prune(store, StoreSettings(), now)
        check(HOUR + 70, DAY + 5 * HOUR + 1, HOUR)
        prune(store, StoreSettings(minutes_days=2, hours_days=2), now)
        check(HOUR + 70, DAY + 5 * HOUR + 1, DAY)
    for since in (START - 9 * DAY, START + 99 * DAY):
        empty = stored.report(since=since, until=since + DAY, curve=curve)
        assert (empty.requests, empty.speedup, empty.gpu_hours_saved) == (0, None, None)
        assert mentions(empty.missing, "--since")


def test_a_baseline_deployment_gives_the_curve_unless_it_is_none(sqlite_url):
    drafted, plain = served(100), served(50, k=0, step_s=PLAIN_STEP_S, model="plain")
    stored = Stored(sqlite_url, drafted, plain, served(50, model="other"))
    speedup = stored.report(baseline="plain").speedup
    assert speedup == pytest.approx(plain_hours(drafted) / busy_hours(drafted))
    for setting, said in (
        ({"baseline": "plian"}, ("'plian'", "there is 'plain'")),
        ({"baseline": "other"}, ("'other'", "speculates")),
        ({"curve": "nowhere.json"}, ("payoff.chat.curve", "nowhere.json")),
        ({}, ("specwatch bench",)),
    ):
        report = stored.report(**setting)
        assert (report.speedup, report.dollars_saved, report.k_by_batch) == (None, None, None)
        assert mentions(report.missing, "speedup", *said)


def test_settings_for_a_deployment_that_is_not_there_are_reported(sqlite_url, cli, tmp_path):
    Stored(sqlite_url, served(30))
    slos = {"availability": [{"target": 0.99, "deployments": ["gone"]}]}
    (config := tmp_path / "s.yaml").write_text(json.dumps({"payoff": {"caht": {}}, "slos": slos}))
    report = json.loads(cli("report", "--json", "--db", sqlite_url, "--config", config)[1])
    assert mentions(report["missing"], "'caht'", "'chat'")
    assert mentions(report["missing"], "slos", "'gone'")
    assert mentions(report["deployments"][0]["missing"], "'caht'")


@pytest.mark.slow
def test_an_incident_costs_the_steps_that_it_added(sqlite_url, curve):
    """Only one of two replicas is hit, and the baseline knows only some of its requests."""
    healthy = served(1800, gap_s=0.2) + served(900, gap_s=0.2, replica="pod-1")
    hit = served(400, alpha=0.4, gap_s=0.2, start=START + 180, replica="pod-1", target="v2")
    after = served(500, gap_s=0.2, start=START + 260, replica="pod-1")
    for record in healthy + hit + after:
        record.output_tokens = 50  # so that an output's length tells the detector nothing
    for record in hit[::3]:
        record.temperature = 0.3
    stored = Stored(sqlite_url, healthy, hit, after)
    (incident,) = stored.report(curve=curve, gpu_hour_dollars=3).incidents
    steps = sum(STEPS - (STEPS + sum(r.accepted)) / length_at(0.7, 3) for r in hit)
    assert incident.steps_lost == pytest.approx(steps, rel=0.15)
    assert incident.dollars_lost == pytest.approx(steps * 0.015 / 8 / HOUR * 3, rel=0.15)
    assert stored.report(until=START + 60).incidents == []
    assert set(stored.ids(incident.id).request_ids) <= {r.request_id for r in hit}
    assert len(stored.ids(incident.id).request_ids) > 390


@pytest.mark.slow
def test_the_monitor_gives_the_same_as_a_page_a_route_and_to_the_command(db_url, curve, cli):
    name = "<b>x</b>"
    payoff = {"chat": PayoffSettings(curve=curve, gpu_hour_dollars=3)}
    records = served(100, workload="code") + served(60, alpha=0.2, workload=name)
    records += served(10, outcome="server_error")
    with running_monitor(db_url, payoff=payoff, read_token="secret") as monitor:
        assert monitor.http.get("/report").status_code == 401
        assert monitor.http.get("/api/v1/report/ids?of=x").status_code == 401
    with running_monitor(db_url, payoff=payoff) as monitor:
        monitor.feed(msgspec.to_builtins(records))
        (report,) = monitor.get("report")["deployments"]
        (asked,) = json.loads(cli("report", "--json", "--monitor", monitor.url)[1])["deployments"]
        status, ids, _ = cli(*asked["retrain_on"][0]["ids_command"].split()[1:])
        assert name not in monitor.http.get("/report").text
        assert report["decision"][0] in text_of(monitor, "/report?deployment=chat")
        assert monitor.http.get("/report?since=soon").status_code == 400
    assert asked["dollars_saved"] == report["dollars_saved"] > 0
    assert (status, set(ids.split())) == (0, {r.request_id for r in records if r.workload == name})
    (budget,) = (slo for slo in report["slos"] if slo["bad_requests"] == 10)
    assert budget["state"] == "missed"


@pytest.mark.slow
def test_a_time_without_drafts_costs_what_they_would_have_saved(sqlite_url, curve):
    off = {"k": 0, "step_s": PLAIN_STEP_S, "method": "eagle3", "draft": "head", "accepted": []}
    drafted, undrafted = served(3000), served(300, start=START + 150, gap_s=1, **off)
    for record in undrafted:
        record.k = 3
    report = Stored(sqlite_url, drafted, undrafted).report(curve=curve)
    (incident,) = report.incidents
    low, high = incident.gpu_hours_lost_interval
    assert incident.verdict == "speculation_off"
    assert 0 < low < busy_hours(undrafted) * (1 - busy_hours(drafted) / plain_hours(drafted)) < high
