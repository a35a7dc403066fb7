"""`baseline adopt`: make a version's baseline from its stored records, and put it in place.

All the work is done before the store is locked, so ingest goes on meanwhile.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import asdict

from specwatch.drift.rollout.adoption import (
    CannotAdopt,
    LeftOut,
    NewBaseline,
    check_pages,
    make_detector_set,
)
from specwatch.drift.version import Version
from specwatch.errors import BadInput
from specwatch.ingest import Order
from specwatch.monitor.audit import baselines
from specwatch.monitor.audit.messages import BaselineAnswer, Reset, SpanQuestion
from specwatch.monitor.audit.scope import span_of
from specwatch.monitor.audit.version_records import (
    NamedVersion,
    find_version,
    sample_records,
    version_in,
)
from specwatch.monitor.detector_job import DetectorJob
from specwatch.monitor.store.collectors import give_order
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.schema import findings
from specwatch.settings.model import Settings

SAMPLE_RECORDS = 4000
"""As many as a provisional baseline takes at once."""
_MOST_FINDINGS = 1000
_PROBED_REPLICAS = 3
_Text = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*$")]


class Adoption(Reset, kw_only=True):
    version: Annotated[_Text, Meta(description="A target, a draft, TARGET,DRAFT or a number.")]
    since: Annotated[_Text | None, Meta(description="Use only records from this time on.")] = None
    until: Annotated[_Text | None, Meta(description="And only up to this one.")] = None


class Adopted(BaselineAnswer, frozen=True, kw_only=True):
    probe_prompts: Annotated[int, Meta(description="Those that have a reference.")]
    replaced: Annotated[int | None, Meta(description="The id of the old one, if there was one.")]
    left_out: list[LeftOut]
    accepted: Annotated[list[str], Meta(description="The ids of the findings that ended.")]


class Prepared(NamedTuple):
    change: Adoption
    named: NamedVersion
    since: float
    made: NewBaseline
    job: DetectorJob


def prepare(store: Store, change: Adoption, settings: Settings) -> Prepared:
    span = span_of(SpanQuestion(since=change.since, until=change.until))
    with store.reading() as db:
        named = find_version(db, change.version, change.deployment)
        settings = baselines.as_the_monitor(db, named.deployment, settings)
        job = baselines.restored(db, named.deployment, settings)
        first_ts = max(span.since, min(row.first_seen_at for row in named.entries))
        meanwhile = read_findings(
            db,
            findings.c.deployment_id == named.deployment.id,
            IS_OPEN | (findings.c.resolved_at >= first_ts),
            limit=_MOST_FINDINGS,
        )
    serving = _serving(job, named)
    with _refusing(named):
        check_pages(meanwhile, serving, span.since)
        size = max(SAMPLE_RECORDS, settings.drift.baseline_requests)
        made = make_detector_set(
            sample_records(store, named, span, size),
            named.version,
            usual=job.detector.references()[0].baseline,
            findings=meanwhile,
            serving=serving,
            since=span.since,
            settings=settings.drift,
            now=time.time(),
        )
    with store.reading() as db:  # the monitor has gone on, and catching up may take seconds
        job = baselines.restored(db, named.deployment, settings, job)
    return Prepared(change, named, span.since, made, job)


def adopt(db: sa.Connection, prepared: Prepared, settings: Settings) -> Adopted:
    change, named, since, made, warm = prepared
    baselines.lock(db, named.deployment)
    job = baselines.restored(db, named.deployment, settings, warm)
    before, serving = job.detector.open_findings(), _serving(job, named)
    with _refusing(named):
        check_pages(before, serving, since)
    kept = baselines.keep(db, job)
    job.note(job.detector.adopt(made.detector_set, named.others, time.time(), change.by))
    ended = [
        each.id
        for each in before
        if each.id in job.changed and job.changed[each.id].ending == "accepted"
    ]
    baseline = baselines.commit(db, job, change, "adopt_baseline", kept, f"version {named.name}")
    prompts = len(made.detector_set.probes.reference().prompts)
    if not prompts:  # the next routine round may be an hour away, and a skew come first
        order = Order("run_probes", "for the adopted baseline")
        give_order(db, named.deployment.id, sorted(serving)[:_PROBED_REPLICAS], order)
    return Adopted(
        **asdict(baseline),
        probe_prompts=prompts,
        replaced=kept,
        left_out=made.left_out,
        accepted=ended,
    )


def _serving(job: DetectorJob, named: NamedVersion) -> set[str]:
    own = [version_in(row) for row in named.entries]
    return {
        name
        for name, replica in job.detector.presence.present().items()
        if replica.reported
        and not all(map(version_in(Version(*replica.reported)).changes_from, own))
    }


@contextlib.contextmanager
def _refusing(named: NamedVersion) -> Iterator[None]:
    try:
        yield
    except CannotAdopt as refusal:
        raise BadInput(f"cannot adopt {named.name!r}: {refusal}") from None
