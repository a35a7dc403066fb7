"""The acceptance rate, request by request, in block characters."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from rich.text import Text

from specwatch.cli.demo.threshold import ServedRequest, pooled_rate

_ROWS, _TOP_RATE = 8, 0.4
_BLOCKS = " ▁▂▃▄▅▆▇█"
_AXIS_WIDTH = 7
_MAX_COLUMNS = 70


class ChartPart(NamedTuple):
    start: int
    name: str
    colour: str


def draw(
    served: Sequence[ServedRequest],
    total: int,
    phases: Sequence[ChartPart],
    line: float | None,
    width: int,
) -> Text:
    """`total` requests fill the width. `line` is the plain threshold, once there is one."""
    columns = max(1, min(_MAX_COLUMNS, width - _AXIS_WIDTH - 1))
    step = ceil(total / columns)
    bars = [
        (pooled_rate(served[start : start + step]), _phase_at(phases, start + step // 2).colour)
        for start in range(0, len(served) - step // 2, step)
    ]
    chart = Text(no_wrap=True, overflow="crop")
    chart.append("   acceptance rate", "dim")
    chart.append("   ┈┈ plain threshold\n" if line else "\n", "yellow")
    for row in reversed(range(_ROWS)):
        chart.append(f"   {_TOP_RATE * (row + 1) / _ROWS:.1f}▕" if row % 2 else "      ▕", "dim")
        has_line = line is not None and int(line / _TOP_RATE * _ROWS) == row
        for rate, colour in bars:
            eighths = min(8, max(0, round(8 * (rate / _TOP_RATE * _ROWS - row))))
            if has_line and not eighths:
                chart.append("┈", "yellow")
            else:
                chart.append(_BLOCKS[eighths], colour)
        if has_line:
            chart.append("┈" * (ceil(total / step) - len(bars)), "yellow")
        chart.rstrip()
        chart.append("\n")
    return chart + _names(phases, step, columns)


def _phase_at(phases: Sequence[ChartPart], request: int) -> ChartPart:
    return [phase for phase in phases if phase.start <= request][-1]


def _names(phases: Sequence[ChartPart], step: int, columns: int) -> Text:
    names = Text(" " * _AXIS_WIDTH)
    for phase in phases:
        column = _AXIS_WIDTH + min(round(phase.start / step), columns - len(phase.name))
        names.truncate(max(0, column - 1), overflow="crop", pad=True)
        names.append(f" {phase.name}", phase.colour)
    return names
