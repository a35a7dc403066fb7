"""Stands in for the scheduler, the kubelet and a Service: it runs the pods that the API has."""

import asyncio
import json
from collections.abc import AsyncIterator
from datetime import UTC, datetime

import aiohttp

from benchmarks.autoscaling.pod import Pod, Surroundings
from benchmarks.kubernetes import Manifest

ENDPOINT_LAG_S = 4
"""How long the Service goes on sending requests to a pod that is ending."""


class Node:
    def __init__(
        self, api: aiohttp.ClientSession, pods_url: str, around: Surroundings, service: Manifest
    ) -> None:
        self._api, self._pods_url, self._around = api, pods_url, around
        self._service = service["spec"]
        self._deleted: dict[str, asyncio.Event] = {}
        self.pods: dict[str, Pod] = {}
        self.endpoints: dict[str, str] = {}
        """The Service's addresses, by pod."""

    async def run(self) -> None:
        """Until it is cancelled, which kills the pods."""
        async with aiohttp.ClientSession() as probes, asyncio.TaskGroup() as lives:
            async for manifest in self._watch():
                name = manifest["metadata"]["name"]
                if name not in self._deleted:
                    self._deleted[name] = asyncio.Event()
                    lives.create_task(self._live(manifest, probes))
                if "deletionTimestamp" in manifest["metadata"]:
                    self._deleted[name].set()

    async def _watch(self) -> AsyncIterator[Manifest]:
        endless = aiohttp.ClientTimeout()
        async with self._api.get(f"{self._pods_url}?watch=true", timeout=endless) as events:
            async for line in events.content:
                yield json.loads(line)["object"]

    async def _live(self, manifest: Manifest, probes: aiohttp.ClientSession) -> None:
        name = manifest["metadata"]["name"]
        # A pod without a node would be deleted at once, with no grace period.
        binding = {"metadata": {"name": name}, "target": {"name": "stand-in"}}
        await self._call("POST", f"{name}/binding", binding)
        pod = self.pods[name] = Pod(name, manifest["spec"], self._around)
        try:
            async with asyncio.TaskGroup() as group:
                starting = group.create_task(self._start(pod, manifest, probes))
                await self._deleted[name].wait()
                starting.cancel()
                asyncio.get_running_loop().call_later(ENDPOINT_LAG_S, self.endpoints.pop, name, "")
                await pod.terminate()
        finally:
            del self.pods[name]
            await pod.kill()
        await self._call("DELETE", name, {"gracePeriodSeconds": 0})

    async def _start(self, pod: Pod, manifest: Manifest, probes: aiohttp.ClientSession) -> None:
        await self._report(pod, ready=False)
        await pod.start(probes)
        await self._report(pod, ready=True)
        if self._service["selector"].items() <= manifest["metadata"]["labels"].items():
            address = pod.address(self._service["ports"][0]["targetPort"])
            assert address, "the Service names a port that the pod does not have"
            self.endpoints[pod.name] = address

    async def _report(self, pod: Pod, ready: bool) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        status = {"phase": "Running", "conditions": [condition]}
        await self._call("PATCH", f"{pod.name}/status", {"status": status})

    async def _call(self, method: str, path: str, body: Manifest) -> None:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url, headers = f"{self._pods_url}/{path}", {"Content-Type": kind}
        async with self._api.request(method, url, json=body, headers=headers) as reply:
            if reply.status != 404:  # a pod may be deleted before it is bound
                reply.raise_for_status()
