"""Does Specwatch count exactly, sleep through a change of traffic, and page for a new target?"""

from collections.abc import Sequence

import msgspec

from specwatch.catalogue import collector, monitor
from specwatch.finding import Finding, Severity, Verdict
from specwatch.jsonl import read_records
from specwatch.record import Record
from specwatch.serving.lab.engine import Engine, Setup, eagle3
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.sidecar import Sidecar
from specwatch.serving.lab.traffic import EVEN, HOT_PROSE, Mix, Traffic, send

PAGE_WITHIN_REQUESTS = 60
_ENGINE_COUNTERS = [
    f"vllm:spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")
]
_OUR_COUNTERS = [
    metric.name
    for metric in (collector.VERIFY_STEPS, collector.DRAFT_TOKENS, collector.ACCEPTED_TOKENS)
]


class Plan(msgspec.Struct, frozen=True):
    name: str
    mix: Mix
    requests: int
    clients: int


PLANS_BY_TARGET = {
    "v1": [Plan("baseline", EVEN, 3000, clients=128), Plan("shift", HOT_PROSE, 2000, clients=128)],
    "v2-strong": [Plan("skew", EVEN, 500, clients=32)],
}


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


class SkewResult(Result, frozen=True, kw_only=True):
    phases: list[Phase]
    opened: list[Opened]


async def run(lab: Lab, labelled: bool) -> SkewResult:
    engine = Engine(lab, "engine")
    sidecar = Sidecar(lab, engine)
    traffic = Traffic(lab.workspace.read_prompts(), labelled)
    phases: list[Phase] = []
    saved = lab.results / "records.jsonl.xz"
    # Without probes, live traffic alone must find the skew.
    async with sidecar.running(probes_enabled="false"):
        try:
            for target, plans in PLANS_BY_TARGET.items():
                async with engine.running(Setup(target=target, speculation=eagle3(lab))):
                    await sidecar.wait_for_engine()
                    for plan in plans:
                        phases.append(await _play(plan, target, traffic, engine, sidecar, phases))
                        lab.log.info("%s", phases[-1])
        finally:
            await sidecar.save_records(saved)
        findings = await sidecar.findings()
    (lab.results / "findings.json").write_bytes(msgspec.json.encode(findings))
    with saved.open("rb") as file:
        records = [record for record in read_records(file, Record) if isinstance(record, Record)]
    return judge(phases, findings, records)


def judge(
    phases: list[Phase], findings: Sequence[Finding], records: Sequence[Record]
) -> SkewResult:
    in_order = sorted(findings, key=lambda finding: finding.opened_at)
    opened = [_locate(finding, phases, records) for finding in in_order]
    pages = [finding for finding in opened if finding.severity == "page"]
    checks = {
        "steps, drafted and accepted tokens equal vLLM's": all(
            phase.specwatch == phase.vllm and phase.vllm.steps > 0 for phase in phases
        ),
        "every request has one record": len(records) == sum(phase.requests for phase in phases),
        "a change of traffic does not page": all(page.phase == "skew" for page in pages),
        f"the new target opens version_skew within {PAGE_WITHIN_REQUESTS} requests": any(
            (page.verdict, page.phase) == ("version_skew", "skew")
            and page.after_requests <= PAGE_WITHIN_REQUESTS
            for page in pages
        ),
    }
    return SkewResult(checks=checks, phases=phases, opened=opened)


async def _play(
    plan: Plan, target: str, traffic: Traffic, engine: Engine, sidecar: Sidecar, past: list[Phase]
) -> Phase:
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


def _locate(finding: Finding, phases: list[Phase], records: Sequence[Record]) -> Opened:
    seen = sum(record.ts <= finding.opened_at for record in records)
    for phase in phases:
        if seen <= phase.requests or phase is phases[-1]:
            break
        seen -= phase.requests
    return Opened(
        verdict=finding.verdict, severity=finding.severity, phase=phase.name, after_requests=seen
    )
