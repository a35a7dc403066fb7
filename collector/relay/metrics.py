"""The relay's own metrics."""

from collections import Counter
from collections.abc import Iterator
from operator import add
from typing import get_args

from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from specwatch.catalogue import relay as catalogue
from specwatch.catalogue.fallback import FALLBACK_REQUESTS
from specwatch.collector.relay.messages import ChunkGaps, Unobserved
from specwatch.collector.state import PodState
from specwatch.record import Outcome


class RelayMetrics:
    """A prometheus_client collector. It reads the deployment's name late, when that is known."""

    def __init__(self, state: PodState) -> None:
        self._state = state
        self.up = False
        self.restarts = 0
        self.open_requests = 0
        self.own_responses = Counter({502: 0})
        self.unobserved: Counter[str] = Counter(dict.fromkeys(get_args(Unobserved), 0))
        self.shifted: Counter[Outcome] = Counter()
        self.joins: Counter[str] = Counter()
        self._gap_counts = [0] * (len(catalogue.CHUNK_GAP.buckets) + 1)
        self._gap_total_s = 0.0

    def add_gaps(self, gaps: ChunkGaps) -> None:
        """The relay's process has bucketed them, so a chunk costs the collector nothing."""
        self._gap_counts = list(map(add, self._gap_counts, gaps.counts))
        self._gap_total_s += gaps.total_s

    def collect(self) -> Iterator[Metric]:
        """Runs on a worker thread, so it copies each dict before it reads it."""
        deployment = self._state.deployment
        yield catalogue.RELAY_UP.family({(deployment,): self.up})
        yield catalogue.RELAY_RESTARTS.family({(deployment,): self.restarts})
        yield catalogue.RELAY_OPEN_REQUESTS.family({(deployment,): self.open_requests})
        for metric, counts in (
            (catalogue.RELAY_OWN_RESPONSES, dict(self.own_responses)),
            (catalogue.RELAY_UNOBSERVED, dict(self.unobserved)),
            (catalogue.RELAY_JOINS, dict(self.joins)),
            (FALLBACK_REQUESTS, dict(self.shifted)),
        ):
            yield metric.family({(deployment, str(label)): n for label, n in counts.items()})
        gap = catalogue.CHUNK_GAP
        edges = map(floatToGoString, (*gap.buckets, float("inf")))
        buckets = list(zip(edges, self._gap_counts, strict=True))
        family = HistogramMetricFamily(gap.name, gap.help, labels=gap.labels)
        family.add_metric([deployment], buckets, self._gap_total_s)
        yield family
