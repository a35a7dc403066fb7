"""The metrics of a monitor that reads engines' counters from Prometheus."""

from specwatch.catalogue.metric import Gauge

PROMETHEUS_UP = Gauge(
    "specwatch_prometheus_up",
    "1 if the last query of Prometheus worked and found an engine that speculates.",
    (),
)
PROMETHEUS_READ_UNTIL = Gauge(
    "specwatch_prometheus_read_timestamp_seconds",
    "The time up to which engines' counters have been read from Prometheus.",
    (),
)
