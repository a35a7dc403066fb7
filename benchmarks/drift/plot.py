"""One run, drawn: harmless shifts that move acceptance a lot, and a skew that moves it little."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.drift.scenarios import hotter
from benchmarks.drift.streams import Stream, mostly
from specwatch.drift.detector import Detector
from specwatch.settings.drift import DriftSettings
from specwatch.strata import request_alpha

_PHASE_REQUESTS, _POINT_REQUESTS = 3000, 250
_PHASES = (
    ("usual traffic", "aligned", None),
    ("shift to prose", "aligned", mostly("prose")),
    ("hotter", "aligned", hotter),
    ("usual traffic", "aligned", None),
    ("mild skew and\na shift to code", "mild", mostly("python", "cpp")),
)


def draw(path: Path) -> None:
    scored, page = _play()
    points = np.array(scored[: len(scored) // _POINT_REQUESTS * _POINT_REQUESTS])
    at, observed, expected = points.reshape(-1, _POINT_REQUESTS, 3).mean(axis=1).T
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    pooled, alike = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    pooled.plot(at, observed, color="#1f5fa8", label="observed")
    pooled.plot(at, expected, color="#777777", linestyle="--", label="expected of this traffic")
    pooled.set(ylabel="alpha", ylim=(0.42, 0.84))
    pooled.legend(loc="lower left", frameon=False)
    alike.axhline(0, color="#777777", linestyle="--")
    alike.plot(at, observed - expected, color="#1f5fa8")
    alike.set(ylabel="like for like", xlabel="requests after the baseline", xlim=(0, at[-1]))
    for number, (name, _, _) in enumerate(_PHASES):
        pooled.text((number + 0.5) * _PHASE_REQUESTS, 0.83, name, ha="center", va="top")
        for axes in (pooled, alike):
            axes.axvline(number * _PHASE_REQUESTS, color="#dddddd", zorder=0)
            axes.spines[["top", "right"]].set_visible(False)
    if page is not None:
        alike.axvline(page, color="#c0392b")
        alike.text(
            page,
            0.95,
            " first page",
            color="#c0392b",
            va="top",
            transform=alike.get_xaxis_transform(),
        )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "specwatch"}):
        figure.savefig(path, metadata={"Date": None})


def _play() -> tuple[list[tuple[int, float | None, float]], int | None]:
    """Each scored request's number, alpha and expected alpha; and the number of the first page."""
    stream, detector = Stream(), Detector("evaluation", DriftSettings(), live=False)
    for record in stream.baseline():
        detector.update(record)
    later = (r for _, arm, mix in _PHASES for r in stream.traffic(_PHASE_REQUESTS, arm, mix))
    scored, pages = [], []
    for number, record in enumerate(later):
        pages += [number for finding in detector.update(record) if finding.severity == "page"]
        if detector.expected_alpha is not None:
            scored.append((number, request_alpha(record), detector.expected_alpha))
    return scored, min(pages, default=None)
