"""Try a new version's outputs against the baseline's: their lengths, endings and repetition.

It is only a ticket, so it looks a few times with plain z-tests. A measure must be beyond a bar that
matters, further than the traffic just before or beside it was, and so in nearly all kinds.

Lengths are compared as in a log-rank test, so another `max_tokens` is no change. Only a new version
is tried, since clients change lengths every day. A large shift of traffic during its first
thousand requests hides a change.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

from specwatch.drift.baseline.loop_limits import norm_for
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import SHARES, OutputNorm, Share
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.detectors.requests.alarm import Alarm
from specwatch.drift.detectors.requests.state import SharedState
from specwatch.drift.detectors.requests.version_group import OutputTrial, Stream, VersionGroup
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import Floats, weights
from specwatch.drift.stats.margin import worth_of
from specwatch.drift.stats.ruling_out_traffic import (
    breadth,
    is_all_traffic,
    prompts_differ,
    reaches_most_kinds,
)

_LOOKS = (100, 150, 225, 350, 500, 750, 1000)
_LEAST_Z = 3.0
_STOP_RATIO = 1.3
"""By this factor the rate at which outputs stop must have moved."""
_SHARE_RATIO, _SHARE_STEP = 1.5, 0.03
_EARLY_STOPS, _MOST_STOPS = 0.5, 3.0
"""By then about 40% and 95% of outputs have usually stopped. A target that stops sooner may also
loop more, so the first is looked at by itself."""
_LEAST_ROWS = 50
_CONTROL_ROWS = 1000
_MOST_NOVELTY = 0.75
"""In deviations. Prompts that lie further out in their kinds are new traffic that looks old."""
_MOST_SWELLING, _ROWS_TO_SHOW_SWELLING = 0.05, 200
"""Among fewer requests, chance hides most of a swelling, so any sign of one means to wait."""
_WARM_BATCHES = 2
"""Short outputs finish first, so a replica's first requests are no fair sample."""
_FOLLOW_ROWS = 500
_MOST_REMEMBERED = 16

_Pair = tuple[float, float]
"""What one output did, and what was expected of it."""


class _Measure(NamedTuple):
    pair_of: Callable[[Sample, OutputNorm], _Pair | None]
    direction: int
    words: str
    is_share: bool = True


class _Moved(NamedTuple):
    rows: list[Scored]
    observed: Floats
    expected: Floats


def _stops(most: float, sample: Sample, norm: OutputNorm) -> _Pair | None:
    return norm.stops(sample, most)


def _share(name: Share, sample: Sample, norm: OutputNorm) -> _Pair | None:
    answer, usual = SHARES[name](sample), norm.share(name)
    if answer is None or usual is None:
        return None
    # Under a higher limit, what was cut off before goes on, and may come to repeat itself.
    was_cut_off = norm.outruns_limit(sample) and (norm.share("cut") or 0) > _SHARE_STEP
    return None if was_cut_off else (answer, usual)


_MEASURES = {
    "shorter": _Measure(partial(_stops, _EARLY_STOPS), 1, "outputs stop sooner", is_share=False),
    "longer": _Measure(
        partial(_stops, _MOST_STOPS), -1, "outputs stop later or not at all", is_share=False
    ),
    "looping": _Measure(partial(_share, "looping"), 1, "of outputs loop"),
    "repeating": _Measure(partial(_share, "repeating"), 1, "of outputs repeat themselves in part"),
    "tool_calls": _Measure(partial(_share, "tool_calls"), 1, "of answers end in a tool call"),
    "no_tool_calls": _Measure(
        partial(_share, "no_tool_calls"), 1, "of answers end without a tool call"
    ),
}


def watch(
    group: VersionGroup,
    own: Stream,
    row: Scored,
    batch: int,
    baseline: Baseline,
    shared: SharedState,
) -> bool:
    """Take a request of a version on trial. True if an alarm began or ended."""
    trial = group.output_trial
    own.tried += 1
    if trial is None or own.tried <= _WARM_BATCHES * batch or not _counts(row, baseline, shared):
        return False
    trial.rows.append(row)
    if (alarm := group.whole.alarms.get("changed")) is not None:
        is_new = row.sample.replica not in alarm.replicas
        alarm.add(row, 0.0, _FOLLOW_ROWS // 2)
        return (len(trial.rows) >= _FOLLOW_ROWS and _follow(group, trial, baseline)) or is_new
    if len(trial.rows) not in _LOOKS:
        return False
    if _judge(group, trial, baseline, shared):
        return True
    if len(trial.rows) == _LOOKS[-1]:
        group.output_trial = None
    return False


def _counts(row: Scored, baseline: Baseline, shared: SharedState) -> bool:
    is_alike = norm_for(row, baseline) is not None and shared.misfits.covering(row) is None
    return is_alike and not row.sample.ignore_eos


def _judge(
    group: VersionGroup, trial: OutputTrial, baseline: Baseline, shared: SharedState
) -> bool:
    rows = [row for row in trial.rows if _counts(row, baseline, shared)]
    unfit = {group.version, *shared.changed_outputs}
    control = [row for row in shared.recent if row.sample.version not in unfit][-_CONTROL_ROWS:]
    control = [row for row in control if _counts(row, baseline, shared)]
    if not rows or _is_other_traffic(rows, control):
        return False
    trial.moved = {}
    for name, measure in _MEASURES.items():
        moved = _measured(measure, rows, baseline)
        if moved and _has_moved(measure, moved, control, baseline):
            trial.moved[name] = _in_words(measure, moved, baseline)
    if not trial.moved:
        return False
    group.whole.alarms["changed"] = Alarm.of(rows[-_FOLLOW_ROWS // 2 :], "step")
    group.whole.alarms["changed"].change_at = group.first_ts
    shared.changed_outputs = [*shared.changed_outputs[1 - _MOST_REMEMBERED :], group.version]
    shared.misfits.withdraw(trial.rows[0].number)
    trial.rows = []
    return True


def _is_other_traffic(rows: Sequence[Scored], control: Sequence[Scored]) -> bool:
    """New prompts get into familiar kinds. They show by lying far out, or by swelling some."""
    is_further = _novelty(rows) > max(0.0, _novelty(control)) + _MOST_NOVELTY
    if len(rows) < _ROWS_TO_SHOW_SWELLING:
        return is_further or _swelling(rows) > _MOST_SWELLING / 3
    return is_further or _swelling(rows) > _swelling(control[-len(rows) :]) + _MOST_SWELLING


def _swelling(rows: Sequence[Scored]) -> float:
    """The share of these requests that is beyond what their kinds usually have."""
    if not rows:
        return 0.0
    return 1 - float(worth_of(rows).sum() / weights([row.sample for row in rows]).sum())


def _novelty(rows: Sequence[Scored]) -> float:
    return fmean([row.novelty for row in rows] or [0])


def _follow(group: VersionGroup, trial: OutputTrial, baseline: Baseline) -> bool:
    """True once nothing that had moved is even half way to its bar."""
    rows, trial.rows = trial.rows, []
    for name in trial.moved:
        measure = _MEASURES[name]
        if (moved := _measured(measure, rows, baseline)) is None:
            return False
        halfway = (moved.expected + _bar(measure, moved.expected)) / 2
        if measure.direction * (moved.observed - halfway).sum() > 0:
            return False
    del group.whole.alarms["changed"]
    trial.moved = {}
    return True


def _measured(measure: _Measure, rows: Sequence[Scored], baseline: Baseline) -> _Moved | None:
    pairs = [
        (row, pair)
        for row in rows
        if (norm := norm_for(row, baseline)) and (pair := measure.pair_of(row.sample, norm))
    ]
    if len(pairs) < _LEAST_ROWS:
        return None
    observed, expected = np.array([pair for _, pair in pairs], dtype=float).T
    return _Moved([row for row, _ in pairs], observed, expected)


def _bar(measure: _Measure, expected: Floats) -> Floats:
    if measure.is_share:
        return np.minimum(_SHARE_RATIO * expected + _SHARE_STEP, (1 + expected) / 2)
    return expected * float(_STOP_RATIO**measure.direction)


def _has_moved(
    measure: _Measure, moved: _Moved, control: Sequence[Scored], baseline: Baseline
) -> bool:
    rows, observed, expected = moved
    worth = weights([row.sample for row in rows])
    if not _is_beyond(measure, observed, expected, worth):
        return False
    if (usual := _measured(measure, control, baseline)) is not None:
        # What had moved before the version came is not its doing.
        if measure.is_share:
            lead = max(0.0, float((usual.observed - usual.expected).mean()))
            expected = np.minimum(1, expected + lead)
        else:
            ratio = (usual.observed.sum() + 1) / (usual.expected.sum() + 1)
            expected = expected * (max(1, ratio) if measure.direction > 0 else min(1, ratio))
        if not _is_beyond(measure, observed, expected, worth):
            return False
    scores = measure.direction * (observed - expected) / _deviation(measure, expected)
    spread = breadth(rows, scores, worth, control, _LEAST_Z)
    if spread.holds or spread.sorts:
        beyond = measure.direction * (observed - _bar(measure, expected))
        return spread.holds and reaches_most_kinds(rows, beyond)
    if spread.sorts is None:
        return is_all_traffic(rows, baseline)
    return not prompts_differ(rows, control)


def _is_beyond(measure: _Measure, observed: Floats, expected: Floats, worth: Floats) -> bool:
    beyond = measure.direction * (observed - _bar(measure, expected))
    return bool(worth @ beyond >= _LEAST_Z * _deviation(measure, expected) * sqrt(worth.sum()))


def _deviation(measure: _Measure, expected: Floats) -> float:
    """Of one output, if the measure stood at its bar."""
    bar = _bar(measure, expected)
    return sqrt(max(0.01, float(np.mean(bar * (1 - bar) if measure.is_share else bar))))


def _in_words(measure: _Measure, moved: _Moved, baseline: Baseline) -> str:
    if measure.is_share:
        return f"{moved.observed.mean():.0%} {measure.words}, against {moved.expected.mean():.0%}"
    tokens = fmean([row.sample.output_tokens or 0 for row in moved.rows])
    usual = fmean([norm.mean_tokens for row in moved.rows if (norm := norm_for(row, baseline))])
    return f"{measure.words}, with a mean of {tokens:,.0f} tokens against {usual:,.0f}"
