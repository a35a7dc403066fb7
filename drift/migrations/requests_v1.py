"""The request detector's state in format 1.

The baseline, the requests towards a first one, the mix of traffic and the versions that had proved
themselves carry over. Alarms do not: their findings stay open while today's tests look again.
"""

from typing import Any

import msgspec

from specwatch.drift.detectors.requests.state import RequestState
from specwatch.drift.detectors.requests.traffic_mix import TrafficMix
from specwatch.drift.detectors.requests.version_group import Stream, VersionGroup
from specwatch.drift.migrations.baseline_v1 import BaselineV1, counted, segment_named, upgrade
from specwatch.drift.sample import Sample
from specwatch.drift.version import Version
from specwatch.features import Features


class _Sample(msgspec.Struct, array_like=True):
    ts: float
    replica: str
    version: Version
    workload: str | None
    features: Features | None
    conditions: str
    client: str | None
    prompt: int | None
    alpha: float
    steps: int
    k: int
    reached: tuple[int, ...]
    passed: tuple[int, ...]


class _Group(msgspec.Struct):
    replicas: dict[str, Any] = {}
    proven_at: int | None = None


class _State(msgspec.Struct, rename={"groups": "cohorts"}):
    reference: list[_Sample] = []
    learned: int = 0
    baseline: BaselineV1 | None = None
    requests: int = 0
    groups: dict[Version, _Group] = {}
    traffic: TrafficMix = msgspec.field(default_factory=TrafficMix)


def read_state(snapshot: bytes) -> RequestState:
    old = msgspec.msgpack.decode(snapshot, type=_State)
    state = RequestState(
        old.requests, old.learned, upgrade(old.baseline) if old.baseline else None, mix=old.traffic
    )
    state.learning.kept = list(map(_sample, old.reference))
    for version, group in old.groups.items():
        if group.proven_at is not None:
            replicas = {name: Stream() for name in group.replicas}
            state.fleet.groups[counted(version)] = VersionGroup(
                counted(version), 0.0, replicas=replicas, proven_at=group.proven_at
            )
    return state


def _sample(old: _Sample) -> Sample:
    """It kept the bands of its lengths, and not the lengths."""
    prefix = old.features.prefix_hash if old.features else None
    accepted = sum(old.passed) if old.passed else old.steps * old.alpha / max(0.1, 1 - old.alpha)
    return Sample(
        old.ts, old.replica, counted(old.version), segment_named(old.workload, old.conditions),
        old.features, None, old.client, prefix, None,
        old.prompt, None, None, None, None, old.alpha, 1 + accepted / old.steps, old.steps, old.k,
        old.reached, old.passed,
    )  # fmt: skip
