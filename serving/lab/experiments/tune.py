"""Does the k for each batch size that Specwatch advises beat a fixed k, and reach 2.5x?

The advice comes from a short run of the fixed k at temperature 0.7, on other prompts.
"""

from dataclasses import replace

import msgspec

from specwatch.catalogue import payoff
from specwatch.catalogue.labels import batch_bucket
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Results
from specwatch.serving.lab import measuring
from specwatch.serving.lab.engine import Engine, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.measuring import Live, Speedup, cells_of, run_bench

_PILOT_REQUESTS = {1: 24, 8: 64, 32: 192}
_GREEDY_REQUESTS = {1: 15, 8: 96, 32: 384}

Range = tuple[int, int, int]
"""The first batch size, the last, and k."""


class Tuned(msgspec.Struct, frozen=True, kw_only=True):
    temperature: float
    clients: int
    fixed: Estimate | None
    """The speed-up over no speculation."""
    advised: Estimate | None
    advised_over_fixed: Estimate


class TuneResult(Result, frozen=True, kw_only=True):
    advice: list[Range]
    cells: list[Tuned]
    speedups: list[Speedup]


async def run(lab: Lab, target: str) -> TuneResult:
    plain = replace(measuring.PLAIN, target=target)
    arms = {"none": plain, "fixed": replace(plain, speculation=eagle3(lab, head=target))}
    prompts = measuring.prompts_to_measure(lab)
    async with (
        measuring.alone_with(lab, arms) as engines,
        measuring.estimating(lab, engines) as sidecars,
    ):
        others = measuring.as_one_workload(measuring.prompts_to_learn_from(lab))
        await run_bench(lab, "pilot", engines[1:], others, _PILOT_REQUESTS)
        advice = ranges_from((await measuring.read_live(sidecars))["fixed"], plain.max_batch)
        lab.log.info("advised: %s", advice)

        speculation = eagle3(lab, max(1, *(k for _, _, k in advice)), head=target)
        speculation["num_speculative_tokens_per_batch_size"] = advice
        engines.append(Engine(lab, "advised"))
        async with engines[-1].running(replace(plain, speculation=speculation)):
            report = await run_bench(lab, "report", engines, prompts, measuring.REQUESTS_FOR_P99)
            speedups = measuring.beside_estimates(report, await measuring.read_live(sidecars))
            prompts = measuring.as_one_workload(prompts)
            greedy = await run_bench(
                lab, "greedy", engines, prompts, _GREEDY_REQUESTS, temperature=0
            )
    cells = compare(report) + compare(greedy)
    checks = measuring.check_requests(report, greedy) | measuring.check_estimates(speedups)
    checks["the advised k is nowhere surely slower than the fixed"] = all(
        cell.advised_over_fixed.high >= 1 for cell in cells
    )
    return TuneResult(checks=checks, advice=advice, cells=cells, speedups=speedups)


def ranges_from(live: Live, max_batch: int) -> list[Range]:
    """The advice for a batch bucket holds until the next bucket that was tried."""
    ks: dict[int, int] = {}
    for clients in _PILOT_REQUESTS:
        bucket = batch_bucket(clients)
        if (k := live.get((payoff.ADVISED_K.name, bucket))) is None:
            raise CannotTell(f"Specwatch advised no k for the batch bucket {bucket}")
        ks[int(bucket.partition("-")[0])] = round(k)
    lasts = [first - 1 for first in list(ks)[1:]] + [max_batch]
    return [(first, last, k) for (first, k), last in zip(ks.items(), lasts, strict=True)]


def compare(report: Results) -> list[Tuned]:
    fixed, advised = cells_of(report, "fixed"), cells_of(report, "advised")
    return [
        Tuned(
            temperature=report.temperature,
            clients=clients,
            fixed=fixed[clients].speedup,
            advised=cell.speedup,
            advised_over_fixed=measuring.throughput_ratio(cell, fixed[clients]),
        )
        for clients, cell in advised.items()
    ]
