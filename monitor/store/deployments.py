"""Deployments by name, and the bound on their number."""

from typing import NamedTuple

import sqlalchemy as sa

from specwatch.monitor.store.database import insert
from specwatch.monitor.store.schema import actions, collectors, deployments, detectors

ACTIVE_S = 86_400


class Deployment(NamedTuple):
    id: int
    name: str
    received: int
    """Records committed so far, which is also the number of the next."""
    newest_ts: float | None


_ALL = sa.select(*deployments.c[Deployment._fields]).order_by(deployments.c.name)
IN_USE = (
    (deployments.c.received > 0)
    | sa.exists().where(collectors.c.deployment_id == deployments.c.id)
    | sa.exists().where(actions.c.deployment_id == deployments.c.id)
)
"""Not a name that a collector used only until its engine had told it the real one."""
_LOCK = _ALL.where(deployments.c.name == sa.bindparam("name")).with_for_update()


def list_deployments(db: sa.Connection) -> list[Deployment]:
    return [Deployment(*row) for row in db.execute(_ALL.where(IN_USE))]


def lock_deployment(db: sa.Connection, name: str, now: float, limit: int) -> Deployment | None:
    """Find or make a deployment, and keep other writers of its records waiting until the commit.

    None if it is new and `limit` others were active in the last day.
    """
    if row := db.execute(_LOCK, {"name": name}).first():
        return Deployment(*row)
    active = sa.select(sa.func.count()).where(deployments.c.seen_at > now - ACTIVE_S)
    if db.execute(active).scalar_one() >= limit:
        return None
    new = {"name": name, "seen_at": now, "received": 0}
    db.execute(insert(db, deployments).on_conflict_do_nothing(), new)
    deployment = Deployment(*db.execute(_LOCK, {"name": name}).one())
    detector = {"deployment_id": deployment.id, "revision": 0, "seen": 0, "snapshot_seen": 0}
    db.execute(insert(db, detectors).on_conflict_do_nothing(), detector)
    return deployment
