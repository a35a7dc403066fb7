"""The one way that every source's records take: into the metrics, then to the spool."""

import asyncio
import logging
import secrets
import time
from collections import deque
from dataclasses import asdict
from typing import TYPE_CHECKING

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.collector.delivery.account import Account
from specwatch.collector.delivery.spool import Spool
from specwatch.collector.metrics import TrafficMetrics
from specwatch.collector.observation import VERSION_FIELDS, Observation
from specwatch.collector.probes.tickets import ProbeTickets
from specwatch.collector.request_ids import id_for_record
from specwatch.collector.state import Identity, PodState
from specwatch.methods import NO_METHOD
from specwatch.record import Record, fit_name

if TYPE_CHECKING:  # it imports OpenTelemetry's SDK
    from specwatch.collector.telemetry.exporter import Telemetry

log = logging.getLogger(__name__)
HOLD_S = 5.0
MAX_HELD = 10_000
MAX_RECENT = 2000


class Pipeline:
    """Use it from the event loop only."""

    def __init__(
        self,
        state: PodState,
        registry: CollectorRegistry,
        spool: Spool | None = None,
        telemetry: "Telemetry | None" = None,
    ) -> None:
        self.state, self.settings, self.registry = state, state.settings, registry
        self._spool, self._telemetry = spool, telemetry
        self.account = spool.account if spool else Account(state)
        self.probe_tickets = ProbeTickets()
        registry.register(self.state)
        # With counters alone, the scraper exports the same names from the engine's own histograms.
        counters_alone = self.state.source == "scrape"
        self.metrics = TrafficMetrics(CollectorRegistry() if counters_alone else registry)

        self.verify_steps_seen = 0
        """Of finished requests, probes too. Coverage compares it with the engine's counter."""
        self.unfinished_verify_steps: dict[str, int] = {}

        self.recent_traffic: deque[Record] = deque(maxlen=MAX_RECENT)
        """For a gate: the last requests of the present version."""
        self.version_changes = 0
        """How often a replica that was known has come to serve something else."""
        self.version_changed = asyncio.Event()
        """The probes clear it when they begin a round."""

        self._held: list[Observation] | None = None if self.settings.deployment else []

    def identify(self, replica: str, learned: Identity) -> None:
        """Say what a replica serves, as often as you like. Settings override what was learned."""
        overrides = {name: getattr(self.settings, name) for name in ("target", "draft", "method")}
        if learned.method == NO_METHOD:  # the setting only says what it is meant to run
            del overrides["method"]
        fields = asdict(learned) | {name: value for name, value in overrides.items() if value}
        identity = Identity(**{name: value and fit_name(value) for name, value in fields.items()})
        if (before := self.state.identities.get(replica)) == identity:
            return
        self.state.identities[replica] = identity
        self.state.model = identity.model
        self.metrics.start_at_zero(self.state.deployment, replica)
        known = ", ".join(f"{name} {value!r}" for name, value in asdict(identity).items() if value)
        log.info("replica %r serves %s", replica, known)
        self.release_held()
        if before is not None:
            self.recent_traffic.clear()
            self.version_changes += 1
            self.version_changed.set()

    def emit(self, observation: Observation) -> None:
        """Count a finished request of real traffic, and ship its record."""
        if observation.record.outcome == "ok":
            self.state.recent_requests.add(observation.role)
        if self.is_prefill_only(observation):
            self.account.owe(-observation.on_account)
        elif self._held is not None:
            self._hold(observation, self._held)
        else:
            self._count(observation)

    def is_prefill_only(self, observation: Observation) -> bool:
        """Then the pod that decodes the request counts it."""
        return "prefill" in (observation.role, self.settings.role)

    def _count(self, observation: Observation) -> None:
        record, key = self.stamp(observation.record), self.settings.hash_key
        observation.response_id = id_for_record(None, observation.response_id, key)
        record.request_id = id_for_record(observation.traceparent, observation.response_id)
        exemplar = self._telemetry.export(observation) if self._telemetry else None
        totals = record.tally()
        self.verify_steps_seen += (totals and totals.steps) or 0
        self.metrics.count_request(record, totals, exemplar)
        self.ship(record, observation.on_account)
        if self.settings.probes.enabled:  # without them, no gate can judge this replica
            self.recent_traffic.append(_for_gate(record, totals))

    def stamp(self, record: Record) -> Record:
        """Give a record its id and its place, and the identity that its source left out."""
        record.id = record.id or _new_id()
        record.deployment = self.state.deployment
        record.replica = record.replica or self.state.replica_name()
        record.source = record.source or self.state.source
        record.model = self.state.model or UNKNOWN_MODEL
        self.stamp_versions(record)
        return record

    def stamp_versions(self, record: Record) -> None:
        """Say what the record's replica serves now, unless the record already says."""
        identity = self.state.identities.get(record.replica or "")
        for name in VERSION_FIELDS:
            known = getattr(record, name) or getattr(identity, name, None)
            is_plain = name == "method" and known == NO_METHOD
            setattr(
                record, name, known if is_plain else getattr(self.settings, name, None) or known
            )

    def ship(self, record: Record, on_account: int = 0) -> None:
        """Send a stamped record to the monitor, without counting it as traffic."""
        self.account.owe(1 - on_account)
        if self._spool:
            self._spool.append(record)

    def release_held(self) -> None:
        held, self._held = self._held or [], None
        for observation in held:
            self._count(observation)

    def _hold(self, observation: Observation, held: list[Observation]) -> None:
        """The deployment is named after the served model, which the engine will tell us soon."""
        if not held:
            asyncio.get_running_loop().call_later(HOLD_S, self.release_held)
        held.append(observation)
        if len(held) >= MAX_HELD:
            self.release_held()


def _for_gate(record: Record, totals: Totals | None) -> Record:
    """A long output has thousands of steps, and the gate needs only their sums."""
    steps = {"accepted": None, "drafted": None, "verified": None, "totals": totals}
    return replace(record, id=None, request_id=None, client=None, **steps)


def _new_id() -> str:
    """Ids that grow with time keep a database's index on them compact."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(8)}"
