"""Merge signals by cause, and keep one finding open for each."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from specwatch.drift.signal import WAYS, Signal, Way
from specwatch.drift.verdicts import GRAVITY, next_command, summary_of, verdict_of
from specwatch.finding import DEFAULT_SEVERITIES, Finding
from specwatch.settings.drift import DriftSettings

Cause = tuple[Way, str]
"""Which way acceptance went, and the new target, draft or method that it went with."""


class OpenFindings(msgspec.Struct):
    deployment: str
    opened: int = 0
    cases: dict[Cause, Finding] = {}

    def reconcile(
        self, by_witness: Sequence[Sequence[Signal]], now: float, settings: DriftSettings
    ) -> list[Finding]:
        """Returns the findings that opened, resolved, or changed their verdict or replicas."""
        causes = _by_cause(by_witness)
        ended = {cause: old for cause, old in self.cases.items() if cause not in causes}
        cases, news = {}, []
        for cause, signals in causes.items():
            old = self.cases.get(cause) or _take_over(ended, cause, signals)
            new = _restate(old or self._open(now), signals, settings)
            if old is None or (old.verdict, old.replicas) != (new.verdict, new.replicas):
                news.append(new)
            cases[cause] = new
        self.cases = cases
        return news + [
            replace(old, state="resolved", resolved_at=max(now, old.opened_at))
            for old in ended.values()
        ]

    def refreshed(
        self, by_witness: Sequence[Sequence[Signal]], settings: DriftSettings
    ) -> list[Finding]:
        """The open findings with the latest evidence. Only `reconcile` moves a verdict on."""
        causes = _by_cause(by_witness)
        return [
            _restate(old, causes[cause], settings, keep_verdict=True) if cause in causes else old
            for cause, old in self.cases.items()
        ]

    def _open(self, now: float) -> Finding:
        """The id follows from the records alone, so feeding them again opens nothing twice."""
        self.opened += 1
        seed = msgspec.msgpack.encode((self.deployment, self.opened, float(now)))
        return Finding(
            id=hashlib.blake2b(seed, digest_size=6).hexdigest(),
            deployment=self.deployment,
            replicas=(),
            verdict=GRAVITY[0],
            severity="info",
            state="open",
            opened_at=now,
            change_at=now,
        )


def _by_cause(by_witness: Sequence[Sequence[Signal]]) -> dict[Cause, list[Signal]]:
    """Witnesses know different things, so two that name the same replicas mean the same cause."""
    causes: dict[Cause, list[Signal]] = {}
    for signals in by_witness:
        earlier = {cause: list(told) for cause, told in causes.items()}
        for signal in signals:
            own = _cause_of(signal)
            related = (
                cause
                for cause, told in earlier.items()
                if (cause[0] == own[0] or (own == ("unknown", "") and cause[0] in ("down", "up")))
                and (cause[1] == own[1] or not (cause[1] and own[1]))
                and _replicas(told).intersection(signal.replicas)
            )
            causes.setdefault(next(related, own), []).append(signal)
    return causes


def _cause_of(signal: Signal) -> Cause:
    changes = (c for c in signal.identity_changes if c.field not in ("k", "engine_version"))
    return WAYS[signal.claim], ", ".join(sorted(f"{c.field} {c.after}" for c in changes))


def _take_over(
    ended: dict[Cause, Finding], cause: Cause, signals: Sequence[Signal]
) -> Finding | None:
    """A cause that has only become better known keeps its finding."""
    for (way, version), old in ended.items():
        same_way = way == cause[0] or (way, version) == ("unknown", "")
        if same_way and _replicas(signals).intersection(old.replicas):
            return ended.pop((way, version))
    return None


def _replicas(signals: Sequence[Signal]) -> set[str]:
    return {replica for signal in signals for replica in signal.replicas}


def _restate(
    old: Finding,
    signals: Sequence[Signal],
    settings: DriftSettings,
    *,
    keep_verdict: bool = False,
) -> Finding:
    seen = [*(c for t in signals for c in t.identity_changes), *old.identity_changes]
    changes = tuple({change.field: change for change in reversed(seen)}.values())[::-1]
    verdicts = [] if keep_verdict else [verdict_of(told, changes) for told in signals]
    verdict = max([old.verdict, *verdicts], key=GRAVITY.index)
    best = max(signals, key=lambda t: (t.like_for_like is not None, bool(t.grounds), t.requests))
    finding = replace(
        old,
        replicas=tuple(sorted(_replicas(signals))),
        verdict=verdict,
        severity=settings.severities.get(verdict, DEFAULT_SEVERITIES[verdict]),
        change_at=min(old.change_at, *map(attrgetter("change_at"), signals)),
        identity_changes=changes,
        requests=best.requests,
        expected_alpha=best.expected_alpha,
        observed_alpha=best.observed_alpha,
        like_for_like=best.like_for_like,
        mix=best.mix,
        length_change_ratio=best.length_change_ratio,
        tokens_lost_per_s=best.tokens_lost_per_s,
        segments=best.segments,
        positions=best.positions,
        timeline=best.timeline,
    )
    summary = summary_of(finding, [signal.note for signal in signals])
    return replace(finding, summary=summary, next_command=next_command(finding))
