"""A detector whose three parts say what a test tells them to."""

from msgspec.structs import replace

from specwatch.drift.detector import Detector
from specwatch.drift.detectors.requests.state import RequestState
from specwatch.drift.signal import Signal
from specwatch.finding import Estimate, IdentityChange
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings

NEW_TARGET = (IdentityChange("target", "v1", "v2"),)


def said(claim, *replicas, grounds="breadth", change_at=5, **evidence):
    grounds = grounds if claim in ("fell", "rose") or grounds == "probes" else None
    return Signal(claim=claim, grounds=grounds, replicas=replicas, change_at=change_at, **evidence)


def loss(share, requests):
    """The evidence of a like-for-like loss of acceptance length."""
    change = Estimate(-share, -share - 0.02, -share + 0.02)
    return {"length_change_ratio": change, "like_for_like": change, "requests": requests}


class Script:
    expected_alpha = version = None
    state = RequestState()
    stopped_traffic = frozenset()

    def __init__(self):
        self.told, self.changed, self.forgotten = [], False, []

    def update(self, record):
        changed, self.changed = self.changed, False
        return changed

    def forget(self, replica):
        self.forgotten.append(replica)
        rest = (replace(s, replicas=tuple(sorted({*s.replicas} - {replica}))) for s in self.told)
        self.told = [signal for signal in rest if signal.replicas]
        return True

    def signals(self):
        return self.told


class Scripted:
    """`findings` holds the last word on each finding, in the order of their opening."""

    def __init__(self, deployment="chat", *, live=True, **settings):
        self.detector = Detector(deployment, DriftSettings(**settings), live=live)
        present = self.detector._history.present
        self.requests = present.requests = Script()
        self.counters = present.counters = Script()
        self.probes = present.probes = Script()
        self.now, self._told = 0.0, {}

    def serve(self, count, *replicas, every_s=1.0, late_s=0.0, target="v1"):
        """Returns the news."""
        news = []
        for number in range(count):
            self.now += every_s
            replica = replicas[number % len(replicas)]
            record = Record(ts=self.now - late_s, model="chat", replica=replica, target=target)
            news += self.detector.update(record)
        return self.note(news)

    def say(self, *, requests=(), counters=(), probes=(), on="a", target="v1"):
        """All that is wrong from now on. The news comes with the next request."""
        self.detector._refresh.last = self.detector.presence.records + 1  # not a record too soon
        self.requests.told, self.counters.told, self.probes.told = requests, counters, probes
        self.requests.changed = True
        return self.serve(1, on, target=target)

    def note(self, news):
        self._told.update((finding.id, finding) for finding in news)
        return news

    @property
    def findings(self):
        fresh = {finding.id: finding for finding in self.detector.open_findings()}
        return list((self._told | fresh).values())

    @property
    def finding(self):
        (finding,) = self.findings
        return finding
