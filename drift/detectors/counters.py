"""What windows of engines' counters can show: a dead draft, an odd replica, a fall of the fleet.

Counters do not say which requests they counted, so a fall may be traffic, and is never more than
a suspicion. Windows are gathered into rounds. In each round every replica is held against its
peers, which a change of the whole fleet's traffic leaves alone, and the fleet against a baseline.
A dead draft needs neither.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import sqrt
from statistics import median

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.detectors.counted_replica import CountedReplica, window_of
from specwatch.drift.detectors.cusum import Level, Rules, Run, Shortfall
from specwatch.drift.signal import Signal
from specwatch.finding import BaselineState, DetectorStatus, Estimate, IdentityChange
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from specwatch.strata import Z_95, length_change_ratio

_ROUND_REQUESTS = 20
"""For each replica, on average."""
_USUAL_K = 3
_MIN_PEERS = 3
_LEAST_VARIANCE, _FIRST_VARIANCE = 0.2**2, 0.3**2
_STANDING_REQUESTS = 500
_FORGET_AFTER_S = 600
_MAX_REPLICAS = 2048

_AGAINST_PEERS = "Its peers did not fall. Counters cannot rule out that it gets other traffic."
_AGAINST_BASELINE = "Counters cannot tell whether the draft or the traffic changed; probes can."


class _Baseline(msgspec.Struct):
    level: Level = Level()
    scatter: float = 0.0
    rounds: int = 0
    versions: dict[str, str] = {}
    usable_at: float | None = None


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
    recent: Level = Level()


class CounterDetector:
    def __init__(self, settings: DriftSettings) -> None:
        self._settings = settings
        self._state = _State()

    def update(self, record: Record) -> bool:
        state, name = self._state, record.replica or ""
        window = window_of(record)
        if window is None or (name not in state.replicas and len(state.replicas) >= _MAX_REPLICAS):
            return False
        replica = state.replicas.setdefault(name, CountedReplica())
        replica.heard_at = state.now = max(state.now, window.ts)
        if window.mean_k:
            state.k = state.k or round(window.mean_k)
            state.k_varies |= abs(window.mean_k - state.k) > 0.1

        # A replica's second window shows that its peers have had time to send theirs.
        is_full = state.round_requests >= _ROUND_REQUESTS * state.round_replicas
        changed = self._close_round() if replica.round.requests and is_full else False
        replica.versions = window.versions
        changed |= replica.watch_for_death(window)
        if not replica.seems_dead:
            state.round_since = window.ts if state.round_since is None else state.round_since
            state.round_replicas += not replica.round.requests
            state.round_requests += window.level.requests
            replica.round = replica.round.merged(window.level)
        return changed

    def forget(self, replica: str) -> bool:
        """For a replica that is gone. True if a signal changed."""
        before = self._claims()
        self._drop(replica)
        return self._claims() != before

    def signals(self) -> Sequence[Signal]:
        state = self._state
        causes: dict[tuple[bool, tuple[IdentityChange, ...]], dict[str, Run]] = defaultdict(dict)
        for name, replica in state.replicas.items():
            if run := replica.dead or replica.against_peers.alarm:
                causes[replica.dead is not None, self._changes(replica)][name] = run
        signals = [
            _death(runs, changes) if dead else self._fall(runs, changes, _AGAINST_PEERS)
            for (dead, changes), runs in causes.items()
        ]
        if (alarm := state.against_baseline.alarm) and state.fallen:
            changes = self._changes(state.replicas[min(state.fallen)])
            fall = self._fall({"": alarm}, changes, _AGAINST_BASELINE)
            signals.append(msgspec.structs.replace(fall, replicas=tuple(sorted(state.fallen))))
        return signals

    def status(self, deployment: str) -> DetectorStatus:
        baseline, recent = self._state.baseline, self._state.recent
        return DetectorStatus(
            deployment=deployment,
            baseline=self._baseline_state(),
            baseline_requests=round(baseline.level.requests),
            baseline_needs=self._settings.baseline_requests,
            expected_alpha=None if baseline.usable_at is None else baseline.level.alpha,
            observed_alpha=recent.alpha if recent.requests else None,
        )

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def restore(self, snapshot: bytes) -> None:
        self._state = msgspec.msgpack.decode(snapshot, type=_State)

    def _close_round(self) -> bool:
        state, before = self._state, self._claims()
        for name, replica in list(state.replicas.items()):
            if replica.heard_at < state.now - _FORGET_AFTER_S:
                self._drop(name)
        present = {name: r for name, r in state.replicas.items() if r.round.requests and not r.dead}
        if present:
            self._learn_variance(present.values())
            peers = self._peers(present)
            fleet = _mean(peers.values())
            state.recent = state.recent.merged(fleet, _STANDING_REQUESTS)
            if len(present) >= _MIN_PEERS and len(peers) > 1:
                self._compare_with_peers(present, peers, fleet)
            self._compare_with_baseline(present, fleet)
        for replica in state.replicas.values():
            replica.round = Level()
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
                state.variance += 0.02 * (min(squared, 9 * state.variance) - state.variance)
            replica.last_round = now
        state.variance = max(state.variance, _LEAST_VARIANCE)

    def _peers(self, present: dict[str, CountedReplica]) -> dict[str, Level]:
        """The levels that speak for the fleet, each drawn in to two deviations from the median."""
        levels = {name: r.round for name, r in present.items() if not r.against_peers.alarm}
        if len(levels) < _MIN_PEERS:
            return levels or {name: replica.round for name, replica in present.items()}
        alpha = median(level.alpha for level in levels.values())
        first = median(level.first for level in levels.values())
        for name, level in levels.items():
            reach = 2 * sqrt(self._state.variance / level.requests)
            levels[name] = Level(
                level.requests,
                _within(level.alpha, alpha, reach),
                _within(level.first, first, reach),
            )
        return levels

    def _compare_with_peers(
        self, present: dict[str, CountedReplica], peers: dict[str, Level], fleet: Level
    ) -> None:
        state = self._state
        others = {name: fleet.without(peers.get(name, Level())) for name in present}
        for name, replica in present.items():
            gap = self._measure(others[name]) - self._measure(replica.round)
            standing = Level(replica.round.requests, gap)
            replica.standing = replica.standing.merged(standing, _STANDING_REQUESTS)
        # Under sticky routing most replicas differ from the typical one, which widens the margin.
        typical = median(replica.standing.alpha for replica in present.values())
        spread = median(
            abs(r.standing.alpha - typical) - sqrt(state.variance / r.standing.requests)
            for r in present.values()
        )
        margin = max(0.0, typical) + 4 * max(0.0, spread)
        for name, replica in present.items():
            variance = state.variance * (1 + replica.round.requests / others[name].requests)
            rules = Rules(self._measure, self._least_gap(fleet), variance, margin, len(present))
            replica.against_peers.update(state.round_since or 0, others[name], replica.round, rules)

    def _compare_with_baseline(self, present: dict[str, CountedReplica], fleet: Level) -> None:
        state, baseline = self._state, self._state.baseline
        variance = state.variance
        if baseline.usable_at is not None:
            requests = baseline.level.requests
            wander = max(0.0, baseline.scatter - (baseline.rounds - 1) * variance) / requests
            margin = 2 * sqrt(wander + variance / requests)
            rules = Rules(self._measure, self._least_gap(baseline.level), variance, margin)
            state.against_baseline.update(state.round_since or 0, baseline.level, fleet, rules)
        if alarm := state.against_baseline.alarm:
            halfway = (self._measure(alarm.expected) - self._measure(alarm.observed)) / 2
            if not alarm.score:
                state.fallen |= {n for n, r in present.items() if r.standing.alpha > -halfway}
        else:
            state.fallen = set()
        if not state.against_baseline.suspicious:
            self._learn(present.values(), fleet)

    def _learn(self, replicas: Iterable[CountedReplica], fleet: Level) -> None:
        """A new version never joins a baseline that is in use."""
        baseline, stage = self._state.baseline, self._baseline_state()
        if stage == "learning":
            baseline.versions = next(iter(replicas)).versions
        elif stage == "pinned" or any(self._changes(replica) for replica in replicas):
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

    def _measure(self, level: Level) -> float:
        """Alpha is only nearly the same at every k, and an engine may choose k by its load."""
        return level.first if self._state.k_varies else level.alpha

    def _least_gap(self, level: Level) -> float:
        """The fall of alpha that costs the smallest share of acceptance length that matters."""
        k = self._state.k or _USUAL_K
        length = length_at(level.alpha, k)
        slope = (length_at(level.alpha + 0.01, k) - length) / 0.01
        return max(0.01, self._settings.min_length_change * length / slope)

    def _changes(self, replica: CountedReplica) -> tuple[IdentityChange, ...]:
        return tuple(
            IdentityChange(name, before, replica.versions[name])
            for name, before in sorted(self._state.baseline.versions.items())
            if replica.versions.get(name, before) != before
        )

    def _drop(self, name: str) -> None:
        self._state.replicas.pop(name, None)
        self._state.fallen.discard(name)

    def _claims(self) -> set[object]:
        return {(t.claim, t.replicas, t.identity_changes) for t in self.signals()}

    def _fall(self, runs: dict[str, Run], changes: tuple[IdentityChange, ...], note: str) -> Signal:
        expected = _mean(run.expected for run in runs.values())
        observed = _mean(run.observed for run in runs.values())
        change = observed.alpha - expected.alpha
        reach = Z_95 * sqrt(self._state.variance / observed.requests)
        estimate = Estimate(change, change - reach, change + reach)
        return Signal(
            claim="fell",
            replicas=tuple(sorted(runs)),
            change_at=min(run.since for run in runs.values()),
            identity_changes=changes,
            note=note,
            requests=round(sum(run.requests for run in runs.values())),
            expected_alpha=expected.alpha,
            observed_alpha=observed.alpha,
            length_change_ratio=length_change_ratio(
                expected.alpha, estimate, self._state.k or _USUAL_K
            ),
        )


def _death(runs: dict[str, Run], changes: tuple[IdentityChange, ...]) -> Signal:
    return Signal(
        claim="dead",
        replicas=tuple(sorted(runs)),
        change_at=min(run.since for run in runs.values()),
        identity_changes=changes,
        requests=round(sum(run.requests for run in runs.values())),
        observed_alpha=_mean(run.observed for run in runs.values()).alpha,
    )


def _mean(levels: Iterable[Level]) -> Level:
    total = Level()
    for level in levels:
        total = total.merged(level)
    return total


def _within(value: float, centre: float, reach: float) -> float:
    return min(max(value, centre - reach), centre + reach)
