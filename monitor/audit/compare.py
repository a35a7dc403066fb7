"""Compare two versions like for like: from raw records with features, or else from sums."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import sqlalchemy as sa

from specwatch import strata
from specwatch.catalogue.labels import MAX_ADAPTERS, OTHER, adapter_label
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.monitor.audit.history import measures, named_sums
from specwatch.monitor.audit.messages import (
    CompareBy,
    CompareQuestion,
    Comparison,
    SegmentComparison,
    Side,
)
from specwatch.monitor.audit.scope import span_of
from specwatch.monitor.audit.side_sums import SideSums, TrafficFilter, read_sides
from specwatch.monitor.audit.sides import NamedSide, find_sides
from specwatch.record import Record
from specwatch.segment import UNLABELLED, band_limits, context_and_adapter, context_band

_LEAST_RAW_REQUESTS = 100
"""With fewer on a side, the sums of labelled traffic say more."""
_Strata = dict[str, strata.AlphaSums]


class _Change(NamedTuple):
    alpha: Estimate
    alpha_before: float
    mix: float
    compared: tuple[int, int]


class _Part(NamedTuple):
    """One side's share of a row of the table."""

    requests: list[Record]
    strata: _Strata


def compare(db: sa.Connection, question: CompareQuestion) -> Comparison:
    span, traffic = span_of(question), TrafficFilter.of(question)
    deployment, *named = find_sides(db, question.a, question.b, question.deployment, span)
    reading = read_sides(db, deployment, named, span, traffic, is_split=question.by != "segment")
    a, b = reading.served
    for side, sums in zip(named, reading.served, strict=True):
        if not (traffic.is_all or sums.segments or sums.requests):
            lack = f"no request of {side.text!r} is known to have that adapter and context"
            raise CannotTell("; ".join([lack, "see `specwatch audit acceptance --by adapter`"]))
    change = _like_for_like(a.requests, b.requests, _labelled(a), _labelled(b))
    if change is None:
        raise CannotTell(
            f"{question.a!r} and {question.b!r} have too few requests of the same kind to be "
            "compared. A request's kind is known from its workload label, or from its features "
            "while its raw record is kept; an engine's counters alone hold no requests"
        )
    alpha, total = change.alpha, named_sums(_total(a.segments.values()))
    k = round(total["drafted"] / total["steps"]) if total.get("steps") else None
    length = strata.length_change_ratio(change.alpha_before, alpha, k) if k else None
    rows, left_out = _table(a, b, question.by)
    if left_out and question.by != "segment":
        reading.notes.append(
            f"The table leaves out {left_out:,} more. It has at most {MAX_ADAPTERS} rows, and each "
            "needs enough like requests of both versions."
        )
    return Comparison(
        deployment=deployment.name,
        a=_side(named[0], a, change.compared[0]),
        b=_side(named[1], b, change.compared[1]),
        verdict="worse" if alpha.high < 0 else "better" if alpha.low > 0 else "no_clear_difference",
        like_for_like=_rounded(alpha),
        length_change_ratio=length and _rounded(length),
        mix=round(change.mix, 6),
        segments=rows,
        by=question.by,
        adapter=question.adapter,
        min_prompt_tokens=question.min_prompt_tokens,
        max_prompt_tokens=question.max_prompt_tokens,
        source=reading.source,
        notes=reading.notes,
    )


def _side(named: NamedSide, sums: SideSums, compared: int) -> Side:
    return Side(
        name=named.text,
        versions=named.numbers,
        since=sums.span.since,
        until=sums.span.until,
        compared_requests=compared,
        **(measures(_total(sums.segments.values())) if sums.segments else {}),
    )


def _total(rows: Iterable[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*rows, strict=True)]


def _labelled(side: SideSums) -> _Strata:
    """The overflow holds requests of every kind, and a crude class of prompt holds many topics."""
    return {
        name: strata.AlphaSums(int(sums["alphas"]), sums["alpha_sum"], sums["alpha_square_sum"])
        for name, sums in zip(side.segments, map(named_sums, side.segments.values()), strict=True)
        if name != OTHER and not name.startswith((f"{UNLABELLED},", "~"))
    }


def _table(a: SideSums, b: SideSums, by: CompareBy) -> tuple[list[SegmentComparison], int]:
    """With the number of names that have no row."""
    first, second = _parts(a, by), _parts(b, by)

    def size(name: str) -> tuple[int, str]:
        parts = first[name], second[name]
        return min(
            len(p.requests) + sum(s.requests for s in p.strata.values()) for p in parts
        ), name

    names = sorted(first.keys() & second.keys(), key=size, reverse=True)
    rows = []
    for name in names if by == "segment" else names[:MAX_ADAPTERS]:
        (raw_a, sums_a), (raw_b, sums_b) = first[name], second[name]
        if change := _like_for_like(raw_a, raw_b, sums_a, sums_b):
            rows.append(
                SegmentComparison(
                    segment=name,
                    requests_a=change.compared[0],
                    requests_b=change.compared[1],
                    alpha_a=round(change.alpha_before, 6),
                    alpha_b=round(change.alpha_before + change.alpha.value, 6),
                    change=_rounded(change.alpha),
                )
            )
    order = band_limits if by == "context" else str
    return sorted(rows, key=lambda row: order(row.segment)), len(first | second) - len(rows)


def _parts(side: SideSums, by: CompareBy) -> dict[str, _Part]:
    parts: dict[str, _Part] = defaultdict(lambda: _Part([], {}))

    def name_of(band: str | None, adapter: str | None) -> str:
        return (band if by == "context" else adapter_label(adapter)) or ""

    for segment, sums in _labelled(side).items():
        name = segment if by == "segment" else name_of(*context_and_adapter(segment))
        parts[name].strata[segment] = sums
    for record in side.requests if by != "segment" else ():
        parts[name_of(context_band(record.prompt_tokens), record.adapter)].requests.append(record)
    return dict(parts)


def _like_for_like(
    raw_a: Sequence[Record], raw_b: Sequence[Record], a: _Strata, b: _Strata
) -> _Change | None:
    """Topics change under one label too, so features come first wherever there are enough."""
    whole = strata.compare(a, b)
    featured = min(sum(record.features is not None for record in raw) for raw in (raw_a, raw_b))
    if featured >= (_LEAST_RAW_REQUESTS if whole else 1):
        return _from_records(raw_a, raw_b)
    if whole is None:
        return None
    compared = whole.matched_before, whole.matched_after
    return _Change(whole.like_for_like, whole.expected_alpha, whole.mix, compared)


def _from_records(a: Sequence[Record], b: Sequence[Record]) -> _Change | None:
    from specwatch.drift.gate.acceptance import alpha_difference  # other commands start sooner
    from specwatch.drift.stats.like_for_like import Matched

    matched = Matched(a, b)
    found, k = alpha_difference(matched)
    if found is None or not matched.controlled:
        return None
    alphas = [sample.alpha_at(k) for sample in matched.samples]
    first_of_b = len(alphas) - int(matched.is_after.sum())
    mix = fmean(alphas[first_of_b:]) - fmean(alphas[:first_of_b]) - found.change.value
    return _Change(found.change, found.before, mix, (found.matched_before, found.matched_after))


def _rounded(estimate: Estimate) -> Estimate:
    return Estimate(round(estimate.value, 6), round(estimate.low, 6), round(estimate.high, 6))
