"""The main detector: it holds each request against what the baseline expects of its like."""

from collections.abc import Sequence
from copy import copy

import msgspec

from specwatch.drift.baseline.fitting import make_baseline
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.output_norms import is_loop
from specwatch.drift.baseline.scoring import Scored, Scorer, unscored
from specwatch.drift.calibration import MONTH_S
from specwatch.drift.detectors.requests import dead_draft, falls, loops, outputs
from specwatch.drift.detectors.requests.misfits import MISFIT_SCORE
from specwatch.drift.detectors.requests.state import RequestState
from specwatch.drift.detectors.requests.traffic_mix import LEAST_MEMORY
from specwatch.drift.detectors.requests.version_group import (
    OutputTrial,
    Stream,
    Trial,
    VersionGroup,
)
from specwatch.drift.draft_faults import DEAD_LENGTH, is_dead
from specwatch.drift.sample import Sample, sample_of
from specwatch.drift.signal import Signal
from specwatch.drift.stats.dependence import check_conversation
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
        self._take(RequestState(baseline=baseline))

    def expect(self, records: Sequence[Record]) -> None:
        if self._scorer:
            self._scorer.expect([record.features for record in records])

    def update(self, record: Record) -> bool:
        state = self.state
        self.expected_alpha = None
        sample = sample_of(record)
        if sample is None:
            if state.baseline is None and record.accepted is not None:
                state.learned = min(state.learned + 1, 2 * len(state.learning.kept))
            return False
        if state.requests % _PACE_EVERY == 0:
            state.shared.count(sample.ts, _PACE_EVERY)
        state.requests += 1
        check_conversation(sample, state.conversations)
        group, own = state.fleet.observe(sample, state.requests)
        changed, state.fleet.lost_alarm = state.fleet.lost_alarm, False
        if self._scorer is None:
            return changed | self._learn_at_first(sample, group, own)
        if group.requests == 1:
            changed |= self._compare(group, self._scorer.baseline, sample.ts)
        changed |= self._judge(sample, record.batch or 0, group, own, self._scorer)
        if state.requests % _REVIEW_EVERY == 0:
            changed |= self._review(sample.ts, self._scorer.baseline)
        return changed

    def forget(self, replica: str) -> bool:
        return self.state.fleet.forget(replica) | self.state.shared.misfits.forget(replica)

    def signals(self) -> Sequence[Signal]:
        state, groups = self.state, self.state.fleet.groups.values()
        signals = [signal for group in groups for signal in group.signals(state.baseline)]
        if state.baseline is not None and state.fleet.serving:
            signals += state.shared.misfits.signals(state.baseline, state.shared.recent)
            serving = tuple(sorted(state.fleet.serving))
            signals += state.mix.signals(state.baseline, serving, calm=not signals)
        return signals

    @property
    def stopped_traffic(self) -> set[str]:
        """The subjects of the misfits that have just ended for want of requests."""
        return self.state.shared.misfits.left

    def unscored_ratio(self) -> float | None:
        """Repeats count as one request, which hides nothing unless next to nothing else is left."""
        mix, latest = self.state.mix, self.state.shared.recent[-LEAST_MEMORY:]
        distinct = len({row.sample.prompt or row.number for row in latest})
        if distinct < _DROWNED_SHARE * len(latest):
            return 1 - distinct / len(latest)
        return mix.unscored if mix.requests else None

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self.state)

    def restore(self, snapshot: bytes) -> None:
        self._take(msgspec.msgpack.decode(snapshot, type=RequestState))

    def restore_v1(self, snapshot: bytes) -> None:
        from specwatch.drift.migrations.requests_v1 import read_state

        self._take(read_state(snapshot))

    def _take(self, state: RequestState) -> None:
        settings, self.state = self._settings, state
        state.shared.budget = settings.false_pages_per_month
        state.shared.min_length_change = settings.min_length_change
        self._scorer = Scorer(state.baseline) if state.baseline else None

    def _learn_at_first(self, sample: Sample, group: VersionGroup, own: Stream) -> bool:
        """Everything is learned but a dead draft and loops."""
        state, learning = self.state, self.state.learning
        row = unscored(sample, state.requests)
        changed = dead_draft.watch(group, own, row, None, state.shared)
        changed |= loops.watch(own, row, loops.LoopInputs(group, state.shared, None, learning.kept))
        if alarm := next(iter((own.alarms | group.whole.alarms).values()), None):
            if changed:
                self._unlearn(alarm.change_at, alarm.replicas)
            return changed
        if group.stray_loops is not None:
            if changed:
                since = group.stray_loops.change_at
                learning.kept = [s for s in learning.kept if s.ts < since or not is_loop(s)]
            if is_loop(sample):
                return changed
        learning.kept.append(sample)
        state.learned += 1
        # A draft that may be dead just now has to show what it is first.
        undecided = any("dead" in stream.runs for stream in (own, group.whole))
        undecided = undecided or (
            state.learned >= self._settings.baseline_requests
            and group.stray_loops is None
            and loops.are_suspected(group, state.shared)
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
                state.shared.recent.append(row)
        for group in state.fleet.groups.values():
            self._compare(group, state.baseline, now)
        return True

    def _compare(self, group: VersionGroup, baseline: Baseline, now: float) -> bool:
        """True if the version's method is one that the baseline says nothing about."""
        group.changes = group.version.changes_from(baseline.version)
        group.new_method = any(change.field == "method" for change in group.changes)
        if not group.is_trusted:
            group.output_trial = OutputTrial()
        if not group.is_trusted and not group.new_method:
            group.trial = Trial(self.state.shared.rollout_threshold(now))
        elif not group.changes:
            baseline.version = baseline.version.completed_by(group.version)
        return group.new_method

    def _judge(
        self, sample: Sample, batch: int, group: VersionGroup, own: Stream, scorer: Scorer
    ) -> bool:
        state, baseline, shared = self.state, scorer.baseline, self.state.shared
        if baseline.few_prompts:
            sample.prompt = sample.conversation = None
        new_target = group.has_new_target and state.mix.has_usual_lengths
        # A method says how well a draft does, and must not change what the target puts out.
        alike = scorer.score(sample, state.requests, new_target=new_target)
        row, whole, changed = None if group.new_method else alike, group.whole, False
        # Most requests are plainly free of faults, and then there is nothing to add up.
        troubled = bool(own.runs or own.alarms or whole.runs or whole.alarms or group.stray_loops)
        may_be_dead = own.alarms or whole.alarms or "dead" in whole.runs or "dead" in own.runs
        if may_be_dead or sample.length < DEAD_LENGTH:
            seen = row or unscored(sample, state.requests)
            changed = dead_draft.watch(group, own, seen, baseline, shared)
        if troubled or is_loop(sample):
            inputs = loops.LoopInputs(group, shared, baseline, ())
            changed |= loops.watch(own, alike or unscored(sample, state.requests), inputs)
        if group.output_trial is not None and alike is not None:
            changed |= outputs.watch(group, own, alike, batch, baseline, shared)
        if row is None:
            state.mix.add_incomparable(foreign=not group.new_method)
            sample.features = None
            return changed
        return changed | self._judge_acceptance(row, group, own, scorer)

    def _judge_acceptance(
        self, row: Scored, group: VersionGroup, own: Stream, scorer: Scorer
    ) -> bool:
        state, baseline, shared = self.state, scorer.baseline, self.state.shared
        is_trusted, changed = group.is_trusted, False
        if is_trusted:
            state.mix.add_length(row)
        if row.strange is None and (swollen := shared.misfits.swollen(row, baseline)):
            row = scorer.as_stranger(row, swollen)
        row.doubt += state.mix.doubt_from_neighbours(row)
        state.mix.add(row, baseline)
        misfit = shared.misfits.covering(row) if shared.misfits.alarms else None
        if row.strange is None:
            self.expected_alpha = row.expected
            changed |= falls.watch(group, own, row, misfit, shared)
        alarmed = bool(own.alarms or group.whole.alarms)
        if misfit is not None and misfit in shared.misfits.alarms:
            changed |= shared.misfits.follow(misfit, row, judge=not alarmed)
        elif not alarmed:
            changed |= shared.misfits.look_out(row)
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
        groups, misfits = state.fleet.groups.values(), state.shared.misfits
        calm = not any(group.has_alarm for group in groups)
        looping = any(loops.are_suspected(group, state.shared) for group in groups)

        def fits(row: Scored) -> bool:
            return misfits.covering(row) is None and not (looping and is_loop(row.sample))

        learning.end_block(
            scorer.baseline, calm=calm, fits=fits if looping or misfits.alarms else None
        )
        needs = self._settings.baseline_requests
        self._scorer = learning.improved(scorer, needs, may_refit=calm and not misfits.alarms)
        state.baseline = self._scorer.baseline

    def _review(self, ts: float, baseline: Baseline) -> bool:
        state, groups = self.state, self.state.fleet.groups.values()
        if not baseline.pinned and ts - baseline.created_at >= self._learning_s:
            baseline.pinned = True
            if not baseline.rough:
                state.learning.kept, state.learning.fitted = [], 0
        for group in groups:
            if not group.is_trusted and group.requests >= _PROVEN_AFTER and group.is_calm:
                group.proven_at = state.requests
        if self._live:
            in_memory = state.shared.pace.per_month / MONTH_S * _MEMORY_S
            state.mix.memory = min(1e5, max(LEAST_MEMORY, in_memory))
        gross = any("dead" in c.whole.alarms or c.has("degenerate", "changed") for c in groups)
        left = state.shared.misfits.review(state.requests)
        return left | state.mix.review(ts, baseline, suspended=gross)
