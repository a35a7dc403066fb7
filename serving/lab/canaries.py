"""What the `rollout` experiment notes of each canary, and what it expects of them."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from specwatch.record import Record
from specwatch.serving.lab.lab import Result
from specwatch.serving.lab.lookout import Seen, Sighting, seen_between

STABLE, HEALTHY, LOOPING, STALE, DRAFTLESS = "stable", "healthy", "looping", "stale", "draftless"
Evidence = Literal["probes", "live", "version"]
"""By URL before any traffic, by URL after it, or by version from the monitor."""
_VERDICTS = {0: "pass", 1: "fail", 3: "unknown"}
_LOOPING_REPETITION = 0.6
"""The lab's own measure, so that Specwatch's is held against something."""


class GateRun(msgspec.Struct, frozen=True, kw_only=True):
    canary: str
    evidence: Evidence
    began_at: float
    ended_at: float
    status: int
    report: Any
    served: tuple[int, int]
    """Requests that the stable's engine and the canary's finished meanwhile, by their own count."""

    @property
    def verdict(self) -> str | None:
        """A crash exits with 1 as well, but prints nothing."""
        return _VERDICTS.get(self.status) if self.report else None


class Visit(msgspec.Struct, frozen=True, kw_only=True):
    """One replica's turn at the traffic. It ends before any gate probes that replica."""

    replica: str
    began_at: float
    ended_at: float
    requests: int
    refused: int
    status: Any
    """The monitor's, at the end."""
    records: int | None = None
    looping_ratio: float | None = None
    findings: list[Seen] = []

    @property
    def pages(self) -> list[str]:
        return [seen.verdict for seen in self.findings if seen.severity == "page"]


class RolloutResult(Result, frozen=True, kw_only=True):
    gates: list[GateRun]
    visits: list[Visit]


def summarise(visit: Visit, records: Sequence[Record], sightings: Sequence[Sighting]) -> Visit:
    """A finding about other replicas alone says nothing of this one."""
    own = [record for record in records if record.replica == visit.replica and not record.probe]
    loops = sum((record.repetition or 0) > _LOOPING_REPETITION for record in own)
    about = [
        each
        for each in sightings
        if visit.replica in each.finding.replicas or not each.finding.replicas
    ]
    return msgspec.structs.replace(
        visit,
        records=len(own),
        looping_ratio=round(loops / len(own), 3) if own else None,
        findings=seen_between(visit.began_at, visit.ended_at, about, own),
    )


def judge(gates: list[GateRun], visits: list[Visit]) -> RolloutResult:
    """What did not run has not held."""

    def always(canary: str, evidence: Evidence, *verdicts: str) -> bool:
        own = [gate for gate in gates if (gate.canary, gate.evidence) == (canary, evidence)]
        return bool(own) and all(gate.verdict in verdicts for gate in own)

    checks = {}
    ways: dict[Evidence, str] = {
        "probes": "on probes alone",
        "live": "with live traffic",
        "version": "by version",
    }
    for evidence, way in ways.items():
        if evidence != "version":  # it has the stable's version
            checks[f"the healthy canary passes {way}"] = always(HEALTHY, evidence, "pass")
        checks[f"the stale head does not pass {way}"] = always(STALE, evidence, "fail", "unknown")
        checks[f"the looping target fails {way}"] = always(LOOPING, evidence, "fail")

    by_url = [min(gate.served) for gate in gates if gate.evidence != "version"]
    pages = {visit.replica: visit.pages for visit in visits}
    checks |= {
        # A gate that cannot reach a canary does not pass it either.
        "each gate by URL probed both sides": min(by_url, default=0) > 0,
        "no page for the healthy replicas": pages.get(STABLE) == pages.get(HEALTHY) == [],
        "the looping target pages as degenerate_output": (
            "degenerate_output" in pages.get(LOOPING, ())
        ),
        "the replica without a draft pages as speculation_off": (
            "speculation_off" in pages.get(DRAFTLESS, ())
        ),
        "the status is `page` for both": all(
            any(visit.replica == name and _statuses(visit) == ["page"] for visit in visits)
            for name in (LOOPING, DRAFTLESS)
        ),
        "every request has one record": bool(visits)
        and all(visit.records == visit.requests for visit in visits),
    }
    return RolloutResult(checks=checks, gates=gates, visits=visits)


def _statuses(visit: Visit) -> list[str]:
    return [deployment["status"] for deployment in visit.status["deployments"]]
