"""One run of a case on the `public` trace, through the detector. The tests use it too."""

from functools import lru_cache
from typing import NamedTuple

from benchmarks.drift.cases import Case, Setting
from benchmarks.drift.public import Part, PublicStream, View
from specwatch.drift.detector import Detector
from specwatch.finding import Finding
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings


class Result(NamedTuple):
    requests: int
    """After the change, up to the first page."""
    paged_after: int | None
    findings: list[Finding]
    opened_after: dict[str, int]
    """The requests until each verdict was first given."""


def start(setting: Setting, view: View, seed: int, part: Part) -> tuple[PublicStream, list[Record]]:
    """The stream as it stands at the change, and its records until then."""
    stream = PublicStream(view, seed, part, setting.replicas, setting.at_once, setting.recording)
    return stream, list(stream.baseline(setting.requests, setting.mix))


def run(case: Case, view: View, seed: int, part: Part = "held-out") -> Result:
    stream, before = start(case.setting, view, seed, part)
    key = case.setting._replace(mix={}), str(case.setting.mix), view, seed, part
    detector, learned = new_detector(case.setting), _learned(repr(key))
    findings: dict[str, Finding] = {}
    if learned:
        detector.restore(learned[0])
    else:
        findings.update((f.id, f) for record in before for f in detector.update(record))
        learned += [] if findings else [detector.snapshot()]
    number, opened_after = 0, dict[str, int]()
    for number, record in enumerate(detector.reading_ahead(case.story(stream)), 1):
        for finding in detector.update(record):
            findings[finding.id] = finding
            opened_after.setdefault(finding.verdict, number)
        if any(finding.severity == "page" for finding in findings.values()):
            return Result(number, number, list(findings.values()), opened_after)
    findings.update((finding.id, finding) for finding in detector.open_findings())
    return Result(number, None, list(findings.values()), opened_after)


def new_detector(setting: Setting, **settings: float) -> Detector:
    drift = DriftSettings(baseline_requests=setting.requests * 4 // 5, **settings)  # type: ignore[arg-type]
    return Detector("evaluation", drift, live=False)


@lru_cache(maxsize=256)
def _learned(key: str) -> list[bytes]:
    """A place for the snapshot, since many cases start alike and learning is most of a run."""
    return []
