"""Records as numpy columns, which all the rollups share. What a record lacks is NaN."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from specwatch.catalogue.labels import MAX_POSITIONS, batch_bucket
from specwatch.monitor.store.grouping import Array, Categorical, Key, group_by
from specwatch.record import Record
from specwatch.segment import context_band
from specwatch.settings.slos import GOOD_OUTCOME
from specwatch.strata import request_alpha

CHUNK_RECORDS, CHUNK_STEPS = 4000, 2**19
"""Columns pay off by the thousand. Records are gathered until they are this many, or this long."""
_NUMBERS = attrgetter("ts", "k", "batch", "requests", "prompt_tokens", "output_tokens", "choices")
_SECONDS = attrgetter("queue_wait_s", "first_token_s", "duration_s")
_NAMES = attrgetter("source", "outcome", "method")


class RecordColumns:
    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.ones = np.ones(len(records))
        numbers = _columns(records, _NUMBERS, 7)
        self.ts, self.k, self.batch, self.requests = numbers[:4]
        self.prompt_tokens, self.output_tokens, self.choices = numbers[4:]
        self.queue_wait_s, self.first_token_s, self.duration_s = _columns(records, _SECONDS, 3)

        names = Categorical.of(map(_NAMES, records))
        self.source = names.map(lambda each: each[0] or "")
        self.outcome = names.map(lambda each: each[1] or GOOD_OUTCOME)
        self.method = names.map(lambda each: each[2])
        self.is_window = self.source.where(lambda source: source == "scrape")
        """Of an engine's counters, and so of no single request."""
        self.is_ok = self.outcome.where(lambda outcome: outcome == GOOD_OUTCOME)
        self.second = Categorical.of_integers(self.ts)
        self.minute = self.second.map(lambda second: second - second % 60)
        self.batch_bucket = Categorical.of_integers(or_zero(self.batch)).map(batch_bucket)
        self._count_steps()

    def _count_steps(self) -> None:
        """Most records have `accepted` and one k for all steps. The others go one by one."""
        usual = [() if r.drafted or r.verified else r.accepted or () for r in self.records]
        self._step_counts = counts = np.fromiter(map(len, usual), np.intp, len(usual))
        try:
            self._steps: Array = np.frombuffer(b"".join(map(bytes, usual)), np.uint8)
        except ValueError:  # a step of 256 tokens
            self._steps = np.fromiter(chain.from_iterable(usual), np.uint16)
        k = or_zero(self.k)
        self.steps = counts.astype(float)
        self.drafted, self.offered = k * counts, k * counts
        self.accepted = _sum_runs(self._steps, counts)
        self.rejections = _sum_runs(self._steps < np.repeat(k.astype(np.uint16), counts), counts)
        self.alpha = self.accepted / np.fmax(1, self.accepted + self.rejections)
        self._others = others = np.flatnonzero(counts == 0)
        totals = np.array([_totals_of(self.records[row]) for row in others.tolist()], float)
        sums = (self.steps, self.drafted, self.offered, self.accepted, self.rejections, self.alpha)
        for column, values in zip(sums, totals.reshape(-1, len(sums)).T, strict=True):
            column[others] = values

    @cached_property
    def context_band(self) -> Categorical:
        """Bands end at powers of two, so a prompt's size is rounded up to one first."""
        rounded = np.exp2(np.ceil(np.log2(np.maximum(1, self.prompt_tokens))))
        sizes = Categorical.of_integers(or_zero(rounded))
        return sizes.map(lambda tokens: context_band(tokens or None) or "")

    def positions_by(self, by: Sequence[Categorical]) -> Iterator[tuple[Key, Array]]:
        """For each key, a row of the tokens offered at each position, and one of those accepted."""
        keys, groups = group_by(by, self.ones > 0)
        width, counts = MAX_POSITIONS + 1, self._step_counts
        offered = groups * width + np.minimum(or_zero(self.k), MAX_POSITIONS).astype(np.intp)
        accepted = np.repeat(groups * width, counts) + np.minimum(self._steps, MAX_POSITIONS)
        size = len(keys) * width
        exactly = np.array([np.bincount(offered, counts, size), np.bincount(accepted, None, size)])
        reached = exactly.reshape(2, -1, width)[:, :, :0:-1].cumsum(2)[:, :, ::-1].swapaxes(0, 1)
        for row in self._others[self.drafted[self._others] > 0].tolist():
            for sums, own in zip(reached[groups[row]], self.records[row].positions(), strict=True):
                sums[: len(own)] += own[:MAX_POSITIONS]
        return zip(keys, reached, strict=True)


def steps_in(record: Record) -> int:
    return len(record.accepted or ())


def or_zero(column: Array) -> Array:
    """Of a column that is never negative."""
    return np.fmax(column, 0)


def _columns(records: Sequence[Record], fields: "attrgetter[Any]", count: int) -> Array:
    values = np.fromiter(chain.from_iterable(map(fields, records)), float, len(records) * count)
    return values.reshape(-1, count).T.copy()


def _sum_runs(values: Array, lengths: Array) -> Array:
    """A run of length 0 gets an arbitrary sum."""
    return np.add.reduceat(np.append(values, 0.0), lengths.cumsum() - lengths)


def _totals_of(record: Record) -> tuple[float | None, ...]:
    if (totals := record.tally()) is None:
        return (None,) * 6
    alpha = totals.alpha if totals.rejections is not None else request_alpha(record)
    return totals.steps, totals.drafted, totals.offered, totals.accepted, totals.rejections, alpha
