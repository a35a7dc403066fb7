"""Find the rollups that cover a report's span, and add them up."""

from collections.abc import Iterable, Iterator, Mapping
from math import inf

import msgspec
import sqlalchemy as sa

from specwatch.monitor.audit.messages import SpanQuestion
from specwatch.monitor.audit.scope import span_of
from specwatch.monitor.store import schema
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.periods import PeriodRange
from specwatch.monitor.store.rollups import DAY, HOUR, MINUTE, PERIODS
from specwatch.monitor.store.service import ServiceCounts
from specwatch.monitor.store.traffic import TrafficCounts, decode_traffic
from specwatch.record import UNNAMED_REPLICA

DEFAULT_DAYS = 30
_decode_service = msgspec.msgpack.Decoder(ServiceCounts).decode


def has_table(db: sa.Connection, table: sa.Table) -> bool:
    """Commands read a store of the first release as it is."""
    return sa.inspect(db).has_table(table.name)


def window_of(db: sa.Connection, deployment: Deployment, scope: SpanQuestion) -> PeriodRange | None:
    """None if the deployment has no rollups there."""
    span = span_of(scope)
    until = min(span.until, (deployment.newest_ts or 0) + 1e-3)
    since = span.since if scope.since else until - DEFAULT_DAYS * DAY
    service = _oldest(db, deployment, schema.service)
    traffic = _oldest(db, deployment, schema.traffic) if has_table(db, schema.traffic) else {}
    if DAY not in service:
        return None

    def reaches(oldest: dict[int, int], width_s: int) -> bool:
        """Rollups expire a whole day at a time."""
        return not oldest or oldest.get(width_s, inf) // DAY <= max(since, oldest[DAY]) // DAY

    since = max(since, *(ts for width_s, ts in service.items() if reaches(service, width_s)))
    kept = [w for w in PERIODS if reaches(service, w) and reaches(traffic, w)]
    finest_s = max(kept[0], MINUTE if until - since <= 2 * DAY else HOUR)
    return PeriodRange.around(since, until, finest_s) if since < until else None


def _oldest(db: sa.Connection, deployment: Deployment, table: sa.Table) -> dict[int, int]:
    query = sa.select(sa.func.min(table.c.ts)).filter_by(deployment_id=deployment.id)
    oldest = {width_s: db.scalar(query.filter_by(width_s=width_s)) for width_s in PERIODS}
    return {width_s: ts for width_s, ts in oldest.items() if ts is not None}


def _blobs(
    db: sa.Connection, deployment: Deployment, table: sa.Table, window: PeriodRange, widest_s: int
) -> Iterator[tuple[int, bytes]]:
    """Oldest first."""
    query = sa.select(table.c.ts, table.c.counts).filter_by(deployment_id=deployment.id)
    for rows in window.rows(table, widest_s):
        for row in db.execute(query.where(rows).order_by(table.c.ts)):
            yield row.ts, row.counts


def service_by_step(
    db: sa.Connection, deployment: Deployment, window: PeriodRange, step_s: int = DAY
) -> dict[int, ServiceCounts]:
    steps: dict[int, ServiceCounts] = {}
    for ts, stored in _blobs(db, deployment, schema.service, window, step_s):
        steps.setdefault(ts - ts % step_s, ServiceCounts()).absorb(_decode_service(stored))
    return steps


def total_of(steps: dict[int, ServiceCounts]) -> ServiceCounts:
    total = ServiceCounts()
    for counts in steps.values():
        total.absorb(counts)
    return total


def read_traffic(
    db: sa.Connection, deployment: Deployment, window: PeriodRange
) -> tuple[TrafficCounts, dict[int, str]]:
    """Also the k that each version mostly had in its last period."""
    total = TrafficCounts()
    latest_k: dict[int, str] = {}
    if has_table(db, schema.traffic):
        for _, stored in _blobs(db, deployment, schema.traffic, window, DAY):
            total.absorb(counts := decode_traffic(stored), most=inf)
            by_k = sorted((sums[0], at) for at, sums in counts.timings.items() if at.label == "k")
            latest_k |= {at.version: at.name for _, at in by_k}
    return total, latest_k


def sum_acceptance(
    db: sa.Connection, deployment: Deployment, window: PeriodRange, facet: str, column: str
) -> dict[str, float]:
    """By the facet's names."""
    table = schema.acceptance
    query = sa.select(table.c.name, sa.func.sum(table.c[column])).group_by(table.c.name)
    query = query.filter_by(deployment_id=deployment.id, facet=facet)
    sums: dict[str, float] = {}
    for rows in window.rows(table):
        for name, value in db.execute(query.where(rows)):
            sums[name] = sums.get(name, 0.0) + value
    return sums


def sum_of_replicas(by_name: Mapping[str, float], replicas: Iterable[str]) -> float:
    wanted = set(replicas)
    return sum(value for name, value in by_name.items() if (name or UNNAMED_REPLICA) in wanted)
