"""What share of an engine's step does the tap take?

The small target is the hard case: its steps are as short as vLLM's Python can make them.
"""

import asyncio
import time
from itertools import takewhile

import msgspec

from specwatch.catalogue import collector
from specwatch.catalogue.labels import batch_bucket
from specwatch.serving.lab.engine import Setup, eagle3
from specwatch.serving.lab.fleet import Replica, fleet
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.processes import Server
from specwatch.serving.lab.traffic import EVEN, Traffic, send

MAX_SHARE = 0.02
_CLIENTS = (1, 8, 32)
_RAMP_S, _CELL_S = 1, 4


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    target: str
    clients: int
    steps: int
    steps_at_batch_ratio: float
    """The share of steps whose batch was in the same bucket as `clients`."""
    step_ms: float
    tap_us: float
    share: float


class OverheadResult(Result, frozen=True, kw_only=True):
    cells: list[Cell]


class _Reading(msgspec.Struct):
    steps: float = 0
    steps_at_batch: float = 0
    stepping_s: float = 0
    tap_s: float = 0


async def run(lab: Lab) -> OverheadResult:
    setups = {
        name: Setup(speculation=eagle3(lab), padded=name == "padded", max_batch=max(_CLIENTS))
        for name in ("small", "padded")
    }
    traffic = Traffic(lab.workspace.read_prompts())
    cells = []
    async with fleet(lab, setups, probes_enabled="false") as replicas:
        # Others on the GPU would lengthen the steps, and so flatter the tap.
        await lab.turns.wait_until_alone()
        for replica in replicas.values():
            # vLLM compiles some kernels when it first needs them.
            await send(replica.engine.server, traffic.requests(EVEN, 64), max(_CLIENTS))
            for clients in _CLIENTS:
                cells.append(await _measure(replica, traffic, clients))
                lab.log.info("%s", cells[-1])
    check = f"the tap takes at most {MAX_SHARE:.0%} of a step"
    return OverheadResult(checks={check: all(0 < c.share <= MAX_SHARE for c in cells)}, cells=cells)


async def _measure(replica: Replica, traffic: Traffic, clients: int) -> Cell:
    """Read the counters twice in mid-flow, when the batch is neither filling nor draining."""
    deadline = time.monotonic() + _RAMP_S + _CELL_S
    requests = takewhile(lambda _: time.monotonic() < deadline, traffic.requests(EVEN, 10_000))
    async with asyncio.TaskGroup() as group:
        group.create_task(send(replica.engine.server, requests, clients))
        await asyncio.sleep(_RAMP_S)
        first = await _read(replica.sidecar.server, clients)
        await asyncio.sleep(_CELL_S)
        last = await _read(replica.sidecar.server, clients)
    steps = last.steps - first.steps
    stepping_s, tap_s = last.stepping_s - first.stepping_s, last.tap_s - first.tap_s
    return Cell(
        target=replica.engine.name,
        clients=clients,
        steps=round(steps),
        steps_at_batch_ratio=round((last.steps_at_batch - first.steps_at_batch) / steps, 3),
        step_ms=round(1e3 * stepping_s / steps, 3),
        tap_us=round(1e6 * tap_s / steps, 1),
        share=round(tap_s / stepping_s, 5),
    )


async def _read(sidecar: Server, batch: int) -> _Reading:
    reading = _Reading()
    for sample in await sidecar.samples():
        if sample.name == f"{collector.STEP_DURATION}_count":
            reading.steps += sample.value
            if sample.labels["batch"] == batch_bucket(batch):
                reading.steps_at_batch += sample.value
        elif sample.name == f"{collector.STEP_DURATION}_sum":
            reading.stepping_s += sample.value
        elif sample.name == collector.TAP_BUSY.name:
            reading.tap_s += sample.value
    return reading
