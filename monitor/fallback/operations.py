"""What people ask of the fallback: where it stands, and to overrule it."""

import time
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from specwatch.ingest import FallbackReport, FallbackSide
from specwatch.monitor.audit.messages import NotFound, OfDeployment, Reset
from specwatch.monitor.audit.scope import deployments_named, one_deployment
from specwatch.monitor.audit.trail import log_action
from specwatch.monitor.fallback import store
from specwatch.monitor.fallback.state import Assignment, Backoff, FallbackState, Override


class SetOverride(Reset, kw_only=True):
    to: Annotated[Override, Meta(description="`auto` leaves it to the monitor again.")]
    replica: Annotated[
        str | None, Meta(description="Unset, all of them, in place of their own overrides.")
    ] = None


class ReplicaFallback(msgspec.Struct, kw_only=True):
    replica: str
    fallback: str | None
    """`standby`, or the method that it restarts with; None while its collector is silent."""
    ordered: FallbackSide
    serving: FallbackSide | None
    ready: bool | None
    override: Override
    switched_at: float | None
    reason: str | None
    """For that switch."""
    note: str | None
    """What it waits for, or what holds it back."""


class DeploymentFallback(msgspec.Struct, kw_only=True):
    deployment: str
    dry_run: bool
    override: Override
    replicas: list[ReplicaFallback]


class Fallbacks(msgspec.Struct):
    fallbacks: list[DeploymentFallback]


def status(db: sa.Connection, question: OfDeployment) -> Fallbacks:
    now = time.time()
    states, reporters = store.read_states(db), store.read_reporters(db, now)
    return Fallbacks(
        [
            _describe(each.name, states[each.id], reporters.get(each.id, {}), now)
            for each in deployments_named(db, question.deployment)
            if each.id in states and states[each.id].places
        ]
    )


def set_override(db: sa.Connection, change: SetOverride) -> DeploymentFallback:
    deployment = one_deployment(db, change.deployment)
    state = store.lock_state(db, deployment.id)
    if not state.places and change.to == "fallback":
        raise NotFound(
            f"no replica of {deployment.name!r} can fall back; "
            "set `fallback.standby` on its relays, or run it with `specwatch serve`"
        )
    if change.replica is None:
        state.override, state.pod_overrides = change.to, {}
    elif change.replica in state.places:
        state.pod_overrides[change.replica] = change.to
    else:
        raise NotFound(f"no replica {change.replica!r}; `specwatch fallback status` lists them")
    state.after_failure = state.after_trial = Backoff()  # a person has looked at it since
    store.save_state(db, deployment.id, state)
    log_action(db, deployment.id, f"override_{change.to}", change.replica, change)
    now = time.time()
    reporters = store.read_reporters(db, now).get(deployment.id, {})
    return _describe(deployment.name, state, reporters, now)


def _describe(
    name: str, state: FallbackState, reporters: dict[str, store.ReportingPod], now: float
) -> DeploymentFallback:
    replicas = []
    for pod, place in sorted(state.places.items()):
        report = reporters[pod].report if pod in reporters else None
        replica = ReplicaFallback(
            replica=pod,
            fallback=(report.restarts_with or "standby") if report else None,
            ordered=place.side,
            serving=report.side if report else None,
            ready=report.ready if report else None,
            override=state.override_of(pod),
            switched_at=place.since or None,
            reason=place.reason,
            note=_note(state, place, report, now) if report else "its collector is silent",
        )
        replicas.append(replica)
    return DeploymentFallback(
        deployment=name, dry_run=state.dry_run, override=state.override, replicas=replicas
    )


def _note(
    state: FallbackState, place: Assignment, report: FallbackReport, now: float
) -> str | None:
    if place.held:
        return f"{'would fall back' if place.held == 'dry_run' else 'stays'}: {place.held_reason}"
    if report.problem or not place.arrived:
        return report.problem or "switching"
    if place.side == "primary":
        if place.trouble_since:
            return f"in trouble for {now - place.trouble_since:.0f} s"
        return "on trial until its probes pass" if place.on_trial else None
    if state.override_of(report.pod) != "auto":
        return None
    until = max(place.stay.until, state.after_trial.until)
    if now < until:
        return f"stays at least {until - now:.0f} s more"
    return "waits for its trial" if report.restarts_with else "returns when its probes pass"
