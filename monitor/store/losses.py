"""Records that collectors owed and never delivered.

For each run of a collector the store counts the records that it has. When the run has ended and
nothing of it waits, its account says how many it owed. The rest are lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.ingest import Statement
from specwatch.monitor.store.database import upsert
from specwatch.monitor.store.schema import runs

KEPT_DAYS = 90
"""After a run's last record or loss."""


class Losses(NamedTuple):
    records: int
    latest_at: float


def enter_statements(
    db: sa.Connection, deployment_id: int, posts: Sequence[tuple[Statement, int]], now: float
) -> dict[str, int]:
    """Each post comes with the number of its records that were stored. Return each run's losses."""
    posts = [(s, stored) for s, stored in posts if stored or s.lost or s.owed is not None]
    if not posts:
        return {}
    found = db.execute(sa.select(runs).where(runs.c.name.in_({s.run for s, _ in posts})))
    rows = {row.name: row._asdict() for row in found}
    new = {"deployment_id": deployment_id, "stored": 0, "lost": 0, "closed": False, "lost_at": None}
    changed = {}
    for statement, stored in posts:
        row = rows.setdefault(statement.run, {"name": statement.run, **new})
        total, lost = row["stored"] + stored, row["lost"]
        if not row["closed"]:
            lost = _lost(statement, total, lost)
        closed = row["closed"] or statement.owed is not None
        figures = {"stored": total, "lost": lost, "closed": closed}
        if any(row[name] != value for name, value in figures.items()):
            lost_at = now if lost > row["lost"] else row["lost_at"]
            row |= figures | {"lost_at": lost_at, "changed_at": now}
            changed[statement.run] = row
    upsert(db, runs, list(changed.values()))
    return {name: row["lost"] for name, row in rows.items()}


def _lost(statement: Statement, stored: int, lost_before: int) -> int:
    if statement.owed is None:
        return max(lost_before, statement.lost)
    return max(0, statement.owed - max(stored, statement.delivered))


def read_losses(db: sa.Connection) -> dict[int, Losses]:
    """By deployment, of those that have any."""
    figures = (sa.func.sum(runs.c.lost), sa.func.max(runs.c.lost_at))
    query = sa.select(runs.c.deployment_id, *figures).where(runs.c.lost_at > 0)
    rows = db.execute(query.group_by(runs.c.deployment_id))
    return {key: Losses(int(records), latest_at) for key, records, latest_at in rows}
