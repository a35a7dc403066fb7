"""Acceptance over several readings: all of them, those of one replica, or a stretch of a log."""

from collections.abc import Callable
from math import ceil

import msgspec

from specwatch.acceptance import Totals, sum_of_totals
from specwatch.cli.inspect.inputs.readings import Reading
from specwatch.drift.detectors.counted_replica import USUAL_K
from specwatch.engines.sample import totals_of_counts

MAX_TIMELINE_ROWS = 24
ENOUGH_DRAFTED = 1000
ENOUGH_MEANS = 10
"""Of readings that give only a mean, which may be of a single step."""
_MOST = 0.9
"""Of the drafted tokens. A figure that only some readings give must cover so many."""
_NO_COUNTS = Totals(steps=0, drafted=0, accepted=0)


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    steps: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    acceptance_rate: float | None = None
    acceptance_length: float | None = None
    alpha: float | None = None
    per_position: list[float] | None = None
    """Accepted over drafted at each draft position, from 0."""

    @property
    def tokens_tried(self) -> int | None:
        """At least so many were drafted. None for an engine's own mean over many steps."""
        if self.drafted is None and self.steps:
            return max(self.steps, self.accepted or 0)
        return self.drafted

    @property
    def is_enough(self) -> bool:
        return self.tokens_tried is None or self.tokens_tried >= ENOUGH_DRAFTED

    def length(self, k: int | None) -> float:
        """The acceptance length, estimated where there are no steps."""
        return self.acceptance_length or 1 + (self.acceptance_rate or 0) * (k or USUAL_K)


class NamedFigures(Figures, frozen=True, kw_only=True):
    name: str
    """A replica, or the time of a stretch's first line."""
    running: int | None = None


class _Mean(msgspec.Struct):
    total: float = 0.0
    weight: float = 0.0

    def add(self, value: float, weight: float = 1) -> None:
        self.total += value * weight
        self.weight += weight

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None


class FigureSum:
    """Adds readings up, and keeps none."""

    def __init__(self, *readings: Reading) -> None:
        self.measured = self.prefix_queried = self.prefix_hit = 0
        self.has_counts = self.lacks_drafts_by_position = False
        self._all = self._with_positions = _NO_COUNTS
        self._gauge, self._running = _Mean(), _Mean()
        self._steps: int | None = None
        self._accepted: int | None = None
        for reading in readings:
            self.add(reading)

    def add(self, reading: Reading) -> None:
        sample, totals = reading.sample, reading.totals
        self.measured += reading.has_acceptance
        self.prefix_queried += sample.prefix_queried or 0
        self.prefix_hit += sample.prefix_hit or 0
        if sample.running is not None:
            self._running.add(sample.running)
        if totals:
            self.has_counts = True
            if totals.drafted:
                self._add_counts(totals)
        elif sample.speculation:
            if sample.gauge_length:  # it weighs as much as the batch that it was read at
                self._gauge.add(sample.gauge_length, sample.running or 1)
            if sample.steps is not None:
                self._steps = (self._steps or 0) + sample.steps
            if sample.accepted is not None:
                self._accepted = (self._accepted or 0) + sample.accepted

    def figures(self, k: int | None) -> Figures:
        if not self.has_counts:
            return self._without_drafted_tokens(k)
        counts, some = self._all, self._with_positions
        alpha = shares = None
        if some.drafted and some.drafted >= _MOST * counts.drafted:
            reached, tried = some.position_accepted or (), some.position_drafted or ()
            # A few short drafts may not matter in the sum.
            pooled = totals_of_counts(
                some.steps, some.drafted, some.accepted, reached, None, some.offered
            )
            alpha = (pooled if some.rejections is None else some).alpha
            shares = [min(1.0, a / b) for a, b in zip(reached, tried, strict=False) if b]
        return Figures(
            steps=counts.steps,
            drafted=counts.drafted,
            accepted=counts.accepted,
            acceptance_rate=counts.acceptance_rate,
            acceptance_length=counts.acceptance_length,
            alpha=alpha,
            per_position=shares,
        )

    def part(self, name: str, k: int | None) -> NamedFigures:
        running = self._running.value
        figures = msgspec.structs.asdict(self.figures(k))
        return NamedFigures(
            name=name, running=None if running is None else round(running), **figures
        )

    def _add_counts(self, totals: Totals) -> None:
        self._all = sum_of_totals((self._all, totals)) if self._all.drafted else totals
        if totals.position_accepted and totals.steps:
            if not totals.position_drafted:  # every step stands in
                self.lacks_drafts_by_position = True
                tried = [totals.steps] * len(totals.position_accepted)
                totals = msgspec.structs.replace(totals, position_drafted=tried)
            some = self._with_positions
            self._with_positions = sum_of_totals((some, totals)) if some.drafted else totals

    def _without_drafted_tokens(self, k: int | None) -> Figures:
        steps, accepted = self._steps, self._accepted
        length = 1 + accepted / steps if steps and accepted is not None else self._gauge.value
        rate = min(1.0, (length - 1) / k) if length and k else None
        return Figures(
            steps=steps, accepted=accepted, acceptance_length=length, acceptance_rate=rate
        )


class LogTimeline:
    """A log in stretches of about equally many reports. Those of one second stay together."""

    def __init__(self, measured: int) -> None:
        self._size = ceil(measured / MAX_TIMELINE_ROWS)
        self._rows: list[tuple[float, FigureSum]] = []
        self._at_s: float | None = None

    def add(self, reading: Reading) -> None:
        is_full = not self._rows or self._rows[-1][1].measured >= self._size
        has_room = len(self._rows) < MAX_TIMELINE_ROWS
        if reading.has_acceptance and is_full and has_room and reading.at_s != self._at_s:
            self._rows.append((reading.at_s, FigureSum()))
        if reading.has_acceptance:
            self._at_s = reading.at_s
            self._rows[-1][1].add(reading)

    def parts(self, k: int | None, time_at: Callable[[float], str]) -> list[NamedFigures]:
        parts = [tally.part(time_at(at_s), k) for at_s, tally in self._rows]
        return parts if len(parts) > 1 else []
