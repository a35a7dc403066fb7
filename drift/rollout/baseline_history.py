"""A deployment's baseline, and the replaced ones that go on judging their own versions.

A new version is often adopted because it accepts more. Held against its baseline, a replica that
the rollout has not reached, or that was rolled back, would page. Left out, it would go unwatched.
"""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.detectors.counters import CounterDetector, CounterReference
from specwatch.drift.detectors.probe_reference import ProbeReference
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.drift.detectors.requests.detector import RequestDetector
from specwatch.drift.detectors.requests.fleet import MAX_VERSIONS
from specwatch.drift.signal import SignalSource
from specwatch.drift.version import Version
from specwatch.settings.drift import DriftSettings

MOST_EARLIER = 2
"""Each is about as large as the present one, in memory and in every snapshot."""


class References(msgspec.Struct, kw_only=True):
    """What each source is held against, without the working state of any test."""

    baseline: Baseline | None = None
    counters: CounterReference | None = None
    probes: ProbeReference | None = None
    made_at: float = 0.0
    """When someone put it in place, which tells it from the others. The first has 0."""
    versions: list[Version] = []
    """Once it is replaced, those that it goes on judging."""


class SavedSet(msgspec.Struct):
    made_at: float
    versions: list[Version]
    detectors: list[bytes]


class DetectorSet:
    """The detectors of all sources, against one set of references."""

    def __init__(self, settings: DriftSettings, references: References, *, live: bool) -> None:
        self.requests = RequestDetector(settings, live=live, baseline=references.baseline)
        self.counters = CounterDetector(settings, references.counters)
        self.probes = ProbeDetector(settings, references.probes)
        self.made_at, self.versions = references.made_at, references.versions

    def detectors(self) -> Sequence[SignalSource]:
        return self.requests, self.counters, self.probes

    def version(self, *, counted: bool = False) -> Version | None:
        """That of its baseline; None while it learns. Counters may name it in their own way."""
        baseline = self.requests.state.baseline
        of_requests, of_counters = baseline.version if baseline else None, self.counters.version
        return (of_counters or of_requests) if counted else (of_requests or of_counters)

    def tie_probes(self, served: Collection[Version]) -> None:
        """A canary may be probed first, and the stable version must not be held against it."""
        own = self.version()
        if own is not None and any(not version.changes_from(own) for version in served):
            reference = self.probes.reference()
            reference.version = reference.version or own

    def references(self) -> References:
        return References(
            baseline=self.requests.state.baseline,
            counters=self.counters.reference(),
            probes=self.probes.reference(),
            made_at=self.made_at,
            versions=self.versions,
        )

    def forget(self, replica: str) -> bool:
        """True if a signal changed."""
        return sum(detector.forget(replica) for detector in self.detectors()) > 0


class BaselineHistory:
    def __init__(self, settings: DriftSettings, first: References, *, live: bool) -> None:
        self._settings, self._live = settings, live
        self.present = self._make(first)
        self.earlier: list[DetectorSet] = []
        """The latest first."""
        self._judges: dict[Version, DetectorSet] = {}

    def __iter__(self) -> Iterator[DetectorSet]:
        return iter((self.present, *self.earlier))

    def judge_of(self, version: Version) -> DetectorSet:
        """A version that none of them knows is a change from the present one."""
        if not self.earlier:
            return self.present
        if (judge := self._judges.get(version)) is None:
            if len(self._judges) >= MAX_VERSIONS:
                self._judges.clear()
            judge = self._knowing(version) or self._knowing(version._replace(engine_version=None))
            judge = self._judges[version] = judge or self.present
        return judge

    def last_to_score(self) -> DetectorSet:
        """After a rollback, it is an earlier one."""
        return max(self, key=lambda each: each.requests.state.mix.scored_at or 0.0)

    def adopt(self, new: DetectorSet, others: Collection[Version]) -> None:
        """`others` are the versions that have been served besides the new one, the latest last."""
        replaced = self.present
        replaced.versions = [v for v in others if self.judge_of(v) is replaced][-MAX_VERSIONS:]
        for each in self.earlier:
            each.versions = [v for v in each.versions if not self._is_of(new, v)]
        state = replaced.requests.state
        if state.baseline:  # it has learned enough, and the requests kept for that are large
            state.baseline.pinned, state.learning.kept, state.learning.fitted = True, [], 0
        # Another level among its recent scores would pass for correlation, and hide a real fall.
        recent = state.shared.recent
        state.shared.recent = [row for row in recent if not self._is_of(new, row.sample.version)]
        new.requests.state.shared.pace = msgspec.structs.replace(state.shared.pace)
        self._arrange(new, [each for each in self if each.versions and each.version()])

    def put_back(self, kept: Sequence[References]) -> None:
        """The first becomes the present one. Those that are still at work keep what they saw."""
        at_work = {each.made_at: each for each in self.earlier}
        first, *rest = restored = [at_work.get(each.made_at) or self._make(each) for each in kept]
        for detector_set, references in zip(restored, kept, strict=True):
            detector_set.versions = references.versions
        self._arrange(first, rest)

    def save_earlier(self) -> list[SavedSet]:
        return [
            SavedSet(each.made_at, each.versions, [d.snapshot() for d in each.detectors()])
            for each in self.earlier
        ]

    def restore_earlier(self, saved: Sequence[SavedSet]) -> None:
        earlier = [self._make(References(made_at=s.made_at, versions=s.versions)) for s in saved]
        for detector_set, own in zip(earlier, saved, strict=True):
            for detector, state in zip(detector_set.detectors(), own.detectors, strict=True):
                detector.restore(state)
        self._arrange(self.present, earlier)

    def _arrange(self, present: DetectorSet, earlier: list[DetectorSet]) -> None:
        self.present, self.earlier, self._judges = present, earlier[:MOST_EARLIER], {}

    def _make(self, references: References) -> DetectorSet:
        return DetectorSet(self._settings, references, live=self._live)

    def _knowing(self, version: Version) -> DetectorSet | None:
        if self._is_of(self.present, version):
            return self.present
        for each in self.earlier:
            if any(not version.changes_from(known) for known in each.versions):
                return each
        return None

    @staticmethod
    def _is_of(detector_set: DetectorSet, version: Version) -> bool:
        own = detector_set.version()
        return own is not None and not version.changes_from(own)
