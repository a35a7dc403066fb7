"""What a stored finding shows, on its page and in the terminal."""

import re
import sqlite3
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from specwatch.drift.findings.incident import resolved
from specwatch.drift.findings.summary import GROUNDS, summary_of
from specwatch.finding import Estimate
from specwatch.monitor.finding_words import summary_parts
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.findings import read_findings, save_findings
from specwatch.monitor.web import timelines
from specwatch.verdicts import VERDICTS
from tests.support.monitor import running_monitor, text_of, traffic
from tests.support.processes import wait_until
from tests.support.signals import NEW_TARGET, Scripted, said

pytestmark = pytest.mark.slow
HOSTILE = "<b>ada</b>"


def save(url, *findings):
    with Store.open(url) as store, store.writing() as db:
        save_findings(db, 1, findings)
        return read_findings(db)


@pytest.fixture
def monitor(sqlite_url):
    with running_monitor(sqlite_url, runbooks={"SpecwatchDraftMisfit": ""}) as client:
        client.feed(traffic(10))
        yield client


@pytest.fixture
def misfit():
    signal = said(
        "misfit",
        "a",
        note=f"It is the adapter {HOSTILE}.",
        traffic_share=0.25,
        length_change_ratio=Estimate(-0.4, -0.45, -0.35),
        example_requests=("req-17",),
    )
    return Scripted().say(requests=[signal])[0]


def test_a_misfit_shows_its_traffic_everywhere(monitor, sqlite_url, cli, misfit):
    save(sqlite_url, misfit)
    page = monitor.http.get(f"/findings/{misfit.id}").text
    for shown in ("adapter &lt;b&gt;ada", "25.0%", "req-17", "runbooks/SpecwatchDraftMisfit"):
        assert shown in page
    explained = cli("audit", "explain", misfit.id, "--db", sqlite_url)[1]
    for shown in ("TICKET  draft_misfit", "share     25.0% of requests", "examples  req-17"):
        assert shown in explained
    assert "like for like" not in (page + explained).lower()
    assert wait_until(lambda: monitor.metric("finding_traffic_ratio"), "the gauge") == 0.25


def test_a_loss_in_one_adapter_narrows_the_commands(monitor, sqlite_url, misfit):
    save(
        sqlite_url,
        replace(misfit, adapter="sql", min_prompt_tokens=8193, identity_changes=NEW_TARGET),
    )
    shown = text_of(monitor, f"/findings/{misfit.id}")
    assert "Adapter sql Prompts of 8,193 tokens or more" in shown
    assert "acceptance --by=adapter" in shown
    assert "v1 v2 --deployment=chat --adapter=sql --min-prompt-tokens=8193" in shown


def test_why_a_finding_ended_shows_everywhere(monitor, sqlite_url, cli, misfit):
    save(sqlite_url, resolved(misfit, time.time(), "accepted", HOSTILE))
    for path in ("/", f"/findings/{misfit.id}"):
        page = monitor.http.get(path).text
        assert ("accepted by &lt;b&gt;ada" in page, HOSTILE in page) == (True, False)
    assert f"accepted by {HOSTILE}" in cli("audit", "explain", misfit.id, "--db", sqlite_url)[1]
    assert cli("audit", "findings", "--db", sqlite_url)[1].rstrip().endswith("accepted")
    (listed,) = monitor.findings()
    assert (listed["ending"], listed["accepted_by"]) == ("accepted", HOSTILE)
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as db:
        ((summary,),) = db.execute("SELECT summary FROM audit_findings")
    assert f"because {HOSTILE} accepted it" in summary


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_resolved_finding_speaks_in_the_past(misfit, verdict):
    present = r"\b(is|are|has|have|cannot|costs|moves|matches|describes|serves|show|repeat)\b"
    rich = replace(misfit, verdict=verdict, grounds=tuple(GROUNDS), mix=-0.1, tokens_lost_per_s=9)
    rich = replace(rich, adapter="sql", min_prompt_tokens=8193)
    bare = replace(rich, length_change_ratio=None, observed_alpha=0.2)
    for finding in (rich, bare, replace(rich, like_for_like=Estimate(-0.2, -0.3, -0.1))):
        finding = replace(finding, summary=summary_of(finding, ["These requests have adapter x."]))
        assert summary_parts(finding).text == finding.summary
        told = summary_parts(resolved(finding, time.time(), "rolled_back")).text
        assert re.findall(present, told.replace("to have changed", "")) == []


def test_a_resolved_finding_gives_no_orders(monitor, sqlite_url, misfit):
    summary = "It no longer describes it. If that is to stay, run `specwatch baseline adopt v2`."
    ticket = replace(misfit, verdict="baseline_outdated", summary=summary)
    save(sqlite_url, ticket)
    assert "What to do: If that is to stay, run" in text_of(monitor, f"/findings/{ticket.id}")
    save(sqlite_url, resolved(ticket, time.time(), "rolled_back"))
    shown = text_of(monitor, f"/findings/{ticket.id}")
    assert "no longer described" in shown and "rolled back" in shown
    assert re.findall("What to do|adopt|Acknowledge", shown) == []


def test_the_acknowledgement_of_a_ticket_does_not_mute_the_page_that_it_becomes(
    monitor, sqlite_url, cli, misfit
):
    page = replace(misfit, verdict="acceptance_drop", severity="page")
    acknowledge = ("audit", "ack", misfit.id, "--by", "ada", "--db", sqlite_url)
    save(sqlite_url, misfit)
    cli(*acknowledge)
    assert save(sqlite_url, misfit)[0].acknowledged_by == "ada"
    assert save(sqlite_url, page)[0].acknowledged_by is None
    cli(*acknowledge)
    assert save(sqlite_url, page)[0].acknowledged_by == "ada"


def test_the_chart_of_a_traffic_shift_ends_where_a_later_page_begins(sqlite_url):
    start = (time.time() - 1000) // 60 * 60
    fleet = Scripted()
    fleet.now = start + 300
    shift, page = fleet.say(
        requests=[
            said("mix_moved", "a", change_at=start + 50, mix=-0.1),
            said("fell", "a", change_at=start + 200),
        ]
    )
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(200, start=start, rate=1))
        monitor.feed(traffic(150, start=start + 200, rate=1, loss=0.4))
    save(sqlite_url, shift, page)
    with Store.open(sqlite_url) as store, store.reading() as db:
        of_shift, of_page = (timelines.of_finding(db, each).points for each in (shift, page))
    assert start + 150 < of_shift[-1].ts < start + 200
    assert min(point.observed for point in of_shift) > 0.5 > of_page[-1].observed


def test_one_bad_request_at_the_end_is_no_plunge_on_the_chart(monitor):
    start = time.time() - 60
    monitor.feed(traffic(300, start=start, rate=300, model="quiet"))
    monitor.feed(traffic(1, start=start + 30, loss=0.5, model="quiet"))
    chart = monitor.http.get("/?deployment=quiet").text
    assert "&#10;1 requests" not in chart
    monitor.feed(traffic(15, start=start + 40, loss=0.5, model="quiet"))
    assert "&#10;15 requests" in monitor.http.get("/?deployment=quiet").text


def test_an_acknowledged_page_that_spreads_must_be_acknowledged_again(sqlite_url):
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(60, replicas=1, accepted=[0] * 40))
        (finding,) = monitor.findings()
        monitor.http.post(f"/api/v1/findings/{finding['id']}/ack", json={"by": "on-call"})
        monitor.feed(traffic(120, replicas=2, accepted=[0] * 40))
        assert [each["acknowledged_by"] for each in monitor.findings()] == ["on-call"]
        monitor.feed(traffic(600, replicas=8, accepted=[0] * 40))
        (finding,) = monitor.findings()
        assert (len(finding["replicas"]), finding["acknowledged_by"]) == (8, None)
