"""How often probes are right, on replayed acceptance: `python -m benchmarks.probes`."""

import random
from collections import Counter
from typing import Any

import click
from msgspec.structs import replace

from benchmarks.probe_rounds import Rounds
from specwatch.cli.output import print_table
from specwatch.drift.detectors.probes import ProbeDetector
from specwatch.drift.gate import decide, pair_probes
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
REPLICAS = 200
_POOL_ROUNDS = 500


@click.command()
@click.option("--runs", default=500, help="For each canary, each on other recorded prompts.")
@click.option("--days", default=30, help="Of hourly rounds on a healthy fleet.")
def command(runs: int, days: int) -> None:
    rows = [(name, *judge(canary, runs)) for name, canary in CANARIES.items()]
    print_table(("canary", "pass", "cannot tell", "fail", "fall found in 2 rounds"), rows)
    rounds = days * 24 * REPLICAS
    suspicions, findings = watch_healthy_fleet(rounds)
    click.echo(
        f"\n{rounds:,} healthy rounds ({days} days of {REPLICAS} replicas, 20% of outputs astray): "
        f"{suspicions} asked for a second round, {findings} opened a finding"
    )


def judge(canary: dict[str, Any], runs: int) -> tuple[int, ...]:
    rounds, verdicts, falls = Rounds(), Counter[str](), 0
    for run in range(runs):
        rounds.use_other_rows(run)
        stable, first, second = rounds.play(), rounds.play(**canary), rounds.play(**canary)
        verdicts[decide(pair_probes(stable, first), None, max_loss=0.05).verdict] += 1
        witness = ProbeDetector(DriftSettings())
        for record in (*stable, *first, *second):
            witness.update(record)
        falls += any(said.claim in ("fell", "dead") for said in witness.signals())
    return verdicts["pass"], verdicts["unknown"], verdicts["fail"], falls


def watch_healthy_fleet(count: int) -> tuple[int, int]:
    """Each probe is drawn from a pool of its prompt's answers, which is quicker than playing it."""
    rounds, rng = Rounds(), random.Random(0)
    answers = list(zip(*(rounds.play(noise=0.2) for _ in range(_POOL_ROUNDS)), strict=True))
    pools = [[replace(r, probe=r.probe and replace(r.probe, round="")) for r in a] for a in answers]
    witness, suspicions, findings = ProbeDetector(DriftSettings()), 0, 0
    for number in range(count):
        replica = f"pod-{number % REPLICAS}"
        for record in map(rng.choice, pools):
            record.replica = replica
            findings += witness.update(record) and bool(witness.signals())
        suspicions += witness.wants_round(replica)
    return suspicions, findings


if __name__ == "__main__":
    command()
