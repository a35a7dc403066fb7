"""What the monitor finds only in single requests, in one replica's reports: cliffs and loops."""

from collections.abc import Iterator

import msgspec

from specwatch.cli.inspect.figures import ENOUGH_MEANS, Figures, FigureSum
from specwatch.cli.inspect.inputs.readings import Reading
from specwatch.cli.inspect.symptoms import Stretch, Symptom
from specwatch.drift.draft_faults import is_cliff

_NEAR_TOTAL_RATE, _TOTAL_RATE = 0.9, 0.97
_JUMP = 4
"""Times fewer rejections than in the rest of the series. Code after chat has about half as many."""
_LEAST_REPORTS, _UNDRAFTED_REPORTS = 3, 6
_TOKENS_OF_MANY_REQUESTS = 6000
"""A long log has some stretch in which a few requests have a cliff of their own."""
_FEW_TOKENS = 3


class _Run(msgspec.Struct):
    """Reports in a row that may show a symptom."""

    since_s: float
    until_s: float | None = None
    tally: FigureSum = msgspec.field(default_factory=FigureSum)


class ReplicaSeries:
    def __init__(self, k: int | None) -> None:
        self._k, self.tally = k, FigureSum()
        self._open: dict[Symptom, _Run] = {}
        self._longest: dict[Symptom, _Run] = {}
        self._undrafted_at_s: list[float] = []
        """The first few of its latest reports without drafts."""

    def add(self, reading: Reading) -> None:
        self.tally.add(reading)
        if reading.has_acceptance:
            figures = FigureSum(reading).figures(reading.sample.k or self._k)
            self._follow("cliff", reading, _may_have_cliff(figures))
            self._follow("jump", reading, (figures.acceptance_rate or 0) >= _NEAR_TOTAL_RATE)
            self._undrafted_at_s.clear()
        elif reading.is_undrafted and len(self._undrafted_at_s) < _UNDRAFTED_REPORTS:
            self._undrafted_at_s.append(reading.at_s)

    def stretches(self, name: str) -> Iterator[Stretch]:
        whole = self.tally.figures(self._k)
        if len(self._undrafted_at_s) == _UNDRAFTED_REPORTS:
            yield Stretch("undrafted", name, self._undrafted_at_s[0])
        if _is_enough(self.tally, whole) and (whole.acceptance_rate or 0) > _TOTAL_RATE:
            yield Stretch("all_accepted", name)
        if whole.is_enough and _has_cliff(whole):
            yield Stretch("cliff", name, figures=whole.per_position or ())
        elif run := self._longest.get("cliff"):
            part = run.tally.figures(self._k)
            if _has_cliff(part) and (part.drafted or 0) >= _TOKENS_OF_MANY_REQUESTS:
                yield Stretch("cliff", name, run.since_s, run.until_s, part.per_position or ())
        run = self._longest.get("jump")
        if run and _is_enough(run.tally, part := run.tally.figures(self._k)):
            share = (part.drafted or run.tally.measured) / (whole.drafted or self.tally.measured)
            rate = part.acceptance_rate or 0
            rest = ((whole.acceptance_rate or 0) - share * rate) / (1 - share) if share < 1 else 1
            if rest < _NEAR_TOTAL_RATE and _JUMP * (1 - rate) < 1 - rest:
                yield Stretch("jump", name, run.since_s, run.until_s, (rate, max(0.0, rest)))

    def _follow(self, symptom: Symptom, reading: Reading, goes_on: bool) -> None:
        if goes_on:
            run = self._open.get(symptom) or self._open.setdefault(symptom, _Run(reading.at_s))
            run.tally.add(reading)
            longest = self._longest.get(symptom)
            if run.tally.measured > (longest.tally.measured if longest else _LEAST_REPORTS - 1):
                self._longest[symptom] = run
        elif ended := self._open.pop(symptom, None):
            ended.until_s = reading.at_s


def _is_enough(tally: FigureSum, figures: Figures) -> bool:
    return figures.is_enough if figures.tokens_tried else tally.measured >= ENOUGH_MEANS


def _has_cliff(figures: Figures) -> bool:
    """Only at a fixed k, which alpha shows: a position that was not drafted is not accepted."""
    first, *later = figures.per_position or [0.0]
    return bool(figures.alpha and first and later) and is_cliff(first, later[0] / first)


def _may_have_cliff(figures: Figures) -> bool:
    """Of one report, which may be too small to show it."""
    first, second, *_ = *(figures.per_position or []), 1.0, 1.0
    is_small = figures.alpha is not None and second * (figures.steps or 0) < _FEW_TOKENS
    return _has_cliff(figures) or (is_small and second <= first / 4)
