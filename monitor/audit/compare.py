"""Compare two versions like for like, from the rollups by segment."""

from collections.abc import Sequence

import sqlalchemy as sa

from specwatch import strata
from specwatch.catalogue.labels import OTHER
from specwatch.errors import BadInput, CannotTell
from specwatch.finding import Estimate
from specwatch.monitor.audit.history import SUMS, measures, rollups_of, versions_in
from specwatch.monitor.audit.messages import (
    CompareQuestion,
    Comparison,
    NotFound,
    SegmentComparison,
    Side,
)
from specwatch.monitor.audit.scope import Span, coverage, deployments_named, span_of
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.schema import acceptance


def compare(db: sa.Connection, question: CompareQuestion) -> Comparison:
    span = span_of(question)
    deployment, numbers_a, numbers_b = _find_versions(db, question, span)
    side_a, a, k = _read_side(db, deployment, question.a, numbers_a, span)
    side_b, b, _ = _read_side(db, deployment, question.b, numbers_b, span)
    whole = strata.compare(a, b)
    if whole is None:
        raise CannotTell(
            f"{question.a!r} and {question.b!r} have too few requests of the same kind to be "
            f"compared; each needs at least {strata.MIN_REQUESTS}, and an engine's counters alone "
            "hold none"
        )
    side_a.compared_requests, side_b.compared_requests = whole.matched_before, whole.matched_after
    change = whole.like_for_like
    return Comparison(
        deployment=deployment.name,
        a=side_a,
        b=side_b,
        verdict="worse"
        if change.high < 0
        else "better"
        if change.low > 0
        else "no_clear_difference",
        like_for_like=_rounded(change),
        length_change_ratio=_rounded(whole.length_change_ratio(k)) if k else None,
        mix=round(whole.mix, 6),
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


def _rounded(estimate: Estimate) -> Estimate:
    return Estimate(round(estimate.value, 6), round(estimate.low, 6), round(estimate.high, 6))


def _read_side(
    db: sa.Connection, deployment: Deployment, name: str, numbers: list[int], span: Span
) -> tuple[Side, dict[str, strata.Sums], int | None]:
    """With its sums by segment, and the tokens that it drafted a step."""
    served = [row for row in versions_in(db, deployment, span) if row.number in numbers]
    span = Span(
        max(span.since, min(row.first_seen_at for row in served)),
        min(span.until, max(row.last_seen_at for row in served) + 1),
    )
    width_s = coverage(db, deployment, "segment", span).width_for_totals()
    query = sa.select(*SUMS).where(
        rollups_of(deployment, "segment"),
        span.periods(acceptance, width_s),
        acceptance.c.version.in_(numbers),
    )
    rows = db.execute(query.add_columns(acceptance.c.name).group_by(acceptance.c.name)).all()
    sums = {
        row.name: strata.Sums(int(row.alphas), row.alpha_sum, row.alpha_square_sum)
        for row in rows
        if row.name != OTHER  # the overflow holds requests of every kind
    }
    total = db.execute(query).one()
    k = round(total.drafted / total.steps) if total.steps else None
    return Side(name=name, versions=numbers, **(measures(total) if rows else {})), sums, k


def _find_versions(
    db: sa.Connection, question: CompareQuestion, span: Span
) -> tuple[Deployment, list[int], list[int]]:
    matches = []
    for deployment in deployments_named(db, question.deployment):
        served = versions_in(db, deployment, span)
        matches.append((deployment, _select(question.a, served), _select(question.b, served)))
    both = [(deployment, a, b) for deployment, a, b in matches if a and b]
    if not both:
        missing = question.b if any(a for _, a, _ in matches) else question.a
        raise NotFound(f"no version {missing!r} to compare; `specwatch audit versions` lists them")
    if len(both) > 1:
        raise BadInput("several deployments have these versions; pick one with --deployment")
    if shared := set(both[0][1]) & set(both[0][2]):
        raise BadInput(f"{question.a!r} and {question.b!r} both mean version {min(shared)}")
    return both[0]


def _select(text: str, served: Sequence[Row]) -> list[int]:
    """By a whole name, else by number, else by the one name that starts with the text."""
    names: dict[str, set[int]] = {}
    for row in served:
        for name in filter(None, (row.target, row.draft, row.method, row.engine_version)):
            names.setdefault(name, set()).add(row.number)
    pairs = {row.number for row in served if text == f"{row.target},{row.draft}"}
    numbered = {row.number for row in served if text.removeprefix("#") == str(row.number)}
    if found := names.get(text) or pairs or numbered:
        return sorted(found)
    starting = [name for name in names if text and name.startswith(text)]
    if len(starting) > 1:
        raise BadInput(f"{text!r} could be {starting[0]!r} or {starting[1]!r}; write more of it")
    return sorted(names[starting[0]]) if starting else []
