"""How often probes are right, on replayed acceptance: `python -m benchmarks.probes`."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from msgspec.structs import replace

from benchmarks.probe_rounds import BUILT_IN, RecordedPrompts, Rounds
from specwatch.cli.output import print_table
from specwatch.drift.calibration import threshold
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.gate.decision import decide
from specwatch.drift.gate.evidence import GateEvidence, pair_rounds
from specwatch.drift.gate.figures import GateDecision, Limits
from specwatch.drift.stats.probe_pairs import reading_of
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

CANARIES: dict[str, dict[str, Any]] = {
    "equal": {},
    "equal, 20% of outputs astray": {"noise": 0.2},
    "subtle skew": {"target": "v2-subtle"},
    "mild skew": {"target": "v2-mild"},
    "strong skew": {"target": "v2-strong"},
    "strong, draft refitted": {"target": "v2-strong", "draft": "head-refitted"},
    "dead draft": {"draft": "dead"},
}
FLEETS = (1, 10, 200)
_COLUMNS = ("canary", "pass", "cannot tell", "fail", *(f"pages, {n} replicas" for n in FLEETS))
_ROUNDS_A_MONTH = 30 * 24
_POOL_ROUNDS = 100
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--runs", default=200, help="For each canary, each on other recorded prompts.")
@click.option("--months", default=30, help="Of hourly rounds on a healthy replica.")
@click.option(
    "--recording",
    type=(_FILE, _FILE),
    metavar="ARMS PROMPTS",
    help="Use a recording with output token ids, and its prompts, in place of the replay engine.",
)
@click.option("--size", default=len(BUILT_IN), help="Prompts in a round from --recording.")
def command(runs: int, months: int, recording: tuple[Path, Path] | None, size: int) -> None:
    if recording:
        report_recording(RecordedPrompts(*recording), runs, size)
        return
    rows = [(name, *judge(replayed(canary, runs))) for name, canary in CANARIES.items()]
    print_table(_COLUMNS, rows)
    outcomes = Counter(watch_healthy_replica(month, noise=0.2) for month in range(months))
    click.echo(
        f"\n{months} healthy months with 20% of outputs astray: "
        f"{outcomes['page']} with a page, {outcomes['ticket']} more with a ticket"
    )


def report_recording(recorded: RecordedPrompts, runs: int, size: int) -> None:
    rng, rows = random.Random(0), []
    for arm in recorded.other_arms:
        samples = (recorded.sample(size, rng) for _ in range(runs))
        rounds = (_once(recorded.play(ids, "aligned"), recorded.play(ids, arm)) for ids in samples)
        rows.append((arm, *judge((decision, decision) for decision in rounds)))
    print_table(_COLUMNS, rows)
    everything = recorded.play(recorded.ids, "aligned")
    dead = fmean(is_dead(reading.length) for r in everything if (reading := reading_of(r)))
    click.echo(f"Of {len(everything):,} aligned prompts, {dead:.1%} are at a dead level.")


def replayed(canary: dict[str, Any], runs: int) -> Iterable[tuple[GateDecision, GateDecision]]:
    rounds = Rounds()
    for run in range(runs):
        rounds.use_other_rows(run)
        yield rounds.gate(Limits(), **canary), _once(rounds.play(), rounds.play(**canary))


def _once(stable: Sequence[Record], canary: Sequence[Record]) -> GateDecision:
    return decide(GateEvidence(pair_rounds(stable, canary)), Limits())


def judge(runs: Iterable[tuple[GateDecision, GateDecision]]) -> tuple[int, ...]:
    """A run is a whole gate and one round, whose fall is held against each fleet's threshold."""
    verdicts, pages, settings = Counter[str](), Counter[int](), DriftSettings()
    for gate, one_round in runs:
        verdicts[gate.verdict] += 1
        paired = one_round.probes
        if paired and -paired.length_change_ratio.value >= settings.min_length_change:
            for replicas in FLEETS:
                needed = threshold(
                    "probes",
                    false_pages_per_month=settings.false_pages_per_month,
                    trials_per_month=replicas * _ROUNDS_A_MONTH,
                )
                pages[replicas] += paired.p_fell <= 1 / needed
    return verdicts["pass"], verdicts["unknown"], verdicts["fail"], *(pages[n] for n in FLEETS)


def watch_healthy_replica(seed: int, noise: float) -> str | None:
    """The worst of a new deployment's first month, with its own prompts and its own reference.

    Each probe is drawn from a pool of its prompt's answers, which is quicker than playing it.
    """
    rounds, rng = Rounds(seed), random.Random(seed)
    rounds.use_other_rows(seed)
    answers = zip(*(rounds.play(noise=noise) for _ in range(_POOL_ROUNDS)), strict=True)
    pools = [[replace(r, probe=r.probe and replace(r.probe, round="")) for r in a] for a in answers]
    detector, worst = ProbeDetector(DriftSettings()), None
    for hour in range(_ROUNDS_A_MONTH):
        for record in map(rng.choice, pools):
            record.ts = hour * 3600
            detector.update(record)
        for signal in detector.signals():
            if signal.grounds:
                return "page"
            worst = "ticket"
    return worst


if __name__ == "__main__":
    command()
