"""`python -m benchmarks.autoscaling`. It takes eight minutes, and exits 1 if a claim fails."""

import asyncio
import itertools
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.autoscaling.fleet import RELEASE, Fleet, Reading, running_fleet
from benchmarks.autoscaling.plot import draw
from benchmarks.kubernetes import PROGRAMS, Manifest
from specwatch.cli.output import print_table

USUAL_RATE, TARGET_S, MIN_REPLICAS = 3.2, 0.5, 2
USUAL, TRIPLE, DROP, UPDATE, CONTROL = "usual", "triple", "usual again", "update", "control"
_SETTLED_S = 30


class Claim(NamedTuple):
    holds: bool
    what: str
    seen: str


def _values(relay: bool, **engine: object) -> Manifest:
    """The chart's defaults, but for small pods and a quicker autoscaler."""
    return {
        "engine": {"maxBatch": 8, "forgetSeconds": 6, "drainSeconds": 30} | engine,
        "collector": {"relay": relay},
        "monitoring": {"interval": "2s"},
        "autoscaling": {
            "kind": "hpa",
            "minReplicas": MIN_REPLICAS,
            "queueWaitSeconds": TARGET_S,
            "scaleUp": {"pods": 2, "periodSeconds": 60, "stabilizationSeconds": 10},
            "scaleDown": {"pods": 1, "periodSeconds": 10, "stabilizationSeconds": 45},
        },
    }


async def _play(fleet: Fleet, relay: bool) -> None:
    def begin(phase: str, rate: float) -> None:
        fleet.phase, fleet.rate = phase, rate
        click.echo(f"{phase}: {rate:g} requests a second", err=True)

    async def roll_out(**engine: object) -> None:
        await asyncio.to_thread(fleet.cluster.install, RELEASE, _values(relay, **engine))
        await fleet.until(lambda now: not now.rolled_out, "the rollout to begin")
        await fleet.until(lambda now: now.rolled_out, "the rollout to end")

    await fleet.until(lambda now: now.ready == MIN_REPLICAS and bool(now.ratios), "the first pods")
    begin(USUAL, USUAL_RATE)
    sending = asyncio.create_task(fleet.send_requests())
    await asyncio.sleep(30)
    begin(TRIPLE, 3 * USUAL_RATE)
    await asyncio.sleep(200)  # long enough that, but for the load signal, it would have shrunk
    begin(DROP, USUAL_RATE)
    await fleet.until(lambda now: now.wanted == MIN_REPLICAS and now.rolled_out, "the scale-in")
    # The new pods end sooner than the Service forgets them, so replacing those must fail requests.
    begin(UPDATE, USUAL_RATE)
    await roll_out(image="specwatch-vllm:second", forgetSeconds=1)
    begin(CONTROL, USUAL_RATE)
    await roll_out(image="specwatch-vllm:third")
    fleet.rate = 0
    await sending


def _scaling_claims(readings: list[Reading]) -> list[Claim]:
    usual, triple = ([r for r in readings if r.phase == phase] for phase in (USUAL, TRIPLE))
    waits = [(r.at_s - triple[0].at_s, r.queue_wait_s or 0) for r in triple]
    peak_s = max(wait_s for _, wait_s in waits)
    last = [r.queue_wait_s for r in triple if r.at_s > triple[-1].at_s - _SETTLED_S]
    settled_s = statistics.fmean(wait_s for wait_s in last if wait_s is not None)
    sizes = [size for size, _ in itertools.groupby(r.wanted for r in readings)]
    top = sizes.index(max(sizes))
    grown_s = next((r.at_s - triple[0].at_s for r in triple if r.wanted > MIN_REPLICAS), None)
    fewest = min(r.ready for r in readings if r.phase == UPDATE)
    return [
        Claim(
            {r.wanted for r in usual} == {MIN_REPLICAS} and grown_s is not None,
            "it scales out when load triples",
            "never" if grown_s is None else f"after {grown_s:.0f} s",
        ),
        Claim(
            settled_s < TARGET_S < peak_s,
            f"queue wait falls back under {TARGET_S} s",
            f"peak {peak_s:.1f} s, then {settled_s:.2f} s in the last {_SETTLED_S} s of the load",
        ),
        Claim(
            triple[-1].wanted > MIN_REPLICAS,
            "an empty queue does not drain a busy fleet",
            f"{triple[-1].wanted} replicas at the end of the load",
        ),
        Claim(
            sizes == sorted(sizes[:top]) + sorted(sizes[top:], reverse=True),
            "it scales in without flapping",
            "replicas " + ", ".join(map(str, sizes)),
        ),
        Claim(fewest >= MIN_REPLICAS, "a rolling update keeps every replica", f"{fewest} ready"),
    ]


def _request_claims(fleet: Fleet) -> list[Claim]:
    def claim(what: str, *phases: str, fails: bool = False) -> Claim:
        sent = [outcome.ok for outcome in fleet.outcomes if outcome.phase in phases]
        failed = sent.count(False)
        return Claim(any(sent) and bool(failed) == fails, what, f"{failed} of {len(sent):,} failed")

    return [
        claim("scaling fails no request", USUAL, TRIPLE, DROP),
        claim("a rolling update fails no request", UPDATE),
        claim("control: with too short a preStop, it does", CONTROL, fails=True),
    ]


async def _measure(folder: Path, relay: bool, plot: Path | None) -> list[Claim]:
    async with running_fleet(folder, _values(relay)) as fleet:
        await _play(fleet, relay)
    readings = [reading for reading in fleet.readings if reading.rate]
    if plot:
        draw(plot, readings, fleet.outcomes, TARGET_S)
    return _scaling_claims(readings) + _request_claims(fleet)


@click.command()
@click.option("--relay", is_flag=True, help="Put the relay in front of each engine.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the run here.")
def main(relay: bool, plot: Path | None) -> None:
    if not PROGRAMS.exists():
        raise click.UsageError("it needs a control plane: run .ci/install-kubernetes")
    with tempfile.TemporaryDirectory(prefix="specwatch-") as folder:
        claims = asyncio.run(_measure(Path(folder), relay, plot))
    rows = [("yes" if claim.holds else "NO", claim.what, claim.seen) for claim in claims]
    print_table(("holds", "claim", "seen"), rows)
    raise SystemExit(not all(claim.holds for claim in claims))


if __name__ == "__main__":
    main()
