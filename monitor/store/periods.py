"""Cover a span with few rollups: whole days in its middle, and finer periods at its ends."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import sqlalchemy as sa

from specwatch.monitor.store import schema
from specwatch.monitor.store.rollups import DAY, PERIODS

_MOST_PERIODS = 200


class PeriodRange(NamedTuple):
    """A span that starts and ends on a period of `finest_s`."""

    since: int
    until: int
    finest_s: int

    @classmethod
    def around(cls, since: float, until: float, width_s: int) -> "PeriodRange":
        return cls(int(since // width_s * width_s), ceil(until / width_s) * width_s, width_s)

    @property
    def step_s(self) -> int:
        """Of a plot."""
        fits = (w for w in PERIODS if (self.until - self.since) / w <= _MOST_PERIODS)
        return max(self.finest_s, next(fits, DAY))

    def part(self, since: float, until: float, finest_s: int = 0) -> "PeriodRange":
        since, until = max(since, self.since), min(until, self.until)
        return self.around(since, until, max(finest_s, self.finest_s))

    def rows(self, table: sa.Table, widest_s: int = DAY) -> list[sa.ColumnElement[bool]]:
        """Conditions that together select each moment once, each a range of the primary key."""
        widths = [w for w in reversed(PERIODS) if self.finest_s <= w <= widest_s]
        return [
            (table.c.width_s == width_s) & table.c.ts.between(since, until - 1)
            for width_s, since, until in _tiles(self.since, self.until, widths)
        ]


def _tiles(since: int, until: int, widths: list[int]) -> Iterator[tuple[int, int, int]]:
    """
    >>> list(_tiles(5, 32, [10, 1]))
    [(1, 5, 10), (10, 10, 30), (1, 30, 32)]
    """
    if since >= until:
        return
    width, finer = widths[0], widths[1:]
    first, last = -(-since // width) * width, until // width * width
    if first >= last:
        yield from _tiles(since, until, finer)
    else:
        yield from _tiles(since, first, finer)
        yield width, first, last
        yield from _tiles(last, until, finer)


def read_positions(
    db: sa.Connection, deployment_id: int, window: PeriodRange
) -> list[tuple[float, float]]:
    """Tokens offered and accepted at each position."""
    table = schema.positions
    query = sa.select(table.c.position, sa.func.sum(table.c.drafted), sa.func.sum(table.c.accepted))
    query = query.filter_by(deployment_id=deployment_id).group_by(table.c.position)
    sums: dict[int, tuple[float, float]] = {}
    for rows in window.rows(table):
        for position, offered, accepted in db.execute(query.where(rows)):
            before = sums.get(position, (0.0, 0.0))
            sums[position] = before[0] + offered, before[1] + accepted
    return [sums[position] for position in sorted(sums)]
