"""What the engine's threads jot down for the tap's own thread, in the order it happened.

Times are `time.perf_counter()`. Code that runs once a step finds the CPU's caches cold, so the
same work costs less when the reader does it for many steps in a row. So a hook copies only what
the engine may yet change, and a request that has left is read later.
"""

import traceback
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import msgspec

from specwatch.serving.tap.sender import log
from specwatch.tap_messages import Finished

# The reader empties the journal at least twice a second, so only a starved reader sees it full.
MAX_EVENTS = 20_000
MAX_ERRORS_OF_A_HOOK = 20
_REMINDER_S = 0.1

HookName = Literal[
    "arrivals", "admissions", "deferrals", "steps", "departures", "refusals", "reloads"
]
Verification = tuple[int, int, int]
"""The tokens accepted, drafted and verified in one request's verify step."""
RequestStep = tuple[str, Verification | None]
"""A request whose client got tokens in a step, and its counts if that was a verify step."""


class Arrived(msgspec.Struct, gc=False):
    at: float
    request_id: str
    prompt_tokens: int
    may_rest: bool = False
    """A streaming-input session can sit in the engine, waiting for its client."""
    prefilled_elsewhere: bool = False


class Admitted(msgspec.Struct, gc=False):
    """The scheduler put these requests into a step: for the first time, or after a break."""

    at: float
    request_ids: list[str]


class Deferred(msgspec.Struct, gc=False):
    """The scheduler's loop is turning, and just these requests wait for a KV peer or a grammar."""

    at: float
    request_ids: Collection[str]


class Stepped(msgspec.Struct, gc=False):
    """One engine step ended. In the usual way, each request had `drafted` drafts, all verified."""

    at: float
    batch: int
    request_ids: Sequence[str]
    sampled: Sequence[int]
    """For each of them, one more than it accepted; 0 if it got no tokens, or is in `unusual`."""
    drafted: int
    """With 0, it was no verify step."""
    unusual: Sequence[RequestStep] = ()


class Left(msgspec.Struct, gc=False):
    at: float
    request_id: str
    request: Any
    """The engine's own, which no longer changes."""
    read: Callable[[Any], Finished | None]
    """Gives None for a request that the engine made up itself."""


class Refused(msgspec.Struct, gc=False):
    """The engine answered for the scheduler, as it does while it is paused or shutting down."""

    at: float
    request_id: str
    reason: object


class Reloaded(msgspec.Struct, gc=False):
    """The running engine was given other weights, or another label for them."""

    weight_version: str


Event = Arrived | Admitted | Deferred | Stepped | Left | Refused


class Journal:
    """Needs no lock: a deque is safe between threads, and each time has one writer."""

    def __init__(self, engine: str) -> None:
        self.engine = engine
        """Its name and release, for the log."""
        self.events: deque[Event | Reloaded] = deque(maxlen=MAX_EVENTS)
        self.weight_version: str | None = None
        """That of the latest `Reloaded`, which a full journal may have lost."""
        self.busy_s: dict[HookName, float] = {}
        self.errors_total = 0
        self.failed_hooks: dict[HookName, str] = {}
        """With the reason for each."""
        self.leaving: list[Left] | None = None
        """While a step ends: a request's last step must reach the journal before it leaves."""
        self._errors: Counter[HookName] = Counter()
        self._deferred = Deferred(0.0, frozenset())

    def note_departure(self, left: Left) -> None:
        (self.events if self.leaving is None else self.leaving).append(left)

    def note_deferred(self, at: float, request_ids: Collection[str]) -> None:
        """Call it on each turn of the loop. It writes changes, and a sign of life in between."""
        last = self._deferred
        if request_ids != last.request_ids or (request_ids and at - last.at > _REMINDER_S):
            self._deferred = Deferred(at, frozenset(request_ids))
            self.events.append(self._deferred)

    def note_reload(self, weight_version: str) -> None:
        self.weight_version = weight_version
        self.events.append(Reloaded(weight_version))

    def note_error(self, error: Exception, hook: HookName | None = None) -> None:
        self.errors_total += 1
        if self.errors_total == 1:
            log.warning(
                "Specwatch tap: kept %s away from the engine. Further errors are only counted.",
                describe(error),
            )
        if hook:
            self._errors[hook] += 1
            if self._errors[hook] == MAX_ERRORS_OF_A_HOOK:
                self.fail(hook, f"it met {MAX_ERRORS_OF_A_HOOK} errors, last {describe(error)}")

    def fail(self, hook: HookName, reason: str) -> None:
        if hook not in self.failed_hooks:
            self.failed_hooks = self.failed_hooks | {hook: reason}  # Other threads read it.
            log.warning(
                "Specwatch tap: the hook `%s` does not fit %s: %s. What it measures is left out. "
                "Serving is unaffected.",
                hook,
                self.engine,
                reason,
            )


def describe(error: Exception) -> str:
    """Name an error and its place. Its message is left out, as it could quote a prompt."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}:{place.lineno}"
