"""Print the GPU tables of docs/benchmarks.md from the kept results, and draw its plot."""

import json
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.h100.twins import Twins, describe
from specwatch.finding import Estimate
from specwatch.serving.bench.results import Cell, Results
from specwatch.serving.lab.experiments.overhead import OverheadResult
from specwatch.serving.lab.measuring import GOAL

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "benchmarks/h200"
RUNS = {
    "SmolLM2, padded to 8B": "tune",
    "SmolLM2, as it is": "tune-unpadded",
    "Granite, padded to 8B": "tune-moe",
    "Granite, as it is": "tune-moe-unpadded",
}
COLOURS = {1: "#0072b2", 8: "#e69f00", 32: "#009e73"}
BAR = 0.27

Row = tuple[str, Cell, Cell]
"""A workload, its cell without speculation, and the cell of the fastest k at that load."""


def main() -> None:
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    figure.supylabel("Speed-up, with 95% intervals")
    panels = figure.subplots(2, 2, sharey=True).flat
    for axes, (title, run) in zip(panels, RUNS.items(), strict=True):
        rows = list(_rows(KEPT / run))
        print(title, *(_line(*row) for row in rows), sep="\n")
        _draw(axes, title, rows)
    print("The tap", *_tap_lines(), sep="\n")
    twins = msgspec.json.decode((KEPT / "twins/result.json").read_bytes(), type=Twins)
    print("Eight servers", *describe(twins), sep="\n")
    axes.legend(title="clients", ncols=3, frameon=False, loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "specwatch"}):
        figure.savefig(ROOT / "docs/images/benchmarks.svg", metadata={"Date": None})


def _rows(run: Path) -> Iterator[Row]:
    workloads = json.loads((run / "result.json").read_text())["workloads"]
    for number, workload in enumerate(workloads, 1):
        report = msgspec.json.decode((run / f"{number}/results.json").read_bytes(), type=Results)
        for clients in COLOURS:
            plain, *others = (cell for cell in report.cells if cell.concurrency == clients)
            yield workload, plain, max(others, key=lambda cell: cell.output_tokens_per_s or 0)


def _line(workload: str, plain: Cell, best: Cell) -> str:
    def both(field: str, scale: float, digits: int) -> str:
        return " → ".join(f"{getattr(cell, field) * scale:,.{digits}f}" for cell in (plain, best))

    assert best.speedup and best.acceptance and best.acceptance.acceptance_length
    speedup, length = best.speedup, best.acceptance.acceptance_length
    cells = (
        workload,
        best.concurrency,
        best.arm.removeprefix("k"),
        _with_interval(speedup),
        f"{length:.1f}",
        f"{length * GOAL / speedup.value:.1f}",
        both("e2e_p50_s", 1000, 0),
        both("e2e_p99_s", 1000, 0),
        both("dollars_per_million_tokens", 1, 2),
    )
    return _table_row(*cells)


def _tap_lines() -> Iterator[str]:
    run = KEPT / "overhead-moe"
    result = msgspec.json.decode((run / "result.json").read_bytes(), type=OverheadResult)
    report = msgspec.json.decode((run / "report/results.json").read_bytes(), type=Results)
    for each in result.shares:
        speeds = (c.output_tokens_per_s for c in report.cells if c.concurrency == each.clients)
        ratio = result.with_over_without[each.clients]
        assert ratio
        yield _table_row(
            each.clients,
            f"{each.step_ms:.1f}",
            f"{each.tap_us:.0f}",
            f"{each.share:.2%}",
            " → ".join(f"{speed:,.0f}" for speed in speeds),
            _with_interval(ratio),
        )


def _with_interval(ratio: Estimate) -> str:
    return f"{ratio.value:.2f} ({ratio.low:.2f}–{ratio.high:.2f})"


def _table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _draw(axes: Axes, title: str, rows: list[Row]) -> None:
    workloads = list(dict.fromkeys(workload for workload, *_ in rows))
    for place, (clients, colour) in enumerate(COLOURS.items(), -1):
        speedups = [best.speedup for *_, best in rows if best.concurrency == clients]
        value, low, high = np.array([msgspec.structs.astuple(s) for s in speedups if s]).T
        x = np.arange(len(workloads)) + place * BAR
        axes.bar(x, value, BAR, yerr=[value - low, high - value], color=colour, label=clients)
    axes.axhline(1, color="#8c8c8c")
    axes.axhline(GOAL, color="#8c8c8c", linestyle="--")
    axes.set(title=title, ylim=(0, 3.6))
    axes.set_xticks(range(len(workloads)), workloads)


if __name__ == "__main__":
    main()
