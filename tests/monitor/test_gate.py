"""The gate between versions, and `audit compare` on traffic without labels."""

import json
import time

import msgspec
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from benchmarks.drift.public import PublicStream, with_share
from benchmarks.probe_rounds import Rounds
from specwatch.cli.gate import versions as gate_versions
from specwatch.monitor.audit import sides
from specwatch.monitor.offline import store_replay
from specwatch.monitor.store.database import Store
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from tests.support.monitor import running_monitor, traffic

pytestmark = pytest.mark.slow
NO_BASELINE = DriftSettings(baseline_requests=100_000)
HEALTHY = {"repetition": 0.1, "outcome": "ok"}


def store(db_url, records):
    store_replay(Settings(db=db_url, drift=NO_BASELINE), iter(records))


def plain(records):
    return [msgspec.to_builtins(record) for record in records]


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    """From the tap. Two harmless heads arrive with other topics, and a stale one with none."""
    url = f"sqlite:///{tmp_path_factory.mktemp('gate') / 'specwatch.db'}"
    stream = PublicStream("tokens", replicas=4)
    records = [
        *stream.traffic(1000, draft="old"),
        *stream.traffic(1000, draft="equal"),
        *stream.traffic(400, arm="stale", draft="stale"),
        *stream.traffic(400, with_share(0.6, "foreign"), draft="abroad"),
        *stream.traffic(400, with_share(0.6, "arena"), draft="harder"),
    ]
    store(url, records)
    return url


@pytest.fixture
def gate(cli):
    def run(stable, canary, *flags):
        status, out, err = cli("gate", "--stable", stable, "--canary", canary, "--json", *flags)
        return status, json.loads(out) if out else err

    return run


def test_versions_are_judged_alike_from_the_store_and_through_a_monitor(gate, unlabelled):
    with running_monitor(unlabelled, drift=NO_BASELINE) as monitor:
        status, said = gate("old", "stale", "--db", unlabelled)
        assert (status, said) == gate("old", "stale", "--monitor", monitor.url)
        assert (status, len(said["canary"]["replicas"])) == (1, 4)
        assert monitor.get("gate", stable="1", canary="equal")["verdict"] == "pass"
        query = {"stable": "1", "canary": "stale", "max_loss": "nan"}
        assert monitor.http.get("/api/v1/gate", params=query).status_code == 400


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("old", "nothing"), "no version 'nothing'"),
        (("old", "1"), "both mean version 1"),
        (("old", "equal", "--prompts", "file"), "--prompts"),
    ],
)
def test_a_wrong_name_or_flag_is_bad_input(gate, unlabelled, words, complaint):
    status, err = gate(*words, "--db", unlabelled)
    assert status == 2 and complaint in err


@pytest.mark.parametrize(
    ("version", "verdict"),
    [("abroad", "no_clear_difference"), ("harder", "no_clear_difference"), ("stale", "worse")],
)
def test_compare_does_not_take_a_change_of_topic_for_one_of_version(
    cli, unlabelled, version, verdict
):
    _, out, _ = cli("audit", "compare", "old", version, "--db", unlabelled, "--json")
    assert json.loads(out)["verdict"] == verdict


def test_the_newest_records_of_an_early_version_are_found_in_a_large_store(
    gate, unlabelled, monkeypatch
):
    monkeypatch.setattr(sides, "MOST_READ", 2000)
    monkeypatch.setattr(sides, "MOST_REQUESTS", 300)
    _, said = gate("old", "stale", "--db", unlabelled)
    assert (said["stable"]["requests"], said["canary"]["requests"]) == (300, 300)


def test_without_labels_and_raw_records_neither_can_tell(cli, gate, sqlite_url):
    stream = PublicStream("text")
    store(sqlite_url, [*stream.traffic(150), *stream.traffic(150, {"foreign": 1}, draft="new")])
    with Store.open(sqlite_url) as opened, opened.writing() as db:
        db.execute(sa.text("DELETE FROM batches"))
    assert cli("audit", "compare", "head", "new", "--db", sqlite_url)[0] == 3
    status, said = gate("head", "new", "--db", sqlite_url)
    assert status == 3 and "raw records" in said["reason"]


def test_a_replica_of_the_canary_that_drafts_nothing_is_named(gate, sqlite_url):
    silent = {"replica": "pod-9", "draft": None, "method": None, "accepted": None}
    records = traffic(600, **HEALTHY) + traffic(600, target="v2", **HEALTHY)
    records += traffic(30, target="v2", **HEALTHY, **silent)
    store(sqlite_url, (Record(**record) for record in records))
    status, said = gate("v1", "v2", "--db", sqlite_url)
    assert (status, said["bad_replicas"]) == (3, ["pod-9"])


def test_it_orders_probes_while_it_cannot_tell_and_names_the_replica_that_they_fail(
    gate, sqlite_url, monkeypatch
):
    rounds, new = Rounds(), {"engine_version": "new"}
    names = ("old-0", "new-0", "new-1", "new-2")

    def answer_orders(_seconds):
        for name in names:
            assert monitor.post([], deployment="chat", replica=name)["orders"]
            named = {"draft": "head-v1"} | (new if "new" in name else {"engine_version": "old"})
            draft = "head-refitted" if name == "new-1" else "head-v1"
            monitor.post(plain(rounds.play(name, time.time(), named, draft=draft)))

    clock = type("Clock", (), {"sleep": answer_orders, "monotonic": time.monotonic})
    monkeypatch.setattr(gate_versions, "time", clock)
    with running_monitor(sqlite_url) as monitor:
        for name in names:
            monitor.feed(traffic(5, replica=name, engine_version=name[:3]))
            monitor.report(name)
        status, said = gate("old", "new", "--monitor", monitor.url)
    assert (status, said["bad_replicas"], said["canary"]["probes"]) == (1, ["new-1"], 192)
    assert said["checks"]["errors"]["verdict"] == "not_judged"


def test_one_dead_stable_replica_excuses_no_canary(gate, sqlite_url):
    rounds, now, old = Rounds(), time.time(), {"draft": "head-v1"}
    records = [*rounds.play("pod-0", now), *rounds.play("pod-1", now + 1, old, draft="dead")]
    store(sqlite_url, records + rounds.play("new-0", now + 2, draft="head-refitted"))
    assert gate("head-v1", "head-refitted", "--db", sqlite_url)[0] == 1


def test_a_canary_without_traffic_is_judged_on_its_probes_unless_its_engine_is_down(gate, db_url):
    rounds, now = Rounds(), time.time()
    canary = [replace(record, draft="copy") for record in rounds.play("new-0", now, noise=0)]
    with running_monitor(db_url) as monitor:
        monitor.post(plain(rounds.play("pod-0", now, noise=0) + canary))
        monitor.feed(traffic(5))
        flags = ("head-v1", "copy", "--monitor", monitor.url, "--max-time", "0")
        assert gate(*flags)[0] == 0
        monitor.report("new-0", engine_up=False)
        status, said = gate(*flags)
    assert status == 3 and "new-0 is down" in said["reason"]
