"""The gate between two URLs: probe both until the evidence settles it, or runs out."""

import asyncio
import time

import aiohttp

from specwatch.cli.gate.pairs import PairedProber
from specwatch.cli.gate.replicas import ProbedReplica, reach
from specwatch.collector.probes.api import ReplicaOverview
from specwatch.collector.probes.prompts import VARIATIONS, ProbePrompt
from specwatch.drift.gate.decision import decide
from specwatch.drift.gate.evidence import GateEvidence, Pair
from specwatch.drift.gate.figures import GateDecision, Limits
from specwatch.drift.stats.probe_pairs import MIN_PAIRS
from specwatch.errors import CannotTell
from specwatch.record import Record
from specwatch.settings.model import Settings


async def gate_urls(
    urls: tuple[str, str],
    prompts: list[ProbePrompt],
    settings: Settings,
    limits: Limits,
    within_s: float,
) -> GateDecision:
    async with aiohttp.ClientSession() as session:

        async def meet(url: str) -> tuple[ProbedReplica, ReplicaOverview] | str:
            try:
                replica = await reach(session, url, prompts, settings)
                return replica, await replica.overview()
            except CannotTell as error:
                return str(error)

        stable, canary = [await meet(url) for url in urls]
        if isinstance(stable, str) or isinstance(canary, str):
            problems = (side if isinstance(side, str) else None for side in (stable, canary))
            return decide(GateEvidence(), limits, *problems)
        return await _probe(stable, canary, limits, time.monotonic() + within_s)


async def _probe(
    stable: tuple[ProbedReplica, ReplicaOverview],
    canary: tuple[ProbedReplica, ReplicaOverview],
    limits: Limits,
    deadline: float,
) -> GateDecision:
    replicas, overviews = (stable[0], canary[0]), [stable[1], canary[1]]
    shared = [name for name in overviews[0].prompts if name in overviews[1].prompts]
    if len(shared) < MIN_PAIRS:
        problem = "it has other prompts than the stable; give both the same `probes.prompts`"
        return decide(_evidence([], overviews), limits, None, problem)
    prober, timed = PairedProber(*replicas), True
    for variation in range(VARIATIONS):
        await prober.send(shared, variation, deadline, timed)
        overviews = await asyncio.gather(*map(_renewed, replicas, overviews))
        decision = decide(_evidence(prober.pairs, overviews), limits, *prober.problems)
        if not decision.wants_probes or any(prober.problems) or time.monotonic() > deadline:
            break
        clocks = decision.checks["time_per_token"], decision.checks["time_to_first_token"]
        timed = any(check.wants_probes for check in clocks)
    return decision


def _evidence(
    pairs: list[tuple[str, Record, Record]], overviews: list[ReplicaOverview]
) -> GateEvidence:
    return GateEvidence([Pair(*pair) for pair in pairs], overviews[0].traffic, overviews[1].traffic)


async def _renewed(replica: ProbedReplica, earlier: ReplicaOverview) -> ReplicaOverview:
    try:
        return await replica.overview()
    except CannotTell:
        return earlier
