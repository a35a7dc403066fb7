"""Specwatch's detector on public prompts, beside the usual ones: false pages, and true ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import click

from benchmarks.drift.cases import CASES, Case
from benchmarks.drift.outputs import VERDICTS
from benchmarks.drift.peers import PEERS, Peer, Series, series_of
from benchmarks.drift.plot import draw
from benchmarks.drift.public import Part, View
from benchmarks.drift.runs import run, start
from benchmarks.drift.tables import cell, print_header, print_row

_VIEWS: tuple[View, ...] = ("text", "tokens", "labels")


@click.command(help=__doc__)
@click.option("--runs", default=20, show_default=True, help="Of each case, in each view.")
@click.option("--first-seed", default=100, show_default=True, help="Tuning used those below.")
@click.option("--part", type=click.Choice(get_args(Part)), default="held-out", show_default=True)
@click.option("--only", default="", metavar="TEXT", help="Cases with this in their name.")
@click.option("--harmless/--skews", default=None, help="Only these cases.")
@click.option("--peers/--no-peers", default=True)
@click.option("--plot", type=click.Path(path_type=Path), help="Draw one run to this SVG file.")
def main(
    runs: int,
    first_seed: int,
    part: Part,
    only: str,
    harmless: bool | None,
    peers: bool,
    plot: Path | None,
) -> None:
    if plot:
        draw(plot)
    seeds = range(first_seed, first_seed + runs)
    cases = [case for case in CASES if only in case.name and harmless in (None, case.harmless)]
    tuned = _tune(runs) if peers and cases else {}
    names = [f"{peer.name} ({setting:.2g})" for peer, setting in tuned.items()]
    print_header(["Case", "Requests", *_VIEWS, "Misfits", "Outputs", *names])
    for case in cases:
        by_view = [[run(case, view, seed, part) for seed in seeds] for view in _VIEWS]
        results = [result for own in by_view for result in own]
        misfits = sum(any(f.verdict == "draft_misfit" for f in r.findings) for r in results)
        print_row(
            [
                case.name,
                f"{min(result.requests for result in results):,}" if case.harmless else "",
                *(cell([result.paged_after for result in own], case.harmless) for own in by_view),
                str(misfits),
                str(sum(not r.opened_after.keys().isdisjoint(VERDICTS) for r in results)),
                *_peers_cells(case, seeds, part, tuned),
            ]
        )


def _tune(runs: int) -> dict[Peer, float]:
    """Each peer's most sensitive setting that never pages on steady traffic of the tuning part."""
    steady = [_series(CASES[0], seed, "tuning") for seed in range(runs)]
    return {peer: _most_sensitive(peer, steady) for peer in PEERS}


def _most_sensitive(peer: Peer, steady: Sequence[Series]) -> float:
    quiet = (s for s in peer.settings if all(peer.delay(series, s) is None for series in steady))
    return next(quiet, peer.settings[-1])


def _series(case: Case, seed: int, part: Part) -> Series:
    stream, before = start(case.setting, "bare", seed, part)
    return series_of(before, list(case.story(stream)))


def _peers_cells(case: Case, seeds: range, part: Part, tuned: Mapping[Peer, float]) -> list[str]:
    runs = [_series(case, seed, part) for seed in seeds] if tuned else []
    return [
        cell([peer.delay(series, setting) for series in runs], case.harmless)
        for peer, setting in tuned.items()
    ]


main()
