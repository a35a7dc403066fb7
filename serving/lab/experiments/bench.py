"""Does speculation pay on the padded target, and does Specwatch's live estimate say the same?"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from specwatch.catalogue import payoff
from specwatch.catalogue.labels import batch_bucket
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Results
from specwatch.serving.lab.engine import MODEL, NGRAM, Engine, Setup, eagle3
from specwatch.serving.lab.experiments.peer_bench import PeerCell, compare_with_vllm_bench
from specwatch.serving.lab.fleet import together
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.sidecar import Sidecar, specwatch
from specwatch.serving.lab.workspace import Prompt

MAX_ESTIMATE_ERROR = 0.15
_PLAIN = Setup(speculation=None, padded=True, max_batch=32)
_REQUESTS = {1: 40, 8: 160, 32: 640}
_CURVE_REQUESTS = {1: 8, 8: 32, 32: 128}
_ESTIMATE_REFRESH_S = 7
_NOTE = (
    "The target has 90M trained parameters and is padded with zeros to 6B: "
    "the same function, with a large model's memory traffic."
)


class Speedup(msgspec.Struct, frozen=True, kw_only=True):
    arm: str
    clients: int
    measured: Estimate
    estimated: float | None
    error: float | None
    """Estimated over measured, less 1."""
    advised_k: float | None


class BenchResult(Result, frozen=True, kw_only=True):
    speedups: list[Speedup]
    peer: list[PeerCell] = []


async def methods(lab: Lab) -> BenchResult:
    arms = {
        "none": _PLAIN,
        "eagle3": replace(_PLAIN, speculation=eagle3(lab)),
        "eagle3-skewed": replace(_PLAIN, speculation=eagle3(lab), target="v2-strong"),
        "ngram": replace(_PLAIN, speculation=NGRAM),
    }
    async with _serving(lab, arms) as engines:
        # A p99 needs 100 requests.
        _, result = await _measure(lab, engines, _REQUESTS | {1: 100})
        await _compare_outputs(lab, engines)
    return result


async def fp8(lab: Lab) -> BenchResult:
    plain = replace(_PLAIN, flags=("--quantization", "fp8"))
    arms = {"none-fp8": plain, "eagle3-fp8": replace(plain, speculation=eagle3(lab))}
    async with _serving(lab, arms) as engines:
        report, result = await _measure(lab, engines, _REQUESTS)
        peer = await compare_with_vllm_bench(lab, engines[0], report)
    return msgspec.structs.replace(result, peer=peer)


async def depths(lab: Lab) -> BenchResult:
    arms = {f"eagle3-k{k}": replace(_PLAIN, speculation=eagle3(lab, k)) for k in (2, 3, 6)}
    async with _serving(lab, {"none": _PLAIN} | arms) as engines:
        _, result = await _measure(lab, engines, {1: 30, 8: 128, 32: 512})
    return result


@contextlib.asynccontextmanager
async def _serving(lab: Lab, arms: Mapping[str, Setup]) -> AsyncIterator[list[Engine]]:
    engines = [Engine(lab, name) for name in arms]
    async with together(engine.running(arms[engine.name]) for engine in engines):
        await lab.turns.wait_until_alone()
        yield engines


async def _measure(
    lab: Lab, engines: Sequence[Engine], requests_by_clients: Mapping[int, int]
) -> tuple[Results, BenchResult]:
    """The first engine does not speculate. Its step times come from other prompts, beforehand."""
    prompts = lab.workspace.read_prompts()
    curve = await _bench(lab, "curve", engines[:1], prompts[::2], _CURVE_REQUESTS)
    settings = {"probes_enabled": "false", "payoff": json.dumps({MODEL: {"curve": str(curve)}})}
    sidecars = {engine.name: Sidecar(lab, engine) for engine in engines[1:]}
    async with together(sidecar.running(**settings) for sidecar in sidecars.values()):
        for sidecar in sidecars.values():
            await sidecar.wait_for_engine()
        measured = await _bench(lab, "report", engines, prompts[1::2], requests_by_clients)
        report = msgspec.json.decode(measured.read_bytes(), type=Results)
        await asyncio.sleep(_ESTIMATE_REFRESH_S)
        speedups = []
        for arm, sidecar in sidecars.items():
            speedups += await _beside_estimates(report, arm, sidecar)
            await sidecar.save_records(lab.results / f"records-{arm}.jsonl.xz")
    checks = {
        "no request failed": not any(cell.failures for cell in report.cells),
        f"the live estimate of speed-up is within {MAX_ESTIMATE_ERROR:.0%}": all(
            cell.error is not None and abs(cell.error) <= MAX_ESTIMATE_ERROR for cell in speedups
        ),
    }
    return report, BenchResult(checks=checks, speedups=speedups)


async def _beside_estimates(report: Results, arm: str, sidecar: Sidecar) -> list[Speedup]:
    live = {(s.name, s.labels.get("batch")): s.value for s in await sidecar.server.samples()}
    speedups = []
    for cell in report.cells:
        if cell.arm == arm and cell.concurrency and cell.speedup:
            batch = batch_bucket(cell.concurrency)
            estimated = live.get((payoff.SPEEDUP.name, batch))
            speedups.append(
                Speedup(
                    arm=arm,
                    clients=cell.concurrency,
                    measured=cell.speedup,
                    estimated=estimated,
                    error=estimated and estimated / cell.speedup.value - 1,
                    advised_k=live.get((payoff.ADVISED_K.name, batch)),
                )
            )
    return speedups


async def _compare_outputs(lab: Lab, engines: Sequence[Engine]) -> None:
    """Apart from the timed run, since greedy requests would raise the live estimate."""
    prompts = [Prompt(prompt.prompt, "mixed") for prompt in lab.workspace.read_prompts()[:100]]
    await _bench(lab, "quality", engines, prompts, {8: 8}, quality_prompts=32)


async def _bench(
    lab: Lab,
    name: str,
    engines: Sequence[Engine],
    prompts: Sequence[Prompt],
    requests_by_clients: Mapping[int, int],
    quality_prompts: int = 0,
) -> Path:
    """Run `specwatch bench` into the folder `name`, and return its results.json."""
    file, out = lab.scratch / f"{name}.jsonl", lab.results / name
    file.write_bytes(msgspec.json.Encoder().encode_lines(prompts))
    output = await specwatch(
        lab,
        *("bench", *(f"--arm={engine.name}={engine.server.url}" for engine in engines)),
        *(f"--prompts={file}", f"--out={out}", f"--note={_NOTE}"),
        *("--temperature=0.7", "--max-tokens=128", "--ignore-eos"),
        f"--concurrency={','.join(map(str, requests_by_clients))}",
        f"--requests={','.join(map(str, requests_by_clients.values()))}",
        f"--quality-prompts={quality_prompts}",
    )
    if output.status not in (0, 1):
        raise CannotTell(f"`specwatch bench` exited with {output.status}; see {lab.commands_log}")
    lab.log.info("wrote %s", out)
    return out / "results.json"
