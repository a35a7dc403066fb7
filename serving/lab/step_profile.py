"""Where an engine's step goes under load: to the target, to sampling, or to drafting."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import msgspec

from specwatch.serving.lab.processes import LabServer
from specwatch.serving.lab.traffic import Completion, under_load

FLAGS = ("--worker-extension-cls", "specwatch.serving.lab.step_timer.StepTimer")
ENVIRONMENT = {"VLLM_SERVER_DEV_MODE": "1"}
_RAMP_S, _TIMED_S = 0.4, 1.2


class Call(NamedTuple):
    part: str
    prefills: bool
    cpu_ms: float
    gpu_from_ms: float
    gpu_until_ms: float


class Steps(msgspec.Struct, frozen=True, kw_only=True):
    """The means of an arm's steps that had new prompts, or of those that had none."""

    arm: str
    clients: int
    prefills: bool
    steps: int
    step_ms: float
    gpu_ms: dict[str, float]
    cpu_ms: dict[str, float]


async def profile(
    arm: str, engine: LabServer, requests: Iterable[Completion], clients: int
) -> list[Steps]:
    async with under_load(engine, requests, clients):
        await asyncio.sleep(_RAMP_S)
        await engine.call_worker("begin_timing")
        await asyncio.sleep(_TIMED_S)
        calls = msgspec.json.decode(await engine.call_worker("end_timing"), type=list[Call])
    return summarise(arm, clients, calls)


def summarise(arm: str, clients: int, calls: Sequence[Call]) -> list[Steps]:
    starts = [n for n, call in enumerate(calls) if call.part == "target"]
    # A step ends where the next begins. A call that no sampling follows had nothing to run.
    steps = [
        (calls[first:last], calls[last].gpu_from_ms - calls[first].gpu_from_ms)
        for first, last in pairwise(starts)
        if last > first + 1
    ]
    found = []
    for prefills in (False, True):
        alike = [(parts, ms) for parts, ms in steps if parts[0].prefills == prefills]
        if not alike:
            continue
        gpu_ms, cpu_ms = ({call.part: 0.0 for call in alike[0][0]} for _ in range(2))
        for call in (call for parts, _ in alike for call in parts):
            gpu_ms[call.part] += (call.gpu_until_ms - call.gpu_from_ms) / len(alike)
            cpu_ms[call.part] += call.cpu_ms / len(alike)
        found.append(
            Steps(
                arm=arm,
                clients=clients,
                prefills=prefills,
                gpu_ms=gpu_ms,
                cpu_ms=cpu_ms,
                steps=len(alike),
                step_ms=fmean(ms for _, ms in alike),
            )
        )
    return found
