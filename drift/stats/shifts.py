"""Decide whether a run of scored requests shows a shift, and on what grounds.

A shift must pass three tests: the evidence reaches the budget's threshold beyond the margin; the
change of acceptance length is large enough to matter, since at thousands of requests a second any
tiny change is significant; and there are grounds to rule out traffic.
"""

from collections.abc import Sequence
from math import log
from operator import attrgetter
from statistics import median_low
from typing import NamedTuple

import numpy as np

from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.stats.dependence import REPEAT_CORRELATION, Floats, variance_inflation, weights
from specwatch.drift.stats.effect_size import length_change
from specwatch.drift.stats.margin import margin, worth_of
from specwatch.drift.stats.ruling_out_traffic import LEAST_HISTORY, Breadth, breadth, others_level
from specwatch.drift.stats.sequential import change_evidence, step_evidence
from specwatch.finding import Grounds

LEAST_SHIFT = 0.15
"""In deviations: about 2% of acceptance length. Runs and recoveries are measured against it."""
_LEAST_ROWS = 30
"""Fewer in a row may be one burst, whatever their hashes say."""
_HISTORY_ROWS, _STRETCH = 2000, 400


class ShiftQuery(NamedTuple):
    rows: Sequence[Scored]
    direction: int
    threshold: float
    min_length_change: float
    recent: Sequence[Scored]
    """The deployment's latest requests, apart from those that an alarm covers."""
    known_start: bool = False
    """Whether the rows start at a change of version, and not where they look worst."""
    one_replica: bool = False


class Shift(NamedTuple):
    rows: Sequence[Scored]
    worth: Floats
    before: Sequence[Scored]
    margin: float


def find_shift(question: ShiftQuery) -> Shift | None:
    """The requests since the change, if they are beyond chance and their change matters."""
    rows = question.rows
    worth = worth_of(rows, REPEAT_CORRELATION)
    if not question.known_start:
        log_evidence, start = change_evidence(_scores(question, rows) - LEAST_SHIFT / 3, worth)
        if log_evidence < log(question.threshold) or len(rows) - start < _LEAST_ROWS:
            return None
        rows = rows[start:]
        worth = worth_of(rows, REPEAT_CORRELATION)
    shift = Shift(
        rows, worth, (), margin(rows, worth, question.direction, lean=question.one_replica)
    )
    size = -question.direction * length_change(rows)
    if size < question.min_length_change or not _is_beyond(question, shift, shift.margin):
        return None
    before = [row for row in question.recent if row.number < rows[0].number][-_HISTORY_ROWS:]
    inflation = _inflation(question, shift, before)
    shift = Shift(rows, worth / inflation, before, shift.margin)
    return shift if _is_beyond(question, shift, shift.margin) else None


def find_grounds(
    question: ShiftQuery, shift: Shift, least_z: float, *, by_breadth: bool = True
) -> tuple[Grounds | None, Breadth]:
    rows, first = shift.rows, shift.rows[0].sample
    worth = np.minimum(shift.worth, worth_of(rows))
    history = shift.before
    if question.one_replica and len(history) < LEAST_HISTORY:  # its peers show what else there is
        history = [row for row in question.recent if row.sample.replica != first.replica]
    spread = breadth(rows, _scores(question, rows), worth, history, least_z, even_z=least_z / 2)
    if spread.holds and by_breadth:
        return "breadth", spread
    last_ts = max(row.sample.ts for row in rows)
    meanwhile = [row for row in question.recent if first.ts <= row.sample.ts <= last_ts]
    others = [row for row in meanwhile if row.sample.version != first.version]
    # Routers pin tenants and prefixes to replicas, so among several kinds a replica needs breadth.
    if question.one_replica and spread.sorts is False:
        others = [row for row in meanwhile if row.sample.replica != first.replica]
    if _stands_out(question, shift, others):
        return "contrast", spread
    if question.known_start and _is_step(question, shift):
        # A launch may change the traffic too, so the rest must at least lean the same way.
        leaning = breadth(
            rows, _scores(question, rows), worth, shift.before, least_z / 2, even=1 / 2
        )
        if leaning.holds or leaning.sorts is False:
            return "step", spread
    return None, spread


def _scores(question: ShiftQuery, rows: Sequence[Scored]) -> Floats:
    return np.array([question.direction * row.score for row in rows])


def _is_beyond(question: ShiftQuery, shift: Shift, level: float) -> bool:
    values = _scores(question, shift.rows) - level
    if question.known_start:
        return step_evidence(values, shift.worth) >= log(question.threshold)
    return change_evidence(values, shift.worth)[0] >= log(question.threshold)


def _inflation(question: ShiftQuery, shift: Shift, before: Sequence[Scored]) -> float:
    """The larger of what the run itself shows, and what earlier requests showed."""
    own = variance_inflation(_scores(question, shift.rows), shift.worth)
    if question.one_replica:  # a router may keep each conversation on one replica
        before = sorted(before, key=attrgetter("sample.replica"))
    # An earlier shift looks like correlation too, but only in the stretch where it began or ended.
    stretches = [before[max(0, end - _STRETCH) : end] for end in range(len(before), 0, -_STRETCH)]
    earlier = [
        variance_inflation(_within_versions(question, rows), weights([row.sample for row in rows]))
        for rows in stretches
    ]
    return max(own, median_low(earlier or [1.0]))


def _within_versions(question: ShiftQuery, rows: Sequence[Scored]) -> Floats:
    """A version's own level is no correlation, and would hide a later fall."""
    scores, versions = _scores(question, rows), [row.sample.version for row in rows]
    for version in set(versions):
        own = np.array([each == version for each in versions])
        scores[own] -= scores[own].mean()
    return scores


def _stands_out(question: ShiftQuery, shift: Shift, others: Sequence[Scored]) -> bool:
    level = others_level(shift.rows, others, question.direction)
    return level is not None and _is_beyond(question, shift, max(level, shift.margin))


def _is_step(question: ShiftQuery, shift: Shift) -> bool:
    """The first half must show it too, or it began later than the version did."""
    scores = _scores(question, shift.rows)
    began_at_once = scores[: len(scores) // 2].mean() > scores.mean() / 2
    return bool(began_at_once) and _stands_out(question, shift, shift.before[-500:])
