"""The metrics of a monitor that reads engines' counters from Prometheus."""

from specwatch.catalogue.metric import Gauge

PROMETHEUS_UP = Gauge(
    "specwatch_prometheus_up",
    "1 if the last query of Prometheus worked, found an engine that speculates, and found no "
    "deployment with only old samples.",
    (),
)
PROMETHEUS_STALE_REPLICAS = Gauge(
    "specwatch_prometheus_stale_replicas",
    "Replicas whose samples have stopped reaching Prometheus, as when remote write stalls. "
    "Each counts for an hour at most.",
    ("deployment",),
)
PROMETHEUS_READ_UNTIL = Gauge(
    "specwatch_prometheus_read_timestamp_seconds",
    "The time up to which engines' counters have been read from Prometheus.",
    (),
)
