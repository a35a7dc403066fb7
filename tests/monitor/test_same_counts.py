"""The monitor's sums under adaptive verification, and under methods that name their settings."""

import sqlalchemy as sa

from specwatch.monitor.fallback.evidence import BLOCK_REQUESTS, BLOCK_STEPS, AcceptanceTracker
from specwatch.monitor.store import schema
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import lock_deployment
from specwatch.monitor.store.rollups import MINUTE, Rollup
from specwatch.record import Record
from tests.support.monitor import service_counts

NGRAM = "ngram~prompt_lookup_max=4"


def test_stored_positions_count_verified_tokens(tmp_path):
    record = Record(ts=60, model="m", k=3, accepted=[2, 0, 1], verified=[2, 0, 2])
    with Store.open(f"sqlite:///{tmp_path}/db", create=True) as store, store.writing() as db:
        rollup = Rollup(db, lock_deployment(db, "m", 60, limit=1).id, max_replicas=1)
        rollup.count([record], [None])
        rollup.flush(db)
        query = sa.select(*schema.positions.c["drafted", "accepted"]).filter_by(width_s=MINUTE)
        assert db.execute(query.order_by("position")).all() == [(2, 2), (2, 1)]


def test_payoff_knows_a_method_by_the_name_that_a_fallback_gives_it():
    times = {"first_token_s": 1.0, "duration_s": 2.0, "batch": 1, "output_tokens": 3}
    record = Record(ts=0, model="m", method=NGRAM, k=3, accepted=[1], **times)
    assert list(service_counts([record]).timings) == ["ngram"]


def test_traffic_of_the_fallback_method_says_nothing_of_the_draft():
    pod = AcceptanceTracker()
    for _ in range(BLOCK_REQUESTS):
        pod.add(Record(ts=1, model="m", method=NGRAM, k=3, accepted=[1] * BLOCK_STEPS), bool)
    assert len(pod.evidence.since(0, other_than="eagle3").blocks) == 1
    assert not pod.evidence.since(0, other_than="ngram").blocks
