"""A collector as a process that a test can kill, and traffic that goes on meanwhile."""

import asyncio
import threading

from specwatch.serving.replay.traffic import SentCounts, TrafficPlan, send_traffic
from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until


class CollectorProcess:
    """`settings` are `SPECWATCH_*` variables, in lower case and without the prefix."""

    def __init__(self, processes, name="collector", *, relay=False, program=SPECWATCH, **settings):
        self._processes, self._name, self._program = processes, name, program
        defaults = {"admin": f"127.0.0.1:{free_port()}", "replica": name, "deployment": "chat"}
        if relay:
            defaults["listen"] = f"127.0.0.1:{free_port()}"
            self.url = f"http://{defaults['listen']}"
        self._admin = f"http://{defaults['admin']}"
        self._env = {f"SPECWATCH_{k.upper()}": v for k, v in (defaults | settings).items()}
        self.start()

    def start(self):
        self.process = self._processes.start(
            self._name, *self._program, "collect", env=self._env, ready=f"{self._admin}/readyz"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def metric(self, name, **labels):
        return metric(get(f"{self._admin}/metrics"), f"specwatch_{name}", **labels) or 0


class Load:
    """Clients that send until the block ends, and then wait for their last answers."""

    CLIENTS = 8

    def __init__(self, url, **traffic):
        self.sent = SentCounts()
        self._url, self._stop = url, threading.Event()
        self._traffic = TrafficPlan(seconds=0.5, concurrency=self.CLIENTS, **traffic)
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()

    def goes_on(self, requests=50):
        goal = self.sent.ok + requests
        wait_until(lambda: self.sent.ok >= goal, f"{requests} more answers")

    def _send(self):
        while not self._stop.is_set():
            asyncio.run(send_traffic([self._url], self._traffic, self.sent))
