"""P-EAGLE against serial EAGLE-3: what does each accept, and up to which batch does each lead?"""

from dataclasses import replace

import msgspec

from specwatch.errors import CannotTell
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Cell, Results
from specwatch.serving.lab import measuring
from specwatch.serving.lab.engine import eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.workspace import PARALLEL

_KS = (3, 7)
_REQUESTS = {1: 20, 4: 48, 8: 96, 16: 192, 32: 384, 64: 768}
# vLLM runs P-EAGLE on its older model runner only, so the serial head runs there too.
_SETUP = replace(measuring.PLAIN, max_batch=max(_REQUESTS), env={"VLLM_USE_V2_MODEL_RUNNER": "0"})


class Drafter(msgspec.Struct, frozen=True, kw_only=True):
    output_tokens_per_s: float | None
    acceptance_length: float
    per_position: list[float]
    step_ms: float
    """The mean time per token, times the tokens of a step."""


class Match(msgspec.Struct, frozen=True, kw_only=True):
    clients: int
    serial: Drafter
    parallel: Drafter
    parallel_over_serial: Estimate


class Contest(msgspec.Struct, frozen=True, kw_only=True):
    k: int
    matches: list[Match]
    first_leader: str | None
    """At the fewest clients at which one leads beyond the noise."""
    lead_changes_at: int | None
    """The fewest clients at which the other then leads beyond the noise."""


class ParallelResult(Result, frozen=True, kw_only=True):
    contests: list[Contest]


async def run(lab: Lab) -> ParallelResult:
    arms = {}
    for k in _KS:
        parallel = eagle3(lab, k, head=PARALLEL) | {"parallel_drafting": True}
        arms[f"serial-k{k}"] = replace(_SETUP, speculation=eagle3(lab, k))
        arms[f"parallel-k{k}"] = replace(_SETUP, speculation=parallel)
    prompts = measuring.as_one_workload(measuring.prompts_to_measure(lab))
    async with measuring.alone_with(lab, arms) as engines:
        report = await measuring.run_bench(lab, "report", engines, prompts, _REQUESTS)
    contests = [judge(report, k) for k in _KS]
    checks = measuring.check_requests(report)
    checks["P-EAGLE's masks are accepted at every position"] = all(
        len(match.parallel.per_position) == contest.k and all(match.parallel.per_position)
        for contest in contests
        for match in contest.matches
    )
    return ParallelResult(checks=checks, contests=contests)


def judge(report: Results, k: int) -> Contest:
    serial = measuring.cells_of(report, f"serial-k{k}")
    matches = [
        Match(
            clients=clients,
            serial=_drafter(serial[clients]),
            parallel=_drafter(cell),
            parallel_over_serial=measuring.throughput_ratio(cell, serial[clients]),
        )
        for clients, cell in sorted(measuring.cells_of(report, f"parallel-k{k}").items())
    ]
    leaders = {m.clients: name for m in matches if (name := _leader(m.parallel_over_serial))}
    first = next(iter(leaders.values()), None)
    changes_at = next((clients for clients, name in leaders.items() if name != first), None)
    return Contest(k=k, matches=matches, first_leader=first, lead_changes_at=changes_at)


def _leader(ratio: Estimate) -> str | None:
    return "parallel" if ratio.low > 1 else "serial" if ratio.high < 1 else None


def _drafter(cell: Cell) -> Drafter:
    if not (cell.acceptance and cell.acceptance.acceptance_length and cell.tpot_mean_s):
        raise CannotTell(f"{cell.arm} verified no draft at {cell.load}")
    return Drafter(
        output_tokens_per_s=cell.output_tokens_per_s,
        acceptance_length=cell.acceptance.acceptance_length,
        per_position=cell.acceptance.per_position,
        step_ms=1e3 * cell.tpot_mean_s * cell.acceptance.acceptance_length,
    )
