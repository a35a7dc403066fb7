"""The detector on two small traces that are resampled, with replacement. It guards the delays."""

from collections.abc import Iterable
from typing import get_args

import click

from benchmarks.drift.scenarios import SCENARIOS, Scenario, restless
from benchmarks.drift.streams import Split, Stream
from benchmarks.drift.tables import cell, print_header, print_row
from specwatch.drift.detector import Detector
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

_LONG_RUNS = 10


@click.command(help=__doc__)
@click.option("--runs", default=15, show_default=True, help="Of each scenario.")
@click.option("--split", type=click.Choice(get_args(Split)), default="held-out", show_default=True)
@click.option("--only", default="", metavar="TEXT", help="Scenarios with this in name or trace.")
@click.option("--long", default=1_000_000, show_default=True, help="Requests of restless traffic.")
def main(runs: int, split: Split, only: str, long: int) -> None:
    print_header(["Trace", "Scenario", "Runs that paged, or median requests to the page"])
    for scenario in SCENARIOS:
        if only in f"{scenario.trace} {scenario.name}":
            delays = [_delay(scenario, seed, split) for seed in range(runs)]
            print_row([f"`{scenario.trace}`", scenario.name, cell(delays, scenario.harmless)])
    if long:
        pages = sum(_false_pages(seed, split, long // _LONG_RUNS) for seed in range(_LONG_RUNS))
        click.echo(f"Restless traffic, {_LONG_RUNS} baselines, {long:,} requests: {pages} pages")


def _delay(scenario: Scenario, seed: int, split: Split) -> int | None:
    stream = Stream(scenario.trace, seed, split, scenario.replicas)
    detector = _detector_after(stream.baseline())
    return next((n for n, r in enumerate(scenario.story(stream), 1) if _pages(detector, r)), None)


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


if __name__ == "__main__":
    main()
