"""The private parts of SGLang that the tap watches. All run on the scheduler's one thread."""

import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from specwatch.serving.tap.attachment import Attachment
from specwatch.serving.tap.journal import Admitted, Arrived, Journal, Left, RequestStep, Stepped
from specwatch.serving.tap.sglang.request import read_request
from specwatch.tap_messages import Hello

# The scheduler's lists whose requests wait for a grammar or for the other side of a KV transfer.
_DEFERRING = {"GRAMMAR", "PD_BOOTSTRAP", "PD_ROOM_WAITERS", "PD_SENDING", "PD_RECEIVING", "PD_HELD"}
_SURVEY_INTERVAL_S = 0.005  # An idle loop turns thousands of times a second.
_DRAFTS_BY_LEVEL = {"EAGLE", "EAGLE3", "FROZEN_KV_MTP", "STANDALONE"}


def install_hooks(
    tap: Attachment, scheduler: Any, context: Any, identify: Callable[..., Hello]
) -> None:
    """`context` is SGLang's module of that name, which holds the settings in force."""
    hooks = _Hooks(tap.journal, scheduler, context)
    with tap.installing("departures"):
        retirer = scheduler.request_retirer
        tap.before("departures", retirer, "send_abort_output", hooks.abort)
        tap.before("departures", retirer, "release", hooks.release)
    tap.after("arrivals", scheduler, "_create_generation_req", hooks.arrive)
    tap.before("admissions", scheduler, "run_batch", hooks.admit)
    tap.after("deferrals", scheduler, "process_input_requests", hooks.survey)
    tap.around_steps(scheduler, "process_batch_result", hooks.find_present, hooks.read_step)

    def relabel(*_: Any, **__: Any) -> None:
        tap.journal.note_reload(str(context.get_serving().weight_version or ""))

    def answer(output: Any, request: Any) -> None:
        if type(request).__name__ == "UpdateWeightFromDiskReqInput" and output.success:
            tap.reporter.identify(functools.partial(identify, request.model_path))

    tap.after("reloads", scheduler, "record_weight_version_change", relabel)
    tap.before("reloads", scheduler, "send_control_output", answer)
    with tap.installing("reloads"):
        relabel()


class _Hooks:
    def __init__(self, journal: Journal, scheduler: Any, context: Any) -> None:
        self._journal = journal
        self._scheduler = scheduler
        self._context = context
        self._admitted: set[str] = set()
        self._aborted: Any = None
        self._surveyed_at = 0.0
        self._may_have_requests = True

    def arrive(self, request: Any, *_: Any, **__: Any) -> None:
        self._may_have_requests = True
        self._journal.events.append(
            Arrived(
                perf_counter(),
                request.rid,
                len(request.origin_input_ids),
                prefilled_elsewhere=self._role() == "decode",
            )
        )

    def admit(self, batch: Any, *_: Any, **__: Any) -> None:
        """A prefill takes requests from the queue. On a decode node, the first decode step does."""
        decodes, admitted = batch.forward_mode.is_decode(), self._admitted
        if ids := [each.rid for each in batch.reqs if not (decodes and each.rid in admitted)]:
            admitted.update(ids)
            self._journal.events.append(Admitted(perf_counter(), ids))

    def survey(self, *_: Any, **__: Any) -> None:
        if (
            self._may_have_requests
            and (now := perf_counter()) > self._surveyed_at + _SURVEY_INTERVAL_S
        ):
            self._surveyed_at = now
            lists = {kind: each for kind, each in self._scheduler.request_lists().items() if each}
            self._may_have_requests = bool(lists)
            self._journal.note_deferred(now, set(_deferred(lists)))

    def find_present(self, batch: Any, _result: Any) -> list[bool] | None:
        """When steps overlap, a request may have ended or been retracted since this one began."""
        if not batch.reqs or batch.forward_mode.is_prebuilt():  # No model ran for any request.
            return None
        return list(map(self._scheduler.still_in_batch, batch.reqs))

    def read_step(
        self, at: float, present: list[bool], _: None, batch: Any, result: Any
    ) -> Stepped:
        ids = [request.rid for request in batch.reqs]
        if not batch.forward_mode.is_decode() or batch.spec_algorithm.is_none():
            # A chunk of a long prompt gives no token.
            rows = zip(batch.reqs, present, strict=True)
            sampled = [1 if here and request.output_ids else 0 for request, here in rows]
            return Stepped(at, len(ids), ids, sampled, 0)
        # `--speculative-adaptive` changes the width from step to step. Its root is no draft.
        drafted = result.speculative_num_draft_tokens - 1
        depth = min(drafted, self._tree_depth(batch) or drafted)
        accepted = result.num_correct_drafts_per_req_cpu
        if 0 < depth == drafted and result.cap_lens is None:
            sampled = [accepted[index] + 1 if here else 0 for index, here in enumerate(present)]
            return Stepped(at, len(ids), ids, sampled, drafted)
        # A cap limits the tokens verified for a request, the root among them.
        caps = [depth + 1] * len(ids) if result.cap_lens is None else result.cap_lens.tolist()
        unusual: list[RequestStep] = [
            (request_id, (accepted[index], drafted, min(depth, caps[index] - 1)))
            for index, request_id in enumerate(ids)
            if present[index]
        ]
        return Stepped(at, len(ids), ids, [0] * len(ids), drafted, unusual)

    def abort(self, output: Any, request: Any) -> None:
        """Only the client's message says why, and a retracted request gets no release after it."""
        self._leave(request, output.finished_reason or {"type": "abort"})
        self._aborted = request

    def release(self, request: Any, *_: Any, **__: Any) -> None:
        if request is not self._aborted:
            self._leave(request, None)
        self._aborted = None

    def _leave(self, request: Any, reason: dict[str, Any] | None) -> None:
        self._admitted.discard(request.rid)
        read = functools.partial(read_request, reason, self._scheduler, self._role())
        self._journal.note_departure(Left(perf_counter(), request.rid, request, read))

    def _role(self) -> str:
        """It can be switched while the server runs."""
        return str(self._scheduler.disaggregation_mode.value)

    def _tree_depth(self, batch: Any) -> int | None:
        """No more of a tree's tokens can be accepted than it has levels."""
        settings = self._context.get_spec()
        is_tree = (
            batch.spec_algorithm.name in _DRAFTS_BY_LEVEL and settings.speculative_eagle_topk > 1
        )
        return settings.speculative_num_steps if is_tree else None


def _deferred(lists: dict[Any, Any]) -> Iterator[str]:
    for kind, requests in lists.items():
        if kind.name in _DEFERRING:
            yield from (request.rid for request in requests)
        elif kind.name == "PD_PREALLOC":  # Once its peer has answered, it lacks only room.
            yield from (each.req.rid for each in requests.items() if not each.waiting_for_input)
