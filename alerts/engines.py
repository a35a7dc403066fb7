"""Alerts on engines that hang, are gone or cannot keep up."""

from collections.abc import Iterator

from specwatch.alerts import drift
from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, Alert, examples, lookup, stays_under
from specwatch.catalogue import collector, relay, rules
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.promql import Scope

_STALLED_S, _SURELY_STALLED_S = 60, 180
_FRESH_S = 90
_DEFAULT_QUEUE_LIMIT_S = 2.0


def alerts(at: Scope) -> list[Alert]:
    return [_stall(at), *_relay_faults(at), *_absences(at), _full_queue(at)]


def stalled(at: Scope) -> str:
    """Prometheus repeats a last sample for five minutes, which must not make a pause a hang."""
    gauge = at(collector.ENGINE_STALLED)
    return (
        f"({gauge} > {_SURELY_STALLED_S}"
        f" or {gauge} > {_STALLED_S} and time() - timestamp({gauge}) < {_FRESH_S})"
    )


def _stall(at: Scope) -> Alert:
    stalled_here = f"{at(collector.ENGINE_STALLED, THIS_DEPLOYMENT)} > {_STALLED_S}"
    count = f"count by (deployment) (group by (deployment, replica) {stalled(at)})"
    return Alert(
        name="SpecwatchEngineStalled",
        kind="engine",
        severity="page",
        expr=count,
        wait="2m",
        hits=count,
        summary=f"{DEPLOYMENT}: an engine has work and makes no progress",
        description="Stalled for up to "
        + lookup(f"floor(max({stalled_here}))", "{{ .Value | humanizeDuration }}")
        + f": {examples(stalled_here, 'replica')}. Their requests hang; restart them.",
    )


def _relay_faults(at: Scope) -> Iterator[Alert]:
    yield Alert(
        name="SpecwatchRelayDown",
        kind="engine",
        severity="page",
        expr=f"avg by (deployment) (avg_over_time({at(relay.RELAY_UP)}[2m])) <= 0.5",
        wait="2m",
        summary=f"{DEPLOYMENT}: the relay takes no requests, so clients cannot reach the engine",
        description="Down on "
        + examples(f"{at(relay.RELAY_UP, THIS_DEPLOYMENT)} == 0", "instance")
        + ". Point clients at the engine's own port, then read the collector's log.",
    )

    def restarting(*matchers: str) -> str:
        return f"increase({at(relay.RELAY_RESTARTS, *matchers)}[1h]) > 2.5"

    yield Alert(
        name="SpecwatchRelayRestarting",
        kind="engine",
        severity="ticket",
        expr=f"group by (deployment) ({restarting()})",
        wait="10m",
        summary=f"{DEPLOYMENT}: a relay keeps failing, and its requests with it",
        description="Three times or more in an hour, on "
        f"{examples(restarting(THIS_DEPLOYMENT), 'instance')}. Read the collector's log.",
    )


def _absences(at: Scope) -> Iterator[Alert]:
    restart_minutes = at.settings.alerting.restart_minutes
    here = (at(series, THIS_DEPLOYMENT) for series in (collector.ENGINE_UP, rules.ENGINE_UP))
    down_here = examples(" or ".join(f"{series} == 0" for series in here), "instance")
    # All through a rollout, some collector waits for its engine to name the deployment.
    named = at(collector.ENGINE_UP, f'deployment!="{UNKNOWN_MODEL}"')
    yield Alert(
        name="SpecwatchEnginesDown",
        kind="engine",
        severity="page",
        expr=f"""
            avg by (deployment) ({at(rules.ENGINE_UP)}) <= 0.5
            or max by (deployment) ({named} or on () {at(collector.ENGINE_UP)}) == 0
            """,
        wait=f"{restart_minutes}m",
        summary=f"{DEPLOYMENT}: half of the engines or more are down",
        description=f"For {restart_minutes} minutes, longer than a restart takes: {down_here}. "
        "Read the log of one, and roll back if a rollout is under way.",
    )

    window = f"{3 * restart_minutes}m"
    yield Alert(
        name="SpecwatchSomeEnginesDown",
        kind="engine",
        severity="ticket",
        expr=f"""
            group by (deployment) (
              {stays_under(at(collector.ENGINE_UP), 0.5, window)}
              or {stays_under(at(rules.ENGINE_UP), 0.5, window)}
            )
            """,
        keep="15m",
        part_of=("SpecwatchEnginesDown",),
        summary=f"{DEPLOYMENT}: an engine is down or keeps restarting",
        description=f"Down for most of the last {3 * restart_minutes} minutes, and now: "
        f"{down_here}. Read its log.",
    )


def _full_queue(at: Scope) -> Alert:
    limit_s = min(
        (wait.threshold_s for wait in at.settings.slos.queue_wait), default=_DEFAULT_QUEUE_LIMIT_S
    )
    return Alert(
        name="SpecwatchQueueSaturated",
        kind="engine",
        severity="ticket",
        # Without the tap no wait is known, so a queue that never empties stands in for it.
        expr=f"""
            (
              avg by (deployment) (
                avg_over_time({at(collector.QUEUE_WAIT_LIVE)}[2m]) > bool {limit_s:g}
              )
              or avg by (deployment) (min_over_time({at(collector.REQUESTS_WAITING)}[2m]) > bool 0)
            ) >= 0.5
            """,
        wait="15m",
        keep="15m",
        explained_by=(*drift.SLOWS_SERVING, "SpecwatchEngineStalled"),
        summary=f"{DEPLOYMENT}: more requests arrive than the replicas can serve",
        description="For 15 minutes the queue has not drained on {{ $value | humanizePercentage }} "
        "of replicas. Add replicas, or raise the autoscaler's maximum.",
    )
