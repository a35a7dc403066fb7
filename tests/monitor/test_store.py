import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from specwatch.errors import BadInput
from specwatch.monitor import detector_job
from specwatch.monitor.audit.messages import AcceptanceQuestion
from specwatch.monitor.audit.over_time import over_time
from specwatch.monitor.detector_job import DetectorJob, Superseded
from specwatch.monitor.store import ownership, records, schema
from specwatch.monitor.store.database import READER_ROLE, Store
from specwatch.monitor.store.deployments import list_deployments, lock_deployment
from specwatch.monitor.store.retention import prune
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from specwatch.settings.store import StoreSettings
from tests.support.monitor import traffic

DAY_S = 86_400
SETTINGS = Settings(drift=DriftSettings(baseline_requests=400))


@pytest.fixture
def store(db_url):
    with Store.open(db_url, create=True) as opened:
        yield opened


def append(store, rows, name="chat"):
    maker = records.EntryMaker()
    entries = [maker.entry(Record(**row), row["ts"]) for row in rows]
    with store.writing() as db:
        deployment = lock_deployment(db, name, time.time(), limit=100)
        return len(records.append(db, deployment, [entries], time.time())[0])


def caught_up(store):
    """A job that has judged all records, and saved nothing yet."""
    with store.reading() as db:
        job = DetectorJob(db, list_deployments(db)[0], SETTINGS)
        job.restore(db)
        while batches := records.read_batches(db, job.deployment.id, job.seen):
            for run in records.decode_batches(batches):
                job.feed(run)
    return job


def save(store, job, **how):
    with store.writing() as db:
        job.checkpoint(db, **how)


def count(store, table, **where):
    with store.reading() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table).filter_by(**where))


def periods(store, **question):
    with store.reading() as db:
        return over_time(db, AcceptanceQuestion(by="total", **question)).acceptance


def test_the_migrations_make_exactly_the_models(store):
    with store.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": schema.REVISION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION
        inspector = sa.inspect(db)
        assert set(inspector.get_view_names()) == set(schema.VIEWS)
        for table in schema.metadata.tables.values():  # Alembic does not compare these
            stored = inspector.get_pk_constraint(table.name)["constrained_columns"]
            assert stored == [column.name for column in table.primary_key]


def test_monitors_that_start_together_migrate_once(db_url):
    def key(_):
        with Store.open(db_url, create=True) as store:
            return store.hash_key()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(key, range(4)))) == 1


def test_a_store_of_a_newer_release_is_left_alone(store, db_url):
    with store.writing() as db:
        db.exec_driver_sql(f"UPDATE {schema.REVISION_TABLE} SET version_num = '9999'")
    with pytest.raises(BadInput, match="newer release"):
        Store.open(db_url, create=True)


@pytest.mark.servers
def test_the_reader_role_sees_the_views_and_nothing_else(postgres):
    postgres.execute(f"CREATE ROLE {READER_ROLE} LOGIN")
    url = postgres.new_database()
    Store.open(url, create=True).close()
    reader = postgres.url(url.rpartition("/")[2], READER_ROLE)
    for view in schema.VIEWS:
        assert postgres.execute(f"SELECT * FROM {view}", reader) == []
    for sql in ("SELECT * FROM fleet", "SELECT * FROM batches", "DELETE FROM findings"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            postgres.execute(sql, reader)


def test_the_same_records_sent_to_several_monitors_at_once_are_stored_once(db_url, store):
    rows, together = traffic(500), threading.Barrier(4)

    def send(_):
        with Store.open(db_url) as own:
            together.wait()
            return sum(append(own, rows[n : n + 50]) for n in range(0, 500, 50))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(send, range(4))) == 500
    assert caught_up(store).seen == 500


def test_of_two_that_believe_they_own_a_detector_only_one_can_save(store):
    append(store, traffic(100))
    first, second = caught_up(store), caught_up(store)
    save(store, first)
    with pytest.raises(Superseded):
        save(store, second)
    assert sum(period.requests for period in periods(store)) == 100


@pytest.mark.slow
def test_a_watch_that_is_loaded_anew_after_every_checkpoint_ends_like_one_that_ran_on(store):
    rows = traffic(700, start=1e9) + traffic(300, start=1e9 + 7, target="v2", loss=0.25)
    steady = detector_job.Detector("chat", SETTINGS.drift)
    for first in range(0, 1000, 100):
        append(store, rows[first : first + 100])
        save(store, caught_up(store), snapshot=first == 200)
    for row in rows:
        steady.update(Record(**row))
    restored = caught_up(store).detector
    assert (restored.status(), restored.open_findings()) == (
        steady.status(),
        steady.open_findings(),
    )
    assert len(steady.open_findings()) == count(store, schema.findings) == 1
    assert sum(period.requests for period in periods(store)) == 1000


def test_deployments_are_shared_out_and_taken_over_when_a_monitor_goes(store):
    def renew(monitor):
        with store.writing() as db:
            return ownership.renew(db, monitor, time.time())

    for name in "abcd":
        append(store, traffic(1), name)
    everything = renew("old")
    assert (len(everything), renew("new")) == (4, set())
    kept, taken = renew("old"), renew("new")
    assert (len(kept), kept | taken) == (2, everything)

    with store.writing() as db:
        ownership.resign(db, "old")
    assert renew("new") == everything
    with store.writing() as db:  # it was killed, and its lease has run out
        db.execute(schema.monitors.update().values(seen_at=time.time() - ownership.LEASE_S - 1))
    assert renew("third") == everything


def test_retention_bounds_everything_but_findings(store):
    now, settings = time.time(), StoreSettings(minutes_days=2, hours_days=5, history_days=10)
    start = (now // DAY_S - 19) * DAY_S + 1000
    append(store, traffic(60, start=start, target="v0", accepted=[0] * 40))
    append(store, traffic(19, start=start + DAY_S, rate=1 / DAY_S, target="v1"))
    save(store, caught_up(store), snapshot=True)

    prune(store, settings, now)
    kept = [count(store, schema.acceptance, facet="workload", width_s=w) for w in (60, 3600, DAY_S)]
    assert kept == [3, 6, 11]
    assert [count(store, table) for table in (schema.service, schema.versions)] == [20, 1]
    assert sum(period.requests for period in periods(store)) == 11
    assert sum(period.requests for period in periods(store, since=str(start + 12 * DAY_S))) == 8

    prune(store, settings, now + 30 * DAY_S)
    for table in ("acceptance", "positions", "service", "versions", "batches", "receipts"):
        assert count(store, schema.metadata.tables[table]) == 0
    assert count(store, schema.findings) == 1


@pytest.mark.slow
def test_raw_records_expire_by_number_but_never_before_a_snapshot_holds_them(store):
    rows, settings = traffic(500), StoreSettings(max_records=200)
    for first in range(0, 500, 100):
        append(store, rows[first : first + 100])
    save(store, caught_up(store))
    prune(store, settings, time.time())
    assert count(store, schema.batches) == 5

    save(store, caught_up(store), snapshot=True)
    prune(store, settings, time.time())
    assert count(store, schema.batches) == 2
    assert append(store, rows) == 0  # their receipts are still there


def test_a_deployment_that_never_had_a_record_is_forgotten(store):
    append(store, [], "passing")
    append(store, traffic(1))
    prune(store, StoreSettings(), time.time() + 2 * DAY_S)
    assert (count(store, schema.deployments), count(store, schema.detectors)) == (1, 1)


def test_the_rollups_of_old_traffic_do_not_expire_as_they_arrive(store):
    append(store, traffic(10, start=1e9))
    save(store, caught_up(store))
    prune(store, StoreSettings(), time.time())
    assert [(period.step_s, period.requests) for period in periods(store)] == [(60, 10)]
