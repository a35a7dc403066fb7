"""Holds each replica's rounds of probes against the deployment's reference.

A round makes three tests that can page: for a dead draft, for degenerate outputs, and for a fall.
Each gives an exact p-value, which is under 1 / A with a chance of at most 1 / A, just as an e-value
is over A. Nobody can count a month's rounds ahead, so each takes its A from an `Allowance`.

Greedy prompts give much the same answer every time and on every replica, so a second round is not
a second sample. Rounds are never pooled, and their p-values never multiplied: one round must be
enough. The budget is then a union bound, which holds however the rounds depend on each other.
A fall that shows twice in a row, but is too weak for the budget, is reported without grounds.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median_low
from typing import NamedTuple

import msgspec

from specwatch.drift.calibration import Allowance, Test
from specwatch.drift.detectors.probe_reference import ProbeReference
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.migrations import probes_v1
from specwatch.drift.signal import Claim, Signal
from specwatch.drift.stats.probe_pairs import (
    MIN_PAIRS,
    Paired,
    ProbeReading,
    compare_pairs,
    reading_of,
)
from specwatch.drift.version import Version, version_of
from specwatch.finding import IdentityChange
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import DriftSettings

_OWN_PART: dict[Test, float] = {"probes": 1.0, "degenerate": 0.5, "dead": 0.25}
"""Of each test's budget. Requests have half of the last two, and counters a quarter of `dead`."""
_FIRST_ALLOWANCE = 1 / 30
"""In months. With a day's worth, the first round has about the level of later hourly ones."""
_ODD_PROBE_CHANCE = 0.25
"""The null hypothesis of the two gross faults: on a healthy pair, at most this share of prompts is
dead, or begins to loop. `benchmarks.probes --recording` measures the share."""
_SUSPECT_P, _RECOVERED_P = 0.001, 0.05
"""Neither can page. The first asks for another round, and the gap keeps a fall from flapping."""
_FORGET_AFTER_S = 3 * 3600
"""Three routine rounds."""
_MAX_OPEN_ROUNDS, _MAX_ROUND_SIZE, _MAX_PODS = 1024, 256, 2048
"""Bounds on memory."""
_RANK = re.compile(r"/dp\d+$")

_TOO_WEAK = "That is too little evidence to page within the budget; more prompts would give more."
_NO_REFERENCE = "The probes changed along with the version, so none has a reference."


class _Round(msgspec.Struct):
    started_at: float
    version: Version
    replicas: set[str] = set()
    probes: int = 0
    readings: dict[str, ProbeReading] = {}

    @property
    def is_dead(self) -> bool:
        return is_dead(fmean(reading.length for reading in self.readings.values()))


class _Result(NamedTuple):
    claim: Claim
    proven: bool
    """It met the threshold that the budget sets."""


class _Fault(msgspec.Struct, kw_only=True):
    """What a pod's latest round says, while it is not healthy."""

    claim: Claim
    proven: bool
    repeated: bool
    """The round before made the same claim."""
    since: float
    heard_at: float
    replicas: tuple[str, ...]
    changes: tuple[IdentityChange, ...]
    probes: int
    alpha: float
    paired: Paired | None

    @property
    def is_reported(self) -> bool:
        return self.proven or self.repeated


class _State(msgspec.Struct):
    reference: ProbeReference = msgspec.field(default_factory=ProbeReference)
    rounds: dict[str, _Round] = {}
    faults: dict[str, _Fault] = {}
    allowances: dict[Test, Allowance] = {}


class ProbeDetector:
    def __init__(self, settings: DriftSettings, reference: ProbeReference | None = None) -> None:
        self._settings = settings
        self._state = _State(reference or ProbeReference())

    def reference(self) -> ProbeReference:
        return self._state.reference

    def update(self, record: Record) -> bool:
        finished = self._add_to_round(record)
        if finished is None:
            return False
        before = self._claims()
        if len(finished.readings) >= MIN_PAIRS:
            self._judge(_pod(record.replica), finished, record.ts)
        for pod, fault in list(self._state.faults.items()):
            if record.ts - fault.heard_at > _FORGET_AFTER_S:
                del self._state.faults[pod]
        return self._claims() != before

    def wants_round(self, replica: str) -> bool:
        """Whether another round would soon repeat a suspicion, or show a recovery."""
        return _pod(replica) in self._state.faults

    def forget(self, replica: str) -> bool:
        fault = self._state.faults.pop(_pod(replica), None)
        return fault is not None and fault.is_reported

    def signals(self) -> Sequence[Signal]:
        causes: dict[object, list[_Fault]] = defaultdict(list)
        for fault in self._state.faults.values():
            if fault.is_reported:
                causes[fault.claim, fault.proven, fault.changes].append(fault)
        return [_signal(faults) for faults in causes.values()]

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def restore(self, snapshot: bytes) -> None:
        self._state = msgspec.msgpack.decode(snapshot, type=_State)

    def restore_v1(self, snapshot: bytes) -> None:
        self._state = msgspec.convert(probes_v1.upgrade(snapshot), _State)

    def _claims(self) -> set[object]:
        faults = self._state.faults.values()
        return {(f.claim, f.proven, f.replicas, f.changes) for f in faults if f.is_reported}

    def _add_to_round(self, record: Record) -> _Round | None:
        """Return the round if this record completes it."""
        probe, rounds = record.probe, self._state.rounds
        if probe is None:
            return None
        name = f"{_pod(record.replica)} {probe.round}"
        current = rounds.setdefault(name, _Round(record.ts, version_of(record)))
        current.probes += 1
        if reading := reading_of(record):
            current.replicas.add(record.replica or UNNAMED_REPLICA)
            current.readings[probe.prompt] = reading
        if current.probes >= min(probe.round_size, _MAX_ROUND_SIZE):
            return rounds.pop(name)
        if len(rounds) > _MAX_OPEN_ROUNDS:
            del rounds[next(iter(rounds))]
        return None

    def _judge(self, pod: str, latest: _Round, now: float) -> None:
        reference, faults = self._state.reference, self._state.faults
        earlier, changes = faults.get(pod), reference.changes(latest.version)
        paired = None if _has_new_method(changes) else self._compare(latest)
        result = self._test(latest, paired, now)
        if earlier and earlier.proven and not (result and result.proven):
            if self._persists(earlier.claim, latest, paired):
                result = _Result(earlier.claim, proven=True)
            elif not (result or paired) and earlier.paired and earlier.changes == changes:
                return  # other prompts cannot show a recovery, and would learn the fault
        faults.pop(pod, None)
        if result is None:
            if paired or reference.can_learn(latest.version):
                reference.learn(latest.version, latest.readings)
        elif len(faults) < _MAX_PODS:
            earlier = earlier if earlier and earlier.claim == result.claim else None
            faults[pod] = _Fault(
                claim=result.claim,
                proven=result.proven,
                repeated=earlier is not None,
                since=earlier.since if earlier else latest.started_at,
                heard_at=now,
                replicas=tuple(sorted(latest.replicas)),
                changes=changes,
                probes=len(latest.readings),
                alpha=fmean(reading.alpha for reading in latest.readings.values()),
                paired=paired,
            )

    def _compare(self, latest: _Round) -> Paired | None:
        k = median_low(reading.k for reading in latest.readings.values())
        return compare_pairs(self._state.reference.pairs(latest.readings), k)

    def _test(self, latest: _Round, paired: Paired | None, now: float) -> _Result | None:
        """None for a round that shows no fault."""
        level = {test: self._spend(test, now) for test in _OWN_PART}
        dead_probes = sum(is_dead(reading.length) for reading in latest.readings.values())
        if latest.is_dead and _odd_probes_p(dead_probes, len(latest.readings)) <= level["dead"]:
            return _Result("dead", proven=True)
        if paired and paired.degenerate:
            if _odd_probes_p(paired.began_looping, paired.pairs) <= level["degenerate"]:
                return _Result("degenerate", proven=True)
            return _Result("rose", proven=False)
        if paired and -paired.length_change_ratio.value >= self._settings.min_length_change:
            if paired.p_fell <= level["probes"]:
                return _Result("fell", proven=True)
            if paired.p_fell <= _SUSPECT_P:
                return _Result("fell", proven=False)
        if latest.is_dead:
            return _Result("fell", proven=False)
        return _Result("incomparable", proven=False) if self._is_odd(latest, paired) else None

    def _spend(self, test: Test, now: float) -> float:
        """The p-value at which this round may page."""
        budget = _OWN_PART[test] * self._settings.false_pages_per_month
        allowance = self._state.allowances.setdefault(test, Allowance(months=_FIRST_ALLOWANCE))
        return 1 / allowance.spend(test, now, false_pages_per_month=budget)

    def _is_odd(self, latest: _Round, paired: Paired | None) -> bool:
        """Outputs changed though no version did, or nothing can ever be said of this version."""
        reference, version = self._state.reference, latest.version
        if paired:
            return bool(paired.outputs_changed) and reference.was_healthy(version)
        if reference.can_learn(version) or _has_new_method(reference.changes(version)):
            return False
        return reference.prompts.keys().isdisjoint(latest.readings)

    def _persists(self, claim: Claim, latest: _Round, paired: Paired | None) -> bool:
        """A fault that has paged needs less evidence to stay than it did to begin."""
        if claim == "dead":
            return latest.is_dead
        if paired is None:
            return False
        if claim == "degenerate":
            return paired.degenerate
        loss = -paired.length_change_ratio.value
        return paired.p_fell <= _RECOVERED_P and loss >= self._settings.min_length_change / 2


def _odd_probes_p(odd: int, probes: int) -> float:
    """The binomial chance of at least so many."""
    from scipy.special import bdtrc

    return float(bdtrc(odd - 1, probes, _ODD_PROBE_CHANCE))


def _signal(faults: list[_Fault]) -> Signal:
    """Replicas answer the same prompts alike, so pooling them would fake precision."""
    typical = sorted(faults, key=lambda fault: fault.alpha)[len(faults) // 2]
    is_comparable = typical.claim != "incomparable"
    is_weak = is_comparable and not typical.proven
    signal = Signal(
        claim=typical.claim,
        grounds=None if is_weak else "probes",
        replicas=tuple(sorted(replica for fault in faults for replica in fault.replicas)),
        change_at=min(fault.since for fault in faults),
        identity_changes=typical.changes,
        note="" if is_comparable else _NO_REFERENCE,
        requests=sum(fault.probes for fault in faults),
        observed_alpha=typical.alpha,
    )
    if (paired := typical.paired) is None:
        return signal
    return msgspec.structs.replace(
        signal,
        note=f"{paired.on_outputs()} {_TOO_WEAK}" if is_weak else paired.on_outputs(),
        expected_alpha=paired.alpha_before,
        observed_alpha=paired.alpha_after,
        like_for_like=paired.like_for_like,
        length_change_ratio=paired.length_change_ratio,
    )


def _has_new_method(changes: Sequence[IdentityChange]) -> bool:
    return any(change.field == "method" for change in changes)


def _pod(replica: str | None) -> str:
    """A round is spread over the data-parallel ranks of its engine."""
    return _RANK.sub("", replica or UNNAMED_REPLICA)
