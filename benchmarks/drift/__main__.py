"""Specwatch's detector beside the usual ones: false pages, and requests until a true one."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from pathlib import Path
from statistics import median
from typing import get_args

import click

from benchmarks.drift.peers import PEERS, Peer, Series, series_of
from benchmarks.drift.plot import draw
from benchmarks.drift.scenarios import SCENARIOS, Scenario, restless
from benchmarks.drift.streams import Split, Stream
from specwatch.drift.detector import Detector
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

_LONG_RUNS = 10


@click.command(help=__doc__)
@click.option("--runs", default=15, show_default=True, help="Of each scenario.")
@click.option("--split", type=click.Choice(get_args(Split)), default="held-out", show_default=True)
@click.option("--only", default="", metavar="TEXT", help="Scenarios with this in name or trace.")
@click.option("--peers/--no-peers", default=True)
@click.option("--long", default=5_000_000, show_default=True, help="Requests of restless traffic.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw one run to this SVG file.")
def main(runs: int, split: Split, only: str, peers: bool, long: int, plot: Path | None) -> None:
    for trace in dict.fromkeys(scenario.trace for scenario in SCENARIOS):
        chosen = [s for s in SCENARIOS if s.trace == trace and only in f"{s.trace} {s.name}"]
        tuned = _tune(trace, runs) if peers and chosen else {}
        if chosen:
            _print_row(
                [f"`{trace}`", "Specwatch", *(f"{p.name} ({v:.2g})" for p, v in tuned.items())]
            )
            _print_row(["---"] * (2 + len(tuned)))
        for scenario in chosen:
            results = [_run(scenario, seed, split, tuned) for seed in range(runs)]
            _print_row(
                [scenario.name, *(_cell(scenario, own) for own in zip(*results, strict=True))]
            )
        click.echo()
    if long:
        pages = sum(_false_pages(seed, split, long // _LONG_RUNS) for seed in range(_LONG_RUNS))
        click.echo(f"Restless traffic, {_LONG_RUNS} baselines, {long:,} requests: {pages} pages")
    if plot:
        draw(plot)


def _tune(trace: str, runs: int) -> dict[Peer, float]:
    """Each peer's most sensitive setting that never pages on steady traffic of the tuning part."""
    streams = (Stream(trace, seed, "tuning") for seed in range(runs))
    steady = [series_of(list(s.baseline()), list(s.traffic(5000))) for s in streams]
    return {peer: _most_sensitive(peer, steady) for peer in PEERS}


def _most_sensitive(peer: Peer, steady: Sequence[Series]) -> float:
    quiet = (s for s in peer.settings if all(peer.delay(run, s) is None for run in steady))
    return next(quiet, peer.settings[-1])


def _run(
    scenario: Scenario, seed: int, split: Split, tuned: Mapping[Peer, float]
) -> list[int | None]:
    stream = Stream(scenario.trace, seed, split, scenario.replicas)
    baseline, later = list(stream.baseline()), list(scenario.story(stream))
    detector = _detector_after(baseline)
    paged = (n for n, record in enumerate(later, 1) if _pages(detector, record))
    series = series_of(baseline, later)
    return [next(paged, None), *(peer.delay(series, setting) for peer, setting in tuned.items())]


def _false_pages(seed: int, split: Split, requests: int) -> int:
    stream = Stream("eagle3", seed, split)
    detector = _detector_after(stream.baseline())
    return len({page for record in restless(stream, requests) for page in _pages(detector, record)})


def _detector_after(baseline: Iterable[Record]) -> Detector:
    detector = Detector("evaluation", DriftSettings(), live=False)
    for record in baseline:
        detector.update(record)
    return detector


def _pages(detector: Detector, record: Record) -> list[str]:
    return [finding.id for finding in detector.update(record) if finding.severity == "page"]


def _cell(scenario: Scenario, delays: Sequence[int | None]) -> str:
    missed = delays.count(None)
    if scenario.harmless:
        return f"{len(delays) - missed} of {len(delays)} paged"
    middle = median(inf if delay is None else delay for delay in delays)
    if middle == inf:
        return f"missed {missed}"
    return f"{middle:,.0f}" + f", missed {missed}" * (missed > 0)


def _print_row(cells: Iterable[str]) -> None:
    click.echo(f"| {' | '.join(cells)} |")


main()
