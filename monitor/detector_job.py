"""One deployment's detector, fed from the store and saved to it.

A checkpoint commits rollups, versions, findings and the number of records seen, all or nothing,
and only on top of the revision that it started from. So after a crash, a hand-over or a change of
baseline, whoever goes on counts each record once. The detector's snapshot is large and is saved
less often; the records since are fed to it again.
"""

import logging
import time
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec
import sqlalchemy as sa

from specwatch.drift.detector import Detector
from specwatch.finding import Finding
from specwatch.ingest import Order
from specwatch.monitor.fallback.store import parse_report
from specwatch.monitor.liveness import Liveness
from specwatch.monitor.store import schema
from specwatch.monitor.store.collectors import checked_in, give_order
from specwatch.monitor.store.deployments import Deployment
from specwatch.monitor.store.findings import IS_OPEN, read_findings, save_findings
from specwatch.monitor.store.records import decode_batches, read_batches
from specwatch.monitor.store.rollups import Rollup
from specwatch.monitor.store.schema import collectors, detectors
from specwatch.record import Record
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)
SNAPSHOT_EVERY_S = 20.0
SNAPSHOT_EVERY_RECORDS = 50_000


class Superseded(Exception):
    """Someone else has saved this detector since it was loaded. Load it again."""


class DetectorJob:
    """After an error in `checkpoint`, or a rollback, a job is spent: make a new one."""

    def __init__(
        self, db: sa.Connection, deployment: Deployment, settings: Settings, *, live: bool = True
    ) -> None:
        self.deployment = deployment
        self.detector = Detector(deployment.name, settings.drift, live=live)
        self.errors = 0
        self.changed: dict[str, Finding] = {}
        """Findings that opened, changed or resolved since the last checkpoint."""
        self._row = detectors.c.deployment_id == deployment.id
        stored = db.execute(sa.select(detectors).where(self._row)).one()
        self.seen: int = stored.seen
        self.saved: int = stored.seen
        self._revision: int = stored.revision
        self._snapshot: bytes | None = stored.snapshot
        self._snapshot_seen: int = stored.snapshot_seen
        self._origin = stored.snapshot_seen, zlib.crc32(stored.snapshot or b"")
        self._snapshot_at = time.monotonic()
        self._ordered: set[tuple[str, str]] = set()
        self._probed: set[str] = set()
        self._liveness = Liveness(
            time.monotonic(), after_outage=self.seen > 0, reporting=checked_in(db, deployment.id)
        )
        self._changed_by_clock = False
        """The clock has changed the detector in a way that feeding the records again would not."""
        tallied = settings.slos.tallied(deployment.name)
        self._rollup = Rollup(db, deployment.id, settings.store.max_replicas, tallied)

    def restore(self, db: sa.Connection, earlier: "DetectorJob | None" = None) -> None:
        """Bring the detector to the last checkpoint. BadInput if its snapshot is unreadable.

        An `earlier` job that was only restored saves feeding its records again, and is spent.
        """
        position = self._snapshot_seen
        if earlier and earlier._origin == self._origin and earlier.seen <= self.seen:
            self.detector, self.changed, position = earlier.detector, earlier.changed, earlier.seen
        elif self._snapshot:
            ours = schema.findings.c.deployment_id == self.deployment.id
            self.detector.restore(self._snapshot, read_findings(db, ours, IS_OPEN))
        self._snapshot = None
        while position < self.seen and (batches := read_batches(db, self.deployment.id, position)):
            judged = chain.from_iterable(decode_batches(b for b in batches if b.first < self.seen))
            for record in self.detector.reading_ahead(judged):
                self._judge(record)
            position = batches[-1].first + batches[-1].size
        self._excuse_fallbacks(db)

    def feed(self, records: Sequence[Record]) -> None:
        """The records from number `seen` on. Checkpoint only at the end of a batch."""
        if records:
            self._liveness.note_delay(time.time() - records[0].ts)
        self._wait_for_spools()
        traffic, expected = [], []
        for record in self.detector.reading_ahead(records):
            alpha = self._judge(record)
            if record.probe:
                self._probed.add(record.replica or "")
            else:
                traffic.append(record)
                expected.append(alpha)
        self._rollup.count(traffic, expected)
        self.seen += len(records)

    def _judge(self, record: Record) -> float | None:
        try:
            if changed := self.detector.update(record):
                self.note(changed)
        except Exception:  # one odd record must not blind the deployment for good
            if not self.errors:
                log.exception("the detector of %r skipped a record", self.deployment.name)
            self.errors += 1
            return None
        return self.detector.expected_alpha

    def keep_time(self, reporting: Iterable[str], *, behind: bool) -> None:
        """Forget replicas that have been silent for too long. Call it every second or so."""
        presence = self.detector.presence
        if gone := self._liveness.overdue(presence, reporting, time.monotonic(), behind=behind):
            self.note(self.detector.forget(gone, time.time()))
            self._changed_by_clock = True
        self._wait_for_spools()

    def _wait_for_spools(self) -> None:
        waiting = self._liveness.may_be_draining(time.monotonic())
        self._changed_by_clock |= waiting != self.detector.presence.waiting
        self.detector.presence.waiting = waiting

    def note(self, findings: Iterable[Finding]) -> None:
        self.changed.update((finding.id, finding) for finding in findings)

    @property
    def snapshot_is_due(self) -> bool:
        behind = self.seen - self._snapshot_seen
        is_old = time.monotonic() - self._snapshot_at > SNAPSHOT_EVERY_S
        is_stale = behind >= SNAPSHOT_EVERY_RECORDS or (is_old and behind > 0)
        return bool(self.changed) or self._changed_by_clock or is_stale

    def checkpoint(self, db: sa.Connection, *, snapshot: bool = False) -> list[Finding]:
        """Return the findings that opened, changed or resolved."""
        self._excuse_fallbacks(db)
        values = {
            "revision": self._revision + 1,
            "seen": self.seen,
            "status": msgspec.msgpack.encode(self.detector.status()),
        }
        if snapshot or self.snapshot_is_due:
            values |= {"snapshot": self.detector.snapshot(), "snapshot_seen": self.seen}
            self._snapshot_seen, self._snapshot_at = self.seen, time.monotonic()
            self._changed_by_clock = False
        ours = detectors.update().where(self._row, detectors.c.revision == self._revision)
        if not db.execute(ours.values(values)).rowcount:
            raise Superseded
        self._rollup.flush(db)
        changed, self.changed = self.changed, {}
        refreshed = {finding.id: finding for finding in self.detector.open_findings()}
        save_findings(db, self.deployment.id, (changed | refreshed).values())
        self._order_probes(db)
        self._revision += 1
        self.saved = self.seen
        return list(changed.values())

    def _excuse_fallbacks(self, db: sa.Connection) -> None:
        """A collector reports its fallback as the restart begins, long before the engine serves."""
        ours = collectors.c.deployment_id == self.deployment.id
        query = sa.select(*collectors.c["replica", "fallback"]).where(
            ours, collectors.c.fallback.contains("restarts_with")
        )
        restarted = {
            replica
            for replica, text in db.execute(query)
            if (report := parse_report(text)) and report.side == "fallback"
        }
        if restarted == self.detector.on_fallback:
            return
        self._changed_by_clock = True
        for finding in self.detector.excuse(restarted, time.time()):
            is_stored = bool(read_findings(db, schema.findings.c.id == finding.id))
            if finding.state == "open" or is_stored or finding.verdict != "speculation_off":
                self.changed[finding.id] = finding
            else:  # it opened since the last checkpoint, only for want of this news
                self.changed.pop(finding.id, None)

    def _order_probes(self, db: sa.Connection) -> None:
        wanted: set[tuple[str, str]] = set()
        for finding in self.detector.probes_wanted():
            wanted.update((finding.id, replica) for replica in finding.replicas)
            if new := [
                name for name in finding.replicas if (finding.id, name) not in self._ordered
            ]:
                give_order(db, self.deployment.id, new, Order("run_probes", finding.verdict))
        self._ordered = wanted
        if again := list(filter(self.detector.wants_round, self._probed)):
            give_order(db, self.deployment.id, again, Order("run_probes", "to confirm"))
        self._probed.clear()
