"""The main detector: it holds each request against what the baseline expects of its like."""

from collections.abc import Sequence
from copy import copy

import msgspec

from specwatch.drift.baseline import Baseline
from specwatch.drift.calibration import MONTH_S
from specwatch.drift.cohort import CLAIMS, Cohort, OutputTrial, Stream, Trial
from specwatch.drift.dead import DEAD_LENGTH, is_dead
from specwatch.drift.dependence import check_conversation
from specwatch.drift.detectors import falls, faults, loops, outputs
from specwatch.drift.detectors.misfits import MISFIT_SCORE
from specwatch.drift.detectors.mix import LEAST_MEMORY
from specwatch.drift.fitting import make_baseline
from specwatch.drift.output_norms import is_loop
from specwatch.drift.sample import Sample, sample_of
from specwatch.drift.scoring import Scored, Scorer, unscored
from specwatch.drift.signal import Signal
from specwatch.drift.state import State
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

_PROVEN_AFTER = 3000
"""Healthy requests, after which a new version is no longer blamed for a fall."""
_PACE_EVERY, _REVIEW_EVERY = 10, 100
_MEMORY_S = 10
"""Collectors ship in batches, so the mix of traffic is taken over several."""
_DROWNED_SHARE = 0.05


class RequestDetector:
    def __init__(
        self, settings: DriftSettings, *, live: bool, baseline: Baseline | None = None
    ) -> None:
        self._settings, self._live = settings, live
        self._learning_s = settings.learning_hours * 3600
        self.expected_alpha: float | None = None
        self._take(State(baseline=baseline))

    def update(self, record: Record) -> bool:
        state = self.state
        self.expected_alpha = None
        sample = sample_of(record)
        if sample is None:
            if state.baseline is None and record.accepted is not None:
                state.learned = min(state.learned + 1, 2 * len(state.learning.kept))
            return False
        if state.requests % _PACE_EVERY == 0:
            state.context.count(sample.ts, _PACE_EVERY)
        state.requests += 1
        check_conversation(sample, state.conversations)
        cohort, own = state.fleet.hear(sample, state.requests)
        changed, state.fleet.lost_alarm = state.fleet.lost_alarm, False
        if self._scorer is None:
            return changed | self._learn_at_first(sample, cohort, own)
        if cohort.requests == 1:
            changed |= self._compare(cohort, self._scorer.baseline, sample.ts)
        changed |= self._judge(sample, record.batch or 0, cohort, own, self._scorer)
        if state.requests % _REVIEW_EVERY == 0:
            changed |= self._review(sample.ts, self._scorer.baseline)
        return changed

    def forget(self, replica: str) -> bool:
        return self.state.fleet.forget(replica) | self.state.context.misfits.forget(replica)

    def signals(self) -> Sequence[Signal]:
        state, cohorts = self.state, self.state.fleet.cohorts.values()
        signals = [signal for cohort in cohorts for signal in cohort.signals(state.baseline)]
        if state.baseline is not None and state.fleet.serving:
            signals += state.context.misfits.signals(state.baseline, state.context.recent)
            serving = tuple(sorted(state.fleet.serving))
            signals += state.mix.signals(state.baseline, serving, calm=not signals)
        return signals

    @property
    def stopped_traffic(self) -> set[str]:
        """The subjects of the misfits that have just ended for want of requests."""
        return self.state.context.misfits.left

    def unscored_ratio(self) -> float | None:
        """Repeats count as one request, which hides nothing unless next to nothing else is left."""
        mix, latest = self.state.mix, self.state.context.recent[-LEAST_MEMORY:]
        distinct = len({row.sample.prompt or row.number for row in latest})
        if distinct < _DROWNED_SHARE * len(latest):
            return 1 - distinct / len(latest)
        return mix.unscored if mix.requests else None

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self.state)

    def restore(self, snapshot: bytes) -> None:
        self._take(msgspec.msgpack.decode(snapshot, type=State))

    def restore_v1(self, snapshot: bytes) -> None:
        from specwatch.drift.migrations.requests_v1 import read_state

        self._take(read_state(snapshot))

    def _take(self, state: State) -> None:
        settings, self.state = self._settings, state
        state.context.configure(settings.false_pages_per_month, settings.min_length_change)
        self._scorer = Scorer(state.baseline) if state.baseline else None

    def _learn_at_first(self, sample: Sample, cohort: Cohort, own: Stream) -> bool:
        """Everything is learned but a dead draft and loops."""
        state, learning = self.state, self.state.learning
        row = unscored(sample, state.requests)
        changed = faults.watch(cohort, own, row, None, state.context)
        changed |= loops.watch(own, row, loops.Scene(cohort, state.context, None, learning.kept))
        if alarm := next(iter((own.alarms | cohort.whole.alarms).values()), None):
            if changed:
                self._unlearn(alarm.change_at, alarm.replicas)
            return changed
        if cohort.stray_loops is not None:
            if changed:
                since = cohort.stray_loops.change_at
                learning.kept = [s for s in learning.kept if s.ts < since or not is_loop(s)]
            if is_loop(sample):
                return changed
        learning.kept.append(sample)
        state.learned += 1
        # A draft that may be dead just now has to show what it is first.
        undecided = any("dead" in stream.runs for stream in (own, cohort.whole))
        undecided = undecided or (
            state.learned >= self._settings.baseline_requests
            and cohort.stray_loops is None
            and loops.are_suspected(cohort, state.context)
        )
        overdue = state.learned >= 1.25 * self._settings.baseline_requests + _REVIEW_EVERY
        if state.learned >= self._settings.baseline_requests and (overdue or not undecided):
            changed |= self._make_first_baseline(sample.ts)
        return changed

    def _unlearn(self, since: float, replicas: set[str]) -> None:
        learning = self.state.learning
        kept = [s for s in learning.kept if s.ts < since or s.replica not in replicas]
        self.state.learned = max(0, self.state.learned - len(learning.kept) + len(kept))
        learning.kept = kept

    def _make_first_baseline(self, now: float) -> bool:
        state, learning = self.state, self.state.learning
        reference = learning.kept
        if is_dead(sum(sample.length for sample in reference) / len(reference)):
            learning.kept, state.learned = [], 0
            return False
        state.baseline = make_baseline(reference, now, pinned=not self._live)
        self._scorer = Scorer(state.baseline)
        learning.begin(state.baseline)
        first = state.requests - len(reference)
        for number, sample in list(enumerate(reference, first + 1))[-LEAST_MEMORY * 4 :]:
            row = self._scorer.score(copy(sample), number)
            if row and not (row.strange or sample.version.changes_from(state.baseline.version)):
                row.sample.features = None
                state.context.recent.append(row)
        for cohort in state.fleet.cohorts.values():
            self._compare(cohort, state.baseline, now)
        return True

    def _compare(self, cohort: Cohort, baseline: Baseline, now: float) -> bool:
        """True if the cohort's method is one that the baseline says nothing about."""
        cohort.changes = cohort.version.changes_from(baseline.version)
        cohort.new_method = any(change.field == "method" for change in cohort.changes)
        if not cohort.is_trusted:
            cohort.output_trial = OutputTrial()
        if not cohort.is_trusted and not cohort.new_method:
            cohort.trial = Trial(self.state.context.rollout_threshold(now))
        elif not cohort.changes:
            baseline.version = baseline.version.completed_by(cohort.version)
        return cohort.new_method

    def _judge(
        self, sample: Sample, batch: int, cohort: Cohort, own: Stream, scorer: Scorer
    ) -> bool:
        state, baseline, context = self.state, scorer.baseline, self.state.context
        if baseline.few_prompts:
            sample.prompt = sample.conversation = None
        new_target = cohort.has_new_target and state.mix.has_usual_lengths
        # A method says how well a draft does, and must not change what the target puts out.
        alike = scorer.score(sample, state.requests, new_target=new_target)
        row, whole, changed = None if cohort.new_method else alike, cohort.whole, False
        # Most requests are plainly free of faults, and then there is nothing to add up.
        alarmed = bool(own.alarms or whole.alarms)
        if alarmed or sample.length < DEAD_LENGTH or "dead" in whole.runs or "dead" in own.runs:
            seen = row or unscored(sample, state.requests)
            changed = faults.watch(cohort, own, seen, baseline, context)
        if alarmed or own.runs or whole.runs or cohort.stray_loops or is_loop(sample):
            scene = loops.Scene(cohort, context, baseline, ())
            changed |= loops.watch(own, alike or unscored(sample, state.requests), scene)
        if cohort.output_trial is not None and alike is not None:
            changed |= outputs.watch(cohort, own, alike, batch, baseline, context)
        if row is None:
            state.mix.add_incomparable(foreign=not cohort.new_method)
            sample.features = None
            return changed
        return changed | self._judge_acceptance(row, cohort, own, scorer)

    def _judge_acceptance(self, row: Scored, cohort: Cohort, own: Stream, scorer: Scorer) -> bool:
        state, baseline, context = self.state, scorer.baseline, self.state.context
        is_trusted, changed = cohort.is_trusted, False
        if is_trusted:
            state.mix.add_length(row)
        if row.strange is None and (swollen := context.misfits.swollen(row, baseline)):
            row = scorer.as_stranger(row, swollen)
        row.doubt += state.mix.doubt_from_neighbours(row)
        state.mix.add(row, baseline)
        misfit = context.misfits.covering(row) if context.misfits.alarms else None
        if row.strange is None:
            self.expected_alpha = row.expected
            changed |= falls.watch(cohort, own, row, misfit, context)
        alarmed = bool(own.alarms or cohort.whole.alarms)
        if misfit is not None and misfit in context.misfits.alarms:
            changed |= context.misfits.follow(misfit, row, judge=not alarmed)
        elif not alarmed:
            changed |= context.misfits.look_out(row)
        if misfit is None:
            self._offer(row, scorer, healthy=is_trusted and not alarmed)
        if row.strange is None and row.score < MISFIT_SCORE:
            row.sample.features = None  # they are most of its size, and only describe misfits
        return changed

    def _offer(self, row: Scored, scorer: Scorer, *, healthy: bool) -> None:
        learning = self.state.learning
        if healthy and learning.wants(row, scorer.baseline, self._learning_s):
            kept = row if row.strange else msgspec.structs.replace(row, sample=copy(row.sample))
            learning.block.append(kept)
        if learning.count(row):
            self._end_block(scorer)

    def _end_block(self, scorer: Scorer) -> None:
        state, learning = self.state, self.state.learning
        cohorts, misfits = state.fleet.cohorts.values(), state.context.misfits
        calm = not any(cohort.has(*CLAIMS) for cohort in cohorts)
        looping = any(loops.are_suspected(cohort, state.context) for cohort in cohorts)

        def fits(row: Scored) -> bool:
            return misfits.covering(row) is None and not (looping and is_loop(row.sample))

        learning.end_block(
            scorer.baseline, calm=calm, fits=fits if looping or misfits.alarms else None
        )
        needs = self._settings.baseline_requests
        self._scorer = learning.improved(scorer, needs, may_refit=calm and not misfits.alarms)
        state.baseline = self._scorer.baseline

    def _review(self, ts: float, baseline: Baseline) -> bool:
        state, cohorts = self.state, self.state.fleet.cohorts.values()
        if not baseline.pinned and ts - baseline.created_at >= self._learning_s:
            baseline.pinned = True
            if not baseline.rough:
                state.learning.kept, state.learning.fitted = [], 0
        for cohort in cohorts:
            if not cohort.is_trusted and cohort.requests >= _PROVEN_AFTER and cohort.is_calm:
                cohort.proven_at = state.requests
        if self._live:
            in_memory = state.context.pace.per_month / MONTH_S * _MEMORY_S
            state.mix.memory = min(1e5, max(LEAST_MEMORY, in_memory))
        gross = any("dead" in c.whole.alarms or c.has("degenerate", "changed") for c in cohorts)
        left = state.context.misfits.review(state.requests)
        return left | state.mix.review(ts, baseline, suspended=gross)
