"""What serves a request, and how that differs from what a baseline was learned on."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from specwatch.finding import IdentityChange
from specwatch.methods import NO_METHOD, counted_method, fuller_name, same_version
from specwatch.record import Record

_LEAST_PATIENCE, _MOST_PATIENCE = 10, 1000


class Version(NamedTuple):
    """k is no part of it, because alpha is compared at equal depth."""

    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None

    def changes_from(self, old: "Version") -> tuple[IdentityChange, ...]:
        """What is unknown on either side is no change."""
        return tuple(
            IdentityChange(field, before, after)
            for field, before, after in zip(self._fields, old, self, strict=True)
            if before is not None and after is not None and not same_version(before, after)
        )

    def completed_by(self, same: "Version") -> "Version":
        """With the configuration that a newer source adds to the same names."""
        return Version(
            *(old and fuller_name(old, new) for old, new in zip(self, same, strict=True))
        )


class VersionStreak(msgspec.Struct, array_like=True, gc=False):
    """The requests that a replica has served in a row on its latest version."""

    version: Version
    previous: Version | None = None
    streak: int = 0
    patience: int = _LEAST_PATIENCE
    """Requests in a row after which it has left its other versions. Where records name no
    replica, or one name stands for several, versions alternate, and this grows."""

    def switch_to(self, version: Version) -> None:
        if version == self.previous and self.streak < 8 * self.patience:
            self.patience = min(_MOST_PATIENCE, 2 * self.patience)
        self.previous, self.version, self.streak = self.version, version, 0


def version_of(record: Record) -> Version:
    return _version(record.target, record.draft, record.method, record.engine_version)


@lru_cache(maxsize=256)
def _version(
    target: str | None, draft: str | None, method: str | None, engine_version: str | None
) -> Version:
    if method == NO_METHOD:  # beside drafts, it is the word of the engine that ran before
        method = None
    return Version(target, draft, counted_method(method, engine_version), engine_version)
