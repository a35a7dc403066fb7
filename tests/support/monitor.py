"""A real monitor for tests, in a thread or as a process, and records to give it."""

import asyncio
import contextlib
import json
import random
import re
import threading
import time
import uuid
from collections import defaultdict

import httpx

from specwatch.admin.server import new_registry
from specwatch.monitor.server import serve_monitor
from specwatch.monitor.store.columns import RecordColumns
from specwatch.monitor.store.service import ServiceCounts, count_service
from specwatch.network import Address, bound_address, listen_on
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from tests.support.processes import SPECWATCH, free_port, metric, wait_until

BASELINE_REQUESTS = 400
ALPHAS = {"code": 0.85, "prose": 0.55}
TIMINGS = {"batch": 6, "queue_wait_s": 0.01, "first_token_s": 0.04, "duration_s": 1.5}
SOUND = {"source": "tap+relay", "engine_up": True, "stalled_s": 0, "waiting": 0}
SOUND |= {"longest_wait_s": 0, "tap_connected": True, "relay_up": True, "coverage_ratio": 1}
"""The condition of a pod on which all is well."""


def traffic(count, *, loss=0.0, mix=None, replicas=2, start=None, rate=100, seed=0, **fields):
    """Synthetic requests that end now, or from `start`. Each workload's alpha is `loss` lower."""
    rng = random.Random(f"{seed} {count} {loss}")
    mix = mix or dict.fromkeys(ALPHAS, 1)
    start = time.time() - count / rate if start is None else start
    records = []
    for number in range(count):
        (workload,) = rng.choices(list(mix), list(mix.values()))
        alpha = ALPHAS.get(workload, 0.7) - loss + rng.gauss(0, 0.03)
        accepted = [next((n for n in range(3) if rng.random() > alpha), 3) for _ in range(30)]
        record = {
            "id": uuid.uuid4().hex,
            "ts": start + number / rate,
            "model": "chat",
            "replica": f"pod-{number % replicas}",
            "target": "v1",
            "draft": "head-v1",
            "method": "eagle3",
            "k": 3,
            "accepted": accepted,
            "temperature": 0.7,
            "prompt_tokens": 100,
            "output_tokens": 100,
            "workload": workload,
        }
        records.append(record | fields)
    return records


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def service_counts(records, slos=()):
    minutes, total = defaultdict(ServiceCounts), ServiceCounts()
    count_service(minutes, RecordColumns(list(records)), slos)
    for counts in minutes.values():
        total.absorb(counts)
    return total


def text_of(monitor, path):
    response = monitor.http.get(path)
    assert response.status_code == 200, response.text
    return " ".join(re.sub("<[^>]+>", " ", response.text).split())


class Client:
    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)

    def post(self, records, **query):
        response = self.http.post("/api/v1/records", content=lines(records), params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, name, **query):
        response = self.http.get(f"/api/v1/{name}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def report(self, replica, deployment="chat", **changes):
        """Post as a collector does when it has no records."""
        condition = json.dumps(SOUND | changes)
        self.post(
            [], deployment=deployment, replica=replica, collector=replica, condition=condition
        )

    def status(self, deployment="chat"):
        """Its label is None until the monitor has read of the deployment."""
        found = self.get("status")["deployments"]
        return next((each for each in found if each["deployment"] == deployment), {"label": None})

    def findings(self, **query):
        return self.get("findings", **query)["findings"]

    def metric(self, name, **labels):
        return metric(self.http.get("/metrics").text, f"specwatch_{name}", **labels)

    def requests(self, **query):
        """How many the rollups hold."""
        periods = self.get("acceptance", by="total", step="1d", **query)["acceptance"]
        return sum(period["requests"] for period in periods)

    def feed(self, records, **query):
        """Post, and wait until the detector has saved its judgement of them."""
        before = self.requests()
        reply = self.post(records, **query)
        wait_until(lambda: self.requests() >= before + reply["accepted"], "the detector")
        return reply


@contextlib.contextmanager
def running_monitor(db_url, runbooks=None, *, is_ready=True, **settings):
    settings.setdefault("drift", DriftSettings(baseline_requests=BASELINE_REQUESTS))
    listener = listen_on(Address("127.0.0.1", 0), "test")
    client = Client(bound_address(listener).url)
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    serving = serve_monitor(
        Settings(db=db_url, **settings),
        new_registry("monitor"),
        listener,
        stop,
        runbooks=runbooks or {},
    )
    thread = threading.Thread(target=loop.run_until_complete, args=[serving])
    thread.start()
    try:
        assert client.http.get("/readyz").is_success == is_ready
        yield client
    finally:
        client.http.close()
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()
        listener.close()


class MonitorProcess(Client):
    """`specwatch monitor`, which a test can kill and start again on the same port."""

    def __init__(self, processes, db_url, name="monitor", **env):
        self._address = f"127.0.0.1:{free_port()}"
        super().__init__(f"http://{self._address}")
        self._processes, self._db_url, self._name = processes, db_url, name
        self._env = {"SPECWATCH_DRIFT_BASELINE_REQUESTS": BASELINE_REQUESTS} | env
        self.start()

    def start(self):
        command = (*SPECWATCH, "monitor", "--admin", self._address, "--db", self._db_url)
        self.process = self._processes.start(
            self._name, *command, env=self._env, ready=f"{self.url}/readyz"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()
