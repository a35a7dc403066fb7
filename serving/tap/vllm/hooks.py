"""The private parts of vLLM that the tap watches. On the engine's threads it only copies counts."""

import functools
import importlib
import re
import weakref
from time import perf_counter
from typing import Any

from specwatch.serving.tap.attachment import Attachment
from specwatch.serving.tap.journal import (
    Admitted,
    Arrived,
    Journal,
    Left,
    Refused,
)
from specwatch.serving.tap.vllm.deferrals import watch_deferrals
from specwatch.serving.tap.vllm.request import read_request
from specwatch.serving.tap.vllm.step import count_sampled, read_step

_CORE = "vllm.v1.engine.core"
_MAY_LACK_WEIGHT_LABELS = re.compile(r"0\.(2\d|30)\b")


def install_hooks(tap: Attachment, scheduler: Any, release: str) -> None:
    """The scheduler's go on the instance, so that they also surround a subclass's overrides.

    The engine is still being built, so its hooks go on its class.
    """
    hooks = _Hooks(tap.journal, scheduler)
    tap.before("departures", scheduler, "_free_request", hooks.leave)
    tap.after("admissions", scheduler, "schedule", hooks.admit)
    watch_deferrals(tap, scheduler)
    if getattr(scheduler, "num_sampled_tokens_per_step", 1) == 1:
        tap.around_steps(scheduler, "update_from_output", count_sampled, read_step)
    else:
        tap.journal.fail("steps", "a diffusion model's steps are no verify steps")
    with tap.installing("arrivals"):
        # The engine's input thread calls this, even while its loop hangs.
        engine = importlib.import_module(_CORE).EngineCore
        tap.after("arrivals", engine, "preprocess_add_request", hooks.arrive)
    with tap.installing("refusals"):
        process = importlib.import_module(_CORE).EngineCoreProc
        tap.before("refusals", process, "_send_finish_outputs_to_client", hooks.refuse)
    with tap.installing("reloads"):
        engine = importlib.import_module(_CORE).EngineCore
        if hasattr(engine, "set_weight_version") or not _MAY_LACK_WEIGHT_LABELS.match(release):
            tap.after("reloads", engine, "set_weight_version", hooks.reload)


class _Hooks:
    """It holds no scheduler: the engine's class keeps these hooks when the engine has gone."""

    def __init__(self, journal: Journal, scheduler: Any) -> None:
        self._journal = journal
        self._scheduler = weakref.ref(scheduler)
        transfer = getattr(getattr(scheduler, "vllm_config", None), "kv_transfer_config", None)
        self._kv_role: str | None = getattr(transfer, "kv_role", None)
        self._read = functools.partial(read_request, self._kv_role)

    def arrive(self, result: Any, engine: Any, *_: Any, **__: Any) -> None:
        if engine.scheduler is self._scheduler():
            request = result[0]
            # The connector clears this flag once it has asked its peer.
            transfer = self._kv_role and request.kv_transfer_params
            self._journal.events.append(
                Arrived(
                    perf_counter(),
                    request.request_id,
                    request.num_prompt_tokens,
                    request.resumable,
                    isinstance(transfer, dict) and bool(transfer.get("do_remote_prefill")),
                )
            )

    def admit(self, plan: Any, *_: Any, **__: Any) -> None:
        if new := plan.scheduled_new_reqs:
            ids = [request.req_id for request in new]
            self._journal.events.append(Admitted(perf_counter(), ids))

    def leave(self, request: Any, *_: Any, **__: Any) -> None:
        """Every request leaves the scheduler through here, whether it finished or was aborted."""
        self._journal.note_departure(Left(perf_counter(), request.request_id, request, self._read))

    def refuse(self, engine: Any, ids: Any, _client: int, reason: Any, *_: Any, **__: Any) -> None:
        """Without this, a request that never reached the scheduler would seem to wait for ever."""
        if engine.scheduler is self._scheduler():
            self._journal.events.extend([Refused(perf_counter(), id_, reason) for id_ in ids])

    def reload(self, _result: Any, engine: Any, *_: Any, **__: Any) -> None:
        """The files that the target's version was read from say nothing of weights loaded since."""
        if engine.scheduler is self._scheduler():
            self._journal.note_reload(str(engine.get_weight_version()))
