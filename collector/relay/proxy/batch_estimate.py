"""Estimate each request's batch from the requests in flight beside it."""

from time import monotonic


class BatchEstimate:
    """Integrates the number of outputs being generated over time, so a request costs O(1)."""

    def __init__(self) -> None:
        self._in_flight = 0
        self._area = 0.0
        self._changed_at = monotonic()

    def enter(self, choices: int) -> tuple[float, float]:
        self._change(choices)
        return self._changed_at, self._area

    def leave(self, choices: int, entered: tuple[float, float]) -> int:
        """The mean number in flight since `entered`."""
        last = self._in_flight
        self._change(-choices)
        elapsed_s, area = self._changed_at - entered[0], self._area - entered[1]
        return max(1, round(area / elapsed_s)) if elapsed_s > 0 else last

    def _change(self, by: int) -> None:
        now = monotonic()
        self._area += self._in_flight * (now - self._changed_at)
        self._in_flight += by
        self._changed_at = now
