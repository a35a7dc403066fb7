"""Resolve what a question is about: deployments, versions, time, and the rollups that cover it."""

import difflib
import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.drift.rollout.tracker import name_of
from specwatch.errors import BadInput
from specwatch.methods import counted_method
from specwatch.monitor.audit.messages import NotFound, SpanQuestion
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.deployments import Deployment, list_deployments
from specwatch.monitor.store.rollups import DAY, WIDTHS, Facet
from specwatch.monitor.store.schema import acceptance
from specwatch.record import MAX_TS
from specwatch.times import parse_time

_MAX_PERIODS = 400


class Span(NamedTuple):
    since: float = 0
    until: float = 2 * MAX_TS

    def rounded(self, width_s: int) -> "Span":
        """Outward, to whole periods."""
        return Span(self.since // width_s * width_s, -(-self.until // width_s) * width_s)

    def periods(self, table: sa.Table, width_s: int) -> sa.ColumnElement[bool]:
        """The rollups that reach into the span, so its ends are rounded outward."""
        first, last = int(self.since) // width_s * width_s, -int(-self.until // 1) - 1
        return (table.c.width_s == width_s) & table.c.ts.between(first, last)


def span_of(scope: SpanQuestion) -> Span:
    now, everything = time.time(), Span()
    since = parse_time(scope.since, "since", now) if scope.since else everything.since
    until = parse_time(scope.until, "until", now) if scope.until else everything.until
    if since > until:
        raise BadInput(f"since ({scope.since}) is later than until ({scope.until})")
    return Span(since, until)


def deployments_named(db: sa.Connection, name: str | None) -> list[Deployment]:
    """All of them without a name. A wrong name is an error, or it would look like good news."""
    known = list_deployments(db)
    found = [deployment for deployment in known if name in (None, deployment.name)]
    if name is not None and not found:
        nearest = difflib.get_close_matches(name, [each.name for each in known], n=5, cutoff=0)
        hint = f"there is {', '.join(map(repr, nearest))}" if known else "there is none yet"
        raise NotFound(f"no deployment {name!r}; {hint}")
    return found


def one_deployment(db: sa.Connection, name: str | None) -> Deployment:
    found = deployments_named(db, name)
    if not found:
        raise NotFound("the store has no deployment yet")
    if len(found) > 1:
        names = ", ".join(repr(deployment.name) for deployment in found[:10])
        raise BadInput(f"there are {len(found)} deployments; pick one with --deployment: {names}")
    return found[0]


def select_versions(text: str, served: Sequence[Row]) -> list[int]:
    """By a whole name, else by number, else by the one name that starts with the text."""
    names: dict[str, set[int]] = {}
    joined = set()
    for row in served:
        own = row.target, row.draft, row.method, row.engine_version
        for name in filter(None, own):
            names.setdefault(name, set()).add(row.number)
        counted = (*own[:2], counted_method(row.method, row.engine_version))
        if text in (f"{row.target},{row.draft}", name_of(own, 3), name_of(counted, 3)):
            joined.add(row.number)
    numbered = {row.number for row in served if text.removeprefix("#") == str(row.number)}
    if found := names.get(text) or joined or numbered:
        return sorted(found)
    starting = [name for name in names if text and name.startswith(text)]
    if len(starting) > 1:
        raise BadInput(f"{text!r} could be {starting[0]!r} or {starting[1]!r}; write more of it")
    return sorted(names[starting[0]]) if starting else []


class Coverage(NamedTuple):
    span: Span
    """The part of the question's span that has data."""
    widths: list[int]
    """Those whose rollups have not expired there, finest first."""

    def width_for_totals(self) -> int:
        """The finest that is quick to sum."""
        length_s = self.span.until - self.span.since
        return next((w for w in self.widths if length_s / w <= _MAX_PERIODS), DAY)


def coverage(db: sa.Connection, deployment: Deployment, facet: Facet, span: Span) -> Coverage:
    oldest = sa.select(sa.func.min(acceptance.c.ts)).filter_by(
        deployment_id=deployment.id, facet=facet
    )
    starts = {width_s: db.scalar(oldest.filter_by(width_s=width_s)) for width_s in WIDTHS[facet]}
    since = max(span.since, starts[DAY] or 0)
    kept = {w: ts for w, ts in starts.items() if ts is not None and ts // DAY <= since // DAY}
    until = min(span.until, (deployment.newest_ts or 0) + 1)
    return Coverage(Span(max([since, *kept.values()]), until), list(kept) or [DAY])
