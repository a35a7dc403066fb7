"""The share of the engine's verify steps that the tap or the relay saw, over recent minutes."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from specwatch.engines.sample import EngineSample

SPAN_S = 300.0


class _Interval(NamedTuple):
    ended_at: float
    seen_before: int
    steps: int
    output_tokens: int
    finished_tokens: int | None
    finished_steps: int | None
    finished: int


class StepCoverage:
    """It compares increases, never totals, so it holds through restarts of either side."""

    def __init__(self, sees_unfinished: bool) -> None:
        """The tap sees the steps of running requests; the relay hears of them only at the end."""
        self._sees_unfinished = sees_unfinished
        self._intervals: deque[_Interval] = deque()

    def clear(self) -> None:
        self._intervals.clear()

    def add(self, at: float, seen_before: int, windows: Sequence[EngineSample]) -> None:
        """`windows` are those of all ranks, and `seen_before` is our count when they began."""
        self._intervals.append(
            _Interval(
                at,
                seen_before,
                sum(window.steps or 0 for window in windows if not window.estimated),
                sum(window.output_tokens or 0 for window in windows),
                _sum_known([window.finished_tokens for window in windows]),
                _sum_known([window.finished_steps for window in windows]),
                sum(window.finished or 0 for window in windows),
            )
        )
        while self._intervals[0].ended_at < at - SPAN_S:
            self._intervals.popleft()

    def ratio(self, seen: int) -> float | None:
        """None while there was nothing to see."""
        visible = self._visible_steps()
        if not visible:
            return None
        return min(1.0, max(0, seen - self._intervals[0].seen_before) / visible)

    def _visible_steps(self) -> float:
        intervals = self._intervals
        steps = sum(interval.steps for interval in intervals)
        finished_steps = _sum_known([interval.finished_steps for interval in intervals])
        if self._sees_unfinished and finished_steps is not None:
            # SGLang's running count has up to one step for each request that had already left.
            finished = sum(interval.finished for interval in intervals)
            return max(steps - finished, min(steps, finished_steps))
        if self._sees_unfinished:
            return steps
        if finished_steps is not None:
            return finished_steps
        finished_tokens = _sum_known([interval.finished_tokens for interval in intervals])
        output_tokens = sum(interval.output_tokens for interval in intervals)
        if finished_tokens is None or not output_tokens:
            return steps
        return steps * finished_tokens / output_tokens


def _sum_known(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
