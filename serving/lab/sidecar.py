"""Specwatch beside an engine, driven as a user drives it: by its commands and over HTTP."""

import asyncio
import contextlib
import lzma
import os
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import msgspec

from specwatch.catalogue import collector, monitor, probes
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
from specwatch.serving.lab.switch import Switch

_SPECWATCH = (sys.executable, "-m", "specwatch")
_CATCH_UP_S = 30
_BETWEEN_PROBES_S = 4
"""Well over the default pause between two probes, and the time that one takes."""


class _Findings(msgspec.Struct):
    findings: list[Finding]


async def specwatch(lab: Lab, *arguments: str) -> Output:
    return await run_command([*_SPECWATCH, *arguments], _environment({}), lab.commands_log)


class Sidecar:
    """`specwatch up`, on an engine's tap."""

    def __init__(self, lab: Lab, engine: Engine | Switch) -> None:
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

    async def wait_for_tap_to_go(self) -> None:
        async def gone() -> bool:
            return not (await self.server.totals())[collector.TAP_CONNECTED.name]

        if not await eventually(gone, _CATCH_UP_S):
            raise CannotTell("Specwatch did not notice that the tap has gone")

    async def catch_up(self, requests: int) -> None:
        """Wait until this many requests in all have passed through the detector."""

        async def caught_up() -> bool:
            totals = await self.server.totals()
            # Shipped records include probes, so their count alone may hide requests under way.
            counted = min(totals[collector.REQUESTS.name], totals[collector.RECORDS_SHIPPED.name])
            waiting = totals[collector.SPOOL_BYTES.name] or totals[monitor.DETECTOR_BACKLOG.name]
            return counted >= requests and not waiting

        if not await eventually(caught_up, _CATCH_UP_S):
            self._lab.log.warning("Specwatch has not seen all %d requests", requests)

    async def probe(self) -> None:
        """Run a round of probes now, as a gate would."""
        await self.server.post("/api/v1/probes", None)

    async def wait_for_probes(self, timeout_s: float) -> None:
        """Wait for the end of a round that is under way."""

        async def idle() -> bool:
            sent = (await self.server.totals())[probes.PROBES.name]
            await asyncio.sleep(_BETWEEN_PROBES_S)
            return (await self.server.totals())[probes.PROBES.name] == sent

        if not await eventually(idle, timeout_s):
            self._lab.log.warning("probes are still running after %.0f s", timeout_s)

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
