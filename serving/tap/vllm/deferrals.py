"""Which of vLLM's waiting requests lack a KV peer or a grammar, and not merely room.

vLLM's own set of deferred requests will not do. A request stays in it until it is scheduled, so an
engine that is overloaded with structured output, or a decode node, would seem to have no queue.
"""

from concurrent.futures import Future
from time import perf_counter
from typing import Any

from specwatch.serving.tap.attachment import Attachment


def watch_deferrals(tap: Attachment, scheduler: Any) -> None:
    deferrals = _Deferrals(tap, scheduler)
    tap.before("deferrals", scheduler, "add_request", deferrals.add)
    with tap.installing("deferrals"):
        if (connector := scheduler.connector) is not None:
            tap.after("deferrals", connector, "get_num_new_matched_tokens", deferrals.look_up)


class _Deferrals:
    def __init__(self, tap: Attachment, scheduler: Any) -> None:
        self._tap = tap
        self._surveys = False
        self._scheduler = scheduler
        self._suspects: dict[str, Any] = {}
        self._unanswered: set[str] = set()

    def add(self, request: Any) -> None:
        if request.use_structured_output:
            self._suspect(request)

    def look_up(self, answer: tuple[int | None, bool], request: Any, *_: Any, **__: Any) -> None:
        """A connector may answer that it does not know yet, or that it has to fetch the cache."""
        tokens, fetches = answer
        (self._unanswered.add if tokens is None else self._unanswered.discard)(request.request_id)
        if tokens is None or fetches:
            self._suspect(request)

    def _suspect(self, request: Any) -> None:
        self._suspects[request.request_id] = request
        if not self._surveys:  # Most engines never get here, and are spared a hook on each step.
            self._surveys = True
            self._tap.after("deferrals", self._scheduler, "schedule", self._survey)

    def _survey(self, *_: Any, **__: Any) -> None:
        if suspects := self._suspects:
            for request_id in [id_ for id_, each in suspects.items() if not self._waits(each)]:
                del suspects[request_id]
                self._unanswered.discard(request_id)
            self._tap.journal.note_deferred(perf_counter(), suspects.keys())

    def _waits(self, request: Any) -> bool:
        if request.is_finished():
            return False
        if request.status.name == "WAITING_FOR_REMOTE_KVS":
            return request.request_id not in self._scheduler.finished_recving_kv_req_ids
        if request.use_structured_output:
            grammar = request.structured_output_request._grammar
            if isinstance(grammar, Future) and not grammar.done():
                return True
        return request.request_id in self._unanswered
