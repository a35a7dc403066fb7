"""The replicas that serve one version. They are watched together, and each by itself.

Together they show a small or a young change soonest, however many they are. By itself, one bad
replica is not drowned by the rest. A canary is a cohort of its own from its first request.
"""

from collections.abc import Callable, Iterator
from itertools import starmap
from operator import attrgetter

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.evidence import affected_replicas, with_evidence
from specwatch.drift.faults import Fault
from specwatch.drift.sample import Sample, Version
from specwatch.drift.sequential import EDetector
from specwatch.drift.signal import Claim, Signal, Way
from specwatch.drift.watch import FALL, RISE, Observation, Rules, Shift, Watch
from specwatch.finding import IdentityChange
from specwatch.strata import UNLABELLED

_NEW_VERSION_LEVEL = 0.005
"""The time of a change of version is known, so it gets a one-off test at this level besides."""
_PROVEN_AFTER = 3000
"""Healthy requests, after which a new version is no longer blamed for a fall."""
_EASILY_BELIEVED = 50


class Cohort(msgspec.Struct):
    version: Version
    whole: Watch = msgspec.field(default_factory=lambda: Watch(rise=Shift(RISE)))
    replicas: dict[str, Watch] = {}
    changes: tuple[IdentityChange, ...] = ()
    """Against the baseline."""
    refitted: bool = False
    """Target and draft are both new, so a small fall is only a ticket."""
    new_method: bool = False
    proven_at: int | None = None
    """The number of the request with which this version had shown itself healthy."""
    trial_score: float = 0.0
    """The mean score until then."""
    troubles: set[Way] = set()
    troubled_for: int = 0
    retold_after: int = 0
    """Both in scored requests."""
    culprits: set[str] = set()
    """Replicas that fell by themselves. They stay named until the whole cohort is well."""

    @property
    def is_trusted(self) -> bool:
        return not self.changes or self.proven_at is not None

    def compare_with(self, baseline: Baseline, threshold: float) -> None:
        self.changes = self.version.changes_from(baseline.version)
        fields = {change.field for change in self.changes}
        self.refitted, self.new_method = fields >= {"target", "draft"}, "method" in fields
        if self.changes:
            self.whole.fall.bets = EDetector.starting_at(threshold * _NEW_VERSION_LEVEL)

    def is_suspect(self, sample: Sample) -> bool:
        """Whether there is evidence of a fault that this request could speak against."""
        return bool(self.whole.streaks or self.replicas.get(sample.replica, self.whole).streaks)

    def note_fault(self, fault: Fault, weight: float, sample: Sample) -> bool:
        """Add a request's evidence, for or against, of a fault that needs no score."""
        watches = filter(None, (self.whole, self.replicas.get(sample.replica)))
        turned = [watch for watch in watches if watch.note_fault(fault, weight, sample)]
        # Once the whole has fallen, its evidence is retold anyway and names the replicas.
        told = [w for w in turned if w is self.whole or self.whole.fall.since is None]
        return bool(turned) and (self._take_stock() | any(watch.has(fault) for watch in told))

    def add(self, seen: Observation, whole_rules: Rules, replica_rules: Rules) -> bool:
        """True if there is news. A recovery is news only when it is complete."""
        whole, news = self.whole, False
        was_well = whole.fall.since is None
        replica = self.replicas.get(seen.replica) if len(self.replicas) > 1 else None
        if replica is not None:
            if replica.add(seen, replica_rules):
                if replica.fall.since is not None:
                    self.culprits.add(seen.replica)
                news = self._take_stock() | (was_well and replica.fall.since is not None)
            if was_well and replica.fall.since is not None:
                # The others are judged without it.
                return news or (replica.fall.ends_at > _EASILY_BELIEVED and self._is_due(replica))
        if whole.add(seen, whole_rules):
            fell = was_well and whole.fall.since is not None
            if fell and replica is not None:
                self._blame_if_alone(seen.replica)
            elif not was_well and whole.fall.since is None:
                self._hasten_recoveries(replica_rules.threshold)
            news |= self._take_stock() | fell
        if self.proven_at is None:
            self._try_out(seen)
        return news or (bool(self.troubles) and self._is_due(whole))

    def release(self, number: int, has_left: Callable[[str, Watch], bool]) -> bool:
        """End the alarms of replicas that are gone, or serve another version now."""
        if self.whole.is_overdue(number) and all(starmap(has_left, self.replicas.items())):
            for watch in self._watches():
                watch.calm_down()
        for name, watch in self.replicas.items():
            if watch.is_overdue(number) and has_left(name, watch):
                watch.calm_down()
        return self._take_stock()

    def signals(self, baseline: Baseline | None) -> Iterator[Signal]:
        faults = {f for watch in self._watches() for f, s in watch.streaks.items() if s.on}
        yield from map(self._fault, sorted(faults))
        if baseline is None:
            return
        if self._fallen():
            yield self._fall(baseline)
        if (rise := self.whole.rise) is not None and rise.since is not None:
            yield self._shift("rose", rise, self.whole.recent, self._carriers(rise), baseline)

    def _watches(self) -> tuple[Watch, ...]:
        return self.whole, *self.replicas.values()

    def _fallen(self) -> list[Watch]:
        return [watch for watch in self._watches() if watch.fall.since is not None]

    def _take_stock(self) -> bool:
        """True if a trouble began or ended."""
        before, self.troubles = self.troubles, set().union(*map(Watch.troubles, self._watches()))
        if "down" not in self.troubles:
            self.culprits.clear()
        if self.troubles != before:
            self.troubled_for = self.retold_after = 0
        return self.troubles != before

    def _is_due(self, watch: Watch) -> bool:
        """Evidence is retold each time it has doubled, but not once a recovery waters it down."""
        self.troubled_for += 1
        grown = self.troubled_for - self.retold_after >= min(5000, max(50, self.retold_after))
        if not (grown and self.troubled_for % 25 == 0 and watch.is_still_shifted()):
            return False
        self.retold_after = self.troubled_for
        return True

    def _blame_if_alone(self, replica: str) -> None:
        """Records come in batches, so one replica's may be all that the whole has just seen."""
        if {seen.replica for seen in self.whole.since(self.whole.fall.since or 0)} == {replica}:
            self.replicas[replica].fall, self.whole.fall = self.whole.fall, Shift(FALL)
            self.culprits.add(replica)

    def _hasten_recoveries(self, threshold: float) -> None:
        """The whole is well again, which speaks for each of its replicas."""
        for watch in self.replicas.values():
            watch.fall.ends_at = _EASILY_BELIEVED
            watch.fall.bets.limit(threshold**0.3)

    def _try_out(self, seen: Observation) -> None:
        self.trial_score += (seen.score - self.trial_score) / self.whole.scored
        if self.whole.scored >= _PROVEN_AFTER and not self.troubles:
            self.proven_at = seen.number

    def _fall(self, baseline: Baseline) -> Signal:
        fallen = self._fallen()
        if fallen[0] is self.whole:
            shift, recent = self.whole.fall, self.whole.recent
            names = self._carriers(shift) | self.culprits
        else:
            shift = min((watch.fall for watch in fallen), key=lambda fall: fall.since or 0)
            share = max(10, 2000 // len(fallen))
            recent = [seen for watch in fallen for seen in watch.recent[-share:]]
            recent.sort(key=attrgetter("number"))
            names = self.culprits
        return self._shift("fell", shift, recent, names, baseline)

    def _carriers(self, shift: Shift) -> set[str]:
        since = shift.since or 0
        heard = {name for name, watch in self.replicas.items() if watch.last_number >= since}
        return affected_replicas(self.whole.since(since), shift.direction) or heard

    def _shift(
        self,
        claim: Claim,
        shift: Shift,
        recent: list[Observation],
        names: set[str],
        baseline: Baseline,
    ) -> Signal:
        since = shift.since or 0
        affected = [seen for seen in recent if seen.replica in names] or recent
        run = [seen for seen in affected if seen.number >= since]
        unlabelled = sum(seen.segment.startswith(f"{UNLABELLED},") for seen in run)
        came_later = (
            self.proven_at is not None
            and since > self.proven_at
            and self.trial_score < shift.size / 5
            and not self.refitted
        )
        signal = Signal(
            claim=claim,
            grounds="breadth" if unlabelled <= len(run) / 2 else None,
            replicas=tuple(sorted(names)),
            change_at=shift.change_at,
            identity_changes=() if came_later else self.changes,
        )
        return with_evidence(signal, affected[: len(affected) - len(run)], run, baseline)

    def _fault(self, fault: Fault) -> Signal:
        own = {name: w.streaks[fault] for name, w in self.replicas.items() if fault in w.streaks}
        streak = self.whole.streaks.get(fault)
        if streak is None or not streak.on:
            own = {name: streak for name, streak in own.items() if streak.on}
            streak = min(own.values(), key=attrgetter("change_at"))
        return Signal(
            claim=fault,
            replicas=tuple(sorted(own)),
            change_at=streak.change_at,
            identity_changes=self.changes if self.proven_at is None or self.new_method else (),
            requests=streak.requests,
            observed_alpha=streak.alpha / streak.requests,
        )
