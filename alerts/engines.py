"""Alerts on engines that hang, are gone, cannot keep up, or are on their fallback."""

from collections.abc import Iterator
from functools import partial

from specwatch.alerts import drift
from specwatch.alerts.presence import prefilling, serving
from specwatch.alerts.rule import DEPLOYMENT, THIS_DEPLOYMENT, Alert, examples, lookup, stays_under
from specwatch.catalogue import collector, relay, rules
from specwatch.catalogue.fallback import FALLBACK_ACTIVE, STANDBY_READY
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.promql import PLACE, Scope

_STALLED_S, _SURELY_STALLED_S = 60, 180
_FRESH_S = 90
_DEFAULT_QUEUE_LIMIT_S = 2.0
_page = partial(Alert, kind="engine", severity="page")
_ticket = partial(Alert, kind="engine", severity="ticket")


def alerts(at: Scope) -> list[Alert]:
    return [_stall(at), _deferral(at), *_relay_faults(at), *_absences(at), _full_queue(at)]


def stalled(at: Scope) -> str:
    """Prometheus repeats a last sample for five minutes, which must not make a pause a hang."""
    gauge = at(collector.ENGINE_STALLED)
    return (
        f"({gauge} > {_SURELY_STALLED_S}"
        f" or {gauge} > {_STALLED_S} and time() - timestamp({gauge}) < {_FRESH_S})"
    )


def _stall(at: Scope) -> Alert:
    stalled_here = f"{at(collector.ENGINE_STALLED, THIS_DEPLOYMENT)} > {_STALLED_S}"
    count = f"count by ({PLACE}) (group by ({PLACE}, replica) {stalled(at)})"
    return _page(
        name="SpecwatchEngineStalled",
        expr=count,
        wait="2m",
        hits=count,
        summary=f"{DEPLOYMENT}: an engine has work and makes no progress",
        description="Stalled for up to "
        + lookup(f"floor(max({stalled_here}))", "{{ .Value | humanizeDuration }}")
        + f": {examples(stalled_here, 'replica')}. Their requests hang; restart them.",
    )


def _deferral(at: Scope) -> Alert:
    """A busy decode pod always has some request that waits for its peer, and it also runs some."""

    def held(*matchers: str) -> str:
        deferred = at(collector.REQUESTS_DEFERRED, *matchers)
        tokens = at(collector.OUTPUT_TOKENS, *matchers)
        return (
            f"min_over_time({deferred}[5m]) > 0 and {deferred} and {deferred} offset 5m\n"
            f"unless max_over_time({at(collector.REQUESTS_RUNNING, *matchers)}[5m]) > 0\n"
            f"unless on ({PLACE}, replica) increase({tokens}[5m]) > 0"
        )

    return _page(
        name="SpecwatchRequestsDeferred",
        expr=f"group by ({PLACE}) (\n{held()}\n)",
        wait="1m",
        summary=f"{DEPLOYMENT}: requests wait for a KV peer or a grammar, and none is served",
        description=f"For over 5 minutes, on {examples(held(THIS_DEPLOYMENT), 'replica')}. "
        "Look at the prefill pods and the KV connector first: these engines wait for them.",
    )


def _relay_faults(at: Scope) -> Iterator[Alert]:
    yield _page(
        name="SpecwatchRelayDown",
        expr=f"avg by ({PLACE}) (avg_over_time({at(relay.RELAY_UP)}[2m])) <= 0.5",
        wait="2m",
        summary=f"{DEPLOYMENT}: the relay takes no requests, so clients cannot reach the engine",
        description="Down on "
        + examples(f"{at(relay.RELAY_UP, THIS_DEPLOYMENT)} == 0", "instance")
        + ". Point clients at the engine's own port, then read the collector's log.",
    )

    def restarting(*matchers: str) -> str:
        return f"increase({at(relay.RELAY_RESTARTS, *matchers)}[1h]) > 2.5"

    yield _ticket(
        name="SpecwatchRelayRestarting",
        expr=f"group by ({PLACE}) ({restarting()})",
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
    known = f"({named} or on (namespace) {at(collector.ENGINE_UP)})"
    yield _page(
        name="SpecwatchEnginesDown",
        # Prefill pods are often few, and no request is served without them.
        expr="\nor ".join(
            f"avg by ({PLACE}) {of_role(at, at(rules.ENGINE_UP))} <= 0.5\n"
            f"or max by ({PLACE}) {of_role(at, known)} == 0"
            for of_role in (serving, prefilling)
        ),
        wait=f"{restart_minutes}m",
        summary=f"{DEPLOYMENT}: half of the engines, or of the prefill engines, are down",
        description=f"For {restart_minutes} minutes, longer than a restart takes: {down_here}. "
        "Read the log of one, and roll back if a rollout is under way.",
    )

    window = f"{3 * restart_minutes}m"
    yield _ticket(
        name="SpecwatchSomeEnginesDown",
        expr=f"""
            group by ({PLACE}) (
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
    slow = f"avg_over_time({at(collector.QUEUE_WAIT_LIVE)}[2m]) > bool {limit_s:g}"
    never_empty = f"min_over_time({at(collector.REQUESTS_WAITING)}[2m]) > bool 0"
    return _ticket(
        name="SpecwatchQueueSaturated",
        # Without the tap no wait is known, so a queue that never empties stands in for it.
        expr="\nor ".join(
            f"(\n  avg by ({PLACE}) {of_role(at, slow)}\n"
            f"  or avg by ({PLACE}) {of_role(at, never_empty)}\n) >= 0.5"
            for of_role in (serving, prefilling)
        ),
        wait="15m",
        keep="15m",
        explained_by=(*drift.SLOWS_SERVING, "SpecwatchEngineStalled"),
        summary=f"{DEPLOYMENT}: more requests arrive than the replicas can serve",
        description="For 15 minutes the queue has not drained on {{ $value | humanizePercentage }} "
        "of replicas, with prefill pods counted apart. "
        "Add replicas, or raise the autoscaler's maximum.",
    )


def fallback_tickets(at: Scope) -> Iterator[Alert]:
    # No page explains it: the finding may resolve for lack of traffic, and this must outlast it.
    yield _ticket(
        name="SpecwatchFallbackActive",
        expr=f"sum by ({PLACE}) ({at(FALLBACK_ACTIVE)}) > 0",
        wait="5m",
        keep="30m",  # a trial of the draft does not end it
        summary=f"{DEPLOYMENT}: replicas have left their draft",
        description="Replicas on the fallback: {{ $value }}. `specwatch fallback status` says "
        "why, and what their return waits for.",
    )
    yield _ticket(
        name="SpecwatchStandbyUnusable",
        expr=f"max by ({PLACE}) ({at(STANDBY_READY)}) == 0",
        wait="30m",
        keep="10m",
        summary=f"{DEPLOYMENT}: no replica could fall back to the standby",
        description="For 30 minutes it has been down, or has given other outputs than the "
        "replicas. `specwatch fallback status` names the cause.",
    )
