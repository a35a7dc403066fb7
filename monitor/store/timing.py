"""Where the time of requests went, as sums. Payoff is estimated from them."""

import msgspec

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import OTHER, batch_bucket
from specwatch.methods import without_config
from specwatch.record import Record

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

    @property
    def mean_batch(self) -> float:
        return self.batch_by_tokens / self.decode_tokens

    def absorb(self, other: "Timing") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


Timings = dict[str, dict[str, Timing]]
"""By method and batch bucket."""


def count_timing(timings: Timings, record: Record, totals: Totals | None) -> None:
    first_token_s, duration_s, batch = record.first_token_s, record.duration_s, record.batch
    tokens = (record.output_tokens or 0) - 1
    if first_token_s is None or duration_s is None or not batch or tokens < 1 or record.choices:
        return
    if (decode_s := duration_s - first_token_s) <= 0:
        return
    prefill_s = max(0.0, first_token_s - (record.queue_wait_s or 0))
    timing = _timing_in(timings, _method_of(record, totals), batch_bucket(batch))
    timing.requests += 1
    timing.decode_tokens += tokens
    timing.decode_s += decode_s
    timing.prefill_s += prefill_s
    timing.batch_by_tokens += batch * tokens
    timing.replica_s += (prefill_s + decode_s) / batch
    if totals and totals.steps:
        timing.steps += totals.steps
        timing.drafted += totals.drafted
        timing.accepted += totals.accepted


def absorb_timings(ours: Timings, others: Timings) -> None:
    for method, by_batch in others.items():
        for batch, timing in by_batch.items():
            _timing_in(ours, method, batch).absorb(timing)


def _timing_in(timings: Timings, method: str, batch: str) -> Timing:
    if method not in timings and len(timings) >= MAX_METHODS:
        method = OTHER
    by_batch = timings.setdefault(method, {})
    return by_batch.get(batch) or by_batch.setdefault(batch, Timing())


def _method_of(record: Record, totals: Totals | None) -> str:
    """Only the tap can tell an engine that does not speculate from one that does not report."""
    if totals:
        return without_config(record.method or UNNAMED)
    is_tapped = (record.source or "").startswith("tap")
    return NO_SPECULATION if is_tapped or record.method == NO_SPECULATION else UNOBSERVED
