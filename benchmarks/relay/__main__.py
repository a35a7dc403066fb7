"""Prints CPU per chunk, added time to first token, and memory. Linux only; about three minutes.

The relay's figures count both of its processes, and all that they do for a request: features,
the record and the metrics. Arms take turns, so that a change in the machine's mood hits all.
"""

import asyncio
import contextlib
import resource
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import median, quantiles

import uvloop

from benchmarks.relay import proxies
from benchmarks.relay.load import TOKENS, Client, Engine, EngineConnection
from benchmarks.relay.proxies import Proxy
from specwatch.cli.output import print_table

STREAMS, STEPS, STEP_S, ROUNDS = 32, 256, 0.005, 15
FIRST_TOKEN_SAMPLES = 1000
OPEN_STREAMS, OPEN_STEPS, OPEN_STEP_S = 1000, 200, 0.05


@contextlib.asynccontextmanager
async def stepping(engine: Engine, step_s: float) -> AsyncIterator[None]:
    async def step() -> None:
        while True:
            await asyncio.sleep(step_s)
            engine.step()

    task = asyncio.create_task(step())
    yield
    task.cancel()


@contextlib.asynccontextmanager
async def connected(port: int, count: int) -> AsyncIterator[list[Client]]:
    clients = [await Client.connect(port) for _ in range(count)]
    yield clients
    for client in clients:
        client.transport.close()


async def cpu_per_chunk_s(engine: Engine, proxy: Proxy) -> float:
    before_s = proxy.cpu_s()
    async with stepping(engine, STEP_S), connected(proxy.port, STREAMS) as clients:
        await asyncio.gather(*(client.stream(STEPS) for client in clients))
    await asyncio.sleep(0.15)  # the collector makes its records after the streams have ended
    return (proxy.cpu_s() - before_s) / sum(client.chunks for client in clients)


async def first_token_times_s(engine: Engine, ports: list[int]) -> list[list[float]]:
    """One request at a time, on a connection that is kept alive."""
    clients = [await Client.connect(port) for port in ports]
    times_s: list[list[float]] = [[] for _ in ports]
    async with stepping(engine, STEP_S):
        for _ in range(FIRST_TOKEN_SAMPLES):
            for client, samples_s in zip(clients, times_s, strict=True):
                await client.stream(1)
                samples_s.append(client.first_token_s)
    for client in clients:
        client.transport.close()
    return times_s


async def peak_memory_bytes(engine: Engine, proxy: Proxy) -> int:
    peak = 0
    async with stepping(engine, OPEN_STEP_S), connected(proxy.port, OPEN_STREAMS) as clients:
        streams = asyncio.gather(*(client.stream(OPEN_STEPS) for client in clients))
        while not streams.done():
            peak = max(peak, proxy.memory_bytes())
            await asyncio.sleep(0.1)
        await streams
    return peak


async def check_that_it_observed(relay: Proxy) -> None:
    """A relay that skipped its work would be fast too."""
    steps = ROUNDS * STREAMS * STEPS + FIRST_TOKEN_SAMPLES + OPEN_STREAMS * OPEN_STEPS
    for _ in range(100):
        page = await asyncio.to_thread(proxies.get, relay.metrics_url or "") or ""
        lines = [line for line in page.splitlines() if line.startswith("specwatch_verify_steps")]
        if sum(float(line.rpartition(" ")[2]) for line in lines) == steps:
            return
        await asyncio.sleep(0.1)
    sys.exit(f"the relay did not count all {steps} verify steps")


async def main(folder: Path) -> None:
    engine = Engine()
    server = await asyncio.get_running_loop().create_server(
        lambda: EngineConnection(engine), "127.0.0.1", 0, backlog=2048
    )
    port = server.sockets[0].getsockname()[1]
    async with (
        proxies.nginx(port, folder) as nginx,
        proxies.stopwatch(port) as stopwatch,
        proxies.relay(port) as relay,
    ):
        arms = [nginx, stopwatch, relay]
        rounds = [[await cpu_per_chunk_s(engine, arm) for arm in arms] for _ in range(ROUNDS)]
        direct_s, *proxied_s = await first_token_times_s(engine, [port, *(a.port for a in arms)])
        memory = [await peak_memory_bytes(engine, arm) for arm in arms]
        await check_that_it_observed(relay)

    ratios = [quantiles([each[n] / each[0] for each in rounds], n=4) for n in range(1, len(arms))]
    print_table(
        ["", *(arm.name for arm in arms)],
        [
            [
                f"CPU per {len(TOKENS)}-byte chunk, {STREAMS} streams of {STEPS} (µs)",
                *(f"{median(arm) * 1e6:.1f}" for arm in zip(*rounds, strict=True)),
            ],
            [
                "  times nginx's (quartiles of the rounds)",
                1,
                *(f"{ratio:.2f} ({low:.2f}–{high:.2f})" for low, ratio, high in ratios),
            ],
            [
                "Added to the median time to first token (ms)",
                *(f"{(median(arm) - median(direct_s)) * 1e3:.2f}" for arm in proxied_s),
            ],
            [
                f"Peak memory with {OPEN_STREAMS:,} open streams (MB)",
                *(f"{peak / 1e6:.0f}" for peak in memory),
            ],
        ],
    )


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
