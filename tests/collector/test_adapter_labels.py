"""The collector's series by adapter stay bounded, and follow the busy adapters."""

from prometheus_client import CollectorRegistry

from specwatch.catalogue.labels import MAX_ADAPTERS
from specwatch.collector.metrics import TrafficMetrics
from specwatch.record import Record


def test_a_flood_of_names_keeps_no_busy_adapter_from_its_series():
    registry = CollectorRegistry()
    metrics = TrafficMetrics(registry)
    for number in range(3000):
        name = ("other", "big", f"once-{number}")[number % 3 if number > 100 else 2]
        record = Record(ts=number / 4, model="m", k=3, accepted=[1], adapter=name)
        metrics.count_tokens(record, record.tally())
    (family,) = (f for f in registry.collect() if f.name == "specwatch_adapter_verify_steps")
    names = {sample.labels["adapter"] for sample in family.samples}
    assert {"big", '"other"', "other"} <= names and len(names) == MAX_ADAPTERS + 1
