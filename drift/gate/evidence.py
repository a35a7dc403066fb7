"""What the gate holds: pairs of probes, and each side's recent requests."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from specwatch.drift.gate.figures import Figure, Observed
from specwatch.drift.stats.like_for_like import Difference, Matched
from specwatch.record import Record

MIN_LIVE_REQUESTS = 100
"""On each side. Fewer are heard only if they are sure of harm."""


class Pair(NamedTuple):
    """One request, sent to both sides. A probe that failed has only its `outcome`."""

    prompt: str
    """Variations of a prompt share its name, since they are not independent."""
    stable: Record
    canary: Record


class GateEvidence:
    def __init__(
        self,
        pairs: Sequence[Pair] = (),
        stable: Sequence[Record] = (),
        canary: Sequence[Record] = (),
        sent_in_turns: bool = True,
    ) -> None:
        """Requests are in order of time.

        Probes that were not `sent_in_turns` come from routine rounds. Those ran at different
        times and on a warm cache, and kept no probe that failed.
        """
        self.sent_in_turns = sent_in_turns
        self.pairs, self.stable, self.canary = pairs, stable, canary

    @cached_property
    def answered(self) -> list[Pair]:
        """A chat and its transcript are different probes."""
        return [
            pair
            for pair in self.pairs
            if (a := pair.stable.probe) and (b := pair.canary.probe) and a.prompt == b.prompt
        ]

    @cached_property
    def matched(self) -> Matched | None:
        stable, canary = (
            [record for record in side if record.outcome in ("ok", None)]
            for side in (self.stable, self.canary)
        )
        return Matched(stable, canary) if stable and canary else None

    def add_live(
        self, found: Observed, difference: Difference | None, figure: Figure | None
    ) -> bool:
        """Add the figure if it says something of the canary, and else a note. True if added."""
        if not (self.matched and difference and figure):
            if self.matched:
                found.notes.append("Live traffic has too few like requests.")
            return False
        few = min(difference.matched_before, difference.matched_after) < MIN_LIVE_REQUESTS
        if few and not (figure.is_sure and figure.objects):
            found.notes.append(f"Live traffic has fewer than {MIN_LIVE_REQUESTS} like requests.")
            return False
        if difference.traffic_differs and figure.objects and figure.harm.low < 0:
            found.notes.append("The two sides' live traffic differs too much to be compared.")
            return False
        if not self.matched.controlled:
            text = f"{figure.text} They have no labels or features, so their mix may differ."
            figure = replace(figure, text=text, may_fail=False, may_pass=False)
        found.figures.append(figure)
        return True


def on_requests(difference: Difference) -> str:
    return f"on {difference.matched_after:,} live requests against {difference.matched_before:,}"


def pair_rounds(stable: Sequence[Record], canary: Sequence[Record]) -> list[Pair]:
    """Hold each of the canary's probes against the stable's last one of the same prompt."""
    last = {record.probe.prompt: record for record in stable if record.probe}
    return [
        Pair(record.probe.prompt, last[record.probe.prompt], record)
        for record in canary
        if record.probe and record.probe.prompt in last
    ]
