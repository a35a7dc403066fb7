"""What the detector asks of a source of evidence.

There are three witnesses: requests, an engine's counters, and probes. Each says what it believes
to be wrong *now*, and goes on saying so until it is over. The detector merges what they say, so
that one cause makes one finding, and gives findings their verdicts, ids and states.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

import msgspec

from specwatch.finding import (
    Estimate,
    IdentityChange,
    PositionEvidence,
    SegmentEvidence,
    TimelinePoint,
)
from specwatch.record import Record

Claim = Literal["fell", "dead", "rose", "degenerate", "mix_moved", "incomparable"]
Way = Literal["down", "up", "mix", "unknown"]
WAYS: dict[Claim, Way] = {
    "fell": "down",
    "dead": "down",
    "rose": "up",
    "degenerate": "up",
    "mix_moved": "mix",
    "incomparable": "unknown",
}
"""Claims that go the same way may have the same cause."""


class Testimony(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that is wrong. The evidence means what it means in a `Finding`."""

    claim: Claim
    controlled: bool
    """Whether traffic is ruled out as the cause. Probes rule it out, and counters cannot."""
    replicas: tuple[str, ...]
    change_at: float
    identity_changes: tuple[IdentityChange, ...] = ()
    """Against the witness's own reference. Falls with the same new versions are one cause."""
    note: str = ""
    """A sentence for the finding's summary, on what only this witness can know."""

    requests: int = 0
    expected_alpha: float | None = None
    observed_alpha: float | None = None
    like_for_like: Estimate | None = None
    mix: float | None = None
    length_change_ratio: Estimate | None = None
    tokens_lost_per_s: float | None = None
    segments: tuple[SegmentEvidence, ...] = ()
    positions: tuple[PositionEvidence, ...] = ()
    timeline: tuple[TimelinePoint, ...] = ()


class Witness(Protocol):
    """Pure, bounded in size, and in the records' own time. Built as `Witness(settings)`."""

    def update(self, record: Record) -> bool:
        """Take one record. True if a testimony began, ended, or changed its claim or replicas."""

    def testimonies(self) -> Sequence[Testimony]:
        """All that is wrong now, with fresh evidence. It changes no state."""

    def snapshot(self) -> bytes:
        """All state. Restoring it and going on equals going on."""

    def restore(self, snapshot: bytes) -> None:
        """Raise `msgspec.DecodeError` for bytes that are no snapshot."""
