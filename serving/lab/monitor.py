"""One `specwatch monitor`, which replicas join and leave."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import msgspec

from specwatch.catalogue import monitor
from specwatch.serving.lab.engine import Engine
from specwatch.serving.lab.fleet import Replica
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.lookout import Lookout
from specwatch.serving.lab.processes import HOST, LabServer, eventually, free_port
from specwatch.serving.lab.sidecar import Sidecar, export_records, specwatch_server, store_of

_NAME = "monitor"
_CATCH_UP_S = 30


class LabMonitor:
    def __init__(self, lab: Lab) -> None:
        self.server = LabServer(f"http://{HOST}:{free_port()}", lab.http)
        self.lookout = Lookout(self.server)
        self._lab = lab
        self._store = store_of(lab, _NAME)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        process = specwatch_server(self._lab, _NAME, self.server, ("monitor", "--db", self._store))
        async with process, self.lookout.looking():
            yield

    @contextlib.asynccontextmanager
    async def joined_by(self, engine: Engine) -> AsyncIterator[Replica]:
        sidecar = Sidecar(self._lab, engine, ships_to=self.server)
        async with sidecar.running():
            await sidecar.wait_for_engine()
            yield Replica(engine, sidecar)

    async def catch_up(self) -> None:
        """Wait until the detector has judged all that is stored."""

        async def caught_up() -> bool:
            return not (await self.server.totals())[monitor.DETECTOR_BACKLOG.name]

        if not await eventually(caught_up, _CATCH_UP_S):
            self._lab.log.warning("the detector is still behind after %d s", _CATCH_UP_S)

    async def save_records(self, path: Path) -> None:
        await export_records(self._lab, self._store, path)

    async def status(self) -> Any:
        """The answer of `GET /api/v1/status`, whole."""
        return msgspec.json.decode(await self.server.get("/api/v1/status"))
