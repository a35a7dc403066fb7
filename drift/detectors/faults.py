"""Watch a cohort and each of its replicas for the gross faults that `outputs` describes."""

from collections.abc import Sequence
from math import log

import numpy as np

from specwatch.drift.baseline import Baseline
from specwatch.drift.cohort import Cohort, Stream
from specwatch.drift.context import Context
from specwatch.drift.dependence import weights
from specwatch.drift.detectors.outputs import Fault, start_of, value_for
from specwatch.drift.grounds import breadth
from specwatch.drift.scoring import NO_BASELINE, Scored
from specwatch.drift.sequential import Run

_PARTS = 4
"""Probes and counters have half of a fault's share. The rest is for the whole and its replicas."""
_OVER_AFTER = 12
"""Healthy requests, less faulty ones. While a fault lasts, chance never gives that many."""
_MOST_ROWS = 200
_NEARLY_ALWAYS_LOOPS = 0.93
_USUAL_LOOPING = 0.25
_LEAST_Z = 3.0


def watch(
    cohort: Cohort, own: Stream, row: Scored, baseline: Baseline | None, context: Context
) -> bool:
    """True if an alarm began or ended."""
    changed = False
    for fault, value in _values(row, baseline):
        for stream in (own, cohort.whole):
            if (alarm := stream.alarms.get(fault)) is not None:
                alarm.add(row, -value, _MOST_ROWS)
                if alarm.recovery >= _OVER_AFTER:
                    del stream.alarms[fault]
                    changed = True
            elif value > 0 or fault in stream.runs:
                changed |= _look_out(fault, cohort, stream, row, value, context)
    return changed


def _values(row: Scored, baseline: Baseline | None) -> list[tuple[Fault, float]]:
    values: list[tuple[Fault, float]] = [("dead", value_for("dead", row.sample))]
    expected_to_loop = row.strange is None and row.expected > _NEARLY_ALWAYS_LOOPS
    if baseline is not None and baseline.looping <= _USUAL_LOOPING and not expected_to_loop:
        values.append(("degenerate", value_for("degenerate", row.sample)))
    return values


def _look_out(
    fault: Fault, cohort: Cohort, stream: Stream, row: Scored, value: float, context: Context
) -> bool:
    run = stream.runs.setdefault(fault, Run())
    due = run.add(row, value, context.trigger)
    del run.rows[: -2 * _MOST_ROWS]
    run.level = min(run.level, 2 * context.trigger + _OVER_AFTER)
    if not run.rows:
        del stream.runs[fault]
    if not due:
        return False
    log_threshold = log(context.threshold(fault, _PARTS))
    start = start_of(fault, [row.sample for row in run.rows], log_threshold)
    if start is None or not _is_beyond_traffic(fault, cohort, run.rows[start:], context):
        return False
    replica = None if stream is cohort.whole else row.sample.replica
    cohort.raise_alarm(fault, run.rows[start:], None, (), replica)
    del stream.runs[fault]
    context.misfits.withdraw(run.rows[start].number)
    return True


def _is_beyond_traffic(
    fault: Fault, cohort: Cohort, rows: Sequence[Scored], context: Context
) -> bool:
    """A healthy draft is as good as dead on a language that it never saw."""
    from_the_start = bool(cohort.changes) and cohort.requests <= 1.25 * len(rows)
    if from_the_start or sum(row.strange == NO_BASELINE for row in rows) > len(rows) / 2:
        return True
    # A loop runs to its limit, so its length is often new to the baseline.
    known = [row for row in rows if row.strange is None or row.strange.axis == "output"]
    if fault == "dead":
        known = [row for row in known if row.expected > 0.2 and not context.misfits.covering(row)]
    if len(known) < len(rows) / 2:
        return False
    values = np.array([value_for(fault, row.sample) for row in known])
    before = [row for row in context.recent if row.number < rows[0].number]
    spread = breadth(known, values, 4 * weights([row.sample for row in known]), before, _LEAST_Z)
    return spread.holds or not spread.sorts
