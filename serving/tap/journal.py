"""What the engine's threads jot down for the tap's own thread, in the order it happened.

Times are `time.perf_counter()`. A `request` is vLLM's own `Request`.
"""

import traceback
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from specwatch.serving.tap.sender import log

# The reader empties the journal ten times a second, so only a starved reader sees it full.
MAX_EVENTS = 20_000


class Arrived(msgspec.Struct, gc=False):
    at: float
    request: Any


class Admitted(msgspec.Struct, gc=False):
    """The scheduler put these requests into a step: for the first time, or after a break."""

    at: float
    request_ids: list[str]


class Stepped(msgspec.Struct, gc=False):
    """One engine step ended. The sequences are parallel."""

    at: float
    batch: int
    request_ids: Sequence[str]
    sampled: Sequence[int]
    """Tokens from the model; 0 in a prefill chunk and where the scheduler threw them away."""
    draft_slots: Sequence[int]
    """Above 0 where this was a verify step."""
    drafted: Sequence[int]


class Left(msgspec.Struct, gc=False):
    at: float
    request_id: str
    reason: object
    """vLLM's `FinishReason`."""


class Refused(Left):
    """The engine answered for the scheduler, as it does while it is paused or shutting down."""


Event = Arrived | Admitted | Stepped | Left


class Journal:
    """Needs no lock: a deque is safe between threads, and each time has one writer."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)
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
