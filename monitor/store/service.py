"""How requests were served in one period: outcomes, latency and tokens a step, by batch bucket."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from math import ceil, inf
from typing import TypeVar

import msgspec
import numpy as np
import sqlalchemy as sa

from specwatch.catalogue.metric import Histogram
from specwatch.monitor.store.columns import RecordColumns, or_zero
from specwatch.monitor.store.grouping import Categorical, Mask, sum_by
from specwatch.monitor.store.schema import service
from specwatch.monitor.store.slo_tally import SloTally, latencies_of, tallies_by_minute
from specwatch.monitor.store.timing import Timings, absorb_timings, timings_by_minute
from specwatch.settings.slos import LATENCY_INDICATORS, Objective, Slo

_Key = TypeVar("_Key")
EDGE_RATIO = 2 ** (1 / 8)
"""Past a histogram's last edge, the store goes on with edges that lie this far apart."""
_MOST_FURTHER_EDGES = 128
UNDRAFTED_RUN = 20
"""So many requests in a row without a verify step are no accident."""
_LONG_ENOUGH_TOKENS = 8
"""A shorter output may end before anything is drafted."""
_OUT_OF_ORDER_S = 5.0
"""The windows of several replicas end at about the same time, in any order."""


class ServiceCounts(msgspec.Struct):
    outcomes: dict[str, float] = {}
    latency: dict[str, dict[str, dict[float, float]]] = {}
    """By histogram, batch bucket and upper edge, so that old rows outlive a change of buckets."""
    steps: dict[str, float] = {}
    accepted: dict[str, float] = {}
    timings: Timings = {}
    newest_at: float | None = None
    """This and the next two are the `ts` of records."""
    drafted_at: float | None = None
    undrafted_at: list[float] = []
    """The newest requests that should have had a verify step and show none, oldest first."""
    tallies: dict[str, SloTally] = {}
    """By the definition of an SLO."""
    unrecorded: float = 0
    """Requests that only counters saw. Nothing is known of any one of them."""

    @property
    def drafts_have_ceased(self) -> bool:
        run, drafted_at = self.undrafted_at, self.drafted_at or 0
        if len(run) < UNDRAFTED_RUN:
            return False
        return run[0] > drafted_at and run[-1] > drafted_at + _OUT_OF_ORDER_S

    def absorb(self, other: "ServiceCounts") -> None:
        self.outcomes = _sum(self.outcomes, other.outcomes)
        self.steps = _sum(self.steps, other.steps)
        self.accepted = _sum(self.accepted, other.accepted)
        absorb_timings(self.timings, other.timings)
        self.newest_at = max(self.newest_at or 0, other.newest_at or 0) or None
        self.drafted_at = max(self.drafted_at or 0, other.drafted_at or 0) or None
        self.undrafted_at = sorted(self.undrafted_at + other.undrafted_at)[-UNDRAFTED_RUN:]
        self.unrecorded += other.unrecorded
        for definition, tally in other.tallies.items():
            self.tallies.setdefault(definition, SloTally()).absorb(tally)
        for name, by_batch in other.latency.items():
            ours = self.latency.setdefault(name, {})
            for batch, buckets in by_batch.items():
                ours[batch] = _sum(ours.get(batch, {}), buckets)

    def verify_steps(self, batches: Sequence[str] = ()) -> float:
        return sum(self.steps.get(batch, 0) for batch in batches or self.steps)

    def accepted_tokens(self, batches: Sequence[str] = ()) -> float:
        return sum(self.accepted.get(batch, 0) for batch in batches or self.steps)

    def acceptance_length(self, batches: Sequence[str] = ()) -> float | None:
        steps = self.verify_steps(batches)
        return 1 + self.accepted_tokens(batches) / steps if steps else None

    def buckets(self, histogram: Histogram, batches: Iterable[str] = ()) -> dict[float, float]:
        """Requests by upper edge, in rising order, in these batch buckets or in all."""
        by_batch = self.latency.get(histogram.name, {})
        total: dict[float, float] = {}
        for batch in batches or by_batch:
            total = _sum(total, by_batch.get(batch, {}))
        return dict(sorted(total.items()))


def count_service(
    minutes: dict[int, ServiceCounts], columns: RecordColumns, slos: Sequence[Slo[Objective]]
) -> None:
    """By the same rules as the collector's metrics, so that pages and Prometheus agree.

    `minutes` is a defaultdict.
    """
    minute, batch, is_request = columns.minute, columns.batch_bucket, ~columns.is_window
    _note_times(minutes, columns)
    steps = sum_by((minute, batch), (columns.steps, columns.accepted), columns.steps > 0)
    for (ts, bucket), (count, accepted) in steps:
        _add(minutes[ts].steps, bucket, count)
        _add(minutes[ts].accepted, bucket, accepted)
    unrecorded = np.where(columns.requests >= 0, columns.requests, 1)
    for (ts,), (count,) in sum_by([minute], [unrecorded], columns.is_window):
        minutes[ts].unrecorded += count
    for (ts, outcome), (count,) in sum_by((minute, columns.outcome), [columns.ones], is_request):
        _add(minutes[ts].outcomes, outcome, count)
    latencies = latencies_of(columns)
    for indicator, (applies, seconds) in latencies.items():
        histogram, observed = LATENCY_INDICATORS[indicator], is_request & applies & (seconds >= 0)
        edges = _upper_edges(tuple(histogram.buckets))
        by = (minute, batch, Categorical(np.searchsorted(edges, or_zero(seconds)), edges))
        for (ts, bucket, edge), (count,) in sum_by(by, [columns.ones], observed):
            by_batch = minutes[ts].latency.setdefault(histogram.name, {})
            _add(by_batch.setdefault(bucket, {}), edge, count)
    for slo in slos:
        for ts, tally in tallies_by_minute(slo, columns, latencies):
            minutes[ts].tallies.setdefault(slo.definition, SloTally()).absorb(tally)
    for ts, timings in timings_by_minute(columns):
        absorb_timings(minutes[ts].timings, timings)


def _note_times(minutes: dict[int, ServiceCounts], columns: RecordColumns) -> None:
    has_drafts = columns.drafted > 0
    for minute, ts in _newest(columns, columns.ones > 0):
        minutes[minute].newest_at = max(ts, minutes[minute].newest_at or 0)
    for minute, ts in _newest(columns, has_drafts):
        minutes[minute].drafted_at = max(ts, minutes[minute].drafted_at or 0)
    requests = np.where(columns.is_window, or_zero(columns.requests), 1)
    is_short = columns.output_tokens < _LONG_ENOUGH_TOKENS * requests
    undrafted = ~has_drafts & ~is_short & columns.is_ok
    repeats = np.minimum(requests[undrafted], UNDRAFTED_RUN).astype(np.intp)
    for minute, times in groupby(np.sort(columns.ts[undrafted].repeat(repeats)).tolist(), _minute):
        counts = minutes[minute]
        counts.undrafted_at = sorted([*counts.undrafted_at, *times])[-UNDRAFTED_RUN:]


def _newest(columns: RecordColumns, rows: Mask) -> Iterable[tuple[int, float]]:
    """By minute."""
    times = np.sort(columns.ts[rows])
    return ((_minute(ts), ts) for ts in times[np.diff(times // 60, append=inf) > 0].tolist())


def _minute(ts: float) -> int:
    return int(ts) // 60 * 60


@cache
def _upper_edges(edges: tuple[float, ...]) -> list[float]:
    """
    >>> [round(edge) for edge in _upper_edges((1, 60))[:4]]
    [1, 60, 65, 71]
    """
    further = (edges[-1] * EDGE_RATIO**step for step in range(1, _MOST_FURTHER_EDGES + 1))
    return [*edges, *further, inf]


def _add(counts: dict[_Key, float], key: _Key, count: float) -> None:
    counts[key] = counts.get(key, 0) + count


def _sum(a: dict[_Key, float], b: dict[_Key, float]) -> dict[_Key, float]:
    return a | {key: a.get(key, 0) + count for key, count in b.items()}


_decode = msgspec.msgpack.Decoder(ServiceCounts).decode


def read_service(
    db: sa.Connection, deployment_id: int, width_s: int, since: float, until: float | None = None
) -> ServiceCounts:
    """The periods that end after `since` and start before `until`."""
    query = sa.select(service.c.counts).filter_by(deployment_id=deployment_id, width_s=width_s)
    if until is not None:
        query = query.where(service.c.ts < ceil(until))
    total = ServiceCounts()
    for stored in db.scalars(query.where(service.c.ts > int(since) - width_s)):
        total.absorb(_decode(stored))
    return total
