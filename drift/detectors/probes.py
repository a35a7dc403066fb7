"""Holds each replica's rounds of probes against the deployment's reference.

The reference is the median of each prompt's first healthy readings under the first identity seen.
Like a baseline it never slides, and a new version never replaces it.

A fleet of 200 replicas runs nearly two million rounds a year, so a fall must matter in size and
reach p = 1e-8: in one round, or in two in a row together. The second round is asked for at once.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import TypeVar

import msgspec

from specwatch.drift.paired import (
    DEAD_ALPHA,
    MIN_PAIRS,
    Paired,
    Reading,
    compare_pairs,
    depth_of,
    reading_of,
)
from specwatch.drift.signal import Claim, Signal
from specwatch.finding import IdentityChange
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

_T = TypeVar("_T")
_SUSPECT_P, _CERTAIN_P, _RECOVERED_P = 1e-3, 1e-8, 0.05
_RANK = re.compile(r"/dp\d+$")
_REFERENCE_READINGS = 5
_REMEMBERED = 8
_FORGET_AFTER_S = 3 * 3600
_MAX_PROMPTS, _MAX_OPEN_ROUNDS, _MAX_ROUND_SIZE, _MAX_PODS = 2048, 1024, 256, 2048


class _Identity(msgspec.Struct, frozen=True):
    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None


class _Round(msgspec.Struct):
    started_at: float
    identity: _Identity
    replicas: set[str] = set()
    probes: int = 0
    k: int = 1
    readings: dict[str, Reading] = {}


class _Reference(msgspec.Struct):
    """Of one prompt."""

    repetition: float | None
    alphas: list[float] = []
    fingerprints: list[str] = []

    def typical(self) -> Reading:
        known = tuple(self.fingerprints)
        return Reading(alpha=median(self.alphas), fingerprints=known, repetition=self.repetition)


class _Trouble(msgspec.Struct, kw_only=True):
    """What a pod's latest round says, while it is not healthy."""

    claim: Claim
    confirmed: bool
    since: float
    heard_at: float
    replicas: tuple[str, ...]
    changes: tuple[IdentityChange, ...]
    probes: int
    alpha: float
    paired: Paired | None


class _State(msgspec.Struct):
    identity: _Identity | None = None
    healthy_identities: list[_Identity] = []
    reference: dict[str, _Reference] = {}
    rounds: dict[str, _Round] = {}
    troubles: dict[str, _Trouble] = {}


class ProbeDetector:
    def __init__(self, settings: DriftSettings) -> None:
        self._min_loss = settings.min_length_change
        self._state = _State()

    def update(self, record: Record) -> bool:
        finished = self._add_to_round(record)
        if finished is None:
            return False
        before = self._claims()
        self._judge(_pod(record.replica), finished, record.ts)
        for pod, trouble in list(self._state.troubles.items()):
            if record.ts - trouble.heard_at > _FORGET_AFTER_S:
                del self._state.troubles[pod]
        return self._claims() != before

    def wants_round(self, replica: str) -> bool:
        """Whether another round would soon confirm a suspicion, or show a recovery."""
        return _pod(replica) in self._state.troubles

    def forget(self, replica: str) -> bool:
        """For a replica that is gone. True if a signal changed."""
        trouble = self._state.troubles.pop(_pod(replica), None)
        return trouble is not None and trouble.confirmed

    def signals(self) -> Sequence[Signal]:
        causes: dict[object, list[_Trouble]] = defaultdict(list)
        for trouble in self._state.troubles.values():
            if trouble.confirmed:
                causes[trouble.claim, trouble.changes].append(trouble)
        return [_signal(troubles) for troubles in causes.values()]

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def restore(self, snapshot: bytes) -> None:
        self._state = msgspec.msgpack.decode(snapshot, type=_State)

    def _claims(self) -> set[object]:
        troubles = self._state.troubles.values()
        return {(t.claim, t.replicas, t.changes) for t in troubles if t.confirmed}

    def _add_to_round(self, record: Record) -> _Round | None:
        """Return the round if this record completes it."""
        probe, rounds = record.probe, self._state.rounds
        if probe is None:
            return None
        name = f"{_pod(record.replica)} {probe.round}"
        identity = _Identity(record.target, record.draft, record.method, record.engine_version)
        current = rounds.setdefault(name, _Round(record.ts, identity))
        current.probes += 1
        if reading := reading_of(record):
            current.replicas.add(record.replica or "")
            # Alpha is only nearly the same at every k, and pairs are keen enough to notice.
            current.k = depth_of(record)
            current.readings[f"{probe.prompt} k={current.k}"] = reading
        if current.probes >= min(probe.round_size, _MAX_ROUND_SIZE):
            return rounds.pop(name)
        if len(rounds) > _MAX_OPEN_ROUNDS:
            del rounds[next(iter(rounds))]
        return None

    def _judge(self, pod: str, latest: _Round, now: float) -> None:
        if len(latest.readings) < MIN_PAIRS:
            return
        state = self._state
        earlier = state.troubles.pop(pod, None)
        alpha = fmean(reading.alpha for reading in latest.readings.values())
        paired = self._compare(latest)
        claim = "dead" if alpha < DEAD_ALPHA else self._claim(paired, latest, earlier)
        if claim is None:
            self._learn(latest, paired)
        elif len(state.troubles) < _MAX_PODS:
            earlier = earlier if earlier and earlier.claim == claim else None
            state.troubles[pod] = _Trouble(
                claim=claim,
                confirmed=_is_confirmed(claim, paired, earlier),
                since=earlier.since if earlier else latest.started_at,
                heard_at=now,
                replicas=tuple(sorted(latest.replicas)),
                changes=_changes(state.identity, latest.identity),
                probes=len(latest.readings),
                alpha=alpha,
                paired=paired,
            )

    def _compare(self, latest: _Round) -> Paired | None:
        state = self._state
        if any(change.field == "method" for change in _changes(state.identity, latest.identity)):
            return None
        pairs = [
            (state.reference[prompt].typical(), reading)
            for prompt, reading in latest.readings.items()
            if prompt in state.reference
        ]
        return compare_pairs(pairs, latest.k)

    def _claim(
        self, paired: Paired | None, latest: _Round, earlier: _Trouble | None
    ) -> Claim | None:
        if paired is None:
            return None
        if paired.degenerate:
            return "degenerate"
        loss = -paired.length_change_ratio.value
        if earlier and earlier.confirmed and earlier.claim == "fell":
            fell = paired.p_fell <= _RECOVERED_P and loss >= self._min_loss / 2
        else:
            fell = paired.p_fell <= _SUSPECT_P and loss >= self._min_loss
        if fell:
            return "fell"
        if paired.outputs_changed and latest.identity in self._state.healthy_identities:
            return "incomparable"
        return None

    def _learn(self, healthy: _Round, paired: Paired | None) -> None:
        state = self._state
        state.identity = state.identity or healthy.identity
        changes = _changes(state.identity, healthy.identity)
        is_first_version = all(change.field == "engine_version" for change in changes)
        if not (is_first_version or paired):
            return
        _remember(state.healthy_identities, healthy.identity)
        for prompt, reading in healthy.readings.items():
            if is_first_version and len(state.reference) < _MAX_PROMPTS:
                state.reference.setdefault(prompt, _Reference(reading.repetition))
            if (reference := state.reference.get(prompt)) is None:
                continue
            if is_first_version and len(reference.alphas) < _REFERENCE_READINGS:
                reference.alphas.append(reading.alpha)
            for fingerprint in reading.fingerprints:
                _remember(reference.fingerprints, fingerprint)


def _is_confirmed(claim: Claim, paired: Paired | None, earlier: _Trouble | None) -> bool:
    """`earlier` is the round before, if it made the same claim."""
    if claim == "incomparable":
        return earlier is not None
    if claim != "fell" or paired is None or (earlier and earlier.confirmed):
        return True
    earlier_p = earlier.paired.p_fell if earlier and earlier.paired else 1.0
    return paired.p_fell * earlier_p <= _CERTAIN_P


def _signal(troubles: list[_Trouble]) -> Signal:
    """Replicas answer the same prompts alike, so pooling them would fake precision."""
    typical = sorted(troubles, key=lambda trouble: trouble.alpha)[len(troubles) // 2]
    signal = Signal(
        claim=typical.claim,
        grounds="probes",
        replicas=tuple(sorted(replica for trouble in troubles for replica in trouble.replicas)),
        change_at=min(trouble.since for trouble in troubles),
        identity_changes=typical.changes,
        requests=sum(trouble.probes for trouble in troubles),
        observed_alpha=typical.alpha,
    )
    if (paired := typical.paired) is None:
        return signal
    return msgspec.structs.replace(
        signal,
        note=paired.on_outputs(),
        expected_alpha=paired.alpha_before,
        observed_alpha=paired.alpha_after,
        like_for_like=paired.like_for_like,
        length_change_ratio=paired.length_change_ratio,
    )


def _changes(before: _Identity | None, after: _Identity) -> tuple[IdentityChange, ...]:
    """A version that one side does not know has not changed."""
    if before is None:
        return ()
    versions = ((f, getattr(before, f), getattr(after, f)) for f in after.__struct_fields__)
    return tuple(
        IdentityChange(f, old, new) for f, old, new in versions if old and new and old != new
    )


def _remember(recent: list[_T], item: _T) -> None:
    if item in recent:
        recent.remove(item)
    recent.append(item)
    del recent[:-_REMEMBERED]


def _pod(replica: str | None) -> str:
    """A round is spread over the data-parallel ranks of its engine."""
    return _RANK.sub("", replica or "")
