"""Measure what the detector's constants stand for, on the tuning part of the `public` trace."""

from collections import defaultdict
from itertools import combinations

import click
import numpy as np
from scipy.stats import norm

from benchmarks.drift.cases import CASES, Case
from benchmarks.drift.public import View
from benchmarks.drift.runs import start
from benchmarks.drift.tables import print_header, print_row
from specwatch.acceptance import length_at
from specwatch.drift.baseline.fitting import make_baseline
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import CLIP, CLIPPED_DEVIATION, Scored, Scorer
from specwatch.drift.detectors.requests.misfits import MISFIT_SCORE
from specwatch.drift.sample import sample_of
from specwatch.drift.stats.dependence import TURN_CORRELATION
from specwatch.drift.stats.margin import FALL, margin, worth_of
from specwatch.drift.stats.sequential import STAKES
from specwatch.drift.stats.shifts import LEAST_SHIFT

_VIEWS: tuple[View, ...] = ("text", "tokens")
_SHIFTS = ("batch job of", "chat gets", "unknown hard", "only chat", "only summ", "and math leave")


def _scored(name: str, view: View, seed: int) -> tuple[Baseline, list[Scored]]:
    """The familiar requests after the change."""
    case = next(case for case in CASES if name in case.name)
    stream, before = start(case.setting, view, seed, "tuning")
    scorer = Scorer(make_baseline(list(filter(None, map(sample_of, before))), 0, pinned=True))
    rows = (scorer.score(sample, 0) for sample in filter(None, map(sample_of, case.story(stream))))
    return scorer.baseline, [row for row in rows if row and row.strange is None]


def _turn_correlation(rows: list[Scored]) -> float:
    turns = defaultdict(list)
    for row in rows:
        turns[row.sample.conversation].append(row.score)
    pairs = [pair for own in turns.values() for pair in combinations(own, 2)]
    return float(np.corrcoef(np.transpose(pairs))[0, 1])


def _best_stake(rows: list[Scored]) -> float:
    scores, stakes = np.array([row.score for row in rows]), np.arange(0.05, STAKES[-1], 0.02)
    return float(stakes[np.log1p(np.outer(stakes, scores)).mean(axis=1).argmax()])


def _length_share(baseline: Baseline, score: float) -> float:
    alphas = baseline.alpha, baseline.alpha - score * CLIPPED_DEVIATION * baseline.deviation
    return 1 - length_at(alphas[1], baseline.k) / length_at(alphas[0], baseline.k)


def _print_constants(seed: int) -> None:
    baseline, talk = _scored("only chat", "text", seed)
    stakes = [_best_stake(_scored(arm, "tokens", seed)[1]) for arm in ("`between`", "`stale`")]
    clipped = np.clip(norm.ppf(np.linspace(0, 1, 100_001)[1:-1]), *CLIP).std()
    print_header(["Constant", "Value", "What it stands for, as measured"])
    for name, value, measured in (
        (
            "TURN_CORRELATION",
            TURN_CORRELATION,
            f"chat's turns correlate by {_turn_correlation(talk):.2f}",
        ),
        ("CLIPPED_DEVIATION", CLIPPED_DEVIATION, f"a clipped normal has {clipped:.2f}"),
        ("STAKES", STAKES, "the best are {:.2f} for `between`, {:.2f} for `stale`".format(*stakes)),
        ("LEAST_SHIFT", LEAST_SHIFT, f"{_length_share(baseline, LEAST_SHIFT):.1%} of length"),
        ("MISFIT_SCORE", MISFIT_SCORE, f"{_length_share(baseline, MISFIT_SCORE):.1%} of length"),
    ):
        print_row([f"`{name}`", str(value), measured])


def _score_and_margin(case: Case, view: View, seeds: range) -> str:
    figures = []
    for seed in seeds:
        rows = _scored(case.name, view, seed)[1]
        worth = worth_of(rows)
        figures.append((np.average([r.score for r in rows], 0, worth), margin(rows, worth, FALL)))
    return "{:.2f} against {:.2f}".format(*np.mean(np.array(figures), axis=0))


@click.command(help=__doc__)
@click.option("--runs", default=4, show_default=True)
def main(runs: int) -> None:
    _print_constants(0)
    print_header(["`HIDDEN_SHIFT`: a harmless case's mean score and its margin", *_VIEWS])
    for case in CASES:
        if any(name in case.name for name in _SHIFTS):
            print_row([case.name, *(_score_and_margin(case, view, range(runs)) for view in _VIEWS)])


if __name__ == "__main__":
    main()
