"""Whether each replica of a deployment that speculates still drafts at all.

Engines leave out drafts for sound reasons: at a large batch, beyond the draft's context, or where
a lookup finds no match. So missing drafts page only on evidence that traffic cannot fake:

- The engine has no speculative configuration.
- A draft model proposes nothing at a batch and a context at which it has drafted at every step.

Where the source cannot rule traffic out, missing drafts are a ticket. None of this is chance, so
it takes nothing from the budget of false pages.

Replicas on their fallback are excused, but records do not say so, and a replay of them pages.
llama.cpp counts no draft just as it counts no match, so with it counters open only the ticket.
"""

from collections.abc import Collection, Container
from typing import Literal

import msgspec

from specwatch.drift.presence import MAX_REPLICAS
from specwatch.drift.signal import Claim, Signal
from specwatch.methods import NO_METHOD, drafts_by_lookup
from specwatch.record import UNNAMED_REPLICA, Record

Lapse = Literal["unconfigured", "stopped", "doubtful"]

LEAST_OUTPUT_TOKENS = 8
"""A shorter output may end before any draft is due, as that of a prefill node does."""
SPECULATES_AFTER = 50
"""Requests with drafts. A replica that generates without drafts before that never had any."""
_REQUESTS_TO_TELL: dict[Lapse, int] = {"unconfigured": 10, "stopped": 30, "doubtful": 30}
_REQUESTS_A_WINDOW = 5
"""However many it holds, a window of counters is one look at the engine."""
_RESTART_S = 30.0
"""After a silence this long, the engine may be another one, with other limits."""
_RISE = 0.25
"""An engine picks k a step ahead, so one request may draft at a batch where others would not."""
_MAX_DRAFTS = 64
_SAYS: dict[Lapse, tuple[Claim, str]] = {
    "unconfigured": ("off", "The engine runs without a speculative configuration."),
    "stopped": (
        "off",
        "The engine is set up to speculate, but proposes nothing at a batch and a context at which"
        " it used to. Traffic is not the cause.",
    ),
    "doubtful": (
        "undrafted",
        "The engine generates without drafts. This source cannot rule out that the load or the"
        " prompts are why.",
    ),
}


class _Replica(msgspec.Struct, gc=False):
    heard_at: float = 0.0
    drafted_at: float | None = None
    batch: float | None = None
    """At which it lately drafted at every step."""
    never_drafted: bool = False
    """It was without drafts before the deployment had any, or joined others that were."""
    excused_until: float = 0.0
    """Records from its time on a fallback may come after it has returned."""
    since: float = 0.0
    lapses: dict[Lapse, int] = {}
    """Requests without drafts since the last one that had some."""
    requests: int = 0
    shown: Lapse | None = None

    def clear(self) -> bool:
        """True if that ends a signal."""
        shown, self.shown, self.lapses, self.requests = self.shown, None, {}, 0
        return shown is not None


class Drafting(msgspec.Struct, gc=False):
    drafted: int = 0
    """Requests with drafts, up to `SPECULATES_AFTER`."""
    names_draft: bool = False
    """Records with drafts name a method or a draft, so one that names neither says something."""
    batch: float | None = None
    """That of the replica which last drafted at every step."""
    contexts: dict[str, int] = {}
    """By draft, the longest that it drafted for at every step."""
    replicas: dict[str, _Replica] = {}
    on_fallback: set[str] = set()

    def update(self, record: Record) -> bool:
        """True if a signal began, ended, or changed its replicas."""
        name = record.replica or UNNAMED_REPLICA
        if (replica := self.replicas.get(name)) is None:
            if len(self.replicas) >= MAX_REPLICAS:
                return False
            replica = self.replicas[name] = _Replica()
        has_drafts = _has_drafts(record)
        if record.probe is not None:  # it shows an idle engine's configuration, and not its limits
            is_back = has_drafts and replica.shown == "unconfigured" and record.ts >= replica.since
            return is_back and replica.clear()
        if record.ts > replica.heard_at:
            if record.ts - replica.heard_at > _RESTART_S and record.source != "scrape":
                replica.batch = None
            replica.heard_at = record.ts
        if has_drafts:
            return self._note_drafts(replica, record)
        if (
            name in self.on_fallback
            or record.ts < replica.excused_until
            or not _has_decoded(record)
        ):
            return False
        return self._note_lapse(replica, record)

    def forget(self, replica: str) -> None:
        self.replicas.pop(replica, None)

    def excuse(self, on_fallback: Collection[str], now: float) -> None:
        for name in self.on_fallback.difference(on_fallback) & self.replicas.keys():
            self.replicas[name].excused_until = now + _RESTART_S
        self.on_fallback = set(on_fallback)
        for name in self.on_fallback & self.replicas.keys():
            self.replicas[name].clear()

    def showing(self, lapses: Container[Lapse]) -> list[str]:
        return sorted(name for name, replica in self.replicas.items() if replica.shown in lapses)

    def signals(self) -> list[Signal]:
        """Of the two that page, both notes are kept, since replicas may differ."""
        signals = []
        for claim in dict.fromkeys(claim for claim, _ in _SAYS.values()):
            lapses = [lapse for lapse, says in _SAYS.items() if says[0] == claim]
            if names := self.showing(lapses):
                replicas = [self.replicas[name] for name in names]
                seen = {replica.shown for replica in replicas}
                signal = Signal(
                    claim=claim,
                    replicas=tuple(names),
                    change_at=min(replica.since for replica in replicas),
                    note=" ".join(_SAYS[lapse][1] for lapse in lapses if lapse in seen),
                    requests=sum(replica.requests for replica in replicas),
                )
                signals.append(signal)
        return signals

    def _note_drafts(self, replica: _Replica, record: Record) -> bool:
        if replica.lapses and record.ts < replica.since:  # it comes late, from a spool
            return False
        replica.drafted_at, replica.never_drafted = record.ts, False
        if self.drafted < SPECULATES_AFTER:
            self.drafted += record.requests or 1
        draft = record.draft or record.method or ""
        self.names_draft = draft != ""
        if _drafted_at_every_step(record):
            if batch := record.batch or record.running:
                known = replica.batch or 1
                self.batch = replica.batch = min(batch, known + _RISE * (batch - known))
            if (context := _context_of(record)) and context > self.contexts.get(draft, 0):
                self.contexts[draft] = context
                if len(self.contexts) > _MAX_DRAFTS:
                    del self.contexts[next(iter(self.contexts))]
        return bool(replica.lapses) and replica.clear()

    def _note_lapse(self, replica: _Replica, record: Record) -> bool:
        is_late = replica.drafted_at is not None and record.ts < replica.drafted_at
        lapse = None if is_late else self._lapse_of(replica, record)
        if lapse is None or replica.never_drafted:
            return False
        if replica.drafted_at is None and not replica.lapses and not self._expects_drafts():
            replica.never_drafted = True
            return False
        if not replica.lapses:
            replica.since = record.ts
        is_window = record.source == "scrape"
        replica.requests += (record.requests or 0) if is_window else 1
        count = replica.lapses.get(lapse, 0) + (_REQUESTS_A_WINDOW if is_window else 1)
        replica.lapses[lapse] = count
        before = replica.shown
        if count >= _REQUESTS_TO_TELL[lapse] and (before is None or lapse != "doubtful"):
            replica.shown = lapse
        return replica.shown != before

    def _expects_drafts(self) -> bool:
        """Not of a newcomer while speculation is on trial, on no more than half of the replicas."""
        if self.drafted < SPECULATES_AFTER:
            return False
        without = sum(replica.never_drafted for replica in self.replicas.values())
        drafting = sum(replica.drafted_at is not None for replica in self.replicas.values())
        return not without or drafting > without

    def _lapse_of(self, replica: _Replica, record: Record) -> Lapse | None:
        """None where traffic explains the missing drafts, or the source could not see them."""
        if self._is_unconfigured(record):
            return "unconfigured"
        is_counted = record.accepted is not None or record.totals is not None
        is_special = record.structured or record.adapter or record.choices
        if not is_counted or is_special or drafts_by_lookup(record.method):
            return None
        batch, context = record.batch or record.running, _context_of(record)
        longest = self.contexts.get(record.draft or record.method or "")
        if (context or 0) > (longest or context or 0):
            return None
        if batch and batch > round(replica.batch or self.batch or 1):
            return None
        is_known = record.method and context and longest and not record.batch_estimated
        is_light = record.batch and record.batch <= round(replica.batch or 1)
        return "stopped" if is_known and is_light else "doubtful"

    def _is_unconfigured(self, record: Record) -> bool:
        if record.method == NO_METHOD:
            return True
        if record.source in ("tap", "tap+relay"):  # it gives k whenever the engine has one
            return record.k is None and record.accepted is None
        names_nothing = not (record.k or record.method or record.draft)
        return self.names_draft and names_nothing and record.accepted == []


def _has_drafts(record: Record) -> bool:
    if record.accepted:
        return record.drafted is None or any(record.drafted)
    return record.totals is not None and record.totals.drafted > 0


def _has_decoded(record: Record) -> bool:
    outputs = record.requests or record.choices or 1
    return (record.output_tokens or 0) >= LEAST_OUTPUT_TOKENS * outputs


def _drafted_at_every_step(record: Record) -> bool:
    """A verify step makes its accepted tokens and one more. Each output begins without one."""
    if record.accepted:
        if record.drafted and 0 in record.drafted:
            return False
        made = len(record.accepted) + sum(record.accepted)
    else:
        made = (record.totals.steps or 0) + record.totals.accepted if record.totals else 0
    return made + (record.requests or 1) >= (record.output_tokens or made + 2)


def _context_of(record: Record) -> int | None:
    return record.prompt_tokens and record.prompt_tokens + (record.output_tokens or 0)
