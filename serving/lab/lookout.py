"""Note when each finding first shows, as whoever is on call would see it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from specwatch.finding import Finding
from specwatch.serving.lab.sidecar import Sidecar

_POLL_S = 0.5


class Sighting(NamedTuple):
    ts: float
    finding: Finding


class Lookout:
    """A ticket that becomes a page is seen anew, which its `opened_at` alone would hide."""

    def __init__(self, sidecar: Sidecar) -> None:
        self.findings: list[Finding] = []
        """As they were at the last look."""
        self._sidecar = sidecar
        self._first: dict[tuple[str, str, str], Sighting] = {}

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._first.values())

    async def open_pages(self) -> list[Finding]:
        """Look now."""
        self.findings = await self._sidecar.findings()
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
