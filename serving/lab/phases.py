"""Stretches of traffic past a sidecar: what each counted, and which findings opened in it."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from specwatch.catalogue import collector, monitor
from specwatch.finding import Finding
from specwatch.jsonl import read_records
from specwatch.record import Record
from specwatch.serving.lab.fleet import Replica
from specwatch.serving.lab.traffic import Mix, RequestStream, send
from specwatch.verdicts import Severity, Verdict

_ENGINE_COUNTERS = [
    f"vllm:spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")
]
_OUR_COUNTERS = [
    metric.name
    for metric in (collector.VERIFY_STEPS, collector.DRAFT_TOKENS, collector.ACCEPTED_TOKENS)
]


class PhasePlan(msgspec.Struct, frozen=True):
    name: str
    mix: Mix
    requests: int
    clients: int


class Counts(msgspec.Struct, frozen=True):
    steps: int
    drafted: int
    accepted: int


class Phase(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    target: str
    requests: int
    vllm: Counts
    specwatch: Counts
    unscored_ratio: float | None


class Opened(msgspec.Struct, frozen=True, kw_only=True):
    """A finding, and where in the traffic it opened."""

    verdict: Verdict
    severity: Severity
    phase: str
    after_requests: int
    """Finished requests of that phase."""


async def play(
    plan: PhasePlan, target: str, traffic: RequestStream, replica: Replica, past: Sequence[Phase]
) -> Phase:
    engine, sidecar = replica
    theirs, ours = await engine.server.totals(), await sidecar.server.totals()
    await send(engine.server, traffic.requests(plan.mix, plan.requests), plan.clients)
    await sidecar.catch_up(plan.requests + sum(phase.requests for phase in past))
    theirs_now, ours_now = await engine.server.totals(), await sidecar.server.totals()
    return Phase(
        name=plan.name,
        target=target,
        requests=plan.requests,
        vllm=Counts(*(round(theirs_now[name] - theirs[name]) for name in _ENGINE_COUNTERS)),
        specwatch=Counts(*(round(ours_now[name] - ours[name]) for name in _OUR_COUNTERS)),
        unscored_ratio=ours_now.get(monitor.UNSCORED.name),
    )


def read_saved(path: Path) -> list[Record]:
    return [record for record in read_records(path, Record) if isinstance(record, Record)]


def locate(
    findings: Sequence[Finding], phases: Sequence[Phase], records: Sequence[Record]
) -> list[Opened]:
    in_order = sorted(findings, key=lambda finding: finding.opened_at)
    return [_locate(finding, phases, records) for finding in in_order]


def check_counts(phases: Sequence[Phase]) -> dict[str, bool]:
    held = all(phase.specwatch == phase.vllm and phase.vllm.steps > 0 for phase in phases)
    return {"steps, drafted and accepted tokens equal vLLM's": held}


def _locate(finding: Finding, phases: Sequence[Phase], records: Sequence[Record]) -> Opened:
    seen = sum(record.ts <= finding.opened_at for record in records)
    for phase in phases:
        if seen <= phase.requests or phase is phases[-1]:
            break
        seen -= phase.requests
    return Opened(
        verdict=finding.verdict, severity=finding.severity, phase=phase.name, after_requests=seen
    )
