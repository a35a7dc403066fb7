"""The main witness: it compares each request with those like it in the baseline."""

from collections.abc import Sequence
from math import log

import msgspec

from specwatch.drift.admission import Admission
from specwatch.drift.baseline import Baseline, Expectation, make_baseline
from specwatch.drift.cohort import Cohort
from specwatch.drift.nursery import BLOCK_REQUESTS, Nursery
from specwatch.drift.sample import Sample, Version, sample_of
from specwatch.drift.traffic import LEAST_MEMORY, Traffic
from specwatch.drift.watch import Observation, Rules, Watch
from specwatch.drift.witness import Testimony
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

REPLAY_THRESHOLD = 2e6
"""A million for each of the two streams that a request feeds: its version's and its replica's."""
MAX_VERSIONS = 64
MAX_REPLICAS = 1024
_OTHER_VERSIONS = Version(None, None, None, None)
_MONTH_S = 30 * 86400
_REVIEW_EVERY = 50
_SWEEP_EVERY = 1000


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


class RequestWitness:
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

    def testimonies(self) -> Sequence[Testimony]:
        state = self.state
        told = [t for cohort in state.cohorts.values() for t in cohort.testimonies(state.baseline)]
        if state.baseline is not None:
            serving = {
                name
                for cohort in state.cohorts.values()
                for name, watch in cohort.replicas.items()
                if not watch.is_overdue(state.requests)
            }
            told += state.traffic.testimonies(state.baseline, tuple(sorted(serving)))
        return told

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
        changed = cohort.note_faults(sample, _deadness(sample, None), 0)
        dead = cohort.replicas.get(sample.replica, cohort.whole).dead
        if dead.on or cohort.whole.dead.on:
            if changed:
                kept = [s for s in state.reference if _deadness(s, None) <= 0]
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
        state.traffic.usual_at = state.traffic.comparable_at = now
        if not state.baseline.few_prompts:
            state.nursery.remember(state.reference)
        state.reference = []
        for cohort in state.cohorts.values():
            cohort.compare_with(state.baseline, self._rules.threshold)

    def _judge(self, sample: Sample, cohort: Cohort, baseline: Baseline) -> bool:
        state = self.state
        if baseline.few_prompts:
            sample.prompt = None
        foreign = baseline.is_foreign(sample)
        segment = None if foreign or cohort.new_method else baseline.segment_of(sample)
        expected = baseline.expectation(segment, sample.k) if segment else None
        if expected is not None:
            self.expected_alpha = expected.alpha
        if not state.admission.admits(sample.prompt, sample.client, baseline.usual_clients):
            return False
        changed = cohort.note_faults(
            sample, _deadness(sample, expected), _loopiness(sample, expected, baseline)
        )
        settled = baseline.pinned or bool(cohort.changes)
        if not foreign and cohort.is_trusted and baseline.has_room_for(segment, settled=settled):
            state.nursery.offer(sample)
        if segment is None or expected is None:
            alpha = baseline.alpha if cohort.new_method else sample.alpha
            state.traffic.add(alpha, None, foreign=foreign)
            return changed
        seen = _observe(sample, state.requests, segment, expected, baseline)
        state.traffic.add(seen.alpha, expected.alpha)
        rules = self._refit_rules if cohort.refitted else self._rules
        changed |= cohort.add(seen, rules, self._replica_rules)
        state.nursery.scored += 1
        state.nursery.score += seen.score
        if state.nursery.scored >= BLOCK_REQUESTS:
            calm = not any(other.alarmed for other in state.cohorts.values())
            state.nursery.end_block(baseline, calm=calm)
        return changed

    def _review(self, ts: float) -> bool:
        state = self.state
        changed = False
        if state.requests % (2 * _REVIEW_EVERY) == 0:
            for cohort in state.cohorts.values():
                changed |= cohort.release(state.requests, ts, self._has_moved)
        if state.requests % _SWEEP_EVERY == 0:
            self._measure_rate(ts)
            self._forget_the_silent(ts)
        if (baseline := state.baseline) is None:
            return changed
        if ts - baseline.created_at >= self._settings.learning_hours * 3600:
            baseline.pinned = True
        gross = any(c.whole.dead.level or c.whole.loops.on for c in state.cohorts.values())
        return changed | state.traffic.review(ts, baseline, suspended=gross)

    def _has_moved(self, replica: str, number: int) -> bool:
        watches = (cohort.replicas.get(replica) for cohort in self.state.cohorts.values())
        return any(watch is not None and watch.last_number > number for watch in watches)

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
            return watch.alarmed or not (silent and (crowded or ts - watch.last_ts > 3600))

        state.cohorts = {v: c for v, c in state.cohorts.items() if is_wanted(c.whole) or c.alarmed}
        for cohort in state.cohorts.values():
            cohort.replicas = {name: w for name, w in cohort.replicas.items() if is_wanted(w)}

    def _set_rules(self) -> None:
        """The chance of a false page in N requests is at most N over half the threshold."""
        threshold, least = REPLAY_THRESHOLD, self._settings.min_length_change
        if self._live and self.state.spacing_s:
            a_month = _MONTH_S / max(self.state.spacing_s, 1e-6)
            threshold = max(threshold, 2 * a_month / self._settings.false_pages_per_month)
        self._rules = Rules(threshold, least, caution=1.0, memory=256)
        self._refit_rules = Rules(threshold, least / 2, caution=0.4, memory=256)
        self._replica_rules = Rules(threshold, least, caution=1.5, memory=48)


def _observe(
    sample: Sample, number: int, segment: str, expected: Expectation, baseline: Baseline
) -> Observation:
    alpha = sample.alpha_at(expected.depth)
    # Features sort traffic less surely than labels do, so more of a shift hides within a segment.
    leak = 0.1 if sample.workload else 0.4
    kinds, features = baseline.kinds, sample.features
    return Observation(
        number,
        sample.ts,
        sample.replica,
        segment,
        sample.prompt,
        kinds.strange_prefix(features) if kinds and features and not sample.workload else None,
        alpha,
        expected.alpha,
        expected.deviation,
        expected.score(alpha),
        expected.requests,
        leak * (baseline.alpha - expected.alpha) / baseline.deviation
        + 0.4 * (expected.ease - sample.ease),
        sample.steps,
        sample.k,
        sample.reached,
        sample.passed,
    )


def _deadness(sample: Sample, expected: Expectation | None) -> float:
    """Evidence for a dead draft, from -3 to 1: a likelihood ratio that is even at an alpha of 0.05.

    A sound draft may do as badly beyond its own context length, so there it is even at 0.015.
    """
    if sample.alpha > 0.3:
        return -3.0
    if expected is not None and expected.alpha < 0.1:
        return 0.0
    dead, alive = (0.005, 0.03) if sample.long_context else (0.02, 0.1)
    accepted = sample.steps * sample.alpha / (1 - sample.alpha)
    ratio = sample.steps * log((1 - dead) / (1 - alive)) + accepted * log(dead / alive)
    return max(-3.0, min(1.0, ratio))


def _loopiness(sample: Sample, expected: Expectation | None, baseline: Baseline) -> float:
    """Evidence for degenerate output. It grows only while two requests in three loop."""
    if not sample.loops or baseline.looping > 0.25:
        return -2.0
    return 0.0 if expected is not None and expected.alpha > 0.93 else 1.0
