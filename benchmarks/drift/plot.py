"""One run, drawn: harmless shifts that move acceptance a lot, and a skew that moves it little."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.drift.public import USUAL, Mix, PublicStream, with_share
from specwatch.drift.detector import Detector
from specwatch.serving.replay.public_trace import DraftArm
from specwatch.settings.drift import DriftSettings
from specwatch.strata import request_alpha

_PHASE_REQUESTS, _POINT_REQUESTS = 600, 100
_PHASES: tuple[tuple[str, DraftArm, Mix], ...] = (
    ("usual traffic", "aligned", USUAL),
    ("other languages", "aligned", with_share(0.7, "foreign")),
    ("agents", "aligned", with_share(0.7, "agent")),
    ("usual traffic", "aligned", USUAL),
    ("a stale head,\nand no new version", "stale", USUAL),
)


def draw(path: Path) -> None:
    scored, page = _play()
    points = np.array(scored[: len(scored) // _POINT_REQUESTS * _POINT_REQUESTS])
    at, observed, gap = np.nanmean(points.reshape(-1, _POINT_REQUESTS, 3), axis=1).T
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    pooled, alike = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    pooled.plot(at, observed, color="#1f5fa8")
    pooled.set(ylabel="alpha of all requests", ylim=(0.15, 0.75))
    alike.axhline(0, color="#777777", linestyle="--")
    alike.plot(at, gap, color="#1f5fa8")
    alike.set(
        ylabel="familiar requests,\nless what is expected",
        xlabel="requests after the baseline",
        xlim=(0, at[-1]),
    )
    for number, (name, _, _) in enumerate(_PHASES):
        pooled.text((number + 0.5) * _PHASE_REQUESTS, 0.74, name, ha="center", va="top")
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


def _play() -> tuple[list[tuple[int, float, float]], int | None]:
    """Each request's number, alpha, and alpha less what was expected; and the first page's."""
    stream, detector = PublicStream("tokens"), Detector("evaluation", DriftSettings(), live=False)
    for record in stream.baseline():
        detector.update(record)
    later = (r for _, arm, mix in _PHASES for r in stream.traffic(_PHASE_REQUESTS, mix, arm))
    points, pages = [], []
    for number, record in enumerate(later):
        pages += [number for finding in detector.update(record) if finding.severity == "page"]
        alpha, expected = request_alpha(record), detector.expected_alpha
        alpha = np.nan if alpha is None else alpha
        points.append((number, alpha, np.nan if expected is None else alpha - expected))
    return points, min(pages, default=None)
