"""What is true of this pod now. Sources write it, and /metrics shows it as gauges."""

import math
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from prometheus_client.core import Metric

from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.fallback import FALLBACK_ACTIVE, STANDBY_READY
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.ingest import Condition, FallbackReport
from specwatch.methods import method_label
from specwatch.record import fit_name
from specwatch.roles import RecentRoles, Role
from specwatch.settings.model import Settings

DROP_REASONS = ("tap", "relay", "unreadable", "spool_full", "disk_error", "refused", "ended")
FROZEN_AFTER_S = 2.0
SCRAPE_OVERDUE_S = 15.0
"""After a scrape was due. One that gets no answer ends sooner, as an engine that is down."""


@dataclass(frozen=True)
class Identity:
    """What a replica serves."""

    model: str
    target: str | None = None
    draft: str | None = None
    method: str | None = None
    engine_version: str | None = None

    def labels(self) -> tuple[str, ...]:
        method = self.method and method_label(self.method)
        values = (self.model, self.target, self.draft, method, self.engine_version)
        return tuple(value or "" for value in values)


@dataclass(frozen=True)
class ReplicaLoad:
    """A replica's queue when it was last heard from. What its source cannot know is None."""

    running: int | None = None
    waiting: int | None = None
    longest_wait_s: float | None = None
    stalled_s: float | None = None
    pulsing: bool = False
    """The source reports many times a second, so its silence means a frozen engine."""
    deferred: int | None = None
    heard_at: float = field(default_factory=time.monotonic)

    def aged(self) -> "ReplicaLoad":
        """The same queue now: requests go on waiting while the engine says nothing."""
        silence_s = time.monotonic() - self.heard_at
        load = self
        if self.waiting and self.longest_wait_s is not None:
            load = replace(load, longest_wait_s=self.longest_wait_s + silence_s)
        if self.pulsing and silence_s > FROZEN_AFTER_S:
            load = replace(load, stalled_s=(self.stalled_s or 0) + silence_s)
        return load


class PodState:
    """A prometheus_client collector. A gauge whose value is None has no series."""

    def __init__(self, settings: Settings, source: str | None = None) -> None:
        """`source` is for a collector that is fed by neither tap, relay nor counters."""
        self.settings = settings
        self._base_replica = settings.replica or socket.gethostname()
        sources = [name for name, on in (("tap", settings.tap), ("relay", settings.listen)) if on]
        self.source = source or "+".join(sources) or "scrape"
        self.hash_key = settings.hash_key.encode() if settings.hash_key else None
        """The user's, or else the monitor's once that has answered."""
        self.model: str | None = None
        self.engine: str | None = None
        """The name of the engine's dialect."""
        self.fingerprint: str | None = None
        """The latest `system_fingerprint` of its responses."""
        self.depth_unknown = False
        """The engine varies how many tokens it drafts, and does not say how."""
        self.role_told: Role | None = None
        """What the engine says that it is."""
        self.role_counted: Role | None = None
        """What its counters suggest."""
        self.recent_requests = RecentRoles()
        self.failed_hooks: dict[str, tuple[str, ...]] = {}
        """Of the taps that are connected, by replica."""
        self.kv_cache_used: dict[str, float | None] = {}
        self.identities: dict[str, Identity] = {}
        self.loads: dict[str, ReplicaLoad] = {}
        self._engine_up: bool | None = None
        self._scraped_at = self._queue_empty_at = self._not_held_at = time.monotonic()
        self.relay_up: bool | None = None
        self.coverage: float | None = None
        self.taps_connected: int | None = None
        self.tap_elsewhere_until = 0.0
        """In Unix seconds. Until then the tap reported to another collector."""
        self.monitor_reachable: bool | None = None
        self.fallback: FallbackReport | None = None
        """None where this pod has no way to fall back."""
        self.spool_bytes: int | None = None
        self.spool_wait_s: float | None = None
        """How long the oldest record that is not yet delivered has waited."""
        self.spool_failing = False
        """Its disk is full or unusable."""
        self.records_shipped = 0
        self.records_dropped = Counter(dict.fromkeys(DROP_REASONS, 0))

    @property
    def deployment(self) -> str:
        return fit_name(self.settings.deployment or self.model or UNKNOWN_MODEL)

    @property
    def role(self) -> Role:
        """From the surest source that knows it."""
        shown = self.recent_requests.role or self.role_counted
        return self.settings.role or self.role_told or shown or "both"

    @property
    def engine_up(self) -> bool | None:
        """None before the first scrape, and while a probe that hangs keeps the next one waiting."""
        return None if self._is_overdue(self._scraped_at) else self._engine_up

    @engine_up.setter
    def engine_up(self, is_up: bool | None) -> None:
        self._engine_up, self._scraped_at = is_up, time.monotonic()

    def _is_overdue(self, scraped_at: float) -> bool:
        return time.monotonic() - scraped_at > self.settings.scrape.interval_s + SCRAPE_OVERDUE_S

    def _present_loads(self) -> dict[str, ReplicaLoad]:
        return {
            replica: load.aged()
            for replica, load in self.loads.copy().items()
            if load.pulsing or not self._is_overdue(load.heard_at)
        }

    def _present_coverage(self) -> float | None:
        is_moot = self._is_overdue(self._scraped_at) or self.role == "prefill"
        return None if is_moot else self.coverage

    def _failed_hooks(self) -> list[str]:
        return sorted({hook for hooks in self.failed_hooks.copy().values() for hook in hooks})

    def condition(self) -> Condition:
        """For the monitor. Ask with each post: that is how a queue is seen to empty."""
        now, loads = time.monotonic(), self._present_loads().values()
        queues = [load.waiting for load in loads if load.waiting is not None]
        if not any(queues):
            self._queue_empty_at = now
        is_held = any(load.deferred and load.running == 0 for load in loads)
        if not is_held:
            self._not_held_at = now
        deferred = [load.deferred for load in loads if load.deferred is not None]
        taps, coverage = self.taps_connected, self._present_coverage()
        return Condition(
            source=self.source,
            namespace=self.settings.namespace,
            role=None if self.role == "both" else self.role,
            engine_up=self.engine_up,
            age_s=round(now - self._scraped_at, 1),
            stalled_s=_longest_s(load.stalled_s for load in loads),
            waiting=min(max(0, sum(queues)), 2**53) if queues else None,
            deferred=min(max(0, sum(deferred)), 2**53) if deferred else None,
            held_s=round(now - self._not_held_at, 1) if is_held else None,
            longest_wait_s=_longest_s(load.longest_wait_s for load in loads),
            queued_s=round(now - self._queue_empty_at, 1) if any(queues) else None,
            tap_connected=None if taps is None else taps >= max(1, len(self.identities)),
            failed_hooks=tuple(self._failed_hooks()),
            relay_up=self.relay_up,
            coverage_ratio=coverage and round(coverage, 3),
            spool_wait_s=_longest_s([self.spool_wait_s]),
            spool_failing=self.spool_failing,
            resending=self.monitor_reachable is False,
        )

    def replica_name(self, rank: int | None = None) -> str:
        """Give `rank` only for an engine that has several data-parallel ranks."""
        return fit_name(self._base_replica if rank is None else f"{self._base_replica}/dp{rank}")

    def collect(self) -> Iterator[Metric]:
        """Runs on a worker thread, so it copies each dict before it reads it."""
        yield from self._pod_metrics()
        loads = self._present_loads()
        for gauge, name in (
            (catalogue.REQUESTS_RUNNING, "running"),
            (catalogue.REQUESTS_WAITING, "waiting"),
            (catalogue.REQUESTS_DEFERRED, "deferred"),
            (catalogue.QUEUE_WAIT_LIVE, "longest_wait_s"),
            (catalogue.ENGINE_STALLED, "stalled_s"),
        ):
            yield gauge.family({(self.deployment, r): getattr(v, name) for r, v in loads.items()})
        used = {} if self._is_overdue(self._scraped_at) else self.kv_cache_used.copy()
        yield catalogue.KV_CACHE_USED.family({(self.deployment, r): v for r, v in used.items()})
        yield catalogue.IDENTITY.family(
            {
                (self.deployment, replica, *identity.labels(), self.source): 1
                for replica, identity in self.identities.copy().items()
            }
        )

    def _pod_metrics(self) -> Iterator[Metric]:
        batch_estimated = None if self.source == "scrape" else self.source == "relay"
        fallback = self.fallback
        for metric, value in (
            (FALLBACK_ACTIVE, fallback.side == "fallback" if fallback else None),
            (STANDBY_READY, fallback.ready if fallback and not fallback.restarts_with else None),
            (catalogue.ENGINE_UP, self.engine_up),
            (catalogue.COVERAGE, self._present_coverage()),
            (catalogue.BATCH_ESTIMATED, batch_estimated),
            (catalogue.TAP_CONNECTED, self.taps_connected),
            (catalogue.MONITOR_REACHABLE, self.monitor_reachable),
            (catalogue.SPOOL_BYTES, self.spool_bytes),
            (catalogue.RECORDS_SHIPPED, self.records_shipped),
        ):
            yield metric.family({(self.deployment,): value})
        yield catalogue.ROLE.family({(self.deployment, self.role): 1})
        hooks = self._failed_hooks()
        yield catalogue.TAP_HOOK_FAILED.family({(self.deployment, hook): 1 for hook in hooks})
        dropped = self.records_dropped.copy()
        yield catalogue.RECORDS_DROPPED.family({(self.deployment, r): dropped[r] for r in dropped})


def _longest_s(times_s: Iterable[float | None]) -> float | None:
    """A clock that was set back must not make the whole condition unreadable."""
    known = [seconds for seconds in times_s if seconds is not None and math.isfinite(seconds)]
    return round(max(0.0, *known), 1) if known else None
