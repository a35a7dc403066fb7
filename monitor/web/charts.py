"""Geometry for the charts, in percent of the plot, so that they fit any width without a script."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)
_DAY_STEPS = (0.5, 1, 2, 7, 14, 28, 91, 364)
_LABEL_ROOM = 14
"""Percent of the width that a mark's label may take."""


class AlphaPoint(NamedTuple):
    ts: float
    requests: int
    observed: float
    expected: float | None


class Mark(NamedTuple):
    ts: float
    label: str


class Scale(NamedTuple):
    low: float
    high: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(100 * min(1, max(0, share)), 2)

    def time_ticks(self, step_s: int) -> list[tuple[float, str]]:
        form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < 43_200 else "%b %d"
        form += " %H:%M" * (step_s == 43_200)
        times = range(math.ceil(self.low / step_s) * step_s, int(self.high) + 1, step_s)
        return [(self(ts), time.strftime(form, time.gmtime(ts))) for ts in times]


def time_step_s(length_s: float, most: int) -> int:
    """The shortest round step that cuts the length into at most so many."""
    steps = (*_TIME_STEPS_S, *(int(days * 86_400) for days in _DAY_STEPS))
    return next((s for s in steps if length_s / s <= most), math.ceil(length_s / most))


class AlphaChart:
    """Observed against expected alpha. `gap_s` without a point breaks the lines."""

    def __init__(
        self,
        points: Sequence[AlphaPoint],
        marks: Iterable[Mark] = (),
        spans: Iterable[tuple[float, float]] = (),
        gap_s: float = math.inf,
    ) -> None:
        self.points = points
        self.x = Scale(points[0].ts, points[-1].ts)
        values = [v for point in points for v in (point.observed, point.expected) if v is not None]
        self._tick = 0.05 if max(values) - min(values) < 0.15 else 0.1
        self._tick *= 2 if max(values) - min(values) > 0.6 else 1
        low, high = (min(values) - 0.02) / self._tick, (max(values) + 0.04) / self._tick
        self._y = Scale(max(0, math.floor(low) * self._tick), min(1, math.ceil(high) * self._tick))
        self._gap_s = gap_s
        self._marks = sorted(mark for mark in marks if self.x.low < mark.ts <= self.x.high + gap_s)
        self.spans = [(self.x(a), self.x(b)) for a, b in spans if self.x(a) < self.x(b)]

    def y(self, value: float) -> float:
        return round(100 - self._y(value), 2)

    def y_ticks(self) -> list[tuple[float, str]]:
        count = round((self._y.high - self._y.low) / self._tick)
        values = (self._y.low + n * self._tick for n in range(count + 1))
        return [(self.y(value), f"{value:.2f}") for value in values]

    def x_ticks(self) -> list[tuple[float, str]]:
        return self.x.time_ticks(time_step_s(self.x.high - self.x.low, 7))

    def marks(self) -> list[tuple[float, str]]:
        """Of marks that crowd each other, only the last keeps its label."""
        places = [self.x(mark.ts) for mark in self._marks]
        return [
            (x, mark.label if following - x > _LABEL_ROOM else "")
            for x, following, mark in zip(
                places, [*places[1:], math.inf], self._marks, strict=False
            )
        ]

    def observed_path(self) -> str:
        return "".join(self._line((p.ts, p.observed) for p in run) for run in self._runs())

    def expected_path(self) -> str:
        return "".join(self._line(_expected(run)) for run in self._scored_runs())

    def shortfall_path(self) -> str:
        """The area by which the observed line is under the expected one."""
        outlines = (
            [*_expected(run), *((p.ts, min(p.observed, p.expected or 0)) for p in reversed(run))]
            for run in self._scored_runs()
        )
        return "".join(f"{self._line(outline)}Z" for outline in outlines)

    def _runs(self) -> list[list[AlphaPoint]]:
        runs = [[self.points[0]]]
        for point in self.points[1:]:
            if point.ts - runs[-1][-1].ts > self._gap_s:
                runs.append([])
            runs[-1].append(point)
        return runs

    def _scored_runs(self) -> list[list[AlphaPoint]]:
        return [
            list(points)
            for run in self._runs()
            for is_scored, points in groupby(run, lambda point: point.expected is not None)
            if is_scored
        ]

    def _line(self, points: Iterable[tuple[float, float]]) -> str:
        # The closing `h0` draws a lone point as a dot.
        return "M" + "L".join(f"{self.x(ts)} {self.y(value)}" for ts, value in points) + "h0"


def _expected(run: Sequence[AlphaPoint]) -> list[tuple[float, float]]:
    return [(point.ts, point.expected) for point in run if point.expected is not None]
