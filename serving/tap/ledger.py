"""Follows each request through the journal's events, and sums them up in pulses."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec

from specwatch.serving.tap.journal import (
    Admitted,
    Arrived,
    Deferred,
    Event,
    Left,
    Refused,
    Stepped,
)
from specwatch.serving.tap.request import refused_request
from specwatch.serving.tap.steps import StepCounter
from specwatch.tap_messages import Finished, Pulse

MAX_OPEN_REQUESTS = 100_000


class _Account(msgspec.Struct, gc=False):
    arrival: Arrived
    queued_at: float
    """Its arrival, moved on by the time that it was deferred."""
    deferred_at: float | None = None
    admitted_at: float = 0.0
    """The latest admission; a preempted request has several."""
    queue_wait_s: float | None = None
    first_token_s: float | None = None

    def waited_s(self, now: float) -> float:
        return max(0.0, (self.deferred_at or now) - self.queued_at)


class Ledger:
    def __init__(self) -> None:
        self.sees_arrivals = True
        """If not, an account is opened when its request is first seen."""
        self._queued: dict[str, _Account] = {}
        self._running: dict[str, _Account] = {}
        self._deferred: set[str] = set()
        self._steps = StepCounter()
        self._pulse = Pulse()
        self._ended_at: list[float] = []
        self._dropped_total = 0
        self._last_step_at = 0.0
        self._last_admission_at = 0.0
        self._last_deferral_at = 0.0
        self._handlers: dict[type[Event], Callable[[Any], None]] = {
            Arrived: self._arrive,
            Deferred: self._defer,
            Admitted: self._admit,
            Stepped: self._step,
            Left: self._leave,
            Refused: self._refuse,
        }

    def enter(self, event: Event) -> None:
        self._handlers[type(event)](event)

    def forget_open_requests(self) -> None:
        """After a gap in the journal their counts would be wrong. Each is dropped as it leaves."""
        self._queued.clear()
        self._running.clear()
        self._steps = StepCounter()

    def take_pulse(self, now: float, failed_hooks: Collection[str] = ()) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse()
        ended_at, self._ended_at = self._ended_at, []
        for finished, at in zip(pulse.finished, ended_at, strict=True):
            finished.age_s = now - at
        queued_at = [a.queued_at for a in self._queued.values() if a.deferred_at is None]
        running = len(self._running) - sum(id_ in self._running for id_ in self._deferred)
        pulse.running = running
        pulse.waiting = len(queued_at)
        pulse.deferred = len(self._running) + len(self._queued) - running - len(queued_at)
        pulse.longest_wait_s = max(0.0, now - min(queued_at, default=now))
        pulse.stalled_s = self._stalled_s(now)
        pulse.unfinished_verify_steps = self._steps.verify_steps
        pulse.dropped_total = self._dropped_total
        if failed_hooks:
            _leave_out_the_unknown(pulse, set(failed_hooks))
        return pulse

    def _arrive(self, event: Arrived) -> None:
        has_room = len(self._queued) + len(self._running) < MAX_OPEN_REQUESTS
        # Each chunk of a streaming input arrives under its session's id.
        if has_room and event.request_id not in self._running:
            self._queued.setdefault(event.request_id, _Account(event, event.at))

    def _defer(self, event: Deferred) -> None:
        self._last_deferral_at = event.at
        for request_id in self._deferred:
            account = self._queued.get(request_id)
            if account and account.deferred_at and request_id not in event.request_ids:
                account.queued_at += event.at - account.deferred_at
                account.deferred_at = None
        for request_id in event.request_ids:
            if (account := self._queued.get(request_id)) and not account.deferred_at:
                account.deferred_at = event.at
        self._deferred = set(event.request_ids)

    def _admit(self, event: Admitted) -> None:
        self._last_admission_at = event.at
        self._deferred.difference_update(event.request_ids)
        for request_id in event.request_ids:
            if account := self._queued.get(request_id):
                account.queue_wait_s = account.waited_s(event.at)
            if account := self._running.get(request_id) or self._start(request_id, event.at):
                account.admitted_at = event.at

    def _start(self, request_id: str, at: float) -> _Account | None:
        if not self.sees_arrivals:
            self._arrive(Arrived(at, request_id, 0))
        if account := self._queued.pop(request_id, None):
            self._running[request_id] = account
        return account

    def _step(self, step: Stepped) -> None:
        """A step lasts from the end of the one before, or from an admission that ended a rest.

        That holds whether or not steps overlap, and it includes the drafting between them.
        """
        began = self._last_step_at
        if self._last_admission_at > began:
            began = self._end_of_rest(step.request_ids)
        self._last_step_at = step.at
        if began:
            self._pulse.step_batches.append(step.batch)
            self._pulse.step_durations_s.append(step.at - began)
        for request_id, verification in self._steps.count(step):
            if account := self._running.get(request_id) or self._start(request_id, step.at):
                account.first_token_s = step.at - account.arrival.at
                self._steps.open(request_id, verification)

    def _end_of_rest(self, request_ids: Sequence[str]) -> float:
        earliest = self._last_admission_at
        for request_id in request_ids:
            if (account := self._running.get(request_id)) and account.admitted_at < earliest:
                earliest = account.admitted_at
                if earliest <= self._last_step_at:  # It ran on, so there was no rest.
                    return self._last_step_at
        return earliest

    def _leave(self, event: Left) -> None:
        if not self.sees_arrivals:
            self._arrive(Arrived(event.at, event.request_id, 0))
        account = self._running.pop(event.request_id, None) or self._give_up(event)
        self._dropped_total += 1  # Unless it turns out to be readable, and known.
        finished = None
        try:
            finished = event.read(event.request)
        finally:
            self._steps.close(event.request_id, finished)
        if finished and account:
            self._close(account, finished, event.at)
        if account or not finished:
            self._dropped_total -= 1

    def _refuse(self, event: Refused) -> None:
        # vLLM gives the same answer for requests that it has just aborted, which have left.
        if account := self._give_up(event):
            refused = refused_request(event.request_id, event.reason, account.arrival.prompt_tokens)
            self._close(account, refused, event.at)

    def _give_up(self, event: Left | Refused) -> _Account | None:
        """One that leaves the queue waited until then; leaving it out would flatter the rest."""
        if account := self._queued.pop(event.request_id, None):
            account.queue_wait_s = account.waited_s(event.at)
        return account

    def _close(self, account: _Account, finished: Finished, at: float) -> None:
        finished.prefilled_elsewhere = account.arrival.prefilled_elsewhere
        finished.queue_wait_s = account.queue_wait_s
        finished.first_token_s = account.first_token_s
        finished.duration_s = at - account.arrival.at
        self._pulse.finished.append(finished)
        self._ended_at.append(at)

    def _stalled_s(self, now: float) -> float:
        """A loop that turns while it waits for a peer is not stalled, and no restart would help.

        That also goes for the requests behind, which may lack the memory that the deferred hold.
        """
        alive_at = max(self._last_step_at, self._last_deferral_at)
        for account in itertools.chain(self._running.values(), self._queued.values()):
            if not account.arrival.may_rest and account.arrival.request_id not in self._deferred:
                return max(0.0, now - max(alive_at, account.arrival.at))
        return 0.0


def _leave_out_the_unknown(pulse: Pulse, failed: set[str]) -> None:
    """Without its hook a value would be too low, or count requests that are not there."""
    if failed & {"arrivals", "admissions", "deferrals", "refusals"}:
        pulse.waiting = pulse.longest_wait_s = None
    if failed & {"arrivals", "deferrals"}:
        pulse.deferred = None
    if failed & {"steps", "deferrals", "refusals"}:
        pulse.stalled_s = None
    if "admissions" in failed:
        pulse.running = None
        pulse.step_batches, pulse.step_durations_s = [], []
    if "steps" in failed:
        pulse.unfinished_verify_steps = 0
    for finished in pulse.finished:
        if failed & {"arrivals", "admissions", "deferrals"}:
            finished.queue_wait_s = None
        if "arrivals" in failed:
            finished.first_token_s = finished.duration_s = None
        if "steps" in failed:
            finished.accepted, finished.drafted, finished.verified = [], [], None
            finished.batch = None
