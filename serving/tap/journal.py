"""What the engine's threads jot down for the tap's own thread, in the order it happened.

Times are `time.perf_counter()`. Code that runs once a step finds the CPU's caches cold, so the
same work costs less when the reader does it for many steps in a row.
"""

import traceback
from collections import deque
from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any

import msgspec

from specwatch.serving.tap.sender import log

# The reader empties the journal ten times a second, so only a starved reader sees it full.
MAX_EVENTS = 20_000


class Arrived(msgspec.Struct, gc=False):
    at: float
    request_id: str
    prompt_tokens: int
    may_rest: bool
    """A streaming-input session can sit in the engine, waiting for its client."""


class Admitted(msgspec.Struct, gc=False):
    """The scheduler put these requests into a step: for the first time, or after a break."""

    at: float
    request_ids: list[str]


class Stepped(msgspec.Struct, gc=False):
    """One engine step ended."""

    at: float
    batch: int
    request_ids: Sequence[str]
    sampled: Sequence[int]
    """How many tokens the model gave each request."""
    drafts: Mapping[str, Sized]
    """The requests for which this was a verify step, and their draft slots."""
    filled: Sequence[int] | None
    """From vLLM 0.35: how many slots the drafter filled for each request."""
    verified: Sequence[int] | None
    """From vLLM 0.35: how many of those the target verified."""
    admitted: Collection[str]
    """Requests that joined the batch in this step, and so had no draft yet."""
    invalid: Mapping[str, int] | None
    """Before 0.35: how many drafts a grammar ruled out."""
    unanswered: Collection[str]
    """Requests whose client got nothing: in prefill, gone, or with their tokens thrown away."""


class Left(msgspec.Struct, gc=False):
    at: float
    request: Any
    """vLLM's own `Request`, which no longer changes."""


class Refused(msgspec.Struct, gc=False):
    """The engine answered for the scheduler, as it does while it is paused or shutting down."""

    at: float
    request_id: str
    reason: object


class Reloaded(msgspec.Struct, gc=False):
    """The running engine was given other weights, or another label for them."""

    weight_version: str


Event = Arrived | Admitted | Stepped | Left | Refused


class Journal:
    """Needs no lock: a deque is safe between threads, and each time has one writer."""

    def __init__(self) -> None:
        self.events: deque[Event | Reloaded] = deque(maxlen=MAX_EVENTS)
        self.weight_version: str | None = None
        """That of the latest `Reloaded`, which a full journal may have lost."""
        self.loop_busy_s = 0.0
        self.input_busy_s = 0.0
        self.errors_total = 0

    def note_error(self, error: Exception) -> None:
        self.errors_total += 1
        if self.errors_total == 1:
            log.warning(
                "Specwatch tap: kept %s away from the engine. Further errors are only counted.",
                describe(error),
            )


def describe(error: Exception) -> str:
    """Name an error and its place. Its message is left out, as it could quote a prompt."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.filename}:{place.lineno}"
