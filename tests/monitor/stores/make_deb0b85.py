"""Make deb0b85.db.xz: a store as the monitor of commit deb0b85 left it.

Run it from a checkout of that commit, with its development tools (`make .venv/dev`):

    PYTHONPATH=. .venv/bin/python PATH/TO/make_deb0b85.py

| Deployment | Holds |
|---|---|
| chat | A pinned labelled baseline, an earlier one, probes, a resolved and an open page |
| rag | A pinned baseline of unlabelled traffic with `text-1` features |
| counted | A baseline of counters, and an open page for a dead draft |
"""

import lzma
import random
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from specwatch.features import text_features
from specwatch.settings.drift import DriftSettings
from tests.support.monitor import running_monitor, traffic

START = 1_790_000_000
WORDS = {"code": "def f(x): return [x[0] + 1] {y} == 2;", "prose": "Tell me why, and how it ended."}


def probes(start, name, **fields):
    records = traffic(32, start=start, replicas=1, temperature=0, **fields)
    for number, record in enumerate(records):
        record["probe"] = {"prompt": f"p{number}", "round": name, "round_size": 32}
    return records


def unlabelled(count, start):
    rng = random.Random(0)
    records = traffic(count, start=start, model="rag")
    for number, record in enumerate(records):
        words = rng.choices(WORDS[record.pop("workload")].split(), k=rng.randint(20, 60))
        features = text_features(f"{number} {' '.join(words)}", b"key")
        record["features"] = msgspec.to_builtins(features)
    return records


def windows(count, start, replica, *, dead=False):
    accepted = [0, 0, 0] if dead else [700, 490, 343]
    totals = {"drafted": 3000, "accepted": sum(accepted), "steps": 1000}
    totals |= {"rejections": 1000 - accepted[-1], "position_accepted": accepted}
    totals |= {"position_drafted": [1000] * 3}
    window = {"model": "counted", "replica": replica, "source": "scrape", "k": 3, "target": "v1"}
    return [
        window | {"ts": start + 15 * number, "requests": 30, "totals": totals}
        for number in range(count)
    ]


def fill(monitor):
    def change(path, **fields):
        monitor.http.post(f"/api/v1/{path}", json={"by": "ada", **fields}).raise_for_status()

    monitor.feed(traffic(1100, start=START - 10))
    change("baselines/reset", deployment="chat", reason="a second try")
    monitor.post(probes(START + 9, "first"))
    monitor.feed(traffic(1500, start=START + 10, seed=1))
    monitor.feed(traffic(200, start=START + 30, target="v2", loss=0.25))
    monitor.feed(traffic(1000, start=START + 40, seed=2))
    monitor.post(probes(START + 59, "second", target="v3", loss=0.25))
    monitor.feed(traffic(400, start=START + 60, target="v3", loss=0.25))
    change(f"findings/{monitor.findings(state='open')[0]['id']}/ack")

    monitor.feed(unlabelled(1500, START))

    healthy = windows(30, START, "pod-0") + windows(20, START, "pod-1")
    monitor.feed(sorted(healthy, key=lambda window: window["ts"]))
    monitor.feed(windows(10, START + 300, "pod-1", dead=True))


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        settings = DriftSettings(baseline_requests=1000, learning_hours=0)
        with running_monitor(str(path), drift=settings) as monitor:
            fill(monitor)
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            # Raw records are large, and expire after a day anyway.
            db.executescript("DELETE FROM batches; DELETE FROM receipts; VACUUM")
        Path(__file__).with_name("deb0b85.db.xz").write_bytes(lzma.compress(path.read_bytes()))


if __name__ == "__main__":
    main()
