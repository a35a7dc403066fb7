"""Latency by batch, from the monitor's own counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.catalogue.metric import Histogram
from specwatch.monitor.store.service import EDGE_RATIO, ServiceCounts


class Quantile(NamedTuple):
    seconds: float
    is_exceeded: bool = False
    """It lies somewhere above `seconds`."""


class Percentiles(NamedTuple):
    p50: Quantile | None
    p99: Quantile | None


class BatchRow(NamedTuple):
    batch: str
    requests: float
    per_token: Percentiles
    first_token: Percentiles
    acceptance_length: float | None


def quantile(buckets: dict[float, float], edges: Sequence[float], share: float) -> Quantile | None:
    """Interpolated within a bucket, as Prometheus does.

    Of the requests in the infinite bucket, it is only known that they are past the last of `edges`.
    """
    rank, below, lower, last = share * sum(buckets.values()), 0.0, 0.0, edges[-1]
    if not rank:
        return None
    for edge in sorted({*edges, *buckets}):
        if edge > last:
            if buckets.get(math.inf):
                break
            lower = max(lower, edge / EDGE_RATIO)
        count = buckets.get(edge, 0)
        if below + count >= rank:
            return Quantile(lower + (edge - lower) * (rank - below) / count)
        below, lower = below + count, edge
    return Quantile(last, is_exceeded=True)


def percentiles(
    counts: ServiceCounts, histogram: Histogram, batches: Sequence[str] = ()
) -> Percentiles:
    counted = counts.buckets(histogram, batches)
    return Percentiles(*(quantile(counted, histogram.buckets, share) for share in (0.5, 0.99)))


def batch_rows(counts: ServiceCounts) -> list[BatchRow]:
    histograms = (catalogue.TIME_PER_OUTPUT_TOKEN, catalogue.TIME_TO_FIRST_TOKEN)
    rows = []
    for batch in (*BATCH_BUCKETS, ""):
        if requests := max(sum(counts.buckets(each, [batch]).values()) for each in histograms):
            per_token, first_token = (percentiles(counts, each, [batch]) for each in histograms)
            length = counts.acceptance_length([batch])
            rows.append(BatchRow(batch or "unknown", requests, per_token, first_token, length))
    return rows
