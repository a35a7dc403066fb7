"""Traffic that the draft serves badly, though nothing shows that the pair has changed.

A misfit is one trait, such as an adapter or a kind of prompt. It is found by a CUSUM of its own,
or it is what remains of a shift that had no breadth. While it lasts, its requests are kept out of
the test for a fall of the whole version.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import exp, log2
from operator import attrgetter
from statistics import median

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.baseline.scoring import Scored
from specwatch.drift.detectors.requests.alarm import Alarm
from specwatch.drift.findings.traffic_words import describe_traffic, is_new_traffic, marks_of
from specwatch.drift.signal import Signal
from specwatch.drift.stats.dependence import grouped, weights
from specwatch.drift.stats.effect_size import with_evidence
from specwatch.drift.stats.margin import FALL, baseline_error
from specwatch.drift.stats.sequential import Run
from specwatch.segment import OPTIONS, Segment, Trait, traits_of

MISFIT_SCORE = 0.75
"""In deviations, which is about a tenth of acceptance length."""
_TRIGGER = 10.0
_LEAST_REQUESTS = 25
_LEAST_SPAN = 300
"""Familiar traffic waits for this many of the deployment's requests, which may yet make a page."""
_LEAST_SHARE = 0.02
"""Of the requests, for traffic without a name. Any traffic has a small tail that does badly."""
_SWOLLEN = 3
"""Traffic that always did badly is a misfit once it has this many times its share."""
_SHARE_MEMORY = 300
_MOST_ROWS = 300
_MOST_TRAITS = 256
_MOST_OPEN = 64
_ABSENT_REQUESTS, _ABSENT_GAPS = 1000, 20
_TRICKLE = 8
"""Of so many requests. It is well under the share at which a misfit begins."""
_EXAMPLES = 3
_NAMED = ("workload", "adapter", *OPTIONS, "context", "kind", "near_kind")
"""A hotter temperature or a shorter output lowers acceptance with any draft, and is no misfit."""


class Misfits(msgspec.Struct):
    runs: dict[Trait, Run] = {}
    alarms: dict[Trait, Alarm] = {}
    latest: dict[Trait, list[int]] = {}
    """The numbers of each misfit's last few requests."""
    subjects: dict[Trait, str] = {}
    left: set[str] = set()
    """The subjects whose traffic had stopped at the last review."""
    shares: dict[Trait, tuple[float, int]] = {}
    """Of traffic that is expected to do badly: its recent share, as of a request's number."""

    def swollen(self, row: Scored, baseline: Baseline) -> Trait | None:
        """What makes a familiar request new all the same: there was next to none of its like."""
        if row.expected > baseline.low_alpha - baseline.deviation / 2 or row.sample.k < baseline.k:
            return None
        trait = row.scarcest if row.segment.kind is None else Trait("near_kind", row.segment.kind)
        share, number = self.shares.get(trait, (0.0, row.number))
        share = share * exp((number - row.number) / _SHARE_MEMORY) + 1 / _SHARE_MEMORY
        if len(self.shares) < _MOST_TRAITS or trait in self.shares:
            self.shares[trait] = share, row.number
        usual = row.kind_share if row.segment.kind else row.support / max(1, baseline.requests)
        is_swollen = share > _SWOLLEN * (usual + 1 / _SHARE_MEMORY) and trait.axis in _NAMED
        return trait if is_swollen else None

    def covering(self, row: Scored) -> Trait | None:
        """The misfit that this request belongs to."""
        if self.alarms:
            for trait in _all_traits(row):
                if trait in self.alarms:
                    return trait
        return None

    def follow(self, trait: Trait, row: Scored, *, judge: bool) -> bool:
        """True if the misfit is over. Under another alarm, there is nothing to `judge` it by."""
        self.latest[trait] = [*self.latest[trait][1 - _TRICKLE :], row.number]
        if over := judge and self.alarms[trait].follow_shift(row, FALL, _MOST_ROWS):
            self._end(trait)
        return over

    def look_out(self, row: Scored) -> bool:
        """Take a request that no misfit covers. True if one begins."""
        value, runs = row.score - MISFIT_SCORE, self.runs
        for trait in _suspect_traits(row.segment, row.strange) if runs or value > 0 else ():
            if (run := runs.get(trait)) is None:
                if value <= 0 or len(runs) >= _MOST_TRAITS:
                    continue
                run = runs[trait] = Run()
            if run.add(row, value, _TRIGGER) and _is_misfit(trait, run.rows):
                return self.begin([trait], run.rows)
            if not run.rows:
                del runs[trait]
        return False

    def begin(self, traits: Iterable[Trait], rows: Sequence[Scored]) -> bool:
        """`rows` may hold other traffic too."""
        count = len(self.alarms)
        for trait in traits:
            own = [row for row in rows if trait in _all_traits(row) and not self.covering(row)]
            if own and len(self.alarms) < _MOST_OPEN:
                self.subjects[trait] = _name_of(trait, own) or self._subject_by_size(own)
                self.alarms[trait] = Alarm.of(own)
                self.latest[trait] = [row.number for row in own[-_TRICKLE:]]
        self.runs = {t: run for t, run in self.runs.items() if not self._covers_most(run.rows)}
        return len(self.alarms) > count

    def withdraw(self, since: int) -> None:
        """What began with a shift that has grounds is part of that shift."""
        self.runs = {}
        for trait in [t for t, alarm in self.alarms.items() if alarm.first_number >= since]:
            self._end(trait)

    def review(self, number: int) -> bool:
        """End those whose traffic has left. True if there were any."""
        self.runs = {
            trait: run
            for trait, run in self.runs.items()
            if not _has_left(run.rows, number - run.rows[-1].number)
        }
        left = [trait for trait in self.alarms if self._has_stopped(trait, number)]
        self.left = {self.subjects[trait] for trait in left}
        for trait in left:
            self._end(trait)
        return bool(left)

    def forget(self, replica: str) -> bool:
        for trait, alarm in list(self.alarms.items()):
            alarm.replicas.discard(replica)
            if not alarm.replicas:
                self._end(trait)
        return True

    def signals(self, baseline: Baseline, recent: Sequence[Scored]) -> Iterator[Signal]:
        """One for each workload or adapter, and one for each lot of traffic without a label."""
        by_subject = grouped((self.subjects[trait], alarm) for trait, alarm in self.alarms.items())
        fitting = [row for row in recent if not self.covering(row)] if self.alarms else []
        return (
            _signal(subject, alarms, baseline, fitting) for subject, alarms in by_subject.items()
        )

    def _has_stopped(self, trait: Trait, number: int) -> bool:
        """Usual traffic has a trickle of every look, which must not keep a misfit open."""
        if trait.axis in ("workload", "adapter"):
            return _has_left(self.alarms[trait].rows, number - self.latest[trait][-1])
        return number - self.latest[trait][0] > _ABSENT_REQUESTS

    def _subject_by_size(self, rows: Sequence[Scored]) -> str:
        """New traffic spreads over several kinds. What came together, or is as long, is one lot."""
        size = _log_size(rows)
        for trait, subject in self.subjects.items():
            other = self.alarms[trait]
            together = abs(other.first_number - rows[0].number) < _LEAST_SPAN
            if subject.startswith("prompts") and (
                together or abs(_log_size(other.rows) - size) < 2
            ):
                return subject
        return f"prompts of about {2 ** round(size)} tokens"

    def _covers_most(self, rows: Sequence[Scored]) -> bool:
        return sum(self.covering(row) is not None for row in rows) > len(rows) / 4

    def _end(self, trait: Trait) -> None:
        del self.alarms[trait], self.latest[trait], self.subjects[trait]


def _all_traits(row: Scored) -> tuple[tuple[str, str | None] | None, ...]:
    sample = row.sample
    return (
        row.strange,
        *traits_of(row.segment),
        ("client", sample.client),
        ("prefix", sample.prefix),
    )


@lru_cache(maxsize=8192)
def _suspect_traits(segment: Segment, strange: Trait | None) -> tuple[Trait, ...]:
    if strange is not None:
        return (strange,) if strange.axis in _NAMED else ()
    usual_context = segment.context_band in (None, "0-512")
    return tuple(
        trait
        for trait in traits_of(segment)
        if trait.value and trait.axis in _NAMED and not (trait.axis == "context" and usual_context)
    )


def _is_misfit(trait: Trait, rows: Sequence[Scored]) -> bool:
    span = rows[-1].number - rows[0].number
    too_soon = rows[-1].strange is None and span < _LEAST_SPAN
    too_rare = trait.axis not in ("workload", "adapter") and len(rows) < _LEAST_SHARE * span
    if too_soon or too_rare or len(rows) < _LEAST_REQUESTS:
        return False
    worth = weights([row.sample for row in rows])
    beyond = worth @ [row.score for row in rows] / worth.sum() - 2 * baseline_error(rows, worth)
    return bool(worth.sum() >= _LEAST_REQUESTS and beyond > MISFIT_SCORE / 2)


def _has_left(rows: Sequence[Scored], absent_for: int) -> bool:
    gap = (rows[-1].number - rows[0].number) / len(rows)
    return absent_for > max(_ABSENT_REQUESTS, _ABSENT_GAPS * gap)


def _log_size(rows: Sequence[Scored]) -> float:
    return log2(median(row.sample.prompt_tokens or 1 for row in rows))


def _name_of(trait: Trait, rows: Sequence[Scored]) -> str | None:
    for axis in ("adapter", "workload"):
        names = [getattr(row.segment, axis) for row in rows[:_LEAST_REQUESTS]]
        if names[0] and names.count(names[0]) == len(names):
            return f"{axis} {names[0]}"
    return trait.axis if trait.axis in (*OPTIONS, "client") else None


def _signal(
    subject: str, alarms: Sequence[Alarm], baseline: Baseline, fitting: Sequence[Scored]
) -> Signal:
    rows = sorted((row for alarm in alarms for row in alarm.rows), key=attrgetter("number"))
    # Each alarm keeps its latest rows, so only their common span has all of them.
    since = max(a.rows[0].number if len(a.rows) < a.requests else 0 for a in alarms)
    rows = [row for row in rows if row.number >= since]
    worst = sorted((r for r in rows if r.sample.request_id), key=attrgetter("alpha"))
    signal = Signal(
        claim="misfit",
        subject=subject,
        replicas=tuple(sorted(set().union(*(alarm.replicas for alarm in alarms)))),
        change_at=min(alarm.change_at for alarm in alarms),
        requests=sum(alarm.requests for alarm in alarms),
        note=describe_traffic(rows, baseline),
        marks=marks_of(rows, is_named=not subject.startswith("prompts")),
        traffic_share=len(rows) / (rows[-1].number - rows[0].number + 1),
        example_requests=tuple(
            row.sample.request_id or "" for row in worst[len(worst) // 4 :][:_EXAMPLES]
        ),
    )
    peers = [row for row in fitting if row.number > rows[0].number]
    signal = replace(
        with_evidence(signal, (), rows, baseline, peers), identity_changes=(), mix=None
    )
    return replace(signal, like_for_like=None, positions=()) if is_new_traffic(rows) else signal
