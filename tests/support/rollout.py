"""A made-up deployment that goes through a rollout: its records, and a store that judges them."""

import json
import random
import time
import uuid

import msgspec

from specwatch.monitor.detector_job import DetectorJob
from specwatch.monitor.store import records as raw
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import lock_deployment
from specwatch.monitor.store.findings import read_findings
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from tests.support.monitor import BASELINE_REQUESTS, traffic

OLD = {"target": "v1", "draft": "head-v1"}
NEW = {"target": "v2", "draft": "head-v2"}
BETTER = NEW | {"loss": -0.12}
SETTINGS = DriftSettings(baseline_requests=BASELINE_REQUESTS)
_HEALTHY_OUTPUT = {"finish_reason": "stop", "repetition": 0.05}
_RATE, _PROMPTS = 10, 48


class Traffic:
    """Each call's records come after those of the call before."""

    def __init__(self):
        self.now, self._calls = time.time() - 3600, 0

    def requests(self, count, *pods):
        """Each pod is the fields of its records, with a `loss` of alpha. They take turns."""
        self._calls += 1
        each = [
            traffic(
                count // len(pods),
                start=self.now + number / _RATE,
                rate=_RATE / len(pods),
                seed=f"{self._calls} {number}",
                **(_HEALTHY_OUTPUT | {"replica": f"pod-{number}"} | pod),
            )
            for number, pod in enumerate(pods)
        ]
        self.now += count / _RATE
        return [record for turn in zip(*each, strict=True) for record in turn]

    def windows(self, rounds, *pods):
        """Of counters, with 30 requests each."""
        windows = []
        for _ in range(rounds):
            requests = self.requests(30 * len(pods), *pods)
            for number in range(len(pods)):
                own = requests[number :: len(pods)]
                steps = [step for request in own for step in request["accepted"]]
                totals = {"drafted": 3 * len(steps), "accepted": sum(steps), "steps": len(steps)}
                totals["position_accepted"] = [sum(step > n for step in steps) for n in range(3)]
                same = ("id", "ts", "model", "replica", "target", "draft", "method", "k")
                window = {name: own[-1][name] for name in same}
                windows.append(window | {"source": "scrape", "requests": 30, "totals": totals})
        return windows

    def probes(self, pod, replica="pod-0"):
        """One round. A prompt takes the same steps whenever the pod's `loss` is the same."""
        fields, name = dict(pod), uuid.uuid4().hex
        alpha, self.now = 0.7 - fields.pop("loss", 0), self.now + 1
        same = {"ts": self.now, "model": "chat", "replica": replica, "method": "eagle3", "k": 3}
        records = []
        for prompt in range(_PROMPTS):
            rng = random.Random(prompt)
            draws = [[rng.random() for _ in range(3)] for _ in range(40)]
            accepted = [next((n for n in range(3) if step[n] > alpha), 3) for step in draws]
            probe = {"prompt": f"p{prompt}", "round": name, "round_size": _PROMPTS}
            own = {"id": f"{name}-{prompt}", "accepted": accepted, "probe": probe}
            records.append(same | own | fields)
        return records


def as_records(dictionaries):
    return msgspec.convert(dictionaries, list[Record])


class Judged(Traffic):
    """A store that is fed as a live monitor would, without a server's waiting."""

    def __init__(self, db_url, cli):
        super().__init__()
        self.db_url, self._cli = db_url, cli

    def feed(self, dictionaries):
        records = as_records(dictionaries)
        with Store.open(self.db_url, create=True) as store, store.writing() as db:
            deployment = lock_deployment(db, records[0].model, time.time(), 10)
            maker = raw.EntryMaker()
            raw.append(db, deployment, [[maker.entry(r, r.ts) for r in records]], time.time())
            job = DetectorJob(db, deployment, Settings(drift=SETTINGS))
            job.restore(db)
            job.feed(records)
            job.checkpoint(db, snapshot=True)
        return self

    def serve(self, count, *pods):
        return self.feed(self.requests(count, *pods))

    def findings(self):
        with Store.open(self.db_url) as store, store.reading() as db:
            return [finding for finding in read_findings(db) if finding.severity != "info"]

    def open(self):
        return [finding.verdict for finding in self.findings() if finding.state == "open"]

    def baseline(self, *words):
        """The JSON of a `specwatch baseline` that succeeds."""
        status, output, error = self._cli("baseline", *words, "--json", "--db", self.db_url)
        assert status == 0, error
        return json.loads(output)

    def refusal(self, *words):
        before = self.baseline("show"), self.findings()
        status, _, error = self._cli("baseline", *words, "--db", self.db_url)
        assert (status, self.baseline("show"), self.findings()) == (2, *before), error
        return error
