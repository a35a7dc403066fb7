"""Share the deployments among the monitors that are alive, so that each detector has one owner.

Ownership is a lease that a monitor renews while it makes progress. It only saves double work:
nothing is counted twice even if two believe that they own a detector, because a checkpoint
commits only on top of the revision that it started from.
"""

import math

import sqlalchemy as sa

from specwatch.monitor.store.database import shared_time, upsert
from specwatch.monitor.store.schema import deployments, detectors, monitors

LEASE_S = 10.0
IDLE_S = 600.0


def renew(db: sa.Connection, monitor: str, now: float) -> set[int]:
    """Keep, take or shed deployments toward a fair share. Return those that `monitor` now owns."""
    beat = shared_time(db)
    upsert(db, monitors, [{"name": monitor, "seen_at": beat}])
    fresh = monitors.c.seen_at > beat - LEASE_S
    alive = set(db.scalars(sa.select(monitors.c.name).where(fresh)))

    has_work = (deployments.c.seen_at > now - IDLE_S) | (deployments.c.received > detectors.c.seen)
    query = sa.select(detectors.c.deployment_id, detectors.c.owner).where(has_work)
    joined = query.join(deployments, deployments.c.id == detectors.c.deployment_id)
    owners: dict[int, str | None] = dict(db.execute(joined.order_by(deployments.c.id)).all())
    share = math.ceil(len(owners) / len(alive))

    owned = [key for key, owner in owners.items() if owner == monitor][:share]
    for key, owner in owners.items():
        if len(owned) < share and owner not in alive:
            claim = detectors.update().filter_by(deployment_id=key, owner=owner)
            if db.execute(claim.values(owner=monitor)).rowcount:
                owned.append(key)
    shed = detectors.update().filter_by(owner=monitor).values(owner=None)
    db.execute(shed.where(detectors.c.deployment_id.not_in(owned)))
    return set(owned)


def resign(db: sa.Connection, monitor: str) -> None:
    """Let the others take over now, without waiting for the lease to end."""
    db.execute(monitors.delete().filter_by(name=monitor))
