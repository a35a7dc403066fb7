"""Merge signals by cause, keep one finding open for each, and say why it ended."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from specwatch.drift.findings.incident import Cause, Incident, SourcedSignal, resolved, weight_of
from specwatch.drift.presence import FleetPresence
from specwatch.drift.signal import Signal, SignalOrigin
from specwatch.finding import Ending, Finding
from specwatch.settings.drift import DriftSettings
from specwatch.verdicts import VERDICTS

SOON_S = 3600.0
"""What begins within this time of an incident may be the same incident."""
INHERITED_RECORDS = 2000
"""From its replicas, before a finding of an earlier release ends for want of a signal."""
FEW_REPLICAS = 3
_MOST_GONE = 16
_OF_OUTPUTS = {"changed", "degenerate"}

Signals = Mapping[SignalOrigin, Sequence[Signal]]


class OpenFindings(msgspec.Struct):
    deployment: str
    opened: int = 0
    incidents: list[Incident] = []
    gone: list[Incident] = []
    """The latest that ended because replicas fell silent. They may come back."""

    def reconcile(
        self,
        signals: Signals,
        now: float,
        settings: DriftSettings,
        presence: FleetPresence,
        *,
        after_departure: bool = False,
        left: Container[str] = (),
    ) -> list[Finding]:
        """Returns the findings that opened, resolved, or changed their verdict or replicas.

        `left` holds the subjects of misfits whose traffic has stopped.
        """
        before = {incident.finding.id: incident.finding for incident in self.incidents}
        causes = self._by_cause(signals)
        unclaimed = {incident.cause: incident for incident in self.incidents}
        known = {cause: unclaimed.pop(cause) for cause in causes if cause in unclaimed}
        for cause in [cause for cause in causes if cause not in known and cause.family != "misfit"]:
            old = _take_over(unclaimed, cause, causes[cause]) or self._reopen(cause, causes[cause])
            old = old or _escalate(unclaimed, known, cause, causes)
            known[cause] = old or self._open(cause, now)
        for cause in [cause for cause in causes if cause not in known]:
            known[cause] = self._reopen(cause, causes[cause]) or self._open(cause, now)
        frozen = self._frozen()
        self.incidents = [
            replace(
                old if old in frozen else old.updated(causes[cause], settings),
                cause=cause,
                heard_number=presence.records,
            )
            for cause, old in known.items()
        ]
        ended = self._end(unclaimed.values(), now, presence, after_departure, left)
        still_open = [incident.finding for incident in self.incidents]
        return [new for new in still_open if _is_news(before.get(new.id), new)] + ended

    def accept(self, now: float, by: str | None, unless: Signals | None = None) -> list[Finding]:
        """Someone has replaced the baseline. That ends each finding, `unless` a signal stands."""
        standing = self._by_cause(unless or {})
        ended = [each for each in self.incidents if each.cause not in standing]
        self.incidents, self.gone = [each for each in self.incidents if each.cause in standing], []
        return [resolved(incident.finding, now, "accepted", by) for incident in ended]

    def refreshed(self, signals: Signals, settings: DriftSettings) -> list[Finding]:
        """The open findings with the latest evidence. Only `reconcile` moves a verdict on."""
        causes, frozen = self._by_cause(signals), self._frozen()
        return [
            old.updated(causes[old.cause], settings, judge=False).finding
            if old.cause in causes and old not in frozen
            else old.finding
            for old in self.incidents
        ]

    def probes_wanted(self) -> list[Finding]:
        """Each with only the replicas to probe."""
        most = {"few": FEW_REPLICAS, "all": None}
        return [
            replace(incident.finding, replicas=incident.showing[: most[whom]])
            for incident in self.incidents
            if (whom := VERDICTS[incident.finding.verdict].probes) in most
        ]

    def _by_cause(self, signals: Signals) -> dict[Cause, list[SourcedSignal]]:
        """Detectors know different things, so two that name the same replicas mean one cause."""
        causes: dict[Cause, list[SourcedSignal]] = {}
        are_open = {incident.cause for incident in self.incidents}
        for origin, told in signals.items():
            earlier = {cause: _replicas(heard) for cause, heard in causes.items()}
            for signal in told:
                own = _cause_of(signal)
                related = (
                    cause
                    for cause, replicas in earlier.items()
                    if _may_be_one(cause, own)
                    and replicas.intersection(signal.replicas)
                    and not {cause, own} <= are_open  # or one of the two would seem to recover
                )
                causes.setdefault(next(related, own), []).append((origin, signal))
        _join_to_outputs(causes, are_open)
        for incident in self.incidents:  # a ticket that became a page does not open beside it
            falls = (heard for cause, heard in causes.items() if cause.family == "down")
            if incident.misfit and any(_overlap(heard, incident.showing) for heard in falls):
                causes.pop(incident.misfit, None)
        return causes

    def _frozen(self) -> list[Incident]:
        """A shift of traffic takes no evidence from the time of a fault, which is not its own."""
        is_calm = not any(each.cause.family in ("down", "up") for each in self.incidents)
        return [] if is_calm else [each for each in self.incidents if each.cause.family == "mix"]

    def _open(self, cause: Cause, now: float) -> Incident:
        """The id follows from the records alone, so feeding them again opens nothing twice."""
        self.opened += 1
        seed = msgspec.msgpack.encode((self.deployment, self.opened, float(now)))
        mildest = next(iter(VERDICTS.values()))
        finding = Finding(
            id=hashlib.blake2b(seed, digest_size=6).hexdigest(),
            deployment=self.deployment,
            replicas=(),
            verdict=mildest.name,
            severity=mildest.severity,
            state="open",
            opened_at=now,
            change_at=now,
        )
        return Incident(cause=cause, finding=finding)

    def _reopen(self, cause: Cause, heard: Sequence[SourcedSignal]) -> Incident | None:
        for old in reversed(self.gone):
            # Only a fault with no version to its name is tied to the replicas that showed it.
            travels = cause.version or cause.family in ("misfit", "mix")
            is_same = old.cause == cause and (travels or _overlap(heard, old.finding.replicas))
            if is_same and _began_at(heard) - (old.finding.resolved_at or 0) < SOON_S:
                self.gone.remove(old)
                return old.reopened()
        return None

    def _end(
        self,
        silent: Iterable[Incident],
        now: float,
        presence: FleetPresence,
        after_departure: bool,
        left: Container[str],
    ) -> list[Finding]:
        paging = {name for each in self.incidents if _is_fault(each) for name in each.showing}
        ended = []
        for incident in silent:
            ending: Ending | None = presence.ending_of(incident.finding, incident.heard_number)
            if incident.cause.family == "misfit" and incident.cause.subject in left:
                ending = "gone"
            elif ending == "recovered":
                # Under a fault nobody can say whether some traffic would fit a sound pair.
                is_hidden = incident.cause.family == "misfit" and paging.intersection(
                    incident.showing
                )
                if is_hidden or (incident.inherited and not _has_had_time(incident, presence)):
                    self.incidents.append(incident)
                    continue
                ending = None if incident.inherited else "gone" if after_departure else ending
            ended.append(resolved(incident.finding, now, ending))
            if ending == "gone" or after_departure:
                self.gone = [*self.gone, replace(incident, finding=ended[-1])][-_MOST_GONE:]
        return ended


def _cause_of(signal: Signal) -> Cause:
    family = signal.family
    if family in ("misfit", "mix"):
        return Cause(family, subject=signal.subject)
    changes = (c for c in signal.identity_changes if c.field not in ("k", "engine_version"))
    return Cause(family, ", ".join(sorted(f"{c.field} {c.after}" for c in changes)))


def _join_to_outputs(causes: dict[Cause, list[SourcedSignal]], are_open: set[Cause]) -> None:
    """A version with bad outputs may also lose acceptance, or be new to the baseline."""
    for cause in [c for c in causes if c.family == "up" and _claims(causes[c]) & _OF_OUTPUTS]:
        new, fall = cause._replace(family="unknown"), cause._replace(family="down")
        for joining, host in ((new, cause), (cause, fall)):
            shared = _overlap(causes.get(joining, ()), _replicas(causes.get(host, ())))
            if shared and not {joining, host} <= are_open:  # or one would seem to recover
                causes[host] += causes.pop(joining)


def _may_be_one(known: Cause, new: Cause) -> bool:
    same_family = known.family == new.family or (
        new == Cause("unknown") and known.family in ("down", "up")
    )
    same_version = known.version == new.version or not (known.version and new.version)
    return same_family and same_version and known.subject == new.subject


def _take_over(
    unclaimed: dict[Cause, Incident], cause: Cause, heard: Sequence[SourcedSignal]
) -> Incident | None:
    """A cause that has only become better known keeps its finding."""
    for earlier, old in unclaimed.items():
        families = (earlier.family, cause.family)
        was_unknown = earlier == Cause("unknown") and cause.family in ("down", "up")
        same_family = (
            earlier.family == cause.family or was_unknown or families == ("undrafted", "off")
        )
        # A page for a fall ends with the fall, unless outputs loop as well.
        joining = {"degenerate"} if earlier.family == "down" else _OF_OUTPUTS
        if earlier.family in ("up", "down", "unknown") and earlier.version == cause.version:
            same_family = same_family or bool(_claims(heard) & joining)
        if same_family and _overlap(heard, old.showing):
            return unclaimed.pop(earlier)
    return None


def _escalate(
    unclaimed: dict[Cause, Incident],
    known: dict[Cause, Incident],
    cause: Cause,
    causes: dict[Cause, list[SourcedSignal]],
) -> Incident | None:
    """Take the recent misfit that has turned out to be this fall, if there is one.

    The request detector withdraws a misfit when it finds grounds. It does not hear of probes, so
    a misfit that it still signals is taken too, if probes fell and no version came in between.
    """
    heard = causes[cause]
    if cause.family != "down" or not any(weight_of(*each).decisive for each in heard):
        return None
    changes = {change for _, signal in heard for change in signal.identity_changes}
    candidates = list(unclaimed.values())
    if any(origin == "probes" for origin, _ in heard):
        candidates += [old for old in known.values() if changes <= {*old.finding.identity_changes}]
    misfits = [
        old
        for old in candidates
        if old.cause.family == "misfit"
        and _overlap(heard, old.showing)
        and _began_at(heard) - old.finding.opened_at < SOON_S
    ]
    if not misfits:
        return None
    latest = max(misfits, key=lambda old: old.finding.opened_at)
    for holder in (unclaimed, known, causes):
        holder.pop(latest.cause, None)
    return replace(latest, misfit=latest.cause)


def _is_fault(incident: Incident) -> bool:
    return incident.cause.family in ("down", "up") and incident.weight.decisive


def _has_had_time(incident: Incident, presence: FleetPresence) -> bool:
    present = presence.present()
    records = sum(present[name].records for name in incident.showing if name in present)
    return records >= INHERITED_RECORDS


def _is_news(old: Finding | None, new: Finding) -> bool:
    return old is None or (old.verdict, old.affected_replicas) != (
        new.verdict,
        new.affected_replicas,
    )


def _claims(heard: Sequence[SourcedSignal]) -> set[str]:
    return {signal.claim for _, signal in heard}


def _replicas(heard: Sequence[SourcedSignal]) -> set[str]:
    return {replica for _, signal in heard for replica in signal.replicas}


def _overlap(heard: Sequence[SourcedSignal], replicas: Iterable[str]) -> bool:
    return not _replicas(heard).isdisjoint(replicas)


def _began_at(heard: Sequence[SourcedSignal]) -> float:
    return min(signal.change_at for _, signal in heard)
