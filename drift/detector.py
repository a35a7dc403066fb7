"""The drift detector of one deployment: records in, findings out.

It is pure. It knows no time but the records' own, and the same records give the same findings.

Its memory is bounded: by 64 kinds, 512 workloads or adapters, 64 versions, 1,024 replicas and 64
misfits. Further kinds and labels are not scored, and the longest silent of the rest are forgotten.

>>> detector = Detector("chat", DriftSettings())
>>> for second in range(60):
...     for finding in detector.update(Record(ts=second, model="chat", k=3, accepted=[0] * 40)):
...         print(finding.verdict, finding.severity, finding.opened_at)
dead_draft page 30
"""

import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import get_args

import msgspec

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.detectors.drafting import SPECULATES_AFTER, Drafting
from specwatch.drift.detectors.requests.detector import RequestDetector
from specwatch.drift.findings.merging import OpenFindings, Signals
from specwatch.drift.migrations.snapshot_v1 import SnapshotV1
from specwatch.drift.presence import FleetPresence
from specwatch.drift.rollout.baseline_history import (
    BaselineHistory,
    DetectorSet,
    References,
    SavedSet,
)
from specwatch.drift.rollout.exports import read_export, write_export
from specwatch.drift.rollout.tracker import RolloutTracker
from specwatch.drift.signal import SignalOrigin, SignalSource
from specwatch.drift.version import Version, version_of
from specwatch.errors import BadInput
from specwatch.finding import BaselineState, BaselineSummary, DetectorStatus, Finding
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import DriftSettings

SNAPSHOT_FORMAT = 2
_LEAST_REFRESH_RECORDS, _MOST_REFRESH_RECORDS = 25, 4000
_RECORDS_AHEAD = 200


class _Format(msgspec.Struct):
    format: int


class _Refresh(msgspec.Struct):
    """When open findings take in fresh evidence, by the count of records.

    Summing evidence up is dear, so the pauses grow with the age of the newest finding.
    """

    opened: int = 0
    last: int = 0

    def is_due(self, records: int, *, urgent: bool) -> bool:
        pause = min(
            _MOST_REFRESH_RECORDS, max(_LEAST_REFRESH_RECORDS, (records - self.opened) // 8)
        )
        return records - self.last >= (pause // 4 if urgent else pause)


class _Snapshot(msgspec.Struct, rename={"presence": "roster", "rollouts": "upgrades"}):
    format: int
    findings: OpenFindings
    presence: FleetPresence
    refresh: _Refresh
    detectors: tuple[bytes, bytes, bytes]
    has_counters: bool
    drafting: Drafting | None = None
    rollouts: RolloutTracker = msgspec.field(default_factory=RolloutTracker)
    made_at: float = 0.0
    earlier: list[SavedSet] = []


class Detector:
    def __init__(self, deployment: str, settings: DriftSettings, *, live: bool = True) -> None:
        """Live, the baseline is provisional at first. Otherwise it is pinned at once."""
        self.deployment = deployment
        self.expected_alpha: float | None = None
        """What the baseline expected of the last record; None if that could not be scored."""
        self._settings, self._live = settings, live
        self.presence = FleetPresence()
        self._findings = OpenFindings(deployment)
        self._refresh = _Refresh()
        self._has_counters = False
        self._drafting = Drafting()
        self._rollouts = RolloutTracker()
        self._history = BaselineHistory(settings, References(), live=live)

    def reading_ahead(self, records: Iterable[Record]) -> Iterator[Record]:
        """The same records. To `update` with each as it comes is then quicker, and no different."""
        coming = iter(records)
        while next_few := list(islice(coming, _RECORDS_AHEAD)):
            for detector_set in self._history:
                detector_set.requests.expect(next_few)
            yield from next_few

    def update(self, record: Record) -> Sequence[Finding]:
        """Returns the findings that opened, resolved, or changed their verdict or replicas."""
        self.expected_alpha = None
        news: Sequence[Finding] = ()
        version = version_of(record)
        judge = self._history.judge_of(version)
        if record.probe is not None:
            self.presence.observe_probe(record)
            changed = judge.probes.update(record)
        else:
            switched = self.presence.observe(record)
            changed = False
            if self._findings.incidents or self._findings.gone:
                # Before the record is judged: a new version may end the signal and its evidence.
                if self._refresh.is_due(self.presence.records, urgent=switched):
                    news = self._reconcile(record.ts)
                changed = switched and self._drop_outdated_probes(record.replica or UNNAMED_REPLICA)
            if record.source == "scrape":
                self._has_counters = True
                changed |= judge.counters.update(record)
            else:
                changed |= judge.requests.update(record)
                self.expected_alpha = judge.requests.expected_alpha
            changed |= self._rollouts.observe(record, version, self._history)
        if changed:
            news = [*news, *self._reconcile(record.ts)]
        if self._rollouts.is_due and self._review_rollouts():
            news = [*news, *self._reconcile(record.ts)]
        if self._drafting.update(record):
            news = [*news, *self._reconcile(record.ts), *self._end_faults_of_drafts(record.ts)]
        presence = self.presence
        is_due = record.ts >= presence.review_at or presence.records >= presence.latest_review
        if is_due and (gone := presence.review(record.ts, live=self._live)):
            news = [*news, *self.forget(gone, record.ts)]
        return list({finding.id: finding for finding in news}.values()) if news else ()

    def forget(self, replicas: Sequence[str], now: float) -> Sequence[Finding]:
        """For replicas that have gone. What only they showed resolves."""
        news = self._reconcile(now) if self._findings.incidents else ()
        for replica in replicas:
            self.presence.remove(replica)
            self._drafting.forget(replica)
            self._rollouts.forget(replica)
            for detector_set in self._history:
                detector_set.forget(replica)
        news = [*news, *self._reconcile(now, after_departure=True)]
        return list({finding.id: finding for finding in news}.values())

    @property
    def on_fallback(self) -> Collection[str]:
        return self._drafting.on_fallback

    def excuse(self, on_fallback: Collection[str], now: float) -> Sequence[Finding]:
        """Name all the replicas that a fallback has restarted, and that may so lack drafts."""
        self._drafting.excuse(on_fallback, now)
        return self._reconcile(now, after_departure=True)

    def open_findings(self) -> Sequence[Finding]:
        """With the latest evidence, where that is the strongest yet. It changes no state."""
        if not self._findings.incidents:
            return ()
        return self._advised(self._findings.refreshed(self._signals(), self._settings))

    def probes_wanted(self) -> Sequence[Finding]:
        """The open findings that probes could decide, each with only the replicas to probe."""
        return self._findings.probes_wanted()

    def wants_round(self, replica: str) -> bool:
        """Whether this replica's last probes left a suspicion to confirm or a recovery to show."""
        return any(each.probes.wants_round(replica) for each in self._history)

    def status(self) -> DetectorStatus:
        state = self._requests.state
        if self._has_counters and not state.requests:
            return self._history.present.counters.status(self.deployment)
        scoring = self._history.last_to_score().requests
        mix = scoring.state.mix
        return DetectorStatus(
            deployment=self.deployment,
            baseline=self._baseline_state(),
            baseline_requests=max(state.learned, state.baseline.requests if state.baseline else 0),
            baseline_needs=self._settings.baseline_requests,
            unscored_ratio=scoring.unscored_ratio(),
            expected_alpha=mix.expected if mix.scored else None,
            observed_alpha=mix.observed if mix.scored else None,
            alpha_at=mix.scored_at,
        )

    def describe_baseline(self) -> BaselineSummary:
        status, baseline = self.status(), self._requests.state.baseline
        summary = BaselineSummary(
            deployment=self.deployment,
            state=status.baseline,
            requests=status.baseline_requests,
            needs=status.baseline_needs,
        )
        if baseline is None:
            return summary
        return msgspec.structs.replace(
            summary,
            **baseline.version._asdict(),
            created_at=baseline.created_at,
            k=baseline.k,
            feature_kind=baseline.with_features and baseline.with_features.feature_kind,
            alpha=baseline.alpha,
            segments=baseline.segments,
        )

    def export_baseline(self) -> bytes:
        """As JSON. It holds statistics, and nothing of any one request."""
        baseline = self._requests.state.baseline
        if baseline is None:
            status = self.status()
            raise BadInput(
                f"{self.deployment} has no baseline of requests to export yet: it has learned from"
                f" {self._requests.state.learned} of {self._settings.baseline_requests}"
                + ("" if status.baseline == "learning" else ", and counters cannot be exported")
            )
        return write_export(self.deployment, baseline)

    def import_baseline(self, data: bytes, now: float, by: str | None = None) -> Sequence[Finding]:
        """Pin an exported baseline in place of this one. Returns the findings that resolve."""
        baseline = read_export(data)
        baseline.pinned = True
        return self._start_over(baseline, now, by)

    def reset_baseline(self, now: float, by: str | None = None) -> Sequence[Finding]:
        """Learn anew from the next record on. Returns the findings that resolve."""
        return self._start_over(None, now, by)

    def adopt(
        self, new: DetectorSet, others: Collection[Version], now: float, by: str | None = None
    ) -> Sequence[Finding]:
        """The present baseline goes on judging `others`. Returns the findings that changed."""
        news = self._reconcile(now)
        self._history.adopt(new, others)
        return [*news, *self._accept_answered(now, by)]

    def references(self) -> list[References]:
        """What `put_back` takes: those of the present baseline, then of the earlier ones."""
        return [detector_set.references() for detector_set in self._history]

    def put_back(
        self, kept: Sequence[References], now: float, by: str | None = None
    ) -> Sequence[Finding]:
        """Returns the findings that changed."""
        news = self._reconcile(now)
        self._history.put_back(kept)
        return [*news, *self._accept_answered(now, by)]

    def snapshot(self) -> bytes:
        """All state. Restoring it and going on equals going on."""
        requests, counters, probes = (detector.snapshot() for detector in self._detectors())
        whole = _Snapshot(
            SNAPSHOT_FORMAT,
            self._findings,
            self.presence,
            self._refresh,
            (requests, counters, probes),
            self._has_counters,
            self._drafting,
            self._rollouts,
            self._history.present.made_at,
            self._history.save_earlier(),
        )
        return zlib.compress(msgspec.msgpack.encode(whole), 1)

    def restore(self, snapshot: bytes, stored: Sequence[Finding] = ()) -> None:
        """It reads every format up to its own. If it raises BadInput, nothing has changed.

        `stored` are the open findings as last shown, which a snapshot of format 1 lags behind.
        """
        fresh = Detector(self.deployment, self._settings, live=self._live)
        try:
            data = zlib.decompress(snapshot)
            number = msgspec.msgpack.decode(data, type=_Format).format
            if number == SNAPSHOT_FORMAT:
                fresh._load(msgspec.msgpack.decode(data, type=_Snapshot))
            elif number == 1:
                fresh._load_v1(msgspec.msgpack.decode(data, type=SnapshotV1), stored)
            else:
                raise msgspec.DecodeError(f"it has format {number}, not {SNAPSHOT_FORMAT}")
        except (msgspec.DecodeError, zlib.error) as error:
            raise BadInput(
                f"cannot read the detector's state for {self.deployment}: {error}"
            ) from None
        vars(self).update(vars(fresh))

    def _load(self, whole: _Snapshot) -> None:
        for detector, state in zip(self._detectors(), whole.detectors, strict=True):
            detector.restore(state)
        self._findings, self.presence, self._refresh = whole.findings, whole.presence, whole.refresh
        self._has_counters, self._rollouts = whole.has_counters, whole.rollouts
        self._history.present.made_at = whole.made_at
        self._history.restore_earlier(whole.earlier)
        self._drafting = whole.drafting or self._drafting_so_far()

    def _load_v1(self, whole: SnapshotV1, stored: Sequence[Finding]) -> None:
        for detector, state in zip(self._detectors(), whole.detectors, strict=True):
            detector.restore_v1(state)
        self._findings, self._has_counters = whole.open_findings(stored), whole.has_counters
        self._drafting = self._drafting_so_far()
        for incident in self._findings.incidents:
            self.presence.enrol(incident.showing)

    def _drafting_so_far(self) -> Drafting:
        """A baseline is learned from drafts, so it shows that the deployment has speculated."""
        return Drafting(drafted=min(self.status().baseline_requests, SPECULATES_AFTER))

    def _start_over(self, baseline: Baseline | None, now: float, by: str | None) -> list[Finding]:
        ended = [finding for finding in self._reconcile(now) if finding.state == "resolved"]
        first = References(baseline=baseline, made_at=now)
        self._history = BaselineHistory(self._settings, first, live=self._live)
        self._rollouts.start_again(self._history)
        on_fallback, self._drafting = self.on_fallback, self._drafting_so_far()
        self._drafting.excuse(on_fallback, now)
        return ended + self._findings.accept(now, by)

    def _accept_answered(self, now: float, by: str | None) -> list[Finding]:
        """What a baseline that is still at work goes on showing stays open."""
        self._rollouts.start_again(self._history)
        return self._findings.accept(now, by, unless=self._signals()) + list(self._reconcile(now))

    @property
    def _requests(self) -> RequestDetector:
        return self._history.present.requests

    def _detectors(self) -> Sequence[SignalSource]:
        return self._history.present.detectors()

    def _review_rollouts(self) -> bool:
        findings = [incident.finding for incident in self._findings.incidents]
        return self._rollouts.review(self._history, findings, self._settings)

    def _advised(self, news: Sequence[Finding]) -> list[Finding]:
        findings = [incident.finding for incident in self._findings.incidents]
        return [
            self._rollouts.advised(finding, self._history, findings, self.on_fallback)
            for finding in news
        ]

    def _signals(self) -> Signals:
        by_source = zip(*(each.detectors() for each in self._history), strict=True)
        told = [[signal for each in source for signal in each.signals()] for source in by_source]
        told.append(self._drafting.signals())
        signals = {
            origin: [
                signal for signal in signals if not self.presence.have_all_gone(signal.replicas)
            ]
            for origin, signals in zip(get_args(SignalOrigin), told, strict=True)
        }
        return self._rollouts.joined(signals, self._history)

    def _end_faults_of_drafts(self, now: float) -> Sequence[Finding]:
        """An engine without a draft sends nothing that could show its old draft's recovery."""
        troubled = {
            name
            for incident in self._findings.incidents
            if incident.cause.family in ("down", "misfit")
            for name in incident.showing
        }
        names = troubled.intersection(self._drafting.showing(["unconfigured"]))
        for name in sorted(names):
            for detector_set in self._history:
                detector_set.forget(name)
        return self._reconcile(now, after_departure=True) if names else ()

    def _reconcile(self, now: float, *, after_departure: bool = False) -> Sequence[Finding]:
        opened = self._findings.opened
        news = self._findings.reconcile(
            self._signals(),
            now,
            self._settings,
            self.presence,
            after_departure=after_departure,
            left={subject for g in self._history for subject in g.requests.stopped_traffic},
        )
        for incident in self._findings.incidents:
            self.presence.enrol(incident.showing)
        self._refresh.last = self.presence.records
        if self._findings.opened > opened:
            self._refresh.opened = self.presence.records
        return self._advised(news)

    def _drop_outdated_probes(self, name: str) -> bool:
        """What probes said of a version ends with it, and does not wait for the next round."""
        replica, changed = self.presence.replicas[name], False
        for probes in (detector_set.probes for detector_set in self._history):
            said = (signal for signal in probes.signals() if name in signal.replicas)
            is_outdated = any(not replica.serves(signal.identity_changes) for signal in said)
            changed |= is_outdated and probes.forget(name)
        return changed

    def _baseline_state(self) -> BaselineState:
        baseline = self._requests.state.baseline
        if baseline is None:
            return "learning"
        return "pinned" if baseline.pinned else "provisional"
