"""The signal that the chart's autoscaler follows, and the alert for when it is missing.

The autoscaler multiplies its ready pods by the ratio. It is a mean, so a collector that is lost
cannot cause a scale-in, and it is capped, so that pods that still load are not asked for again.
Prefill pods are left out, since their load says nothing about how many decode pods are needed.
"""

from collections.abc import Iterator

from specwatch.alerts.presence import serving
from specwatch.alerts.rule import DEPLOYMENT, Alert, RecordingRule
from specwatch.catalogue import collector, rules
from specwatch.catalogue.metric import Metric
from specwatch.promql import PLACE, Scope

INTERVAL = "10s"
_MAX_RATIO = 2
_INACTIVE_AUTOSCALER = (
    "kube_horizontalpodautoscaler_status_condition{"
    'condition="ScalingActive", status="false", horizontalpodautoscaler=~".*specwatch-engine"}'
)


def recordings(at: Scope) -> Iterator[RecordingRule]:
    def smoothed(gauge: Metric) -> str:
        return f"avg_over_time({at(gauge)}[30s])"

    signals = {
        "queue_wait": smoothed(collector.QUEUE_WAIT_LIVE),
        "load": f"{smoothed(collector.REQUESTS_RUNNING)} + {smoothed(collector.REQUESTS_WAITING)}",
    }
    for signal, per_replica in signals.items():
        target = f'{rules.SCALING_TARGET}{{signal="{signal}"}}'
        yield RecordingRule(
            rules.SCALING_RATIO,
            f"""
            clamp_max(
              avg by ({PLACE}) {serving(at, per_replica)}
              / on ({PLACE}) group_right () {target},
            {_MAX_RATIO})
            """,
            {"signal": signal},
        )


def signal_missing(at: Scope) -> Alert:
    return Alert(
        name="SpecwatchScalingSignalMissing",
        kind="blind",
        severity="ticket",
        # A target belongs to no installation. One in our namespaces is ours unless another has it.
        expr=f"""
            group by ({PLACE}) (
              {rules.SCALING_TARGET} unless on ({PLACE}, signal) {rules.SCALING_RATIO}
              or {rules.SCALING_TARGET} and on (namespace) {_INACTIVE_AUTOSCALER} == 1
            )
            and on (namespace) {at(rules.DEPLOYMENT)}
            unless on ({PLACE}) ({rules.DEPLOYMENT} unless on ({PLACE}) {at(rules.DEPLOYMENT)})
            """,
        wait=f"{at.settings.alerting.restart_minutes + 5}m",
        summary=f"{DEPLOYMENT}: the autoscaler has no signal, so it will not scale",
        description="In the namespace {{ $labels.namespace }}, its ratio is not recorded or not "
        "served. `kubectl describe hpa` says which.",
    )
