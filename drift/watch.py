"""Watch one stream of scored requests, a version's or a replica's, for a lasting shift."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import sqrt
from operator import attrgetter
from typing import NamedTuple

import msgspec

from specwatch.acceptance import length_at
from specwatch.drift.sequential import EDetector, change_point

FALL, RISE = 1, -1
_REVIEW_EVERY = 32
_FIRST_MARGIN = 0.12
_LEAST_MARGIN = 0.08
_PREFIX_VARIANCE = 0.1
_LONGEST_RUN = 8
"""In memories: how much of a suspicious stream is kept as evidence."""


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
    reached: list[int]
    passed: list[int]


class Rules(NamedTuple):
    threshold: float
    """The wealth at which a shift is believed."""
    min_length_change: float
    caution: float
    """Multiplies the margin."""
    memory: int
    """Recent requests from which the margin is worked out."""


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


def margins(run: Sequence[Observation], caution: float) -> tuple[float, float]:
    """The mean scores, downward and upward, that healthy traffic like this could keep up."""
    error = systematic_error(run)
    # A margin of many errors would leave a deployment with few distinct prompts all but blind.
    margin = caution * max(_LEAST_MARGIN, min(2.4 * error, _LEAST_MARGIN + 1.45 * error))
    tilt = sum(map(_TILT, run)) / len(run)
    return margin + min(0.4, max(0, tilt - 0.04)), margin + 0.1 + min(0.4, max(0, -tilt - 0.04))


class Shift(msgspec.Struct, array_like=True):
    """Whether scores have moved one way. While they have, the bets are on their return."""

    direction: int
    bets: EDetector = msgspec.field(default_factory=EDetector)
    margin: float = _FIRST_MARGIN
    since: int | None = None
    """The number of the first request after the change; None while there is none."""
    change_at: float = 0.0
    recovered_under: float = 0.0

    def update(self, score: float, recent: Sequence[Observation], rules: Rules) -> bool:
        """True if the shift began or ended."""
        if self.since is None:
            wealth = self.bets.bet(self.direction * score - self.margin)
            return wealth >= rules.threshold and self._begin(recent, rules)
        level = max(self.margin, self.recovered_under)
        if self.bets.bet(level - self.direction * score) < rules.threshold:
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
        margin = margins(run, rules.caution)[self.direction == RISE]
        if mean <= margin or -self.direction * _length_change(run) < rules.min_length_change:
            self.bets.limit(rules.threshold / 20)
            return False
        self.since, self.change_at, self.recovered_under = run[0].number, run[0].ts, 0.4 * mean
        self.bets = EDetector()
        return True


class Streak(msgspec.Struct, array_like=True):
    """A cumulative sum for gross faults. Once on, it stays on until it is back at 0."""

    level: float = 0.0
    on: bool = False
    change_at: float = 0.0
    requests: int = 0
    alpha: float = 0.0

    def add(self, weight: float, ts: float, alpha: float, needed: float) -> bool:
        """True if it went on or off."""
        if not self.level:
            self.change_at, self.requests, self.alpha = ts, 0, 0.0
        self.level = min(4 * needed, max(0.0, self.level + weight))
        if weight > 0:
            self.requests += 1
            self.alpha += alpha
        was_on, self.on = self.on, self.level > 0 if self.on else self.level >= needed
        return self.on != was_on


class Watch(msgspec.Struct, array_like=True):
    fall: Shift = msgspec.field(default_factory=lambda: Shift(FALL))
    rise: Shift | None = None
    dead: Streak = msgspec.field(default_factory=Streak)
    loops: Streak = msgspec.field(default_factory=Streak)
    recent: list[Observation] = []
    scored: int = 0
    last_number: int = 0
    last_ts: float = 0.0
    gap: float = 1.0
    """The usual count of the deployment's requests from one of this stream's to the next."""

    @property
    def alarmed(self) -> bool:
        rose = self.rise is not None and self.rise.since is not None
        return self.fall.since is not None or self.dead.on or self.loops.on or rose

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
        if self.scored % _REVIEW_EVERY == 0:
            self._review(rules)
        return changed

    def since(self, number: int) -> list[Observation]:
        return [seen for seen in self.recent if seen.number >= number]

    def calm_down(self) -> None:
        self.fall.end()
        if self.rise is not None:
            self.rise.end()
        self.dead, self.loops = Streak(), Streak()

    def _review(self, rules: Rules) -> None:
        self.fall.margin, upward = margins(self.recent[-rules.memory :], rules.caution)
        wealth = self.fall.bets.wealth
        if self.rise is not None:
            self.rise.margin = upward
            wealth = max(wealth, self.rise.bets.wealth)
        keep = rules.memory * (_LONGEST_RUN if self.alarmed or wealth > 300 else 1)
        del self.recent[:-keep]


def _length_change(run: Sequence[Observation]) -> float:
    k = round(sum(seen.k for seen in run) / len(run))
    observed = sum(seen.alpha for seen in run) / len(run)
    expected = sum(seen.expected for seen in run) / len(run)
    return length_at(observed, k) / length_at(expected, k) - 1
