"""The history of what a deployment served. A version that comes back is a new entry."""

import msgspec
import sqlalchemy as sa

from specwatch.monitor.store.database import Row, upsert
from specwatch.monitor.store.schema import versions
from specwatch.record import Record

MAX_NEW_A_DAY = 200
UNLISTED = 0
"""The number under which traffic is summed once a day's versions are used up."""

# A canary is often absent for a while. A version is gone when both of these pass without it.
_GONE_RECORDS = 2000
_GONE_S = 10.0


class _Version(msgspec.Struct):
    number: int
    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None
    first_seen_at: float
    last_seen_at: float
    last_record: int


VersionKey = tuple[str | None, str | None, str | None, str | None]


def identity_of(of: "Record | _Version | Row") -> VersionKey:
    return of.target, of.draft, of.method, of.engine_version


class VersionHistory:
    def __init__(self, db: sa.Connection, deployment_id: int) -> None:
        self._deployment_id = deployment_id
        query = sa.select(*versions.c[_Version.__struct_fields__])
        rows = db.execute(query.filter_by(deployment_id=deployment_id).order_by("number"))
        stored = [_Version(*row) for row in rows]
        self._latest = {identity_of(version): version for version in stored}
        self._last_number = stored[-1].number if stored else 0
        self._day = max((version.first_seen_at // 86_400 for version in stored), default=0)
        self._new_today = sum(version.first_seen_at // 86_400 == self._day for version in stored)
        self._counted = max((version.last_record for version in stored), default=0)
        self._changed: dict[int, _Version] = {}

    def number_of(self, record: Record) -> int:
        """Note that the record's version is being served."""
        self._counted += 1
        version = self._latest.get(identity_of(record))
        if version is None or (
            self._counted - version.last_record > _GONE_RECORDS
            and record.ts - version.last_seen_at > _GONE_S
        ):
            version = self._begin(record) or version
        if version is None:
            return UNLISTED
        if record.ts > version.last_seen_at:
            version.last_seen_at = record.ts
        elif record.ts < version.first_seen_at:
            version.first_seen_at = record.ts
        version.last_record = self._counted
        self._changed[version.number] = version
        return version.number

    def _begin(self, record: Record) -> _Version | None:
        if record.ts // 86_400 > self._day:
            self._day, self._new_today = record.ts // 86_400, 0
        if self._new_today >= MAX_NEW_A_DAY:
            return None
        self._new_today += 1
        self._last_number += 1
        version = _Version(self._last_number, *identity_of(record), record.ts, record.ts, 0)
        self._latest[identity_of(record)] = version
        return version

    def flush(self, db: sa.Connection) -> None:
        place = {"deployment_id": self._deployment_id}
        upsert(db, versions, [place | msgspec.structs.asdict(v) for v in self._changed.values()])
        self._changed.clear()
