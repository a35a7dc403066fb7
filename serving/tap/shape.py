"""The private parts of vLLM that the tap relies on, checked before it touches any."""

import importlib
import inspect
from typing import Any

SCHEDULER = "vllm.v1.core.sched.scheduler.Scheduler"
ENGINE = "vllm.v1.engine.core.EngineCore"
ENGINE_PROCESS = "vllm.v1.engine.core.EngineCoreProc"

MEMBERS = {
    SCHEDULER: ("schedule", "update_from_output", "_free_request", "shutdown"),
    ENGINE: ("preprocess_add_request",),
    ENGINE_PROCESS: ("_send_finish_outputs_to_client",),
    "vllm.v1.core.sched.output.SchedulerOutput": (
        "scheduled_new_reqs",
        "num_scheduled_tokens",
        "scheduled_spec_decode_tokens",
    ),
    "vllm.v1.outputs.ModelRunnerOutput": ("req_ids", "sampled_token_ids"),
    "vllm.v1.engine.EngineCoreOutput": ("request_id", "new_token_ids"),
    "vllm.v1.request.Request": ("get_finished_reason", "num_output_tokens"),
}


class Unrecognised(Exception):
    """Says what is different about this vLLM."""


def find_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise Unrecognised(f"there is no {path}") from None


def check_classes() -> None:
    for path, members in MEMBERS.items():
        found = find_class(path)
        known = {*dir(found), *getattr(found, "__dataclass_fields__", ())}
        for member in members:
            if member not in known:
                raise Unrecognised(f"{found.__name__} has no `{member}`")


def check_scheduler(scheduler: Any) -> None:
    try:
        inspect.signature(scheduler.update_from_output).bind("plan", "output")
    except TypeError:
        raise Unrecognised(
            "the scheduler's `update_from_output` does not take two arguments"
        ) from None
    # A diffusion model has no bonus token, so its steps are not verify steps.
    if getattr(scheduler, "num_sampled_tokens_per_step", 1) != 1:
        raise Unrecognised("the scheduler's steps do not sample one token each")
