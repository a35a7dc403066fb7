"""Tune toward 2.5x: sample the drafts, and take the k that Specwatch advises for each load.

The advice comes from a short pilot with k = 3 at temperature 0.7, on other prompts. Each advised k
gets a server of its own, since before vLLM 0.32 one server cannot vary k at full speed. Advice to
keep k can be wrong too, so there k = 3 is also run against k = 6.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from specwatch.catalogue import payoff
from specwatch.catalogue.labels import batch_bucket
from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Results
from specwatch.serving.lab import measuring
from specwatch.serving.lab.engine import Engine, K, Setup, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.measuring import Live, Speedup, as_one_workload, cells_of, run_bench
from specwatch.serving.profiles.command import SAMPLED_DRAFTS

_PILOT_REQUESTS = {1: 32, 8: 96, 32: 256}
_SHORT_REQUESTS = {1: 15, 8: 96, 32: 384}
_DEEPEST = 2 * K
"""The largest k that can be advised. It is a likely one, so its server starts with the others."""
# vLLM 0.26 would give the mixture its older model runner, and the dense target the newer.
_PLAIN = replace(measuring.PLAIN, env={"VLLM_USE_V2_MODEL_RUNNER": "1"})


class Tuned(msgspec.Struct, frozen=True, kw_only=True):
    temperature: float
    clients: int
    advised_k: int
    fixed: Estimate | None
    """The speed-up over no speculation."""
    advised: Estimate | None
    advised_over_fixed: Estimate | None
    """None where the advice was to keep k."""


class TuneResult(Result, frozen=True, kw_only=True):
    cells: list[Tuned]
    speedups: list[Speedup]
    """The pilot's live estimate, beside what the fixed k then achieved."""
    deepest_over_kept: dict[int, Estimate] = {}
    """By clients, where the advice was to keep k."""


async def run(lab: Lab, target: str) -> TuneResult:
    plain = replace(_PLAIN, target=target)

    def sampled(k: int) -> Setup:
        return replace(plain, speculation=eagle3(lab, k, head=target) | SAMPLED_DRAFTS)

    arms = {_arm(0): plain, _arm(K): sampled(K), _arm(_DEEPEST): sampled(_DEEPEST)}
    async with measuring.alone_with(lab, arms) as (none, fixed, deepest):
        live = await _pilot(lab, none, fixed)
        advice = advice_from(live)
        lab.log.info("advised k, by clients: %s", advice)

        kept = [clients for clients in advice if advice[clients] == K]
        control = await _try_deepest(lab, fixed, deepest, kept) if kept else None
        reports = []
        for k in sorted(set(advice.values()), reverse=True):
            loads = [clients for clients in advice if advice[clients] == k]
            if k in (0, K):
                reports += await _measure(lab, [none, fixed], loads)
            elif k == _DEEPEST:
                reports += await _measure(lab, [none, fixed, deepest], loads)
            else:
                await deepest.stop()
                advised = Engine(lab, _arm(k))
                async with advised.running(sampled(k)):
                    reports += await _measure(lab, [none, fixed, advised], loads)
    return judge(reports, advice, live, control)


def advice_from(live: Live) -> dict[int, int]:
    """The k for each number of clients."""
    advice = {}
    for clients in _PILOT_REQUESTS:
        bucket = batch_bucket(clients)
        if (k := live.get((payoff.ADVISED_K.name, bucket))) is None:
            raise CannotTell(f"Specwatch advised no k for the batch bucket {bucket}")
        advice[clients] = round(k)
    return advice


def judge(
    reports: Sequence[Results],
    advice: Mapping[int, int],
    live: Live,
    control: Results | None = None,
) -> TuneResult:
    cells = [cell for report in reports for cell in compare(report, advice)]
    warm = [report for report in reports if report.temperature]
    speedups = [s for report in warm for s in measuring.beside_estimates(report, {_arm(K): live})]
    checks = measuring.check_requests(*reports) | measuring.check_estimates(speedups)
    checks["the advised k is nowhere surely slower than the fixed"] = all(
        cell.advised_over_fixed.high >= 1 for cell in cells if cell.advised_over_fixed
    )
    forgone = {}
    if control:
        forgone = {
            clients: measuring.throughput_ratio(cell, cells_of(control, _arm(K))[clients])
            for clients, cell in cells_of(control, _arm(_DEEPEST)).items()
        }
        checks["where k was kept, twice k is nowhere surely worth a change"] = all(
            ratio.low <= payoff.WORTH_A_CHANGE for ratio in forgone.values()
        )
    cells.sort(key=lambda cell: (-cell.temperature, cell.clients))
    return TuneResult(checks=checks, cells=cells, speedups=speedups, deepest_over_kept=forgone)


def compare(report: Results, advice: Mapping[int, int]) -> list[Tuned]:
    cells = []
    for clients, fixed in cells_of(report, _arm(K)).items():
        k = advice[clients]
        advised = cells_of(report, _arm(k))[clients]
        cells.append(
            Tuned(
                temperature=report.temperature,
                clients=clients,
                advised_k=k,
                fixed=fixed.speedup,
                advised=advised.speedup,
                advised_over_fixed=None if k == K else measuring.throughput_ratio(advised, fixed),
            )
        )
    return cells


async def _pilot(lab: Lab, none: Engine, fixed: Engine) -> Live:
    prompts = as_one_workload(measuring.prompts_to_learn_from(lab))
    async with measuring.estimating(lab, [none, fixed]) as sidecars:
        await run_bench(lab, "pilot", [fixed], prompts, _PILOT_REQUESTS)
        return (await measuring.read_live(sidecars))[fixed.name]


async def _try_deepest(lab: Lab, fixed: Engine, deepest: Engine, loads: Sequence[int]) -> Results:
    prompts = as_one_workload(measuring.prompts_to_measure(lab))
    requests = {clients: _SHORT_REQUESTS[clients] for clients in loads}
    return await run_bench(lab, "control", [fixed, deepest], prompts, requests)


async def _measure(lab: Lab, engines: Sequence[Engine], loads: Sequence[int]) -> list[Results]:
    """At temperatures 0.7 and 0. Acceptance by workload is read once, under the most load."""
    prompts, name = measuring.prompts_to_measure(lab), "-".join(map(str, loads))
    full = {clients: measuring.REQUESTS_FOR_P99[clients] for clients in loads}
    short = {clients: _SHORT_REQUESTS[clients] for clients in loads}
    by_workload = max(_PILOT_REQUESTS) in loads
    return [
        await run_bench(lab, f"report-{name}", engines, prompts, full, by_workload=by_workload),
        await run_bench(
            lab, f"greedy-{name}", engines, as_one_workload(prompts), short, temperature=0
        ),
    ]


def _arm(k: int) -> str:
    return f"k{k}" if k else "none"
