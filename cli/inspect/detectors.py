"""Play a log or a dump to the monitor's detectors for counters, and note what they said when."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from math import ceil
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from specwatch.acceptance import Totals, length_at
from specwatch.cli.inspect.inputs.readings import Reading
from specwatch.cli.inspect.symptoms import Stretch, Symptom
from specwatch.drift.detectors.counted_replica import STEPS_A_REQUEST, USUAL_K, WORKING_LENGTH
from specwatch.drift.detectors.counters import AGAINST_PEERS, BELOW_ANY_TRAFFIC, CounterDetector
from specwatch.drift.detectors.drafting import Drafting
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.signal import Signal
from specwatch.drift.version import Version
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import MIN_BASELINE_REQUESTS, DriftSettings

_SETTINGS = DriftSettings(
    baseline_requests=MIN_BASELINE_REQUESTS, learning_hours=0, false_pages_per_month=1000
)
"""A log is short, so the detector is as quick as it may be. Hindsight takes back its mistakes."""
_LEAST_STEPS, _STEPS_OF_MANY_REQUESTS = 500, 3000
"""A few requests in a language that the draft never saw may be under any level."""
_LOAD_MEMORY = 10
_ROUNDS_OF_A_TOTAL = 6
"""Counters since the start are played as so many equal windows, since an alarm takes a few."""


class _Steps(NamedTuple):
    steps: float = 0
    accepted: float = 0

    def plus(self, other: "_Steps", times: float = 1) -> "_Steps":
        return _Steps(self.steps + times * other.steps, self.accepted + times * other.accepted)

    @property
    def length(self) -> float:
        return 1 + self.accepted / max(1, self.steps)


class _Hindsight(msgspec.Struct):
    """A replica's time at a dead level, and what its peers made meanwhile.

    The monitor must decide at once, from a few windows. A log also shows the rest, in which the
    peers may follow, as when long requests in another language take over one replica after another.
    """

    own: _Steps
    fleet_before: _Steps
    peers: _Steps = _Steps()
    better: _Steps = _Steps()
    """Its latest windows above a dead level. They count unless they begin its recovery."""

    def add(self, window: _Steps, fleet: _Steps) -> None:
        if not is_dead(window.length):
            self.better = self.better.plus(window)
        else:
            self.own, self.better = self.own.plus(self.better).plus(window), _Steps()
            # What the peers made while it was idle says no more than this one window.
            others = fleet.plus(self.fleet_before, -1).plus(window, -1)
            if others.steps > 0:
                self.peers = self.peers.plus(others, min(1, window.steps / others.steps))
        self.fleet_before = fleet

    @property
    def rules_out_traffic(self) -> bool:
        share = min(1, self.own.steps / _STEPS_OF_MANY_REQUESTS)
        if self.own.length - 1 < share * (BELOW_ANY_TRAFFIC - 1):
            return self.own.steps >= _LEAST_STEPS
        is_long = min(self.own.steps, 2 * self.peers.steps) >= _STEPS_OF_MANY_REQUESTS / 2
        return is_long and self.peers.length >= WORKING_LENGTH


class Detectors:
    """For each replica and symptom it keeps one stretch, from the first alarm to the last."""

    def __init__(self, k: int | None, has_clock: bool) -> None:
        """Without a clock, nothing says what a replica's peers did at the same time."""
        self._k, self._has_clock = k, has_clock
        # Whether the draft ever worked is known only at the end, so that is not the detector's.
        fresh = CounterDetector(_SETTINGS).reference()
        self._fleet = CounterDetector(_SETTINGS, replace(fresh, blameless=[Version(*[None] * 4)]))
        # A mean over replicas also falls when a good one leaves, so each has its own baseline.
        self._alone: dict[str, CounterDetector] = defaultdict(lambda: CounterDetector(_SETTINGS))
        self._drafting = Drafting()
        self._found: dict[tuple[Symptom, str], Stretch] = {}
        self._open: dict[object, dict[tuple[Symptom, str], Signal]] = defaultdict(dict)
        self._served = _Steps()
        self._worked_at_s: dict[str, float] = {}
        self._hindsight: dict[str, _Hindsight] = {}
        self._now_s = 0.0
        self._loads: dict[str, float] = {}
        """By replica, the requests that ran while it drafted, lately."""

    def add_window(self, reading: Reading, method: str | None) -> None:
        sample, self._now_s = reading.sample, reading.at_s
        record = self._record(reading, reading.at_s, reading.estimated_totals(self._k))
        if reading.has_acceptance:
            self._update_fleet(record)
            if self._alone[reading.replica].update(record):
                self._note_falls(reading.replica)
        elif sample.speculation or sample.role == "prefill" or not sample.running:
            return
        record.method, record.output_tokens = method, sample.decode_tokens
        if sample.running:
            # The detector takes minutes to trust a load, so it gets multiples of the usual one.
            load = self._loads.get(reading.replica) or max(self._loads.values(), default=0)
            if reading.has_acceptance:
                load = self._loads.get(reading.replica, sample.running)
                load = self._loads[reading.replica] = load + (sample.running - load) / _LOAD_MEMORY
            record.running = (
                1 if reading.has_acceptance else ceil(sample.running / max(1, round(load)))
            )
        if self._drafting.update(record):
            self._note("drafting", (("stopped", signal) for signal in self._drafting.signals()))

    def add_dumps(self, readings: list[Reading]) -> None:
        for number, reading in product(range(_ROUNDS_OF_A_TOTAL), readings):
            totals = reading.estimated_totals(self._k)
            if reading.totals or reading.sample.steps:  # a mean is played whole
                counts = (totals.steps or 0, totals.offered, totals.accepted)
                steps, drafted, accepted = (round(count / _ROUNDS_OF_A_TOTAL) for count in counts)
                totals = Totals(steps=steps or None, drafted=drafted, accepted=accepted)
            self._update_fleet(self._record(reading, number, totals))

    def stretches(self) -> list[Stretch]:
        self._fleet.close_round()
        self._note_fleet()
        for replica, detector in self._alone.items():
            detector.close_round()
            self._note_falls(replica)
        for source in self._open:
            self._note(source, (), is_end=True)
        return list(self._found.values())

    def _record(self, reading: Reading, at_s: float, totals: Totals) -> Record:
        k = reading.sample.k or self._k
        return Record(
            ts=at_s, model="", source="scrape", replica=reading.replica, k=k, totals=totals
        )

    def _update_fleet(self, record: Record) -> None:
        assert record.totals
        window = _Steps(record.totals.steps or 0, record.totals.accepted)
        self._served = self._served.plus(window, self._has_clock)
        if not is_dead(window.length):
            self._worked_at_s[record.replica or ""] = record.ts
        if hindsight := self._hindsight.get(record.replica or ""):
            hindsight.add(window, self._served)
        if self._fleet.update(record):
            self._note_fleet()

    def _note_fleet(self) -> None:
        said: list[tuple[Symptom, Signal]] = []
        for signal in self._fleet.signals():
            if signal.claim == "dead":
                said.append(("died", signal))
            elif is_dead(length_at(signal.observed_alpha or 0, self._k or USUAL_K)):
                said.append(("low", signal))
            elif signal.note == AGAINST_PEERS:
                said.append(("under_peers", signal))
        self._note("fleet", said)

    def _note_falls(self, replica: str) -> None:
        signals = self._alone[replica].signals()
        self._note((replica,), (("fell", signal) for signal in signals if signal.claim == "fell"))

    def _note(
        self, source: object, said: Iterable[tuple[Symptom, Signal]], is_end: bool = False
    ) -> None:
        before = self._open[source]
        now = {
            (symptom, "" if name == UNNAMED_REPLICA else name): signal
            for symptom, signal in said
            for name in signal.replicas
        }
        for symptom, replica in now.keys() - before.keys():
            if symptom == "died":
                run = self._fleet.low_run(replica or UNNAMED_REPLICA)
                steps = run.requests * STEPS_A_REQUEST
                own = _Steps(steps, steps * (run.observed.length - 1))
                self._hindsight[replica] = _Hindsight(own, self._served)
        for symptom, replica in sorted(before.keys() - now.keys()):
            signal = before[symptom, replica]
            if symptom == "died" and not self._hindsight.pop(replica).rules_out_traffic:
                symptom = "low"
            # The detector also forgets a replica that has gone.
            is_over = not is_end and self._worked_at_s.get(replica, 0) > signal.change_at
            alphas = signal.observed_alpha or 0, signal.expected_alpha or 0
            first = Stretch(symptom, replica, signal.change_at, figures=alphas)
            if (stretch := self._found.setdefault((symptom, replica), first)) is not first:
                stretch.is_repeated |= signal.change_at > (stretch.until_s or 0)
            stretch.until_s = self._now_s if is_over else None
        self._open[source] = now | {key: before[key] for key in now.keys() & before.keys()}
