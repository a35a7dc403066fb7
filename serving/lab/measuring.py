"""`specwatch bench` on the lab's servers, and Specwatch's live estimates beside its results."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from specwatch.catalogue import payoff
from specwatch.catalogue.labels import batch_bucket
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Cell, Results
from specwatch.serving.lab.engine import MODEL, Engine, Setup
from specwatch.serving.lab.fleet import together
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.sidecar import Sidecar, specwatch
from specwatch.serving.lab.workspace import HeldOutPrompt, write_prompts

GOAL = 2.5
GPU_HOUR_DOLLARS = 3
"""A round figure. Costs are in proportion to it."""
MAX_ESTIMATE_ERROR = 0.15
PLAIN = Setup(speculation=None, padded=True, timed=True, max_batch=32)
REQUESTS = {1: 40, 8: 160, 32: 640}
"""By the number of clients."""
REQUESTS_FOR_P99 = REQUESTS | {1: 100}
_CURVE_REQUESTS = {1: 8, 8: 32, 32: 128}
_ESTIMATE_REFRESH_S = 7
_PADDED_NOTE = (
    "The target is a small published model, padded with zeros to 8B parameters: "
    "the same function, with a large model's memory traffic."
)

Live = dict[tuple[str, str | None], float]
"""A sidecar's metrics, by name and batch bucket."""


class Speedup(msgspec.Struct, frozen=True, kw_only=True):
    arm: str
    clients: int
    measured: Estimate
    estimated: float | None
    error: float | None
    """Estimated over measured, less 1."""
    advised_k: float | None


@contextlib.asynccontextmanager
async def alone_with(lab: Lab, arms: Mapping[str, Setup]) -> AsyncIterator[list[Engine]]:
    engines = [Engine(lab, name) for name in arms]
    async with together(engine.running(arms[engine.name]) for engine in engines):
        await lab.turns.wait_until_alone()
        yield engines


def prompts_to_learn_from(lab: Lab) -> list[HeldOutPrompt]:
    return lab.workspace.read_prompts()[::2]


def prompts_to_measure(lab: Lab) -> list[HeldOutPrompt]:
    """No estimate or advice has seen these."""
    return lab.workspace.read_prompts()[1::2]


@contextlib.asynccontextmanager
async def estimating(lab: Lab, engines: Sequence[Engine]) -> AsyncIterator[dict[str, Sidecar]]:
    """The first engine does not speculate. Each other gets a sidecar that knows its step times."""
    prompts = as_one_workload(prompts_to_learn_from(lab))
    await run_bench(lab, "curve", engines[:1], prompts, _CURVE_REQUESTS)
    curve = {"curve": str(_results_file(lab, "curve"))}
    settings = {"probes_enabled": "false", "payoff": json.dumps({MODEL: curve})}
    sidecars = {engine.name: Sidecar(lab, engine) for engine in engines[1:]}
    async with together(sidecar.running(**settings) for sidecar in sidecars.values()):
        for sidecar in sidecars.values():
            await sidecar.wait_for_engine()
        yield sidecars
        for arm, sidecar in sidecars.items():
            await sidecar.save_records(lab.results / f"records-{arm}.jsonl.xz")


async def read_live(sidecars: Mapping[str, Sidecar]) -> dict[str, Live]:
    await asyncio.sleep(_ESTIMATE_REFRESH_S)
    return {
        arm: {(s.name, s.labels.get("batch")): s.value for s in await sidecar.server.samples()}
        for arm, sidecar in sidecars.items()
    }


def beside_estimates(report: Results, live: Mapping[str, Live]) -> list[Speedup]:
    speedups = []
    for cell in report.cells:
        if cell.arm in live and cell.concurrency and cell.speedup:
            batch = batch_bucket(cell.concurrency)
            estimated = live[cell.arm].get((payoff.SPEEDUP.name, batch))
            speedups.append(
                Speedup(
                    arm=cell.arm,
                    clients=cell.concurrency,
                    measured=cell.speedup,
                    estimated=estimated,
                    error=estimated and estimated / cell.speedup.value - 1,
                    advised_k=live[cell.arm].get((payoff.ADVISED_K.name, batch)),
                )
            )
    return speedups


def check_requests(*reports: Results) -> dict[str, bool]:
    return {"no request failed": not any(c.failures for report in reports for c in report.cells)}


def check_estimates(speedups: Sequence[Speedup]) -> dict[str, bool]:
    held = all(s.error is not None and abs(s.error) <= MAX_ESTIMATE_ERROR for s in speedups)
    return {f"the live estimate of speed-up is within {MAX_ESTIMATE_ERROR:.0%}": held}


def cells_of(report: Results, arm: str) -> dict[int, Cell]:
    return {cell.concurrency: cell for cell in report.cells if cell.arm == arm and cell.concurrency}


def throughput_ratio(cell: Cell, over: Cell) -> Estimate:
    """With Student's 95% interval over the rounds, in which both had the same prompts."""
    # Imported late, since training must not need SciPy.
    from specwatch.serving.bench.statistics import MIN_ROUNDS, student_factor

    if not (cell.output_tokens_per_s and over.output_tokens_per_s):
        raise CannotTell(f"{cell.arm} or {over.arm} answered no request at {cell.load}")
    if cell.rounds < MIN_ROUNDS:
        raise CannotTell(f"{cell.arm} had too few rounds for an interval at {cell.load}")
    by_round = np.divide(cell.output_tokens_per_s_by_round, over.output_tokens_per_s_by_round)
    value, factor = cell.output_tokens_per_s / over.output_tokens_per_s, student_factor(by_round)
    return Estimate(value, value / factor, value * factor)


async def run_bench(
    lab: Lab,
    name: str,
    engines: Sequence[Engine],
    prompts: Sequence[HeldOutPrompt],
    requests_by_clients: Mapping[int, int],
    *,
    max_tokens: int = 128,
    quality_prompts: int = 0,
) -> Results:
    """Its report goes into the folder `name`."""
    file, results = lab.scratch / f"{name}.jsonl", _results_file(lab, name)
    write_prompts(file, prompts)
    note = [f"--note={_PADDED_NOTE}"] if any(engine.padded for engine in engines) else []
    output = await specwatch(
        lab,
        *("bench", *(f"--arm={engine.name}={engine.server.url}" for engine in engines)),
        *(f"--prompts={file}", f"--out={results.parent}", *note),
        *("--temperature=0.7", f"--max-tokens={max_tokens}", f"--goal={GOAL}"),
        f"--gpu-hour-price={GPU_HOUR_DOLLARS}",
        f"--concurrency={','.join(map(str, requests_by_clients))}",
        f"--requests={','.join(map(str, requests_by_clients.values()))}",
        f"--quality-prompts={quality_prompts}",
    )
    if output.status not in (0, 1):
        raise CannotTell(f"`specwatch bench` exited with {output.status}; see {lab.commands_log}")
    lab.log.info("wrote %s", results.parent)
    return msgspec.json.decode(results.read_bytes(), type=Results)


def as_one_workload(prompts: Sequence[HeldOutPrompt]) -> list[HeldOutPrompt]:
    """It spares the bench from running each workload once more, to read its acceptance."""
    return [HeldOutPrompt(prompt.messages, "mixed") for prompt in prompts]


def _results_file(lab: Lab, name: str) -> Path:
    return lab.results / name / "results.json"
