"""The detector's snapshot in format 1. Each detector reads its own part, in `restore_v1`."""

from collections.abc import Sequence

import msgspec

from specwatch.drift.findings.incident import EVIDENCE, Cause, Incident, weight_of
from specwatch.drift.findings.merging import OpenFindings
from specwatch.drift.signal import Claim, Family, Signal
from specwatch.finding import Finding
from specwatch.verdicts import VERDICTS, Verdict

_CLAIMS: dict[Verdict, Claim] = {
    "dead_draft": "dead",
    "degenerate_output": "degenerate",
    "traffic_shift": "mix_moved",
}


class _Findings(msgspec.Struct):
    deployment: str
    opened: int = 0
    cases: dict[tuple[Family, str], Finding] = {}


class SnapshotV1(msgspec.Struct, rename={"findings": "casebook", "detectors": "witnesses"}):
    findings: _Findings
    detectors: tuple[bytes, bytes, bytes]
    """Of requests, counters and probes."""
    has_counters: bool

    def open_findings(self, stored: Sequence[Finding]) -> OpenFindings:
        old, fresher = self.findings, {finding.id: finding for finding in stored}
        incidents = [
            _incident(Cause(*cause), fresher.get(finding.id, finding))
            for cause, finding in old.cases.items()
        ]
        return OpenFindings(old.deployment, old.opened, incidents)


def _incident(cause: Cause, finding: Finding) -> Incident:
    """Its evidence is weighed like a signal's, so that the first few new requests leave it be."""
    as_signal = Signal(
        claim=_CLAIMS.get(finding.verdict, "fell"),
        grounds="breadth" if VERDICTS[finding.verdict].severity == "page" else None,
        replicas=finding.replicas,
        change_at=finding.change_at,
        **{field: getattr(finding, field) for field in EVIDENCE},
    )
    return Incident(
        cause=cause,
        finding=finding,
        weight=weight_of("requests", as_signal),
        inherited=True,
    )
