"""Puts hooks in front of an engine's methods, so that nothing of theirs can reach the engine.

A hooked method is called exactly once, with the arguments it was given, and its result or exception
is handed back. A hook that does not fit the engine fails alone, and the others go on.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from specwatch.serving.tap.journal import HookName, Journal, Left, describe
from specwatch.serving.tap.reporter import Reporter, say_off

Observer = Callable[..., Any]


class Attachment:
    """The tap of one scheduler. Once the reporter has stopped, its hooks do nothing."""

    def __init__(self, engine: str, path: str) -> None:
        self.journal = Journal(engine)
        self.reporter = Reporter(self.journal, path)

    def before(self, hook: HookName, owner: Any, method: str, observe: Observer) -> None:
        """`observe` gets the method's arguments."""
        with self.installing(hook):
            original = getattr(owner, method)

            def hooked(*args: Any, **kwargs: Any) -> Any:
                self._run(hook, observe, args, kwargs)
                return original(*args, **kwargs)

            self._replace(hook, owner, method, hooked)

    def after(self, hook: HookName, owner: Any, method: str, observe: Observer) -> None:
        """`observe` gets the method's result, and then its arguments."""
        with self.installing(hook):
            original = getattr(owner, method)

            def hooked(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                self._run(hook, observe, (result, *args), kwargs)
                return result

            self._replace(hook, owner, method, hooked)

    def around_steps(self, owner: Any, method: str, prepare: Observer, read: Observer) -> None:
        """For the method that ends a step.

        `prepare` gets its arguments, and gives None if no model ran. `read` makes the `Stepped`
        from the time, what `prepare` gave, the method's result, and its arguments.
        """
        journal = self.journal
        with self.installing("steps"):
            original = getattr(owner, method)

            # It does without `_run`, whose calls would take as long as reading a small step.
            def hooked(*args: Any, **kwargs: Any) -> Any:
                if self.reporter.stopping or "steps" in journal.failed_hooks:
                    return original(*args, **kwargs)
                began = perf_counter()
                try:
                    prepared = prepare(*args, **kwargs)
                except Exception as error:
                    prepared = None
                    journal.note_error(error, "steps")
                leaving: list[Left] = []
                journal.leaving = leaving
                paused = perf_counter()
                try:
                    result = original(*args, **kwargs)
                except BaseException:
                    journal.leaving = None
                    journal.events.extend(leaving)
                    raise
                resumed = perf_counter()
                try:
                    if prepared is not None:
                        journal.events.append(read(resumed, prepared, result, *args, **kwargs))
                except Exception as error:
                    journal.note_error(error, "steps")
                journal.leaving = None
                for left in leaving:
                    left.at = resumed
                    journal.events.append(left)
                journal.busy_s["steps"] += paused - began + perf_counter() - resumed
                return result

            self._replace("steps", owner, method, hooked)

    @contextlib.contextmanager
    def installing(self, hook: HookName) -> Iterator[None]:
        """An error in this block fails the hook."""
        try:
            yield
        except (AttributeError, ImportError) as error:  # These name code, never a prompt.
            self.journal.fail(hook, str(error))
        except Exception as error:
            self.journal.fail(hook, describe(error))

    def _replace(self, hook: HookName, owner: Any, method: str, hooked: Observer) -> None:
        self.journal.busy_s.setdefault(hook, 0.0)
        # vLLM reads a method's signature to convert the arguments of a remote call.
        setattr(owner, method, functools.wraps(getattr(owner, method))(hooked))

    def _run(
        self, hook: HookName, observe: Observer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        journal = self.journal
        if self.reporter.stopping or hook in journal.failed_hooks:
            return None
        began = perf_counter()
        try:
            return observe(*args, **kwargs)
        except Exception as error:
            journal.note_error(error, hook)
            return None
        finally:
            journal.busy_s[hook] += perf_counter() - began


@contextlib.contextmanager
def or_stay_off(engine: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError) as error:
        say_off(engine, str(error))
    except Exception as error:
        say_off(engine, describe(error))
