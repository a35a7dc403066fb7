"""The picture in docs/benchmarks.md."""

import itertools
import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks.autoscaling.fleet import Outcome, Reading

_BLUE, _ORANGE, _GREY, _RED = "#1f5fa8", "#d9822b", "#777777", "#c0392b"


def draw(path: Path, readings: list[Reading], outcomes: list[Outcome], target_s: float) -> None:
    start_s = readings[0].at_s
    at = [reading.at_s - start_s for reading in readings]
    figure = Figure(figsize=(9, 7), layout="constrained")
    load, wait, ratio, pods = rows = figure.subplots(4, sharex=True)

    load.step(at, [r.rate for r in readings], where="post", color=_BLUE, label="sent")
    failed = [outcome.sent_at_s - start_s for outcome in outcomes if not outcome.ok]
    load.plot(failed, [1] * len(failed), "x", color=_RED, label="a failed request")
    load.set(ylabel="requests a second", ylim=(0, 1.1 * max(r.rate for r in readings)))

    waits = [math.nan if r.queue_wait_s is None else r.queue_wait_s for r in readings]
    wait.plot(at, waits, color=_BLUE, label="live, mean of replicas")
    wait.axhline(target_s, color=_GREY, linestyle="--", label="target")
    wait.set(ylabel="queue wait (s)")

    for signal, colour in (("queue_wait", _BLUE), ("load", _ORANGE)):
        values = [r.ratios.get(signal, math.nan) for r in readings]
        ratio.step(at, values, where="post", color=colour, label=signal)
    ratio.axhline(1, color=_GREY, linestyle="--")
    ratio.set(ylabel="scaling ratio")

    pods.fill_between(at, [r.ready for r in readings], step="post", color="#c9dbf0", label="ready")
    pods.step(at, [r.wanted for r in readings], where="post", color=_BLUE, label="wanted")
    pods.set(ylabel="replicas", xlabel="seconds", xlim=(0, at[-1]), ylim=(0, None))
    pods.yaxis.set_major_locator(MaxNLocator(5, integer=True))

    for phase, group in itertools.groupby(readings, lambda reading: reading.phase):
        times = [reading.at_s - start_s for reading in group]
        middle = (times[0] + times[-1]) / 2
        load.text(middle, 1.03, phase, ha="center", transform=load.get_xaxis_transform())
        for axes in rows:
            axes.axvline(times[0], color="#dddddd", zorder=0)
    for axes in rows:
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "specwatch"}):
        figure.savefig(path, metadata={"Date": None})
