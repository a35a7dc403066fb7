"""Follow a rollout, open the ticket that says to adopt its version, and word that advice.

The other detectors speak only when acceptance moves, and a planned upgrade may leave it just as it
was. So this goes by the versions' names alone, and works the same for every source.
"""

import shlex
from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.loop_limits import GROSS_SHARE, bar_over
from specwatch.drift.baseline.model import Baseline
from specwatch.drift.detectors.requests.fleet import MAX_VERSIONS
from specwatch.drift.presence import MAX_REPLICAS
from specwatch.drift.rollout.baseline_history import BaselineHistory, DetectorSet
from specwatch.drift.signal import Signal, SignalOrigin
from specwatch.drift.version import Version, VersionStreak
from specwatch.finding import Finding, IdentityChange
from specwatch.loops import is_looping
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import MIN_BASELINE_REQUESTS, DriftSettings
from specwatch.verdicts import VERDICTS

_REVIEW_REQUESTS = 50
_BACK_REQUESTS = 200
"""On an earlier version and none on the adopted one, before that is called a rollback."""
_LOOPING_MEMORY = 500
_UPGRADED = "Half of the replicas or more serve the new version."
_BACK = "No replica serves the baseline's version. An earlier baseline judges the one they serve."


def least_to_adopt(settings: DriftSettings) -> int:
    """In requests. An adopted baseline is provisional, and learns the other half as it scores."""
    return max(MIN_BASELINE_REQUESTS, settings.baseline_requests // 2)


def usual_looping(baseline: Baseline | None) -> float | None:
    """The share of its outputs that looped. None where that is not known."""
    if baseline is None or not baseline.outputs.is_usable:
        return None
    tallies = baseline.outputs.greedy, baseline.outputs.sampled
    looped, counted = map(
        sum, zip(*(t.shares.get("looping", (0, 0)) for t in tallies), strict=True)
    )
    return looped / counted if counted else None


def loops_too_often(share: float, outputs: int, usual_share: float | None) -> bool:
    """Healthy greedy outputs loop too.

    >>> loops_too_often(0.05, 1000, usual_share=0.03), loops_too_often(0.2, 1000, usual_share=0.03)
    (False, True)
    """
    bar = GROSS_SHARE if usual_share is None else bar_over(usual_share)
    return outputs >= MIN_BASELINE_REQUESTS and share > bar


def name_of(version: Sequence[str | None], fields: int = 2) -> str:
    """Its first fields, as the commands take them.

    >>> name_of(Version("v2", None, "ngram", "0.35.0"), 3)
    'v2,,ngram'
    """
    return ",".join(name or "" for name in version[:fields])


class _VersionUse(msgspec.Struct, gc=False):
    since: float
    counted: bool
    """Only counters show it."""
    replicas: set[str] = set()
    requests: int = 0
    is_ripe: bool = False
    """They are enough to adopt it."""
    outputs: int = 0
    """Of which it is known whether they loop."""
    looping: float = 0.0
    shown: tuple[IdentityChange, ...] = ()
    """Against the present baseline, while its ticket is open."""


class RolloutTracker(msgspec.Struct, gc=False):
    versions: dict[Version, _VersionUse] = {}
    replicas: dict[str, VersionStreak] = {}
    unreviewed: int = 0
    without_present: int = 0
    """Requests since a replica last served a version that the present baseline judges."""

    def observe(self, record: Record, version: Version, history: BaselineHistory) -> bool:
        """Take a request or a window of counters. True if a signal may have ended."""
        if not (record.accepted or (record.totals and record.totals.drafted)):
            return False
        name, requests = record.replica or UNNAMED_REPLICA, record.requests or 1
        served = self.versions.get(version) or self._begin(version, record)
        replica = self.replicas.get(name)
        if replica is None:
            if len(self.replicas) >= MAX_REPLICAS:
                return False
            replica = self.replicas[name] = VersionStreak(version)
        elif replica.version is not version and replica.version != version:
            replica.switch_to(version)
        served.replicas.add(name)
        served.requests += requests
        self.unreviewed += requests
        if (loops := is_looping(record)) is not None and not record.ignore_eos:
            served.outputs += 1
            served.looping += (loops - served.looping) / min(served.outputs, _LOOPING_MEMORY)
        replica.streak += requests
        if replica.streak - requests < replica.patience <= replica.streak:
            judge = history.judge_of(version)
            left = [other.forget(name) for other in history if other is not judge]
            return self._leave(name, but=version) or any(left)
        return False

    def forget(self, replica: str) -> None:
        self.replicas.pop(replica, None)
        self._leave(replica, but=None)

    @property
    def is_due(self) -> bool:
        return self.unreviewed >= _REVIEW_REQUESTS

    def review(
        self, history: BaselineHistory, findings: Sequence[Finding], settings: DriftSettings
    ) -> bool:
        """`findings` are the open ones. True if a signal began, ended, or may name others."""
        present, changed = history.present, False
        is_in_use = any(history.judge_of(version) is present for version in self.versions)
        self.without_present = 0 if is_in_use else self.without_present + self.unreviewed
        self.unreviewed = 0
        present.tie_probes(self.versions)
        everywhere = sum(len(served.replicas) for served in self.versions.values())
        for version, served in self.versions.items():
            changes = _changes(version, served, present)
            served.is_ripe = served.requests >= least_to_adopt(settings)
            if history.judge_of(version) is present:
                is_outdated, is_ripe = _is_upgrade(changes), served.is_ripe
            else:
                is_outdated, is_ripe = not is_in_use, self.without_present >= _BACK_REQUESTS
            if is_outdated and not served.shown:
                is_told = any(_tells_of(finding, changes) for finding in findings)
                is_outdated = (
                    is_ripe
                    and 2 * len(served.replicas) >= everywhere
                    and not (is_told or _obstacle(version, served, history, findings))
                )
            shown = changes if is_outdated else ()
            changed |= shown != served.shown
            served.shown = shown
        return changed

    def start_again(self, history: BaselineHistory) -> None:
        """After a change of baseline. Each replica is left to the one that judges its version."""
        for served in self.versions.values():
            served.shown = ()
        self.without_present = 0
        for name, replica in self.replicas.items():
            for detector_set in history:
                if detector_set is not history.judge_of(replica.version):
                    detector_set.forget(name)

    def joined(
        self, signals: Mapping[SignalOrigin, Sequence[Signal]], history: BaselineHistory
    ) -> dict[SignalOrigin, Sequence[Signal]]:
        """The others' signals with its own. What would open the same ticket again joins it."""
        joined = dict(signals)
        for version, served in self.versions.items():
            if not (served.shown and served.replicas):
                continue
            is_back = history.judge_of(version) is not history.present
            own = Signal(
                claim="incomparable",
                replicas=tuple(sorted(served.replicas)),
                change_at=served.since,
                identity_changes=served.shown,
                note=_BACK if is_back else _UPGRADED,
                requests=served.requests,
            )
            joined = {origin: [_joining(s, own) for s in told] for origin, told in joined.items()}
            first = next(iter(joined))
            joined[first] = [*joined[first], own]
        return joined

    def advised(
        self,
        finding: Finding,
        history: BaselineHistory,
        findings: Sequence[Finding],
        on_fallback: Collection[str],
    ) -> Finding:
        """A ticket that a new baseline may answer, with what to do while `findings` are open."""
        if not VERDICTS[finding.verdict].may_adopt or finding.state != "open":
            return finding
        replicas = set(finding.affected_replicas)
        meant = [
            (version, served)
            for version, served in self.versions.items()
            if replicas & served.replicas and _has(version, finding.identity_changes)
        ]
        if not meant:
            return finding
        version, served = max(meant, key=lambda each: len(replicas & each[1].replicas))
        obstacle = _obstacle(version, served, history, findings)
        if served.replicas.issubset(on_fallback):
            obstacle = "these replicas are on their fallback"
        if obstacle:
            advice = f"Leave the baseline as it is while {obstacle}."
            return replace(finding, summary=f"{finding.summary} {advice}")
        words = self._remedy(version, served, history)
        where = ["--deployment", finding.deployment]
        # A name that starts like a flag must not be read as one.
        words = [words[0], *where, "--", words[1]] if words[-1].startswith("-") else words + where
        command = shlex.join(("specwatch", "baseline", *words))
        run = f"run `{command}`"
        if words[0] == "adopt" and not served.is_ripe:
            run += " once it has served more requests"
        # A broken target is easier to draft, and its outputs take some time to show that.
        rose = finding.length_change_ratio is not None and finding.length_change_ratio.value > 0
        is_tried = served.is_ripe and _is_upgrade(finding.identity_changes)
        if finding.verdict == "output_changed" or (rose and not is_tried):
            advice = f"If a few of its answers read well and it is to stay, {run}."
            return replace(finding, summary=f"{finding.summary} {advice}")
        advice = f"If that is to stay, {run}."
        return replace(finding, summary=f"{finding.summary} {advice}", next_command=command)

    def _remedy(self, version: Version, served: _VersionUse, history: BaselineHistory) -> list[str]:
        judge = history.judge_of(version)
        changes = _changes(version, served, judge)
        if served.shown and judge in history.earlier[:1] and not _is_upgrade(changes):
            return ["undo"]
        if not any(version[:3]):
            return ["reset"]  # nothing names the version
        is_plain = all(version[:2]) and all(change.field != "method" for change in changes)
        return ["adopt", name_of(version, 2 if is_plain else 3)]

    def _begin(self, version: Version, record: Record) -> _VersionUse:
        if len(self.versions) >= MAX_VERSIONS:
            del self.versions[min(self.versions, key=lambda each: self.versions[each].requests)]
        self.versions[version] = _VersionUse(record.ts, counted=record.source == "scrape")
        return self.versions[version]

    def _leave(self, replica: str, but: Version | None) -> bool:
        """True if a ticket named it."""
        named = False
        for version, served in list(self.versions.items()):
            if version != but and replica in served.replicas:
                served.replicas.remove(replica)
                named |= bool(served.shown)
                if not served.replicas:
                    del self.versions[version]
        return named


def _changes(
    version: Version, served: _VersionUse, judge: DetectorSet
) -> tuple[IdentityChange, ...]:
    before = judge.version(counted=served.counted)
    return version.changes_from(before) if before else ()


def _is_upgrade(changes: Sequence[IdentityChange]) -> bool:
    """After one new half of the pair, the baseline still says what that half has to reach."""
    fields = {change.field for change in changes}
    return "method" in fields or {"target", "draft"} <= fields


def _has(version: Version, changes: Sequence[IdentityChange]) -> bool:
    named = {change.field: change.after for change in changes}
    return not version.changes_from(Version(*map(named.get, Version._fields)))


def _new_names(changes: Sequence[IdentityChange]) -> set[tuple[str, str | None]]:
    return {(c.field, c.after) for c in changes if c.field in ("target", "draft", "method")}


def _tells_of(finding: Finding, changes: Sequence[IdentityChange]) -> bool:
    is_ticket = VERDICTS[finding.verdict].may_adopt
    return is_ticket and _new_names(finding.identity_changes) == _new_names(changes)


def _joining(signal: Signal, ticket: Signal) -> Signal:
    changes = signal.identity_changes
    is_same = _new_names(changes) == _new_names(ticket.identity_changes)
    if is_same and signal.verdict(changes) == "baseline_outdated":
        return replace(signal, claim=ticket.claim, note=signal.note or ticket.note)
    return signal


def _obstacle(
    version: Version, served: _VersionUse, history: BaselineHistory, findings: Sequence[Finding]
) -> str | None:
    """Why this version should not become the norm. A page counts whatever severity it is given."""
    for finding in findings:
        is_page = VERDICTS[finding.verdict].severity == "page"
        if is_page and served.replicas.intersection(finding.affected_replicas):
            return f"the finding {finding.id} ({finding.verdict}) is open"
    usual_share = usual_looping(history.judge_of(version).requests.state.baseline)
    if loops_too_often(served.looping, served.outputs, usual_share):
        return f"{served.looping:.0%} of this version's outputs loop"
    return None
