"""Windows of engines' counters, exported under Specwatch's own metric names.

Rules and dashboards then need no dialects. `workload` and `batch` are empty: counters have neither.
"""

import math
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from specwatch.catalogue import collector as catalogue
from specwatch.catalogue.labels import position_label
from specwatch.catalogue.metric import Counter as CounterMetric
from specwatch.catalogue.metric import Histogram
from specwatch.catalogue.slos import GUESSED_LATE
from specwatch.engines.sample import Buckets, EngineSample
from specwatch.settings.slos import LATENCY_INDICATORS

Place = tuple[str, str]
"""Deployment and replica."""

_NO_TRAFFIC_LABELS = ("", "")
_COUNTERS = (
    catalogue.REQUESTS,
    catalogue.VERIFY_STEPS,
    catalogue.DRAFT_TOKENS,
    catalogue.ACCEPTED_TOKENS,
    catalogue.OUTPUT_TOKENS,
    catalogue.POSITION_DRAFTED,
    catalogue.POSITION_ACCEPTED,
    catalogue.PREEMPTIONS,
    catalogue.PREFIX_CACHE_QUERIED,
    catalogue.PREFIX_CACHE_HIT,
    GUESSED_LATE,
)
_HISTOGRAMS = {
    "queue_wait": catalogue.QUEUE_WAIT,
    "first_token": catalogue.TIME_TO_FIRST_TOKEN,
    "time_per_output_token": catalogue.TIME_PER_OUTPUT_TOKEN,
    "duration": catalogue.REQUEST_DURATION,
}


@dataclass
class _Replica:
    counts: dict[tuple[str, tuple[str, ...]], float] = field(
        default_factory=lambda: defaultdict(float)
    )
    """By metric name and the labels after the place."""
    latencies: dict[str, tuple[list[float], float]] = field(default_factory=dict)


class WindowMetrics:
    """A prometheus_client collector."""

    def __init__(self) -> None:
        self._replicas: dict[Place, _Replica] = {}
        self._lock = threading.Lock()

    def add(self, place: Place, window: EngineSample) -> None:
        with self._lock:
            replica = self._replicas.setdefault(place, _Replica())
            for metric, labels, count in _increments(window):
                if count is not None:
                    replica.counts[metric.name, labels] += count
            for name, histogram in _HISTOGRAMS.items():
                if buckets := getattr(window, name):
                    added = counts_at(histogram.buckets, buckets)
                    for labels, guessed in _guessed_late(histogram, added, buckets):
                        replica.counts[GUESSED_LATE.name, labels] += guessed
                    counts, total_s = replica.latencies.get(name, ([0.0] * len(added), 0.0))
                    counts = [old + new for old, new in zip(counts, added, strict=True)]
                    replica.latencies[name] = (counts, total_s + buckets.total_s)

    def remove(self, place: Place) -> None:
        with self._lock:
            self._replicas.pop(place, None)

    def collect(self) -> list[Metric]:
        with self._lock:
            families = [self._counter(metric) for metric in _COUNTERS]
            families += [self._histogram(name, metric) for name, metric in _HISTOGRAMS.items()]
        return [family for family in families if family.samples]

    def _counter(self, metric: CounterMetric) -> Metric:
        return metric.family(
            {
                (*place, *labels): count
                for place, replica in self._replicas.items()
                for (name, labels), count in replica.counts.items()
                if name == metric.name
            }
        )

    def _histogram(self, name: str, metric: Histogram) -> Metric:
        family = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
        edges = [floatToGoString(edge) for edge in (*metric.buckets, math.inf)]  # type: ignore[no-untyped-call]
        for place, replica in self._replicas.items():
            if name in replica.latencies:
                counts, total_s = replica.latencies[name]
                labels = (*place, "")[: len(metric.labels)]
                family.add_metric(labels, list(zip(edges, counts, strict=True)), total_s)
        return family


def _increments(
    window: EngineSample,
) -> Iterator[tuple[CounterMetric, tuple[str, ...], int | None]]:
    for outcome, count in (window.requests or {}).items():
        yield catalogue.REQUESTS, (outcome,), count
    yield catalogue.OUTPUT_TOKENS, _NO_TRAFFIC_LABELS, window.output_tokens
    yield catalogue.PREEMPTIONS, (), window.preemptions
    yield catalogue.PREFIX_CACHE_QUERIED, (), window.prefix_queried
    yield catalogue.PREFIX_CACHE_HIT, (), window.prefix_hit
    if not window.speculation:
        return
    totals = window.totals
    yield catalogue.VERIFY_STEPS, _NO_TRAFFIC_LABELS, window.steps
    yield catalogue.ACCEPTED_TOKENS, _NO_TRAFFIC_LABELS, window.accepted
    yield catalogue.DRAFT_TOKENS, _NO_TRAFFIC_LABELS, totals.drafted if totals else None
    if totals and totals.position_drafted and totals.position_accepted:
        for metric, counts in (
            (catalogue.POSITION_DRAFTED, totals.position_drafted),
            (catalogue.POSITION_ACCEPTED, totals.position_accepted),
        ):
            for position, count in enumerate(counts):
                yield metric, (position_label(position),), count


def _guessed_late(
    histogram: Histogram, counts: Sequence[float], buckets: Buckets
) -> Iterator[tuple[tuple[str, ...], float]]:
    """At each edge that the engine lacks, the requests that only interpolation puts over it."""
    indicator = next(name for name, each in LATENCY_INDICATORS.items() if each is histogram)
    for edge, count in zip(histogram.buckets, counts, strict=False):
        if edge not in buckets.edges:
            yield (indicator, f"{edge:g}"), buckets.counts[bisect_left(buckets.edges, edge)] - count


def counts_at(edges: Sequence[float], buckets: Buckets) -> list[float]:
    """Cumulative counts at other edges and at infinity: exact at an edge that both have.

    Between edges they are interpolated, as `histogram_quantile` does. But no more than
    total / edge observations can lie above an edge, and that keeps an empty queue from reading
    as 300 ms, vLLM's first edge.

    >>> counts_at([0.01, 0.3, 0.4], Buckets((0.3, 0.5, math.inf), (100, 100, 100), total_s=0.02))
    [98, 100, 100, 100]
    """
    observations = buckets.counts[-1]
    counts: list[float] = []
    for edge in edges:
        above = bisect_left(buckets.edges, edge)
        low_edge, low = (buckets.edges[above - 1], buckets.counts[above - 1]) if above else (0, 0)
        high = buckets.counts[above]
        share = (edge - low_edge) / (buckets.edges[above] - low_edge)
        at_least = observations - math.floor(buckets.total_s / edge)
        counts.append(min(high, max(at_least, low + (high - low) * share)))
    return [*counts, observations]
