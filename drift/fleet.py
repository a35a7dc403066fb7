"""The cohorts of a deployment, as replicas come, go and change their version."""

from operator import attrgetter

import msgspec

from specwatch.drift.alarm import MAX_REPLICAS
from specwatch.drift.cohort import Cohort, Stream
from specwatch.drift.sample import Sample
from specwatch.drift.version import Version

MAX_VERSIONS = 64
_LEAST_PATIENCE, _MOST_PATIENCE = 10, 1000


class _Serving(msgspec.Struct, array_like=True, gc=False):
    version: Version
    previous: Version | None = None
    streak: int = 0
    patience: int = _LEAST_PATIENCE
    """Requests in a row after which it has left its other versions. Where records name no
    replica, or one name stands for several, versions alternate, and this grows."""


class Fleet(msgspec.Struct, gc=False):
    cohorts: dict[Version, Cohort] = {}
    serving: dict[str, _Serving] = {}
    lost_alarm: bool = False
    """Set when a change of version has ended a signal."""

    def hear(self, sample: Sample, number: int) -> tuple[Cohort, Stream]:
        name, version = sample.replica, sample.version
        serving = self.serving.get(name) or self._new_replica(name, version)
        if serving.version is not version and serving.version != version:
            if version == serving.previous and serving.streak < 8 * serving.patience:
                serving.patience = min(_MOST_PATIENCE, 2 * serving.patience)
            serving.previous, serving.version, serving.streak = serving.version, version, 0
        serving.streak += 1
        if serving.streak == serving.patience:
            self.lost_alarm |= self._leave(name, but=version)
        cohort = self.cohorts.get(version) or self._new_cohort(sample)
        if (stream := cohort.replicas.get(name)) is None:
            stream = cohort.replicas[name] = Stream()
        cohort.whole.last_number = stream.last_number = number
        cohort.requests += 1
        cohort.total_alpha += sample.alpha
        return cohort, stream

    def forget(self, replica: str) -> bool:
        """True if that ends a signal."""
        self.serving.pop(replica, None)
        return self._leave(replica, but=None)

    def _leave(self, replica: str, but: Version | None) -> bool:
        alarmed = False
        for version, cohort in list(self.cohorts.items()):
            if version != but and replica in cohort.replicas:
                alarmed |= cohort.drop(replica)
                if not cohort.replicas:
                    del self.cohorts[version]
        return alarmed

    def _new_replica(self, name: str, version: Version) -> _Serving:
        """A flood of names pushes out those that have been silent longest, and have no alarm."""
        if len(self.serving) >= MAX_REPLICAS:
            ranks: dict[str, tuple[bool, int]] = dict.fromkeys(self.serving, (False, 0))
            for cohort in self.cohorts.values():
                for other, stream in cohort.replicas.items():
                    ranks[other] = max(ranks[other], (bool(stream.alarms), stream.last_number))
            for other in sorted(ranks, key=ranks.__getitem__)[: MAX_REPLICAS // 4]:
                self.lost_alarm |= self.forget(other)
        self.serving[name] = _Serving(version)
        return self.serving[name]

    def _new_cohort(self, sample: Sample) -> Cohort:
        if len(self.cohorts) >= MAX_VERSIONS:
            by_age = sorted(self.cohorts.values(), key=attrgetter("whole.last_number"))
            by_age.sort(key=lambda cohort: cohort.has("fell", "dead", "degenerate"))
            for old in by_age[: MAX_VERSIONS // 4]:
                del self.cohorts[old.version]
            self.lost_alarm = True
        self.cohorts[sample.version] = Cohort(sample.version, sample.ts)
        return self.cohorts[sample.version]
