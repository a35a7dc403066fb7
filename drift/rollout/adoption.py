"""Make every source's reference for one version from its stored records, or say why not.

The records are fed to fresh detectors, so an adopted baseline is made just as a first one is.
"""

from collections import Counter
from collections.abc import Container, Sequence
from math import inf
from statistics import fmean
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from specwatch.drift.baseline.model import Baseline
from specwatch.drift.detectors.counted_replica import window_of
from specwatch.drift.detectors.counters import CounterDetector, CounterReference
from specwatch.drift.detectors.probe_reference import ProbeReference
from specwatch.drift.detectors.requests.detector import RequestDetector
from specwatch.drift.detectors.requests.fleet import FleetVersions
from specwatch.drift.draft_faults import is_dead
from specwatch.drift.rollout.baseline_history import DetectorSet, References
from specwatch.drift.rollout.screening import low_parts
from specwatch.drift.rollout.tracker import least_to_adopt, loops_too_often, usual_looping
from specwatch.drift.sample import sample_of
from specwatch.drift.stats.probe_pairs import reading_of
from specwatch.drift.version import Version
from specwatch.errors import BadInput
from specwatch.finding import Finding
from specwatch.loops import is_looping
from specwatch.record import UNNAMED_REPLICA, Record
from specwatch.settings.drift import DriftSettings

_LATEST_REQUESTS = 100
_QUARTERS = 4
"""A gross fault is looked for in each, so that healthy hours do not hide it."""
_UNTIL_OR_SINCE = "choose the time that is to be the norm with --since and --until"


class CannotAdopt(BadInput):
    """Its text goes on from "cannot adopt VERSION: "."""


class StoredRecords(NamedTuple):
    """Of one version, each in order of time."""

    requests: list[Record]
    windows: list[Record]
    probes: list[Record]


class LeftOut(msgspec.Struct, kw_only=True):
    """Records of the version that the baseline was not made from."""

    finding: str | None = None
    """The page that was open over them. Without one, they did clearly worse than the others."""
    replicas: tuple[str, ...] = ()
    """Empty for all of them."""
    since: float | None = None
    until: float | None = None
    """None if it goes on to the latest record."""
    records: int = 0


class NewBaseline(NamedTuple):
    detector_set: DetectorSet
    left_out: list[LeftOut]


def check_pages(findings: Sequence[Finding], serving: Container[str], since: float) -> None:
    """Refuse while a page is open that is no matter of the baseline, on replicas in `serving`."""
    for finding in _open_on(findings, serving):
        page = f"the page {finding.id} ({finding.verdict}) is open on its replicas"
        if finding.verdict in ("dead_draft", "degenerate_output"):
            raise CannotAdopt(f"{page}. Roll the version back, or mend or remove those replicas")
        if finding.verdict == "acceptance_drop" and finding.change_at > since:
            raise CannotAdopt(
                f"{page}. Mend or remove them; or, if the lower acceptance is to be the norm, add "
                f"--since {int(finding.change_at) + 1}"
            )


def make_detector_set(
    stored: StoredRecords,
    version: Version,
    *,
    usual: Baseline | None,
    findings: Sequence[Finding],
    serving: Container[str],
    since: float,
    settings: DriftSettings,
    now: float,
) -> NewBaseline:
    """`usual` is the present baseline, `findings` are those of the records' time, and `serving`
    names the replicas that are on the version."""
    least, usual_share, all_stored = least_to_adopt(settings), usual_looping(usual), stored
    stored = stored._replace(requests=_with_latest_features(stored.requests))
    left_out: list[LeftOut] = []
    for finding in findings:
        if _was_a_fault(finding, since):
            part = LeftOut(
                finding=finding.id,
                replicas=finding.replicas,
                since=finding.change_at,
                until=finding.resolved_at,
            )
            stored = _without(stored, part, left_out)
    # Counters must not take the place of a baseline of requests, which alone can page.
    counted = 0 if stored.requests and usual else _requests_in(stored.windows)
    count = max(len(stored.requests), counted)
    _check_gross_faults(stored if count >= least else all_stored, usual_share)
    _check_enough(count, least, left_out)
    if len(stored.requests) >= least:
        is_paged = any(f.verdict == "version_skew" for f in _open_on(findings, serving))
        stored = _screened(stored, left_out, is_paged=is_paged)
        _check_enough(len(stored.requests), least, left_out)
    references = References(
        counters=_counters(stored.windows, settings, least),
        probes=_probes(stored.probes, version),
        made_at=now,
    )
    detector_set = DetectorSet(settings, references, live=True)
    if len(stored.requests) >= least:
        detector_set.requests.restore(_learned(stored.requests, settings).snapshot())
    if detector_set.version() is None:
        raise CannotAdopt(
            f"its stored records show no steady level of acceptance; {_UNTIL_OR_SINCE}"
        )
    return NewBaseline(detector_set, left_out)


def _open_on(findings: Sequence[Finding], serving: Container[str]) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding.state == "open" and any(name in serving for name in finding.affected_replicas)
    ]


def _was_a_fault(finding: Finding, since: float) -> bool:
    """A loss that came with the version and stayed is what the user means to accept."""
    if finding.verdict == "version_skew":
        return finding.ending == "recovered"
    if finding.verdict == "acceptance_drop":
        return finding.ending != "accepted" and finding.change_at > since
    return finding.verdict in ("dead_draft", "degenerate_output")


def _with_latest_features(requests: list[Record]) -> list[Record]:
    """After a change from the relay to the tap, or back, what came before is of no use."""
    sorts = [record.features and record.features.kind for record in requests]
    for latest, _ in Counter(sorts[-_LATEST_REQUESTS:]).most_common(1):
        return requests[sorts.index(latest) :]
    return requests


def _without(stored: StoredRecords, part: LeftOut, left_out: list[LeftOut]) -> StoredRecords:
    """A part that holds any record is added to `left_out`."""
    since = -inf if part.since is None else part.since
    until, replicas = inf if part.until is None else part.until, set(part.replicas)

    def is_outside(record: Record) -> bool:
        is_other = bool(replicas) and (record.replica or UNNAMED_REPLICA) not in replicas
        return is_other or not since <= record.ts <= until

    rest = StoredRecords(*(list(filter(is_outside, records)) for records in stored))
    if records := sum(map(len, stored)) - sum(map(len, rest)):
        left_out.append(replace(part, records=records))
    return rest


def _screened(stored: StoredRecords, left_out: list[LeftOut], *, is_paged: bool) -> StoredRecords:
    before, goes_on = len(stored.requests), False
    for low in low_parts([sample for r in stored.requests if (sample := sample_of(r))]):
        part = LeftOut(
            replicas=() if low.replica is None else (low.replica,),
            since=None if low.since == -inf else low.since,
            until=None if low.until == inf else low.until,
        )
        stored, goes_on = _without(stored, part, left_out), goes_on or part.until is None
    if goes_on and (is_paged or len(stored.requests) < before / 2):
        share = 1 - len(stored.requests) / before
        low_replicas = [name for part in left_out if not part.finding for name in part.replicas]
        where = f"on {', '.join(low_replicas[:5])}" if low_replicas else "the latest"
        raise CannotAdopt(
            f"{share:.0%} of its requests ({where}) do clearly worse than its others, like for "
            f"like, so more is wrong than the version. Mend that first, or {_UNTIL_OR_SINCE}"
        )
    return stored


def _requests_in(windows: Sequence[Record]) -> int:
    return round(sum(window.level.requests for r in windows if (window := window_of(r))))


def _check_enough(count: int, least: int, left_out: Sequence[LeftOut]) -> None:
    if count >= least:
        return
    unhealthy = sum(part.records for part in left_out)
    besides = f", besides {unhealthy:,} records from times of low acceptance" if unhealthy else ""
    raise CannotAdopt(
        f"{count:,} of its requests were found in the store{besides}, and it takes {least:,}. Let "
        "it serve more, and try again. If records expire before it has, raise "
        "`store.records_hours`, or learn from those to come with `specwatch baseline reset`. To "
        "return to the baseline before the present one, run `specwatch baseline undo`"
    )


def _check_gross_faults(stored: StoredRecords, usual_share: float | None) -> None:
    lengths = [sample.length for r in stored.requests if (sample := sample_of(r))]
    lengths = lengths or [window.level.length for r in stored.windows if (window := window_of(r))]
    looped = [
        told for r in stored.requests if not r.ignore_eos and (told := is_looping(r)) is not None
    ]
    remedy = f"Roll it back; or, if that is over, {_UNTIL_OR_SINCE}"
    for part in _whole_and_quarters(looped):
        if loops_too_often(share := fmean(part), len(part), usual_share):
            usual = "" if usual_share is None else f", against {usual_share:.0%} in the baseline"
            raise CannotAdopt(f"{share:.0%} of its outputs loop{usual}. {remedy}")
    for part in _whole_and_quarters(lengths):
        if is_dead(length := fmean(part)):
            raise CannotAdopt(
                f"its draft is dead, at an acceptance length of {length:.2f}. {remedy}"
            )


def _whole_and_quarters(values: Sequence[float]) -> list[Sequence[float]]:
    size = len(values) // _QUARTERS
    if size < _LATEST_REQUESTS:
        return [values] if values else []
    return [values, *(values[n * size : (n + 1) * size] for n in range(_QUARTERS))]


def _learned(requests: Sequence[Record], settings: DriftSettings) -> RequestDetector:
    """It puts a baseline off while a fault is suspected, so some requests are left to spare."""
    for share in (0.95, 0.7):
        needs = int(share * len(requests))
        detector = RequestDetector(replace(settings, baseline_requests=needs), live=True)
        for record in requests:
            detector.update(record)
        if detector.state.baseline is not None:
            detector.state.fleet = FleetVersions()  # those replicas may be long gone
            return detector
    raise CannotAdopt(
        f"its stored outputs loop, or its draft is dead, for a time; {_UNTIL_OR_SINCE}"
    )


def _counters(
    windows: Sequence[Record], settings: DriftSettings, least: int
) -> CounterReference | None:
    """The last round of windows is never closed, so the baseline must do with fewer requests."""
    if _requests_in(windows) < least:
        return None
    detector = CounterDetector(replace(settings, baseline_requests=least // 2))
    for record in windows:
        detector.update(record)
    return detector.reference()


def _probes(probes: Sequence[Record], version: Version) -> ProbeReference:
    """Without any, the next round of this version gives the readings, and no other version's."""
    reference = ProbeReference(version)
    for record in probes:
        if record.probe and (reading := reading_of(record)):
            reference.learn(version, {record.probe.prompt: reading})
    return reference
