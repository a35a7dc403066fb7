"""A shift or a fault that is believed, with its evidence, until it is over."""

from collections.abc import Sequence
from statistics import fmean

import msgspec
import numpy as np

from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.stats.margin import margin
from specwatch.drift.stats.shifts import LEAST_SHIFT
from specwatch.finding import Grounds

_BEFORE_ROWS = 200
_RECOVERY_EVIDENCE = 14.0
"""A log-likelihood ratio that chance reaches about once in a million requests."""
_RECOVERY_ROWS = 50
MAX_REPLICAS = 1024


class Alarm(msgspec.Struct, kw_only=True):
    grounds: Grounds | None = None
    first_number: int
    change_at: float
    before: list[Scored] = []
    rows: list[Scored]
    """The latest that show it. Those of a recovery never water them down."""
    requests: int
    replicas: set[str]
    size: float = 0.0
    """The recent mean score, which a recovery is tested against."""
    recovery: float = 0.0
    """A CUSUM of the evidence that it is over."""
    recovering: list[Scored] = []

    @classmethod
    def of(
        cls, rows: Sequence[Scored], grounds: Grounds | None = None, before: Sequence[Scored] = ()
    ) -> "Alarm":
        return cls(
            grounds=grounds,
            first_number=rows[0].number,
            change_at=rows[0].sample.ts,
            before=list(before[-_BEFORE_ROWS:]),
            rows=list(rows),
            requests=len(rows),
            replicas={row.sample.replica for row in rows},
        )

    def add(self, row: Scored, relief: float, most_rows: int) -> None:
        """`relief` is the request's evidence of a recovery, and negative if it shows the fault."""
        if row.sample.ts < self.change_at:  # from a late spool, so it says nothing of the present
            return
        self.recovery += relief
        self.recovering.append(row)
        if self.recovery <= 0 or len(self.recovering) >= 2 * most_rows:
            self.rows += self.recovering
            self.requests += len(self.recovering)
            if len(self.replicas) < MAX_REPLICAS:
                self.replicas.update([row.sample.replica for row in self.recovering])
            self.recovery, self.recovering = 0.0, []
            if len(self.rows) > 1.2 * most_rows:
                del self.rows[:-most_rows]

    def follow_shift(self, row: Scored, direction: int, most_rows: int) -> bool:
        """Take the next request. True if the shift is over."""
        if self.requests % _RECOVERY_ROWS == 0 or not self.size:
            self.size = max(LEAST_SHIFT, direction * fmean([row.score for row in self.rows[-500:]]))
        self.add(row, self.size * (self.size / 2 - direction * row.score), most_rows)
        count = len(self.recovering)
        if self.recovery < _RECOVERY_EVIDENCE or count < _RECOVERY_ROWS or count % 10:
            return False
        # A shift that has only shrunk, as in the middle of a rollback, goes on.
        latest = self.recovering[-2 * _RECOVERY_ROWS :]
        allowed = margin(latest, np.ones(len(latest)), direction)
        return direction * fmean([row.score for row in latest]) < max(allowed, LEAST_SHIFT) / 2
