"""Which replicas serve, which version each serves, and which have gone.

Records come in batches, and late from a spool, so a replica's own timestamps do not say how long
it has been silent. Silence is measured on the fleet's clock, which is the newest time that any
replica reports, from the moment at which the replica was last heard. A record only leaves a mark;
the sums are done in a review now and then.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from specwatch.drift.version import Version
from specwatch.finding import Ending, Finding, IdentityChange
from specwatch.record import UNNAMED_REPLICA, Record

LEAST_SILENCE_S = 300.0
"""Long enough for an engine to restart."""
GAPS_OF_SILENCE = 10
"""Random arrivals leave a gap of ten times their mean once in 22,000 gaps."""
LEAST_SILENCE_RECORDS = 2000
"""In a replay, whose timestamps may mean little, this many records of the others are enough."""
MAX_REPLICAS = 4096
_MOST_GONE = 256
_LONGEST_GAP_S = 3600.0
_REVIEW_S, _REVIEW_RECORDS = 10.0, 100
_GAPS_REMEMBERED = 8


@dataclass(slots=True)  # whose fields are quicker to set than a Struct's
class ReplicaPresence:
    version: tuple[str | None, ...] | None = None
    version_since: float = 0.0
    switched_number: int = -1
    """The fleet's count of records when it last changed its version."""
    reported: tuple[str | None, ...] | None = None
    """What its last record said of the version. Counters and probes may know less than the tap."""
    ts: float = 0.0
    """Of its last record."""
    records: int = 0
    reviewed_records: int = -1
    heard_at: float | None = None
    heard_number: int = 0
    """The fleet's clock and its count of records, at the last review that found this one heard."""
    gaps: int = 0
    gap_s: float = 0.0
    gap_records: float = 0.0
    """Moving means of the distance between such reviews."""
    gone: bool = False
    probed_records: int = 0
    """Equal to `records` while nothing but probes comes from it."""

    @property
    def is_present(self) -> bool:
        return not self.gone or self.records != self.reviewed_records

    @property
    def patience_s(self) -> float:
        return max(LEAST_SILENCE_S, GAPS_OF_SILENCE * self.gap_s)

    def take_up(self, reported: tuple[str | None, ...], ts: float, number: int) -> bool:
        """True if this is another version, and not just more or less of the same."""
        pairs = list(zip(reported, self.version or reported, strict=True))
        is_new = any(new and old and new != old for new, old in pairs)
        if is_new or self.version is None:
            self.version_since = ts
        if is_new:
            self.switched_number = number
        self.reported, self.version = reported, tuple(new or old for new, old in pairs)
        return is_new

    def serves(self, changes: Iterable[IdentityChange], *, undone: bool = False) -> bool:
        """Whether it serves what these changes led to, or from. What is unknown may match."""
        own = dict(zip(Version._fields, self.version or (), strict=False))
        pairs = ((own.get(c.field), c.before if undone else c.after) for c in changes)
        return all(not (served and named) or served == named for served, named in pairs)


@dataclass(slots=True)
class FleetPresence:
    replicas: dict[str, ReplicaPresence] = field(default_factory=dict)
    records: int = 0
    newest_ts: float | None = None
    """At the last review."""
    review_at: float = 0.0
    earliest_review: int = 0
    latest_review: int = 0
    waiting: bool = False
    """While spools may be draining after an outage, one replica's records say nothing of others."""

    def observe(self, record: Record) -> bool:
        """Note a request or a window of counters. True if its replica has changed its version."""
        self.records += 1
        name = record.replica or UNNAMED_REPLICA
        replica = self.replicas.get(name) or self._add(name)
        replica.records += 1
        replica.ts = record.ts
        version = record.target, record.draft, record.method, record.engine_version
        return version != replica.reported and replica.take_up(version, record.ts, self.records)

    def observe_probe(self, record: Record) -> None:
        """Probes keep an idle replica here, but must not hide that its traffic has stopped."""
        name = record.replica or UNNAMED_REPLICA
        replica = self.replicas.get(name) or self._add(name)
        if not replica.is_present or replica.probed_records == replica.records:
            self.observe(record)
            replica.probed_records = replica.records
        elif record.ts > replica.ts:  # a rollback is often probed before it serves
            version = record.target, record.draft, record.method, record.engine_version
            replica.take_up(version, record.ts, self.records)

    def enrol(self, names: Iterable[str]) -> None:
        """Replicas that are known from elsewhere. Their silence counts from now."""
        for name in names:
            if name not in self.replicas:
                self._add(name)

    def review(self, ts: float, *, live: bool) -> Sequence[str]:
        """Due at `review_at` or `latest_review`. Returns the replicas that have newly gone."""
        if self.records < self.earliest_review:
            return ()
        here = self.present()
        # The clock takes a time only once two reviews have seen it, so a wild one passes it by.
        newest_ts = max([ts, *(replica.ts for replica in here.values())])
        clock = newest_ts if self.newest_ts is None else min(newest_ts, self.newest_ts)
        self.newest_ts, self.review_at = newest_ts, newest_ts + _REVIEW_S
        # A review visits every replica, and these counts spread that cost.
        self.earliest_review = self.records + len(here)
        self.latest_review = self.records + max(_REVIEW_RECORDS, 10 * len(here))
        gone = []
        for name, replica in here.items():
            if replica.records != replica.reviewed_records:
                self._note_gap(replica, max(clock, replica.ts))
            elif self._is_overdue(replica, clock, len(here), live=live):
                gone.append(name)
        if len(self.replicas) - len(here) > _MOST_GONE:
            self.replicas = here
        return gone

    def remove(self, name: str) -> None:
        """Its gaps are kept, so that a replica that is only slow is not given up on twice."""
        if (replica := self.replicas.get(name)) is not None:
            replica.gone, replica.reviewed_records = True, replica.records

    def present(self) -> dict[str, ReplicaPresence]:
        return {name: replica for name, replica in self.replicas.items() if replica.is_present}

    def have_all_gone(self, names: Iterable[str]) -> bool:
        """Without names, it is about the whole fleet."""
        named = [self.replicas.get(name) for name in names] or list(self.replicas.values())
        return all(replica is not None and not replica.is_present for replica in named)

    def ending_of(self, finding: Finding, shown_number: int) -> Ending:
        """Why its replicas no longer show what they did when the count of records was this."""
        present = self.present()
        changes = [c for c in finding.identity_changes if c.field in Version._fields and c.after]
        for name in finding.affected_replicas:
            if (replica := present.get(name)) is None:
                continue
            if finding.verdict in ("traffic_shift", "draft_misfit"):
                return "recovered"  # these are about traffic, whatever version serves it
            if finding.verdict == "speculation_off":
                return "recovered"  # a restart is how drafts return
            is_as_it_was = replica.switched_number < shown_number
            if replica.serves(changes) if changes else is_as_it_was:
                return "recovered"
        # A rollback may bring new pods, so any replica that has taken up the old version counts.
        went_back = (
            (name in finding.replicas or replica.version_since > finding.change_at)
            and replica.serves(changes, undone=True)
            and not replica.serves(changes)
            for name, replica in present.items()
        )
        return "rolled_back" if any(went_back) else "gone"

    def _add(self, name: str) -> ReplicaPresence:
        replica = ReplicaPresence()
        if len(self.replicas) < MAX_REPLICAS:
            self.replicas[name] = replica
        return replica

    def _note_gap(self, replica: ReplicaPresence, clock: float) -> None:
        if replica.heard_at is not None:
            # To have given up on it shows that its old gaps no longer hold.
            replica.gaps = 1 if replica.gone else min(replica.gaps + 1, _GAPS_REMEMBERED)
            gap_s, gap_records = clock - replica.heard_at, self.records - replica.heard_number
            # Had the others served all through a longer gap, it would have been given up on.
            longest_s = _LONGEST_GAP_S if replica.gone else min(_LONGEST_GAP_S, replica.patience_s)
            replica.gap_s += (min(max(0.0, gap_s), longest_s) - replica.gap_s) / replica.gaps
            replica.gap_records += (gap_records - replica.gap_records) / replica.gaps
        replica.heard_at, replica.heard_number = clock, self.records
        replica.reviewed_records, replica.gone = replica.records, False

    def _is_overdue(
        self, replica: ReplicaPresence, clock: float, fleet: int, *, live: bool
    ) -> bool:
        """Others' records must have come too: when the whole fleet pauses, nobody has left."""
        missed = self.records - replica.heard_number
        unusual = GAPS_OF_SILENCE * max(replica.gap_records, fleet)
        if missed <= min(unusual, LEAST_SILENCE_RECORDS) or (live and self.waiting):
            return False
        heard_at = clock if replica.heard_at is None else replica.heard_at
        lag_s = max(0.0, heard_at - replica.ts) if replica.records else 0.0
        is_late = clock - heard_at > replica.patience_s + lag_s
        return is_late or (not live and missed > max(unusual, LEAST_SILENCE_RECORDS))
