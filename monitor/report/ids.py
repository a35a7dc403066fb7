"""The `request_id`s behind a finding or a row of `retrain_on`, from the records that are kept."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from specwatch.catalogue.labels import adapter_label
from specwatch.drift.traffic_kinds import cell_of, traffic_of
from specwatch.finding import Finding, Marks
from specwatch.loops import is_looping
from specwatch.monitor.audit.messages import FindingQuestion, NotFound
from specwatch.monitor.audit.scope import Span, coverage, deployments_named, span_of
from specwatch.monitor.audit.trail import find_finding
from specwatch.monitor.report.messages import IdsQuestion, RequestIds
from specwatch.monitor.report.reading import (
    read_traffic,
    sum_acceptance,
    sum_of_replicas,
    window_of,
)
from specwatch.monitor.report.retraining import ID_PREFIX, cells_of, row_id
from specwatch.monitor.store import schema
from specwatch.monitor.store.blocks import Block, blocks_in, newest
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.periods import PeriodRange
from specwatch.monitor.store.rollups import HOUR
from specwatch.monitor.store.versions import identity_of
from specwatch.record import MAX_COUNT, UNNAMED_REPLICA, Record
from specwatch.segment import option_in_words, options_of, segment_of
from specwatch.settings.model import Settings
from specwatch.strata import request_alpha

MAX_READ_RECORDS = 1_000_000
_ROW_ID = re.compile(rf"{ID_PREFIX}(\d{{1,9}})-(\d\d?)-[0-9a-f]{{8}}")


class _Selection(NamedTuple):
    deployment: Deployment
    span: Span
    words: str
    takes: Callable[[Record], bool]
    requests: int | None = None
    """How many the rollups counted, where they tell these requests from others."""
    share: float = 1.0
    """Otherwise, about their share of all."""


def request_ids(store: Store, question: IdsQuestion, _: Settings) -> RequestIds:
    with store.reading() as db:
        is_row = question.of.startswith(ID_PREFIX)
        chosen = _of_row(db, question) if is_row else _of_finding(db, question)
        blocks, starts_at, is_cut = _what_to_read(db, chosen)
    ids: dict[str, None] = {}
    found = without_id = 0
    for record in _records(store, blocks):
        if record.source != "scrape" and not record.probe and chosen.takes(record):
            found += 1
            if record.request_id:
                ids[record.request_id] = None
            else:
                without_id += 1
    expired = 0
    if chosen.requests is not None:
        expired = max(0, chosen.requests - found)
    elif starts_at > chosen.span.since:
        with store.reading() as db:
            expired = round(chosen.share * _requests_before(db, chosen, starts_at))
    return RequestIds(
        deployment=chosen.deployment.name,
        selection=chosen.words,
        request_ids=list(ids)[-question.limit :],
        without_id=without_id,
        over_limit=max(0, len(ids) - question.limit),
        expired=expired,
        expired_is_estimate=bool(expired) and chosen.requests is None,
        unread_before=starts_at if is_cut else None,
    )


def _of_row(db: sa.Connection, question: IdsQuestion) -> _Selection:
    if match := _ROW_ID.fullmatch(question.of):
        number, usual = int(match[1]), int(match[2])
        for deployment in deployments_named(db, question.deployment):
            window = window_of(db, deployment, question)
            if window and (chosen := _row_in(db, deployment, window, question.of, number, usual)):
                return chosen
    raise NotFound(f"no traffic {question.of!r} in this span; `specwatch report` gives the ids")


def _row_in(
    db: sa.Connection,
    deployment: Deployment,
    window: PeriodRange,
    wanted: str,
    number: int,
    usual: int,
) -> _Selection | None:
    cells = {
        cell: sums
        for cell, sums in cells_of(read_traffic(db, deployment, window)[0], number).items()
        if row_id(deployment.name, number, usual, traffic_of(cell, usual)) == wanted
    }
    of_number = sa.select(schema.versions).filter_by(deployment_id=deployment.id, number=number)
    if not cells or (version := db.execute(of_number).first()) is None:
        return None
    traffic, identity = traffic_of(next(iter(cells)), usual), identity_of(version)

    def takes(record: Record) -> bool:
        labels = record.workload or "", adapter_label(record.adapter) or ""
        if labels != traffic[:2] or identity_of(record) != identity:
            return False
        totals = record.tally() if cell_of(record, *labels) in cells else None
        return bool(totals and totals.offered and totals.steps)

    span = Span(
        max(window.since, version.first_seen_at), min(window.until, version.last_seen_at + 1e-3)
    )
    requests = round(sum(sums.requests for sums in cells.values()))
    return _Selection(deployment, span, f"{traffic}, on version #{number}", takes, requests)


def _of_finding(db: sa.Connection, question: IdsQuestion) -> _Selection:
    finding = find_finding(db, FindingQuestion(id=question.of))
    [deployment], asked = deployments_named(db, finding.deployment), span_of(question)
    ended = finding.resolved_at or deployment.newest_ts or 0
    span = Span(max(asked.since, finding.change_at), min(asked.until, ended + 1e-3))
    replicas, marks = set(finding.replicas), _marks_of(finding)
    changes = [c for c in finding.identity_changes if c.field in ("target", "draft") and c.before]
    only_loops = finding.verdict == "degenerate_output"

    def takes(record: Record) -> bool:
        return (
            (record.replica or UNNAMED_REPLICA) in replicas
            and not any(getattr(record, change.field) == change.before for change in changes)
            and (not only_loops or bool(is_looping(record)))
            and _bears(record, marks)
        )

    share = (finding.traffic_share or 1) * _share_of_replicas(db, deployment, span, replicas)
    return _Selection(deployment, span, _in_words(finding), takes, share=share)


def _marks_of(finding: Finding) -> Marks:
    marks = finding.marks or Marks()
    if least := finding.min_prompt_tokens:
        sizes = marks.prompt_tokens or (least, MAX_COUNT)
        marks = replace(marks, prompt_tokens=(max(least, sizes[0]), sizes[1]))
    return replace(marks, adapter=finding.adapter or marks.adapter)


def _bears(record: Record, marks: Marks) -> bool:
    prefix_hash = record.features.prefix_hash if record.features else None
    pairs = (
        (marks.workload, record.workload),
        (marks.adapter, record.adapter),
        (marks.client, record.client),
        (marks.prefix_hash, prefix_hash),
    )
    if any(wanted and wanted != value for wanted, value in pairs):
        return False
    if marks.options and not set(marks.options).issubset(options_of(segment_of(record))):
        return False
    if (sizes := marks.prompt_tokens) and not sizes[0] <= (record.prompt_tokens or 0) <= sizes[1]:
        return False
    if marks.max_alpha is None:
        return True
    alpha = request_alpha(record)
    return alpha is not None and alpha <= marks.max_alpha


def _in_words(finding: Finding) -> str:
    what = "The looping outputs" if finding.verdict == "degenerate_output" else "The requests"
    marks = asdict(_marks_of(finding))
    shown = list(map(option_in_words, marks.pop("options")))
    shown += [f"{name} {value}" for name, value in marks.items() if value]
    like = f", with {', '.join(shown)}" if shown else ""
    return f"{what} on the replicas of {finding.id} while it lasted{like}"


def _share_of_replicas(
    db: sa.Connection, deployment: Deployment, span: Span, replicas: set[str]
) -> float:
    width_s = max(HOUR, coverage(db, deployment, "replica", span).widths[0])
    requests = sum_acceptance(
        db, deployment, PeriodRange.around(*span, width_s), "replica", "requests"
    )
    ours = sum_of_replicas(requests, replicas)
    return ours / sum(requests.values()) if ours else 1.0


def _requests_before(db: sa.Connection, chosen: _Selection, ts: float) -> float:
    gone = Span(chosen.span.since, min(ts, chosen.span.until))
    covered = coverage(db, chosen.deployment, "workload", gone)
    window = PeriodRange.around(*gone, covered.widths[0])
    requests = sum(sum_acceptance(db, chosen.deployment, window, "workload", "requests").values())
    return requests * (gone.until - gone.since) / max(1, window.until - window.since)


def _what_to_read(db: sa.Connection, chosen: _Selection) -> tuple[list[Block], float, bool]:
    """With the time from which all records are read, and whether more are kept."""
    kept = blocks_in(db, chosen.deployment.id, *chosen.span)
    blocks = newest(kept, MAX_READ_RECORDS)[::-1]
    is_cut, batches = len(blocks) < len(kept), schema.batches
    query = sa.select(batches.c.first, batches.c.first_ts).order_by(batches.c.first).limit(1)
    query = query.filter_by(deployment_id=chosen.deployment.id)
    start = db.execute(query.where(batches.c.first >= (blocks[0].first if is_cut else 0))).first()
    if start is None:
        return blocks, chosen.span.until, False
    return blocks, start.first_ts if start.first else 0, is_cut


def _records(store: Store, blocks: list[Block]) -> Iterator[Record]:
    for block in blocks:
        with store.reading() as db:  # not held while they are decoded
            records = block.records(db)
        yield from records
