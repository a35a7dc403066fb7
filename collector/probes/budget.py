"""The cap on probes, which holds however many rounds are asked for."""


class ProbeBudget:
    """A token bucket. Half of the hour's probes may go at once, and the rest evenly.

    >>> budget = ProbeBudget(per_hour=4)
    >>> [budget.take(now=0) for _ in range(3)]
    [0.0, 0.0, 1800.0]
    """

    def __init__(self, per_hour: int) -> None:
        burst = max(1, per_hour // 2)
        self._spacing_s = 3600 / max(1, per_hour - burst)
        self._depth_s = burst * self._spacing_s
        self._full_at = float("-inf")

    def take(self, now: float) -> float:
        """Reserve one probe, and return how many seconds it must wait."""
        self._full_at = max(self._full_at, now) + self._spacing_s
        return max(0.0, self._full_at - self._depth_s - now)

    def rest_s(self, now: float) -> float:
        """How long a routine round should wait, so that a rollout and its rollback need not."""
        return max(0.0, self._full_at - self._depth_s / 4 - now)
