"""Watch one stream of scored requests, a version's or a replica's, for a lasting shift."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import sqrt
from operator import attrgetter
from statistics import fmean

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.faults import Fault, Streak
from specwatch.drift.sample import Sample
from specwatch.drift.sequential import EDetector, change_point
from specwatch.drift.signal import WAYS, Way

FALL, RISE = 1, -1
_REVIEW_EVERY = 100
_FIRST_REVIEWS = (25, 50)
_FIRST_MARGIN = 0.12
_LEAST_MARGIN = 0.08
_RISE_MARGIN = 0.1
_SUSPICIOUS = 300
"""A wealth that healthy traffic seldom reaches."""
_PREFIX_VARIANCE = 0.1


class Observation(msgspec.Struct, array_like=True, gc=False):
    """A scored request."""

    number: int
    ts: float
    replica: str
    segment: str
    prompt: int | None
    strange_prefix: str | None
    alpha: float
    expected: float
    deviation: float
    score: float
    """How far alpha fell short, in deviations."""
    learned_from: int
    """Baseline requests behind `expected`."""
    tilt: float
    """The score that a shift of traffic *within* the segment may have added."""
    steps: int
    k: int
    reached: tuple[int, ...]
    passed: tuple[int, ...]


class Rules(msgspec.Struct, frozen=True, gc=False):
    threshold: float
    """The wealth at which a shift is believed."""
    min_length_change: float
    baseline_error: float
    """Of a mean score, at the baseline's own mix of traffic."""
    caution: float
    """Multiplies the margin."""
    memory: int
    """Recent requests from which the margin is worked out."""
    longest_run: int
    """How much of a suspicious stream is kept as evidence."""


_SEGMENT, _TILT = attrgetter("segment", "learned_from"), attrgetter("tilt")
_PROMPT, _STRANGE_PREFIX = attrgetter("prompt"), attrgetter("strange_prefix")


def systematic_error(run: Sequence[Observation]) -> float:
    """The error of a mean score that more requests of the same sort would not average away.

    The baseline knows each segment from only so many requests; traffic that repeats its prompts
    is a small sample however long it goes on; and a new system prompt has a level of its own.
    Each is estimated from pairs of requests, which is unbiased also for a short run.
    """
    if len(run) < 2:
        return sqrt(1 / run[0].learned_from)
    pairs = sum(n * (n - 1) / known for (_, known), n in Counter(map(_SEGMENT, run)).items())
    pairs += _equal_pairs(map(_PROMPT, run))
    pairs += _equal_pairs(map(_STRANGE_PREFIX, run)) * _PREFIX_VARIANCE
    return sqrt(pairs / (len(run) * (len(run) - 1)))


def _equal_pairs(values: Iterable[object]) -> int:
    return sum(n * (n - 1) for n in Counter(filter(None, values)).values() if n > 1)


def margins(run: Sequence[Observation], rules: Rules) -> tuple[float, float]:
    """The mean scores, downward and upward, that healthy traffic like this could keep up."""
    error = systematic_error(run)
    # A margin of many errors would leave a deployment with few distinct prompts all but blind.
    margin = max(_LEAST_MARGIN, min(2.4 * error, _LEAST_MARGIN + 1.45 * error))
    # Traffic can narrow in many ways, and one of them will find the baseline's worst segment.
    margin += min(0.12, 2 * max(0, error - 2.3 * rules.baseline_error))
    tilt = sum(map(_TILT, run)) / len(run)
    down, up = (min(0.4, max(0, way * tilt - 0.04)) for way in (FALL, RISE))
    return rules.caution * margin + down, rules.caution * margin + up + _RISE_MARGIN


class Shift(msgspec.Struct, array_like=True):
    """Whether scores have moved one way. While they have, the bets are on their return."""

    direction: int
    bets: EDetector = msgspec.field(default_factory=EDetector)
    margin: float = _FIRST_MARGIN
    since: int | None = None
    """The number of the first request after the change; None while there is none."""
    change_at: float = 0.0
    size: float = 0.0
    """The mean score when it began."""
    ends_at: float = 0.0
    """The wealth at which its end is believed."""

    @property
    def way_back(self) -> float:
        """The mean score under which it is over. The gap to the margin keeps it from flapping."""
        return min(max(self.margin + 0.05, 0.4 * self.size), self.margin + 0.3)

    def update(self, score: float, recent: Sequence[Observation], rules: Rules) -> bool:
        """True if the shift began or ended."""
        if self.since is None:
            wealth = self.bets.bet(self.direction * score - self.margin)
            return wealth >= rules.threshold and self._begin(recent, rules)
        if self.bets.bet(self.way_back - self.direction * score) < self.ends_at:
            return False
        self.end()
        return True

    def end(self) -> None:
        self.since, self.bets = None, EDetector()

    def _begin(self, recent: Sequence[Observation], rules: Rules) -> bool:
        """The margin lags behind traffic, so check the run against its own, and its size too."""
        scores = [self.direction * seen.score for seen in recent]
        start = change_point(scores)
        run, mean = recent[start:], sum(scores[start:]) / (len(scores) - start)
        margin = margins(run, rules)[self.direction == RISE]
        size = -self.direction * _length_change(run)
        if mean <= margin or not _matters(size, mean * sqrt(len(run)), rules.min_length_change):
            self.margin = max(self.margin, margin)
            self.bets.limit(rules.threshold / 20)
            return False
        self.since, self.change_at, self.size = run[0].number, run[0].ts, mean
        self.bets, self.ends_at = EDetector(), rules.threshold**0.7
        return True


class Watch(msgspec.Struct, array_like=True):
    fall: Shift = msgspec.field(default_factory=lambda: Shift(FALL))
    rise: Shift | None = None
    streaks: dict[Fault, Streak] = {}
    recent: list[Observation] = []
    scored: int = 0
    last_number: int = 0
    last_ts: float = 0.0
    gap: float = 1.0
    """The usual count of the deployment's requests from one of this stream's to the next."""

    def troubles(self) -> set[Way]:
        ways = {WAYS[fault] for fault, streak in self.streaks.items() if streak.on}
        return ways | {"down" if shift.direction == FALL else "up" for shift in self._shifts()}

    def has(self, fault: Fault) -> bool:
        return fault in self.streaks and self.streaks[fault].on

    def hear(self, number: int, ts: float) -> None:
        if self.last_number:
            self.gap += 0.1 * (number - self.last_number - self.gap)
        self.last_number, self.last_ts = number, ts

    def is_overdue(self, number: int) -> bool:
        return number - self.last_number > max(100, 20 * self.gap)

    def add(self, seen: Observation, rules: Rules) -> bool:
        """True if a shift began or ended."""
        self.recent.append(seen)
        self.scored += 1
        changed = self.fall.update(seen.score, self.recent, rules)
        if self.rise is not None:
            changed |= self.rise.update(seen.score, self.recent, rules)
        if self.scored % _REVIEW_EVERY == 0 or self.scored in _FIRST_REVIEWS:
            self._review(rules)
        return changed

    def note_fault(self, fault: Fault, weight: float, sample: Sample) -> bool:
        """True if the fault began or ended."""
        streak = self.streaks.setdefault(fault, Streak(sample.ts))
        changed = streak.add(weight, sample.alpha)
        if not streak.level:
            del self.streaks[fault]
        return changed

    def is_still_shifted(self) -> bool:
        """Whether a shift goes on with no sign of a recovery."""
        latest = fmean(seen.score for seen in self.recent[-50:])
        return any(
            shift.direction * latest > shift.way_back and shift.bets.wealth < _SUSPICIOUS
            for shift in self._shifts()
        )

    def since(self, number: int) -> list[Observation]:
        return [seen for seen in self.recent if seen.number >= number]

    def calm_down(self) -> None:
        for shift in self._shifts():
            shift.end()
        self.streaks = {}

    def _shifts(self) -> list[Shift]:
        return [shift for shift in (self.fall, self.rise) if shift and shift.since is not None]

    def _review(self, rules: Rules) -> None:
        self.fall.margin, upward = margins(self.recent[-rules.memory :], rules)
        wealth = self.fall.bets.wealth
        if self.rise is not None:
            self.rise.margin = upward
            wealth = max(wealth, self.rise.bets.wealth)
        keep = rules.longest_run if self._shifts() or wealth > _SUSPICIOUS else rules.memory
        del self.recent[:-keep]


def _matters(size: float, standard_errors: float, least: float) -> bool:
    """A run that has just crossed the threshold overstates its size, a short one most of all."""
    return size >= least and size * (1 - 2 / standard_errors) >= least - 0.03


def _length_change(run: Sequence[Observation]) -> float:
    k = round(sum(seen.k for seen in run) / len(run))
    observed = sum(seen.alpha for seen in run) / len(run)
    expected = sum(seen.expected for seen in run) / len(run)
    return length_at(observed, k) / length_at(expected, k) - 1
