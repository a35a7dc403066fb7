"""Start replay engines, change them while they run, and send them traffic."""

import asyncio
import contextlib
import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from specwatch.network import Address, bound_address, listen_on
from specwatch.serving.replay import engine as replay_engine
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.server import ReplayServer
from specwatch.serving.replay.traffic import TrafficPlan, send_traffic
from tests.support.processes import free_port, get, wait_until

REPLAY = (sys.executable, "-m", "specwatch.serving.replay")
TRAFFIC = (sys.executable, "-m", "specwatch.serving.replay.traffic")


class ReplayEngine:
    """One engine process. `flags` are its flags with `_` for `-`; steps take 1 ms unless set.

    `wait=False` lets several start side by side; call `wait()` on each afterwards.
    """

    def __init__(self, processes, name="engine", port=None, wait=True, **flags):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        flags = {"step_ms": 1, "step_ms_per_request": 0, "seed": self.port} | flags
        words = [_flag(key, value) for key, value in flags.items()]
        ready = f"{self.url}/health" if wait else None
        self.process = processes.start(
            name, *REPLAY, f"--listen=127.0.0.1:{self.port}", *words, ready=ready
        )

    def wait(self):
        wait_until(lambda: get(f"{self.url}/health") is not None, "a replay engine to start")

    def wait_for_tap(self):
        wait_until(lambda: self.set()["tap_connected"], "the tap to connect")

    def set(self, **controls):
        return post(f"{self.url}/replay", controls)

    def metrics(self):
        return get(f"{self.url}/metrics")

    def send(self, requests, **traffic):
        return send(self.url, requests, **traffic)


@contextlib.asynccontextmanager
async def replay_in_loop(tap=None, api_key=None, seed=0, **controls):
    """An engine in the test's own event loop, whose steps take no time: (server, URL)."""
    controls = Controls(**{"step_ms": 0, "step_ms_per_request": 0} | controls)
    server = ReplayServer(
        replay_engine.ReplayEngine("replay", controls, seed), tap and str(tap), api_key
    )
    listener = listen_on(Address("127.0.0.1", 0), "replay")
    async with server.serving(listener):
        yield server, bound_address(listener).url


async def eventually(condition, what, timeout_s=60):
    """`wait_until` for a test that must keep its event loop running."""
    for _ in range(timeout_s * 100):
        if value := condition():
            return value
        await asyncio.sleep(0.01)
    raise AssertionError(f"waited {timeout_s} s for {what}")


def send(urls, requests, **traffic):
    """Send that many requests to a URL or several, and wait. `traffic`: fields of `TrafficPlan`."""
    urls = [urls] if isinstance(urls, str) else urls
    sending = send_traffic(urls, TrafficPlan(requests=requests, **{"concurrency": 32} | traffic))
    # In a thread of its own, so that a test that has an event loop can call it too.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, sending).result()


def post(url, body, headers=None, timeout_s=60):
    headers = {"Content-Type": "application/json"} | (headers or {})
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=timeout_s) as response:
        return json.load(response)


def _flag(key, value):
    name = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"
