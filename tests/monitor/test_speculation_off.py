"""The monitor tells a replica that lost its draft from one that it sent to its fallback."""

import time

import msgspec

from specwatch.ingest import FallbackReport
from tests.support.monitor import traffic
from tests.support.processes import wait_until


def test_only_the_replica_that_no_fallback_restarted_is_paged_for(monitor):
    def serve_without_drafts(replica, **report):
        fallback = msgspec.json.encode(FallbackReport(pod=replica, **report)).decode()
        plain = {"ts": time.time(), "model": "chat", "source": "tap", "output_tokens": 50}
        records = [plain | {"replica": replica}] * 20 + traffic(1, replica="pod-9")
        before = monitor.requests()
        monitor.post(records, deployment="chat", replica=replica, fallback=fallback)
        wait_until(lambda: monitor.requests() > before, "the detector")

    monitor.feed(traffic(60))
    serve_without_drafts("pod-0", restarts_with="none", side="fallback")
    assert monitor.findings() == []
    serve_without_drafts("pod-1", restarts_with="none")
    assert [(f["verdict"], f["replicas"]) for f in monitor.findings()] == [
        ("speculation_off", ["pod-1"])
    ]
