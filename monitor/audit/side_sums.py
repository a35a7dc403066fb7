"""What each of two versions served in a span, by segment: from rollups, or from raw records."""

from collections import deque
from collections.abc import Sequence
from math import inf
from operator import attrgetter
from typing import Literal, NamedTuple

import sqlalchemy as sa

from specwatch.catalogue.labels import OTHER
from specwatch.errors import BadInput
from specwatch.monitor.audit import sides
from specwatch.monitor.audit.history import SUMS, rollups_of
from specwatch.monitor.audit.kept import NotKept, drafted_records
from specwatch.monitor.audit.messages import CompareQuestion
from specwatch.monitor.audit.scope import Span, coverage
from specwatch.monitor.audit.sides import Membership, NamedSide, read_recent
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.grouping import add_cells
from specwatch.monitor.store.rollups import HOUR
from specwatch.monitor.store.schema import acceptance
from specwatch.monitor.wording import moment
from specwatch.record import Record
from specwatch.segment import band_limits, context_and_adapter, context_band
from specwatch.strata import stratum

_MOST_RAW_SEGMENTS = 20_000


class TrafficFilter(NamedTuple):
    """The requests that a comparison is narrowed to."""

    adapter: str | None
    """Empty for the base model, and None for any."""
    prompt_tokens: tuple[int, float] | None

    @classmethod
    def of(cls, question: CompareQuestion) -> "TrafficFilter":
        least, most = question.min_prompt_tokens, question.max_prompt_tokens
        limits = least or 0, inf if most is None else most
        if limits[0] > limits[1]:
            raise BadInput(f"min_prompt_tokens ({least}) is above max_prompt_tokens ({most})")
        return cls(question.adapter, None if limits == (0, inf) else limits)

    @property
    def is_all(self) -> bool:
        return self == (None, None)

    def has(self, record: Record) -> bool:
        if record.source == "scrape":  # a window of counters mixes all kinds
            return self.is_all
        size = record.prompt_tokens
        return self._has(record.adapter, None if size is None else (size, size))

    def reaches_into(self, segment: str) -> bool:
        if segment == OTHER:
            return self.is_all
        band, adapter = context_and_adapter(segment)
        return self._has(adapter, band_limits(band) if band else None)

    def _has(self, adapter: str | None, sizes: tuple[int, float] | None) -> bool:
        if (wanted := self.prompt_tokens) and (
            sizes is None or sizes[1] < wanted[0] or sizes[0] > wanted[1]
        ):
            return False
        return self.adapter in (None, adapter or "")


class SideSums(NamedTuple):
    span: Span
    """The time that the sums are of."""
    segments: dict[str, list[float]]
    """In the order of ACCEPTANCE_SUMS."""
    requests: Sequence[Record]
    """The newest that are still kept, in order of time."""


class BothSides(NamedTuple):
    served: list[SideSums]
    source: Literal["rollups", "records"]
    notes: list[str]


def read_sides(
    db: sa.Connection,
    deployment: Deployment,
    named: Sequence[NamedSide],
    span: Span,
    traffic: TrafficFilter,
    *,
    is_split: bool,
) -> BothSides:
    """Raw records are slow to read, so they only answer what the rollups cannot do exactly."""
    asked = [_while_served(side, span) for side in named]
    widths = [coverage(db, deployment, "segment", own).width_for_totals() for own in asked]
    covered = [_while_served(s, span.rounded(w)) for s, w in zip(named, widths, strict=True)]
    sums = [_from_rollups(db, deployment, *each) for each in zip(named, asked, widths, strict=True)]
    flaws = _flaws_of_bands(traffic)
    if covered != asked:
        whole = _hull(covered)
        flaws.append(
            f"The sums are of whole {'days' if max(widths) > HOUR else 'hours'}, from "
            f"{moment(whole.since)}Z to {moment(whole.until)}Z, and not of the time asked for"
        )
    if (is_split or not traffic.is_all) and any(OTHER in segments for segments in sums):
        flaws.append("Requests of rare segments are left out")
    notes = []
    if flaws or not traffic.is_all:
        try:
            exact = _from_records(db, deployment, named, asked, traffic)
            if any(OTHER in side.segments for side in exact):
                notes = [f"Only the first {_MOST_RAW_SEGMENTS:,} segments of a side are compared."]
            return BothSides(exact, "records", notes)
        except NotKept as why:
            notes = [f"{flaw}, as {why}." for flaw in flaws]
    served = [
        SideSums(
            own,
            {name: row for name, row in segments.items() if traffic.reaches_into(name)},
            read_recent(db, deployment, side, span, only=traffic.has).requests,
        )
        for side, own, segments in zip(named, covered, sums, strict=True)
    ]
    return BothSides(served, "rollups", notes)


def _flaws_of_bands(traffic: TrafficFilter) -> list[str]:
    if (asked := traffic.prompt_tokens) is None:
        return []
    least = band_limits(context_band(asked[0]) or "")[0]
    most = inf if asked[1] == inf else band_limits(context_band(int(asked[1])) or "")[1]
    reach = "or more" if most == inf else f"to {most:,}"
    flaw = f"The sums are of whole bands of context, {least:,} {reach} tokens"
    return [] if (least, most) == asked else [flaw]


def _while_served(side: NamedSide, span: Span) -> Span:
    return Span(
        max(span.since, min(entry.first_seen_at for entry in side.entries)),
        min(span.until, max(entry.last_seen_at for entry in side.entries) + 1),
    )


def _hull(spans: Sequence[Span]) -> Span:
    return Span(min(span.since for span in spans), max(span.until for span in spans))


def _from_rollups(
    db: sa.Connection, deployment: Deployment, side: NamedSide, span: Span, width_s: int
) -> dict[str, list[float]]:
    query = sa.select(acceptance.c.name, *SUMS).where(
        rollups_of(deployment, "segment"),
        span.periods(acceptance, width_s),
        acceptance.c.version.in_(side.numbers),
    )
    return {name: sums for name, *sums in db.execute(query.group_by(acceptance.c.name))}


def _from_records(
    db: sa.Connection,
    deployment: Deployment,
    named: Sequence[NamedSide],
    spans: Sequence[Span],
    traffic: TrafficFilter,
) -> list[SideSums]:
    segments: list[dict[str, list[float]]] = [{} for _ in named]
    newest: list[deque[Record]] = [deque(maxlen=sides.MOST_REQUESTS) for _ in named]
    readers = list(zip(map(Membership, named), segments, newest, strict=True))
    for record, sums in drafted_records(db, deployment, _hull(spans)):
        for belongs, own, requests in readers if traffic.has(record) else ():
            if belongs(record):
                name = stratum(record)
                is_known = name in own or len(own) < _MOST_RAW_SEGMENTS
                add_cells(own, [(name if is_known else OTHER, sums)], inf)
                if record.source != "scrape":
                    requests.append(record)
    return [
        SideSums(span, own, sorted(requests, key=attrgetter("ts")))
        for span, own, requests in zip(spans, segments, newest, strict=True)
    ]
