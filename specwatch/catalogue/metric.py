"""How the catalogue describes a metric, and how a description becomes an instrument.

The settings read the catalogue, so prometheus_client is imported only where it is used: otherwise
every command would wait for it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import prometheus_client as prom
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

Samples = Mapping[tuple[str, ...], float | None]
"""Values by their labels, for a metric that is read at scrape time. None makes no series."""
_Family = TypeVar("_Family", "CounterMetricFamily", "GaugeMetricFamily")


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...]

    def __str__(self) -> str:
        return self.name

    def _filled(self, kind: type[_Family], samples: Samples) -> _Family:
        family = kind(self.name, self.help, labels=self.labels)
        for labels, value in samples.items():
            if value is not None:
                family.add_metric(labels, float(value))
        return family


class Counter(Metric):
    def create(self, registry: prom.CollectorRegistry) -> prom.Counter:
        import prometheus_client as prom

        return prom.Counter(self.name, self.help, self.labels, registry=registry)

    def family(self, samples: Samples) -> CounterMetricFamily:
        from prometheus_client.core import CounterMetricFamily

        return self._filled(CounterMetricFamily, samples)


class Gauge(Metric):
    def create(self, registry: prom.CollectorRegistry) -> prom.Gauge:
        import prometheus_client as prom

        return prom.Gauge(self.name, self.help, self.labels, registry=registry)

    def family(self, samples: Samples) -> GaugeMetricFamily:
        from prometheus_client.core import GaugeMetricFamily

        return self._filled(GaugeMetricFamily, samples)


@dataclass(frozen=True)
class Histogram(Metric):
    buckets: tuple[float, ...] = field(kw_only=True)

    def create(self, registry: prom.CollectorRegistry) -> prom.Histogram:
        import prometheus_client as prom

        return prom.Histogram(
            self.name, self.help, self.labels, registry=registry, buckets=self.buckets
        )


BUILD_INFO = Gauge(
    "specwatch_build_info",
    "1 for each running part of Specwatch; `role` is `collector` or `monitor`.",
    ("role", "version"),
)
