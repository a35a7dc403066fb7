"""Every threshold that can page, from one budget of false pages a month.

All tests speak in e-values: evidence whose mean is at most 1 while nothing is wrong. By Markov's
inequality, a trial then reaches a threshold A with a chance of at most 1 / A. So a test that may
spend b false pages a month, and makes n trials in that time, needs A = n / b.

Requests are counted by the records' own times. Rollouts, falls and rounds of probes cannot be
counted ahead, so each draws on an `Allowance`. Tickets spend nothing.

>>> pace = Pace()
>>> for second in range(1000):
...     pace.count(second)
>>> f"{threshold('fleet', false_pages_per_month=1, trials_per_month=pace.per_month):.1e}"
'2.6e+07'
"""

from typing import Literal

import msgspec

MONTH_S = 30 * 86400
Test = Literal["fleet", "replica", "new_version", "breadth", "probes", "dead", "degenerate"]
SHARES: dict[Test, float] = {
    "fleet": 0.1,
    "replica": 0.35,
    "new_version": 0.2,
    "breadth": 0.2,
    "probes": 0.1,
    "dead": 0.025,
    "degenerate": 0.025,
}
"""They add up to 1. A delay grows with the logarithm of a share, so the slowest test has most."""
_PACE_MEMORY = 10_000
_OCCASIONS_PER_MONTH = 30
"""One a day. With more, each gets a stricter level, and the budget holds all the same."""


def threshold(test: Test, *, false_pages_per_month: float, trials_per_month: float) -> float:
    """The e-value at which `test` may page. A trial is a request, a window or a round."""
    return max(1.0, trials_per_month) / (SHARES[test] * false_pages_per_month)


class Pace(msgspec.Struct, array_like=True):
    """How many trials a month there are at the recent rate, by the records' own times."""

    trials: float = 0.0
    elapsed_s: float = 0.0
    latest_ts: float | None = None

    def count(self, ts: float, trials: float = 1) -> None:
        if self.latest_ts is None:
            self.latest_ts = ts
        elif ts > self.latest_ts:  # a record that comes late adds a trial, and no time
            self.elapsed_s += ts - self.latest_ts
            self.latest_ts = ts
        self.trials += trials
        if self.trials > 2 * _PACE_MEMORY:
            self.trials, self.elapsed_s = self.trials / 2, self.elapsed_s / 2

    @property
    def per_month(self) -> float:
        return self.trials * MONTH_S / max(1.0, self.elapsed_s)


class Allowance(msgspec.Struct, array_like=True):
    """Shares a test's budget out among occasions that nobody can count ahead, such as rollouts.

    The allowance fills up over a month, and each occasion takes a fixed part of what is there.
    This is alpha spending (Lan and DeMets, 1983) with an income, so it never runs out.

    >>> allowance = Allowance()
    >>> [round(allowance.spend("new_version", 0, false_pages_per_month=1)) for _ in range(3)]
    [150, 155, 161]
    """

    months: float = 1.0
    spent_at: float | None = None

    def spend(self, test: Test, now: float, *, false_pages_per_month: float) -> float:
        """The e-value at which this one occasion may page."""
        if self.spent_at is not None and now > self.spent_at:
            self.months = min(1.0, self.months + (now - self.spent_at) / MONTH_S)
        self.spent_at = max(now, self.spent_at or now)
        occasions = _OCCASIONS_PER_MONTH / self.months
        self.months = max(1e-9, self.months - 1 / occasions)
        return threshold(
            test, false_pages_per_month=false_pages_per_month, trials_per_month=occasions
        )
