"""Follows each request through the journal's events, and sums them up in pulses."""

import itertools

import msgspec

from specwatch.serving.tap.journal import Admitted, Arrived, Event, Left, Refused, Stepped
from specwatch.serving.tap.request import read_request, refused_request
from specwatch.tap_messages import Finished, Pulse

MAX_OPEN_REQUESTS = 100_000


class _Account(msgspec.Struct, gc=False):
    arrival: Arrived
    admitted_at: float = 0.0
    """The latest admission; a preempted request has several."""
    queue_wait_s: float | None = None
    first_token_s: float | None = None
    batches: list[int] = []
    accepted: list[int] = []
    drafted: list[int] = []
    verified: list[int] = []


class Ledger:
    def __init__(self) -> None:
        self._waiting: dict[str, _Account] = {}
        self._running: dict[str, _Account] = {}
        self._pulse = Pulse()
        self._dropped_total = 0
        self._last_step_at = 0.0
        self._last_admission_at = 0.0

    def enter(self, event: Event) -> None:
        if isinstance(event, Stepped):
            self._time_step(event)
            self._credit_step(event)
        elif isinstance(event, Arrived):
            self._arrive(event)
        elif isinstance(event, Admitted):
            self._admit(event)
        elif isinstance(event, Left):
            self._leave(event)
        else:
            self._refuse(event)

    def forget_open_requests(self) -> None:
        """After a gap in the journal their counts would be wrong. Each is dropped as it leaves."""
        self._waiting.clear()
        self._running.clear()

    def take_pulse(self, now: float) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse()
        pulse.running = len(self._running)
        pulse.waiting = len(self._waiting)
        if oldest := next(iter(self._waiting.values()), None):
            pulse.longest_wait_s = max(0.0, now - oldest.arrival.at)
        pulse.stalled_s = self._stalled_s(now)
        pulse.unfinished_verify_steps = sum([len(a.accepted) for a in self._running.values()])
        pulse.dropped_total = self._dropped_total
        return pulse

    def _arrive(self, event: Arrived) -> None:
        has_room = len(self._waiting) + len(self._running) < MAX_OPEN_REQUESTS
        # Each chunk of a streaming input arrives under its session's id.
        if has_room and event.request_id not in self._running:
            self._waiting.setdefault(event.request_id, _Account(event))

    def _admit(self, event: Admitted) -> None:
        self._last_admission_at = event.at
        for request_id in event.request_ids:
            if account := self._waiting.pop(request_id, None):
                account.queue_wait_s = event.at - account.arrival.at
                self._running[request_id] = account
            if account := self._running.get(request_id):
                account.admitted_at = event.at

    def _time_step(self, step: Stepped) -> None:
        """A step lasts from the end of the one before, or from an admission that ended a rest.

        That holds whether or not steps overlap, and it includes the drafting between them.
        """
        began = self._last_step_at
        if self._last_admission_at > began:
            accounts = filter(None, map(self._running.get, step.request_ids))
            admissions = [account.admitted_at for account in accounts]
            began = max(began, min(admissions, default=self._last_admission_at))
        self._last_step_at = step.at
        if began:
            self._pulse.step_batches.append(step.batch)
            self._pulse.step_durations_s.append(step.at - began)

    def _credit_step(self, step: Stepped) -> None:
        running, batch, drafts, unanswered = self._running, step.batch, step.drafts, step.unanswered
        filled, verified, invalid, admitted = (
            step.filled,
            step.verified,
            step.invalid,
            step.admitted,
        )
        for index, request_id in enumerate(step.request_ids):
            if request_id in unanswered or request_id not in running:
                continue
            account = running[request_id]
            if account.first_token_s is None:
                account.first_token_s = step.at - account.arrival.at
            else:
                account.batches.append(batch)
            if slots := drafts.get(request_id):
                accepted = step.sampled[index] - 1
                drafted = filled[index] if filled else len(slots)
                if invalid:
                    drafted -= invalid.get(request_id, 0)
                offered = min(verified[index], drafted) if verified else drafted
                if request_id in admitted:
                    # With one token left to compute, as on a decode node or in a beam search,
                    # vLLM pads a request's first step with dummy drafts.
                    offered = 0
                account.accepted.append(accepted)
                # vLLM can accept drafts past the end of a grammar, which it calls invalid.
                # A record that accepted more than it drafted would be refused whole.
                account.drafted.append(drafted if drafted > accepted else accepted)
                account.verified.append(offered if offered > accepted else accepted)

    def _leave(self, event: Left) -> None:
        request_id = event.request.request_id
        account = self._running.pop(request_id, None) or self._waiting.pop(request_id, None)
        self._dropped_total += 1  # Unless it is known, and turns out to be readable.
        if account is not None:
            self._close(account, read_request(event.request), event.at)
            self._dropped_total -= 1

    def _refuse(self, event: Refused) -> None:
        # vLLM gives the same answer for requests that it has just aborted, which have left.
        if account := self._waiting.pop(event.request_id, None):
            refused = refused_request(event.request_id, event.reason, account.arrival.prompt_tokens)
            self._close(account, refused, event.at)

    def _close(self, account: _Account, finished: Finished, at: float) -> None:
        finished.accepted = account.accepted
        finished.drafted = account.drafted
        if account.verified != account.drafted:
            finished.verified = account.verified
        if account.batches:
            finished.batch = round(sum(account.batches) / len(account.batches))
        finished.first_token_s = account.first_token_s
        finished.duration_s = at - account.arrival.at
        # One that gave up in the queue waited all its life; leaving it out would flatter the rest.
        never_ran = account.queue_wait_s is None
        finished.queue_wait_s = finished.duration_s if never_ran else account.queue_wait_s
        self._pulse.finished.append(finished)

    def _stalled_s(self, now: float) -> float:
        for account in itertools.chain(self._running.values(), self._waiting.values()):
            if not account.arrival.may_rest:
                return max(0.0, now - max(self._last_step_at, account.arrival.at))
        return 0.0
