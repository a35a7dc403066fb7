"""Closed-loop load, made from the held-out prompts."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any, TypeVar

import msgspec

from specwatch.errors import CannotTell
from specwatch.serving.lab.engine import MODEL
from specwatch.serving.lab.processes import LabServer
from specwatch.serving.lab.workspace import HeldOutPrompt, by_workload

_Job = TypeVar("_Job")


@dataclass(frozen=True)
class Mix:
    last_workload: float
    """Its weight, where each other workload's is 1."""
    temperatures: Mapping[float, float]
    """The weight of each."""


EVEN = Mix(1, {0.0: 1, 0.7: 1, 1.0: 1})
SHIFTED = Mix(8, {0.0: 1, 0.7: 3, 1.0: 6})
WARM = Mix(1, {0.7: 1})


class Completion(msgspec.Struct, frozen=True, kw_only=True):
    model: str = MODEL
    messages: list[dict[str, Any]]
    temperature: float
    max_tokens: int
    vllm_xargs: dict[str, str] | None


class RequestStream:
    """A seeded stream of requests. It repeats a prompt only when its workload has no new one."""

    def __init__(self, prompts: Iterable[HeldOutPrompt], labelled: bool = True) -> None:
        self._prompts = {name: cycle(each) for name, each in by_workload(prompts).items()}
        self._labelled = labelled
        self._random = random.Random(0)

    def requests(self, mix: Mix, count: int) -> Iterator[Completion]:
        rng, weights = self._random, [1.0] * (len(self._prompts) - 1) + [mix.last_workload]
        workloads = rng.choices(list(self._prompts), weights, k=count)
        temperatures = rng.choices(list(mix.temperatures), list(mix.temperatures.values()), k=count)
        for workload, temperature in zip(workloads, temperatures, strict=True):
            yield Completion(
                messages=next(self._prompts[workload]).messages,
                temperature=temperature,
                max_tokens=min(max(round(rng.lognormvariate(4.8, 0.6)), 16), 256),
                vllm_xargs={"specwatch_workload": workload} if self._labelled else None,
            )


async def send(engine: LabServer, requests: Iterable[Completion], clients: int) -> None:
    async def complete(request: Completion) -> None:
        body = msgspec.to_builtins(request)
        async with engine.http.post(f"{engine.url}/v1/chat/completions", json=body) as response:
            answer = await response.text()
        if not response.ok:
            raise CannotTell(f"the engine answered {response.status}: {answer[:300]}")

    await closed_loop(complete, requests, clients)


@contextlib.asynccontextmanager
async def under_load(
    engine: LabServer, requests: Iterable[Completion], clients: int
) -> AsyncIterator[None]:
    """The clients hang up when the block ends."""
    async with asyncio.TaskGroup() as group:
        load = group.create_task(send(engine, requests, clients))
        yield
        load.cancel()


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
