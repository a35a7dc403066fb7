"""The fallback's state and its collectors' reports, in the database."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from specwatch.ingest import FallbackReport
from specwatch.monitor.fallback.state import FallbackState
from specwatch.monitor.store.database import insert
from specwatch.monitor.store.schema import collectors, fallbacks

SILENT_AFTER_S = 30.0
_decode_state = msgspec.json.Decoder(FallbackState).decode
_decode_report = msgspec.json.Decoder(FallbackReport).decode


class ReportingPod(NamedTuple):
    report: FallbackReport
    replicas: list[str]


def parse_report(text: str | None) -> FallbackReport | None:
    """None also for one that cannot be read, such as a later release's new kind."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if text and "\\u0000" not in text:  # PostgreSQL's text could not hold it in the log
            return _decode_report(text)
    return None


def read_reporters(db: sa.Connection, now: float) -> dict[int, dict[str, ReportingPod]]:
    """By deployment and pod."""
    query = sa.select(*collectors.c["deployment_id", "replica", "fallback"]).where(
        collectors.c.fallback.is_not(None), collectors.c.seen_at > now - SILENT_AFTER_S
    )
    found: dict[int, dict[str, ReportingPod]] = defaultdict(dict)
    for key, replica, text in db.execute(query.order_by(collectors.c.seen_at.desc())):
        if report := parse_report(text):
            found[key].setdefault(report.pod, ReportingPod(report, [])).replicas.append(replica)
    return dict(found)


def read_states(db: sa.Connection) -> dict[int, FallbackState]:
    return {key: _decode_state(state) for key, state in db.execute(sa.select(fallbacks))}


def lock_state(db: sa.Connection, deployment_id: int) -> FallbackState:
    """Other monitors and overrides wait until the commit."""
    new = {"deployment_id": deployment_id, "state": msgspec.json.encode(FallbackState())}
    db.execute(insert(db, fallbacks).on_conflict_do_nothing(), new)
    query = sa.select(fallbacks.c.state).filter_by(deployment_id=deployment_id)
    return _decode_state(db.execute(query.with_for_update()).scalar_one())


def save_state(db: sa.Connection, deployment_id: int, state: FallbackState) -> None:
    ours = fallbacks.update().filter_by(deployment_id=deployment_id)
    db.execute(ours.values(state=msgspec.json.encode(state)))
