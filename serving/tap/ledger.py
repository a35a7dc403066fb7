"""Follows each request through the journal's events, and sums them up in pulses."""

from dataclasses import dataclass, field
from typing import Any

from specwatch.serving.tap.journal import Admitted, Arrived, Event, Left, Refused, Stepped
from specwatch.tap_messages import (
    OUTPUT_TAIL_TOKENS,
    PROMPT_HEAD_TOKENS,
    PROMPT_TAIL_TOKENS,
    Finished,
    Pulse,
)

MAX_OPEN_REQUESTS = 100_000
MAX_TEXT_CHARS = 1024


@dataclass(slots=True)
class _Account:
    request: Any
    arrived_at: float
    admitted_at: float = 0.0
    """The latest admission; a preempted request has several."""
    queue_wait_s: float | None = None
    first_token_s: float | None = None
    decode_steps: int = 0
    batch_sum: int = 0
    accepted: list[int] = field(default_factory=list)
    drafted: list[int] = field(default_factory=list)


class Ledger:
    def __init__(self) -> None:
        self._waiting: dict[str, _Account] = {}
        self._running: dict[str, _Account] = {}
        self._pulse = Pulse()
        self._dropped_total = 0
        self._last_step_at = 0.0
        self._last_leaver_admitted_at = 0.0

    def enter(self, event: Event) -> None:
        if isinstance(event, Stepped):
            self._time_step(event)
            self._credit_step(event)
        elif isinstance(event, Arrived):
            self._arrive(event)
        elif isinstance(event, Admitted):
            self._admit(event)
        else:
            self._leave(event)

    def forget_open_requests(self) -> None:
        """After a gap in the journal their counts would be wrong. Each is dropped as it leaves."""
        self._waiting.clear()
        self._running.clear()

    def take_pulse(self, now: float) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse()
        pulse.running = len(self._running)
        pulse.waiting = len(self._waiting)
        if oldest := next(iter(self._waiting.values()), None):
            pulse.longest_wait_s = max(0.0, now - oldest.arrived_at)
        pulse.stalled_s = self._stalled_s(now)
        pulse.unfinished_verify_steps = sum([len(a.accepted) for a in self._running.values()])
        pulse.dropped_total = self._dropped_total
        return pulse

    def _arrive(self, event: Arrived) -> None:
        request_id = event.request.request_id
        has_room = len(self._waiting) + len(self._running) < MAX_OPEN_REQUESTS
        # Each chunk of a streaming input arrives under its session's id.
        if has_room and request_id not in self._running:
            self._waiting.setdefault(request_id, _Account(event.request, event.at))

    def _admit(self, event: Admitted) -> None:
        for request_id in event.request_ids:
            if account := self._waiting.pop(request_id, None):
                account.queue_wait_s = event.at - account.arrived_at
                self._running[request_id] = account
            if account := self._running.get(request_id):
                account.admitted_at = event.at

    def _time_step(self, step: Stepped) -> None:
        """A step lasts from the end of the one before, or from an admission that ended a rest.

        That holds whether or not steps overlap, and it includes the drafting between them.
        """
        admissions = []
        for account in filter(None, map(self._running.get, step.request_ids)):
            admissions.append(account.admitted_at)
            if account.admitted_at <= self._last_step_at:
                break
        began = max(self._last_step_at, min(admissions, default=self._last_leaver_admitted_at))
        self._last_step_at = step.at
        if began:
            self._pulse.step_batches.append(step.batch)
            self._pulse.step_durations_s.append(step.at - began)

    def _credit_step(self, step: Stepped) -> None:
        accounts = map(self._running.get, step.request_ids)
        batch = step.batch
        for account, sampled, slots, drafted in zip(
            accounts, step.sampled, step.draft_slots, step.drafted, strict=True
        ):
            if account is None or not sampled:
                continue
            if account.first_token_s is None:
                account.first_token_s = step.at - account.arrived_at
            else:
                account.decode_steps += 1
                account.batch_sum += batch
            if slots:
                account.accepted.append(sampled - 1)
                account.drafted.append(drafted)

    def _leave(self, event: Left) -> None:
        account = self._waiting.pop(event.request_id, None)
        if isinstance(event, Refused):
            if account is None:
                return  # vLLM sends the same answer for requests that it has just aborted.
        elif running := self._running.pop(event.request_id, None):
            account = running
            self._last_leaver_admitted_at = running.admitted_at
        self._dropped_total += 1
        if account is not None:
            self._pulse.finished.append(_summarise(account, event))
            self._dropped_total -= 1

    def _stalled_s(self, now: float) -> float:
        for accounts in (self._running, self._waiting):
            for account in accounts.values():
                # A streaming-input session may be waiting for its client.
                if not account.request.resumable:
                    return max(0.0, now - max(self._last_step_at, account.arrived_at))
        return 0.0


def _summarise(account: _Account, left: Left) -> Finished:
    request = account.request
    sampling = request.sampling_params
    labels = (sampling and sampling.extra_args) or {}
    prompt = request.prompt_token_ids or []
    duration_s = left.at - account.arrived_at
    reason = str(left.reason)
    if reason == "abort" and account.first_token_s is not None and sampling.stop:
        # The API server finds stop strings, and ends the request with an ordinary abort.
        reason = "stop_or_abort"
    return Finished(
        request_id=request.request_id[:MAX_TEXT_CHARS],
        finish_reason=reason,
        accepted=account.accepted,
        drafted=account.drafted,
        prompt_tokens=request.num_prompt_tokens,
        output_tokens=request.num_output_tokens,
        temperature=float(sampling.temperature) if sampling else None,
        workload=_text(labels.get("specwatch_workload")),
        probe=_text(labels.get("specwatch_probe")),
        adapter=_text(request.lora_request.lora_name) if request.lora_request else None,
        structured=request.use_structured_output,
        traceparent=_text((request.trace_headers or {}).get("traceparent")),
        batch=round(account.batch_sum / account.decode_steps) if account.decode_steps else None,
        # One that gave up in the queue waited all its life; leaving it out would flatter the rest.
        queue_wait_s=duration_s if account.queue_wait_s is None else account.queue_wait_s,
        first_token_s=account.first_token_s,
        duration_s=duration_s,
        prompt_head=prompt[:PROMPT_HEAD_TOKENS],
        prompt_tail=prompt[-PROMPT_TAIL_TOKENS:],
        output_tail=request.output_token_ids[-OUTPUT_TAIL_TOKENS:],
    )


def _text(value: object) -> str | None:
    """A client may send a label of any type and length."""
    return str(value)[:MAX_TEXT_CHARS] or None if isinstance(value, str | int | float) else None
