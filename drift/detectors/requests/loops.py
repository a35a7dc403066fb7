"""Watch a version and each of its replicas for a share of looping outputs far above the usual.

Each request has a bar: the share of its like that may loop. The e-detector bets that more do. With
grounds that is a page, and without them a ticket, since some traffic asks for repetitive text.

The grounds are breadth, also without greedy requests; a contrast with another version; or, where
all traffic is of one kind, a new version or loops in most outputs. A higher `max_tokens` and
`ignore_eos` are allowed for. A load test can still page if nearly all its outputs loop, its prompts
are like all the traffic, and its records have no `ignore_eos`, client or label of their own.
"""

from collections import Counter
from collections.abc import Sequence
from math import log, log1p, sqrt
from statistics import fmean
from typing import NamedTuple

import msgspec
import numpy as np

from specwatch.drift.baseline.loop_limits import GROSS_SHARE, LoopReading, bar_over, read
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import SHARES, OutputNorm, group_of, is_loop
from specwatch.drift.baseline.scoring import Scored, unscored
from specwatch.drift.detectors.requests.alarm import Alarm
from specwatch.drift.detectors.requests.state import SharedState
from specwatch.drift.detectors.requests.version_group import Stream, VersionGroup
from specwatch.drift.sample import Sample
from specwatch.drift.stats.dependence import REPEAT_CORRELATION, Floats, grouped, weights
from specwatch.drift.stats.ruling_out_traffic import breadth, is_all_traffic, reaches_most_kinds
from specwatch.drift.stats.sequential import LONGEST_RUN, Run, change_evidence
from specwatch.finding import Grounds

_PARTS = 4
"""Probes have half of the budget's share. The rest is for the whole and its replicas."""
_STAKES = (0.1, 0.3, 0.7)
_TRIGGER_SHARE = 0.25
"""A run bets the lowest stake, so its level is at least this much of the evidence."""
_LEAST_Z = 3.0
_LEAST_ROWS = 20
_HISTORY_ROWS = 300
_PATIENCE_ROWS = 150
"""Loops get this many requests to find grounds, before they are a ticket."""
_RECOVERY_EVIDENCE = 14.0
_MOST_ROWS = 300
_LOOPS_A_FORCED_OUTPUT = 4
"""Under `ignore_eos`, up to so many outputs may loop for each that runs to its limit without."""
_USUAL_CUT = 0.25
"""Stands in where no baseline says what share of outputs reach their limit."""


class LoopInputs(msgspec.Struct, gc=False):
    group: VersionGroup
    shared: SharedState
    baseline: Baseline | None
    kept: Sequence[Sample]
    """The requests towards a first baseline, which are all the history until then."""


class _Case(NamedTuple):
    """The requests since the loops began."""

    rows: list[Scored]
    readings: list[LoopReading]
    bars: Floats

    @property
    def looped(self) -> Floats:
        return np.array([reading.looped for reading in self.readings], dtype=float)

    def where(self, chosen: Sequence[bool]) -> "_Case":
        places = np.flatnonzero(chosen)
        rows, readings = [self.rows[n] for n in places], [self.readings[n] for n in places]
        return _Case(rows, readings, self.bars[places])

    def evidence(self) -> tuple[float, int]:
        worth = weights([row.sample for row in self.rows], REPEAT_CORRELATION)
        return change_evidence(self.looped / self.bars - 1, worth, _STAKES)


def watch(own: Stream, row: Scored, inputs: LoopInputs) -> bool:
    """True if an alarm began or ended."""
    group = inputs.group
    if (reading := read(row, inputs.baseline)) is None:
        return False
    for stream in (own, group.whole):
        if (alarm := stream.alarms.get("degenerate")) is not None:  # others are judged without it
            if over := _follow(alarm, row, reading):
                del stream.alarms["degenerate"]
            return over
    changed = False
    if group.stray_loops is not None and _follow(group.stray_loops, row, reading):
        group.stray_loops, changed = None, True
        group.whole.runs.pop("degenerate", None)
    value = log1p(_STAKES[0] * (reading.looped / reading.bar - 1))
    for stream in (own, group.whole) if len(group.replicas) > 1 else (group.whole,):
        if (run := stream.runs.get("degenerate")) is None:
            if value <= 0:
                continue
            run = stream.runs["degenerate"] = Run()
        is_due = run.add(row, value, _TRIGGER_SHARE * inputs.shared.trigger)
        if not run.rows:
            del stream.runs["degenerate"]
        elif is_due and _judge(stream, run, inputs):
            return True
    if len(group.replicas) == 1:
        own.runs.pop("degenerate", None)
    return changed


def are_suspected(group: VersionGroup, shared: SharedState) -> bool:
    """Whether more outputs loop than chance explains, though that may be no finding yet."""
    runs = [s.runs.get("degenerate") for s in (group.whole, *group.replicas.values()) if s.runs]
    is_high = any(run and run.level >= _TRIGGER_SHARE * shared.trigger for run in runs)
    return is_high or group.stray_loops is not None


def _follow(alarm: Alarm, row: Scored, reading: LoopReading) -> bool:
    """A CUSUM of the likelihood ratio between the bar and the share that began the alarm."""
    bar = reading.bar
    faulty = min(0.97, max(alarm.size, bar + (1 - bar) / 10))
    relief = log(bar / faulty) if reading.looped else log((1 - bar) / (1 - faulty))
    alarm.add(row, relief, _MOST_ROWS)
    return alarm.recovery >= _RECOVERY_EVIDENCE and len(alarm.recovering) >= _LEAST_ROWS


def _judge(stream: Stream, run: Run, inputs: LoopInputs) -> bool:
    group, shared = inputs.group, inputs.shared
    case = _case_of(run.rows, inputs.baseline)
    if len(case.rows) < _LEAST_ROWS:
        return False
    log_threshold = log(shared.threshold("degenerate", _PARTS))
    # A level that has piled up without a page would take as long to drain.
    run.level = min(run.level, 4 * log_threshold)
    # Looks are dear, so a long run has at most one in a quarter of its length.
    run.next_level = run.level + 1 + len(run.rows) ** 2 / LONGEST_RUN / 4
    log_evidence, start = case.evidence()
    case = case.where([place >= start for place in range(len(case.rows))])
    if log_evidence < log_threshold or len(case.rows) < _LEAST_ROWS:
        return False
    replica = None if stream is group.whole else case.rows[0].sample.replica
    pages, grounds = _find_grounds(case, replica, inputs, log_threshold)
    if pages:
        group.raise_alarm("degenerate", case.rows, grounds, (), replica)
        group.stray_loops = None
        for each in (group.whole, *group.replicas.values()):
            if (alarm := each.alarms.get("degenerate")) is not None and not alarm.size:
                alarm.size = fmean([is_loop(row.sample) is True for row in alarm.rows])
            if alarm is not None or each is group.whole or "degenerate" in group.whole.alarms:
                each.runs.pop("degenerate", None)
        shared.misfits.withdraw(case.rows[0].number)
        return True
    is_settled = len(case.rows) >= _PATIENCE_ROWS
    if is_settled and group.stray_loops is None and replica is None:
        group.stray_loops = Alarm.of(case.rows)
        group.stray_loops.size = float(case.looped.mean())
        return True
    return False


def _case_of(rows: Sequence[Scored], baseline: Baseline | None) -> _Case:
    """Where loops begin past the baseline's limit, any output that it saw cut off may be one."""
    pairs = [(row, reading) for row in rows if (reading := read(row, baseline))]
    beyond = [_began_late(row, r.norm, baseline) for row, r in pairs if r.looped and r.norm]
    unseen = fmean(beyond or [0])
    bars = [
        min(0.9, r.bar + unseen * (r.norm.share("cut") or 0)) if r.norm else r.bar for _, r in pairs
    ]
    return _Case([row for row, _ in pairs], [reading for _, reading in pairs], np.array(bars))


def _began_late(row: Scored, norm: OutputNorm, baseline: Baseline | None) -> bool:
    """A loop has next to no rejections, so their number says how much healthy text came first."""
    sample = row.sample
    rejections = (1 - sample.alpha) * sample.length * sample.steps
    usual = (1 - (baseline.alpha if baseline else 0)) * norm.limit
    return norm.outruns_limit(sample) and rejections > usual / 4


def _find_grounds(
    whole: _Case, replica: str | None, inputs: LoopInputs, log_threshold: float
) -> tuple[bool, Grounds | None]:
    """Whether it pages, and on what grounds. A gross fault of all the traffic needs none."""
    group, shared, baseline = inputs.group, inputs.shared, inputs.baseline
    is_blind = fmean([reading.is_blind for reading in whole.readings]) > 1 / 2
    case = whole.where(
        [
            is_blind or (reading.norm is not None and shared.misfits.covering(row) is None)
            for row, reading in zip(whole.rows, whole.readings, strict=True)
        ]
    )
    if len(case.rows) < _LEAST_ROWS or _may_be_forced(case):
        return False, None
    if case.evidence()[0] < log_threshold:
        return False, None
    first, before = whole.rows[0], _history(whole.rows[0], inputs)
    scores = (case.looped - case.bars) / sqrt(np.mean(case.bars * (1 - case.bars)))
    worth = weights([row.sample for row in case.rows])
    spread = breadth(case.rows, scores, worth, before, _LEAST_Z, by_temperature=not is_blind)
    if spread.holds and reaches_most_kinds(case.rows, scores):
        return True, "breadth"
    is_one_kind = spread.sorts is False or (
        spread.sorts is None and (baseline is None or is_all_traffic(case.rows, baseline))
    )
    meanwhile = [row for row in shared.recent if row.number > first.number]
    others = [row for row in meanwhile if row.sample.version != first.sample.version]
    if replica is not None and is_one_kind:  # routers pin applications to replicas
        others = [row for row in meanwhile if row.sample.replica != replica]
    if _stands_out(case, others, log_threshold):
        return True, "contrast"
    # Loops that were there before have been judged then, among the traffic of that time.
    earlier = [reading.looped for row in before if (reading := read(row, baseline))]
    if not is_one_kind or fmean(earlier or [0]) > case.bars.mean():
        return False, None
    if group.changes and group.requests <= 1.25 * len(whole.rows) + _LEAST_ROWS:
        return True, "step"
    is_gross = case.looped.mean() > (GROSS_SHARE if is_blind else 1 / 2)
    return bool(is_gross), None


def _history(first: Scored, inputs: LoopInputs) -> list[Scored]:
    if inputs.baseline is None:
        earlier = [sample for sample in inputs.kept if sample.ts < first.sample.ts]
        return [unscored(sample, 0) for sample in earlier[-_HISTORY_ROWS:]]
    return [row for row in inputs.shared.recent if row.number < first.number][-_HISTORY_ROWS:]


def _may_be_forced(case: _Case) -> bool:
    """A load test keeps all its outputs from stopping, also those that then do not loop."""
    surplus = 0.0
    for row, reading in zip(case.rows, case.readings, strict=True):
        if (is_cut := SHARES["cut"](row.sample)) is not None:
            usual = reading.norm.share("cut") if reading.norm else None
            surplus += is_cut - (_USUAL_CUT if usual is None else usual)
    return bool(_LOOPS_A_FORCED_OUTPUT * surplus > (case.looped - case.bars).sum())


def _stands_out(case: _Case, others: Sequence[Scored], log_threshold: float) -> bool:
    """Whether it is still far above what the same traffic did elsewhere at the same time."""
    looping = [row.sample for row, r in zip(case.rows, case.readings, strict=True) if r.looped]
    # Where one client or system prompt has most of the loops, only its own requests are alike.
    telling = [
        field
        for field in ("client", "prefix")
        if max(Counter(getattr(s, field) for s in looping).values()) > len(looping) / 2
    ]

    def like(row: Scored) -> tuple[object, ...]:
        return group_of(row.segment), *(getattr(row.sample, field) for field in telling)

    seen = grouped((like(r), looped) for r in others if (looped := is_loop(r.sample)) is not None)
    alike = case.where([len(seen.get(like(row), ())) >= _LEAST_ROWS for row in case.rows])
    if len(alike.rows) < _LEAST_ROWS:
        return False
    bars = {name: bar_over((sum(own) + 1) / (len(own) + 1)) for name, own in seen.items()}
    raised = np.maximum(alike.bars, [bars[like(row)] for row in alike.rows])
    return alike._replace(bars=raised).evidence()[0] >= log_threshold
