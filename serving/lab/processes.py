"""Child processes: servers on loopback, and commands. None outlives the block that began it."""

import asyncio
import contextlib
import json
import os
import random
import signal
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from specwatch.errors import CannotTell

HOST = "127.0.0.1"
_START_S = 600
_STOP_S = 15
_POLL_S = 0.25
# Under the kernel's own range, so that no connection takes a port while its server is starting.
# The order is random, since another lab on this machine may be choosing too.
_ports = iter(random.SystemRandom().sample(range(18_200, 32_000), 10_000))


@dataclass(frozen=True)
class LabServer:
    url: str
    http: aiohttp.ClientSession

    async def get(self, path: str) -> bytes:
        async with self.http.get(self.url + path, raise_for_status=True) as response:
            return await response.read()

    async def post(self, path: str, body: object) -> bytes:
        async with self.http.post(self.url + path, json=body, raise_for_status=True) as response:
            return await response.read()

    async def call_worker(self, method: str, *arguments: str) -> str:
        """A method of a vLLM's worker, which it offers under `VLLM_SERVER_DEV_MODE`."""
        answer = await self.post("/collective_rpc", {"method": method, "args": arguments})
        return str(json.loads(answer)["results"][0])

    async def samples(self) -> list[Sample]:
        families = text_string_to_metric_families((await self.get("/metrics")).decode())
        return [sample for family in families for sample in family.samples]

    async def totals(self) -> defaultdict[str, float]:
        """Each metric, added up over its labels."""
        totals: defaultdict[str, float] = defaultdict(float)
        for sample in await self.samples():
            totals[sample.name] += sample.value
        return totals


@dataclass(frozen=True)
class Output:
    status: int
    stdout: bytes


async def run_command(command: Sequence[str], env: Mapping[str, str], log: Path) -> Output:
    """Its standard error goes to `log`."""
    with log.open("ab") as errors:
        child = await asyncio.create_subprocess_exec(
            *command, env=env, stdout=asyncio.subprocess.PIPE, stderr=errors, start_new_session=True
        )
    try:
        stdout, _ = await child.communicate()
        return Output(await child.wait(), stdout)
    finally:
        await _stop(child)


def free_port() -> int:
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise CannotTell("found no free port")


@contextlib.asynccontextmanager
async def started(
    command: Sequence[str], env: Mapping[str, str], log: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("ab") as output:
        child = await asyncio.create_subprocess_exec(
            *command, env=env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield child
    finally:
        await _stop(child)


@contextlib.asynccontextmanager
async def serving(
    server: LabServer, ready_path: str, command: Sequence[str], env: Mapping[str, str], log: Path
) -> AsyncIterator[None]:
    async def is_ready() -> bool:
        if child.returncode is not None:
            raise CannotTell(f"{log.stem} exited with status {child.returncode}; see {log}")
        with contextlib.suppress(aiohttp.ClientError):
            await server.get(ready_path)
            return True
        return False

    async with started(command, env, log) as child:
        if not await eventually(is_ready, _START_S):
            raise CannotTell(f"{log.stem} was not ready after {_START_S} s; see {log}")
        yield


async def eventually(condition: Callable[[], Awaitable[bool]], timeout_s: float) -> bool:
    deadline = asyncio.get_running_loop().time() + timeout_s
    while not await condition():
        if asyncio.get_running_loop().time() > deadline:
            return False
        await asyncio.sleep(_POLL_S)
    return True


async def _stop(child: asyncio.subprocess.Process) -> None:
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            child.terminate()
            await asyncio.wait_for(child.wait(), _STOP_S)
    finally:
        # vLLM's engine is a process of its own, and would keep the GPU's memory.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        await child.wait()
