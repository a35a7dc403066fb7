"""Does `vllm bench serve` see the throughput that `specwatch bench` saw?

It sends random tokens, so only an engine without speculation does the same work for both.
"""

import os

import msgspec

from specwatch.serving.bench.results import Cell, Results
from specwatch.serving.lab.engine import MODEL, VLLM_ENVIRONMENT, Engine
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.processes import run_command
from specwatch.serving.lab.workspace import DENSE

_RUNS = 2
_REQUESTS_PER_CLIENT = 8


class PeerCell(msgspec.Struct, frozen=True, kw_only=True):
    """Output tokens a second."""

    clients: int | None
    specwatch_by_round: list[float]
    vllm_by_run: list[float | None]
    """None where it failed."""


class _VllmResult(msgspec.Struct):
    output_throughput: float


async def compare_with_vllm_bench(lab: Lab, engine: Engine, report: Results) -> list[PeerCell]:
    return [
        PeerCell(
            clients=cell.concurrency,
            specwatch_by_round=cell.output_tokens_per_s_by_round,
            vllm_by_run=[await _throughput(lab, engine, report, cell, n) for n in range(_RUNS)],
        )
        for cell in report.cells
        if cell.arm == engine.name
    ]


async def _throughput(
    lab: Lab, engine: Engine, report: Results, cell: Cell, run: int
) -> float | None:
    clients = cell.concurrency or 1
    result = lab.results / f"vllm-bench-{clients}-{run}.json"
    flags = {
        "base-url": engine.server.url,
        "model": lab.workspace.target(DENSE),
        "served-model-name": MODEL,
        "dataset-name": "random",
        "random-input-len": (cell.prompt_tokens or 0) // cell.requests,
        "random-output-len": (cell.output_tokens or 0) // cell.requests,
        "temperature": report.temperature,
        "max-concurrency": clients,
        "num-prompts": _REQUESTS_PER_CLIENT * clients,
        # New prompts each time, or the prefix cache would hold them.
        "seed": _RUNS * clients + run,
        "result-filename": result,
    }
    command = [*lab.vllm, "bench", "serve", "--ignore-eos", "--save-result", "--disable-tqdm"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    if (await run_command(command, os.environ | VLLM_ENVIRONMENT, lab.commands_log)).status:
        lab.log.warning("`vllm bench serve` failed; see %s", lab.commands_log)
        return None
    return round(msgspec.json.decode(result.read_bytes(), type=_VllmResult).output_throughput, 1)
