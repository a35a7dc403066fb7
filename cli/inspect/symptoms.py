"""What `inspect` can find, and its words for each.

A problem is what traffic does not explain. A doubt is what other traffic would cause as well.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

Symptom = Literal[
    "dead", "died", "was_dead", "low", "under_peers", "fell",
    "stopped", "undrafted", "cliff", "jump", "all_accepted",
]  # fmt: skip


class Stretch(msgspec.Struct):
    """A time in which a replica showed a symptom."""

    symptom: Symptom
    replica: str
    since_s: float | None = None
    """None for all of the input."""
    until_s: float | None = None
    figures: Sequence[float] = ()
    """Those that its sentence quotes."""
    is_repeated: bool = False


class Remark(NamedTuple):
    topic: Literal["level", "few", "weak", "drafting", "cliff", "outputs", "load"]
    """A replica is named in only the first remark on a topic."""
    is_problem: bool
    sentence: str
    causes: str = ""

    @property
    def text(self) -> str:
        return f"{self.sentence} {self.causes}".rstrip()


DEAD_CAUSES = (
    "Usual causes are a draft made for another target, a target quantised since, and tapped layers "
    "that the engine had to guess."
)
_LOOPS = "Repetitive prompts do that, and so does a broken target that loops: read a few outputs."
REMARKS: dict[Symptom, Remark] = {
    "dead": Remark(
        "level", True, "The draft{of} is dead: next to nothing is accepted.", DEAD_CAUSES
    ),
    "died": Remark("level", True, "The draft{of} has died: next to nothing is accepted{when}."),
    "was_dead": Remark("level", True, "The draft{of} was dead{when}, and then worked again."),
    "low": Remark(
        "level",
        False,
        "The draft{of} won next to nothing{when}. It is dead, or the traffic is in a language that "
        "it never saw.",
    ),
    "under_peers": Remark(
        "level",
        False,
        "Acceptance{of} is under that of the other replicas: alpha {0:.2f} against {1:.2f}. It has "
        "other weights, or other traffic.",
    ),
    "fell": Remark(
        "level",
        False,
        "Acceptance{of} fell at {since}: alpha {0:.2f} against {1:.2f}. Other traffic does that as "
        "readily as a stale draft, and a log cannot say which.",
    ),
    "stopped": Remark(
        "drafting",
        True,
        "Drafting stopped{on}{when}: the engine generated without drafts, at a load at which it "
        "had drafted. The figures above leave that time out.",
    ),
    "undrafted": Remark(
        "drafting",
        False,
        "Nothing was drafted{on}{when}. Drafting stopped, or the engine is set to draft less under "
        "load.",
    ),
    "cliff": Remark(
        "cliff",
        True,
        "There is a cliff after the first position{on}{when}: {0:.0%} are accepted there, and "
        "{1:.0%} at the next. The draft was trained for one position, or the engine mishandles the "
        "later ones, as some do with structured output. Until that is mended, try k=1.",
    ),
    "jump": Remark(
        "outputs",
        True,
        "Acceptance{of} jumped to {0:.0%}{when}, against {1:.0%} at other times.",
        _LOOPS,
    ),
    "all_accepted": Remark("outputs", True, "Nearly everything is accepted{on}.", _LOOPS),
}
