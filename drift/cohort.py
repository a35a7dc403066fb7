"""The replicas that serve one version. They are watched together, and each by itself.

Together they show a small or a young change soonest, however many they are. By itself, one bad
replica is not drowned by the rest. A canary is a cohort of its own from its first request.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.evidence import affected_replicas, with_evidence
from specwatch.drift.sample import Sample, Version
from specwatch.drift.sequential import EDetector
from specwatch.drift.watch import RISE, Observation, Rules, Shift, Streak, Watch
from specwatch.drift.witness import Claim, Testimony
from specwatch.finding import IdentityChange
from specwatch.strata import UNLABELLED

_NEW_VERSION_LEVEL = 0.002
"""The time of a change of version is known, so it gets a one-off test at this level besides."""
_PROVEN_AFTER = 3000
"""Healthy requests, after which a new version is no longer blamed for a fall."""
_DEAD_REQUESTS = 12
_LOOPING_REQUESTS = 16
_NEW_METHOD_REQUESTS = 20
_GONE_AFTER_S = 60


class Cohort(msgspec.Struct):
    version: Version
    whole: Watch = msgspec.field(default_factory=lambda: Watch(rise=Shift(RISE)))
    replicas: dict[str, Watch] = {}
    changes: tuple[IdentityChange, ...] = ()
    """Against the baseline."""
    refitted: bool = False
    """Target and draft are both new, so a small fall is only a ticket."""
    new_method: bool = False
    unscored: Streak = msgspec.field(default_factory=Streak)
    proven_at: int | None = None
    """The number of the request with which this version had shown itself healthy."""
    trial_score: float = 0.0
    """The mean score until then."""
    culprits: set[str] = set()
    """Replicas that fell by themselves. They stay named until the whole cohort is well."""

    @property
    def alarmed(self) -> bool:
        watches = (self.whole, *self.replicas.values())
        return self.unscored.on or any(watch.alarmed for watch in watches)

    @property
    def is_trusted(self) -> bool:
        return not self.changes or self.proven_at is not None

    def compare_with(self, baseline: Baseline, threshold: float) -> None:
        self.changes = self.version.changes_from(baseline.version)
        fields = {change.field for change in self.changes}
        self.refitted, self.new_method = fields >= {"target", "draft"}, "method" in fields
        if self.changes:
            self.whole.fall.bets = EDetector.starting_at(threshold * _NEW_VERSION_LEVEL)

    def note_faults(self, sample: Sample, dead: float, loops: float) -> bool:
        """Add a request's evidence, for or against, of the faults that need no score."""
        changed = False
        for watch in (self.whole, self.replicas.get(sample.replica)):
            if watch is not None:
                if dead > 0 or watch.dead.level:
                    changed |= watch.dead.add(dead, sample.ts, sample.alpha, _DEAD_REQUESTS)
                if loops > 0 or watch.loops.level:
                    changed |= watch.loops.add(loops, sample.ts, sample.alpha, _LOOPING_REQUESTS)
        if self.new_method:
            changed |= self.unscored.add(1, sample.ts, sample.alpha, _NEW_METHOD_REQUESTS)
        return changed

    def add(self, seen: Observation, whole_rules: Rules, replica_rules: Rules) -> bool:
        """True if what the cohort testifies has changed, or is worth telling afresh."""
        whole = self.whole
        changed = whole.add(seen, whole_rules)
        if changed and whole.fall.since is None:
            self._hasten_recovery(replica_rules.threshold)
        replica = self.replicas.get(seen.replica) if len(self.replicas) > 1 else None
        if replica is not None and replica.add(seen, replica_rules):
            if replica.fall.since is not None:
                self.culprits.add(seen.replica)
                changed |= whole.fall.since is None
            else:
                changed |= not self._fallen()
        if changed and not self._fallen():
            self.culprits.clear()
        if self.proven_at is None:
            self.trial_score += (seen.score - self.trial_score) / whole.scored
            if whole.scored >= _PROVEN_AFTER and not whole.alarmed:
                self.proven_at = seen.number
        return (
            changed
            or _is_due(whole)
            or (replica is not None and not whole.alarmed and _is_due(replica))
        )

    def release(self, number: int, ts: float, has_moved: Callable[[str, int], bool]) -> bool:
        """End the alarms of replicas that have left, or serve another version now."""

        def is_away(name: str, watch: Watch) -> bool:
            return ts - watch.last_ts > _GONE_AFTER_S or has_moved(name, watch.last_number)

        members = self.replicas.items()
        if self.whole.is_overdue(number) and all(is_away(*member) for member in members):
            gone = [watch for watch in (self.whole, *self.replicas.values()) if watch.alarmed]
            was_unscored, self.unscored = self.unscored.on, Streak()
        else:
            gone = [
                w for name, w in members if w.alarmed and w.is_overdue(number) and is_away(name, w)
            ]
            was_unscored = False
        for watch in gone:
            watch.calm_down()
        if gone and not self._fallen():
            self.culprits.clear()
        return bool(gone) or was_unscored

    def testimonies(self, baseline: Baseline | None) -> Iterator[Testimony]:
        if dead := self._streak("dead", attrgetter("dead")):
            yield dead
        if looping := self._streak("degenerate", attrgetter("loops")):
            yield looping
        if self.unscored.on:
            yield self._testify("incomparable", self.unscored, set(self.replicas))
        if baseline is None:
            return
        if self._fallen():
            yield self._fall(baseline)
        if (rise := self.whole.rise) is not None and rise.since is not None:
            yield self._shift("rose", rise, self.whole.recent, self._carriers(rise), baseline)

    def _fallen(self) -> list[Watch]:
        watches = (self.whole, *self.replicas.values())
        return [watch for watch in watches if watch.fall.since is not None]

    def _hasten_recovery(self, threshold: float) -> None:
        """The cohort as a whole is well again, which speaks for each of its replicas."""
        for watch in self._fallen():
            watch.fall.bets = EDetector.starting_at(threshold / 50)

    def _fall(self, baseline: Baseline) -> Testimony:
        fallen = self._fallen()
        if fallen[0] is self.whole:
            shift, recent = self.whole.fall, self.whole.recent
            names = self._carriers(shift) | self.culprits
        else:
            shift = min((watch.fall for watch in fallen), key=lambda fall: fall.since or 0)
            recent = [seen for watch in fallen for seen in watch.recent]
            recent.sort(key=attrgetter("number"))
            names = self.culprits
        return self._shift("fell", shift, recent, names, baseline)

    def _carriers(self, shift: Shift) -> set[str]:
        since = shift.since or 0
        return affected_replicas(self.whole.since(since), shift.direction) or self._serving(since)

    def _serving(self, number: int) -> set[str]:
        return {name for name, watch in self.replicas.items() if not watch.is_overdue(number)}

    def _shift(
        self,
        claim: Claim,
        shift: Shift,
        recent: list[Observation],
        names: set[str],
        baseline: Baseline,
    ) -> Testimony:
        since = shift.since or 0
        affected = [seen for seen in recent if seen.replica in names] or recent
        run = [seen for seen in affected if seen.number >= since]
        unlabelled = sum(seen.segment.startswith(UNLABELLED) for seen in run)
        came_later = (
            self.proven_at is not None
            and since > self.proven_at
            and self.trial_score < shift.recovered_under / 2
            and not self.refitted
        )
        testimony = Testimony(
            claim=claim,
            controlled=unlabelled <= len(run) / 2,
            replicas=tuple(sorted(names)),
            change_at=shift.change_at,
            identity_changes=() if came_later else self.changes,
        )
        return with_evidence(testimony, affected[: len(affected) - len(run)], run, baseline)

    def _streak(self, claim: Claim, of: Callable[[Watch], Streak]) -> Testimony | None:
        streaks = {name: of(watch) for name, watch in self.replicas.items() if of(watch).on}
        if of(self.whole).on:
            well = {
                n
                for n, w in self.replicas.items()
                if w.last_ts > of(self.whole).change_at and not of(w).level
            }
            return self._testify(
                claim, of(self.whole), self._serving(self.whole.last_number) - well
            )
        if not streaks:
            return None
        return self._testify(
            claim, min(streaks.values(), key=attrgetter("change_at")), set(streaks)
        )

    def _testify(self, claim: Claim, streak: Streak, names: set[str]) -> Testimony:
        return Testimony(
            claim=claim,
            controlled=True,
            replicas=tuple(sorted(names)),
            change_at=streak.change_at,
            identity_changes=self.changes if self.proven_at is None else (),
            requests=streak.requests,
            observed_alpha=streak.alpha / streak.requests,
        )


def _is_due(watch: Watch) -> bool:
    """Evidence is retold as it grows, but not once recovery waters it down."""
    if watch.scored % 128:
        return False
    latest = sum(seen.score for seen in watch.recent[-64:]) / 64
    shifts = (shift for shift in (watch.fall, watch.rise) if shift and shift.since is not None)
    return any(s.direction * latest > s.recovered_under and s.bets.wealth < 300 for s in shifts)
