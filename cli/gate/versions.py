"""The gate between two versions: ask the monitor, and wait for evidence while more can come."""

import time

from specwatch.cli.audit.common import note
from specwatch.errors import BadInput
from specwatch.monitor.audit.messages import MOST_PROBED, GateAnswer
from specwatch.monitor.audit.operations import GATE, ORDER_PROBES
from specwatch.monitor.audit.sources import MonitorSource, StoreSource

POLL_S = 15.0


def gate_versions(
    source: StoreSource | MonitorSource, question: dict[str, object], within_s: float
) -> GateAnswer:
    deadline, ordered = time.monotonic() + within_s, set[str]()
    while True:
        answer = source.ask(GATE, **question)
        left_s = deadline - time.monotonic()
        if answer.verdict != "unknown" or not answer.canary_is_reporting or left_s <= 0:
            return answer
        if new := [name for name in answer.unprobed_replicas if name not in ordered]:
            ordered.update(new)
            try:
                source.ask(ORDER_PROBES, deployment=answer.deployment, replicas=new[:MOST_PROBED])
            except BadInput as refusal:
                note(f"No probes could be ordered: {refusal}")
        note(f"Waiting up to {left_s:.0f} s for more traffic and probes.")
        time.sleep(min(POLL_S, left_s))
