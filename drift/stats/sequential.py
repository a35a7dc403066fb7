"""Sequential tests on bounded scores: a cheap trigger, the evidence behind it, and a recovery.

The evidence is a Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo, 2024). It bets on each
value at a few stakes, and starts a fresh bet at every step. While the values have a mean of at
most zero, given those before, the chance that it reaches A within N steps is at most N / A,
whatever their distribution.

Callers estimate the weights and the margin from the same requests, so the bound is approximate.
`benchmarks.drift.budget` checks it as a rate.

>>> values = np.array([1, -1.2] * 500 + [1.5] * 30)
>>> log_evidence, start = change_evidence(values, np.ones(len(values)))
>>> round(log_evidence), start
(21, 1000)
"""

from math import log

import msgspec
import numpy as np

from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.stats.dependence import Floats

STAKES = (0.25, 0.5, 0.67)
"""The best stake is about the mean of the scores. The largest cannot quite lose all."""
_LARGEST_LOSS = 1.45
"""The lowest score, less a usual margin. Lower values count as this."""
LONGEST_RUN = 1500
_LOOK_GROWTH = 1.03
"""A run is looked at each time its level has grown so much, and a long run, which is dear to
look at, by up to a quarter more."""


def change_evidence(
    values: Floats, worth: Floats, stakes: tuple[float, ...] = STAKES
) -> tuple[float, int]:
    """The log of the evidence that the mean turned positive somewhere, and the likeliest index."""
    by_start = np.logaddexp.reduce(_gains(values, worth, stakes)[:, ::-1].cumsum(axis=1)[:, ::-1])
    return float(np.logaddexp.reduce(by_start)) - log(len(stakes)), int(by_start.argmax())


def step_evidence(values: Floats, worth: Floats) -> float:
    """The same for a change at the first value. By Ville's inequality it may be read any time."""
    return float(np.logaddexp.reduce(_gains(values, worth, STAKES).sum(axis=1))) - log(len(STAKES))


def _gains(values: Floats, worth: Floats, stakes: tuple[float, ...]) -> Floats:
    """A bet to the power of its worth stays fair under dependence, by Hölder's inequality."""
    return np.asarray(worth * np.log1p(np.outer(stakes, np.maximum(values, -_LARGEST_LOSS))))


class Run(msgspec.Struct, array_like=True, gc=False):
    """The requests since a CUSUM (Page, 1954) last stood at 0. It only says when to look."""

    level: float = 0.0
    rows: list[Scored] = []
    next_level: float = 0.0
    unseen_rows: int = 0

    def add(self, row: Scored, value: float, trigger: float) -> bool:
        """True if the run is worth a look."""
        level = self.level + value
        if level <= 0:
            if self.rows:
                self.clear()
            return False
        self.level = level
        self.rows.append(row)
        if level < trigger and len(self.rows) <= LONGEST_RUN:
            return False
        self.unseen_rows += 1
        if level < self.next_level and self.unseen_rows < len(self.rows):
            return False
        if len(self.rows) > LONGEST_RUN:
            # A level that a long run has piled up would take as long to drain.
            self.level *= LONGEST_RUN / len(self.rows)
            del self.rows[:-LONGEST_RUN]
        growth = _LOOK_GROWTH + len(self.rows) / LONGEST_RUN / 4
        self.next_level, self.unseen_rows = growth * self.level, 0
        return True

    def clear(self) -> None:
        self.level = self.next_level = 0.0
        self.rows, self.unseen_rows = [], 0
