"""Findings, which are kept for good."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from specwatch.finding import Finding
from specwatch.monitor.store.database import upsert
from specwatch.monitor.store.schema import findings
from specwatch.monitor.wording import what_changed

IS_OPEN = findings.c.resolved_at.is_(None)
_SPREAD_STEPS = (4, 16, 64, 256)
"""A page that reaches this many replicas is more than whoever acknowledged it knew of."""
_decode = msgspec.msgpack.Decoder(Finding).decode


def save_findings(db: sa.Connection, deployment_id: int, changed: Collection[Finding]) -> None:
    """An acknowledgement is not the detector's, and stays, unless a page has become far graver."""
    rows = [{"deployment_id": deployment_id, **_row(finding)} for finding in changed]
    for page in (finding for finding in changed if finding.severity == "page"):
        reached = max((step for step in _SPREAD_STEPS if step <= len(page.replicas)), default=0)
        was_less = (findings.c.severity != "page") | (findings.c.replicas < reached)
        known = findings.update().where(findings.c.id == page.id, was_less)
        db.execute(known.values(acknowledged_at=None, acknowledged_by=None))
    upsert(db, findings, rows)


def _row(finding: Finding) -> dict[str, object]:
    length_change = finding.length_change_ratio
    return {
        "id": finding.id,
        "verdict": finding.verdict,
        "severity": finding.severity,
        "change_at": finding.change_at,
        "opened_at": finding.opened_at,
        "resolved_at": finding.resolved_at,
        "summary": finding.summary,
        "replicas": len(finding.replicas),
        "changed": what_changed(finding),
        "expected_alpha": finding.expected_alpha,
        "observed_alpha": finding.observed_alpha,
        "length_change_ratio": length_change.value if length_change else None,
        "tokens_lost_per_s": finding.tokens_lost_per_s,
        "evidence": msgspec.msgpack.encode(finding),
    }


def read_findings(
    db: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[Finding]:
    """The newest that meet the conditions, oldest first."""
    query = sa.select(findings.c.evidence, findings.c.acknowledged_at, findings.c.acknowledged_by)
    newest = query.where(*conditions).order_by(findings.c.opened_at.desc(), findings.c.id.desc())
    return [
        msgspec.structs.replace(_decode(evidence), acknowledged_at=at, acknowledged_by=by)
        for evidence, at, by in reversed(db.execute(newest.limit(limit)).all())
    ]
