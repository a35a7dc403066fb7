"""The entry point that vLLM calls in each of its processes."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

from specwatch.serving.tap.attachment import Attachment, or_stay_off
from specwatch.serving.tap.journal import describe
from specwatch.serving.tap.reporter import say_off
from specwatch.serving.tap.sender import log
from specwatch.serving.tap.vllm.hooks import install_hooks
from specwatch.serving.tap.vllm.identity import identify
from specwatch.tap_access import PEER_UID_VARIABLE

_RAY_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"


def register() -> None:
    """Arrange for each scheduler to be tapped as it is built. Only its process gets a thread."""
    _leave_the_front_end_alone()
    path = os.environ.get("SPECWATCH_TAP")
    if not path:
        return
    _follow_into_ray_actors()
    with or_stay_off(_engine()):
        scheduler = importlib.import_module("vllm.v1.core.sched.scheduler").Scheduler
        if not hasattr(scheduler, "specwatch_tap"):
            scheduler.specwatch_tap = None
            scheduler.__init__ = _tap_when_built(scheduler.__init__, path)
            _mind_foreign_schedulers()


def _leave_the_front_end_alone() -> None:
    """From 0.36 vLLM passes over its Rust front end if there is a plugin that it does not know.

    A plugin might alter the Python front end. The tap does not, so it joins those known not to.
    """
    try:
        selection: Any = importlib.import_module("vllm.entrypoints.launchers.frontend_selection")
        selection._FRONTEND_NEUTRAL_GENERAL_PLUGINS |= {("specwatch", "specwatch_tap")}
    except ModuleNotFoundError:
        pass
    except Exception as error:
        log.warning(
            "Specwatch tap: its presence may make this %s choose the Python front end (%s). "
            "Set VLLM_USE_RUST_FRONTEND to choose yourself.",
            _engine(),
            describe(error),
        )


def _follow_into_ray_actors() -> None:
    """vLLM hands only the variables that it knows to a data-parallel rank that Ray starts."""
    listed = [*os.environ.get(_RAY_COPIES, "").split(","), "SPECWATCH_TAP", PEER_UID_VARIABLE]
    os.environ[_RAY_COPIES] = ",".join(dict.fromkeys(filter(None, listed)))


def _tap_when_built(build: Callable[..., None], path: str) -> Callable[..., None]:
    @functools.wraps(build)
    def __init__(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        build(scheduler, *args, **kwargs)
        with or_stay_off(_engine()):
            _attach(scheduler, path)

    return __init__


def _attach(scheduler: Any, path: str) -> None:
    tap = scheduler.specwatch_tap = Attachment(_engine(), path)
    install_hooks(tap, scheduler, _release())
    with contextlib.suppress(AttributeError):  # It would lose the last pulse.
        shut_down = scheduler.shutdown

        def shutdown(*args: Any, **kwargs: Any) -> Any:
            tap.reporter.finish()
            return shut_down(*args, **kwargs)

        scheduler.shutdown = shutdown
    tap.reporter.start(lambda: identify(scheduler.vllm_config, _release()))


def _mind_foreign_schedulers() -> None:
    """`--scheduler-cls` may name a class that is never built as vLLM's own is."""
    with contextlib.suppress(ImportError, AttributeError):
        core = importlib.import_module("vllm.v1.engine.core").EngineCore
        preprocess = core.preprocess_add_request

        @functools.wraps(preprocess)
        def preprocess_add_request(engine: Any, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(getattr(engine, "scheduler", None), "specwatch_tap"):
                say_off(_engine(), "the engine's scheduler does not derive from vLLM's own")
            return preprocess(engine, *args, **kwargs)

        core.preprocess_add_request = preprocess_add_request


def _engine() -> str:
    return f"vLLM {_release()}"


def _release() -> str:
    try:
        return str(importlib.import_module("vllm").__version__)
    except (ImportError, AttributeError):
        return "unknown"
