"""The two versions that a comparison or a gate is about, and their newest raw records."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, cast

import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.monitor.audit.history import versions_in
from specwatch.monitor.audit.messages import NotFound
from specwatch.monitor.audit.scope import Span, deployments_named, select_versions
from specwatch.monitor.store.blocks import blocks_in, newest
from specwatch.monitor.store.database import Row
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.versions import VersionKey
from specwatch.record import UNNAMED_REPLICA, Record

MOST_REQUESTS, MOST_READ = 8000, 200_000
"""For each side: the requests that are compared, and the records that are searched for them."""
_MOST_PROBES = 2**15
_BEFORE_TRAFFIC_S = 3600.0
"""How long before a version's first request its probes are looked for."""
_identity = attrgetter("target", "draft", "method", "engine_version")


class HistoryEntry(NamedTuple):
    """An entry of the history of versions."""

    number: int
    """Below 0 for a version that only probes, or requests without drafts, have shown."""
    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None
    first_seen_at: float
    last_seen_at: float


class NamedSide(NamedTuple):
    text: str
    entries: list[HistoryEntry]
    others: list[HistoryEntry]
    """The rest of the deployment's history."""

    @property
    def numbers(self) -> list[int]:
        return [entry.number for entry in self.entries if entry.number > 0]


class RecentRecords(NamedTuple):
    requests: list[Record]
    """In order of time."""
    rounds: dict[str, list[Record]]
    """Each replica's last round of probes, the newest first."""


def find_sides(
    db: sa.Connection, a: str, b: str, deployment: str | None, span: Span, *, unlisted: bool = False
) -> tuple[Deployment, NamedSide, NamedSide]:
    """With `unlisted`, a version that has had no traffic yet is looked for in the raw records."""
    matches = []
    for each in deployments_named(db, deployment):
        rows = versions_in(db, each, span)
        served = [HistoryEntry(*attrgetter(*HistoryEntry._fields)(row)) for row in rows]
        if unlisted and not (_select(a, served) and _select(b, served)):
            served += _unlisted(db, each, span, served)
        sides = ((text, _select(text, served)) for text in (a, b))
        named = [NamedSide(text, own, [e for e in served if e not in own]) for text, own in sides]
        matches.append((each, named[0], named[1]))
    both = [match for match in matches if match[1].entries and match[2].entries]
    if not both:
        missing = b if any(first.entries for _, first, _ in matches) else a
        raise NotFound(f"no version {missing!r} to compare; `specwatch audit versions` lists them")
    if len(both) > 1:
        raise BadInput("several deployments have these versions; pick one with --deployment")
    if shared := [entry for entry in both[0][1].entries if entry in both[0][2].entries]:
        name = shared[0].number if shared[0].number > 0 else repr(shared[0].target)
        raise BadInput(f"{a!r} and {b!r} both mean version {name}")
    return both[0]


def read_recent(
    db: sa.Connection,
    deployment: Deployment,
    side: NamedSide,
    span: Span,
    *,
    probes: bool = False,
    only: Callable[[Record], bool] = lambda record: True,
) -> RecentRecords:
    """The search ends with enough requests, unless it has yet to find any `probes`."""
    belongs = Membership(side)
    requests: list[Record] = []
    rounds: dict[str, list[Record]] = {}
    kept_probes, has_round = 0, False
    for record in _candidates(db, deployment, side, span, from_now=probes):
        if (record.source == "scrape" and not record.probe) or not belongs(record):
            continue
        if record.probe and kept_probes < _MOST_PROBES:
            own = rounds.setdefault(record.replica or UNNAMED_REPLICA, [])
            if not own or (own[0].probe and own[0].probe.round == record.probe.round):
                own.append(record)
                kept_probes += 1
                has_round = has_round or len(own) >= record.probe.round_size
        elif not record.probe and len(requests) < MOST_REQUESTS and only(record):
            requests.append(record)
        if len(requests) == MOST_REQUESTS and (has_round or not probes):
            break
    return RecentRecords(sorted(requests, key=attrgetter("ts")), rounds)


def _candidates(
    db: sa.Connection, deployment: Deployment, side: NamedSide, span: Span, *, from_now: bool
) -> Iterator[Record]:
    """Back from the version's last request. Its probes may be newer, and are found `from_now`."""
    since = max(span.since, min(e.first_seen_at for e in side.entries) - _BEFORE_TRAFFIC_S)
    until = min(span.until, max(entry.last_seen_at for entry in side.entries) + 1)
    for record in _newest_first(db, deployment, Span(since, span.until)) if from_now else ():
        until = min(until, record.ts)
        yield record
    yield from _newest_first(db, deployment, Span(since, until))


class Membership:
    """A version that came back has several entries, and time tells them apart."""

    def __init__(self, side: NamedSide) -> None:
        self._side = side
        self._own = set(map(_identity, side.entries))
        self._other = set(map(_identity, side.others))

    def __call__(self, record: Record) -> bool:
        identity: VersionKey = _identity(record)
        if identity not in self._own and identity not in self._other:
            # A replica of the named target that drafts nothing is in no history, and still counts.
            is_named = self._side.text in identity
            (self._own if is_named else self._other).add(identity)
        if identity in self._own and identity in self._other:
            return any(e.first_seen_at <= record.ts <= e.last_seen_at for e in self._side.entries)
        return identity in self._own


def _unlisted(
    db: sa.Connection, deployment: Deployment, span: Span, listed: Sequence[HistoryEntry]
) -> list[HistoryEntry]:
    known = set(map(_identity, listed))
    times: dict[VersionKey, tuple[float, float]] = {}
    for record in _newest_first(db, deployment, span):
        if (identity := _identity(record)) not in known:
            first, last = times.get(identity, (record.ts, record.ts))
            times[identity] = min(first, record.ts), max(last, record.ts)
    return [HistoryEntry(-n, *identity, *times[identity]) for n, identity in enumerate(times, 1)]


def _newest_first(db: sa.Connection, deployment: Deployment, span: Span) -> Iterator[Record]:
    for block in newest(blocks_in(db, deployment.id, *span), MOST_READ):
        yield from reversed(list(block.records(db)))


def _select(text: str, served: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    numbers = select_versions(text, cast(Sequence[Row], served))
    return [entry for entry in served if entry.number in numbers]
