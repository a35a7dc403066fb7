"""The replicas that serve one version, and what they show. A canary is a group of its own.

Together they show a small or a young change soonest, however many they are. By itself, one bad
replica is not drowned by the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.detectors.requests.alarm import Alarm
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.findings.output_words import (
    NO_GROUNDS,
    RISE_IS_NO_PROOF,
    describe_loops,
    looping_examples,
)
from specwatch.drift.signal import AlarmClaim, Signal
from specwatch.drift.stats.effect_size import affected_replicas, looping_replicas, with_evidence
from specwatch.drift.stats.margin import FALL, RISE
from specwatch.drift.stats.sequential import LONGEST_RUN, Run
from specwatch.drift.version import Version
from specwatch.finding import Grounds, IdentityChange

_LEAST_OWN_ROWS = 8
"""Of a replica, to be followed by itself."""
_NEARLY_ALL = 0.75
_ALARMS = attrgetter("alarms")


class Stream(msgspec.Struct, array_like=True, gc=False):
    """The requests of a whole group, or of one of its replicas."""

    fall: Run = msgspec.field(default_factory=Run)
    runs: dict[AlarmClaim, Run] = {}
    """For gross faults, while there is any evidence."""
    alarms: dict[AlarmClaim, Alarm] = {}
    last_number: int = 0
    least_z: float | None = None
    """What breadth must reach in this run. It is paid for once, when first needed."""
    tried: int = 0
    """Its requests while the version's outputs were on trial."""


class Trial(msgspec.Struct):
    """A new version's first requests. Their start was not chosen by looking at them."""

    threshold: float
    rows: list[Scored] = []
    total_score: float = 0.0
    next_look: int = 0


class OutputTrial(msgspec.Struct):
    """A new version's outputs, until they have shown to be as usual."""

    rows: list[Scored] = []
    moved: dict[str, str] = {}
    """The measures that have moved, each in words."""


class VersionGroup(msgspec.Struct, gc=False):
    version: Version
    first_ts: float
    requests: int = 0
    total_alpha: float = 0.0
    whole: Stream = msgspec.field(default_factory=Stream)
    rise: Run = msgspec.field(default_factory=Run)
    replicas: dict[str, Stream] = {}
    changes: tuple[IdentityChange, ...] = ()
    """Against the baseline."""
    new_method: bool = False
    trial: Trial | None = None
    proven_at: int | None = None
    """The number of the request with which this version had shown itself healthy."""
    output_trial: OutputTrial | None = None
    stray_loops: Alarm | None = None
    """Loops that traffic could have caused. They hide no other alarm."""

    @property
    def is_trusted(self) -> bool:
        return not self.changes or self.proven_at is not None

    @property
    def has_new_target(self) -> bool:
        """One that has yet to show itself healthy."""
        if self.proven_at is not None or not self.changes:
            return False
        return any(change.field == "target" for change in self.changes)

    @property
    def has_alarm(self) -> bool:
        return bool(self._claims())

    @property
    def is_calm(self) -> bool:
        """Whether it is scored, and has neither an alarm nor the makings of one."""
        suspect = len(self.whole.fall.rows) > LONGEST_RUN / 10
        return not (self.new_method or suspect or self.has_alarm)

    def has(self, *claims: AlarmClaim) -> bool:
        return not self._claims().isdisjoint(claims)

    def raise_alarm(
        self,
        claim: AlarmClaim,
        rows: Sequence[Scored],
        grounds: Grounds | None,
        before: Sequence[Scored],
        replica: str | None,
    ) -> None:
        """A shift of the whole that a few replicas carry is theirs, and ends when they are well."""
        names = [replica] if replica is not None else self._carriers(claim, rows)
        for name in names:
            own = [row for row in rows if row.sample.replica == name]
            earlier = [row for row in before if row.sample.replica == name]
            self.replicas[name].alarms.setdefault(claim, Alarm.of(own, grounds, earlier))
            self.replicas[name].fall.clear()
        if not names:
            self.whole.alarms[claim] = Alarm.of(rows, grounds, before)
        if claim == "fell":
            self.whole.fall.clear()
            self.whole.least_z = None

    def drop(self, replica: str) -> bool:
        """True if that ends a signal. One that only loses a replica is retold soon enough."""
        stream, claims = self.replicas.pop(replica, None), set()
        for claim, alarm in list(self.whole.alarms.items()):
            alarm.replicas.discard(replica)
            if not alarm.replicas:
                claims.add(claim)
                del self.whole.alarms[claim]
        if self.stray_loops is not None:
            self.stray_loops.replicas.discard(replica)
            if not self.stray_loops.replicas:
                self.stray_loops = None
                claims.add("degenerate")
        claims.update(stream.alarms if stream else ())
        last = self.new_method and not self.replicas
        return last or any(not self.has(claim) for claim in claims)

    def signals(self, baseline: Baseline | None) -> Iterator[Signal]:
        for claim in sorted(self._claims()):
            yield self._signal(claim, baseline)
        if (stray := self.stray_loops) is not None:
            yield Signal(
                claim="looping",
                replicas=tuple(sorted(stray.replicas)),
                change_at=stray.change_at,
                identity_changes=self._changes_behind(stray),
                note=f"{describe_loops(stray.rows, baseline)} {NO_GROUNDS}",
                requests=stray.requests,
                example_requests=looping_examples(stray.rows),
            )
        if self.new_method:
            yield Signal(
                claim="incomparable",
                replicas=tuple(sorted(self.replicas)),
                change_at=self.first_ts,
                identity_changes=self.changes,
                requests=self.requests,
                observed_alpha=self.total_alpha / self.requests if self.requests else None,
            )

    def _claims(self) -> set[AlarmClaim]:
        return set(self.whole.alarms).union(*filter(None, map(_ALARMS, self.replicas.values())))

    def _carriers(self, claim: AlarmClaim, rows: Sequence[Scored]) -> list[str]:
        """Records come in batches, so one replica's may be all that the whole has just seen."""
        if claim not in ("fell", "dead", "degenerate"):
            return []
        counts = Counter(row.sample.replica for row in rows)
        carrying = _carrying(claim, rows, set(counts))
        names = [n for n in _without_strays(carrying or counts, counts) if n in self.replicas]
        few = len(names) <= len(self.replicas) / 2
        return sorted(names) if few and all(counts[n] >= _LEAST_OWN_ROWS for n in names) else []

    def _signal(self, claim: AlarmClaim, baseline: Baseline | None) -> Signal:
        own = [s.alarms[claim] for s in self.replicas.values() if claim in s.alarms]
        names = set().union(*(alarm.replicas for alarm in own))
        if (first := self.whole.alarms.get(claim)) is not None:
            names |= _carrying(claim, first.rows, first.replicas) or first.replicas
            rows = [row for row in first.rows if row.sample.replica in names] or first.rows
            requests = round(first.requests * len(rows) / len(first.rows))
        else:
            first = min(own, key=attrgetter("first_number"))
            share = max(_LEAST_OWN_ROWS, LONGEST_RUN // len(own))
            rows = sorted((r for a in own for r in a.rows[-share:]), key=attrgetter("number"))
            requests = sum(alarm.requests for alarm in own)
        signal = Signal(
            claim=claim,
            grounds=first.grounds,
            replicas=tuple(sorted(names)),
            change_at=first.change_at,
            identity_changes=self._changes_behind(first),
            requests=requests,
            observed_alpha=sum([row.alpha for row in rows]) / len(rows),
        )
        if claim == "degenerate":
            note = describe_loops(rows, baseline)
            return replace(signal, note=note, example_requests=looping_examples(rows))
        if claim == "changed" and self.output_trial is not None:
            moved = "; ".join(self.output_trial.moved.values())
            return replace(signal, note=f"Like for like, {moved}.")
        if baseline is None or claim == "dead":
            return signal
        signal = replace(signal, note=RISE_IS_NO_PROOF) if claim == "rose" else signal
        return with_evidence(signal, first.before, rows, baseline)

    def _changes_behind(self, alarm: Alarm) -> tuple[IdentityChange, ...]:
        came_later = self.proven_at is not None and alarm.first_number > self.proven_at
        return () if came_later else self.changes


def _alive(rows: Sequence[Scored]) -> set[str]:
    """The replicas whose requests together show a draft at work."""
    tokens: defaultdict[str, float] = defaultdict(float)
    steps: Counter[str] = Counter()
    for sample in (row.sample for row in rows):
        tokens[sample.replica] += sample.length * sample.steps
        steps[sample.replica] += sample.steps
    return {replica for replica in steps if not is_dead(tokens[replica] / steps[replica])}


def _without_strays(names: Collection[str], counts: Counter[str]) -> Collection[str]:
    """A run that begins with a bad replica's batch takes in the last few requests before it."""
    main = [name for name in names if counts[name] >= _LEAST_OWN_ROWS]
    share = sum(counts[name] for name in main) / sum(counts[name] for name in names)
    return main if share >= _NEARLY_ALL else names


def _carrying(claim: AlarmClaim, rows: Sequence[Scored], replicas: set[str]) -> set[str]:
    """Those of the replicas that show it. Empty if none stands out from the others."""
    match claim:
        case "dead":
            return replicas - _alive(rows)
        case "degenerate":
            return replicas & looping_replicas(rows)
        case "changed":  # it is the version's
            return set()
    return replicas & affected_replicas(rows, RISE if claim == "rose" else FALL)
