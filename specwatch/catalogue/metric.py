"""How the catalogue describes a metric, and how a description becomes an instrument."""

from dataclasses import dataclass, field

import prometheus_client as prom


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Counter(Metric):
    def create(self, registry: prom.CollectorRegistry) -> prom.Counter:
        return prom.Counter(self.name, self.help, self.labels, registry=registry)


@dataclass(frozen=True)
class Gauge(Metric):
    def create(self, registry: prom.CollectorRegistry) -> prom.Gauge:
        return prom.Gauge(self.name, self.help, self.labels, registry=registry)


@dataclass(frozen=True)
class Histogram(Metric):
    buckets: tuple[float, ...] = field(kw_only=True)

    def create(self, registry: prom.CollectorRegistry) -> prom.Histogram:
        return prom.Histogram(
            self.name, self.help, self.labels, registry=registry, buckets=self.buckets
        )


BUILD_INFO = Gauge(
    "specwatch_build_info",
    "1 for each running part of Specwatch; `role` is `collector` or `monitor`.",
    ("role", "version"),
)
