"""On the user's models and prompts: does the gate stop broken canaries, and pass a healthy one?

Each canary joins a stable replica under one monitor, is judged, and is withdrawn. That happens
twice: on probes alone, and then with traffic. Settings are the defaults, and nothing is labelled.
"""

import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import msgspec

from specwatch.errors import BadInput
from specwatch.serving.lab.canaries import (
    DRAFTLESS,
    HEALTHY,
    LOOPING,
    STABLE,
    STALE,
    Evidence,
    GateRun,
    RolloutResult,
    Visit,
    judge,
    summarise,
)
from specwatch.serving.lab.conversations import (
    USUAL,
    Conversation,
    converse,
    count_prompts,
    read_deck,
)
from specwatch.serving.lab.engine import Engine, Setup, own_setup
from specwatch.serving.lab.experiments import traffic
from specwatch.serving.lab.fleet import Replica, together
from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.monitor import LabMonitor
from specwatch.serving.lab.phases import read_saved
from specwatch.serving.lab.processes import eventually
from specwatch.serving.lab.sidecar import specwatch

REQUESTS = {STABLE: 2400, HEALTHY: 600, LOOPING: 600, STALE: 600, DRAFTLESS: 100}
_PAGES = {LOOPING: "degenerate_output", DRAFTLESS: "speculation_off"}
_PAGE_PATIENCE_S = 10
_GATE_S = 120
"""A gate that cannot tell takes more probes, and must not use up the time of the later canaries."""
_FINISHED = "vllm:request_success_total"
_CACHE_BYTES = 6 * 2**30
_UNFINISHED = "unfinished.json"


class RolloutModels(traffic.Models, frozen=True, kw_only=True):
    looping_target: str


def plan(prompts: Path) -> dict[str, list[Conversation]]:
    """Each replica gets other prompts of the same mix, as it would behind a balancer."""
    deck = read_deck(prompts)
    dealt = {name: deck.draw(USUAL, count) for name, count in REQUESTS.items()}
    if lack := sum(max(0, count - count_prompts(dealt[name])) for name, count in REQUESTS.items()):
        raise BadInput(f"{prompts} needs {lack:,} more different prompts of the kind {USUAL}")
    return dealt


async def run(
    lab: Lab, models: RolloutModels, dealt: Mapping[str, list[Conversation]]
) -> RolloutResult:
    setups = {name: setup for name, setup in _setups(models).items() if name in dealt}
    engines = {name: Engine(lab, name) for name in setups}
    rollout = _Rollout(lab, engines)
    (lab.results / _UNFINISHED).unlink(missing_ok=True)
    async with together(engines[name].running(setups[name]) for name in setups):
        await rollout.on_probes_alone()
        await rollout.with_traffic(dealt)
    (lab.results / _UNFINISHED).unlink()
    return judge(rollout.gates, rollout.visits)


def _setups(models: RolloutModels) -> dict[str, Setup]:
    pairs = {
        STABLE: (models.target, models.head),
        HEALTHY: (models.target, models.head),
        LOOPING: (models.looping_target, models.head),
        STALE: (models.target, models.stale_head),
        DRAFTLESS: (models.target, None),
    }
    return {name: own_setup(target, head, _CACHE_BYTES) for name, (target, head) in pairs.items()}


class _Rollout:
    """Saves what it has after each step, so that a failure costs nothing earlier."""

    def __init__(self, lab: Lab, engines: Mapping[str, Engine]) -> None:
        self.gates: list[GateRun] = []
        self.visits: list[Visit] = []
        self._lab = lab
        self._engines = engines
        self._canaries = [name for name in engines if name not in (STABLE, DRAFTLESS)]

    async def on_probes_alone(self) -> None:
        async with self._watching("probes") as (monitor, stable):
            for name in self._canaries:
                async with monitor.joined_by(self._engines[name]) as canary:
                    await self._gate_by_url(stable, canary, "probes")

    async def with_traffic(self, dealt: Mapping[str, list[Conversation]]) -> None:
        async with self._watching("live") as (monitor, stable):
            try:
                await self._visit(monitor, stable, dealt[STABLE])
                for name in self._canaries:
                    async with monitor.joined_by(self._engines[name]) as canary:
                        await self._visit(monitor, canary, dealt[name])
                        if name != HEALTHY:
                            await self._gate_by_version(monitor, stable, canary)
                        await self._gate_by_url(stable, canary, "live")
                async with monitor.joined_by(self._engines[DRAFTLESS]) as draftless:
                    await self._visit(monitor, draftless, dealt[DRAFTLESS])
            finally:
                saved = self._lab.results / "records.jsonl.xz"
                await monitor.save_records(saved)
                records, sightings = read_saved(saved), monitor.lookout.sightings
                self.visits = [summarise(visit, records, sightings) for visit in self.visits]
                self._save()

    @contextlib.asynccontextmanager
    async def _watching(self, stage: str) -> AsyncIterator[tuple[LabMonitor, Replica]]:
        """Each stage has a new monitor and new collectors, and so inherits no finding."""
        monitor = LabMonitor(dataclasses.replace(self._lab, scratch=self._lab.scratch / stage))
        async with monitor.running(), monitor.joined_by(self._engines[STABLE]) as stable:
            yield monitor, stable

    async def _visit(
        self, monitor: LabMonitor, replica: Replica, talks: list[Conversation]
    ) -> None:
        """One replica at a time has traffic, so each is timed with the GPU to itself."""
        name, began_at = replica.engine.name, time.time()
        refused = await converse(replica.engine.server, talks, traffic.CLIENTS)
        requests = count_prompts(talks) - refused
        await replica.sidecar.catch_up(requests)
        await monitor.catch_up()

        async def as_expected() -> bool:
            verdicts = [page.verdict for page in await monitor.lookout.open_pages()]
            return name not in _PAGES or _PAGES[name] in verdicts

        await eventually(as_expected, _PAGE_PATIENCE_S)
        visit = Visit(
            replica=name,
            began_at=began_at,
            status=await monitor.status(),
            ended_at=time.time(),
            requests=requests,
            refused=refused,
        )
        self.visits.append(visit)
        self._save()
        self._lab.log.info("%s served %d requests", name, requests)

    async def _gate_by_url(self, stable: Replica, canary: Replica, evidence: Evidence) -> None:
        urls = ("--stable", stable.sidecar.server.url, "--canary", canary.sidecar.server.url)
        await self._gate(canary.engine.name, evidence, (*urls, "--max-time", str(_GATE_S)))

    async def _gate_by_version(self, monitor: LabMonitor, stable: Replica, canary: Replica) -> None:
        arguments = (
            *("--monitor", monitor.server.url, "--max-time", "0"),  # no more traffic will come
            *("--stable", await stable.sidecar.version()),
            *("--canary", await canary.sidecar.version()),
        )
        await self._gate(canary.engine.name, "version", arguments)

    async def _gate(self, canary: str, evidence: Evidence, arguments: Sequence[str]) -> None:
        async def finished(name: str) -> int:
            return round((await self._engines[name].server.totals())[_FINISHED])

        before, began_at = (await finished(STABLE), await finished(canary)), time.time()
        output = await specwatch(self._lab, "gate", *arguments, "--json")
        gate = GateRun(
            canary=canary,
            evidence=evidence,
            began_at=began_at,
            ended_at=time.time(),
            status=output.status,
            report=msgspec.json.decode(output.stdout or b"null"),
            served=(await finished(STABLE) - before[0], await finished(canary) - before[1]),
        )
        self.gates.append(gate)
        self._save()
        outcome = gate.verdict or f"no verdict, and status {gate.status}"
        self._lab.log.info(
            "%s, %s: %s in %.0f s", canary, evidence, outcome, gate.ended_at - began_at
        )

    def _save(self) -> None:
        so_far = msgspec.json.encode(judge(self.gates, self.visits))
        (self._lab.results / _UNFINISHED).write_bytes(msgspec.json.format(so_far))
