"""Watch a cohort's familiar requests for a fall or a rise: as a whole, by replica, and on trial."""

from collections.abc import Sequence
from math import log

from msgspec.structs import replace

from specwatch.drift.cohort import Claim, Cohort, Stream, Trial
from specwatch.drift.context import Context
from specwatch.drift.grounds import Breadth
from specwatch.drift.margin import FALL, RISE
from specwatch.drift.scoring import Scored
from specwatch.drift.segment import Trait
from specwatch.drift.sequential import LONGEST_RUN
from specwatch.drift.shifts import LEAST_SHIFT, Question, Shift, find_grounds, find_shift, follow

_RISE_Z = 3.0
_LEAST_TRIAL_ROWS = 8
_REPLICA_ROWS = 300
_PATIENCE_ROWS = 150
"""A shift gets this many requests to find grounds, before it can be called a misfit."""


def watch(cohort: Cohort, own: Stream, row: Scored, misfit: Trait | None, context: Context) -> bool:
    """Take a familiar request. True if an alarm or a misfit began or ended."""
    whole = cohort.whole
    usual = 0.0 if misfit is None else context.misfits.alarms[misfit].size
    for stream, most_rows in ((own, _REPLICA_ROWS), (whole, LONGEST_RUN)):
        if (alarm := stream.alarms.get("fell")) is None:
            continue
        # The others are judged without it. A fall within a misfit is over at the misfit's level.
        if misfit is not None and context.misfits.covering(alarm.rows[0]) != misfit:
            return False
        return _follow(stream, "fell", replace(row, score=row.score - usual), most_rows)
    context.recent.append(row)
    value = row.score - usual - LEAST_SHIFT
    if cohort.trial is not None and _try_out(cohort, cohort.trial, row, context):
        return True
    watched = len(cohort.replicas) > 1
    if watched and own.fall.add(row, value, context.trigger) and _judge_one(cohort, own, context):
        return True
    if misfit is not None:
        return False
    if whole.fall.add(row, value, context.trigger) and _judge_whole(cohort, context):
        return True
    if not whole.fall.rows:
        whole.least_z = None
    return _watch_for_a_rise(cohort, row, context)


def _follow(stream: Stream, claim: Claim, row: Scored, most_rows: int) -> bool:
    if over := follow(stream.alarms[claim], row, FALL if claim == "fell" else RISE, most_rows):
        del stream.alarms[claim]
    return over


def _try_out(cohort: Cohort, trial: Trial, row: Scored, context: Context) -> bool:
    trial.rows.append(row)
    trial.total_score += row.score
    count = len(trial.rows)
    if count >= LONGEST_RUN // 2:  # later, the test that needs no known start is as quick
        cohort.trial = None
    is_promising = trial.total_score - LEAST_SHIFT * count >= log(trial.threshold)
    if count < max(_LEAST_TRIAL_ROWS, trial.next_look) or not is_promising:
        return False
    trial.next_look = int(1.04 * count) + 1
    question = _question(trial.rows, trial.threshold, context)._replace(known_start=True)
    return _judge(cohort, cohort.whole, question, context) is True


def _judge_one(cohort: Cohort, own: Stream, context: Context) -> bool:
    question = _question(own.fall.rows, context.threshold("replica"), context)
    result = _judge(cohort, own, question._replace(one_replica=True), context)
    if isinstance(result, tuple) and _is_settled(*result):
        own.fall.clear()
        own.least_z = None
    return result is True


def _judge_whole(cohort: Cohort, context: Context) -> bool:
    whole, misfits = cohort.whole, context.misfits
    question = _question(whole.fall.rows, context.threshold("fleet"), context)
    result = _judge(cohort, whole, question, context)
    if isinstance(result, bool):
        return result
    shift, spread = result
    if not _is_settled(shift, spread):
        return False
    whole.fall.clear()
    return misfits.begin(spread.suspects, shift.rows)


def _judge(
    cohort: Cohort, stream: Stream, question: Question, context: Context
) -> bool | tuple[Shift, Breadth]:
    """True if it raised an alarm, False if there is no shift, or else a shift without grounds."""
    if (shift := find_shift(question)) is None:
        return False
    first = shift.rows[0]
    stream.least_z = stream.least_z or context.breadth_z(first.sample.ts)
    among_misfits = any(map(context.misfits.covering, shift.rows))
    grounds, spread = find_grounds(question, shift, stream.least_z, by_breadth=not among_misfits)
    if grounds is None:
        return shift, spread
    replica = first.sample.replica if question.one_replica else None
    cohort.raise_alarm("fell", shift.rows, grounds, shift.before, replica)
    cohort.trial, stream.least_z = None, None
    context.misfits.withdraw(first.number)
    covered = {row.number for row in shift.rows}
    context.recent = [row for row in context.recent if row.number not in covered]
    return True


def _question(rows: Sequence[Scored], threshold: float, context: Context) -> Question:
    """Where most traffic is a misfit, a version or a replica can still stand out within it."""
    recent, covering = context.recent, context.misfits.covering
    if context.misfits.alarms:
        fitting = [row for row in rows if covering(row) is None]
        if len(fitting) > len(rows) / 10:
            rows, recent = fitting, [row for row in recent if covering(row) is None]
        else:
            since = min(alarm.first_number for alarm in context.misfits.alarms.values())
            later = [row for row in recent if row.number >= since]
            # Beside other traffic, a replica that has only the misfit's may just be pinned to it.
            if sum(covering(row) is None for row in later) < len(later) / 10:
                recent = later
    return Question(rows, FALL, threshold, context.min_length_change, recent)


def _is_settled(shift: Shift, spread: Breadth) -> bool:
    return len(shift.rows) >= (_PATIENCE_ROWS if spread.refuted else 0.9 * LONGEST_RUN)


def _watch_for_a_rise(cohort: Cohort, row: Scored, context: Context) -> bool:
    """It is only a ticket, so it can wait for a shift twice as large."""
    whole, value = cohort.whole, -row.score - 2 * LEAST_SHIFT
    if "rose" in whole.alarms:
        return _follow(whole, "rose", row, LONGEST_RUN)
    run = cohort.rise
    if not run.add(row, value, context.trigger):
        return False
    question = _question(run.rows, context.threshold("fleet"), context)._replace(direction=RISE)
    if (shift := find_shift(question)) is None:
        return False
    grounds, spread = find_grounds(question, shift, _RISE_Z)
    if grounds is None and cohort.changes and spread.sorts is False:
        grounds = "step"
    if grounds is not None:
        cohort.raise_alarm("rose", shift.rows, grounds, shift.before, None)
    if grounds is not None or _is_settled(shift, spread):
        run.clear()
    return grounds is not None
