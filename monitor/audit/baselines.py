"""Show, export, replace and put back baselines. A running monitor takes the change up by itself."""

import re
import time
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from specwatch.drift.findings.incident import resolved
from specwatch.drift.rollout.exports import export_of_kept, read_kept, write_kept
from specwatch.errors import BadInput
from specwatch.finding import DetectorStatus
from specwatch.monitor.audit.messages import (
    BaselineAnswer,
    Baselines,
    EarlierBaseline,
    ExportQuestion,
    Import,
    NotFound,
    OfDeployment,
    Reset,
)
from specwatch.monitor.audit.scope import deployments_named, one_deployment
from specwatch.monitor.audit.trail import log_action
from specwatch.monitor.detector_job import DetectorJob
from specwatch.monitor.store.deployments import Deployment, lock_deployment
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.schema import actions, baselines, detectors, findings
from specwatch.settings.model import Settings

_REPLACEMENTS, _UNDO = ("reset_baseline", "import_baseline", "adopt_baseline"), "undo_baseline"
_REPLACED = "replaced baseline"


def show(db: sa.Connection, question: OfDeployment, settings: Settings) -> Baselines:
    named = deployments_named(db, question.deployment)
    return Baselines([_describe(db, restored(db, each, settings)) for each in named])


def export(db: sa.Connection, question: ExportQuestion, settings: Settings) -> dict[str, Any]:
    if question.id is None:
        deployment = one_deployment(db, question.deployment)
        data = restored(db, deployment, settings).detector.export_baseline()
    else:
        data = _earlier_export(db, question)
    return msgspec.json.decode(data, type=dict[str, Any])


def _earlier_export(db: sa.Connection, question: ExportQuestion) -> bytes:
    named = [deployment.id for deployment in deployments_named(db, question.deployment)]
    query = sa.select(baselines.c.data).filter_by(id=question.id)
    if (kept := db.scalar(query.where(baselines.c.deployment_id.in_(named)))) is None:
        raise NotFound(f"no earlier baseline {question.id}; `specwatch baseline show` lists them")
    if (data := export_of_kept(kept)) is None:
        raise BadInput(
            f"baseline {question.id} is of counters or probes alone, which cannot be exported; "
            "`specwatch baseline undo` puts it back"
        )
    return data


def reset(db: sa.Connection, change: Reset, settings: Settings) -> BaselineAnswer:
    return _replace(db, one_deployment(db, change.deployment), change, settings, None)


def import_(db: sa.Connection, change: Import, settings: Settings) -> BaselineAnswer:
    """The deployment may be new, so that it is watched from its first request."""
    name = change.deployment or _default_deployment(db, change.baseline)
    limit = settings.store.max_deployments
    deployment = lock_deployment(db, name, time.time(), limit)
    if deployment is None:
        raise BadInput(f"the store has {limit} deployments; raise `store.max_deployments`")
    return _replace(db, deployment, change, settings, msgspec.json.encode(change.baseline))


def _default_deployment(db: sa.Connection, baseline: dict[str, Any]) -> str:
    try:
        named = msgspec.convert({"deployment": baseline.get("deployment")}, OfDeployment).deployment
    except msgspec.ValidationError:
        named = None
    return named or one_deployment(db, None).name


def _replace(
    db: sa.Connection, deployment: Deployment, change: Reset, settings: Settings, data: bytes | None
) -> BaselineAnswer:
    job = _locked(db, deployment, settings)
    kept = keep(db, job)
    detector, now = job.detector, time.time()
    if data:
        job.note(detector.import_baseline(data, now, change.by))
    else:
        job.note(detector.reset_baseline(now, change.by))
    return commit(db, job, change, "import_baseline" if data else "reset_baseline", kept)


def undo(db: sa.Connection, change: Reset, settings: Settings) -> BaselineAnswer:
    """Each goes one replacement further back."""
    deployment = one_deployment(db, change.deployment)
    job = _locked(db, deployment, settings)
    number = _last_replaced(db, deployment)
    data = db.execute(sa.select(baselines.c.data).filter_by(id=number)).scalar_one()
    kept = keep(db, job)
    job.note(job.detector.put_back(read_kept(data), time.time(), change.by))
    return commit(db, job, change, _UNDO, kept, f"baseline {number}")


def _last_replaced(db: sa.Connection, deployment: Deployment) -> int:
    """The log says which replacements still stand, and under which number each kept the old one."""
    query = sa.select(actions.c.action, actions.c.subject).filter_by(deployment_id=deployment.id)
    query = query.where(actions.c.action.in_([*_REPLACEMENTS, _UNDO])).order_by(actions.c.id.desc())
    undone = 0
    for action, subject in db.execute(query).all():
        undone += 1 if action == _UNDO else -1
        if undone < 0:
            if kept := re.match(rf"{_REPLACED} (\d+)", subject or ""):
                return int(kept[1])
            break
    raise BadInput(
        f"{deployment.name!r} has no earlier baseline to put back; to choose one, run "
        "`specwatch baseline adopt VERSION` or `specwatch baseline import`"
    )


def lock(db: sa.Connection, deployment: Deployment) -> None:
    """The owner's next checkpoint waits for this lock, finds a newer revision, and loads it."""
    row = sa.select(detectors.c.revision).filter_by(deployment_id=deployment.id)
    db.execute(row.with_for_update())


def _locked(db: sa.Connection, deployment: Deployment, settings: Settings) -> DetectorJob:
    lock(db, deployment)
    try:
        return restored(db, deployment, settings)
    except BadInput:  # this is also the way out of a snapshot that cannot be read
        return DetectorJob(db, deployment, settings)


def commit(
    db: sa.Connection, job: DetectorJob, change: Reset, action: str, kept: int | None, new: str = ""
) -> BaselineAnswer:
    """Save a detector whose baseline was replaced, and log it. `kept` is what `keep` gave."""
    _resolve_orphans(db, job, time.time(), change.by)
    job.checkpoint(db, snapshot=True)
    subject = " by ".join(filter(None, [f"{_REPLACED} {kept}" if kept else "", new]))
    log_action(db, job.deployment.id, action, subject or None, change)
    return _describe(db, job)


def restored(
    db: sa.Connection,
    deployment: Deployment,
    settings: Settings,
    earlier: DetectorJob | None = None,
) -> DetectorJob:
    job = DetectorJob(db, deployment, as_the_monitor(db, deployment, settings))
    job.restore(db, earlier)
    return job


def as_the_monitor(db: sa.Connection, deployment: Deployment, settings: Settings) -> Settings:
    """A command may run with other settings than the monitor, whose size of a baseline counts."""
    stored = db.scalar(sa.select(detectors.c.status).filter_by(deployment_id=deployment.id))
    if stored is None:
        return settings
    needs = msgspec.msgpack.decode(stored, type=DetectorStatus).baseline_needs
    return replace(settings, drift=replace(settings.drift, baseline_requests=needs))


def keep(db: sa.Connection, job: DetectorJob) -> int | None:
    """Store what is about to be replaced. None where nothing has been learned yet."""
    status, references = job.detector.status(), job.detector.references()
    probes = references[0].probes
    if status.baseline == "learning" and not (probes and probes.prompts):
        return None
    row = {
        "deployment_id": job.deployment.id,
        "replaced_at": time.time(),
        "requests": status.baseline_requests,
        "data": write_kept(job.deployment.name, references),
    }
    return int(db.execute(baselines.insert().returning(baselines.c.id), row).scalar_one())


def _resolve_orphans(db: sa.Connection, job: DetectorJob, now: float, by: str) -> None:
    known = {*job.changed, *(finding.id for finding in job.detector.open_findings())}
    ours = findings.c.deployment_id == job.deployment.id
    job.note(
        resolved(finding, now, "accepted", by)
        for finding in read_findings(db, ours, IS_OPEN, findings.c.id.not_in(known))
    )


def _describe(db: sa.Connection, job: DetectorJob) -> BaselineAnswer:
    query = sa.select(*baselines.c[EarlierBaseline.__struct_fields__]).order_by(baselines.c.id)
    earlier = db.execute(query.filter_by(deployment_id=job.deployment.id))
    summary = asdict(job.detector.describe_baseline())
    return BaselineAnswer(**summary, earlier=[EarlierBaseline(*row) for row in earlier])
