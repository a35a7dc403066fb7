"""Show, export and replace baselines. A running monitor takes the change up by itself."""

import contextlib
import time
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from specwatch.drift.incident import resolved
from specwatch.errors import BadInput
from specwatch.finding import DetectorStatus
from specwatch.monitor.audit.messages import (
    Baseline,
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
from specwatch.monitor.store.deployments import Deployment, lock_deployment
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.schema import baselines, detectors, findings
from specwatch.monitor.watch import Watch
from specwatch.settings.model import Settings


def show(db: sa.Connection, question: OfDeployment, settings: Settings) -> Baselines:
    named = deployments_named(db, question.deployment)
    return Baselines([_describe(db, _restored(db, each, settings)) for each in named])


def export(db: sa.Connection, question: ExportQuestion, settings: Settings) -> dict[str, Any]:
    if question.id is None:
        deployment = one_deployment(db, question.deployment)
        data: bytes | None = _restored(db, deployment, settings).detector.export_baseline()
    else:
        named = [deployment.id for deployment in deployments_named(db, question.deployment)]
        query = sa.select(baselines.c.data).filter_by(id=question.id)
        data = db.scalar(query.where(baselines.c.deployment_id.in_(named)))
    if data is None:
        raise NotFound(f"no earlier baseline {question.id}; `specwatch baseline show` lists them")
    return msgspec.json.decode(data, type=dict[str, Any])


def reset(db: sa.Connection, change: Reset, settings: Settings) -> Baseline:
    return _replace(db, one_deployment(db, change.deployment), change, settings, None)


def import_(db: sa.Connection, change: Import, settings: Settings) -> Baseline:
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
) -> Baseline:
    # The owner's next checkpoint waits for this lock, finds a newer revision, and loads it.
    lock = sa.select(detectors.c.revision).filter_by(deployment_id=deployment.id).with_for_update()
    db.execute(lock)
    try:
        watch = _restored(db, deployment, settings)
    except BadInput:  # this is also the way out of a snapshot that cannot be read
        watch = Watch(db, deployment, settings)
    kept = _keep(db, watch)
    detector, now = watch.detector, time.time()
    if data:
        watch.note(detector.import_baseline(data, now, change.by))
    else:
        watch.note(detector.reset_baseline(now, change.by))
    _resolve_orphans(db, watch, now, change.by)
    watch.checkpoint(db, snapshot=True)
    action = "import_baseline" if data else "reset_baseline"
    log_action(db, deployment.id, action, f"replaced baseline {kept}" if kept else None, change)
    return _describe(db, watch)


def _restored(db: sa.Connection, deployment: Deployment, settings: Settings) -> Watch:
    watch = Watch(db, deployment, _as_the_monitor(db, deployment, settings))
    watch.restore(db)
    return watch


def _as_the_monitor(db: sa.Connection, deployment: Deployment, settings: Settings) -> Settings:
    """A command may run with other settings than the monitor, whose size of a baseline counts."""
    stored = db.scalar(sa.select(detectors.c.status).filter_by(deployment_id=deployment.id))
    if stored is None:
        return settings
    needs = msgspec.msgpack.decode(stored, type=DetectorStatus).baseline_needs
    return replace(settings, drift=replace(settings.drift, baseline_requests=needs))


def _keep(db: sa.Connection, watch: Watch) -> int | None:
    with contextlib.suppress(BadInput):  # while it is learning, there is nothing to keep
        row = {
            "deployment_id": watch.deployment.id,
            "replaced_at": time.time(),
            "requests": watch.detector.status().baseline_requests,
            "data": watch.detector.export_baseline(),
        }
        return int(db.execute(baselines.insert().returning(baselines.c.id), row).scalar_one())
    return None


def _resolve_orphans(db: sa.Connection, watch: Watch, now: float, by: str) -> None:
    known = {*watch.changed, *(finding.id for finding in watch.detector.open_findings())}
    ours = findings.c.deployment_id == watch.deployment.id
    watch.note(
        resolved(finding, now, "accepted", by)
        for finding in read_findings(db, ours, IS_OPEN, findings.c.id.not_in(known))
    )


def _describe(db: sa.Connection, watch: Watch) -> Baseline:
    query = sa.select(*baselines.c[EarlierBaseline.__struct_fields__]).order_by(baselines.c.id)
    earlier = db.execute(query.filter_by(deployment_id=watch.deployment.id))
    summary = asdict(watch.detector.describe_baseline())
    return Baseline(**summary, earlier=[EarlierBaseline(*row) for row in earlier])
