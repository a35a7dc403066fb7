"""Store recorded requests as if a monitor had received them, so that `audit` works on them."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import sqlalchemy as sa

from specwatch.errors import BadInput, CannotTell
from specwatch.finding import DetectorStatus, Finding
from specwatch.monitor.detector_job import DetectorJob, Superseded
from specwatch.monitor.store import records as raw
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import Deployment, lock_deployment
from specwatch.monitor.store.findings import read_findings
from specwatch.monitor.store.schema import collectors, findings
from specwatch.record import Record, RecordWithPrompt
from specwatch.settings.model import Settings

_RECORDS_A_TRANSACTION = 10_000
_BYTES_A_TRANSACTION = 8 * 2**20
_MOST_OVERLAP_S = 10.0
"""Files that follow one another may overlap a little, where their writers rotated them."""


class Replayed(msgspec.Struct):
    findings: list[Finding]
    """All that the store holds for the replayed deployments."""
    statuses: list[DetectorStatus]
    duplicates: int
    """Records that the store held already."""


def store_replay(settings: Settings, records: Iterable[Record]) -> Replayed:
    """Of records in order of time. A deployment that the store knows goes on where it was."""
    jobs: dict[str, DetectorJob] = {}
    duplicates = 0
    chunks = raw.in_chunks(
        _entries(records),
        lambda named: len(named[1].line),
        _RECORDS_A_TRANSACTION,
        _BYTES_A_TRANSACTION,
    )
    with Store.open(settings.db_url, create=True) as store:
        for chunk in chunks:
            by_deployment = defaultdict(list)
            for name, entry in chunk:
                by_deployment[name].append(entry)
            for name, entries in by_deployment.items():
                with store.writing() as db:
                    duplicates += len(entries) - _store(db, name, entries, jobs, settings)
        with store.reading() as db:
            replayed = findings.c.deployment_id.in_(j.deployment.id for j in jobs.values())
            found = read_findings(db, replayed)
    return Replayed(found, [job.detector.status() for job in jobs.values()], duplicates)


def _entries(records: Iterable[Record]) -> Iterator[tuple[str, raw.Entry]]:
    maker = raw.EntryMaker()
    for number, record in enumerate(records):
        yield record.deployment_name, maker.entry(_fit_to_store(record, number), record.ts)


def _fit_to_store(record: Record, number: int) -> Record:
    """Without its prompt, and with an id by which a second replay of the file knows it."""
    if isinstance(record, RecordWithPrompt):
        record.prompt = record.prompt_token_ids = record.output_token_ids = None
    if not record.id:
        content = msgspec.json.encode((number, record.model, record.target, record.accepted))
        record.id = hashlib.blake2b(content, digest_size=8).hexdigest()
    return record


def _store(
    db: sa.Connection,
    name: str,
    entries: list[raw.Entry],
    jobs: dict[str, DetectorJob],
    settings: Settings,
) -> int:
    """Append and judge in one transaction, so that a running monitor finds nothing left to do."""
    now, limit = time.time(), settings.store.max_deployments
    deployment = lock_deployment(db, name, now, limit)
    if deployment is None:
        raise BadInput(f"the store has {limit} deployments; raise `store.max_deployments`")
    if name not in jobs:
        jobs[name] = _start(db, deployment, settings)
    job = jobs[name]
    _refuse_the_past(db, job.deployment, entries)
    (accepted,) = raw.append(db, deployment, [entries], now)
    while batches := raw.read_batches(db, deployment.id, job.seen):
        for run in raw.decode_batches(batches):
            job.feed(run)
    try:
        job.checkpoint(db, snapshot=True)
    except Superseded:
        raise CannotTell(f"{name!r} was changed during the replay; use another --db") from None
    return len(accepted)


def _refuse_the_past(db: sa.Connection, found: Deployment, entries: list[raw.Entry]) -> None:
    """The detector cannot go back, and would take older records for the latest news.

    Probes are written when their round ends, so they are always a little late.
    """
    earliest_ts = (found.newest_ts or 0) - _MOST_OVERLAP_S
    older = raw.unknown(db, found, [entry for entry in entries if entry.ts < earliest_ts])
    if any(not msgspec.json.decode(entry.line, type=Record).probe for entry in older):
        raise BadInput(
            f"the store has judged later records of {found.name!r} than these; give all the files "
            "to one `replay`, with a new --db"
        )


def _start(db: sa.Connection, deployment: Deployment, settings: Settings) -> DetectorJob:
    if db.scalar(sa.select(sa.exists().where(collectors.c.deployment_id == deployment.id))):
        raise BadInput(
            f"collectors report {deployment.name!r} to this store, and a replay would enter its "
            "baseline and its history; use another --db"
        )
    job = DetectorJob(db, deployment, settings, live=False)
    job.restore(db)
    return job
