"""The thread that runs the detectors of the deployments that this monitor owns."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry

from specwatch.catalogue.monitor import DETECTOR_ERRORS
from specwatch.drift.detector import Detector
from specwatch.monitor.detector_job import DetectorJob, Superseded
from specwatch.monitor.fleet.poller import FleetPoller
from specwatch.monitor.liveness import STALL_S
from specwatch.monitor.state_cache import StateCache
from specwatch.monitor.store import ownership
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.store.deployments import Deployment, list_deployments
from specwatch.monitor.store.records import NewRecords, decode_batches, read_batches
from specwatch.record import Record
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)
TICK_S = 1.0
_PATIENCE_S = 0.5
"""Ingest waits this long for the detectors. Then they must read its records from the store."""
_RETRY_S = 10.0
_CHECKPOINT_SHARE = 0.02
"""Of a core. Checkpoints come each tick, or as seldom as this takes."""
_MAX_UNSAVED_RECORDS = 50_000
_MAX_UNSAVED_S = 5.0


class Worker:
    def __init__(
        self,
        name: str,
        store: Store,
        settings: Settings,
        registry: CollectorRegistry,
        cache: StateCache,
        fleet: FleetPoller | None,
    ) -> None:
        """`fleet` knows the replicas that have no collector."""
        self._name = name
        self._store = store
        self._settings = settings
        self._cache = cache
        self._fleet = fleet
        self._errors = DETECTOR_ERRORS.create(registry)
        self._jobs: dict[int, DetectorJob] = {}
        self._generation = store.generation
        self.owned: set[int] = set()
        self.on_judged: list[Callable[[int, Sequence[Record], Detector], None]] = []
        """Called on this thread with a deployment's id. After a crash, records may come again."""
        self._retry_at: dict[int, float] = {}
        self._renew_at = self._checkpoint_at = 0.0
        self._offered: queue.Queue[dict[int, NewRecords]] = queue.Queue(1)

    def offer(self, new: dict[int, NewRecords]) -> None:
        """By deployment. Records that other monitors commit wait for the next tick."""
        with contextlib.suppress(queue.Full):
            self._offered.put(new, timeout=_PATIENCE_S)

    def run(self, stop: threading.Event) -> None:
        failing: str | None = None
        behind = True
        while not stop.is_set():
            try:
                behind = self._round(self._take_offer(0 if behind else TICK_S / 2))
            except Exception as error:
                if failing != str(error):
                    log.error("%s", error, exc_info=not isinstance(error, StoreUnavailable))
                failing, behind = str(error), False
            else:
                if failing is not None:
                    log.info("the detectors are running again")
                failing = None
        with contextlib.suppress(StoreUnavailable):
            self._hand_over()

    def _take_offer(self, wait_s: float) -> dict[int, NewRecords]:
        with contextlib.suppress(queue.Empty):
            return self._offered.get(timeout=wait_s)
        return {}

    def _round(self, new: dict[int, NewRecords]) -> bool:
        """Give each deployment one short turn. Return whether any has more records waiting."""
        self._renew()
        with self._store.reading() as db:
            deployments = list_deployments(db)
        self._drop_void_jobs()
        behind = False
        for deployment in deployments:
            if deployment.id in self.owned:
                behind |= self._turn(deployment, new.get(deployment.id))
                self._renew()
        self._checkpoints()
        return behind

    def _drop_void_jobs(self) -> None:
        if self._generation != self._store.generation:
            self._generation = self._store.generation
            self._jobs.clear()

    def _renew(self) -> None:
        if time.monotonic() < self._renew_at:
            return
        with self._store.writing() as db:
            self.owned = ownership.renew(db, self._name, time.time())
        self._renew_at = time.monotonic() + TICK_S
        for key in self._jobs.keys() - self.owned:
            del self._jobs[key]
        for state in self._cache.states:
            if job := self._jobs.get(state.id):
                names = [replica.name for replica in state.replicas]
                behind = state.lag_s(time.time()) > STALL_S or self._cache.trouble() is not None
                if self._fleet:
                    names += self._fleet.replicas_of(state.name)
                    behind |= self._fleet.is_unseen(state.name)
                with self._contained(job.deployment):
                    job.keep_time(names, behind=behind)

    def _turn(self, deployment: Deployment, new: NewRecords | None) -> bool:
        errors = self._errors.labels(deployment.name)
        if time.monotonic() < self._retry_at.get(deployment.id, 0):
            return False
        with self._contained(deployment):
            job = self._jobs.get(deployment.id) or self._load(deployment)
            if job.seen > deployment.received:
                raise Superseded  # the database has gone back, as to a backup or a late replica
            before = job.errors
            at_hand = new if new and self._can_feed(new, job, deployment) else None
            if job.seen < (until := at_hand.first if at_hand else deployment.received):
                self._feed_from_store(job, until)
            if at_hand and at_hand.first == job.seen:
                self._feed(job, at_hand.records)
            errors.inc(job.errors - before)
            return job.seen < deployment.received
        return False

    def _can_feed(self, new: NewRecords, job: DetectorJob, deployment: Deployment) -> bool:
        """Not if the database has been replaced or has gone back since they were committed."""
        end = new.first + len(new.records)
        is_ahead = job.seen <= new.first < end <= deployment.received
        return is_ahead and new.generation == self._generation

    def _feed_from_store(self, job: DetectorJob, until: int) -> None:
        with self._store.reading() as db:
            batches = read_batches(db, job.deployment.id, job.seen)
        if not batches or batches[0].first != job.seen:
            raise Superseded  # they were judged by another, and have expired since
        for records in decode_batches(batch for batch in batches if batch.first < until):
            self._feed(job, records)

    def _feed(self, job: DetectorJob, records: Sequence[Record]) -> None:
        job.feed(records)
        for listener in self.on_judged:
            listener(job.deployment.id, records, job.detector)

    def _load(self, deployment: Deployment) -> DetectorJob:
        with self._store.reading() as db:
            job = DetectorJob(db, deployment, self._settings)
            job.restore(db)
        self._jobs[deployment.id] = job
        return job

    def _checkpoints(self) -> None:
        unsaved = sum(job.seen - job.saved for job in self._jobs.values())
        if time.monotonic() < self._checkpoint_at and unsaved < _MAX_UNSAVED_RECORDS:
            return
        started_s = time.thread_time()
        for job in list(self._jobs.values()):
            if job.seen > job.saved or job.snapshot_is_due:
                self._checkpoint(job)
                wait_s = max(TICK_S, (time.thread_time() - started_s) / _CHECKPOINT_SHARE)
                self._checkpoint_at = time.monotonic() + min(wait_s, _MAX_UNSAVED_S)

    def _checkpoint(self, job: DetectorJob, *, snapshot: bool = False) -> None:
        with self._contained(job.deployment):
            with self._store.writing() as db:
                changed = job.checkpoint(db, snapshot=snapshot)
            for each in changed:
                what = f"{each.verdict} {each.id} of {each.deployment!r}"
                log.info("%s is %s: %r", what, each.state, each.summary)
            if changed:
                self._cache.refresh()

    @contextlib.contextmanager
    def _contained(self, deployment: Deployment) -> Iterator[None]:
        """Whatever goes wrong, the job starts again from the store, and the others go on."""
        try:
            yield
        except Exception as error:
            self._jobs.pop(deployment.id, None)
            if isinstance(error, StoreUnavailable):
                raise
            if not isinstance(error, Superseded):
                log.exception("the detector of %r is stuck", deployment.name)
                self._errors.labels(deployment.name).inc()
                self._retry_at[deployment.id] = time.monotonic() + _RETRY_S

    def _hand_over(self) -> None:
        self._drop_void_jobs()
        for job in list(self._jobs.values()):
            self._checkpoint(job, snapshot=True)
        with self._store.writing() as db:
            ownership.resign(db, self._name)
