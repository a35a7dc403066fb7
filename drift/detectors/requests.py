"""The main witness: it compares each request with those like it in the baseline."""

from collections.abc import Sequence
from functools import partial
from math import log2

import msgspec

from specwatch.drift.admission import Admission
from specwatch.drift.baseline import Baseline, make_baseline
from specwatch.drift.cohort import Cohort
from specwatch.drift.faults import deadness, degeneracy
from specwatch.drift.nursery import Nursery
from specwatch.drift.sample import Sample, Version, sample_of
from specwatch.drift.segment import Expectation
from specwatch.drift.signal import Signal
from specwatch.drift.traffic import LEAST_MEMORY, Traffic
from specwatch.drift.watch import Observation, Rules, Watch
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

REPLAY_THRESHOLD = 2e6
"""A million for each of the two streams that a request feeds: its version's and its replica's."""
MAX_VERSIONS = 64
MAX_REPLICAS = 1024
_OTHER_VERSIONS = Version(None, None, None, None)
_MONTH_S = 30 * 86400
_REVIEW_EVERY = 100
_SWEEP_EVERY = 1000
_LARGE_BASELINE = 6000
_GONE_AFTER_S, _GONE_AFTER_REQUESTS = 60, 2000


class State(msgspec.Struct):
    reference: list[Sample] = []
    learned: int = 0
    """Requests towards the first baseline, with verify steps or without."""
    baseline: Baseline | None = None
    requests: int = 0
    cohorts: dict[Version, Cohort] = {}
    admission: Admission = msgspec.field(default_factory=Admission)
    traffic: Traffic = msgspec.field(default_factory=Traffic)
    nursery: Nursery = msgspec.field(default_factory=Nursery)
    swept_at: float | None = None
    spacing_s: float | None = None
    """The mean time from one request to the next."""


class RequestDetector:
    def __init__(
        self, settings: DriftSettings, *, live: bool, baseline: Baseline | None = None
    ) -> None:
        self._settings, self._live = settings, live
        self.state = State(baseline=baseline)
        self.expected_alpha: float | None = None
        self._set_rules()

    def update(self, record: Record) -> bool:
        state = self.state
        self.expected_alpha = None
        sample = sample_of(record)
        if sample is None:
            if state.baseline is None and record.accepted is not None:
                state.learned = min(state.learned + 1, 2 * len(state.reference))
            return False
        state.requests += 1
        cohort = self._hear(sample)
        if state.baseline is None:
            changed = self._learn(sample, cohort)
        else:
            changed = self._judge(sample, cohort, state.baseline)
        if state.requests % _REVIEW_EVERY == 0:
            changed |= self._review(sample.ts)
        return changed

    def forget(self, replica: str) -> bool:
        return False

    def signals(self) -> Sequence[Signal]:
        state = self.state
        told = [t for cohort in state.cohorts.values() for t in cohort.signals(state.baseline)]
        if state.baseline is not None:
            serving = {
                name
                for cohort in state.cohorts.values()
                for name, watch in cohort.replicas.items()
                if not watch.is_overdue(state.requests)
            }
            told += state.traffic.signals(state.baseline, tuple(sorted(serving)), calm=not told)
        return told

    def unscored_ratio(self) -> float | None:
        """Repeats that are left out hide nothing, unless next to nothing else is left."""
        traffic, admission = self.state.traffic, self.state.admission
        if admission.is_drowned:
            return 1 - admission.admitted_share
        return traffic.unscored if traffic.requests else None

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self.state)

    def restore(self, snapshot: bytes) -> None:
        self.state = msgspec.msgpack.decode(snapshot, type=State)
        self._set_rules()

    def _hear(self, sample: Sample) -> Cohort:
        state = self.state
        cohort = state.cohorts.get(sample.version) or self._new_cohort(sample.version)
        cohort.whole.hear(state.requests, sample.ts)
        replica = cohort.replicas.get(sample.replica)
        if replica is None and self._watched_replicas() < MAX_REPLICAS:
            replica = cohort.replicas[sample.replica] = Watch(gap=len(cohort.replicas) + 1)
        if replica is not None:
            replica.hear(state.requests, sample.ts)
        return cohort

    def _new_cohort(self, version: Version) -> Cohort:
        state = self.state
        if len(state.cohorts) >= MAX_VERSIONS:
            version = _OTHER_VERSIONS
        if version not in state.cohorts:
            state.cohorts[version] = Cohort(version)
            if state.baseline is not None:
                state.cohorts[version].compare_with(state.baseline, self._rules.threshold)
        return state.cohorts[version]

    def _watched_replicas(self) -> int:
        return sum(len(cohort.replicas) for cohort in self.state.cohorts.values())

    def _learn(self, sample: Sample, cohort: Cohort) -> bool:
        state = self.state
        changed = cohort.note_fault("dead", deadness(sample), sample)
        replica = cohort.replicas.get(sample.replica, cohort.whole)
        if replica.has("dead") or cohort.whole.has("dead"):
            if changed:
                kept = [earlier for earlier in state.reference if deadness(earlier) <= 0]
                state.learned -= len(state.reference) - len(kept)
                state.reference = kept
            return changed
        state.reference.append(sample)
        state.learned += 1
        if state.learned >= self._settings.baseline_requests:
            self._pin(sample.ts)
        return changed

    def _pin(self, now: float) -> None:
        state = self.state
        state.baseline = make_baseline(state.reference, now, pinned=not self._live)
        state.nursery.remember(state.reference)
        state.reference = []
        self._set_rules()
        for cohort in state.cohorts.values():
            cohort.compare_with(state.baseline, self._rules.threshold)

    def _judge(self, sample: Sample, cohort: Cohort, baseline: Baseline) -> bool:
        state = self.state
        baseline.simplify(sample)
        foreign = baseline.is_foreign(sample)
        segment = None if foreign or cohort.new_method else baseline.segment_of(sample)
        expected = baseline.expectation(segment, sample.k) if segment else None
        if expected is not None:
            self.expected_alpha = expected.alpha
        if not state.admission.admits(sample.prompt, sample.client, baseline.usual_clients):
            is_all = state.admission.is_drowned
            return is_all and cohort.note_fault("dead", deadness(sample, expected), sample)
        changed = False
        # Most requests are plainly free of faults, and then there is nothing to add up.
        if sample.alpha < 0.1 or sample.loops or cohort.is_suspect(sample) or cohort.new_method:
            changed = _note_faults(sample, cohort, expected, baseline)
        # A large baseline gains more from seeing the whole day than from seeing every request.
        sated = baseline.requests > _LARGE_BASELINE and state.requests % 16 > 0
        settled = baseline.pinned or sated or bool(cohort.changes)
        if not foreign and cohort.is_trusted and baseline.has_room_for(segment, settled=settled):
            state.nursery.offer(sample)
        if expected is None:
            lead = 0 if cohort.new_method else sample.alpha_at(baseline.k) - baseline.alpha
            state.traffic.add_unscored(lead, foreign=foreign)
            return changed
        seen = _observe(sample, state.requests, expected, baseline)
        state.traffic.add(seen.alpha, expected)
        rules = self._refit_rules if cohort.refitted else self._rules
        changed |= cohort.add(seen, rules, self._replica_rules)
        if state.nursery.count(seen.score, cohort.whole.fall.margin):
            calm = not any(other.troubles for other in state.cohorts.values())
            state.nursery.end_block(baseline, calm=calm)
        return changed

    def _review(self, ts: float) -> bool:
        state = self.state
        changed = False
        for cohort in state.cohorts.values():
            if cohort.troubles:
                changed |= cohort.release(state.requests, partial(self._has_left, ts))
        if state.requests % _SWEEP_EVERY == 0:
            self._measure_rate(ts)
            self._forget_the_silent(ts)
        if (baseline := state.baseline) is None:
            return changed
        if ts - baseline.created_at >= self._settings.learning_hours * 3600:
            baseline.pinned = True
        gross = any(
            c.whole.has("dead") or c.whole.has("degenerate") for c in state.cohorts.values()
        )
        return changed | state.traffic.review(ts, baseline, suspended=gross)

    def _has_left(self, ts: float, replica: str, watch: Watch) -> bool:
        """Live, many requests may pass between two batches of a replica, so only time tells."""
        silent_for = self.state.requests - watch.last_number
        long_silent = not self._live and silent_for > _GONE_AFTER_REQUESTS
        if long_silent or ts - watch.last_ts > _GONE_AFTER_S:
            return True
        others = (cohort.replicas.get(replica, watch) for cohort in self.state.cohorts.values())
        return any(other.last_number > watch.last_number for other in others)

    def _measure_rate(self, ts: float) -> None:
        state = self.state
        if state.swept_at is not None and ts > state.swept_at:
            spacing_s = (ts - state.swept_at) / _SWEEP_EVERY
            state.spacing_s = 0.9 * (state.spacing_s or spacing_s) + 0.1 * spacing_s
            if self._live:  # collectors ship in batches, so look back over several
                state.traffic.memory = min(1e5, max(LEAST_MEMORY, 10 / state.spacing_s))
            self._set_rules()
        state.swept_at = ts

    def _forget_the_silent(self, ts: float) -> None:
        state = self.state
        crowded = len(state.cohorts) >= MAX_VERSIONS or self._watched_replicas() >= MAX_REPLICAS

        def is_wanted(watch: Watch) -> bool:
            silent = state.requests - watch.last_number > 4 * MAX_REPLICAS
            return not (silent and (crowded or ts - watch.last_ts > 3600)) or bool(watch.troubles())

        state.cohorts = {v: c for v, c in state.cohorts.items() if is_wanted(c.whole) or c.troubles}
        for cohort in state.cohorts.values():
            cohort.replicas = {name: w for name, w in cohort.replicas.items() if is_wanted(w)}

    def _set_rules(self) -> None:
        """The chance of a false page in N requests is at most 2N / threshold."""
        threshold, least = REPLAY_THRESHOLD, self._settings.min_length_change
        if self._live and self.state.spacing_s:
            a_month = _MONTH_S / max(self.state.spacing_s, 1e-6)
            threshold = max(threshold, 2 * a_month / self._settings.false_pages_per_month)
        error = self.state.baseline.distinct_requests**-0.5 if self.state.baseline else 0.0
        self._rules = Rules(threshold, least, error, caution=1.0, memory=200, longest_run=2000)
        self._refit_rules = msgspec.structs.replace(
            self._rules, min_length_change=least / 2, caution=0.4
        )
        self._replica_rules = msgspec.structs.replace(
            self._rules, caution=1.5, memory=50, longest_run=200
        )


def _note_faults(
    sample: Sample, cohort: Cohort, expected: Expectation | None, baseline: Baseline
) -> bool:
    changed = cohort.note_fault("dead", deadness(sample, expected), sample)
    changed |= cohort.note_fault("degenerate", degeneracy(sample, expected, baseline), sample)
    return changed | (cohort.new_method and cohort.note_fault("incomparable", 1, sample))


def _observe(sample: Sample, number: int, expected: Expectation, baseline: Baseline) -> Observation:
    alpha, kinds, features = sample.alpha_at(expected.depth), baseline.kinds, sample.features
    # A shift towards harder segments goes on inside them, the more so where features sort them.
    tilt = -expected.lead / baseline.deviation * (0.1 if sample.workload else 0.4)
    tilt += 0.4 * (expected.ease - sample.ease)
    if not sample.passed:  # bare totals cannot be cut to the baseline's depth
        tilt += 0.25 * log2(sample.k / baseline.k)
    return Observation(
        number,
        sample.ts,
        sample.replica,
        expected.segment,
        sample.prompt,
        kinds.strange_prefix(features) if kinds and features and not sample.workload else None,
        alpha,
        expected.alpha,
        expected.deviation,
        expected.score(alpha),
        expected.requests,
        tilt,
        sample.steps,
        sample.k,
        sample.reached,
        sample.passed,
    )
