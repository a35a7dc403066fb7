"""The fleet as the store last showed it, and the gauges made from that.

/metrics never waits for the database. While it is away the last reading stands, so no open finding
is forgotten, and `specwatch_store_up` says that the reading is old.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Protocol

import msgspec
import sqlalchemy as sa
from prometheus_client import Metric

from specwatch.catalogue import monitor as catalogue
from specwatch.finding import DetectorStatus, Finding
from specwatch.ingest import Condition, FallbackReport
from specwatch.monitor.fallback.store import parse_report
from specwatch.monitor.namespaces import NamespaceTracker, Origin, PodNamespaces, namespace_in
from specwatch.monitor.store.collectors import FORGET_AFTER_S, without_rank
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import IN_USE
from specwatch.monitor.store.findings import IS_OPEN, read_findings
from specwatch.monitor.store.losses import Losses, read_losses
from specwatch.monitor.store.schema import batches, collectors, deployments, detectors
from specwatch.monitor.wording import what_changed, which_replicas
from specwatch.settings.drift import DriftSettings

_STALE_S = 30
_CHECK_INS = sa.select(
    *collectors.c["deployment_id", "replica", "seen_at", "clock_skew_s", "condition", "fallback"]
).where(collectors.c.seen_at > sa.bindparam("since"))
_decode_condition = msgspec.json.Decoder(Condition).decode


class ReplicaState(msgspec.Struct, frozen=True):
    name: str
    seen_at: float
    clock_skew_s: float | None
    condition: Condition | None = None
    fallback: FallbackReport | None = None

    @property
    def pod(self) -> str:
        return without_rank(self.name)

    @property
    def namespace(self) -> str | None:
        return namespace_in(self.condition)


class DeploymentState(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    name: str
    status: DetectorStatus
    replicas: list[ReplicaState]
    findings: list[Finding]
    """The open ones."""
    backlog: int
    waiting_since: float | None
    received_at: float | None
    newest_ts: float | None
    judged: int = 0
    """Records that the detector has saved its judgement of."""
    left_at: float | None = None
    losses: Losses | None = None
    namespaces: tuple[str, ...] = ()
    """Of its pods. Several share this name, and its baseline, by mistake."""

    def is_active(self, now: float) -> bool:
        recent = now - (self.received_at or 0) < FORGET_AFTER_S
        return bool(recent or self.replicas or self.backlog or self.findings)

    def lag_s(self, now: float) -> float:
        return max(0.0, now - (self.waiting_since or now))

    @property
    def progress_ratio(self) -> float:
        if self.status.baseline != "learning":
            return 1.0
        return min(0.999, self.status.baseline_requests / max(1, self.status.baseline_needs))


def read_states(db: sa.Connection, settings: DriftSettings) -> list[DeploymentState]:
    replicas = defaultdict(list)
    check_ins = db.execute(_CHECK_INS, {"since": time.time() - FORGET_AFTER_S}).all()
    for key, name, seen_at, clock_skew_s, condition, fallback in check_ins:
        condition = _decode_condition(condition) if condition else None
        report = parse_report(fallback) if fallback else None
        replicas[key].append(ReplicaState(name, seen_at, clock_skew_s, condition, report))
    findings, losses = read_findings(db, IS_OPEN), read_losses(db)
    is_next = (batches.c.deployment_id == deployments.c.id) & (batches.c.first == detectors.c.seen)
    query = (
        sa.select(deployments, *detectors.c["seen", "status"], batches.c.received_at.label("since"))
        .join_from(deployments, detectors, detectors.c.deployment_id == deployments.c.id)
        .outerjoin(batches, is_next)
    )
    return [
        DeploymentState(
            id=row.id,
            name=row.name,
            status=_status(row.status, row.name, settings),
            replicas=replicas[row.id],
            findings=[finding for finding in findings if finding.deployment == row.name],
            backlog=row.received - row.seen,
            waiting_since=row.since,
            received_at=row.received_at,
            newest_ts=row.newest_ts,
            judged=row.seen,
            left_at=row.left_at,
            losses=losses.get(row.id),
        )
        for row in db.execute(query.where(IN_USE).order_by(deployments.c.name))
    ]


def _status(stored: bytes | None, name: str, settings: DriftSettings) -> DetectorStatus:
    if stored:
        return msgspec.msgpack.decode(stored, type=DetectorStatus)
    needs = settings.baseline_requests
    return DetectorStatus(
        deployment=name, baseline="learning", baseline_requests=0, baseline_needs=needs
    )


class PolledEngines(Protocol):
    """The engines that are read from Prometheus."""

    def origin_of(self, deployment: str) -> Origin | None: ...

    def replicas_of(self, deployment: str) -> list[str]: ...


class StateCache:
    """A collector for prometheus_client."""

    def __init__(
        self, store: Store, settings: DriftSettings, fleet: PolledEngines | None = None
    ) -> None:
        self._store = store
        self._fleet = fleet
        self.namespaces = NamespaceTracker()
        self._settings = settings
        self._one_at_a_time = threading.Lock()  # or an older reading could replace a newer
        self.on_refresh: list[Callable[[], None]] = []
        self.refresh()

    def refresh(self) -> None:
        with self._one_at_a_time, self._store.reading() as db:
            self.states = [self._with_namespaces(each) for each in read_states(db, self._settings)]
            self._read_at, self.read_at = time.monotonic(), time.time()
        for listener in self.on_refresh:
            listener()

    def _with_namespaces(self, state: DeploymentState) -> DeploymentState:
        reports = ((replica.condition, replica.seen_at) for replica in state.replicas)
        self.namespaces.note(state.name, reports)  # some may post to another monitor
        namespaces = set(self.namespaces.of(state.name))
        origin = self._fleet and self._fleet.origin_of(state.name)
        if self._fleet and origin and (self._fleet.replicas_of(state.name) or not namespaces):
            namespaces.add(origin.namespace)
        return msgspec.structs.replace(state, namespaces=tuple(sorted(namespaces)))

    def active(self) -> list[str]:
        return [state.name for state in self.states if state.is_active(time.time())]

    def locate(self, name: str) -> PodNamespaces:
        """Also a deployment that is read from Prometheus, and has no record yet."""
        origin = self._fleet and self._fleet.origin_of(name)
        served = origin.deployment if origin else name
        for state in self.states:
            if state.name == name:
                own = {each.name: each.namespace for each in state.replicas if each.namespace}
                return PodNamespaces(served, state.namespaces, own)
        return PodNamespaces(served, (origin.namespace,) if origin else (), {})

    def trouble(self) -> str | None:
        if time.monotonic() - self._read_at > _STALE_S:
            return f"the store has not been read for {_STALE_S} s"
        return self._store.trouble()

    def collect(self) -> Iterator[Metric]:
        now = time.time()
        states = [state for state in self.states if state.is_active(now)]
        yield catalogue.STORE_UP.family({(): not self.trouble()})
        yield from _detector_gauges({(state.name,): state for state in states}, now)
        yield from _finding_gauges({(f.deployment, f.id): f for s in states for f in s.findings})
        replicas = {(state.name, r.name): r for state in states for r in state.replicas}
        yield catalogue.COLLECTOR_LAST_SEEN.family({k: r.seen_at for k, r in replicas.items()})
        yield catalogue.COLLECTOR_CLOCK_SKEW.family(
            {k: r.clock_skew_s for k, r in replicas.items() if now - r.seen_at < _STALE_S}
        )


def _detector_gauges(
    states: dict[tuple[str, ...], DeploymentState], now: float
) -> Iterator[Metric]:
    statuses = {key: state.status for key, state in states.items()}
    yield catalogue.DETECTOR_BACKLOG.family({k: s.backlog for k, s in states.items()})
    yield catalogue.DETECTOR_LAG.family({k: s.lag_s(now) for k, s in states.items()})
    yield catalogue.BASELINE_PROGRESS.family({k: s.progress_ratio for k, s in states.items()})
    yield catalogue.BASELINE_STATE.family({(*k, s.baseline): 1 for k, s in statuses.items()})


def _finding_gauges(findings: dict[tuple[str, ...], Finding]) -> Iterator[Metric]:
    each = findings.items()
    yield catalogue.FINDING.family({(*k, f.verdict, f.severity): 1 for k, f in each})
    yield catalogue.FINDING_CHANGE_TIME.family({k: f.change_at for k, f in each})
    yield catalogue.FINDING_LENGTH_CHANGE.family(
        {k: f.length_change_ratio.value for k, f in each if f.length_change_ratio}
    )
    yield catalogue.FINDING_TRAFFIC_SHARE.family({k: f.traffic_share for k, f in each})
    yield catalogue.FINDING_REPLICAS.family({k: len(f.affected_replicas) for k, f in each})
    yield catalogue.FINDING_DETAIL.family(
        {(*k, what_changed(f), which_replicas(f)): 1 for k, f in each}
    )
    yield catalogue.FINDING_ACKNOWLEDGED.family({k: f.acknowledged_at is not None for k, f in each})
