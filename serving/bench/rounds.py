"""One round: a list of requests sent to one server under one load."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specwatch.engines.sample import EngineSample
from specwatch.engines.windows import increase
from specwatch.serving.bench.machine import MachineLoad, local_port, sampling
from specwatch.serving.bench.plan import Load
from specwatch.serving.bench.server import Answer, Ask, Server

COUNTERS_TRAIL_S = 0.05


@dataclass
class Round:
    answers: list[Answer]
    """In the order of the asks, so that arms can be compared in pairs."""
    seconds: float
    cpu_s: float = 0.0
    counted: list[EngineSample] = field(default_factory=list)
    """What the engine's counters gained, for each rank."""
    machine: MachineLoad = field(default_factory=MachineLoad)


async def run_round(
    server: Server, asks: Sequence[Ask], load: Load, seed: int, on_answer: Callable[[], None]
) -> Round:
    """`seed` fixes the arrival times of an open loop."""
    answers: dict[int, Answer] = {}

    async def send(index: int, due_at: float | None = None) -> None:
        answers[index] = await server.ask(asks[index], due_at)
        on_answer()

    async def client() -> None:
        for index in pending:
            await send(index)

    pending, arrivals = iter(range(len(asks))), random.Random(seed)
    before = await server.counters()
    async with sampling(gpu=local_port(server.url) is not None) as seen:
        began, cpu_began = time.perf_counter(), time.process_time()
        async with asyncio.TaskGroup() as tasks:
            if load.rate:
                due_at = began
                for index in pending:
                    await asyncio.sleep(due_at - time.perf_counter())
                    tasks.create_task(send(index, min(due_at, time.perf_counter())))
                    due_at += arrivals.expovariate(load.rate)
            else:
                for _ in range(load.clients):
                    tasks.create_task(client())
        seconds, cpu_s = time.perf_counter() - began, time.process_time() - cpu_began
    for answer in answers.values():
        answer.read_stream()
    ordered = [answers[index] for index in range(len(asks))]
    return Round(ordered, seconds, cpu_s, await _gained_since(before, server), seen)


async def _gained_since(before: list[EngineSample], server: Server) -> list[EngineSample]:
    if not before:
        return []
    await asyncio.sleep(COUNTERS_TRAIL_S)  # the last step's counts come after its response
    after = await server.counters()
    return list(map(increase, before, after)) if len(after) == len(before) else []
