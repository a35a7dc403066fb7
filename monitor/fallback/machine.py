"""The state machine of one deployment's fallback. It is pure: no I/O and no clock.

    primary ── trouble that lasts, or an override ──▶ fallback
    primary ◀─ probes pass, an override, or the fallback fails or proves slower ── fallback

An engine that was restarted has no draft to probe. So it returns on trial, and falls back again
unless its probes pass.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from specwatch.ingest import FallbackSide
from specwatch.monitor.fallback import policy
from specwatch.monitor.fallback.policy import ObservedPod, Speeds, Trouble
from specwatch.monitor.fallback.state import Assignment, FallbackState, Hold
from specwatch.settings.fallback import FallbackSettings

FORGET_AFTER_S = 900.0
"""A collector that is back within this time finds its order waiting."""
MAX_SILENT_PODS = 1024
FallbackAction = Literal["fall_back", "return", "would_fall_back", "stay", "trouble_over"]


class FallbackDecision(NamedTuple):
    action: FallbackAction
    pod: str
    reason: str


def decide(
    state: FallbackState,
    pods: Mapping[str, ObservedPod],
    speeds: Speeds,
    settings: FallbackSettings,
    now: float,
) -> tuple[FallbackState, list[FallbackDecision]]:
    """`pods` are those whose collectors report now. Return the next state, and what to log."""
    step = _Step(copy.deepcopy(state), pods, speeds, settings, now)
    step.take_stock()
    # A pod on trial is settled before any other may take the turn.
    for name in sorted(pods, key=lambda name: (not step.state.places[name].on_trial, name)):
        step.consider(name)
    return step.state, step.decisions


def wants_probes(place: Assignment, restarts: bool, now: float) -> bool:
    if restarts:
        return place.on_trial and place.arrived
    return place.side == "fallback" and now >= place.stay.until


@dataclass
class _Step:
    state: FallbackState
    pods: Mapping[str, ObservedPod]
    speeds: Speeds
    settings: FallbackSettings
    now: float
    decisions: list[FallbackDecision] = field(default_factory=list)

    def take_stock(self) -> None:
        state = self.state
        state.dry_run = self.settings.dry_run
        state.fallback_speedup = self.speeds.fallback_speedup or state.fallback_speedup
        for name, pod in self.pods.items():
            # A pod that is new to us stays where it is, so a lost store restarts nothing.
            place = state.places.setdefault(name, Assignment(side=pod.report.side))
            place.silent_since = None
            is_up = pod.report.ready or not pod.report.restarts_with
            if not place.arrived and pod.report.side == place.side and is_up:
                place.arrived = True
                if place.side == "fallback" and pod.report.restarts_with:
                    place.stay.until += self.now - place.since  # loading is no part of the stay
        silent = [name for name in state.places if name not in self.pods]
        for newer, name in enumerate(reversed(silent)):
            place = state.places[name]
            place.silent_since = place.silent_since or self.now
            if self.now - place.silent_since > FORGET_AFTER_S or newer >= MAX_SILENT_PODS:
                del state.places[name]

    def consider(self, name: str) -> None:
        place, pod = self.state.places[name], self.pods[name]
        if place.side == "fallback":
            self._on_fallback(name, place, pod)
        elif self.state.override_of(name) == "fallback":
            self._fall_back(name, place, pod, "an override asks for it")
        else:
            self._on_primary(name, place, pod)

    def _on_primary(self, name: str, place: Assignment, pod: ObservedPod) -> None:
        trouble = policy.trouble_of(pod, place, self.settings)
        passed = policy.probes_pass(pod, place, self.settings) if place.on_trial else None
        if passed is False:
            trouble = trouble or Trouble("the draft failed its probes")
        if trouble is None:
            if place.held or passed:
                reason = "its probes pass" if passed else "it no longer has a reason to fall back"
                self.decisions.append(FallbackDecision("trouble_over", name, reason))
            place.trouble_since = place.held = place.held_reason = None
            place.on_trial = place.on_trial and not passed
            return
        place.trouble_since = place.trouble_since or self.now
        if self.now - place.trouble_since >= self.settings.after_s:
            self._in_trouble(name, place, pod, trouble)

    def _in_trouble(self, name: str, place: Assignment, pod: ObservedPod, trouble: Trouble) -> None:
        if self.state.override_of(name) == "primary":
            self._hold(name, place, "override", f"{trouble.cause}, but an override keeps it")
            return
        speedup, reason = None, trouble.cause
        if trouble.only_slow:
            length = policy.length_in_trouble(pod, place)
            if (break_even := self.speeds.break_even_length) and length:
                speedup = length / break_even
            elif break_even or place.held == "payoff":
                return  # a gap in the measurements, as after a hand-over, is no reason to switch
            elif length is None or length >= self.settings.min_acceptance_length:
                self._hold(name, place, "unmeasured", f"{reason}, but {policy.MAY_STILL_PAY}")
                return
            margin = policy.WORTH_A_SWITCH if place.held in (None, "payoff", "unmeasured") else 1.0
            is_faster, why = policy.weigh(speedup, self.state.fallback_speedup, margin)
            if not is_faster:
                self._hold(name, place, "payoff", f"{reason}, but {why}")
                return
            reason = f"{reason}; {why}"
        if self.settings.dry_run and not pod.report.problem:
            self._hold(name, place, "dry_run", reason)
        elif self._fall_back(name, place, pod, reason):
            place.draft_speedup = speedup

    def _fall_back(self, name: str, place: Assignment, pod: ObservedPod, reason: str) -> bool:
        if obstacle := self._obstacle(pod):
            self._hold(name, place, "unready", f"{reason}, but {obstacle}")
            return False
        place.held = place.held_reason = None
        if not (pod.report.ready and self._has_turn(name)):
            return False
        if place.on_trial:
            self.state.after_trial.strike(self.now, self.settings.hold_s)
        place.stay.strike(self.now, self.settings.hold_s)
        self._switch(name, place, "fallback", reason)
        return True

    def _obstacle(self, pod: ObservedPod) -> str | None:
        if pod.report.problem:
            return pod.report.problem
        if self.now < self.state.after_failure.until:
            return "the fallback failed a short while ago"
        if any(other.report.overloaded for other in self.pods.values()):
            return "the standby is overloaded"
        return None

    def _on_fallback(self, name: str, place: Assignment, pod: ObservedPod) -> None:
        report, override = pod.report, self.state.override_of(name)
        if report.problem:  # its collector has left the fallback already, so it needs no turn
            self.state.after_failure.strike(self.now, self.settings.hold_s)
            self._switch(name, place, "primary", report.problem)
        elif report.restarts_with and place.arrived and report.side == "primary":
            self._switch(name, place, "primary", "it was started anew, with its draft")
            place.on_trial = True
        elif override == "fallback" or not self._has_turn(name):
            return
        elif override == "primary":
            self._switch(name, place, "primary", "an override asks for it")
        elif self.settings.dry_run:
            self._switch(name, place, "primary", "`fallback.dry_run` is on")
        elif report.overloaded:
            self.state.after_failure.strike(self.now, self.settings.hold_s)
            self._switch(name, place, "primary", "the standby is overloaded")
        elif place.arrived and self.now >= place.stay.until:
            self._after_stay(name, place, pod)

    def _after_stay(self, name: str, place: Assignment, pod: ObservedPod) -> None:
        draft, fallback = place.draft_speedup, self.state.fallback_speedup
        if draft and fallback and fallback < draft:
            self._switch(name, place, "primary", policy.weigh(draft, fallback, 1.0)[1])
        elif not pod.report.restarts_with:
            if policy.probes_pass(pod, place, self.settings):
                self._switch(name, place, "primary", "its probes pass")
        elif self._is_time_for_a_trial():
            self._switch(name, place, "primary", "on trial: only a loaded draft can be probed")
            place.on_trial = True

    def _is_time_for_a_trial(self) -> bool:
        """Not while another pod is on trial, or waits for its turn to fall back."""
        return self.now >= self.state.after_trial.until and not any(
            (place.on_trial or place.trouble_since) and not place.held
            for place in self.state.places.values()
        )

    def _has_turn(self, name: str) -> bool:
        """Overrides skip the rate limit. Nothing restarts an engine while another is away."""
        rested = self.now - self.state.switched_at >= self.settings.interval_s
        if not (rested or self.state.override_of(name) != "auto"):
            return False
        return not self.pods[name].report.restarts_with or not any(
            not place.arrived or self._is_down(other)
            for other, place in self.state.places.items()
            if other != name
        )

    def _is_down(self, name: str) -> bool:
        pod = self.pods.get(name)
        return bool(pod and pod.report.restarts_with and not pod.report.ready)

    def _switch(self, name: str, place: Assignment, side: FallbackSide, reason: str) -> None:
        # Collectors order their orders by this, whatever two monitors' clocks say.
        place.since = max(self.now, place.since + 0.001)
        place.side, place.reason, place.arrived, place.on_trial = side, reason, False, False
        place.trouble_since = place.held = place.held_reason = place.draft_speedup = None
        self.state.switched_at = self.now
        self.decisions.append(
            FallbackDecision("fall_back" if side == "fallback" else "return", name, reason)
        )

    def _hold(self, name: str, place: Assignment, hold: Hold, reason: str) -> None:
        """It is logged when it begins, not each second that it lasts."""
        if place.held != hold:
            place.held, place.held_reason = hold, reason
            action: FallbackAction = "would_fall_back" if hold == "dry_run" else "stay"
            self.decisions.append(FallbackDecision(action, name, reason))
