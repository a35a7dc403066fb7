"""Compare two versions like for like: from raw records with features, or else from rollups."""

from statistics import fmean
from typing import NamedTuple

import sqlalchemy as sa

from specwatch import strata
from specwatch.catalogue.labels import OTHER
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.monitor.audit.history import SUMS, measures, rollups_of
from specwatch.monitor.audit.messages import CompareQuestion, Comparison, SegmentComparison, Side
from specwatch.monitor.audit.scope import Span, coverage, span_of
from specwatch.monitor.audit.sides import Named, find_sides, read_recent
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.schema import acceptance
from specwatch.record import Record
from specwatch.segment import UNLABELLED

_LEAST_RAW_REQUESTS = 100
"""With fewer on a side, the rollups of labelled traffic say more."""
_Strata = dict[str, strata.Sums]


class _Change(NamedTuple):
    alpha: Estimate
    alpha_before: float
    mix: float
    compared: tuple[int, int]


def compare(db: sa.Connection, question: CompareQuestion) -> Comparison:
    span = span_of(question)
    deployment, *named = find_sides(db, question.a, question.b, question.deployment, span)
    (side_a, a, k), (side_b, b, _) = (_read_side(db, deployment, side, span) for side in named)
    raw_a, raw_b = (read_recent(db, deployment, side, span).requests for side in named)
    change = _like_for_like(raw_a, raw_b, a, b)
    if change is None:
        raise CannotTell(
            f"{question.a!r} and {question.b!r} have too few requests of the same kind to be "
            "compared. A request's kind is known from its workload label, or from its features "
            "while its raw record is kept; an engine's counters alone hold no requests"
        )
    side_a.compared_requests, side_b.compared_requests = change.compared
    alpha = change.alpha
    length = strata.length_change_ratio(change.alpha_before, alpha, k) if k else None
    return Comparison(
        deployment=deployment.name,
        a=side_a,
        b=side_b,
        verdict="worse" if alpha.high < 0 else "better" if alpha.low > 0 else "no_clear_difference",
        like_for_like=_rounded(alpha),
        length_change_ratio=length and _rounded(length),
        mix=round(change.mix, 6),
        segments=[
            SegmentComparison(
                segment=name,
                requests_a=a[name].requests,
                requests_b=b[name].requests,
                alpha_a=round(part.alpha_before, 6),
                alpha_b=round(part.alpha_after, 6),
                change=_rounded(part.like_for_like),
            )
            for name in sorted(a.keys() & b)
            if (part := strata.compare({name: a[name]}, {name: b[name]}))
        ],
    )


def _like_for_like(
    raw_a: list[Record], raw_b: list[Record], a: _Strata, b: _Strata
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


def _from_records(a: list[Record], b: list[Record]) -> _Change | None:
    from specwatch.drift.gate.acceptance import alpha_difference  # other commands start sooner
    from specwatch.drift.matching import Matched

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


def _read_side(
    db: sa.Connection, deployment: Deployment, named: Named, span: Span
) -> tuple[Side, _Strata, int | None]:
    """With its sums by labelled segment, and the tokens that it drafted a step."""
    span = Span(
        max(span.since, min(entry.first_seen_at for entry in named.entries)),
        min(span.until, max(entry.last_seen_at for entry in named.entries) + 1),
    )
    width_s = coverage(db, deployment, "segment", span).width_for_totals()
    query = sa.select(*SUMS).where(
        rollups_of(deployment, "segment"),
        span.periods(acceptance, width_s),
        acceptance.c.version.in_(named.numbers),
    )
    rows = db.execute(query.add_columns(acceptance.c.name).group_by(acceptance.c.name)).all()
    sums = {
        row.name: strata.Sums(int(row.alphas), row.alpha_sum, row.alpha_square_sum)
        for row in rows
        # The overflow holds requests of every kind, and a crude class of prompt holds many topics.
        if row.name != OTHER and not row.name.startswith((f"{UNLABELLED},", "~"))
    }
    total = db.execute(query).one()
    k = round(total.drafted / total.steps) if total.steps else None
    return (
        Side(name=named.text, versions=named.numbers, **(measures(total) if rows else {})),
        sums,
        k,
    )
