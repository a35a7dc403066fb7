"""Specwatch beside an engine, driven as a user drives it: by its commands and over HTTP."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import msgspec

from specwatch.catalogue import collector, monitor
from specwatch.errors import CannotTell
from specwatch.finding import Finding
from specwatch.serving.lab.engine import Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.server import HOST, Server, eventually, free_port, serving

_SPECWATCH = (sys.executable, "-m", "specwatch")
_CATCH_UP_S = 30


@dataclass(frozen=True)
class Output:
    status: int
    stdout: bytes


class _Findings(msgspec.Struct):
    findings: list[Finding]


async def specwatch(lab: Lab, *arguments: str) -> Output:
    """Run a command to its end. What it prints on standard error goes to commands.log."""
    with (lab.results / "commands.log").open("ab") as log:
        child = await asyncio.create_subprocess_exec(
            *_SPECWATCH,
            *arguments,
            env=_environment({}),
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
    try:
        stdout, _ = await child.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.terminate()
    return Output(await child.wait(), stdout)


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

    async def wait_for_tap(self) -> None:
        async def connected() -> bool:
            return (await self.server.totals())[collector.TAP_CONNECTED.name] > 0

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

    async def records(self) -> bytes:
        output = await specwatch(self._lab, "audit", "records", "--db", self._db)
        if output.status:
            raise CannotTell(f"could not export the records; see {self._lab.results}/commands.log")
        return output.stdout


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """The user's own settings must not bend an experiment, nor send its records anywhere."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SPECWATCH_", "OTEL_"))}
    ours = {"config": os.devnull, **settings}
    return kept | {f"SPECWATCH_{name.upper()}": value for name, value in ours.items()}
