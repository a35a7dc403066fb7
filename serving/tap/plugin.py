"""The entry point that vLLM calls in each of its processes."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from specwatch.serving.tap import shape
from specwatch.serving.tap.hooks import (
    SchedulerHooks,
    watch_arrivals,
    watch_refusals,
    watch_reloads,
)
from specwatch.serving.tap.identity import identify
from specwatch.serving.tap.journal import Journal, describe
from specwatch.serving.tap.reporter import Reporter
from specwatch.serving.tap.sender import log

SUPPORTED_VERSIONS = "0.26 to 0.35"


def register() -> None:
    """Arrange for each scheduler to be tapped as it is built. Only its process gets a thread."""
    path = os.environ.get("SPECWATCH_TAP")
    if not path:
        return
    with _or_stay_off():
        shape.check_classes()
        scheduler = shape.find_class(shape.SCHEDULER)
        if hasattr(scheduler, "specwatch_journal"):
            return
        scheduler.specwatch_journal = None
        scheduler.__init__ = _tap_when_built(scheduler.__init__, path)
        engine = shape.find_class(shape.ENGINE)
        engine.preprocess_add_request = watch_arrivals(engine.preprocess_add_request, _journal_of)
        if hasattr(engine, "set_weight_version"):  # vLLM 0.26 has none
            engine.set_weight_version = watch_reloads(engine.set_weight_version, _journal_of)
        process = shape.find_class(shape.ENGINE_PROCESS)
        process._send_finish_outputs_to_client = watch_refusals(
            process._send_finish_outputs_to_client, _journal_of
        )


def _tap_when_built(build: Callable[..., None], path: str) -> Callable[..., None]:
    @functools.wraps(build)
    def __init__(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        build(scheduler, *args, **kwargs)
        with _or_stay_off():
            shape.check_scheduler(scheduler)
            _attach(scheduler, path)

    return __init__


def _attach(scheduler: Any, path: str) -> None:
    journal = Journal()
    shut_down = scheduler.shutdown

    def turn_off(reason: str) -> None:
        # The connection closes too, so that the collector knows it is blind.
        scheduler.specwatch_journal = None
        hooks.remove()
        reporter.stop()
        _say_off(reason)

    def shutdown(*args: Any, **kwargs: Any) -> Any:
        reporter.stop()
        reporter.join()
        return shut_down(*args, **kwargs)

    hooks = SchedulerHooks(scheduler, journal, turn_off)
    reporter = Reporter(journal, path, turn_off)
    hooks.install()
    scheduler.shutdown = shutdown
    scheduler.specwatch_journal = journal
    reporter.start(lambda: identify(scheduler.vllm_config, _engine_version()))


def _journal_of(engine: Any) -> Journal | None:
    try:
        journal: Journal | None = engine.scheduler.specwatch_journal
    except AttributeError:
        _say_off("the engine's scheduler does not derive from vLLM's own")
        return None
    return journal


@contextlib.contextmanager
def _or_stay_off() -> Iterator[None]:
    try:
        yield
    except shape.Unrecognised as difference:
        _say_off(str(difference))
    except Exception as error:
        _say_off(describe(error))


@functools.cache
def _say_off(reason: str) -> None:
    log.warning(
        "Specwatch tap is off in this vLLM %s: %s. Serving is unaffected. The tap supports "
        "vLLM %s; the relay and the scraper need no plugin.",
        _engine_version(),
        reason,
        SUPPORTED_VERSIONS,
    )


def _engine_version() -> str:
    try:
        import vllm

        return str(vllm.__version__)
    except (ImportError, AttributeError):
        return "unknown"
