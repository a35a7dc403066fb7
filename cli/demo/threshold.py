"""The alert that most teams have: the pooled acceptance rate, against a fixed line."""

from collections.abc import Sequence
from typing import NamedTuple

WINDOW_REQUESTS = 500
DROP = 0.10


class ServedRequest(NamedTuple):
    ts: float
    drafted: int
    accepted: int


def pooled_rate(served: Sequence[ServedRequest]) -> float:
    return sum(s.accepted for s in served) / max(1, sum(s.drafted for s in served))


def fires_after(served: Sequence[ServedRequest], start: int, line: float) -> int | None:
    """How many requests from `start` on it takes the window's rate to fall under the line."""
    for end in range(start + 1, len(served) + 1):
        if pooled_rate(served[max(0, end - WINDOW_REQUESTS) : end]) < line:
            return end - start
    return None
