"""Specwatch beside an engine, driven as a user drives it: by its commands and over HTTP."""

import asyncio
import contextlib
import lzma
import os
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import msgspec

from specwatch.catalogue import collector, monitor
from specwatch.errors import CannotTell
from specwatch.finding import Finding
from specwatch.serving.lab.engine import Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.processes import (
    HOST,
    Output,
    Server,
    eventually,
    free_port,
    run_command,
    serving,
)

_SPECWATCH = (sys.executable, "-m", "specwatch")
_CATCH_UP_S = 30


class _Findings(msgspec.Struct):
    findings: list[Finding]


async def specwatch(lab: Lab, *arguments: str) -> Output:
    return await run_command([*_SPECWATCH, *arguments], _environment({}), lab.commands_log)


class Sidecar:
    """`specwatch up`, on an engine's tap."""

    def __init__(self, lab: Lab, engine: Engine) -> None:
        self.server = Server(f"http://{HOST}:{free_port()}", lab.http)
        self._lab = lab
        self._engine = engine
        self._state = lab.scratch / f"specwatch-{engine.name}"
        self._db = f"sqlite:///{self._state}/specwatch.db"

    @contextlib.asynccontextmanager
    async def running(self, **settings: str) -> AsyncIterator[None]:
        engine = self._engine
        self._state.mkdir(exist_ok=True)
        command = [
            *(*_SPECWATCH, "up", "--upstream", engine.server.url, "--tap", str(engine.tap)),
            *("--admin", self.server.url.removeprefix("http://"), "--db", self._db),
        ]
        env = _environment({"replica": engine.name, "state_dir": str(self._state), **settings})
        log = self._lab.results / f"specwatch-{engine.name}.log"
        async with serving(self.server, "/readyz", command, env, log):
            yield

    async def wait_for_engine(self) -> None:
        async def connected() -> bool:
            totals = await self.server.totals()
            return bool(totals[collector.TAP_CONNECTED.name] and totals[collector.ENGINE_UP.name])

        if not await eventually(connected, _CATCH_UP_S):
            raise CannotTell("the tap did not connect; is Specwatch installed beside vLLM?")

    async def catch_up(self, requests: int) -> None:
        """Wait until this many requests in all have passed through the detector."""

        async def caught_up() -> bool:
            totals = await self.server.totals()
            shipped = totals[collector.RECORDS_SHIPPED.name]
            return shipped >= requests and not totals[monitor.DETECTOR_BACKLOG.name]

        if not await eventually(caught_up, _CATCH_UP_S):
            self._lab.log.warning("Specwatch has not seen all %d requests", requests)

    async def findings(self) -> list[Finding]:
        body = await self.server.get("/api/v1/findings")
        return msgspec.json.decode(body, type=_Findings).findings

    async def save_records(self, path: Path) -> None:
        """As xz, which `specwatch replay` reads."""
        output = await specwatch(self._lab, "audit", "records", "--db", self._db)
        if output.status:
            raise CannotTell(f"could not export the records; see {self._lab.commands_log}")
        await asyncio.to_thread(lambda: path.write_bytes(lzma.compress(output.stdout)))


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """The user's own settings must not bend an experiment, nor send its records anywhere."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SPECWATCH_", "OTEL_"))}
    ours = {"config": os.devnull, **settings}
    return kept | {f"SPECWATCH_{name.upper()}": value for name, value in ours.items()}
