"""What the probes gave while the deployment was healthy.

Each prompt keeps its first healthy reading. It is one reading and no average, so that with nothing
wrong the two sides of a pair are exchangeable, which is all that the paired test assumes. Like a
baseline, the reference never slides, and a new version never replaces it.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from specwatch.drift.stats.probe_pairs import ProbeReading
from specwatch.drift.version import Version
from specwatch.finding import IdentityChange
from specwatch.methods import fuller_name

_REMEMBERED, _MAX_READINGS = 8, 2048
"""Bounds on memory."""


class ProbeReference(msgspec.Struct):
    version: Version | None = None
    """The first that was seen."""
    healthy_versions: list[Version] = []
    prompts: dict[str, dict[int, ProbeReading]] = {}
    """By name and k: alpha is only nearly the same at every k, and pairs would notice."""

    def changes(self, version: Version) -> tuple[IdentityChange, ...]:
        return version.changes_from(self.version) if self.version else ()

    def was_healthy(self, version: Version) -> bool:
        return any(not version.changes_from(known) for known in self.healthy_versions)

    def can_learn(self, version: Version) -> bool:
        """Whether this version may give a prompt its reading, as after a change of prompts."""
        is_first_pair = all(change.field == "engine_version" for change in self.changes(version))
        return is_first_pair or self.was_healthy(version)

    def pairs(
        self, readings: Mapping[str, ProbeReading]
    ) -> list[tuple[ProbeReading, ProbeReading]]:
        return [
            (before, reading)
            for name, reading in readings.items()
            if (before := self.prompts.get(name, {}).get(reading.k))
        ]

    def learn(self, version: Version, readings: Mapping[str, ProbeReading]) -> None:
        """From a round that showed no fault. Known prompts gain only its fingerprints."""
        if not self.changes(version):
            self.version = Version(*map(fuller_name, self.version or version, version))
        can_learn = self.can_learn(version)
        others = [known for known in self.healthy_versions if version.changes_from(known)]
        self.healthy_versions = [*others, version][-_REMEMBERED:]
        room = _MAX_READINGS - sum(map(len, self.prompts.values()))
        for name, reading in readings.items():
            if known := self.prompts.get(name, {}).get(reading.k):
                starts = [start for start in known.starts if start not in reading.starts]
                latest = (*starts, *reading.starts)[-_REMEMBERED:]
                self.prompts[name][reading.k] = replace(known, starts=latest)
            elif can_learn and room > 0:
                self.prompts.setdefault(name, {})[reading.k] = reading
                room -= 1
