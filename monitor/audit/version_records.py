"""Find the one version that a name means, and draw an even sample of its stored records."""

import heapq
from collections.abc import Sequence
from operator import attrgetter
from random import Random
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from specwatch.drift.rollout.adoption import StoredRecords
from specwatch.drift.rollout.tracker import name_of
from specwatch.drift.version import Version
from specwatch.errors import BadInput
from specwatch.methods import NO_METHOD, counted_method
from specwatch.monitor.audit.history import versions_in
from specwatch.monitor.audit.messages import NotFound
from specwatch.monitor.audit.scope import Span, deployments_named, select_versions
from specwatch.monitor.store.blocks import blocks_in, spread
from specwatch.monitor.store.database import Row, Store
from specwatch.monitor.store.deployments import Deployment
from specwatch.record import Record

LEAST_READ, MOST_READ = 200_000, 1_000_000
"""Records. Reading goes on to the second only while the version has too few among them."""
_RECORDS_A_BATCH, _BYTES_A_RECORD = 10, 1000
"""A row costs as much to read as so many records, and so many bytes as much as one."""
_KEPT_BYTES_A_RECORD, _MOST_KEPT_BYTES = 8 * 2**10, 128 * 2**20
"""Of longer records, fewer are kept."""
_SLACK_S = 3600.0
"""Probes come before a version's first request, and after its last."""
_MOST_LISTED = 8
_NOTHING = (b"", b"null", b"[]")
_decode = msgspec.json.Decoder(Record).decode


class _Head(msgspec.Struct, gc=False):
    """Enough of a record to tell whether it is wanted."""

    ts: float
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    engine_version: str | None = None
    source: str | None = None
    probe: msgspec.Raw = msgspec.Raw()
    accepted: msgspec.Raw = msgspec.Raw()
    totals: msgspec.Raw = msgspec.Raw()


_decode_head = msgspec.json.Decoder(_Head).decode


class NamedVersion(NamedTuple):
    deployment: Deployment
    entries: list[Row]
    """Those of the history of versions that the name means, the most recently served last."""
    others: list[Version]
    """All else that the deployment has served, in the same order."""

    @property
    def version(self) -> Version:
        return version_in(self.entries[-1])

    @property
    def name(self) -> str:
        return name_of(self.version, 2 if all(self.version[:2]) else 3)


def version_in(named: "Row | _Head | Version") -> Version:
    """As the detector knows it."""
    method = None if named.method == NO_METHOD else named.method
    counted = counted_method(method, named.engine_version)
    return Version(named.target, named.draft, counted, named.engine_version)


def find_version(db: sa.Connection, text: str, deployment: str | None) -> NamedVersion:
    """Releases of an engine may differ under one name, but a target, a draft or a method not."""
    found = []
    for each in deployments_named(db, deployment):
        served = sorted(versions_in(db, each, Span()), key=attrgetter("last_seen_at"))
        if numbers := select_versions(text, served):
            found.append((each, served, [row for row in served if row.number in numbers]))
    if not found:
        raise NotFound(f"no version {text!r} was served; `specwatch audit versions` lists them")
    if len(found) > 1:
        names = ", ".join(repr(each.name) for each, _, _ in found[:_MOST_LISTED])
        raise BadInput(f"several deployments have {text!r}; pick one with --deployment: {names}")
    ((owner, served, meant),) = found
    _check_is_one(text, meant)
    # A number names one entry, and a version that came back has several.
    own = {version_in(row) for row in meant}
    others = dict.fromkeys(v for row in reversed(served) if (v := version_in(row)) not in own)
    return NamedVersion(owner, [row for row in served if version_in(row) in own], [*others][::-1])


def _check_is_one(text: str, meant: Sequence[Row]) -> None:
    latest = {version_in(row)._replace(engine_version=None): row for row in meant}
    if any(one.changes_from(other) for one in latest for other in latest):
        rows = [*latest.values()][-_MOST_LISTED:]
        listed = ", ".join(f"{row.number} for {name_of(version_in(row), 3)!r}" for row in rows)
        raise BadInput(f"{text!r} means several versions; give one of their numbers: {listed}")


class _Reservoir:
    """Each line has the same chance to stay, however many come."""

    def __init__(self, size: int) -> None:
        self._size, self._bytes, self._random = size, 0, Random(0)
        self._most_bytes = min(size * _KEPT_BYTES_A_RECORD, _MOST_KEPT_BYTES)
        self._lines: list[tuple[float, bytes]] = []
        self._least = 0.0
        self.offered = 0

    def offer(self, line: bytes) -> None:
        self.offered += 1
        if (lot := self._random.random()) < self._least:
            return
        heapq.heappush(self._lines, (lot, line))
        self._bytes += len(line)
        while len(self._lines) > self._size or self._bytes > self._most_bytes:
            self._least, dropped = heapq.heappop(self._lines)
            self._bytes -= len(dropped)

    def records(self, of: Row) -> list[Record]:
        """In order of time, and all under the same names."""
        names = {field: getattr(of, field) for field in Version._fields}
        records = (replace(_decode(line), **names) for _, line in self._lines)
        return sorted(records, key=attrgetter("ts"))


def sample_records(store: Store, named: NamedVersion, span: Span, size: int) -> StoredRecords:
    """At most `size` of each sort."""
    requests, windows, probes = (_Reservoir(size) for _ in range(3))
    since = max(span.since, min(row.first_seen_at for row in named.entries) - _SLACK_S)
    until = min(span.until, named.entries[-1].last_seen_at + _SLACK_S)
    own, cost = {version_in(row) for row in named.entries}, 0.0
    probed: dict[Version, bool] = {}
    with store.reading() as db:
        blocks = blocks_in(db, named.deployment.id, since, until)
    for block in spread(blocks):
        with store.reading() as db:  # not held while they are decoded
            batches = block.batches(db)
        for batch in batches:
            cost += _RECORDS_A_BATCH
            for line in (line for piece in batch.pieces() for line in piece.splitlines()):
                cost += max(1, len(line) / _BYTES_A_RECORD)
                head = _decode_head(line)
                if not since <= head.ts < until:
                    continue
                version = version_in(head)
                if bytes(head.probe) not in _NOTHING:
                    if version not in probed:
                        probed[version] = version in own or _can_only_be(version, named)
                    if probed[version]:
                        probes.offer(line)
                elif version in own and _has_drafts(head):
                    (windows if head.source == "scrape" else requests).offer(line)
        is_enough = max(requests.offered, windows.offered) >= size
        if cost >= (LEAST_READ if is_enough else MOST_READ):
            break
    return StoredRecords(*(each.records(named.entries[-1]) for each in (requests, windows, probes)))


def _has_drafts(head: _Head) -> bool:
    return bytes(head.accepted) not in _NOTHING or bytes(head.totals) not in _NOTHING


def _can_only_be(version: Version, named: NamedVersion) -> bool:
    """A probe may know less of the version than the requests beside it do."""
    return not version.changes_from(named.version) and all(map(version.changes_from, named.others))
