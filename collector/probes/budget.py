"""The cap on probes, which holds however many rounds are asked for."""

_BURST_SHARE = 0.25


class Budget:
    """A token bucket. A quarter of the hour's probes may go at once, and the rest evenly.

    >>> budget = Budget(per_hour=8)
    >>> [budget.take(now=0) for _ in range(3)]
    [0.0, 0.0, 600.0]
    """

    def __init__(self, per_hour: int) -> None:
        self._burst = max(1, int(per_hour * _BURST_SHARE))
        self._spacing_s = 3600 / max(1, per_hour - self._burst)
        self._full_at = float("-inf")

    def take(self, now: float) -> float:
        """Reserve one probe, and return how many seconds it must wait."""
        self._full_at = max(self._full_at, now) + self._spacing_s
        return max(0.0, self._full_at - self._burst * self._spacing_s - now)
