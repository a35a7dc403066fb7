"""The drift detector of one deployment: records in, findings out.

It is pure. It knows no time but the records' own, and the same records give the same findings.

>>> detector = Detector("chat", DriftSettings())
>>> for second in range(20):
...     for finding in detector.update(Record(ts=second, model="chat", k=3, accepted=[0] * 40)):
...         print(finding.verdict, finding.severity, finding.opened_at)
dead_draft page 11
"""

import zlib
from collections.abc import Sequence

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.detectors.counters import CounterDetector
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.drift.detectors.requests import RequestDetector
from specwatch.drift.findings import OpenFindings
from specwatch.drift.signal import Signal, Source
from specwatch.errors import BadInput
from specwatch.files import as_utf8
from specwatch.finding import BaselineState, BaselineSummary, DetectorStatus, Finding
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

SNAPSHOT_FORMAT = 1
BASELINE_FORMAT = 1


class _Snapshot(msgspec.Struct):
    format: int
    casebook: OpenFindings
    witnesses: tuple[bytes, bytes, bytes]
    has_counters: bool


class _Export(msgspec.Struct):
    specwatch_baseline: int
    deployment: str
    baseline: msgspec.Raw


class Detector:
    def __init__(self, deployment: str, settings: DriftSettings, *, live: bool = True) -> None:
        """Live, the baseline is provisional at first and the threshold follows the request rate.

        Otherwise the first baseline is pinned at once, and the threshold is fixed.
        """
        self.deployment = deployment
        self.expected_alpha: float | None = None
        """What the baseline expected of the last record; None if that could not be scored."""
        self._settings, self._live = settings, live
        self._casebook = OpenFindings(deployment)
        self._has_counters = False
        self._start_witnesses(None)

    def update(self, record: Record) -> Sequence[Finding]:
        """Returns the findings that opened, resolved, or changed their verdict or replicas."""
        self.expected_alpha = None
        if record.probe is not None:
            changed = self._probes.update(record)
        elif record.source == "scrape":
            self._has_counters = True
            changed = self._counters.update(record)
        else:
            changed = self._requests.update(record)
            self.expected_alpha = self._requests.expected_alpha
        return self._reconcile(record.ts) if changed else ()

    def forget(self, replica: str, now: float) -> Sequence[Finding]:
        """For a replica that has left. What only it showed resolves."""
        changed = [self._counters.forget(replica), self._probes.forget(replica)]
        return self._reconcile(now) if any(changed) else ()

    def open_findings(self) -> Sequence[Finding]:
        """With the latest evidence. It changes no state."""
        if not self._casebook.cases:
            return ()
        return self._casebook.refreshed(self._signals(), self._settings)

    def probes_wanted(self) -> Sequence[Finding]:
        """The open findings for which a round of probes would say what moved."""
        verdicts = ("unexplained", "acceptance_drop")
        return [finding for finding in self._casebook.cases.values() if finding.verdict in verdicts]

    def wants_round(self, replica: str) -> bool:
        """Whether this replica's last probes left a suspicion to confirm or a recovery to show."""
        return self._probes.wants_round(replica)

    def status(self) -> DetectorStatus:
        state = self._requests.state
        if self._has_counters and not state.requests:
            return self._counters.status(self.deployment)
        traffic = state.traffic
        return DetectorStatus(
            deployment=self.deployment,
            baseline=self._baseline_state(),
            baseline_requests=max(state.learned, state.baseline.requests if state.baseline else 0),
            baseline_needs=self._settings.baseline_requests,
            unscored_ratio=self._requests.unscored_ratio(),
            expected_alpha=traffic.expected if traffic.scored else None,
            observed_alpha=traffic.observed if traffic.scored else None,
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
            feature_kind=baseline.kinds and baseline.kinds.feature_kind,
            alpha=baseline.alpha,
            segments=baseline.describe_segments(),
        )

    def export_baseline(self) -> bytes:
        """As JSON. It holds statistics and keyed hashes, and nothing of any one request."""
        baseline = self._requests.state.baseline
        if baseline is None:
            status = self.status()
            raise BadInput(
                f"{self.deployment} has no baseline of requests to export yet: it has learned from"
                f" {self._requests.state.learned} of {self._settings.baseline_requests}"
                + ("" if status.baseline == "learning" else ", and counters cannot be exported")
            )
        body = msgspec.Raw(msgspec.json.encode(baseline))
        return msgspec.json.encode(_Export(BASELINE_FORMAT, self.deployment, body))

    def import_baseline(self, data: bytes, now: float) -> Sequence[Finding]:
        """Pin an exported baseline in place of this one. Returns the findings that resolve."""
        try:
            export = msgspec.json.decode(as_utf8(data), type=_Export)
            if export.specwatch_baseline != BASELINE_FORMAT:
                raise BadInput(
                    f"the baseline has format {export.specwatch_baseline}, and this release reads"
                    f" {BASELINE_FORMAT}; import it with the release that exported it"
                )
            baseline = msgspec.json.decode(export.baseline, type=Baseline)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(
                f"this is not what `specwatch baseline export` writes: {error}"
            ) from None
        baseline.pinned = True
        self._start_witnesses(baseline)
        return self._reconcile(now)

    def reset_baseline(self, now: float) -> Sequence[Finding]:
        """Learn anew from the next record on. Returns the findings that resolve."""
        self._start_witnesses(None)
        return self._reconcile(now)

    def snapshot(self) -> bytes:
        """All state. Restoring it and going on equals going on."""
        requests, counters, probes = (witness.snapshot() for witness in self._witnesses())
        whole = _Snapshot(
            SNAPSHOT_FORMAT, self._casebook, (requests, counters, probes), self._has_counters
        )
        return zlib.compress(msgspec.msgpack.encode(whole), 1)

    def restore(self, snapshot: bytes) -> None:
        """If it raises BadInput, nothing has changed."""
        fresh = Detector(self.deployment, self._settings, live=self._live)
        try:
            whole = msgspec.msgpack.decode(zlib.decompress(snapshot), type=_Snapshot)
            if whole.format != SNAPSHOT_FORMAT:
                raise msgspec.DecodeError(f"it has format {whole.format}, not {SNAPSHOT_FORMAT}")
            for witness, state in zip(fresh._witnesses(), whole.witnesses, strict=True):
                witness.restore(state)
        except (msgspec.DecodeError, zlib.error) as error:
            raise BadInput(
                f"cannot read the detector's state for {self.deployment}: {error}"
            ) from None
        fresh._casebook, fresh._has_counters = whole.casebook, whole.has_counters
        vars(self).update(vars(fresh))

    def _start_witnesses(self, baseline: Baseline | None) -> None:
        self._requests = RequestDetector(self._settings, live=self._live, baseline=baseline)
        self._counters = CounterDetector(self._settings)
        self._probes = ProbeDetector(self._settings)

    def _witnesses(self) -> Sequence[Source]:
        return self._requests, self._counters, self._probes

    def _signals(self) -> Sequence[Sequence[Signal]]:
        return [witness.signals() for witness in self._witnesses()]

    def _reconcile(self, now: float) -> Sequence[Finding]:
        return self._casebook.reconcile(self._signals(), now, self._settings)

    def _baseline_state(self) -> BaselineState:
        baseline = self._requests.state.baseline
        if baseline is None:
            return "learning"
        return "pinned" if baseline.pinned else "provisional"
