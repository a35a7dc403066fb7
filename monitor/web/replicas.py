"""A deployment's replicas, each by name: how they are, and which of them a finding is about."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.finding import Finding
from specwatch.ingest import Condition
from specwatch.monitor.audit.scope import Span
from specwatch.monitor.status.evidence import StatusEvidence
from specwatch.monitor.store.collectors import without_rank
from specwatch.monitor.store.rollups import DAY, HOUR
from specwatch.monitor.store.schema import acceptance
from specwatch.monitor.wording import duration, words

_NOTABLE_STALL_S = 5


class ReplicaRow(NamedTuple):
    name: str
    remarks: list[str]
    condition: Condition | None


class Reach(NamedTuple):
    affected: list[str]
    cleared: list[str]
    others: list[str]
    is_of_hours: bool
    """The whole is all that served in the finding's hours, so a replaced pod counts twice."""

    @property
    def total(self) -> int:
        return len(self.affected) + len(self.cleared) + len(self.others)


def replica_rows(evidence: StatusEvidence) -> list[ReplicaRow]:
    """Those with something to remark come first."""
    conditions = {**evidence.polled.conditions, **evidence.conditions}
    rows = []
    for name in _in_order(_present(evidence)):
        condition = conditions.get(without_rank(name))
        rows.append(ReplicaRow(name, list(_remarks(name, condition, evidence)), condition))
    return sorted(rows, key=lambda row: not row.remarks)


def _remarks(name: str, condition: Condition | None, evidence: StatusEvidence) -> Iterator[str]:
    for finding in evidence.state.findings:
        if finding.severity != "info" and name in finding.affected_replicas:
            yield words(finding.verdict)
    collector = evidence.collectors.get(without_rank(name))
    if collector and collector.fallback and collector.fallback.side == "fallback":
        yield "On fallback"
    if condition is None:
        yield "Nothing recent is known"
        return
    if (condition.stalled_s or 0) > _NOTABLE_STALL_S:
        yield f"No progress for {duration(condition.stalled_s)}"
    for holds, remark in (
        (condition.engine_up is False, "Engine down"),
        (condition.engine_up is None, "Engine not read"),
        (condition.relay_up is False, "Relay down"),
        (condition.tap_connected is False, "Tap disconnected"),
        (condition.failed_hooks, f"Hook failed: {', '.join(condition.failed_hooks)}"),
        (condition.spool_failing, "Spool failing"),
    ):
        if holds:
            yield remark


def reach_of(db: sa.Connection, finding: Finding, evidence: StatusEvidence) -> Reach:
    """An open finding is held against the replicas that there are, if anything reports them."""
    whole = {name for name in _present(evidence) if without_rank(name) not in evidence.prefill_pods}
    cleared = whole & set(finding.cleared_replicas)
    is_of_hours = finding.state != "open" or not whole & set(finding.replicas)
    if is_of_hours:
        span = Span(finding.change_at, (finding.resolved_at or evidence.now) + 1)
        whole, cleared = _served(db, evidence.state.id, span), set(finding.cleared_replicas)
    others = whole - set(finding.replicas)
    affected = _in_order(finding.affected_replicas)
    return Reach(affected, _in_order(cleared), _in_order(others), is_of_hours)


def _present(evidence: StatusEvidence) -> set[str]:
    polled = evidence.polled
    return {*(each.name for each in evidence.state.replicas), *polled.conditions, *polled.stale}


def _served(db: sa.Connection, deployment_id: int, span: Span) -> set[str]:
    query = sa.select(acceptance.c.name).filter_by(deployment_id=deployment_id, facet="replica")
    for width_s in (HOUR, DAY):
        if names := set(db.scalars(query.where(span.periods(acceptance, width_s)).distinct())):
            return names
    return set()


def _in_order(names: Iterable[str]) -> list[str]:
    """
    >>> _in_order(["pod-10", "pod-9"])
    ['pod-9', 'pod-10']
    """
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda found: found[0].zfill(9), name))
