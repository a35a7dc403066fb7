"""The gate between two versions, on the records and probes that all their replicas have sent."""

import time
from collections.abc import Iterable
from statistics import fmean

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict

from specwatch.drift.gate.figures import Limits
from specwatch.ingest import Condition, Order
from specwatch.monitor.audit.messages import GateAnswer, GateQuestion, ProbeOrder, ProbesOrdered
from specwatch.monitor.audit.scope import one_deployment, span_of
from specwatch.monitor.audit.sides import RecentRecords, find_sides, read_recent
from specwatch.monitor.store.collectors import give_order
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.schema import collectors
from specwatch.record import Record
from specwatch.strata import request_alpha

_SILENT_S = 60.0
_MOST_NAMED = 5
_FULL_SHARE = 0.9


def gate(db: sa.Connection, question: GateQuestion) -> GateAnswer:
    from specwatch.drift.gate.decision import decide  # other commands start sooner
    from specwatch.drift.gate.evidence import GateEvidence, pair_rounds

    span = span_of(question)
    deployment, *sides = find_sides(
        db, question.stable, question.canary, question.deployment, span, unlisted=True
    )
    stable, canary = (read_recent(db, deployment, side, span, probes=True) for side in sides)
    reference = _typical(list(stable.rounds.values()))
    pairs = pair_rounds(reference, [probe for own in canary.rounds.values() for probe in own])
    conditions = _conditions(db, deployment, _replicas(canary))
    down = sorted(name for name, condition in conditions.items() if condition.engine_up is False)
    is_of_now = question.until is None
    decision = decide(
        GateEvidence(pairs, stable.requests, canary.requests, sent_in_turns=False),
        Limits(question.max_loss, question.max_slowdown),
        _lack(stable),
        f"the engine of {', '.join(down[:_MOST_NAMED])} is down"
        if down and is_of_now
        else _lack(canary),
    )
    unprobed = [name for name in sorted(conditions) if name not in canary.rounds]
    if conditions and not stable.rounds:
        still_stable = _replicas(stable) - _replicas(canary)
        unprobed = [*sorted(_conditions(db, deployment, still_stable))[:2], *unprobed]
    return GateAnswer(
        **asdict(decision),
        deployment=deployment.name,
        canary_is_reporting=bool(conditions) and is_of_now,
        unprobed_replicas=unprobed,
    )


def order_probes(db: sa.Connection, order: ProbeOrder) -> ProbesOrdered:
    deployment = one_deployment(db, order.deployment)
    replicas = sorted(_conditions(db, deployment, order.replicas))
    give_order(db, deployment.id, replicas, Order("run_probes", "for a gate"))
    return ProbesOrdered(replicas)


def _typical(rounds: list[list[Record]]) -> list[Record]:
    """The middle one of the fuller rounds, so that one bad stable replica excuses no canary."""
    most = max(map(len, rounds), default=0)
    full = [own for own in rounds if len(own) >= _FULL_SHARE * most]
    full.sort(key=lambda own: fmean(request_alpha(probe) or 0 for probe in own))
    return full[len(full) // 2] if full else []


def _replicas(recent: RecentRecords) -> set[str]:
    return {record.replica for record in recent.requests if record.replica} | recent.rounds.keys()


def _lack(recent: RecentRecords) -> str | None:
    if recent.requests or recent.rounds:
        return None
    return "no request or probe of it is among the raw records that are kept"


def _conditions(
    db: sa.Connection, deployment: Deployment, replicas: Iterable[str]
) -> dict[str, Condition]:
    """Of those whose collectors are reporting."""
    wanted = set(replicas)
    query = sa.select(collectors.c.replica, collectors.c.condition).where(
        collectors.c.deployment_id == deployment.id, collectors.c.seen_at > time.time() - _SILENT_S
    )
    return {
        replica: msgspec.json.decode(condition or "{}", type=Condition)
        for replica, condition in db.execute(query)
        if replica in wanted
    }
