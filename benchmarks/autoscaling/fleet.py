"""The chart installed and running, with its clients, and a reading of it every two seconds."""

import asyncio
import contextlib
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.autoscaling.adapter import serving_external_metrics
from benchmarks.autoscaling.node import Node
from benchmarks.autoscaling.pod import Surroundings
from benchmarks.autoscaling.prometheus import Prometheus
from benchmarks.kubernetes import ControlPlane, Manifest, free_port
from specwatch.catalogue.collector import QUEUE_WAIT_LIVE
from specwatch.catalogue.rules import SCALING_RATIO

RELEASE = "chat"
LOADING_S = 15
_ENGINES = f"{RELEASE}-specwatch-engine"
_HPA_PERIOD_S, _READING_PERIOD_S, _PATIENCE_S = 5, 2, 180
_REQUEST = {"prompt": "Go on.", "max_tokens": 28, "ignore_eos": True, "stream": True}


@dataclass(frozen=True)
class Reading:
    at_s: float
    phase: str
    rate: float
    wanted: int
    """What the Deployment asks for."""
    ready: int
    rolled_out: bool
    queue_wait_s: float | None
    ratios: dict[str, float]


@dataclass(frozen=True)
class Outcome:
    sent_at_s: float
    phase: str
    ok: bool


class Fleet:
    def __init__(
        self, cluster: ControlPlane, api: aiohttp.ClientSession, node: Node, prometheus: Prometheus
    ) -> None:
        self.cluster = cluster
        self._api, self._node, self._prometheus = api, node, prometheus
        self.phase, self.rate = "start", 0.0
        """Both may be changed at any time. `rate` is in requests a second."""
        self.readings: list[Reading] = []
        self.outcomes: list[Outcome] = []
        self._started_at = time.monotonic()

    async def until(self, condition: Callable[[Reading], bool], what: str) -> None:
        """Wait for a new reading that meets the condition."""
        seen = len(self.readings)
        for _ in range(_PATIENCE_S):
            if any(map(condition, self.readings[seen:])):
                return
            await asyncio.sleep(1)
        raise TimeoutError(f"waited {_PATIENCE_S} s for {what}; last: {self.readings[-1]}")

    async def send_requests(self) -> None:
        """Poisson arrivals, each on a new connection to a random endpoint, until `rate` is 0."""
        rng, connector = random.Random(0), aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(connector=connector) as session:  # noqa: SIM117
            async with asyncio.TaskGroup() as requests:
                due = time.monotonic()
                while self.rate:
                    address = random.choice(list(self._node.endpoints.values()))
                    requests.create_task(self._send(session, address))
                    due += rng.expovariate(self.rate)
                    await asyncio.sleep(due - time.monotonic())

    async def _send(self, session: aiohttp.ClientSession, address: str) -> None:
        sent_at_s, phase, ok = time.monotonic() - self._started_at, self.phase, False
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with session.post(f"http://{address}/v1/completions", json=_REQUEST) as reply:
                stream = await reply.read()
                ok = b'"finish_reason":"length"' in stream and stream.endswith(b"[DONE]\n\n")
        self.outcomes.append(Outcome(sent_at_s, phase, ok))

    async def keep_reading(self) -> None:
        while True:
            self._prometheus.discover(self._node.pods.values())
            self.readings.append(await self._read())
            await asyncio.sleep(_READING_PERIOD_S)

    async def _read(self) -> Reading:
        url = f"{self.cluster.url}/apis/apps/v1/namespaces/default/deployments/{_ENGINES}"
        async with self._api.get(url) as reply:
            deployment = await reply.json()
        wanted, status = deployment["spec"]["replicas"], deployment["status"]
        counts = {status.get(name) for name in ("replicas", "updatedReplicas", "readyReplicas")}
        is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        engines = sum(name.startswith(_ENGINES) for name in self._node.pods)
        waits = await self._prometheus.query(f"avg({QUEUE_WAIT_LIVE})")
        ratios = await self._prometheus.query(str(SCALING_RATIO))
        return Reading(
            at_s=time.monotonic() - self._started_at,
            phase=self.phase,
            rate=self.rate,
            wanted=wanted,
            ready=status.get("readyReplicas", 0),
            rolled_out=is_current and counts == {wanted} and engines == wanted,
            queue_wait_s=waits[0][1] if waits else None,
            ratios={labels["signal"]: value for labels, value in ratios},
        )


@contextlib.asynccontextmanager
async def running_fleet(folder: Path, values: Manifest) -> AsyncIterator[Fleet]:
    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(ControlPlane(folder))
        cluster.define_custom_kinds()
        cluster.install(RELEASE, values)
        manifests = cluster.get("configmaps,secrets,podmonitors,prometheusrules")["items"]
        session = await stack.enter_async_context(aiohttp.ClientSession())
        api = await stack.enter_async_context(_api_session(cluster))
        prometheus = Prometheus(folder / "prometheus", session, manifests)
        await stack.enter_async_context(prometheus.running())
        await stack.enter_async_context(serving_external_metrics(cluster, prometheus))
        cluster.start_controllers(_HPA_PERIOD_S)

        around = Surroundings(folder, manifests, free_port(), LOADING_S)
        service = await asyncio.to_thread(cluster.get, "service", _ENGINES)
        node = Node(api, f"{cluster.url}/api/v1/namespaces/default/pods", around, service)
        fleet = Fleet(cluster, api, node, prometheus)
        group = await stack.enter_async_context(asyncio.TaskGroup())
        for work in (node.run(), fleet.keep_reading()):
            stack.callback(group.create_task(work).cancel)
        yield fleet


def _api_session(cluster: ControlPlane) -> aiohttp.ClientSession:
    trust = ssl.create_default_context(cafile=cluster.certificate)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust),
        headers={"Authorization": f"Bearer {cluster.token}"},
    )
