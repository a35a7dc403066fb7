"""A Shiryaev-Roberts e-detector: evidence that the mean of a bounded series has turned positive.

It bets on each value at four stakes, and starts a fresh bet at every step. While the values have
a mean of at most zero, given those before, the chance that its wealth reaches A within N steps is
at most N/A, whatever their distribution. The method is that of Shin, Ramdas and Rinaldo (2024).

>>> detector = EDetector()
>>> max(detector.bet(value) for value in [1, -1.2] * 500) < 1000
True
>>> next(n for n in range(1, 100) if detector.bet(1.5) > 1e6)
25
"""

from collections.abc import Sequence

import msgspec

LARGEST_LOSS = 1.95
"""Lower values count as minus this, so that no bet can lose all."""


class EDetector(msgspec.Struct, array_like=True, gc=False):
    # Four fields, not a list, because this runs several times for each request.
    tiny: float = 0.0
    small: float = 0.0
    medium: float = 0.0
    large: float = 0.0

    @classmethod
    def starting_at(cls, wealth: float) -> "EDetector":
        """With a head start of p times A, it is also a one-off test at level p."""
        return cls(wealth, wealth, wealth, wealth)

    @property
    def wealth(self) -> float:
        return (self.tiny + self.small + self.medium + self.large) / 4

    def bet(self, value: float) -> float:
        """Returns the wealth."""
        if value < -LARGEST_LOSS:
            value = -LARGEST_LOSS
        self.tiny = tiny = (self.tiny + 1) * (1 + 0.1 * value)
        self.small = small = (self.small + 1) * (1 + 0.2 * value)
        self.medium = medium = (self.medium + 1) * (1 + 0.33 * value)
        self.large = large = (self.large + 1) * (1 + 0.5 * value)
        return (tiny + small + medium + large) / 4

    def limit(self, wealth: float) -> None:
        """Forget evidence beyond `wealth`, so that it can fade again."""
        self.tiny, self.small = min(self.tiny, wealth), min(self.small, wealth)
        self.medium, self.large = min(self.medium, wealth), min(self.large, wealth)


def change_point(values: Sequence[float]) -> int:
    """Where a mean of zero most likely turned positive: the index of the first value after it."""
    best, best_start, total = 0.0, 0, 0.0
    for count, value in enumerate(reversed(values), 1):
        total += value
        if total > 0 and total * total / count >= best:
            best, best_start = total * total / count, len(values) - count
    return best_start
