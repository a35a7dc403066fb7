"""Watch a version's familiar requests for a fall or a rise of their scores.

They are watched as a whole, for each replica, and from the first request of a new version. A cheap
CUSUM says when to look, and `shifts` decides. A fall without grounds becomes a misfit once the rest
of the traffic has clearly not fallen, or the run is nearly full.
"""

from collections.abc import Sequence
from math import log

from msgspec.structs import replace

from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.detectors.requests.state import SharedState
from specwatch.drift.detectors.requests.version_group import Stream, Trial, VersionGroup
from specwatch.drift.signal import AlarmClaim
from specwatch.drift.stats.margin import FALL, RISE
from specwatch.drift.stats.ruling_out_traffic import Breadth
from specwatch.drift.stats.sequential import LONGEST_RUN
from specwatch.drift.stats.shifts import LEAST_SHIFT, Shift, ShiftQuery, find_grounds, find_shift
from specwatch.segment import Trait

_RISE_Z = 3.0
_LEAST_TRIAL_ROWS = 8
_REPLICA_ROWS = 300
_PATIENCE_ROWS = 150
"""A shift gets this many requests to find grounds, before it can be called a misfit."""


def watch(
    group: VersionGroup, own: Stream, row: Scored, misfit: Trait | None, shared: SharedState
) -> bool:
    """Take a familiar request. True if an alarm or a misfit began or ended."""
    whole = group.whole
    usual = 0.0 if misfit is None else shared.misfits.alarms[misfit].size
    for stream, most_rows in ((own, _REPLICA_ROWS), (whole, LONGEST_RUN)):
        if (alarm := stream.alarms.get("fell")) is None:
            continue
        # The others are judged without it. A fall within a misfit is over at the misfit's level.
        if misfit is not None and shared.misfits.covering(alarm.rows[0]) != misfit:
            return False
        return _follow(stream, "fell", replace(row, score=row.score - usual), most_rows)
    shared.recent.append(row)
    value = row.score - usual - LEAST_SHIFT
    if group.trial is not None and _try_out(group, group.trial, row, shared):
        return True
    watched = len(group.replicas) > 1
    if watched and own.fall.add(row, value, shared.trigger) and _judge_one(group, own, shared):
        return True
    if misfit is not None:
        return False
    if whole.fall.add(row, value, shared.trigger) and _judge_whole(group, shared):
        return True
    if not whole.fall.rows:
        whole.least_z = None
    return _watch_for_a_rise(group, row, shared)


def _follow(stream: Stream, claim: AlarmClaim, row: Scored, most_rows: int) -> bool:
    if over := stream.alarms[claim].follow_shift(row, FALL if claim == "fell" else RISE, most_rows):
        del stream.alarms[claim]
    return over


def _try_out(group: VersionGroup, trial: Trial, row: Scored, shared: SharedState) -> bool:
    trial.rows.append(row)
    trial.total_score += row.score
    count = len(trial.rows)
    if count >= LONGEST_RUN // 2:  # later, the test that needs no known start is as quick
        group.trial = None
    is_promising = trial.total_score - LEAST_SHIFT * count >= log(trial.threshold)
    if count < max(_LEAST_TRIAL_ROWS, trial.next_look) or not is_promising:
        return False
    trial.next_look = int(1.04 * count) + 1
    question = _question(trial.rows, trial.threshold, shared)._replace(known_start=True)
    return _judge(group, group.whole, question, shared) is True


def _judge_one(group: VersionGroup, own: Stream, shared: SharedState) -> bool:
    question = _question(own.fall.rows, shared.threshold("replica"), shared)
    result = _judge(group, own, question._replace(one_replica=True), shared)
    if isinstance(result, tuple) and _is_settled(*result):
        own.fall.clear()
        own.least_z = None
    return result is True


def _judge_whole(group: VersionGroup, shared: SharedState) -> bool:
    whole, misfits = group.whole, shared.misfits
    question = _question(whole.fall.rows, shared.threshold("fleet"), shared)
    result = _judge(group, whole, question, shared)
    if isinstance(result, bool):
        return result
    shift, spread = result
    if not _is_settled(shift, spread):
        return False
    whole.fall.clear()
    return misfits.begin(spread.suspects, shift.rows)


def _judge(
    group: VersionGroup, stream: Stream, question: ShiftQuery, shared: SharedState
) -> bool | tuple[Shift, Breadth]:
    """True if it raised an alarm, False if there is no shift, or else a shift without grounds."""
    if (shift := find_shift(question)) is None:
        return False
    first = shift.rows[0]
    stream.least_z = stream.least_z or shared.breadth_z(first.sample.ts)
    among_misfits = any(map(shared.misfits.covering, shift.rows))
    grounds, spread = find_grounds(question, shift, stream.least_z, by_breadth=not among_misfits)
    if grounds is None:
        return shift, spread
    replica = first.sample.replica if question.one_replica else None
    group.raise_alarm("fell", shift.rows, grounds, shift.before, replica)
    group.trial, stream.least_z = None, None
    shared.misfits.withdraw(first.number)
    covered = {row.number for row in shift.rows}
    shared.recent = [row for row in shared.recent if row.number not in covered]
    return True


def _question(rows: Sequence[Scored], threshold: float, shared: SharedState) -> ShiftQuery:
    """Where most traffic is a misfit, a version or a replica can still stand out within it."""
    recent, covering = shared.recent, shared.misfits.covering
    if shared.misfits.alarms:
        fitting = [row for row in rows if covering(row) is None]
        if len(fitting) > len(rows) / 10:
            rows, recent = fitting, [row for row in recent if covering(row) is None]
        else:
            since = min(alarm.first_number for alarm in shared.misfits.alarms.values())
            later = [row for row in recent if row.number >= since]
            # Beside other traffic, a replica that has only the misfit's may just be pinned to it.
            if sum(covering(row) is None for row in later) < len(later) / 10:
                recent = later
    return ShiftQuery(rows, FALL, threshold, shared.min_length_change, recent)


def _is_settled(shift: Shift, spread: Breadth) -> bool:
    return len(shift.rows) >= (_PATIENCE_ROWS if spread.refuted else 0.9 * LONGEST_RUN)


def _watch_for_a_rise(group: VersionGroup, row: Scored, shared: SharedState) -> bool:
    """It is only a ticket, so it can wait for a shift twice as large."""
    whole, value = group.whole, -row.score - 2 * LEAST_SHIFT
    if "rose" in whole.alarms:
        return _follow(whole, "rose", row, LONGEST_RUN)
    run = group.rise
    if not run.add(row, value, shared.trigger):
        return False
    question = _question(run.rows, shared.threshold("fleet"), shared)._replace(direction=RISE)
    if (shift := find_shift(question)) is None:
        return False
    grounds, spread = find_grounds(question, shift, _RISE_Z)
    if grounds is None and group.changes and spread.sorts is False:
        grounds = "step"
    if grounds is not None:
        group.raise_alarm("rose", shift.rows, grounds, shift.before, None)
    if grounds is not None or _is_settled(shift, spread):
        run.clear()
    return grounds is not None
