"""Which collectors are reporting, and the orders that wait for their next post."""

import time
from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa

from specwatch.ingest import Condition, Order
from specwatch.monitor.store.database import insert, upsert
from specwatch.monitor.store.schema import collectors, deployments, orders

SILENT_S = 5.0
"""A collector posts once a second."""
FORGET_AFTER_S = 3600
_encode = msgspec.json.Encoder().encode
_REPLICAS = sa.select(collectors.c.replica).filter_by(deployment_id=sa.bindparam("deployment"))
_ORDERS = sa.select(*orders.c["replica", "kind", "message"]).filter_by(
    deployment_id=sa.bindparam("deployment")
)


class CheckIn(msgspec.Struct, gc=False):
    """What a collector says of itself when it posts."""

    deployment: str
    replicas: tuple[str, ...] = ()
    collector: str | None = None
    leaving: bool = False
    clock_skew_s: float | None = None
    fallback: str | None = None
    """Its report on falling back, as JSON."""
    condition: Condition | None = None


def without_rank(replica: str) -> str:
    """A replica's name without its data-parallel rank."""
    pod, mark, rank = replica.rpartition("/dp")
    return pod if mark and rank.isdigit() else replica


def checked_in(db: sa.Connection, deployment_id: int) -> set[str]:
    """The replicas that have a collector."""
    return set(db.scalars(_REPLICAS, {"deployment": deployment_id}).all())


def save_check_ins(
    db: sa.Connection, deployment_id: int, senders: Sequence[CheckIn], now: float, limit: int
) -> None:
    """Note that these collectors are alive, or have left. Past `limit`, new ones go unnoted."""
    if staying := [sender for sender in senders if sender.replicas and not sender.leaving]:
        _note(db, deployment_id, staying, now, limit)
    for sender in senders:
        if sender.replicas and sender.leaving:
            _forget(db, deployment_id, sender, now)


def _note(
    db: sa.Connection, deployment_id: int, senders: Sequence[CheckIn], now: float, limit: int
) -> None:
    latest = {replica: sender for sender in senders for replica in sender.replicas}
    known = checked_in(db, deployment_id)
    if new := [replica for replica in latest if replica not in known]:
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
            "fallback": sender.fallback,
            "condition": sender.condition and _encode(sender.condition).decode(),
        }
        for replica, sender in latest.items()
    ]
    upsert(db, collectors, rows)


def _forget(db: sa.Connection, deployment_id: int, sender: CheckIn, now: float) -> None:
    """Its successor may already report under the same names, and stays."""
    named = collectors.c.replica.in_(sender.replicas)
    is_its_own = collectors.c.collector == sender.collector if sender.collector else named
    is_silent = named & (collectors.c.seen_at < now - SILENT_S)
    ours = collectors.delete().filter_by(deployment_id=deployment_id)
    db.execute(ours.where(is_its_own | is_silent))
    db.execute(deployments.update().filter_by(id=deployment_id).values(left_at=now))


def _forget_earlier_names(db: sa.Connection, senders: list[CheckIn], now: float) -> None:
    """A collector learns its engines' names after it starts; the first name has not gone silent."""
    if names := {sender.collector for sender in senders if sender.collector}:
        db.execute(
            collectors.delete().where(collectors.c.collector.in_(names), collectors.c.seen_at < now)
        )


def give_order(
    db: sa.Connection, deployment_id: int, replicas: Iterable[str], order: Order
) -> None:
    """To those that have a collector, unless an order of its kind still waits for them."""
    given = {"kind": order.kind, "given_at": time.time(), "message": msgspec.json.encode(order)}
    rows = [
        {"deployment_id": deployment_id, "replica": replica, **given}
        for replica in checked_in(db, deployment_id).intersection(replicas)
    ]
    if rows:
        db.execute(insert(db, orders).on_conflict_do_nothing(), rows)


def take_orders(
    db: sa.Connection, deployment_id: int, senders: Sequence[CheckIn]
) -> dict[str, list[Order]]:
    """By replica. An order is delivered at most once."""
    waiting = db.execute(_ORDERS, {"deployment": deployment_id}).all()
    replicas = {replica for sender in senders for replica in sender.replicas} if waiting else ()
    taken: dict[str, list[Order]] = {}
    for replica, kind, message in waiting:
        if replica in replicas:
            key = {"deployment_id": deployment_id, "replica": replica, "kind": kind}
            db.execute(orders.delete().filter_by(**key))
            taken.setdefault(replica, []).append(msgspec.json.decode(message, type=Order))
    return taken
