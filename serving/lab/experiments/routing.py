"""A mixture's routers change while it runs. How far does acceptance fall, and when is the page?

The weights change in memory, so Specwatch sees the same target and draft throughout.
"""

import asyncio

import msgspec

from specwatch.errors import CannotTell
from specwatch.serving.lab.engine import Setup, eagle3
from specwatch.serving.lab.fleet import Replica, fleet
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
from specwatch.serving.lab.processes import LabServer
from specwatch.serving.lab.traffic import EVEN, RequestStream
from specwatch.serving.lab.workspace import MOE

LEVELS = (0, 0.5, 1, 2, 4, 16)
"""The spread of the noise, over that of a router's weights. A small mixture bears much."""
_BASELINE = PhasePlan("baseline", EVEN, 3000, clients=64)
_NOISE = PhasePlan("noise", EVEN, 2000, clients=64)


class Level(msgspec.Struct, frozen=True, kw_only=True):
    level: float
    phases: list[Phase]
    length_before: float
    length_after: float
    identities: int
    opened: list[Opened]

    @property
    def pages(self) -> list[tuple[str, str]]:
        return [(each.verdict, each.phase) for each in self.opened if each.severity == "page"]


class RoutingResult(Result, frozen=True, kw_only=True):
    levels: list[Level]


async def run(lab: Lab) -> RoutingResult:
    setup = Setup(
        target=MOE,
        speculation=eagle3(lab, head=MOE),
        max_batch=_BASELINE.clients,
        flags=("--worker-extension-cls", "specwatch.serving.lab.router_noise.RouterNoise"),
        env={"VLLM_SERVER_DEV_MODE": "1"},
    )
    setups = {f"noise-{level}": setup for level in LEVELS}
    # Without probes, live traffic alone must find it.
    async with fleet(lab, setups, probes_enabled="false") as replicas, asyncio.TaskGroup() as group:
        trials = [
            group.create_task(_trial(lab, replica, level))
            for level, replica in zip(LEVELS, replicas.values(), strict=True)
        ]
    return judge([trial.result() for trial in trials])


def judge(levels: list[Level]) -> RoutingResult:
    quiet, *_, loudest = levels
    checks = check_counts([phase for level in levels for phase in level.phases]) | {
        "target and draft kept their versions": all(level.identities == 1 for level in levels),
        "nothing pages without noise": not quiet.pages
        and all(phase == _NOISE.name for level in levels for _, phase in level.pages),
        "the most noise pages as acceptance_drop": ("acceptance_drop", _NOISE.name)
        in loudest.pages,
    }
    return RoutingResult(checks=checks, levels=levels)


async def _trial(lab: Lab, replica: Replica, level: float) -> Level:
    traffic = RequestStream(lab.workspace.read_prompts())
    phases = [await play(_BASELINE, MOE, traffic, replica, [])]
    await _perturb(replica.engine.server, level)
    phases.append(await play(_NOISE, MOE, traffic, replica, phases))

    saved = lab.results / f"records-{replica.engine.name}.jsonl.xz"
    await replica.sidecar.save_records(saved)
    records = read_saved(saved)
    before, after = (round(1 + p.vllm.accepted / p.vllm.steps, 3) for p in phases)
    result = Level(
        level=level,
        phases=phases,
        length_before=before,
        length_after=after,
        identities=len({(record.target, record.draft) for record in records}),
        opened=locate(await replica.sidecar.findings(), phases, records),
    )
    lab.log.info("noise %s: length %s to %s, %s", level, before, after, result.opened)
    return result


async def _perturb(engine: LabServer, level: float) -> None:
    if await engine.call_worker("perturb_routers", str(level)) == "0":
        raise CannotTell("found no router among vLLM's weights")
    await engine.post("/reset_prefix_cache", None)
