"""What share of an engine's step does the tap take, and does it cost tokens a second?

An unpadded target is the hard case: its steps are as short as vLLM's Python can make them.
"""

import asyncio
from dataclasses import replace

import msgspec

from specwatch.catalogue import collector
from specwatch.catalogue.labels import batch_bucket
from specwatch.finding import Estimate
from specwatch.serving.lab import measuring
from specwatch.serving.lab.engine import NEWER_RUNNER, Setup, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.processes import LabServer
from specwatch.serving.lab.sidecar import Sidecar
from specwatch.serving.lab.traffic import WARM, RequestStream, send, under_load

MAX_SHARE = 0.006
_REQUESTS = {1: 20, 8: 160, 32: 640, 160: 3200}
"""By the number of clients. With fewer, the bench would have under five rounds."""
_RAMP_S, _CELL_S = 1.5, 8
"""Some kernels count a thread's CPU time in ticks of 10 ms, which a short cell would show."""


class TapShare(msgspec.Struct, frozen=True, kw_only=True):
    clients: int
    steps: int
    steps_at_batch_ratio: float
    """The share of steps whose batch was in the same bucket as `clients`."""
    step_ms: float
    tap_us: float
    share: float


class OverheadResult(Result, frozen=True, kw_only=True):
    shares: list[TapShare]
    with_over_without: dict[int, Estimate | None]
    """Tokens a second of a server with the tap, over those of its twin without, by clients.

    The interval is over rounds, so it leaves out how much two equal servers can differ.
    """


class _Reading(msgspec.Struct):
    steps: float = 0
    steps_at_batch: float = 0
    stepping_s: float = 0
    tap_s: float = 0


async def run(lab: Lab, target: str) -> OverheadResult:
    setup = Setup(
        target=target,
        speculation=eagle3(lab, head=target),
        timed=True,
        max_batch=max(_REQUESTS),
        env=NEWER_RUNNER,
    )
    arms = {"without": replace(setup, tapped=False), "with": setup}
    prompts = lab.workspace.read_prompts()
    traffic, shares = RequestStream(prompts), []
    # Others on the GPU would lengthen the steps, and so flatter the tap.
    async with measuring.alone_with(lab, arms) as engines:
        sidecar, tapped = Sidecar(lab, engines[1]), engines[1].server
        async with sidecar.running(probes_enabled="false"):
            await sidecar.wait_for_engine()
            for engine in engines:  # vLLM compiles some kernels when it first needs them
                await send(engine.server, traffic.requests(WARM, setup.max_batch), setup.max_batch)
            for clients in _REQUESTS:
                async with under_load(tapped, traffic.requests(WARM, 10_000), clients):
                    shares.append(await _measure(sidecar.server, clients))
                lab.log.info("%s", shares[-1])
            mixed = measuring.as_one_workload(prompts)
            report = await measuring.run_bench(lab, "report", engines, mixed, _REQUESTS)
    checks = measuring.check_requests(report)
    checks[f"the tap takes at most {MAX_SHARE:.1%} of a step"] = all(
        0 < each.share <= MAX_SHARE for each in shares
    )
    ratios = {clients: c.speedup for clients, c in measuring.cells_of(report, "with").items()}
    return OverheadResult(checks=checks, shares=shares, with_over_without=ratios)


async def _measure(sidecar: LabServer, clients: int) -> TapShare:
    """Read the counters twice in mid-flow, when the batch is neither filling nor draining."""
    await asyncio.sleep(_RAMP_S)
    first = await _read(sidecar, clients)
    await asyncio.sleep(_CELL_S)
    last = await _read(sidecar, clients)
    steps = last.steps - first.steps
    stepping_s, tap_s = last.stepping_s - first.stepping_s, last.tap_s - first.tap_s
    return TapShare(
        clients=clients,
        steps=round(steps),
        steps_at_batch_ratio=round((last.steps_at_batch - first.steps_at_batch) / steps, 3),
        step_ms=round(1e3 * stepping_s / steps, 3),
        tap_us=round(1e6 * tap_s / steps, 1),
        share=round(tap_s / stepping_s, 5),
    )


async def _read(sidecar: LabServer, batch: int) -> _Reading:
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
