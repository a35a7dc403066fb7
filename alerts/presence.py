"""Recording rules for who is there: deployments, collectors, monitors, engines and findings.

A target counts as down only if it once answered and Prometheus still lists it. So a replica that
is starting, or that was scaled in or replaced, is never down. Each rule remembers by reading its
own last result, which has no window to run out while the target is still down.
"""

from collections.abc import Iterator

from specwatch.alerts.rule import Recording
from specwatch.catalogue import collector, monitor, rules
from specwatch.catalogue.metric import BUILD_INFO
from specwatch.promql import Scope

_TARGET = "deployment, job, instance"
MONITOR = 'role="monitor"'


def recordings(at: Scope) -> Iterator[Recording]:
    yield Recording(
        rules.DEPLOYMENT,
        f"group by (deployment) ({at(monitor.BASELINE_PROGRESS)} or {at(collector.ENGINE_UP)})",
    )
    for recorded, sign_of_life in (
        (rules.COLLECTOR_UP, collector.ENGINE_UP),
        (rules.MONITOR_UP, monitor.BASELINE_PROGRESS),
    ):
        yield Recording(
            recorded,
            f"""
            group by ({_TARGET}) ({at(sign_of_life)})
            or 0 * max by ({_TARGET}) ({at(recorded)} and on (job, instance) up == 0)
            """,
        )

    # An engine is seen through its collector or, where there is none, as a target of its own.
    yield Recording(
        rules.ENGINE_UP,
        f"""
        group by ({_TARGET}) ({at(collector.ENGINE_UP)} == 1)
        or 0 * max by ({_TARGET}) (
          {at(rules.ENGINE_UP)} and on ({_TARGET}) {at(collector.ENGINE_UP)}
        )
        or (
          (
            group by ({_TARGET}) ({at.with_deployment(at(rules.VLLM_RUNNING))})
              and on (deployment) {at(rules.DEPLOYMENT)}
            or 0 * max by ({_TARGET}) ({at(rules.ENGINE_UP)} and on (job, instance) up == 0)
          )
          unless on (deployment) {at(rules.COLLECTOR_UP)}
        )
        """,
    )

    # Without this, a restart of the monitor would resolve every page and then send it again.
    # It asks `up` itself, since a failed scrape may be written between two rules of this group.
    finding = "deployment, id, verdict, severity"
    yield Recording(
        rules.FINDING_OPEN,
        f"""
        group by ({finding}) ({at(monitor.FINDING)})
        or group by ({finding}) (
          {at(rules.FINDING_OPEN)}
          and on (deployment) (
            ({at(rules.MONITOR_UP)} and on (job, instance) up == 0)
              unless on (deployment) {at(monitor.BASELINE_PROGRESS)}
            or last_over_time({at(rules.MONITOR_UP)}[1d]) unless on () {at(BUILD_INFO, MONITOR)}
          )
        )
        """,
    )
