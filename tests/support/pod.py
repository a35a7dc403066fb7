"""A collector's pipeline in this process, with what it exports and what it ships."""

import asyncio
import time

from prometheus_client import CollectorRegistry, generate_latest

from specwatch.collector.delivery.spool import Spool
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.state import PodState
from specwatch.jsonl import parse_lines
from specwatch.record import Record
from specwatch.settings.model import Settings
from tests.support.processes import metric

USUAL = {"replica": "pod-0", "tap": "unused.sock"}


class Pod:
    def __init__(self, folder, telemetry=None, **settings):
        """`telemetry` makes the exporter from the pod's state."""
        self.state, self.orders = PodState(Settings(**USUAL | settings)), Orders()
        self.spool = Spool(folder, "monitor", 2**24, self.state)
        self.telemetry = telemetry and telemetry(self.state)
        self.pipeline = Pipeline(self.state, CollectorRegistry(), self.spool, self.telemetry)
        self._shipped = []

    def page(self):
        return generate_latest(self.pipeline.registry).decode()

    def metric(self, name, **labels):
        return metric(self.page(), f"specwatch_{name}", **labels)

    def records(self):
        while batch := self.spool.oldest():
            self._shipped += parse_lines(batch.body.splitlines(), Record)
            self.spool.answered(batch)
        return self._shipped


async def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s"
        await asyncio.sleep(0.01)
    return value
