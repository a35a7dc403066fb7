"""Does Specwatch count exactly, sleep through a change of traffic, and page for a new target?"""

from collections.abc import Sequence

import msgspec

from specwatch.finding import Finding
from specwatch.record import Record
from specwatch.serving.lab.engine import Engine, Setup, eagle3
from specwatch.serving.lab.fleet import Replica
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.phases import (
    Opened,
    Phase,
    PhasePlan,
    check_counts,
    locate,
    play,
    read_saved,
)
from specwatch.serving.lab.sidecar import Sidecar
from specwatch.serving.lab.traffic import EVEN, SHIFTED, RequestStream
from specwatch.serving.lab.workspace import DENSE, SKEWED

PAGE_WITHIN_REQUESTS = 60
PLANS_BY_TARGET = {
    DENSE: [
        PhasePlan("baseline", EVEN, 3000, clients=128),
        PhasePlan("shift", SHIFTED, 2000, clients=128),
    ],
    SKEWED: [PhasePlan("skew", EVEN, 500, clients=32)],
}


class SkewResult(Result, frozen=True, kw_only=True):
    phases: list[Phase]
    opened: list[Opened]


async def run(lab: Lab, labelled: bool) -> SkewResult:
    engine = Engine(lab, "engine")
    sidecar = Sidecar(lab, engine)
    replica = Replica(engine, sidecar)
    traffic = RequestStream(lab.workspace.read_prompts(), labelled)
    phases: list[Phase] = []
    saved = lab.results / "records.jsonl.xz"
    # Without probes, live traffic alone must find the skew.
    async with sidecar.running(probes_enabled="false"):
        try:
            for target, plans in PLANS_BY_TARGET.items():
                async with engine.running(Setup(target=target, speculation=eagle3(lab))):
                    await sidecar.wait_for_engine()
                    for plan in plans:
                        phases.append(await play(plan, target, traffic, replica, phases))
                        lab.log.info("%s", phases[-1])
        finally:
            await sidecar.save_records(saved)
        findings = await sidecar.findings()
    (lab.results / "findings.json").write_bytes(msgspec.json.encode(findings))
    return judge(phases, findings, read_saved(saved))


def judge(
    phases: list[Phase], findings: Sequence[Finding], records: Sequence[Record]
) -> SkewResult:
    opened = locate(findings, phases, records)
    pages = [finding for finding in opened if finding.severity == "page"]
    checks = check_counts(phases) | {
        "every request has one record": len(records) == sum(phase.requests for phase in phases),
        "a change of traffic does not page": all(page.phase == "skew" for page in pages),
        f"the new target opens version_skew within {PAGE_WITHIN_REQUESTS} requests": any(
            (page.verdict, page.phase) == ("version_skew", "skew")
            and page.after_requests <= PAGE_WITHIN_REQUESTS
            for page in pages
        ),
    }
    return SkewResult(checks=checks, phases=phases, opened=opened)
