"""A deployment's groups of replicas by version, as replicas come, go and change their version."""

from operator import attrgetter

import msgspec

from specwatch.drift.detectors.requests.alarm import MAX_REPLICAS
from specwatch.drift.detectors.requests.version_group import Stream, VersionGroup
from specwatch.drift.sample import Sample
from specwatch.drift.version import Version, VersionStreak

MAX_VERSIONS = 64


class FleetVersions(msgspec.Struct, gc=False):
    groups: dict[Version, VersionGroup] = msgspec.field(default_factory=dict, name="cohorts")
    serving: dict[str, VersionStreak] = {}
    lost_alarm: bool = False
    """Set when a change of version has ended a signal."""

    def observe(self, sample: Sample, number: int) -> tuple[VersionGroup, Stream]:
        name, version = sample.replica, sample.version
        serving = self.serving.get(name) or self._new_replica(name, version)
        if serving.version is not version and serving.version != version:
            serving.switch_to(version)
        serving.streak += 1
        if serving.streak == serving.patience:
            self.lost_alarm |= self._leave(name, but=version)
        group = self.groups.get(version) or self._new_group(sample)
        if (stream := group.replicas.get(name)) is None:
            stream = group.replicas[name] = Stream()
        group.whole.last_number = stream.last_number = number
        group.requests += 1
        group.total_alpha += sample.alpha
        return group, stream

    def forget(self, replica: str) -> bool:
        """True if that ends a signal."""
        self.serving.pop(replica, None)
        return self._leave(replica, but=None)

    def _leave(self, replica: str, but: Version | None) -> bool:
        alarmed = False
        for version, group in list(self.groups.items()):
            if version != but and replica in group.replicas:
                alarmed |= group.drop(replica)
                if not group.replicas:
                    del self.groups[version]
        return alarmed

    def _new_replica(self, name: str, version: Version) -> VersionStreak:
        """A flood of names pushes out those that have been silent longest, and have no alarm."""
        if len(self.serving) >= MAX_REPLICAS:
            ranks: dict[str, tuple[bool, int]] = dict.fromkeys(self.serving, (False, 0))
            for group in self.groups.values():
                for other, stream in group.replicas.items():
                    ranks[other] = max(ranks[other], (bool(stream.alarms), stream.last_number))
            for other in sorted(ranks, key=ranks.__getitem__)[: MAX_REPLICAS // 4]:
                self.lost_alarm |= self.forget(other)
        self.serving[name] = VersionStreak(version)
        return self.serving[name]

    def _new_group(self, sample: Sample) -> VersionGroup:
        if len(self.groups) >= MAX_VERSIONS:
            by_age = sorted(self.groups.values(), key=attrgetter("whole.last_number"))
            by_age.sort(key=lambda group: group.has("fell", "dead", "degenerate"))
            for old in by_age[: MAX_VERSIONS // 4]:
                del self.groups[old.version]
            self.lost_alarm = True
        self.groups[sample.version] = VersionGroup(sample.version, sample.ts)
        return self.groups[sample.version]
