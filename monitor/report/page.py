"""The report as one HTML file, which needs no other file and no script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from itertools import groupby
from math import ceil
from typing import NamedTuple

from specwatch.monitor.report.messages import DeploymentReport, SavingsReport
from specwatch.monitor.report.savings import METHOD_ERROR
from specwatch.monitor.web.charts import Scale, time_step_s
from specwatch.monitor.web.templating import templates


class ReportPlot(NamedTuple):
    """In percent of its frame."""

    path: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, float]]
    """Each with its value."""


def _plot(report: DeploymentReport, field: str) -> ReportPlot | None:
    """A step without a value breaks the line."""
    points = [(m.ts, value) for m in report.timeline if (value := getattr(m, field))]
    if len(points) < 2 or not report.timeline_step_s:
        return None
    most = max(value for _, value in points)
    tick = 0.5 if most <= 3 else ceil(most / 5)
    x, y = Scale(points[0][0], points[-1][0]), Scale(0, max(1.5, ceil(most / tick) * tick))
    step_s = report.timeline_step_s
    runs = groupby(enumerate(points), key=lambda each: each[1][0] // step_s - each[0])
    lines = ("L".join(f"{x(ts)} {100 - y(v):.2f}" for _, (ts, v) in run) for _, run in runs)
    return ReportPlot(
        "".join(f"M{line}h0" for line in lines),
        x.time_ticks(max(step_s, time_step_s(x.high - x.low, 5))),
        [(100 - y(n * tick), n * tick) for n in range(round(y.high / tick) + 1)],
    )


@cache
def _style() -> str:
    shared = resources.files("specwatch.monitor.web") / "assets" / "style.css"
    own = resources.files(__package__) / "templates" / "report.css"
    return shared.read_text() + own.read_text()


def content_policy(*, is_served: bool) -> str:
    digest = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    others = "img-src 'self'; script-src 'self'" if is_served else "img-src data:"
    return f"default-src 'none'; style-src 'sha256-{digest}'; {others}; base-uri 'none'"


def render(report: SavingsReport, spans: Mapping[str, str] | None = None, **frame: object) -> str:
    """A monitor gives `spans`, the link to each span that it offers, and its pages' `frame`."""
    return templates.get_template("report.html").render(
        frame,
        report=report,
        spans=spans,
        style=_style(),
        policy=content_policy(is_served=bool(spans)),
        plot=_plot,
        method_error=METHOD_ERROR,
    )
