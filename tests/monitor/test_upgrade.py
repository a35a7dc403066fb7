"""A store that commit deb0b85 made opens whole, and the monitor goes on from it."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config

from specwatch.drift.findings.merging import INHERITED_RECORDS
from specwatch.monitor.store import migrations, schema
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.findings import read_findings
from specwatch.settings.drift import DriftSettings
from tests.support.monitor import running_monitor, text_of, traffic
from tests.support.processes import wait_until
from tests.support.signals import NEW_TARGET, Script, Scripted, loss, said

SETTINGS = DriftSettings(baseline_requests=1000, learning_hours=0)
OLD_SKEW, OPEN_SKEW, OPEN_DEATH = "eac8e99392fd", "7626c30316ec", "bfad4ccd262a"


@pytest.fixture
def old_store(tmp_path):
    """stores/make_deb0b85.py says what it holds."""
    path, packed = tmp_path / "old.db", Path(__file__).parent / "stores/deb0b85.db.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


@pytest.fixture
def upgraded(old_store):
    """The deployment with an open skew, under detectors that find nothing until they are told."""
    query = "SELECT snapshot FROM detectors JOIN deployments ON id = deployment_id WHERE name = ?"
    with closing(sqlite3.connect(old_store)) as db:
        ((snapshot,),) = db.execute(query, ["chat"])
    fleet = Scripted()
    detector = fleet.detector
    with Store.open(str(old_store), create=True) as store, store.reading() as db:
        detector.restore(snapshot, read_findings(db))
    detector.restore(detector.snapshot())
    present = detector._history.present
    present.requests, present.counters, present.probes = fleet.requests, Script(), Script()
    fleet.now = fleet.finding.opened_at + 100
    return fleet


def test_commands_read_it_without_a_monitor(old_store, cli):
    def ask(*words):
        status, output, error = cli(*words, "--json", "--db", old_store)
        assert status == 0, error
        return json.loads(output)

    assert [
        (f["id"], f["verdict"], f["state"], f["requests"], f["acknowledged_by"])
        for f in ask("audit", "findings")["findings"]
    ] == [
        (OLD_SKEW, "version_skew", "resolved", 110, None),
        (OPEN_SKEW, "version_skew", "open", 400, "ada"),
        (OPEN_DEATH, "dead_draft", "open", 300, None),
    ]
    chat, counted, rag = ask("baseline", "show")["baselines"]
    assert [(b["state"], b["requests"], b["target"]) for b in (chat, rag)] == [
        ("pinned", 1000, "v1")
    ] * 2
    assert (chat["alpha"], rag["alpha"]) == pytest.approx((0.692, 0.694), abs=1e-3)
    assert (rag["feature_kind"], counted["requests"], len(chat["earlier"])) == ("text-1", 1020, 1)
    assert chat["segments"]
    assert [entry["action"] for entry in ask("audit", "log")["log"]] == [
        "reset_baseline",
        "acknowledge",
    ]
    assert len(ask("audit", "versions")["versions"]) == 5


def test_its_earlier_baseline_can_be_put_back(old_store, cli, tmp_path):
    file, source = tmp_path / "earlier.json", ("--db", old_store)
    assert cli("baseline", "export", file, "--id", 1, *source)[0] == 0
    assert cli("baseline", "import", file, "--by", "bo", *source)[0] == 0
    ended = json.loads(cli("audit", "explain", OPEN_SKEW, "--json", *source)[1])
    assert (ended["ending"], ended["accepted_by"], ended["requests"]) == ("accepted", "bo", 400)


@pytest.mark.slow
def test_a_monitor_keeps_its_page_ends_it_on_rollback_and_pages_from_its_baseline(old_store):
    def states(monitor):
        return [(f["state"], f["ending"]) for f in monitor.findings(deployment="chat")]

    with running_monitor(str(old_store), drift=SETTINGS) as monitor:
        monitor.feed(traffic(300, target="v3", loss=0.25))
        assert states(monitor) == [("resolved", None), ("open", None)]
        for path in (*(f"/findings/{id}" for id in (OLD_SKEW, OPEN_SKEW, OPEN_DEATH)), "/"):
            assert monitor.http.get(path).status_code == 200
        monitor.feed(traffic(1000, seed=5))
        assert states(monitor) == [("resolved", None), ("resolved", "rolled_back")]
    with running_monitor(str(old_store), drift=SETTINGS) as monitor:
        monitor.feed(traffic(400, target="v4", loss=0.25))
        opened = [(f["deployment"], f["verdict"]) for f in monitor.findings(state="open")]
        assert opened == [("counted", "dead_draft"), ("chat", "version_skew")]
        assert monitor.metric("detector_errors_total") == 0


def copy_of(old_store, url):
    """The same rows under the same schema, in a database of either kind."""
    engine = sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    with engine.begin() as db, closing(sqlite3.connect(old_store)) as old:
        settings = config.Config(attributes={"connection": db})
        settings.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(settings, "0001")
        old.row_factory = sqlite3.Row
        for name in schema.metadata.tables.keys() & sa.inspect(db).get_table_names():
            if rows := [dict(row) for row in old.execute(f"SELECT * FROM {name}")]:
                db.execute(schema.metadata.tables[name].insert(), rows)
    engine.dispose()
    return url


@pytest.mark.slow
def test_a_monitor_migrates_it_and_then_keeps_the_conditions_of_replicas(old_store, db_url, cli):
    url = copy_of(old_store, db_url)
    before = cli("audit", "versions", "--json", "--db", url)
    assert len(json.loads(before[1])["versions"]) == 5
    assert "start a monitor to migrate it" in cli("audit", "status", "--db", url)[2]
    with running_monitor(url, drift=SETTINGS) as monitor:
        assert [monitor.status(name)["label"] for name in ("counted", "chat", "rag")] == [
            "Dead draft",
            "Version skew",
            "Not watched",
        ]
        assert monitor.metric("alpha_observed") is None
        monitor.report("pod-0", deployment="rag", stalled_s=90)
        wait_until(lambda: monitor.status("rag")["label"] == "Engine stalled", "the status")
        assert "rag Engine stalled" in text_of(monitor, "/?deployment=rag&range=90d")
    assert cli("audit", "versions", "--json", "--db", url) == before


def test_an_open_finding_is_not_said_to_recover_because_of_the_upgrade(upgraded):
    assert upgraded.serve(INHERITED_RECORDS - 1, "pod-0", "pod-1", target="v3") == []
    (ended,) = upgraded.serve(500, "pod-0", "pod-1", target="v3")
    assert (ended.id, ended.state, ended.ending) == (OPEN_SKEW, "resolved", None)
    assert "An earlier release opened it" in ended.summary


def test_a_new_signal_takes_an_open_finding_up_and_leaves_its_evidence(upgraded):
    # Even under another name for the version, which a new release may spell out more fully.
    again = said("fell", "pod-0", "pod-1", identity_changes=NEW_TARGET, **loss(0.3, 40))
    upgraded.say(requests=[again], on="pod-0", target="v2")
    assert (upgraded.finding.id, upgraded.finding.requests) == (OPEN_SKEW, 400)
    assert upgraded.say(on="pod-0", target="v2")[0].ending == "recovered"


def test_an_open_finding_whose_replicas_never_come_back_is_gone(upgraded):
    upgraded.serve(400, "pod-7", target="v3")
    assert upgraded.finding.ending == "gone"
