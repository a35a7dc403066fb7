"""Findings, the log of what people did, and the raw records behind both."""

import time
from collections.abc import Iterator

import msgspec
import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.monitor.audit.messages import (
    Acknowledgement,
    Action,
    Change,
    FindingQuestion,
    Findings,
    FindingsQuestion,
    Log,
    LogQuestion,
    NotFound,
    SpanQuestion,
)
from specwatch.monitor.audit.scope import Span, deployments_named, span_of
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.records import read_batches
from specwatch.monitor.store.schema import actions, deployments, findings


def list_findings(db: sa.Connection, question: FindingsQuestion) -> Findings:
    """Those that were open at some time in the span."""
    span = span_of(question)
    conditions = [
        findings.c.deployment_id.in_(d.id for d in deployments_named(db, question.deployment)),
        findings.c.opened_at < span.until,
        IS_OPEN | (findings.c.resolved_at >= span.since),
    ]
    if question.state:
        conditions.append(IS_OPEN if question.state == "open" else ~IS_OPEN)
    found = read_findings(db, *conditions, limit=question.limit + 1)
    return Findings(found[-question.limit :], more=len(found) > question.limit)


def find_finding(db: sa.Connection, question: FindingQuestion) -> Finding:
    """By its id, or by a start of it that no other has."""
    starts_so = findings.c.id.startswith(question.id, autoescape=True)
    found = read_findings(db, findings.c.id == question.id) or read_findings(db, starts_so, limit=2)
    if not found or not question.id:
        raise NotFound(f"no finding {question.id!r}; `specwatch audit findings` lists them")
    if len(found) > 1:
        raise BadInput(f"the ids of several findings start with {question.id!r}; write more of it")
    return found[0]


def acknowledge(db: sa.Connection, change: Acknowledgement) -> Finding:
    """The first acknowledgement stands; each is logged."""
    finding = FindingQuestion(id=find_finding(db, FindingQuestion(id=change.id)).id)
    first = findings.update().filter_by(id=finding.id, acknowledged_at=None)
    db.execute(first.values(acknowledged_at=time.time(), acknowledged_by=change.by))
    owner = db.execute(sa.select(findings.c.deployment_id).filter_by(id=finding.id)).scalar_one()
    log_action(db, owner, "acknowledge", finding.id, change)
    return find_finding(db, finding)


def log_action(
    db: sa.Connection, deployment_id: int, action: str, subject: str | None, change: Change
) -> None:
    who = {"done_at": time.time(), "actor": change.by, "reason": change.reason}
    what = {"deployment_id": deployment_id, "action": action, "subject": subject}
    db.execute(actions.insert(), what | who)


def read_log(db: sa.Connection, question: LogQuestion) -> Log:
    span = span_of(question)
    query = (
        sa.select(deployments.c.name.label("deployment"), *actions.c[Action.__struct_fields__[1:]])
        .join(deployments, deployments.c.id == actions.c.deployment_id)
        .where(deployments.c.id.in_(d.id for d in deployments_named(db, question.deployment)))
        .where(actions.c.done_at >= span.since, actions.c.done_at < span.until)
    )
    newest = db.execute(query.order_by(actions.c.id.desc()).limit(question.limit + 1)).all()
    log = [Action(**row._asdict()) for row in reversed(newest[: question.limit])]
    return Log(log, more=len(newest) > question.limit)


def raw_records(store: Store, scope: SpanQuestion) -> Iterator[bytes]:
    """Chunks of JSON Lines, in order of arrival. A bad question raises before the first."""
    span = span_of(scope)
    with store.reading() as db:
        named = deployments_named(db, scope.deployment)
    return (chunk for deployment in named for chunk in _chunks(store, deployment, span))


class _Timed(msgspec.Struct):
    ts: float


def _chunks(store: Store, deployment: Deployment, span: Span) -> Iterator[bytes]:
    read_time = msgspec.json.Decoder(_Timed).decode
    first = 0
    while first < deployment.received:
        with store.reading() as db:  # not held while a slow client reads
            batches = read_batches(db, deployment.id, first, since=span.since, until=span.until)
        if not batches:
            return
        for piece in (piece for batch in batches for piece in batch.pieces()):
            lines = piece.splitlines(keepends=True)
            yield b"".join(line for line in lines if span.since <= read_time(line).ts < span.until)
        first = batches[-1].first + batches[-1].size
