"""Watch a version and each of its replicas for a dead draft, which needs no baseline to be seen.

Each request gives a value from -1 to 1, and healthy traffic has a mean below 0. The same
e-detector as for shifts then bets on the values, at a threshold from the same budget.

Once there is a baseline, traffic must be ruled out too: it pages from the start of a new version,
on familiar requests with breadth, or where all traffic is of one kind.
"""

from collections.abc import Sequence
from math import log

import numpy as np

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import NO_BASELINE, Scored
from specwatch.drift.detectors.requests.state import SharedState
from specwatch.drift.detectors.requests.version_group import Stream, VersionGroup
from specwatch.drift.draft_faults import DEAD_LENGTH
from specwatch.drift.stats.dependence import REPEAT_CORRELATION, Floats, weights
from specwatch.drift.stats.ruling_out_traffic import breadth, is_all_traffic
from specwatch.drift.stats.sequential import Run, change_evidence

_PARTS = 4
"""Probes and counters have half of the budget's share. The rest is for the whole and replicas."""
_STAKES = (0.9,)
_OVER_AFTER = 12
"""Healthy requests, less faulty ones. While a fault lasts, chance never gives that many."""
_MOST_ROWS = 200
_LEAST_Z = 3.0


def watch(
    group: VersionGroup, own: Stream, row: Scored, baseline: Baseline | None, shared: SharedState
) -> bool:
    """True if an alarm began or ended."""
    changed, value = False, _value(row)
    for stream in (own, group.whole):
        if (alarm := stream.alarms.get("dead")) is not None:
            alarm.add(row, -value, _MOST_ROWS)
            if alarm.recovery >= _OVER_AFTER:
                del stream.alarms["dead"]
                changed = True
        elif value > 0 or "dead" in stream.runs:
            changed |= _look_out(group, stream, row, baseline, shared)
    return changed


def _value(row: Scored) -> float:
    return max(-1.0, (DEAD_LENGTH - row.sample.length) / (DEAD_LENGTH - 1))


def _values(rows: Sequence[Scored]) -> Floats:
    return np.array(list(map(_value, rows)))


def _look_out(
    group: VersionGroup, stream: Stream, row: Scored, baseline: Baseline | None, shared: SharedState
) -> bool:
    run = stream.runs.setdefault("dead", Run())
    due = run.add(row, _value(row), shared.trigger)
    del run.rows[: -2 * _MOST_ROWS]
    run.level = min(run.level, 2 * shared.trigger + _OVER_AFTER)
    if not run.rows:
        del stream.runs["dead"]
    if not due:
        return False
    worth = weights([row.sample for row in run.rows], REPEAT_CORRELATION)
    log_evidence, start = change_evidence(_values(run.rows), worth, _STAKES)
    rows = run.rows[start:]
    if log_evidence < log(shared.threshold("dead", _PARTS)):
        return False
    if not _is_beyond_traffic(group, rows, baseline, shared):
        return False
    replica = None if stream is group.whole else row.sample.replica
    group.raise_alarm("dead", rows, None, (), replica)
    del stream.runs["dead"]
    shared.misfits.withdraw(rows[0].number)
    return True


def _is_beyond_traffic(
    group: VersionGroup, rows: Sequence[Scored], baseline: Baseline | None, shared: SharedState
) -> bool:
    """A healthy draft is as good as dead on a language that it never saw."""
    from_the_start = bool(group.changes) and group.requests <= 1.25 * len(rows)
    is_blind = sum(row.strange == NO_BASELINE for row in rows) > len(rows) / 2
    if from_the_start or is_blind or baseline is None:
        return True
    known = [
        row
        for row in rows
        if row.strange is None or row.strange.axis == "output"
        if row.expected > 0.2 and not shared.misfits.covering(row)
    ]
    if len(known) < len(rows) / 2:
        return False
    before = [row for row in shared.recent if row.number < rows[0].number]
    worth = 4 * weights([row.sample for row in known])
    spread = breadth(known, _values(known), worth, before, _LEAST_Z)
    if spread.sorts is None:
        return is_all_traffic(known, baseline)
    return spread.holds or not spread.sorts
