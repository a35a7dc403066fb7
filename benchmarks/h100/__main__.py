"""Draw the plot of docs/benchmarks.md from the kept results: python -m benchmarks.h100"""

from pathlib import Path

import matplotlib
import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from specwatch.serving.bench.results import Results
from specwatch.serving.lab.experiments.bench import BenchResult

HERE = Path(__file__).parent
PLOT = HERE.parents[1] / "docs/images/benchmarks.svg"
COLOURS = {"none": "#8c8c8c", "eagle3": "#0072b2", "eagle3-skewed": "#e69f00", "ngram": "#009e73"}
CLIENTS = ("1", "8", "32")
BAR = 0.2


def main() -> None:
    report = msgspec.json.decode((HERE / "bench/report/results.json").read_bytes(), type=Results)
    result = msgspec.json.decode((HERE / "bench/result.json").read_bytes(), type=BenchResult)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    speed, tail, acceptance = (figure.add_subplot(1, 3, column) for column in (1, 2, 3))
    _draw_speedups(speed, result)
    _draw_tails(tail, report)
    _draw_acceptance(acceptance, report)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "specwatch"}):
        figure.savefig(PLOT, metadata={"Date": None})


def _draw_speedups(axes: Axes, result: BenchResult) -> None:
    for place, arm in enumerate(list(COLOURS)[1:], -1):
        cells = [cell for cell in result.speedups if cell.arm == arm]
        x = np.arange(len(cells)) + place * BAR
        value, low, high = np.array([msgspec.structs.astuple(c.measured) for c in cells]).T
        axes.bar(x, value, BAR, yerr=[value - low, high - value], color=COLOURS[arm])
        estimates = np.array([cell.estimated for cell in cells])
        label = None if place else "live estimate"
        axes.plot(x, estimates, "D", color="black", mfc="white", markersize=4, label=label)
    axes.axhline(1, color=COLOURS["none"], linestyle="--")
    axes.set(title="Speed-up, with 95% intervals", xlabel="clients")
    axes.set_xticks(range(len(CLIENTS)), CLIENTS)


def _draw_tails(axes: Axes, report: Results) -> None:
    for place, (arm, colour) in enumerate(COLOURS.items()):
        p99_s = np.array([cell.e2e_p99_s for cell in report.cells if cell.arm == arm])
        axes.bar(np.arange(len(p99_s)) + (place - 1.5) * BAR, p99_s, BAR, color=colour, label=arm)
    axes.set(title="p99 of a request, seconds", xlabel="clients")
    axes.set_xticks(range(len(CLIENTS)), CLIENTS)


def _draw_acceptance(axes: Axes, report: Results) -> None:
    workloads = list(report.arms[1].acceptance_by_workload)
    for place, arm in enumerate(report.arms[1:], -1):
        lengths = np.array([arm.acceptance_by_workload[w].acceptance_length for w in workloads])
        axes.bar(np.arange(len(lengths)) + place * BAR, lengths, BAR, color=COLOURS[arm.name])
    axes.set(title="Acceptance length", xlabel="workload")
    axes.set_xticks(range(len(workloads)), workloads)


if __name__ == "__main__":
    main()
