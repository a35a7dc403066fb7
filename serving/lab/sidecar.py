"""Specwatch beside an engine, driven as a user drives it: by its commands and over HTTP."""

import asyncio
import contextlib
import lzma
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from specwatch.catalogue import collector, monitor, probes
from specwatch.errors import CannotTell
from specwatch.finding import Finding
from specwatch.serving.lab.engine import Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.lookout import read_findings
from specwatch.serving.lab.processes import (
    HOST,
    LabServer,
    Output,
    eventually,
    free_port,
    run_command,
    serving,
)

_SPECWATCH = (sys.executable, "-m", "specwatch")
_CATCH_UP_S = 30
_BETWEEN_PROBES_S = 4
"""Well over the default pause between two probes, and the time that one takes."""


async def specwatch(lab: Lab, *arguments: str) -> Output:
    return await run_command([*_SPECWATCH, *arguments], _environment({}), lab.commands_log)


def specwatch_server(
    lab: Lab, name: str, server: LabServer, arguments: Sequence[str], **settings: str
) -> AbstractAsyncContextManager[None]:
    """Run a command that has an admin port, with a log and a state folder of its own."""
    state = _state_of(lab, name)
    state.mkdir(parents=True, exist_ok=True)
    command = [*_SPECWATCH, *arguments, "--admin", server.url.removeprefix("http://")]
    env = _environment({"state_dir": str(state), **settings})
    return serving(server, "/readyz", command, env, lab.results / f"specwatch-{name}.log")


def store_of(lab: Lab, name: str) -> str:
    return f"sqlite:///{_state_of(lab, name)}/specwatch.db"


async def export_records(lab: Lab, store: str, path: Path) -> None:
    """As xz, which `specwatch replay` reads."""
    output = await specwatch(lab, "audit", "records", "--db", store)
    if output.status:
        raise CannotTell(f"could not export the records; see {lab.commands_log}")
    await asyncio.to_thread(lambda: path.write_bytes(lzma.compress(output.stdout)))


class Sidecar:
    """`specwatch up` on an engine's tap, or only `specwatch collect` if it is given a monitor."""

    def __init__(
        self, lab: Lab, engine: Engine, ships_to: LabServer | None = None, name: str = ""
    ) -> None:
        """With a `name` of its own, it starts on an empty store."""
        self.server = LabServer(f"http://{HOST}:{free_port()}", lab.http)
        self._lab = lab
        self._engine = engine
        self._ships_to = ships_to
        self._name = name or engine.name
        self._db = store_of(lab, self._name)

    @contextlib.asynccontextmanager
    async def running(self, **settings: str) -> AsyncIterator[None]:
        engine = self._engine
        role = ("up", "--db", self._db)
        if self._ships_to:
            role = ("collect", "--monitor", self._ships_to.url)
        arguments = (*role, "--upstream", engine.server.url, "--tap", str(engine.tap))
        settings = {"replica": engine.name, **settings}
        async with specwatch_server(self._lab, self._name, self.server, arguments, **settings):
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

    async def version(self) -> str:
        """TARGET,DRAFT, as commands take a version."""
        for sample in await self.server.samples():
            if sample.name == collector.IDENTITY.name:
                return f"{sample.labels['target']},{sample.labels['draft']}"
        raise CannotTell(f"the collector of {self._engine.name} knows no version")

    async def findings(self) -> list[Finding]:
        return await read_findings(self.server)

    async def save_records(self, path: Path) -> None:
        await export_records(self._lab, self._db, path)


def _state_of(lab: Lab, name: str) -> Path:
    return lab.scratch / f"specwatch-{name}"


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """The user's own settings must not bend an experiment, nor send its records anywhere."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SPECWATCH_", "OTEL_"))}
    ours = {"config": os.devnull, **settings}
    return kept | {f"SPECWATCH_{name.upper()}": value for name, value in ours.items()}
