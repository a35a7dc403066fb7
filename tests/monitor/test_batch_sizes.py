"""Long records cost no more memory than short ones, and a post is judged in order of time."""

import tracemalloc
import zlib
from random import Random

import pytest
import sqlalchemy as sa

from specwatch.monitor.offline import store_replay
from specwatch.monitor.store import records as raw
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import lock_deployment
from specwatch.monitor.store.rollups import Rollup
from specwatch.monitor.store.schema import batches, positions
from specwatch.record import Record, RecordWithPrompt
from specwatch.settings.model import Settings
from tests.support.monitor import BASELINE_REQUESTS, running_monitor, traffic

pytestmark = pytest.mark.slow
MIB = 2**20
STEPS = Random(0).choices(range(4), k=30_000)


def long_records(count):
    for number in range(count):
        yield Record(ts=number, model="m", k=3, id=str(number), accepted=STEPS)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_replay_commits_long_records_before_it_has_read_them_all(sqlite_url):
    def records():
        yield from long_records(150)
        with Store.open(sqlite_url) as store, store.reading() as db:
            committed.append(db.scalar(sa.select(sa.func.sum(batches.c.records))))

    committed = []
    store_replay(Settings(db=sqlite_url), records())
    assert committed[0]


def test_long_records_are_stored_and_read_back_a_few_at_a_time(db_url):
    entries = [raw.EntryMaker().entry(record, record.ts) for record in long_records(300)]
    with Store.open(db_url, create=True) as store, store.writing() as db:
        deployment = lock_deployment(db, "m", 0, 10)
        raw.append(db, deployment, [entries], 0)
        lines = []
        while read := raw.read_batches(db, deployment.id, len(lines)):
            assert sum(len(batch.deflated) for batch in read) < 2 * MIB
            assert max(len(b"".join(batch.pieces())) for batch in read) < 2 * MIB
            lines += [line for batch in read for line in b"".join(batch.pieces()).splitlines()]
    assert lines == [entry.line for entry in entries]


def test_a_huge_batch_in_the_store_is_unpacked_piece_by_piece():
    lines = b"".join(raw.EntryMaker().entry(record, 0).line + b"\n" for record in long_records(150))
    batch, ids = raw.StoredBatch(0, 150, zlib.compress(lines, 1)), []

    def read():
        ids.extend(record.id for run in raw.decode_batches([batch]) for record in run)

    assert peak_bytes(read) < 4 * MIB  # all of them would take 36
    assert ids == [str(number) for number in range(150)]


def test_a_rollup_keeps_counts_and_not_steps(sqlite_url):
    with Store.open(sqlite_url, create=True) as store, store.writing() as db:
        rollup = Rollup(db, lock_deployment(db, "m", 0, 10).id, 10)

        def count():
            for record in long_records(200):
                rollup.count([record], [None])

        assert peak_bytes(count) < 8 * MIB  # all at once would take 60
        rollup.flush(db)
        query = sa.select(positions.c.drafted, positions.c.accepted).filter_by(width_s=3600)
        counted = [tuple(row) for row in db.execute(query.order_by(positions.c.position))]
    assert counted == [(200 * len(STEPS), 200 * sum(n > p for n in STEPS)) for p in range(3)]


def test_token_ids_that_were_not_reduced_never_reach_the_store(cli, sqlite_url):
    record = RecordWithPrompt(ts=1, model="m", k=3, accepted=[1], prompt_token_ids=[31_337])
    store_replay(Settings(db=sqlite_url), [record])
    (line,) = cli("audit", "records", "--db", sqlite_url)[1].splitlines()
    assert "token_ids" not in line


@pytest.mark.parametrize(
    "arrange",
    [lambda records: records[::-1], lambda records: Random(0).sample(records, len(records))],
    ids=["newest first", "shuffled"],
)
def test_a_body_in_any_order_gives_the_same_page(sqlite_url, arrange):
    healthy = traffic(BASELINE_REQUESTS + 100, start=1_790_000_000)
    skewed = traffic(500, start=1_790_000_005, target="v2", loss=0.3)
    with running_monitor(sqlite_url) as monitor:
        monitor.feed(arrange(healthy + skewed))
        assert [(f["verdict"], f["severity"]) for f in monitor.findings()] == [
            ("version_skew", "page")
        ]
