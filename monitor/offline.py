"""Store recorded requests as if a monitor had received them, so that `audit` works on them."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import msgspec
import sqlalchemy as sa

from specwatch.errors import BadInput, CannotTell
from specwatch.finding import DetectorStatus, Finding
from specwatch.monitor.store import records as raw
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import Deployment, lock_deployment
from specwatch.monitor.store.findings import read_findings
from specwatch.monitor.store.schema import collectors, findings
from specwatch.monitor.watch import Superseded, Watch
from specwatch.record import Record, RecordWithPrompt
from specwatch.settings.model import Settings

_RECORDS_A_TRANSACTION = 10_000


class Replayed(msgspec.Struct):
    findings: list[Finding]
    """All that the store holds for the replayed deployments."""
    statuses: list[DetectorStatus]
    duplicates: int
    """Records that the store held already."""


def store_replay(settings: Settings, records: Iterable[Record]) -> Replayed:
    """A deployment that the store knows goes on from its baseline and findings."""
    watches: dict[str, Watch] = {}
    duplicates, numbered = 0, enumerate(records)
    with Store.open(settings.db_url, create=True) as store:
        while chunk := list(islice(numbered, _RECORDS_A_TRANSACTION)):
            by_deployment = defaultdict(list)
            packer = raw.Packer()
            for number, record in chunk:
                entry = packer.entry(_fit_to_store(record, number), record.ts)
                by_deployment[record.deployment_name].append(entry)
            for name, entries in by_deployment.items():
                with store.writing() as db:
                    duplicates += len(entries) - _store(db, name, entries, watches, settings)
        with store.reading() as db:
            replayed = findings.c.deployment_id.in_(w.deployment.id for w in watches.values())
            found = read_findings(db, replayed)
    return Replayed(found, [watch.detector.status() for watch in watches.values()], duplicates)


def _fit_to_store(record: Record, number: int) -> Record:
    """Without its prompt, and with an id by which a second replay of the file knows it."""
    if isinstance(record, RecordWithPrompt):
        record.prompt = None
    if not record.id:
        content = msgspec.json.encode((number, record.model, record.target, record.accepted))
        record.id = hashlib.blake2b(content, digest_size=8).hexdigest()
    return record


def _store(
    db: sa.Connection,
    name: str,
    entries: list[raw.Entry],
    watches: dict[str, Watch],
    settings: Settings,
) -> int:
    """Append and judge in one transaction, so that a running monitor finds nothing left to do."""
    now, limit = time.time(), settings.store.max_deployments
    deployment = lock_deployment(db, name, now, limit)
    if deployment is None:
        raise BadInput(f"the store has {limit} deployments; raise `store.max_deployments`")
    if name not in watches:
        watches[name] = _start(db, deployment, settings)
    watch = watches[name]
    (accepted,) = raw.append(db, deployment, [entries], now)
    while batches := raw.read_batches(db, deployment.id, watch.seen):
        for run in raw.runs_of(batches):
            watch.feed(run)
    try:
        watch.checkpoint(db, snapshot=True)
    except Superseded:
        raise CannotTell(f"{name!r} was changed during the replay; use another --db") from None
    return accepted


def _start(db: sa.Connection, deployment: Deployment, settings: Settings) -> Watch:
    if db.scalar(sa.select(sa.exists().where(collectors.c.deployment_id == deployment.id))):
        raise BadInput(
            f"collectors report {deployment.name!r} to this store, and a replay would enter its "
            "baseline and its history; use another --db"
        )
    watch = Watch(db, deployment, settings, live=False)
    watch.restore(db)
    return watch
