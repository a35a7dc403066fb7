"""Note when each finding first shows, as whoever is on call would see it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import msgspec

from specwatch.finding import Finding, Grounds
from specwatch.record import Record
from specwatch.serving.lab.processes import LabServer
from specwatch.verdicts import Severity, Verdict

_POLL_S = 0.5


class Sighting(NamedTuple):
    ts: float
    finding: Finding


class Seen(msgspec.Struct, frozen=True, kw_only=True):
    """A finding as it first showed. Requests and seconds count from the start of its phase."""

    verdict: Verdict
    severity: Severity
    grounds: tuple[Grounds, ...]
    summary: str
    opened_after_requests: int | None
    """By the finding's own time; None if it opened earlier as something else."""
    seen_after_requests: int
    """When the API showed it."""
    seen_after_s: float


def seen_between(
    began_at: float, ended_at: float, sightings: Sequence[Sighting], requests: Sequence[Record]
) -> list[Seen]:
    """The findings that first showed in a phase, which served these requests."""

    def requests_by(ts: float) -> int:
        return sum(record.ts <= ts for record in requests)

    return [
        Seen(
            verdict=finding.verdict,
            severity=finding.severity,
            grounds=finding.grounds,
            summary=finding.summary,
            opened_after_requests=(
                requests_by(finding.opened_at) if finding.opened_at >= began_at else None
            ),
            seen_after_requests=requests_by(ts),
            seen_after_s=round(ts - began_at, 1),
        )
        for ts, finding in sightings
        if began_at < ts <= ended_at
    ]


class _Findings(msgspec.Struct):
    findings: list[Finding]


async def read_findings(monitor: LabServer) -> list[Finding]:
    return msgspec.json.decode(await monitor.get("/api/v1/findings"), type=_Findings).findings


class Lookout:
    """A ticket that becomes a page is seen anew, which its `opened_at` alone would hide."""

    def __init__(self, monitor: LabServer) -> None:
        self.findings: list[Finding] = []
        """As they were at the last look."""
        self._monitor = monitor
        self._first: dict[tuple[str, str, str], Sighting] = {}

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._first.values())

    async def open_pages(self) -> list[Finding]:
        """Look now."""
        self.findings = await read_findings(self._monitor)
        for finding in self.findings:
            key = (finding.id, finding.verdict, finding.severity)
            self._first.setdefault(key, Sighting(time.time(), finding))
        return [each for each in self.findings if (each.state, each.severity) == ("open", "page")]

    @contextlib.asynccontextmanager
    async def looking(self) -> AsyncIterator[None]:
        async def look() -> None:
            while True:
                await self.open_pages()
                await asyncio.sleep(_POLL_S)

        async with asyncio.TaskGroup() as group:
            task = group.create_task(look())
            yield
            task.cancel()
