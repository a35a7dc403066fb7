"""Read Prometheus on a fixed grid of times: first its history, then each window as it ends."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

import aiohttp
from prometheus_client import Metric

from specwatch.catalogue import fleet as catalogue
from specwatch.errors import CannotTell
from specwatch.ingest import IngestReply
from specwatch.monitor.fleet.names import read_drafted
from specwatch.monitor.fleet.prometheus import FleetReading, Prometheus
from specwatch.monitor.fleet.replicas import PolledReplicas
from specwatch.monitor.namespaces import Origin
from specwatch.monitor.state_cache import DeploymentState
from specwatch.monitor.status.evidence import Polled
from specwatch.monitor.store.database import Store
from specwatch.record import Record
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)
Ingest = Callable[[Sequence[Record]], Awaitable[IngestReply]]
States = Callable[[], Sequence[DeploymentState]]

_STEPS_A_QUERY = 40
_RECORDS_A_POST = 5000
_LIVE_STEPS = 4
_RETRY_S = 5
_COLLECTOR_SILENCE_S = 120
_MAX_COMPLAINTS = 1000


class FleetPoller:
    """A prometheus_client collector too. Raises BadInput for bad settings."""

    def __init__(self, settings: Settings) -> None:
        self._prometheus = Prometheus(settings.prometheus or "", settings.scrape)
        self._step_s = settings.scrape.window_s
        self._backfill_s = settings.scrape.backfill_hours * 3600
        self._replicas = PolledReplicas(settings)
        self._read_until: int | None = None
        self._stored_until: dict[str, float] = {}
        self._complained: set[tuple[str, str]] = set()
        self._up: bool | None = None
        self._outage: str | None = None
        """Why no engine's counters are being read, while that is so."""
        self._is_answering = True
        self.blindness: str | None = None
        """The same, or why those of some whole deployment are not."""

    def resume(self, store: Store) -> None:
        """Learn whose the stored names are, before the first reading."""
        with store.reading() as db:
            self._replicas.names.resume(read_drafted(db))

    async def run(self, ingest: Ingest, states: States) -> None:
        """Until cancelled."""
        self._stored_until = {state.name: state.newest_ts or 0 for state in states()}
        async with aiohttp.ClientSession() as session:
            while True:
                try:
                    await self.catch_up(session, ingest, states)
                except CannotTell as error:
                    self._report(str(error), answering=False)
                except Exception:
                    log.exception("reading Prometheus failed")
                    self._report("reading Prometheus failed; see the log", answering=False)
                until_next_s = self._step_s - time.time() % self._step_s
                await asyncio.sleep(until_next_s if self._up else min(until_next_s, _RETRY_S))

    async def catch_up(
        self, session: aiohttp.ClientSession, ingest: Ingest, states: States
    ) -> None:
        """Read every window that has ended. Raises CannotTell if Prometheus does not answer."""
        # One window late, so that all series of a scrape have arrived, also by remote write.
        latest = self._on_grid(time.time()) - self._step_s
        start = self._on_grid(latest - self._backfill_s)
        if self._read_until is not None:
            start = max(start, self._read_until + self._step_s)
        for first in range(start, latest + 1, _STEPS_A_QUERY * self._step_s):
            times = range(first, latest + 1, self._step_s)[:_STEPS_A_QUERY]
            readings = await self._prometheus.read(session, times[0], times[-1])
            with_collector = _with_collector(states())
            for state in states():
                self._replicas.names.reserve(state.name, state.namespaces)
            records = await asyncio.to_thread(self._read, readings, times, latest, with_collector)
            self._read_until = times[-1]
            self._complain()
            for offset in range(0, len(records), _RECORDS_A_POST):
                await self._until_stored(ingest, records[offset : offset + _RECORDS_A_POST])

    def replicas_of(self, deployment: str) -> list[str]:
        """Those in the last reading that worked, so an outage makes none of them look gone."""
        return self._replicas.names_in(deployment)

    def origin_of(self, deployment: str) -> Origin | None:
        return self._replicas.names.origins.get(deployment)

    def polled(self, deployment: str) -> Polled:
        """For its status. Old samples of one deployment say nothing against another."""
        return Polled(
            blindness=self._outage or self._has(self._replicas.why_stale(deployment)),
            conditions=self._replicas.conditions_in(deployment, time.time()),
            stale=self._replicas.stale_in(deployment),
        )

    def is_unseen(self, deployment: str) -> bool:
        """Whether a silence of all its replicas may be Prometheus's, and not their own."""
        if self._is_answering:
            return self._replicas.why_stale(deployment) is not None
        return bool(self.replicas_of(deployment))

    def collect(self) -> Iterator[Metric]:
        yield catalogue.PROMETHEUS_UP.family({(): self._up})
        yield catalogue.PROMETHEUS_READ_UNTIL.family({(): self._read_until})
        yield from self._replicas.collect()

    async def _until_stored(self, ingest: Ingest, records: Sequence[Record]) -> None:
        """Prometheus keeps what comes meanwhile, so a store that is down costs no record."""
        while True:
            with contextlib.suppress(CannotTell):
                reply = await ingest(records)
                for cause in {refusal.cause for refusal in reply.refusals}:
                    log.warning("windows of counters were refused: %s", cause)
                return
            self._replicas.lose_sight()  # nothing is read meanwhile
            await asyncio.sleep(_RETRY_S)

    def _read(
        self, readings: dict[int, FleetReading], times: range, latest: int, skipped: set[str]
    ) -> list[Record]:
        records = []
        for ts in times:
            live = ts > latest - _LIVE_STEPS * self._step_s
            records += self._replicas.read(ts, readings.get(ts, FleetReading()), skipped, live)
        if times[-1] == latest:
            lack = self._replicas.why_blind(latest, readings.get(latest, FleetReading()))
            self._report(self._has(lack), answering=True)
        # The detector has seen what an earlier run stored, and takes windows only in order.
        return [r for r in records if r.ts > self._stored_until.get(r.deployment_name, 0)]

    def _has(self, lack: str | None) -> str | None:
        return lack and f"{self._prometheus.name} has {lack}"

    def _report(self, outage: str | None, *, answering: bool) -> None:
        self._outage, self._is_answering = outage, answering
        if outage:
            self._replicas.lose_sight()
        if blindness := outage or self._has(self._replicas.why_stale()):
            if blindness != self.blindness:
                log.warning("blind to drift: %s", blindness)
        elif not self._up:
            log.info("reading engines' counters from %s", self._prometheus.name)
        self.blindness, self._up = blindness, not blindness

    def _complain(self) -> None:
        for complaint in self._replicas.complaints.items() - self._complained:
            if len(self._complained) < _MAX_COMPLAINTS:
                self._complained.add(complaint)
                log.warning("cannot see the acceptance of a replica of %r: %s", *complaint)
        self._replicas.complaints.clear()

    def _on_grid(self, ts: float) -> int:
        return int(ts // self._step_s) * self._step_s


def _with_collector(states: Sequence[DeploymentState]) -> set[str]:
    """Pods that report for themselves, and must not count twice."""
    recently = time.time() - _COLLECTOR_SILENCE_S
    return {
        f"{replica.namespace}/{replica.pod}" if replica.namespace else replica.pod
        for state in states
        for replica in state.replicas
        if replica.seen_at > recently
    }
