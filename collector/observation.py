"""What a source hands to the pipeline for each finished request."""

from collections.abc import Callable
from dataclasses import dataclass

from specwatch.record import Record
from specwatch.roles import Role

VERSION_FIELDS = ("target", "draft", "method", "engine_version")


@dataclass
class Observation:
    """A finished request, with what is known of it in this pod and never leaves it."""

    record: Record
    request_id: str | None = None
    """The engine's id, which joins the tap's view with the relay's."""
    probe_token: str | None = None
    traceparent: str | None = None
    on_account: int = 0
    """How many requests its sources have already put on the account for it."""
    response_id: str | None = None
    """The id that the client got. `emit` hashes it if it may be text."""
    role: Role = "both"
    """What this pod did of it."""


Sink = Callable[[Observation], None]
