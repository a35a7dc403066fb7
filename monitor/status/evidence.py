"""All that the status of one deployment rests on, at one moment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from specwatch.ingest import Condition
from specwatch.monitor.slo_rows import RECENT_S, SloRow
from specwatch.monitor.state_cache import DeploymentState, ReplicaState
from specwatch.monitor.store.collectors import SILENT_S
from specwatch.monitor.store.service import ServiceCounts
from specwatch.settings.model import Settings


@dataclass(frozen=True)
class Polled:
    """What the monitor has read from Prometheus about a deployment's engines."""

    blindness: str | None = None
    """Why it reads none of them."""
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    stale: Sequence[str] = ()
    """Replicas whose samples have stopped coming."""


@dataclass(frozen=True, kw_only=True)
class StatusEvidence:
    now: float
    settings: Settings
    state: DeploymentState
    read_at: float
    """When the store gave `state`."""
    recent: ServiceCounts
    slos: Sequence[SloRow]
    fleet_size: int = 0
    """Replicas with a collector, in all deployments."""
    started_at: float = -math.inf
    """When this monitor started. What collectors said before that no longer counts."""
    trouble: str | None = None
    """Why the monitor cannot use its store."""
    polled: Polled = field(default_factory=Polled)

    def age_s(self, ts: float | None) -> float | None:
        return None if ts is None else round(max(0.0, self.now - ts), 1)

    def is_recent(self, ts: float | None) -> bool:
        return ts is not None and self.now - ts <= RECENT_S

    @property
    def read_age_s(self) -> float | None:
        return self.age_s(self.read_at)

    @cached_property
    def collectors(self) -> dict[str, ReplicaState]:
        """By pod. Its data-parallel ranks share a collector, and so a condition."""
        by_time = sorted(self.state.replicas, key=lambda replica: replica.seen_at)
        return {replica.pod: replica for replica in by_time}

    @cached_property
    def reporting(self) -> dict[str, ReplicaState]:
        since = max(self.now - SILENT_S, self.started_at)
        return {pod: each for pod, each in self.collectors.items() if each.seen_at >= since}

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """Of the pods whose collectors report, and send one."""
        return {pod: each.condition for pod, each in self.reporting.items() if each.condition}

    @cached_property
    def prefill_pods(self) -> set[str]:
        """They have no records, since the pods that decode a request count it."""
        known = {**self.polled.conditions, **self.conditions}
        return {pod for pod, each in known.items() if each.role == "prefill"}

    @property
    def only_prefills(self) -> bool:
        pods = {*self.collectors, *self.polled.conditions, *self.polled.stale}
        return bool(pods) and pods <= self.prefill_pods and not self.has_traffic

    @property
    def report_age_s(self) -> float | None:
        """Of the oldest report that still counts."""
        return self.age_s(min((each.seen_at for each in self.reporting.values()), default=None))

    @property
    def has_traffic(self) -> bool:
        return self.is_recent(self.recent.newest_at)

    @property
    def has_drafts(self) -> bool:
        """Whether requests with verify steps still come. The unscored share is about those."""
        return self.is_recent(self.recent.drafted_at) and not self.recent.drafts_have_ceased

    @property
    def has_alphas(self) -> bool:
        return self.has_drafts and self.is_recent(self.state.status.alpha_at)

    @property
    def observed_alpha(self) -> float | None:
        return self.state.status.observed_alpha if self.has_alphas else None

    @property
    def expected_alpha(self) -> float | None:
        return self.state.status.expected_alpha if self.has_alphas else None

    @property
    def unscored_ratio(self) -> float | None:
        return self.state.status.unscored_ratio if self.has_drafts else None
