"""What the overview shows of one deployment."""

import time
from typing import NamedTuple, get_args

import sqlalchemy as sa

from specwatch.catalogue.collector import QUEUE_WAIT
from specwatch.finding import Finding
from specwatch.monitor.audit.history import list_versions
from specwatch.monitor.audit.messages import ServedVersion, SpanQuestion
from specwatch.monitor.audit.scope import Span
from specwatch.monitor.state_cache import DeploymentState
from specwatch.monitor.store.findings import read_findings
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE, PERIODS
from specwatch.monitor.store.schema import findings
from specwatch.monitor.store.service import read_service
from specwatch.monitor.web import timelines
from specwatch.monitor.web.acknowledging import Signature, read_signatures
from specwatch.monitor.web.charts import AlphaChart
from specwatch.monitor.web.service_levels import BatchRow, Percentiles, batch_rows, percentiles
from specwatch.monitor.web.speedups import Speedups, read_speedups
from specwatch.settings.model import Settings
from specwatch.verdicts import Severity

RANGES_S = {"15m": 15 * MINUTE, "1h": HOUR, "24h": DAY, "7d": 7 * DAY, "90d": 90 * DAY}
_MOST_LISTED = 6
_GRAVITY = get_args(Severity)


class Overview(NamedTuple):
    until: float
    timeline: AlphaChart | None
    requests: int
    acceptance_length: float | None
    batches: list[BatchRow]
    queue_wait: Percentiles
    speedups: Speedups
    versions: list[ServedVersion]
    findings: list[Finding]
    signatures: dict[str, list[Signature]]


def read_overview(
    db: sa.Connection, state: DeploymentState, range_s: int, settings: Settings
) -> Overview:
    """The range ends at the newest record, so that a replay of old traffic shows too."""
    until = (state.newest_ts or time.time()) + 1
    versions = list_versions(db, SpanQuestion(deployment=state.name)).versions
    began = min((version.first_seen_at for version in versions), default=0)
    span = Span(max(until - range_s, began), until)
    history = timelines.SumsByStep(db, state.id, span, timelines.MOST_POINTS)
    rows = history.rows
    recent = read_findings(db, findings.c.deployment_id == state.id, limit=50)
    resolved = [finding for finding in reversed(recent) if finding.state == "resolved"]
    steps = sum(row.steps for row in rows)
    width_s = next((w for w in PERIODS if range_s / w <= timelines.MOST_POINTS), DAY)
    counts = read_service(db, state.id, width_s, until - range_s)
    listed = sorted(state.findings, key=lambda f: (_GRAVITY.index(f.severity), -f.opened_at))
    listed += resolved[:_MOST_LISTED]
    return Overview(
        until=until,
        timeline=timelines.of_deployment(history, versions, recent),
        requests=int(sum(row.requests for row in rows)),
        acceptance_length=1 + sum(r.accepted_in_steps for r in rows) / steps if steps else None,
        batches=batch_rows(counts),
        queue_wait=percentiles(counts, QUEUE_WAIT),
        speedups=read_speedups(db, state.name, until - range_s, settings),
        versions=sorted(versions, key=lambda v: -v.last_seen_at)[:_MOST_LISTED],
        findings=listed,
        signatures=read_signatures(db, listed),
    )
