"""What windows of engines' counters can show: a dead draft, an odd replica, a fall of the fleet.

Counters do not say which requests they counted, so a fall may be traffic, and never has grounds.
Windows are gathered into rounds. In each round every replica is held against its peers, which a
change of the whole fleet's traffic leaves alone, and the fleet against a baseline.

Only a dead draft pages. `counted_replica` rules out chance, within the budget. A healthy draft is
at a dead level too in a language that it never saw, so something else must rule that out.

Sticky routing, or a new deployment that serves only such a language, can still fake that.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from math import sqrt
from statistics import median

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.calibration import Allowance
from specwatch.drift.detectors.counted_replica import (
    USUAL_K,
    WORKING_ALPHA,
    CountedReplica,
    CounterWindow,
    window_of,
)
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.migrations import counters_v1
from specwatch.drift.signal import Claim, Signal
from specwatch.drift.stats.counter_cusum import MeanLevel, RoundRun, Rules, Shortfall
from specwatch.drift.version import Version
from specwatch.finding import BaselineState, DetectorStatus, Estimate, IdentityChange
from specwatch.methods import fuller_name
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import DriftSettings
from specwatch.strata import Z_95, length_change_ratio

_OWN_PART = 0.25
"""Of the budget for dead drafts. Requests have half of it, and probes a quarter."""
BELOW_ANY_TRAFFIC = 1.03
"""A length with half the accepted tokens of the worst healthy one measured: 1.06, on Chinese."""

_ROUND_REQUESTS = 20
"""For each replica, on average. The mean of so many is near enough to normal."""
_RECENT_REQUESTS = 500
"""What "lately" means. The mean alpha of so many is known to about 0.01."""
_MIN_PEERS = 3
"""Of two replicas that differ, nothing says which is the odd one."""
_LEAST_VARIANCE, _FIRST_VARIANCE = 0.2**2, 0.3**2
"""Of a request's alpha: the range that recordings show. The estimate starts at its cautious end."""
_VARIANCE_ROUNDS = 50
"""The estimate's memory. That gives it to about a seventh."""
_FORGET_AFTER_S = 600
"""Twenty of the usual windows."""
_MAX_REPLICAS, _MAX_VERSIONS = 2048, 16
"""Bounds on memory."""

AGAINST_PEERS = "Its peers did not fall. Counters cannot rule out that it gets other traffic."
_MAY_BE_TRAFFIC = "Counters cannot tell whether the draft or the traffic changed; probes can."


class _Baseline(msgspec.Struct):
    level: MeanLevel = MeanLevel()
    scatter: float = 0.0
    """The rounds' squared distances from the level, each weighted by its requests."""
    rounds: int = 0
    version: Version | None = None
    usable_at: float | None = None


class CounterReference(msgspec.Struct):
    """What has been learned, without the state of any test. The fields are those of `_State`."""

    now: float
    k: int | None
    k_varies: bool
    variance: float
    baseline: _Baseline
    blameless: list[Version]


class _State(msgspec.Struct):
    now: float = 0.0
    k: int | None = None
    k_varies: bool = False
    variance: float = _FIRST_VARIANCE
    replicas: dict[str, CountedReplica] = {}
    round_since: float | None = None
    round_requests: float = 0.0
    round_replicas: int = 0
    baseline: _Baseline = msgspec.field(default_factory=_Baseline)
    against_baseline: Shortfall = msgspec.field(default_factory=Shortfall)
    fallen: set[str] = set()
    recent: MeanLevel = MeanLevel()
    recent_at: float | None = None
    allowance: Allowance = msgspec.field(default_factory=Allowance)
    blameless: list[Version] = []
    """Versions that were seen to work, or that came when the level was low already."""
    low_at: float | None = None
    """When a blameless version was last at a dead level that traffic may explain."""


class CounterDetector:
    def __init__(self, settings: DriftSettings, reference: CounterReference | None = None) -> None:
        self._settings = settings
        self._state = _State(**msgspec.structs.asdict(reference)) if reference else _State()

    def reference(self) -> CounterReference:
        return msgspec.convert(self._state, CounterReference, from_attributes=True)

    @property
    def version(self) -> Version | None:
        """That of the baseline; None while it is learned."""
        baseline = self._state.baseline
        return None if baseline.usable_at is None else baseline.version

    def update(self, record: Record) -> bool:
        state, name = self._state, record.replica or UNNAMED_REPLICA
        window = window_of(record)
        if window is None or (name not in state.replicas and len(state.replicas) >= _MAX_REPLICAS):
            return False
        replica = state.replicas.setdefault(name, CountedReplica(window.version))
        replica.heard_at = state.now = max(state.now, window.ts)
        if window.mean_k:
            state.k = state.k or round(window.mean_k)
            state.k_varies |= abs(window.mean_k - state.k) > 0.1  # more than trimming explains

        # A replica's second window shows that its peers have had time to send theirs.
        is_full = state.round_requests >= _ROUND_REQUESTS * state.round_replicas
        changed = self.close_round() if replica.round.requests and is_full else False
        changed |= self._watch_for_death(replica, window)
        if not replica.is_low:
            state.round_since = window.ts if state.round_since is None else state.round_since
            state.round_replicas += not replica.round.requests
            state.round_requests += window.level.requests
            replica.round = replica.round.merged(window.level)
            replica.round_at = max(replica.round_at, window.ts)
        return changed

    def forget(self, replica: str) -> bool:
        before = self._claims()
        self._drop(replica)
        return self._claims() != before

    def signals(self) -> Sequence[Signal]:
        state = self._state
        causes: dict[tuple[Claim, str, tuple[IdentityChange, ...]], dict[str, RoundRun]]
        causes = defaultdict(dict)
        for name, replica in state.replicas.items():
            if replica.low and replica.is_dead:
                causes["dead", "", self._changes(replica)][name] = replica.low
            elif replica.low and replica.is_low:
                causes["fell", _MAY_BE_TRAFFIC, self._changes(replica)][name] = replica.low
            elif alarm := replica.against_peers.alarm:
                causes["fell", AGAINST_PEERS, self._changes(replica)][name] = alarm
        signals = [self._signal(*cause, runs) for cause, runs in causes.items()]
        if (alarm := state.against_baseline.alarm) and state.fallen:
            changes = self._changes(state.replicas[min(state.fallen)])
            fall = self._signal("fell", _MAY_BE_TRAFFIC, changes, {"": alarm})
            signals.append(msgspec.structs.replace(fall, replicas=tuple(sorted(state.fallen))))
        return signals

    def low_run(self, replica: str) -> RoundRun:
        """The windows at a dead level of a replica that a signal names for them."""
        return self._state.replicas[replica].low or RoundRun(self._state.now)

    def status(self, deployment: str) -> DetectorStatus:
        baseline, recent = self._state.baseline, self._state.recent
        return DetectorStatus(
            deployment=deployment,
            baseline=self._baseline_state(),
            baseline_requests=round(baseline.level.requests),
            baseline_needs=self._settings.baseline_requests,
            expected_alpha=None if baseline.usable_at is None else baseline.level.alpha,
            observed_alpha=recent.alpha if recent.requests else None,
            alpha_at=self._state.recent_at,
        )

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def restore(self, snapshot: bytes) -> None:
        self._state = msgspec.msgpack.decode(snapshot, type=_State)

    def restore_v1(self, snapshot: bytes) -> None:
        self._state = msgspec.convert(counters_v1.upgrade(snapshot), _State)

    def _watch_for_death(self, replica: CountedReplica, window: CounterWindow) -> bool:
        """True if the replica's signal changed."""
        state, before = self._state, (replica.is_low, replica.is_dead)
        budget = _OWN_PART * self._settings.false_pages_per_month
        threshold = state.allowance.spend("dead", window.ts, false_pages_per_month=budget)
        usual_alpha = state.recent.alpha if state.recent.requests else WORKING_ALPHA
        replica.watch_level(window, usual_alpha, threshold)
        if replica.has_worked:
            self._hold_blameless(replica.version)
        elif replica.low and replica.is_low and not replica.is_dead:
            if state.low_at is not None and state.now - state.low_at < _FORGET_AFTER_S:
                self._hold_blameless(replica.version)
            replica.is_dead = self._rules_out_traffic(replica, replica.low)
            if not replica.is_dead:
                state.low_at = state.now
        return (replica.is_low, replica.is_dead) != before

    def _rules_out_traffic(self, replica: CountedReplica, low: RoundRun) -> bool:
        """The level is too low for traffic, this version never worked, or most peers work now."""
        if low.observed.length < BELOW_ANY_TRAFFIC or not self._is_blameless(replica.version):
            return True
        peers = [peer for peer in self._state.replicas.values() if peer is not replica]
        # A peer's window that ended no later than the run's first may hold the earlier traffic.
        alive = sum(peer.alive_at is not None and peer.alive_at > low.since for peer in peers)
        return 2 * alive > len(peers)

    def _is_blameless(self, version: Version) -> bool:
        return any(not version.changes_from(known) for known in self._state.blameless)

    def _hold_blameless(self, version: Version) -> None:
        if version not in self._state.blameless:
            others = [known for known in self._state.blameless if version.changes_from(known)]
            self._state.blameless = [*others, version][-_MAX_VERSIONS:]

    def close_round(self) -> bool:
        """For the end of a log, since only a later window shows that a round is over."""
        state, before = self._state, self._claims()
        for name, replica in list(state.replicas.items()):
            if replica.heard_at < state.now - _FORGET_AFTER_S:
                self._drop(name)
        present = {n: r for n, r in state.replicas.items() if r.round.requests and not r.is_low}
        working = [replica for replica in present.values() if not is_dead(replica.round.length)]
        if working:
            self._learn_variance(working)
            peers = self._peers(present)
            fleet = _mean(peers.values())
            if len(present) >= _MIN_PEERS and len(peers) > 1:
                self._compare_with_peers(present, peers, fleet)
            self._compare_with_baseline(present, fleet)
            if not is_dead(fleet.length):
                state.recent = state.recent.merged(fleet, _RECENT_REQUESTS)
                state.recent_at = max(replica.round_at for replica in working)
                self._learn(working, fleet)
        for replica in state.replicas.values():
            replica.round = MeanLevel()
        state.round_since, state.round_requests, state.round_replicas = None, 0.0, 0
        return self._claims() != before

    def _learn_variance(self, replicas: Iterable[CountedReplica]) -> None:
        """From each replica's successive rounds, so that a lasting change hardly counts."""
        state = self._state
        for replica in replicas:
            now, last = replica.round, replica.last_round
            if last:
                change = self._measure(now) - self._measure(last)
                squared = change**2 / (1 / now.requests + 1 / last.requests)
                clipped = min(squared, 3**2 * state.variance)  # at three standard deviations
                state.variance += (clipped - state.variance) / _VARIANCE_ROUNDS
            replica.last_round = now
        state.variance = max(state.variance, _LEAST_VARIANCE)

    def _peers(self, present: dict[str, CountedReplica]) -> dict[str, MeanLevel]:
        """The levels that speak for the fleet, winsorized so that an odd one hardly moves it."""
        levels = {name: r.round for name, r in present.items() if not r.against_peers.alarm}
        if len(levels) < _MIN_PEERS:
            return levels or {name: replica.round for name, replica in present.items()}
        alpha = median(level.alpha for level in levels.values())
        first = median(level.first for level in levels.values())
        for name, level in levels.items():
            reach = Z_95 * sqrt(self._state.variance / level.requests)
            levels[name] = msgspec.structs.replace(
                level,
                alpha=_within(level.alpha, alpha, reach),
                first=_within(level.first, first, reach),
            )
        return levels

    def _compare_with_peers(
        self, present: dict[str, CountedReplica], peers: dict[str, MeanLevel], fleet: MeanLevel
    ) -> None:
        state = self._state
        others = {name: fleet.without(peers.get(name, MeanLevel())) for name in present}
        for name, replica in present.items():
            gap = self._measure(others[name]) - self._measure(replica.round)
            latest = MeanLevel(replica.round.requests, gap)
            replica.gap_to_peers = replica.gap_to_peers.merged(latest, _RECENT_REQUESTS)
        margin = self._routing_margin([replica.gap_to_peers for replica in present.values()])
        for name, replica in present.items():
            variance = state.variance * (1 + replica.round.requests / others[name].requests)
            rules = Rules(self._measure, self._least_gap(fleet), variance, margin, len(present))
            replica.against_peers.update(state.round_since or 0, others[name], replica.round, rules)

    def _routing_margin(self, gaps: Sequence[MeanLevel]) -> float:
        """How far sticky routing sets healthy replicas apart, beyond their sampling error.

        Four median absolute deviations are 2.7 standard deviations of a normal distribution.
        """
        typical = median(gap.alpha for gap in gaps)
        deviation = median(
            abs(gap.alpha - typical) - sqrt(self._state.variance / gap.requests) for gap in gaps
        )
        return max(0.0, typical) + 4 * max(0.0, deviation)

    def _compare_with_baseline(self, present: dict[str, CountedReplica], fleet: MeanLevel) -> None:
        state, baseline = self._state, self._state.baseline
        variance = state.variance
        if baseline.usable_at is not None:
            requests = baseline.level.requests
            # The variance between the baseline's rounds that sampling does not explain.
            wander = max(0.0, baseline.scatter - (baseline.rounds - 1) * variance) / requests
            margin = Z_95 * sqrt(wander + variance / requests)
            rules = Rules(self._measure, self._least_gap(baseline.level), variance, margin)
            state.against_baseline.update(state.round_since or 0, baseline.level, fleet, rules)
        if alarm := state.against_baseline.alarm:
            halfway = (self._measure(alarm.expected) - self._measure(alarm.observed)) / 2
            if not alarm.score:  # no sign of a recovery
                state.fallen |= {n for n, r in present.items() if r.gap_to_peers.alpha > -halfway}
        else:
            state.fallen = set()

    def _learn(self, replicas: Sequence[CountedReplica], fleet: MeanLevel) -> None:
        """A new version never joins a baseline that is in use."""
        baseline, stage = self._state.baseline, self._baseline_state()
        if baseline.version and not self._changes(replicas[0]):
            baseline.version = Version(*map(fuller_name, baseline.version, replicas[0].version))
        if stage == "pinned" or self._state.against_baseline.suspicious:
            return
        if stage == "learning":
            baseline.version = replicas[0].version
        elif any(self._changes(replica) for replica in replicas):
            return
        before, baseline.level = baseline.level, baseline.level.merged(fleet)
        value, old_mean, new_mean = map(self._measure, (fleet, before, baseline.level))
        baseline.scatter += fleet.requests * (value - old_mean) * (value - new_mean)
        baseline.rounds += 1
        if stage == "learning" and baseline.level.requests >= self._settings.baseline_requests:
            baseline.usable_at = self._state.now

    def _baseline_state(self) -> BaselineState:
        usable_at = self._state.baseline.usable_at
        if usable_at is None:
            return "learning"
        is_over = self._state.now - usable_at >= self._settings.learning_hours * 3600
        return "pinned" if is_over else "provisional"

    def _measure(self, level: MeanLevel) -> float:
        """Alpha is only nearly the same at every k, and an engine may choose k by its load."""
        return level.first if self._state.k_varies else level.alpha

    def _least_gap(self, level: MeanLevel) -> float:
        """The fall of alpha that costs the smallest share of acceptance length that matters."""
        k, step = self._state.k or USUAL_K, 0.01
        length = length_at(level.alpha, k)
        slope = (length_at(level.alpha + step, k) - length) / step
        return max(step, self._settings.min_length_change * length / slope)

    def _changes(self, replica: CountedReplica) -> tuple[IdentityChange, ...]:
        before = self._state.baseline.version
        return tuple(replica.version.changes_from(before)) if before else ()

    def _drop(self, name: str) -> None:
        self._state.replicas.pop(name, None)
        self._state.fallen.discard(name)

    def _claims(self) -> set[object]:
        return {(s.claim, s.replicas, s.identity_changes) for s in self.signals()}

    def _signal(
        self,
        claim: Claim,
        note: str,
        changes: tuple[IdentityChange, ...],
        runs: dict[str, RoundRun],
    ) -> Signal:
        observed = _mean(run.observed for run in runs.values())
        signal = Signal(
            claim=claim,
            replicas=tuple(sorted(runs)),
            change_at=min(run.since for run in runs.values()),
            identity_changes=changes,
            note=note,
            requests=round(sum(run.requests for run in runs.values())),
            observed_alpha=observed.alpha,
        )
        if claim == "dead":
            return signal
        expected = _mean(run.expected for run in runs.values())
        change = observed.alpha - expected.alpha
        reach = Z_95 * sqrt(self._state.variance / observed.requests)
        estimate = Estimate(change, change - reach, change + reach)
        ratio = length_change_ratio(expected.alpha, estimate, self._state.k or USUAL_K)
        return msgspec.structs.replace(
            signal, expected_alpha=expected.alpha, length_change_ratio=ratio
        )


def _mean(levels: Iterable[MeanLevel]) -> MeanLevel:
    return reduce(MeanLevel.merged, levels, MeanLevel())


def _within(value: float, centre: float, reach: float) -> float:
    return min(max(value, centre - reach), centre + reach)
