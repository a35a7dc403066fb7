"""Feed streams of records to a detector, and keep what it says."""

from functools import cache

from benchmarks.drift.streams import SPACING_S, Stream
from specwatch.drift.detector import Detector
from specwatch.settings.drift import DriftSettings


class Watched:
    """A deployment under a detector. `findings` holds the last word on each finding."""

    def __init__(self, trace="eagle3", *, seed=0, replicas=1, live=False, **settings):
        self.stream = Stream(trace, seed, "halves", replicas)
        self.detector = Detector("chat", DriftSettings(**settings), live=live)
        self._told = {}

    def feed(self, records):
        for record in self.detector.reading_ahead(records):
            self._told.update((finding.id, finding) for finding in self.detector.update(record))
        return self

    def learn(self, count=2000, weight=None, **fields):
        return self.feed(self.stream.baseline(count, weight, **fields))

    def serve(self, count, arm="aligned", weight=None, **fields):
        return self.feed(self.stream.traffic(count, arm, weight, **fields))

    @property
    def findings(self):
        fresh = {finding.id: finding for finding in self.detector.open_findings()}
        return list((self._told | fresh).values())

    @property
    def verdicts(self):
        return [finding.verdict for finding in self.findings]

    @property
    def pages(self):
        return [finding for finding in self.findings if finding.severity == "page"]

    @property
    def misfits(self):
        return [finding for finding in self.findings if finding.verdict == "draft_misfit"]

    @property
    def finding(self):
        """The only one."""
        (finding,) = self.findings
        return finding


def learned(trace="eagle3", *, replicas=1):
    """With a pinned baseline of ordinary traffic."""
    watched = Watched(trace, replicas=replicas)
    watched.detector.restore(_after_learning(trace, replicas))
    watched.stream.sent = 2000
    return watched


def requests_between(start_ts, end_ts):
    return round((end_ts - start_ts) / SPACING_S) + 1


@cache
def _after_learning(trace, replicas):
    return Watched(trace, replicas=replicas).learn().detector.snapshot()
