"""Pad the store with copies of its own rollups, and time the audit's queries through the API.

A usual history is taken to be 30 days, with 7 by the minute. This is ten times both, with a new
version every day and three findings a day.
"""

import time
import urllib.request
from collections.abc import Iterator

import sqlalchemy as sa

from benchmarks.monitor.ingest import DEPLOYMENT
from benchmarks.postgres import Postgres
from specwatch.finding import Estimate, Finding, TimelinePoint
from specwatch.monitor.store import schema
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.findings import save_findings
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE

DAYS, MINUTES_DAYS = 300, 70
HEADER = ("query", "first ms", "best of 3 ms", "KB")
QUERIES = (
    "api/v1/findings",
    "api/v1/findings?since=7d",
    "api/v1/findings/finding-450",
    "api/v1/versions",
    "api/v1/versions?since=14d",
    "api/v1/compare?a=target-7&b=target-8",
    "api/v1/compare?a=head-even&b=head-odd",
    "api/v1/compare?a=head-even&b=head-odd&since=14d",
    "api/v1/acceptance",
    "api/v1/acceptance?since=24h&step=1m",
    "api/v1/acceptance?by=workload-position&since=30d",
    "api/v1/acceptance?by=replica&since=24h",
    "api/v1/acceptance?by=replica",
    "api/v1/baselines",
    "?range=90d",
)


def lengthen(postgres: Postgres, db_url: str) -> None:
    now = int(time.time())
    for table in (schema.acceptance, schema.positions, schema.service):
        for width_s, days in ((MINUTE, MINUTES_DAYS), (HOUR, DAYS), (DAY, DAYS)):
            version = f"2 + {now // DAY} - earlier / {DAY}"
            postgres.execute(copy_back(table, width_s, now - days * DAY, version), db_url)
    postgres.execute(
        f"""INSERT INTO versions (deployment_id, number, target, draft, first_seen_at,
            last_seen_at, last_record)
        SELECT 1, 2 + n, 'target-' || n, (ARRAY['head-even', 'head-odd'])[1 + n % 2],
            ({now // DAY} - n) * {DAY}, ({now // DAY} - n + 1) * {DAY} - 1, 0
        FROM generate_series(0, {DAYS}) n""",
        db_url,
    )
    with Store.open(db_url) as store, store.writing() as db:
        save_findings(db, 1, [finding(n, now - n * DAY / 3) for n in range(1, 3 * DAYS)])
    postgres.execute("VACUUM ANALYZE", db_url)  # as autovacuum would have, over those months


def copy_back(table: sa.Table, width_s: int, since: int, version: str = "version") -> str:
    """Repeat the first period's rows in every earlier one."""
    changed = {"ts": "earlier", "version": version}
    columns = [f'"{column.name}"' for column in table.c]
    values = [changed.get(column.name, f'"{column.name}"') for column in table.c]
    first = f"(SELECT min(ts) FROM {table.name} WHERE width_s = {width_s})"
    return f"""WITH RECURSIVE periods(earlier) AS (SELECT CAST({since - since % DAY} AS BIGINT)
            UNION ALL SELECT earlier + {width_s} FROM periods WHERE earlier + {width_s} < {first})
        INSERT INTO {table.name} ({", ".join(columns)}) SELECT {", ".join(values)}
        FROM periods, {table.name} WHERE width_s = {width_s} AND ts = {first} ORDER BY earlier"""


def finding(number: int, ts: float) -> Finding:
    point = TimelinePoint(ts=ts, requests=100, expected_alpha=0.7, observed_alpha=0.5)
    return Finding(
        id=f"finding-{number}",
        deployment=DEPLOYMENT,
        replicas=tuple(f"pod-{n}" for n in range(200)),
        verdict="version_skew",
        severity="page",
        state="resolved",
        change_at=ts,
        opened_at=ts,
        resolved_at=ts + HOUR,
        expected_alpha=0.7,
        length_change_ratio=Estimate(-0.25, -0.3, -0.2),
        tokens_lost_per_s=1000,
        timeline=(point,) * 50,
    )


def time_queries(url: str) -> Iterator[tuple[str, ...]]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for query in QUERIES:
        times_ms = []
        for _ in range(3):
            began = time.monotonic()
            with opener.open(f"{url}/{query}") as response:
                size = len(response.read())
            times_ms.append((time.monotonic() - began) * 1000)
        yield f"/{query}", *(f"{each:,.0f}" for each in (times_ms[0], min(times_ms), size / 1000))


def sizes(postgres: Postgres, db_url: str) -> Iterator[tuple[str, ...]]:
    """With indexes. Batches and receipts are counted in records."""
    counts = {"batches": "sum(records)", "receipts": "sum(length(digests)) / 8"}
    for table in ("batches", "receipts", "acceptance", "positions", "service", "traffic"):
        figures = f"pg_total_relation_size('{table}'), {counts.get(table, 'count(*)')}"
        ((size, rows),) = postgres.execute(f"SELECT {figures} FROM {table}", db_url)
        yield table, f"{rows:,}", f"{size / 1e6:,.0f}", f"{size / rows:,.0f}"
