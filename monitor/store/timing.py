"""Where the time of requests went, as sums. Payoff is estimated from them."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from specwatch.catalogue.labels import OTHER
from specwatch.methods import without_config
from specwatch.monitor.store.columns import RecordColumns, or_zero
from specwatch.monitor.store.grouping import Array, Categorical, Mask, sum_by

NO_SPECULATION, UNOBSERVED, UNNAMED = "none", "", "unknown"
MAX_METHODS = 8


class Timing(msgspec.Struct):
    requests: int = 0
    decode_tokens: int = 0
    """Tokens after each request's first."""
    decode_s: float = 0.0
    prefill_s: float = 0.0
    batch_by_tokens: float = 0.0
    """A float, since one absurd record could make an integer too large to store."""
    replica_s: float = 0.0
    """Each request's time over its batch: its share of the replica."""
    steps: int = 0
    drafted: int = 0
    accepted: int = 0
    sized: int = 0
    """Requests whose prompt's length is known."""
    context_tokens: float = 0.0
    """Their prompts and half their outputs, which is what their steps attended to on average."""

    @property
    def mean_batch(self) -> float:
        return self.batch_by_tokens / self.decode_tokens

    @classmethod
    def of(cls, sums: Sequence[Any]) -> "Timing":
        """From its fields in their order, as floats."""
        kinds = map(type, cls.__struct_defaults__)
        return cls(*(kind(value) for kind, value in zip(kinds, sums, strict=False)))

    @property
    def engine_steps(self) -> int:
        """Every engine step makes one token of its own, also one in which nothing was drafted."""
        return max(1, self.steps, self.decode_tokens - self.accepted)

    @property
    def decode_replica_s(self) -> float:
        return self.replica_s * self.decode_s / (self.prefill_s + self.decode_s)

    @property
    def output_tokens(self) -> int:
        return self.decode_tokens + self.requests

    @property
    def mean_context_tokens(self) -> float | None:
        return self.context_tokens / self.sized if self.sized else None

    def absorb(self, other: "Timing") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


Timings = dict[str, dict[str, Timing]]
"""By method and batch bucket."""


def timing_columns(columns: RecordColumns) -> tuple[Mask, list[Array]]:
    """Which requests can be timed, and what each adds to the fields of a `Timing`."""
    tokens, decode_s = columns.output_tokens - 1, columns.duration_s - columns.first_token_s
    is_timed = (decode_s > 0) & (tokens > 0) & (columns.batch > 0) & ~(columns.choices > 0)
    prefill_s = or_zero(columns.first_token_s - or_zero(columns.queue_wait_s))
    batch, has_steps = np.fmax(columns.batch, 1), columns.steps > 0
    return is_timed & columns.is_ok & ~columns.is_window, [
        *(columns.ones, tokens, decode_s, prefill_s, batch * tokens),
        (prefill_s + decode_s) / batch,
        *(np.where(has_steps, c, 0) for c in (columns.steps, columns.drafted, columns.accepted)),
        columns.prompt_tokens >= 0,
        or_zero(columns.prompt_tokens + tokens / 2),
    ]


def timings_by_minute(columns: RecordColumns) -> Iterator[tuple[int, Timings]]:
    """A minute may come more than once."""
    is_timed, sums = timing_columns(columns)
    has_totals = Categorical((columns.drafted >= 0).astype(np.intp), [False, True])
    by = (columns.minute, columns.batch_bucket, columns.method, columns.source, has_totals)
    for (minute, batch, *about_method), own in sum_by(by, sums, is_timed):
        yield minute, {_method_of(*about_method): {batch: Timing.of(own)}}


def absorb_timings(ours: Timings, others: Timings) -> None:
    for method, by_batch in others.items():
        for batch, timing in by_batch.items():
            _timing_in(ours, method, batch).absorb(timing)


def _timing_in(timings: Timings, method: str, batch: str) -> Timing:
    if method not in timings and len(timings) >= MAX_METHODS:
        method = OTHER
    by_batch = timings.setdefault(method, {})
    return by_batch.get(batch) or by_batch.setdefault(batch, Timing())


def _method_of(method: str | None, source: str, has_totals: bool) -> str:
    """Only the tap can tell an engine that does not speculate from one that does not report."""
    if has_totals:
        return without_config(method or UNNAMED)
    return NO_SPECULATION if source.startswith("tap") or method == NO_SPECULATION else UNOBSERVED
