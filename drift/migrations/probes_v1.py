"""The probe detector's state in format 1, turned into the fields of today's."""

from statistics import fmean, median
from typing import Any

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.draft_faults import is_dead
from specwatch.methods import counted_method

_Fields = dict[str, Any]


class _Identity(msgspec.Struct):
    target: str | None
    draft: str | None
    method: str | None
    engine_version: str | None

    def version(self) -> tuple[str | None, ...]:
        method = counted_method(self.method, self.engine_version)
        return self.target, self.draft, method, self.engine_version


class _Reading(msgspec.Struct):
    alpha: float
    fingerprints: list[str] = []
    repetition: float | None = None

    def fields(self, k: int) -> _Fields:
        return msgspec.structs.asdict(self) | {"k": k, "starts": self.fingerprints}


class _Round(msgspec.Struct):
    started_at: float
    identity: _Identity
    replicas: list[str]
    probes: int
    readings: dict[str, _Reading]


class _Reference(msgspec.Struct):
    repetition: float | None
    alphas: list[float]
    fingerprints: list[str]


class _State(msgspec.Struct):
    identity: _Identity | None
    healthy_identities: list[_Identity]
    reference: dict[str, _Reference]
    rounds: dict[str, _Round]
    troubles: dict[str, _Fields]


def upgrade(snapshot: bytes) -> _Fields:
    """Raises `msgspec.DecodeError` for bytes that are no such state."""
    old = msgspec.msgpack.decode(snapshot, type=_State)
    return {
        "reference": _reference(old),
        "rounds": {name: _round(round) for name, round in old.rounds.items()},
        "faults": {pod: _fault(fields) for pod, fields in old.troubles.items()},
    }


def _reference(old: _State) -> _Fields:
    """Format 1 kept no steps, so its prompts are compared by their median alpha."""
    prompts: dict[str, dict[int, _Fields]] = {}
    lengths = []
    for key, known in old.reference.items():
        name, k = _prompt_and_k(key)
        alpha = median(known.alphas)
        lengths.append(length_at(alpha, k))
        reading = _Reading(alpha, known.fingerprints, known.repetition)
        prompts.setdefault(name, {})[k] = reading.fields(k)
    if not lengths or is_dead(fmean(lengths)):  # format 1 learned lengths down to 1.03
        return {}
    return {
        "version": old.identity and old.identity.version(),
        "healthy_versions": [identity.version() for identity in old.healthy_identities],
        "prompts": prompts,
    }


def _round(old: _Round) -> _Fields:
    readings = {}
    for key, reading in old.readings.items():
        name, k = _prompt_and_k(key)
        readings[name] = reading.fields(k)
    return msgspec.structs.asdict(old) | {"version": old.identity.version(), "readings": readings}


def _fault(old: _Fields) -> _Fields:
    confirmed = old.get("confirmed")
    can_page = old.get("claim") != "incomparable"
    return old | {"proven": confirmed and can_page, "repeated": confirmed}


def _prompt_and_k(key: str) -> tuple[str, int]:
    name, _, k = key.rpartition(" k=")
    return name, msgspec.convert(k, int, strict=False)
