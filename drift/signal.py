"""What the detectors give, and what is asked of them.

Each detector says what it believes to be wrong *now*, and goes on saying so until that is over.
`findings` merges the signals, so that one cause makes one finding.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

import msgspec

from specwatch.finding import (
    Estimate,
    Grounds,
    IdentityChange,
    Marks,
    PositionEvidence,
    SegmentEvidence,
    TimelinePoint,
)
from specwatch.record import Record
from specwatch.verdicts import VERDICTS, Verdict

REFIT_MAY_LOSE = 0.10
"""Of acceptance length: what a new target with a new draft may lose without a page."""

SignalOrigin = Literal["requests", "counters", "probes", "drafting"]
"""The detector that gave a signal."""
AlarmClaim = Literal["fell", "rose", "dead", "degenerate", "changed"]
"""Those for which the request detector keeps an alarm. `changed` is about a version's outputs."""
Claim = Literal[
    AlarmClaim, "looping", "misfit", "mix_moved", "incomparable", "off", "undrafted", Verdict
]
"""What a detector saw. `looping` is `degenerate` without grounds. A detector may also claim a
verdict by its name, and that is then a finding of its own."""
Family = Literal["down", "up", "misfit", "mix", "unknown", "off", "undrafted", Verdict]
"""Claims of one family may have the same cause."""

_MEANINGS: dict[Claim, tuple[Family, Verdict]] = {
    "fell": ("down", "unexplained"),
    "rose": ("up", "unexplained"),
    "incomparable": ("unknown", "unexplained"),
    "dead": ("down", "dead_draft"),
    "degenerate": ("up", "degenerate_output"),
    "looping": ("up", "unexplained"),
    "changed": ("up", "output_changed"),
    "misfit": ("misfit", "draft_misfit"),
    "mix_moved": ("mix", "traffic_shift"),
    "off": ("off", "speculation_off"),
    "undrafted": ("undrafted", "unexplained"),
    **{verdict: (verdict, verdict) for verdict in VERDICTS},
}
"""The first three have that verdict only while neither grounds nor a new version say more."""


class Signal(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that is wrong. The evidence means what it means in a `Finding`."""

    claim: Claim
    grounds: Grounds | None = None
    """What rules out traffic as the cause of a fall or a rise. Without grounds, neither pages."""
    subject: str = ""
    """Which traffic a misfit is about. Misfits with different subjects are different causes."""
    replicas: tuple[str, ...]
    change_at: float
    identity_changes: tuple[IdentityChange, ...] = ()
    """Against the detector's own reference. Falls with the same new versions are one cause."""
    note: str = ""
    """A sentence for the finding's summary, on what only this detector can know."""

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
    traffic_share: float | None = None
    example_requests: tuple[str, ...] = ()
    marks: Marks | None = None
    adapter: str | None = None
    min_prompt_tokens: int | None = None

    @property
    def family(self) -> Family:
        return _MEANINGS[self.claim][0]

    @property
    def has_grounds(self) -> bool:
        return bool(self.grounds) and self.claim != "incomparable"

    def verdict(self, changes: Sequence[IdentityChange]) -> Verdict:
        """`changes` are those that any detector has seen with this cause."""
        changed = {change.field for change in changes}
        new_weights = changed & {"target", "draft"}
        surely_lost = -self.length_change_ratio.high if self.length_change_ratio else 0.0
        is_refit = len(new_weights) == 2 and surely_lost < REFIT_MAY_LOSE
        match self.claim:
            case "incomparable" if changed:
                return "baseline_outdated"
            case "rose" if self.grounds or new_weights:
                return "baseline_outdated"
            case "fell" if "method" in changed or is_refit:
                return "baseline_outdated"
            case "fell" if self.grounds:
                return "version_skew" if new_weights else "acceptance_drop"
        return _MEANINGS[self.claim][1]


class SignalSource(Protocol):
    """Pure, bounded in size, and in the records' own time."""

    def update(self, record: Record) -> bool:
        """Take one record. True if a signal began, ended, or changed its claim or replicas."""

    def forget(self, replica: str) -> bool:
        """Drop what only this replica showed, since it is gone. True if a signal changed."""

    def signals(self) -> Sequence[Signal]:
        """All that is wrong now, with fresh evidence. It changes no state."""

    def snapshot(self) -> bytes:
        """All state. Restoring it and going on equals going on."""

    def restore(self, snapshot: bytes) -> None:
        """Raise `msgspec.DecodeError` for bytes that are no snapshot."""

    def restore_v1(self, snapshot: bytes) -> None:
        """The same, for its part of a snapshot in format 1."""
