"""Does speculation pay on the padded target, and does Specwatch's live estimate say the same?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from specwatch.serving.lab import measuring
from specwatch.serving.lab.engine import NGRAM, Engine, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.measuring import PLAIN, Speedup, alone_with, run_bench
from specwatch.serving.lab.workspace import SKEWED


class BenchResult(Result, frozen=True, kw_only=True):
    speedups: list[Speedup]


async def methods(lab: Lab) -> BenchResult:
    arms = {
        "none": PLAIN,
        "eagle3": replace(PLAIN, speculation=eagle3(lab)),
        "eagle3-skewed": replace(PLAIN, speculation=eagle3(lab), target=SKEWED),
        "ngram": replace(PLAIN, speculation=NGRAM),
    }
    async with alone_with(lab, arms) as engines:
        result = await _measure(lab, engines, measuring.REQUESTS_FOR_P99)
        # Apart from the timed run, since greedy requests would raise the live estimate.
        prompts = measuring.as_one_workload(lab.workspace.read_prompts()[:100])
        await run_bench(lab, "quality", engines, prompts, {8: 8}, quality_prompts=32)
    return result


async def fp8(lab: Lab) -> BenchResult:
    plain = replace(PLAIN, flags=("--quantization", "fp8"))
    arms = {"none-fp8": plain, "eagle3-fp8": replace(plain, speculation=eagle3(lab))}
    async with alone_with(lab, arms) as engines:
        return await _measure(lab, engines, measuring.REQUESTS)


async def depths(lab: Lab) -> BenchResult:
    arms = {f"eagle3-k{k}": replace(PLAIN, speculation=eagle3(lab, k)) for k in (2, 3, 6)}
    async with alone_with(lab, {"none": PLAIN} | arms) as engines:
        return await _measure(lab, engines, {1: 30, 8: 128, 32: 512})


async def _measure(
    lab: Lab, engines: Sequence[Engine], requests_by_clients: Mapping[int, int]
) -> BenchResult:
    prompts = measuring.prompts_to_measure(lab)
    async with measuring.estimating(lab, engines) as sidecars:
        report = await run_bench(lab, "report", engines, prompts, requests_by_clients)
        speedups = measuring.beside_estimates(report, await measuring.read_live(sidecars))
    checks = measuring.check_requests(report) | measuring.check_estimates(speedups)
    return BenchResult(checks=checks, speedups=speedups)
