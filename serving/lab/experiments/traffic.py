"""On the user's models and prompts: does new traffic stay quiet, and does a stale head page?

Specwatch has its default settings, and no request has a label.
"""

import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from specwatch.acceptance import sum_of_totals
from specwatch.catalogue import monitor
from specwatch.errors import BadInput
from specwatch.record import Record
from specwatch.serving.lab.conversations import (
    USUAL,
    Conversation,
    converse,
    count_prompts,
    read_deck,
)
from specwatch.serving.lab.engine import Engine, Setup, own_setup
from specwatch.serving.lab.experiments.gate import Gated, gate_canary
from specwatch.serving.lab.fleet import fleet
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.lookout import Lookout, Seen, Sighting, seen_between
from specwatch.serving.lab.phases import read_saved
from specwatch.serving.lab.processes import eventually
from specwatch.serving.lab.sidecar import Sidecar
from specwatch.verdicts import Verdict

STALE, ROLLBACK = "stale", "rollback"
USUAL_REQUESTS = {USUAL: 3000, STALE: 1500, ROLLBACK: 1000}
MAX_REQUESTS_OF_A_KIND = 2000
NEW_PER_USUAL = 3
"""While a new kind arrives, it is three quarters of the traffic."""
CLIENTS = 64
_CACHE_BYTES = 12 * 2**30
_UNFINISHED = "unfinished.json"
_PATIENCE_S = 120
"""How long a phase may go on after its traffic. It is enough for a round of probes."""


class Models(msgspec.Struct, frozen=True, kw_only=True):
    """Folders or hub names."""

    target: str
    head: str
    stale_head: str


@dataclass(frozen=True)
class Stage:
    name: str
    conversations: list[Conversation]

    @property
    def head(self) -> str:
        return STALE if self.name == STALE else "fitting"


class Played(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    began_at: float
    traffic_s: float
    ended_at: float
    requests: int
    refused: int
    baseline_progress_ratio: float
    unscored_ratio: float | None
    pages_open_at_end: int


class TrafficPhase(Played, frozen=True, kw_only=True):
    records: int
    alpha: float | None
    acceptance_length: float | None
    findings: list[Seen]

    @property
    def pages(self) -> list[Verdict]:
        return [seen.verdict for seen in self.findings if seen.severity == "page"]


class TrafficResult(Result, frozen=True, kw_only=True):
    phases: list[TrafficPhase]
    gates: list[Gated]


def plan(prompts: Path) -> list[Stage]:
    """The usual mix, each other kind among some of it, the stale head, and the rollback."""
    deck, rng = read_deck(prompts), random.Random(0)
    new_kinds = [kind for kind in deck.kinds if kind != USUAL]
    if not new_kinds:
        raise BadInput(f"{prompts} has no prompt with a `kind` other than {USUAL}; add some")
    if taken := USUAL_REQUESTS.keys() & new_kinds:
        raise BadInput(f"{prompts}: the kind {min(taken)} is the name of a phase; rename it")
    arrivals = {kind: deck.draw(kind, MAX_REQUESTS_OF_A_KIND) for kind in new_kinds}
    wanted = {
        USUAL: USUAL_REQUESTS[USUAL],
        **{kind: count_prompts(new) // NEW_PER_USUAL for kind, new in arrivals.items()},
        **USUAL_REQUESTS,
    }
    usual = {name: deck.draw(USUAL, count) for name, count in wanted.items()}
    if lack := sum(max(0, count - count_prompts(usual[name])) for name, count in wanted.items()):
        found = sum(map(count_prompts, usual.values()))
        raise BadInput(
            f"{prompts} has {found:,} different prompts of the kind {USUAL}; "
            f"add {lack:,} more, since none is sent twice"
        )
    mixes = {name: [*each, *arrivals.get(name, ())] for name, each in usual.items()}
    return [Stage(name, rng.sample(mix, len(mix))) for name, mix in mixes.items()]


async def run(lab: Lab, models: Models, stages: Sequence[Stage]) -> TrafficResult:
    heads = {"fitting": models.head, STALE: models.stale_head}
    setups = {name: own_setup(models.target, head, _CACHE_BYTES) for name, head in heads.items()}
    (lab.results / _UNFINISHED).unlink(missing_ok=True)
    phases = await _watch(lab, setups, stages)
    # These collectors are new and have seen no traffic, so the probes alone decide.
    async with fleet(lab, setups) as replicas:
        gate = await gate_canary(lab, STALE, replicas["fitting"].sidecar, replicas[STALE].sidecar)
    (lab.results / _UNFINISHED).unlink()
    return judge(phases, [gate])


def judge(phases: list[TrafficPhase], gates: list[Gated]) -> TrafficResult:
    *harmless, stale, rollback = phases
    checks = {
        "every request has one record": all(phase.records == phase.requests for phase in phases),
        # A detector that is still learning is quiet about anything.
        "the baseline is learned before the traffic changes": (
            harmless[0].baseline_progress_ratio >= 1
        ),
        **{f"no page in the phase {phase.name}": not phase.pages for phase in harmless},
        "the stale head pages as version_skew": "version_skew" in stale.pages,
        "the rollback ends the page and opens none": bool(stale.pages_open_at_end)
        and not (rollback.pages_open_at_end or rollback.pages),
        "the gate stops the stale head": any(
            (gate.canary, gate.status) == (STALE, 1) for gate in gates
        ),
    }
    return TrafficResult(checks=checks, phases=phases, gates=gates)


def summarise(
    played: Played, records: Sequence[Record], sightings: Sequence[Sighting]
) -> TrafficPhase:
    """Take from a whole run what belongs to one phase. Probes are not traffic."""
    began, ended = played.began_at, played.ended_at
    own = [record for record in records if began <= record.ts <= ended and record.probe is None]
    totals = sum_of_totals([tally for record in own if (tally := record.tally())])
    return TrafficPhase(
        **msgspec.structs.asdict(played),
        records=len(own),
        alpha=totals.alpha,
        acceptance_length=totals.acceptance_length,
        findings=seen_between(began, ended, sightings, own),
    )


async def _watch(lab: Lab, setups: dict[str, Setup], stages: Sequence[Stage]) -> list[TrafficPhase]:
    """However it ends, the records, the findings and the finished phases are saved."""
    engine = Engine(lab, "watched")
    sidecar = Sidecar(lab, engine)
    lookout = Lookout(sidecar.server)
    played: list[Played] = []
    async with sidecar.running():
        try:
            async with lookout.looking():
                for head, turn in itertools.groupby(stages, lambda stage: stage.head):
                    async with engine.running(setups[head]):
                        for stage in turn:
                            last = await _play(stage, engine, sidecar, lookout, played)
                            played.append(last)
                            lab.log.info("%s", last)
        finally:
            (lab.results / "findings.json").write_bytes(msgspec.json.encode(lookout.findings))
            saved = lab.results / "records.jsonl.xz"
            await sidecar.save_records(saved)
            records = read_saved(saved)
            phases = [summarise(each, records, lookout.sightings) for each in played]
            so_far = msgspec.json.format(msgspec.json.encode({"phases": phases}))
            (lab.results / _UNFINISHED).write_bytes(so_far)
    return phases


async def _play(
    stage: Stage, engine: Engine, sidecar: Sidecar, lookout: Lookout, past: Sequence[Played]
) -> Played:
    # Phases leave no gap, so that whenever a page shows, one of them answers for it.
    began_at = past[-1].ended_at if past else time.time()
    await sidecar.wait_for_engine()
    refused = await converse(engine.server, stage.conversations, CLIENTS)
    traffic_s = time.time() - began_at
    requests = count_prompts(stage.conversations) - refused
    await sidecar.catch_up(requests + sum(each.requests for each in past))
    await _linger(stage, sidecar, lookout)
    totals = await sidecar.server.totals()
    pages = await lookout.open_pages()
    return Played(
        name=stage.name,
        began_at=began_at,
        traffic_s=round(traffic_s, 1),
        ended_at=time.time(),
        requests=requests,
        refused=refused,
        baseline_progress_ratio=totals[monitor.BASELINE_PROGRESS.name],
        unscored_ratio=totals.get(monitor.UNSCORED.name),
        pages_open_at_end=len(pages),
    )


async def _linger(stage: Stage, sidecar: Sidecar, lookout: Lookout) -> None:
    """A phase's traffic passes in seconds, but the probes that it sets off take a minute."""

    async def as_expected() -> bool:
        verdicts = [page.verdict for page in await lookout.open_pages()]
        return "version_skew" in verdicts if stage.name == STALE else not verdicts

    if stage.name in (STALE, ROLLBACK):
        await eventually(as_expected, _PATIENCE_S)
        return
    if stage.name == USUAL:
        await sidecar.probe()  # a deployment that is minutes old has had its first round
    await sidecar.wait_for_probes(_PATIENCE_S)
