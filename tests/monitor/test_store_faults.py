"""Whatever befalls its store, a monitor says so, and acknowledges only what will last."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa

from specwatch.admin.server import new_registry
from specwatch.ingest import RECORDS_PATH
from specwatch.monitor import admin_port
from specwatch.monitor.server import serve_monitor
from specwatch.monitor.store import database, schema
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.store.records import decode_batches, read_batches
from specwatch.network import Address, bound_address, listen_on
from specwatch.settings.model import Settings
from tests.support.monitor import Client, lines, running_monitor, traffic
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow
WAIT_S = 30


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for name in ("_RETRY_WRITE_AFTER_S", "_CHECK_EVERY_S", "_SETTLE_S"):
        monkeypatch.setattr(database, name, 0.05)
    monkeypatch.setattr(database, "_CHECK_SHARE", 1)
    monkeypatch.setattr(admin_port, "RETRY_S", 0.05)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "specwatch.db"


@contextlib.contextmanager
def started(path):
    """A monitor that need not become ready."""
    stop = asyncio.Event()
    with (
        listen_on(Address("127.0.0.1", 0), "test") as listener,
        contextlib.closing(asyncio.new_event_loop()) as loop,
        ThreadPoolExecutor(1) as thread,
    ):
        client = Client(bound_address(listener).url)
        client.http.timeout = WAIT_S
        serving = serve_monitor(Settings(db=str(path)), new_registry("monitor"), listener, stop)
        ended = thread.submit(loop.run_until_complete, serving)
        try:
            yield client
        finally:
            client.http.close()
            loop.call_soon_threadsafe(stop.set)
            ended.result()


def offer(monitor, records):
    return monitor.http.post(RECORDS_PATH, content=lines(records)).status_code


def becomes(monitor, up):
    wait_until(lambda: monitor.metric("store_up") == up, f"store_up to be {up}", WAIT_S)


def wait_for_a_look():
    """A running monitor tends its store, and one that could not start opens it again."""
    with (
        mock.patch.object(
            Store, "check_and_recover", autospec=True, side_effect=Store.check_and_recover
        ) as tended,
        mock.patch.object(Store, "open", wraps=Store.open) as opened,
    ):
        wait_until(lambda: tended.call_count + opened.call_count > 1, "a whole look at the store")


def stays_down(monitor):
    becomes(monitor, 0)
    for _ in range(2):
        assert offer(monitor, traffic(1)) == 503
        wait_for_a_look()
        assert (monitor.metric("store_up"), monitor.http.get("/readyz").status_code) == (0, 503)


def ids(records):
    return [record["id"] for record in records]


def stored_in(path):
    with Store.open(str(path)) as store, store.reading() as db:
        assert db.scalar(sa.text("PRAGMA integrity_check")) == "ok"
        return [record.id for run in decode_batches(read_batches(db, 1, 0)) for record in run]


def filled(path, count=50):
    records = traffic(count)
    with running_monitor(str(path)) as monitor:
        monitor.feed(records)
    return records


def zero_page(path, name):
    with contextlib.closing(sqlite3.connect(path)) as db:
        ((page,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


@pytest.mark.parametrize("name", ["acceptance", "baselines", "deployments"])
def test_a_damaged_page_keeps_the_store_down_and_is_left_as_it_is(path, name):
    filled(path)
    zero_page(path, name)
    before = path.read_bytes()
    with started(path) as monitor:
        stays_down(monitor)
        assert "damaged" in monitor.http.get("/readyz").text
    assert path.read_bytes() == before


def test_a_backup_that_is_moved_over_a_damaged_store_is_taken_up(path, tmp_path):
    records = filled(path)
    shutil.copy(path, tmp_path / "backup")
    zero_page(path, "baselines")
    with started(path) as monitor:
        becomes(monitor, 0)
        (tmp_path / "backup").replace(path)
        becomes(monitor, 1)
        monitor.feed(later := traffic(5))
    assert stored_in(path) == ids(records + later)


@pytest.mark.parametrize(
    "remove",
    [
        pytest.param(lambda path: shutil.rmtree(path.parent), id="the folder"),
        pytest.param(lambda path: path.unlink(), id="the file"),
        pytest.param(lambda path: Path(f"{path}-wal").unlink(), id="the log"),
        pytest.param(lambda path: Path(f"{path}-shm").unlink(), id="the log's index"),
    ],
)
def test_a_deleted_store_takes_nothing_until_it_is_written_back_whole(path, remove):
    with running_monitor(str(path)) as monitor:
        key = monitor.feed(records := traffic(50))["hash_key"]
        remove(path)
        assert offer(monitor, later := traffic(5)) == 503
        becomes(monitor, 1)
        assert monitor.feed(later)["hash_key"] == key
        assert stored_in(path) == ids(records + later)
        assert path.stat().st_mode & 0o077 == 0


def test_when_a_store_is_replaced_neither_of_the_two_is_harmed(path, tmp_path):
    theirs = filled(tmp_path / "other.db", 20)
    with Store.open(str(tmp_path / "other.db")) as other:
        key = other.hash_key()
    with running_monitor(str(path)) as monitor:
        monitor.feed(ours := traffic(50))
        (tmp_path / "other.db").replace(path)
        assert offer(monitor, later := traffic(5)) == 503
        becomes(monitor, 1)
        assert monitor.feed(later)["hash_key"] == key
    assert stored_in(path) == ids(theirs + later)
    (kept,) = path.parent.glob("specwatch.db.replaced-*")
    assert stored_in(kept) == ids(ours)


@pytest.mark.parametrize(("suffix", "size"), [("", 0), ("", 8192), ("-wal", 0)])
def test_a_store_that_is_cut_short_takes_nothing(path, suffix, size):
    filled(path)
    with running_monitor(str(path)) as monitor:
        monitor.feed(traffic(5))
        os.truncate(f"{path}{suffix}", size)
        assert offer(monitor, traffic(5)) == 503
        stays_down(monitor)


def test_a_check_that_is_under_way_when_the_file_is_emptied_leaves_the_log(path, monkeypatch):
    monkeypatch.setattr(database, "check_tables", lambda *_: os.truncate(path, 0))
    with Store.open(str(path), create=True) as store:
        with pytest.raises(StoreUnavailable, match="cut short"):
            store.check_and_recover()
        assert Path(f"{path}-wal").stat().st_size


def test_a_vacuum_is_no_damage(path):
    with running_monitor(str(path)) as monitor:
        monitor.feed(records := traffic(50))
        with contextlib.closing(sqlite3.connect(path, timeout=WAIT_S)) as db:
            db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        later = traffic(5)
        wait_until(lambda: offer(monitor, later) == 200, "the store to be checked", WAIT_S)
    assert stored_in(path) == ids(records + later)


def test_a_table_that_only_the_audit_reads_is_missed_until_it_is_back(db_url):
    with running_monitor(db_url) as monitor, Store.open(db_url) as other:
        monitor.feed(traffic(5))
        with other.writing() as db:
            db.exec_driver_sql("DROP TABLE baselines")
        stays_down(monitor)
        with other.writing() as db:
            schema.baselines.create(db)
        becomes(monitor, 1)
        monitor.feed(traffic(5))


@pytest.mark.servers
def test_a_postgresql_that_is_emptied_waits_for_its_tables_and_then_starts_from_them(postgres):
    url = postgres.new_database()
    with running_monitor(url) as monitor:
        monitor.feed(traffic(50))
        postgres.execute("ALTER SCHEMA public RENAME TO before; CREATE SCHEMA public", url)
        stays_down(monitor)  # and makes none, for a restore may be under way
        with Store.open(url, create=True) as other:
            key = other.hash_key()
        becomes(monitor, 1)
        assert monitor.feed(traffic(5))["hash_key"] == key


@pytest.mark.servers
def test_damage_that_postgresql_reports_lasts_until_the_same_statement_works(postgres):
    url = postgres.new_database()
    with running_monitor(url) as monitor:
        postgres.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN RAISE data_corrupted; END';"
            "CREATE TRIGGER fail BEFORE INSERT ON receipts EXECUTE FUNCTION fail()",
            url,
        )
        assert offer(monitor, records := traffic(5)) == 503
        stays_down(monitor)
        postgres.execute("DROP TRIGGER fail ON receipts", url)
        becomes(monitor, 1)
        assert monitor.feed(records)["accepted"] == 5
        stored = monitor.http.get(RECORDS_PATH).iter_lines()
        assert ids(map(json.loads, stored)) == ids(records)


@pytest.mark.servers
def test_a_commit_waits_for_the_disk_even_where_postgresql_would_not(postgres):
    url = postgres.new_database()
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with Store.open(url, create=True) as store, store.writing() as db:
        assert db.scalar(sa.text("SHOW synchronous_commit")) == "on"


def test_small_writes_that_fit_do_not_hide_a_full_disk(path, monkeypatch):
    monkeypatch.setattr(database, "_RETRY_WRITE_AFTER_S", 0)
    most_pages = 100

    def limit(db):
        db.exec_driver_sql(f"PRAGMA max_page_count = {most_pages}").close()

    def write(name, size):
        with store.writing() as db:
            db.execute(schema.fleet.insert(), {"name": name, "value": "x" * size})

    with Store.open(str(path), create=True) as store:
        sa.event.listen(store._engine, "engine_connect", lambda db: limit(db) or db.commit())
        with pytest.raises(StoreUnavailable, match="full"):
            write("large", 2**19)
        write("small", 1)
        assert "full" in store.trouble()
        with pytest.raises(StoreUnavailable, match="full"):
            store.check_and_recover()
        assert "full" in store.trouble()
        most_pages = 10_000
        store.check_and_recover()
        assert store.trouble() is None
