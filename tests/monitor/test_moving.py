"""`specwatch store`: a backup, and a move to another database."""

import lzma
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from specwatch.monitor.store import schema
from specwatch.monitor.store.database import Store
from tests.support.monitor import running_monitor, traffic

pytestmark = pytest.mark.slow


@pytest.fixture
def released(tmp_path):
    """stores/make_deb0b85.py says what it holds."""
    path, packed = tmp_path / "old.db", Path(__file__).parent / "stores/deb0b85.db.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


@pytest.fixture
def source(released):
    Store.open(str(released), create=True).close()
    return released


def rows_of(url):
    with Store.open(str(url)) as store, store.reading() as db:
        return {
            table.name: sorted(map(tuple, db.execute(table.select())), key=repr)
            for table in schema.metadata.sorted_tables
        }


def test_every_row_moves_and_a_monitor_goes_on_from_them(source, db_url, cli):
    before = rows_of(source)
    status, out, err = cli("store", "move", source, "--db", db_url)
    assert (status, "3 finding(s)" in out) == (0, True), err
    assert rows_of(db_url) == before == rows_of(source)

    with running_monitor(db_url) as monitor:
        assert monitor.post([])["hash_key"] == dict(before["fleet"])["hash_key"]
        monitor.feed(traffic(10, model="new"))  # each table with a counter must go on counting
        assert cli("baseline", "reset", "--deployment", "rag", "--monitor", monitor.url)[0] == 0
        assert [f["deployment"] for f in monitor.findings(state="open")] == ["chat", "counted"]


def test_a_database_that_holds_data_is_left_alone(source, db_url, cli):
    with running_monitor(db_url) as monitor:
        monitor.feed(traffic(10, model="theirs"))
        assert "a monitor is running" in cli("store", "move", source, "--db", db_url)[2]
    before = rows_of(db_url)
    status, _, err = cli("store", "move", source, "--db", db_url)
    assert (status, "already holds the deployment 'theirs'" in err) == (2, True)
    assert rows_of(db_url) == before


def test_a_store_does_not_move_from_under_its_monitor(source, sqlite_url, cli):
    with running_monitor(str(source)) as monitor:
        monitor.feed(traffic(10))
        status, _, err = cli("store", "move", source, "--db", sqlite_url)
    assert (status, "stop it first" in err) == (2, True)
    assert cli("store", "move", source, "--db", sqlite_url)[0] == 0


@pytest.mark.servers
def test_a_move_that_fails_halfway_leaves_nothing_and_can_be_tried_again(source, postgres, cli):
    def rename_a_target(name):
        with closing(sqlite3.connect(source)) as db, db:
            db.execute("UPDATE versions SET target = ? WHERE number = 1", [name])

    url = postgres.new_database()
    rename_a_target("PostgreSQL takes no \0")
    assert cli("store", "move", source, "--db", url)[0] == 3
    assert rows_of(url)["deployments"] == []
    rename_a_target("v1")
    assert cli("store", "move", source, "--db", url)[0] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["move", "{source}"], "name the database to move into"),
        (["move", "{source}", "--db", "{source}"], "must name the database to move"),
        (["move", "postgresql://db/specwatch", "--db", "{source}"], "pg_dump"),
        (["move", "{source}.typo", "--db", "{source}"], "there is no store at"),
        (["backup", "{source}", "--db", "{source}"], "exists; name a new file"),
        (["backup", "{source}.d/backup.db", "--db", "{source}"], "No such file or directory"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(source, cli, words, message):
    before = rows_of(source)
    status, _, err = cli("store", *(word.format(source=source) for word in words))
    assert (status, message in err) == (2, True), err
    assert rows_of(source) == before


def test_a_backup_of_a_running_monitor_holds_what_it_has_confirmed(sqlite_url, tmp_path, cli):
    backup = tmp_path / "backup.db"
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(traffic(50))
        assert cli("store", "backup", backup, "--db", sqlite_url)[0] == 0
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    with running_monitor(str(backup)) as restored:
        assert restored.requests() == 50


def test_a_backup_leaves_a_store_of_an_earlier_release_as_that_release_reads_it(released, cli):
    backup = released.with_name("backup.db")
    assert cli("store", "backup", backup, "--db", released)[0] == 0
    for path in (released, backup):
        with closing(sqlite3.connect(path)) as db:
            assert db.execute(f"SELECT * FROM {schema.REVISION_TABLE}").fetchall() == [("0001",)]
