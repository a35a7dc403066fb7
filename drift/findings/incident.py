"""One cause over its whole life: its finding, which keeps the worst that was ever seen."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from specwatch.drift.findings.summary import GROUNDS, summary_of, why_it_ended
from specwatch.drift.signal import Family, Signal, SignalOrigin
from specwatch.finding import Ending, Finding
from specwatch.settings.drift import DriftSettings
from specwatch.verdicts import VERDICTS, gravest

SourcedSignal = tuple[SignalOrigin, Signal]
_EXPLAIN = "specwatch audit explain {}"
MAX_CLEARED = 1024
"""Replicas that a finding names though they no longer show it. Pods come and go."""
EVIDENCE = tuple(
    field
    for field in Signal.__struct_fields__[Signal.__struct_fields__.index("requests") :]
    if field in Finding.__struct_fields__
)
"""The fields that a finding takes from one signal, all together so that they agree."""


class Cause(NamedTuple):
    family: Family
    version: str = ""
    """The new target, draft or method that it came with."""
    subject: str = ""


class Weight(NamedTuple):
    """Of two signals, a finding shows the heavier. The first field that differs decides."""

    decisive: bool = False
    """Traffic cannot have caused it."""
    served: bool = False
    """It is about what users were served, which probes are not."""
    gross: bool = False
    like_for_like: bool = False
    strength: float = -1.0
    """Size times the root of the count, as in a z-score. It grows as evidence does, and it falls
    when healthy requests water a run down. Size alone would keep the first, overstated estimate."""


def weight_of(origin: SignalOrigin, signal: Signal) -> Weight:
    gross = signal.claim in ("dead", "degenerate", "off")
    if signal.claim == "mix_moved" and signal.mix is not None:
        size = signal.mix
    elif signal.length_change_ratio is not None and not gross:
        size = signal.length_change_ratio.value * sqrt(signal.traffic_share or 1)
    else:
        size = 1.0 if gross else 1e-3
    return Weight(
        decisive=gross or signal.has_grounds,
        served=origin != "probes",
        gross=gross,
        like_for_like=signal.like_for_like is not None and signal.claim != "misfit",
        strength=abs(size) * sqrt(signal.requests),
    )


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    cause: Cause
    finding: Finding
    weight: Weight = Weight()
    """Of the evidence in the finding."""
    notes: dict[str, str] = {}
    """By origin and claim."""
    shown: str = ""
    """The key of the note that came with the evidence."""
    heard_number: int = 0
    """The fleet's count of records when a signal last spoke for it."""
    misfit: Cause | None = None
    """The ticket that this page once was."""
    inherited: bool = False
    """An earlier release opened it, and no detector of this one has spoken for it yet."""

    @property
    def showing(self) -> tuple[str, ...]:
        return self.finding.affected_replicas

    def updated(
        self, heard: Sequence[SourcedSignal], settings: DriftSettings, *, judge: bool = True
    ) -> "Incident":
        """Unless it is to `judge`, the verdict stays and only the evidence moves on."""
        old, signals = self.finding, [signal for _, signal in heard]
        seen = [*(c for signal in signals for c in signal.identity_changes), *old.identity_changes]
        changes = tuple({change.field: change for change in reversed(seen)}.values())[::-1]
        verdicts = [signal.verdict(changes) for signal in signals if judge]
        verdict = gravest([old.verdict, *verdicts])
        grounds = {*old.grounds, *(signal.grounds for signal in signals if signal.has_grounds)}
        showing = {replica for signal in signals for replica in signal.replicas}
        earlier = [replica for replica in old.replicas if replica not in showing][:MAX_CLEARED]
        finding = replace(
            old,
            replicas=tuple(sorted([*showing, *earlier])),
            cleared_replicas=tuple(earlier),
            verdict=verdict,
            severity=settings.severities.get(verdict, VERDICTS[verdict].severity),
            change_at=min(old.change_at, *(signal.change_at for signal in signals)),
            identity_changes=changes,
            grounds=tuple(each for each in GROUNDS if each in grounds),
        )
        moved = replace(self, finding=finding, inherited=False)
        return moved._with_heaviest(heard)._worded(heard)

    def reopened(self) -> "Incident":
        """Its summary is stale until it is `updated`."""
        finding = replace(self.finding, state="open", resolved_at=None, ending=None)
        return replace(self, finding=finding)

    def _with_heaviest(self, heard: Sequence[SourcedSignal]) -> "Incident":
        origin, best = max(heard, key=lambda each: weight_of(*each))
        if (weight := weight_of(origin, best)) < self.weight:
            return self
        finding = replace(self.finding, **{field: getattr(best, field) for field in EVIDENCE})
        key = f"{origin} {best.claim}"
        notes = self.notes if self.weight.decisive else {}  # doubts end with decisive evidence
        return replace(
            self, finding=finding, weight=weight, shown=key, notes=notes | {key: best.note}
        )

    def _worded(self, heard: Sequence[SourcedSignal]) -> "Incident":
        notes = dict(self.notes)
        for origin, signal in heard:
            key = f"{origin} {signal.claim}"
            is_doubt = signal.claim != "incomparable" and not weight_of(origin, signal).decisive
            if signal.note and key != self.shown and not (is_doubt and self.weight.decisive):
                notes[key] = signal.note
        finding = replace(
            self.finding,
            summary=summary_of(self.finding, notes.values()),
            next_command=_EXPLAIN.format(self.finding.id),
        )
        return replace(self, finding=finding, notes=notes)


def resolved(finding: Finding, now: float, ending: Ending | None, by: str | None = None) -> Finding:
    return replace(
        finding,
        state="resolved",
        resolved_at=max(now, finding.opened_at),
        cleared_replicas=(),
        ending=ending,
        accepted_by=by,
        summary=f"{finding.summary} {why_it_ended(finding.verdict, ending, by)}",
        next_command=_EXPLAIN.format(finding.id),
    )
