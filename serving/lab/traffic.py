"""Closed-loop load, made from the held-out prompts."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TypeVar

import msgspec

from specwatch.errors import CannotTell
from specwatch.serving.lab.engine import MODEL
from specwatch.serving.lab.processes import Server
from specwatch.serving.lab.workspace import WORKLOADS, Prompt

_Job = TypeVar("_Job")


@dataclass(frozen=True)
class Mix:
    """The weight of each workload, and of each temperature."""

    workloads: Mapping[str, float]
    temperatures: Mapping[float, float]


EVEN = Mix({"python": 1, "cpp": 1, "prose": 1}, {0.0: 1, 0.7: 1, 1.0: 1})
HOT_PROSE = Mix({"python": 1, "cpp": 1, "prose": 8}, {0.0: 1, 0.7: 3, 1.0: 6})


class Completion(msgspec.Struct, frozen=True, kw_only=True):
    model: str = MODEL
    prompt: str
    temperature: float
    max_tokens: int
    vllm_xargs: dict[str, str] | None


class Traffic:
    """A seeded stream of requests. It repeats a prompt only when its workload has no new one."""

    def __init__(self, prompts: Sequence[Prompt], labelled: bool = True) -> None:
        self._prompts = {
            workload: cycle([p.prompt for p in prompts if p.workload == workload])
            for workload in WORKLOADS
        }
        self._labelled = labelled
        self._random = random.Random(0)

    def requests(self, mix: Mix, count: int) -> Iterator[Completion]:
        rng = self._random
        workloads = rng.choices(list(mix.workloads), list(mix.workloads.values()), k=count)
        temperatures = rng.choices(list(mix.temperatures), list(mix.temperatures.values()), k=count)
        for workload, temperature in zip(workloads, temperatures, strict=True):
            yield Completion(
                prompt=next(self._prompts[workload]),
                temperature=temperature,
                max_tokens=min(max(round(rng.lognormvariate(4.5, 0.6)), 16), 256),
                vllm_xargs={"specwatch_workload": workload} if self._labelled else None,
            )


async def send(engine: Server, requests: Iterable[Completion], clients: int) -> None:
    async def complete(request: Completion) -> None:
        body = msgspec.to_builtins(request)
        async with engine.http.post(f"{engine.url}/v1/completions", json=body) as response:
            answer = await response.text()
        if not response.ok:
            raise CannotTell(f"the engine answered {response.status}: {answer[:300]}")

    await closed_loop(complete, requests, clients)


async def closed_loop(
    work: Callable[[_Job], Awaitable[None]], jobs: Iterable[_Job], clients: int
) -> None:
    """Each client takes its next job as soon as its last one is done."""
    pending = iter(jobs)

    async def client() -> None:
        for job in pending:
            await work(job)

    async with asyncio.TaskGroup() as group:
        for _ in range(clients):
            group.create_task(client())
