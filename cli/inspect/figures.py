"""Acceptance over several entries: all of them, those of one replica, or a stretch of a log."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import ceil
from statistics import fmean

import msgspec

from specwatch.acceptance import Totals
from specwatch.cli.inspect.readings import Entry
from specwatch.engines.sample import totals_of_counts

MAX_TIMELINE_ROWS = 24


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    steps: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    acceptance_rate: float | None = None
    acceptance_length: float | None = None
    alpha: float | None = None
    per_position: list[float] | None = None
    """Accepted over drafted at each draft position, from 0."""


class Part(Figures, frozen=True, kw_only=True):
    name: str
    """A replica, or the time of a stretch's first line."""
    running: int | None = None


def figures_of(entries: Sequence[Entry], k: int | None) -> Figures:
    counted = [entry.totals for entry in entries if entry.totals]
    if not counted:
        return _uncounted(entries, k)
    counted = [totals for totals in counted if totals.drafted] or counted
    total = Totals(
        steps=_sum(totals.steps for totals in counted),
        drafted=sum(totals.drafted for totals in counted),
        accepted=sum(totals.accepted for totals in counted),
        rejections=_sum(totals.rejections for totals in counted),
    )
    reached = _column_sums(totals.position_accepted or () for totals in counted)
    has_positions = all(totals.position_accepted and totals.steps for totals in counted)
    if total.rejections is None and has_positions:  # a few short drafts may not matter in the sum
        verified = sum(totals.offered for totals in counted)
        total = totals_of_counts(
            total.steps, total.drafted, total.accepted, reached, None, verified
        )
    return Figures(
        steps=total.steps,
        drafted=total.drafted,
        accepted=total.accepted,
        acceptance_rate=total.acceptance_rate,
        acceptance_length=total.acceptance_length,
        alpha=total.alpha,
        per_position=_per_position(counted, reached) if has_positions else None,
    )


def by_replica(entries: Sequence[Entry], k: int | None) -> list[Part]:
    """Empty where there is only one."""
    several_models = len({entry.sample.model for entry in entries}) > 1
    groups = defaultdict(list)
    for entry in filter(has_acceptance, entries):
        sample = entry.sample
        rank = None if sample.rank is None else f"dp{sample.rank}"
        model = sample.model if several_models else None
        name = "/".join(filter(None, (sample.target, model, rank)))
        groups[name].append(entry)
    return [_part(name, group, k) for name, group in groups.items()] if len(groups) > 1 else []


def over_time(entries: Sequence[Entry], k: int | None) -> list[Part]:
    """A log in stretches of equally many lines."""
    marks = [index for index, entry in enumerate(entries) if has_acceptance(entry)]
    if len(marks) < 2:
        return []
    size = ceil(len(marks) / MAX_TIMELINE_ROWS)
    parts, start = [], 0
    for number in range(0, len(marks), size):
        stretch = marks[number : number + size]
        name = entries[stretch[0]].time or f"#{number + 1}"
        parts.append(_part(name, entries[start : stretch[-1] + 1], k))
        start = stretch[-1] + 1
    return parts


def has_acceptance(entry: Entry) -> bool:
    return bool((entry.totals and entry.totals.drafted) or entry.sample.gauge_length)


def _part(name: str, entries: Sequence[Entry], k: int | None) -> Part:
    running = [entry.sample.running for entry in entries if entry.sample.running is not None]
    figures = msgspec.structs.asdict(figures_of(entries, k))
    return Part(name=name, running=round(fmean(running)) if running else None, **figures)


def _uncounted(entries: Sequence[Entry], k: int | None) -> Figures:
    """Without drafted tokens. A gauge weighs as much as the batch that it was read at."""
    samples = [entry.sample for entry in entries if entry.sample.speculation]
    steps = _sum(sample.steps for sample in samples) if samples else None
    accepted = _sum(sample.accepted for sample in samples) if samples else None
    gauges = [(s.gauge_length, s.running or 1) for s in samples if s.gauge_length]
    if steps and accepted is not None:
        length = 1 + accepted / steps
    elif gauges:
        length = sum(value * weight for value, weight in gauges) / sum(w for _, w in gauges)
    else:
        return Figures(steps=steps, accepted=accepted)
    rate = min(1.0, (length - 1) / k) if k else None
    return Figures(steps=steps, accepted=accepted, acceptance_length=length, acceptance_rate=rate)


def _per_position(counted: Sequence[Totals], reached: Sequence[int]) -> list[float]:
    """Where an engine does not count drafts by position, every step stands in."""
    drafted = _column_sums(
        totals.position_drafted or [totals.steps or 0] * len(totals.position_accepted or ())
        for totals in counted
    )
    return [min(1.0, hits / tries) for hits, tries in zip(reached, drafted, strict=True) if tries]


def _column_sums(rows: Iterable[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip_longest(*rows, fillvalue=0)]


def _sum(counts: Iterable[int | None]) -> int | None:
    """None if any is."""
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
