"""All the code that runs on the engine's threads: it copies a few counts into the journal.

Each hook calls vLLM's method exactly once, with the arguments it was given, and hands back that
method's result or exception. Nothing else can leave a hook.
"""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any

from specwatch.serving.tap.journal import (
    Admitted,
    Arrived,
    Journal,
    Left,
    Refused,
    Reloaded,
    Stepped,
    describe,
)

MAX_FAILED_STEPS = 20


class SchedulerHooks:
    """Stands in front of three methods of one scheduler."""

    def __init__(self, scheduler: Any, journal: Journal, turn_off: Callable[[str], None]) -> None:
        self._scheduler = scheduler
        self._journal = journal
        self._turn_off = turn_off
        self._schedule = scheduler.schedule
        self._update_from_output = scheduler.update_from_output
        self._free_request = scheduler._free_request
        self._leaving: list[Left] | None = None
        self._failed_steps = 0

    def install(self) -> None:
        # On the instance, so that the hooks also surround a subclass's overrides.
        self._scheduler.schedule = self.schedule
        self._scheduler.update_from_output = self.update_from_output
        self._scheduler._free_request = self.free_request

    def remove(self) -> None:
        self._scheduler.schedule = self._schedule
        self._scheduler.update_from_output = self._update_from_output
        self._scheduler._free_request = self._free_request

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        plan = self._schedule(*args, **kwargs)
        try:
            if new := plan.scheduled_new_reqs:
                began = perf_counter()
                self._journal.events.append(Admitted(began, [request.req_id for request in new]))
                self._journal.loop_busy_s += perf_counter() - began
        except Exception as error:
            self._journal.note_error(error)
        return plan

    def update_from_output(self, *args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        try:
            # Beforehand, because vLLM trims the sampled tokens of a request that stops.
            sampled = list(map(len, args[1].sampled_token_ids))
        except Exception as error:
            self._fail_step(error)
            return self._update_from_output(*args, **kwargs)
        leaving = self._leaving = []
        paused = perf_counter()
        try:
            outputs = self._update_from_output(*args, **kwargs)
        finally:
            self._leaving = None
        resumed = perf_counter()
        journal = self._journal
        try:
            if args[0].num_scheduled_tokens:
                journal.events.append(_read_step(resumed, args[0], args[1], sampled, outputs))
                self._failed_steps = 0
        except Exception as error:
            self._fail_step(error)
        for left in leaving:
            left.at = resumed
            journal.events.append(left)
        journal.loop_busy_s += paused - began + perf_counter() - resumed
        return outputs

    def free_request(self, *args: Any, **kwargs: Any) -> Any:
        """Every request leaves the scheduler through here, whether it finished or was aborted."""
        began = perf_counter()
        journal = self._journal
        # A request's last step must reach the journal before it leaves.
        destination = journal.events if self._leaving is None else self._leaving
        try:
            destination.append(Left(began, args[0]))
        except Exception as error:
            journal.note_error(error)
        journal.loop_busy_s += perf_counter() - began
        return self._free_request(*args, **kwargs)

    def _fail_step(self, error: Exception) -> None:
        self._journal.note_error(error)
        self._failed_steps += 1
        if self._failed_steps == MAX_FAILED_STEPS:
            self._turn_off(f"{MAX_FAILED_STEPS} steps in a row were unreadable ({describe(error)})")


def _read_step(at: float, plan: Any, output: Any, sampled: list[int], outputs: Any) -> Stepped:
    ids = tuple(output.req_ids)
    # vLLM does not count tokens that it throws away, as after a preemption or a failed KV load.
    # Its rules for that change between releases, but the sign does not: the client gets nothing.
    answered = []
    for client in outputs.values():
        for answer in client.outputs:
            if answer.new_token_ids:
                answered.append(answer.request_id)
    return Stepped(
        at,
        len(plan.num_scheduled_tokens),
        ids,
        sampled,
        plan.scheduled_spec_decode_tokens,
        getattr(output, "num_drafted_tokens_per_req", None),
        getattr(output, "num_verified_tokens_per_req", None),
        {request.req_id for request in plan.scheduled_new_reqs} if plan.scheduled_new_reqs else (),
        getattr(plan, "num_invalid_spec_tokens", None),
        () if len(answered) == len(ids) else set(ids).difference(answered),
    )


def watch_arrivals(
    preprocess: Callable[..., Any], journal_of: Callable[[Any], Journal | None]
) -> Callable[..., Any]:
    """Wrap the method that the engine's input thread calls, even while its loop hangs."""

    def preprocess_add_request(core: Any, *args: Any, **kwargs: Any) -> Any:
        result = preprocess(core, *args, **kwargs)
        began = perf_counter()
        if journal := journal_of(core):
            try:
                request = result[0]
                journal.events.append(
                    Arrived(began, request.request_id, request.num_prompt_tokens, request.resumable)
                )
            except Exception as error:
                journal.note_error(error)
            journal.input_busy_s += perf_counter() - began
        return result

    return preprocess_add_request


def watch_refusals(
    send_finish: Callable[..., Any], journal_of: Callable[[Any], Journal | None]
) -> Callable[..., Any]:
    """Without this, a request that never reached the scheduler would seem to wait for ever."""

    def send_finish_outputs_to_client(core: Any, *args: Any, **kwargs: Any) -> Any:
        if journal := journal_of(core):
            try:
                request_ids, _, reason, *_ = args
                journal.events.extend([Refused(perf_counter(), id_, reason) for id_ in request_ids])
            except Exception as error:
                journal.note_error(error)
        return send_finish(core, *args, **kwargs)

    return send_finish_outputs_to_client


def watch_reloads(
    set_version: Callable[..., Any], journal_of: Callable[[Any], Journal | None]
) -> Callable[..., Any]:
    """The files that the target's version was read from say nothing of weights loaded since."""

    def set_weight_version(core: Any, *args: Any, **kwargs: Any) -> Any:
        result = set_version(core, *args, **kwargs)
        if journal := journal_of(core):
            try:
                journal.weight_version = version = str(core.get_weight_version())
                journal.events.append(Reloaded(version))
            except Exception as error:
                journal.note_error(error)
        return result

    # vLLM reads the signature to convert the arguments of a call from its API server.
    return functools.wraps(set_version)(set_weight_version)
