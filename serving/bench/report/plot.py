"""The geometry of a grouped bar plot with intervals. The page's template draws it as SVG."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from specwatch.finding import Estimate


class PlotLine(NamedTuple):
    name: str
    points: dict[int, Estimate]
    """By the index of their group."""


class Bar(NamedTuple):
    series: int
    x: float
    width: float
    span: Estimate


@dataclass(frozen=True)
class Plot:
    title: str
    groups: list[str]
    series: list[PlotLine]
    """An arm has the same place in every plot, and so the same colour."""
    reference: float | None = None

    width, height = 480, 250
    left, top, bottom = 52, 12, 222

    def ticks(self) -> list[float]:
        """From 0, in steps of 1, 2 or 5 times a power of ten."""
        highs = [span.high for series in self.series for span in series.points.values()]
        largest = max([*highs, self.reference or 0]) or 1
        power = 10.0 ** math.floor(math.log10(largest / 5))
        step = next(power * m for m in (1, 2, 5, 10) if largest / (power * m) <= 5)
        return [round(n * step, 9) for n in range(math.ceil(largest / step) + 1)]

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * value / self.ticks()[-1], 1)

    def centre(self, group: int) -> float:
        return round(self.left + (group + 0.5) * (self.width - self.left) / len(self.groups), 1)

    def bars(self) -> list[Bar]:
        drawn = [(index, series) for index, series in enumerate(self.series) if series.points]
        if not drawn:
            return []
        width = min(36, 0.8 * (self.width - self.left) / len(self.groups) / len(drawn))
        return [
            Bar(index, round(self.centre(group) + (n - len(drawn) / 2) * width, 1), width - 2, span)
            for n, (index, series) in enumerate(drawn)
            for group, span in series.points.items()
        ]
