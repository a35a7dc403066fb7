"""Runs the state machine on what the monitor knows, and turns its state into orders.

The monitor that owns a deployment's detector decides. Every monitor gives the orders.
"""

import logging
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import Metric

from specwatch.catalogue.fallback import FALLBACK_HELD
from specwatch.drift.detector import Detector
from specwatch.ingest import Order
from specwatch.monitor.audit.messages import Change
from specwatch.monitor.audit.trail import log_action
from specwatch.monitor.fallback import store as stored
from specwatch.monitor.fallback.evidence import AcceptanceTracker
from specwatch.monitor.fallback.machine import decide, wants_probes
from specwatch.monitor.fallback.policy import ObservedPod, speeds_of
from specwatch.monitor.fallback.state import FallbackState, Hold
from specwatch.monitor.payoff.live import LivePayoff
from specwatch.monitor.state_cache import DeploymentState, StateCache
from specwatch.monitor.store.collectors import CheckIn
from specwatch.monitor.store.database import Store
from specwatch.record import Record
from specwatch.settings.fallback import FallbackSettings

log = logging.getLogger(__name__)
ACTOR = "monitor"
MAX_LAG_S = 60.0
"""A detector that is further behind speaks of the past, so nothing is decided on its word."""


class FallbackController:
    """A collector for prometheus_client. Its threads share only values that are replaced whole."""

    def __init__(
        self, store: Store, settings: FallbackSettings, cache: StateCache, payoff: LivePayoff
    ) -> None:
        self._store, self._settings, self._cache, self._payoff = store, settings, cache, payoff
        self._states: dict[str, FallbackState] = {}
        self._trackers: dict[int, dict[str, AcceptanceTracker]] = {}
        """By deployment and replica. The ranks of a pod share one."""

    def orders_for(self, sender: CheckIn | None) -> list[Order]:
        if sender is None or (report := stored.parse_report(sender.fallback)) is None:
            return []
        state = self._states.get(sender.deployment)
        if state is None or (place := state.places.get(report.pod)) is None:
            return []
        orders = [Order("serve", place.reason, place.side, place.since)]
        may_switch = state.override_of(report.pod) == "auto"
        if may_switch and wants_probes(place, bool(report.restarts_with), time.time()):
            orders.append(Order("run_probes", "for the way back"))
        return orders

    def observe(self, deployment_id: int, records: Sequence[Record], detector: Detector) -> None:
        if by_replica := self._trackers.get(deployment_id):
            for record in records:
                if pod := by_replica.get(record.replica or ""):
                    pod.add(record, detector.wants_round)

    def tick(self, owned: Container[int]) -> None:
        now = time.time()
        with self._store.reading() as db:
            states, reporters = stored.read_states(db), stored.read_reporters(db, now)
        self._trackers = {
            key: self._follow(key, pods) for key, pods in reporters.items() if key in owned
        }
        deployments = [d for d in self._cache.states if d.id in states or d.id in reporters]
        for each in deployments:
            state = states.setdefault(each.id, FallbackState())
            if each.id in owned and each.lag_s(now) < MAX_LAG_S:
                states[each.id] = self._decide(each, state, reporters.get(each.id, {}), now)
        self._states = {each.name: states[each.id] for each in deployments}

    def collect(self) -> Iterator[Metric]:
        samples: dict[tuple[str, ...], int] = {}
        for name, state in self._states.items():
            holds = Counter(p.held for p in state.places.values() if p.silent_since is None)
            samples |= {(name, hold): holds[hold] for hold in get_args(Hold) if holds}
        yield FALLBACK_HELD.family(samples)

    def _follow(
        self, key: int, pods: Mapping[str, stored.ReportingPod]
    ) -> dict[str, AcceptanceTracker]:
        known, followed = self._trackers.get(key, {}), dict[str, AcceptanceTracker]()
        for _, replicas in pods.values():
            followed |= dict.fromkeys(replicas, known.get(replicas[0]) or AcceptanceTracker())
        return followed

    def _decide(
        self,
        deployment: DeploymentState,
        state: FallbackState,
        reporters: Mapping[str, stored.ReportingPod],
        now: float,
    ) -> FallbackState:
        pods = {name: self._pod(deployment, reporter) for name, reporter in reporters.items()}
        method = next((pod.report.restarts_with for pod in pods.values()), None)
        speeds = speeds_of(deployment.name, method, self._payoff.estimates)
        if decide(state, pods, speeds, self._settings, now)[0] == state:
            return state
        with self._store.writing() as db:  # again, under the lock: an override may have come
            locked = stored.lock_state(db, deployment.id)
            state, decisions = decide(locked, pods, speeds, self._settings, now)
            stored.save_state(db, deployment.id, state)
            for action, pod, reason in decisions:
                log_action(db, deployment.id, action, pod, Change(by=ACTOR, reason=reason))
        for action, pod, reason in decisions:
            log.info("fallback of %r, %r: %s: %r", deployment.name, pod, action, reason)
        return state

    def _pod(self, deployment: DeploymentState, reporter: stored.ReportingPod) -> ObservedPod:
        pages = (finding for finding in deployment.findings if finding.severity == "page")
        return ObservedPod(
            report=reporter.report,
            evidence=self._trackers[deployment.id][reporter.replicas[0]].evidence,
            findings=tuple(f for f in pages if {*f.affected_replicas} & {*reporter.replicas}),
        )
