"""Recording rules for who is there: deployments, collectors, monitors, engines and findings.

A target counts as down only if it once answered and Prometheus still lists it. So a replica that
is starting, or that was scaled in or replaced, is never down. Each rule remembers by reading its
own last result, which has no window to run out while the target is still down.

A monitor's series about a deployment have that deployment's namespace. Its others have its own,
which the rules call `monitor_namespace`.
"""

from collections.abc import Iterator

from specwatch.alerts.rule import RecordingRule
from specwatch.catalogue import collector, monitor, rules
from specwatch.catalogue.metric import BUILD_INFO
from specwatch.promql import PLACE, Scope

POD = "namespace, job, instance"
_TARGET = f"{PLACE}, job, instance"
_MONITOR_POD = "monitor_namespace, job, instance"


def recordings(at: Scope) -> Iterator[RecordingRule]:
    yield RecordingRule(
        rules.DEPLOYMENT,
        f"group by ({PLACE}) ({at(monitor.BASELINE_PROGRESS)} or {at(collector.ENGINE_UP)})",
    )
    yield RecordingRule(
        rules.COLLECTOR_UP,
        f"""
        group by ({_TARGET}) ({at(collector.ENGINE_UP)})
        or 0 * max by ({_TARGET}) ({at(rules.COLLECTOR_UP)} and on ({POD}) up == 0)
        """,
    )
    yield from _monitors(at)

    # An engine is seen through its collector or, where there is none, as a target of its own.
    yield RecordingRule(
        rules.ENGINE_UP,
        f"""
        group by ({_TARGET}) ({at(collector.ENGINE_UP)} == 1)
        or 0 * max by ({_TARGET}) (
          {at(rules.ENGINE_UP)} and on ({_TARGET}) {at(collector.ENGINE_UP)}
        )
        or (
          (
            group by ({_TARGET}) ({at.with_deployment(at(rules.VLLM_RUNNING))})
              and on ({PLACE}) {at(rules.DEPLOYMENT)}
            or 0 * max by ({_TARGET}) ({at(rules.ENGINE_UP)} and on ({POD}) up == 0)
          )
          unless on ({PLACE}) {at(rules.COLLECTOR_UP)}
        )
        """,
    )

    # Without this, a restart of the monitor would resolve every page and then send it again.
    finding = f"{PLACE}, id, verdict, severity"
    yield RecordingRule(
        rules.FINDING_OPEN,
        f"group by ({finding}) ({at(monitor.FINDING)})\n"
        f"or group by ({finding}) (\n"
        f"{at(rules.FINDING_OPEN)} and on ({PLACE}) (\n{without_monitor(at)}\n)\n)",
    )


def _monitors(at: Scope) -> Iterator[RecordingRule]:
    # Two namespaces may each have a target of the same job and instance, so its own comes first.
    watching = f"group by ({_TARGET}) ({at(monitor.BASELINE_PROGRESS)})"
    homes = _as_monitor(f"group by ({POD}) ({monitors(at)})")
    yield RecordingRule(
        rules.MONITOR_UP,
        f"""
        {watching}
          * on ({POD}) group_left (monitor_namespace) {homes}
        or on ({_TARGET}) {watching}
          * on (job, instance) group_left (monitor_namespace) topk by (job, instance) (1, {homes})
        or 0 * max by ({_TARGET}, monitor_namespace) ({_failing_monitors(at)})
        """,
    )
    yield RecordingRule(
        rules.WATCHED,
        f"group by ({PLACE}, monitor_namespace) (last_over_time({at(rules.MONITOR_UP)}[1d]))",
    )


def monitors(at: Scope) -> str:
    """Those that answer, each in its own namespace."""
    return at(BUILD_INFO, 'role="monitor"')


def without_monitor(at: Scope) -> str:
    """Deployments whose monitor fails its scrapes, or has left Prometheus's list."""
    placed = at(rules.WATCHED, 'monitor_namespace!=""')
    return (
        f"(\n  {_failing_monitors(at)}\n"
        f"  or {placed} unless on (monitor_namespace) {_as_monitor(monitors(at))}\n"
        f"  or {at(rules.WATCHED)} unless on () {monitors(at)}\n"
        f") unless on ({PLACE}) {at(monitor.BASELINE_PROGRESS)}"
    )


def _failing_monitors(at: Scope) -> str:
    """It asks `up` itself, since a failed scrape may be written between two rules of a group."""
    return f"{at(rules.MONITOR_UP)} and on ({_MONITOR_POD}) {_as_monitor('up == 0')}"


def watched_by(at: Scope, of_monitors: str) -> str:
    """The namespaces that these monitors watch, or their own where they watch none."""
    homes = _as_monitor(of_monitors)
    return (
        f"group by (namespace) (\n"
        f"  {at(rules.WATCHED)} and on (monitor_namespace) {homes}\n"
        f"  or {homes} unless on (monitor_namespace) {at(rules.WATCHED)}\n)"
    )


def idle_monitors(at: Scope) -> str:
    """Those that watch nothing, and have no collector beside them."""
    return (
        f"{_as_monitor(monitors(at))} unless on (monitor_namespace) {at(rules.MONITOR_UP)}\n"
        f"unless on (namespace) {at(rules.DEPLOYMENT)}"
    )


def _as_monitor(expression: str) -> str:
    return f'label_replace({expression}, "monitor_namespace", "$1", "namespace", "(.*)")'


def collectors_seen(at: Scope) -> str:
    """1 for each collector that answers and 0 for each that does not, placed as the monitor would.

    A monitor's series are in its own namespace if the collectors name none, or if it is scraped
    without `honor_labels`. Collectors of that name that no other monitor watches are then its.
    So are those whose targets have no label `namespace`.
    """
    renamed = at(monitor.NAMESPACES, 'exported_namespace!=""')
    unclaimed = f"{at(rules.COLLECTOR_UP)} unless on ({PLACE}) {at(rules.WATCHED)}"
    unplaced = at(rules.COLLECTOR_UP, 'namespace=""')
    return (
        f"({at(rules.COLLECTOR_UP)}\n"
        f"  or group by ({PLACE}) ({at(monitor.NAMESPACES)})\n"
        f"    * on (deployment) group_left () max by (deployment) ({unplaced})\n"
        f"  or group by ({PLACE}) ({at(monitor.NAMESPACES)} == 0 or {renamed})\n"
        f"    * on (deployment) group_left () max by (deployment) ({unclaimed}))"
    )


def prefilling(at: Scope, series: str) -> str:
    """Those of a collector's series that are from prefill pods."""
    return f"({series} and on ({POD}) {_prefill_pods(at)})"


def serving(at: Scope, series: str) -> str:
    """The others, which are from pods that make tokens."""
    return f"({series} unless on ({POD}) {_prefill_pods(at)})"


def _prefill_pods(at: Scope) -> str:
    return at(collector.ROLE, 'role="prefill"')
