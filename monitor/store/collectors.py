"""Which collectors are reporting, and the orders that wait for their next post."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from specwatch.ingest import Order
from specwatch.monitor.store.database import upsert
from specwatch.monitor.store.schema import collectors

FORGET_AFTER_S = 3600


class Sender(NamedTuple):
    """What a collector says of itself when it posts."""

    deployment: str
    replicas: tuple[str, ...] = ()
    collector: str | None = None
    leaving: bool = False
    clock_skew_s: float | None = None


def check_in(
    db: sa.Connection, deployment_id: int, senders: Sequence[Sender], now: float, limit: int
) -> dict[str, list[Order]]:
    """Note that these collectors are alive, or have left. Hand over their orders, by replica."""
    latest = {replica: sender for sender in senders for replica in sender.replicas}
    if not latest:
        return {}
    ours = collectors.c.deployment_id == deployment_id
    query = sa.select(collectors.c.replica, collectors.c.orders)
    waiting = dict(db.execute(query.where(ours, collectors.c.replica.in_(latest))).all())
    if new := [replica for replica in latest if replica not in waiting]:
        _forget_earlier_names(db, [latest[replica] for replica in new], now)
        room = limit - db.execute(sa.select(sa.func.count()).select_from(collectors)).scalar_one()
        for replica in new[max(0, room) :]:
            del latest[replica]
    rows = [
        {
            "deployment_id": deployment_id,
            "replica": replica,
            "collector": sender.collector,
            "seen_at": now,
            "clock_skew_s": sender.clock_skew_s,
            "orders": None,
        }
        for replica, sender in latest.items()
    ]
    upsert(db, collectors, rows)
    if leaving := [replica for replica, sender in latest.items() if sender.leaving]:
        db.execute(collectors.delete().where(ours, collectors.c.replica.in_(leaving)))
    return {
        replica: msgspec.json.decode(orders, type=list[Order])
        for replica, orders in waiting.items()
        if orders
    }


def _forget_earlier_names(db: sa.Connection, senders: list[Sender], now: float) -> None:
    """A collector learns its engines' names after it starts; the first name has not gone silent."""
    if names := {sender.collector for sender in senders if sender.collector}:
        db.execute(
            collectors.delete().where(collectors.c.collector.in_(names), collectors.c.seen_at < now)
        )


def give_order(
    db: sa.Connection, deployment_id: int, replicas: Sequence[str], order: Order
) -> None:
    """The order replaces any that still waits, and is delivered at most once."""
    addressed = collectors.update().filter_by(deployment_id=deployment_id)
    orders = msgspec.json.encode([order])
    db.execute(addressed.where(collectors.c.replica.in_(replicas)).values(orders=orders))
