"""This machine: which GPUs an arm uses, how busy they are, and whether the generator keeps up."""

import asyncio
import contextlib
import functools
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from specwatch.network import Address

GPU_INTERVAL_S = 0.2
LAG_INTERVAL_S = 0.02


@dataclass
class MachineLoad:
    gpu: list[float] = field(default_factory=list)
    """Utilisation of the busiest GPU, from 0 to 1. Empty without NVML."""
    lags_s: list[float] = field(default_factory=list)


@contextlib.asynccontextmanager
async def sampling(gpu: bool) -> AsyncIterator[MachineLoad]:
    samples = MachineLoad()
    nvml: Any
    nvml, gpus = _nvml() if gpu else (None, [])

    def read_gpu() -> float:
        return max(float(nvml.nvmlDeviceGetUtilizationRates(g).gpu) for g in gpus) / 100

    async def sample_gpu() -> None:
        while gpus:
            await asyncio.sleep(GPU_INTERVAL_S)
            samples.gpu.append(await asyncio.to_thread(read_gpu))

    async def sample_lag() -> None:
        while True:
            due_at = time.perf_counter() + LAG_INTERVAL_S
            await asyncio.sleep(LAG_INTERVAL_S)
            samples.lags_s.append(max(0, time.perf_counter() - due_at))

    tasks = [asyncio.create_task(sample_gpu()), asyncio.create_task(sample_lag())]
    try:
        yield samples
    finally:
        for task in tasks:
            task.cancel()
        # A card that does not report its utilisation raises, and then simply has no samples.
        await asyncio.gather(*tasks, return_exceptions=True)


def local_port(url: str) -> int | None:
    parts = urlsplit(url)
    is_local = Address(parts.hostname or "", 0).is_loopback
    return parts.port or (443 if parts.scheme == "https" else 80) if is_local else None


def name_gpus(url: str, started_gpus: int | None) -> str | None:
    """Such as `2 × NVIDIA H100`. `started_gpus` is how many an engine that we started takes.

    A port on loopback may be forwarded from anywhere, so a GPU counts only if the process that
    listens there, or a child of it, computes on it.
    """
    nvml, gpus = _nvml()
    if not gpus or (port := local_port(url)) is None:
        return None
    try:
        names = [nvml.nvmlDeviceGetName(gpu) for gpu in gpus]
        used = Counter(
            name
            for name, gpu in zip(names, gpus, strict=True)
            if any(_serves(p.pid, port) for p in nvml.nvmlDeviceGetComputeRunningProcesses(gpu))
        )
    except nvml.NVMLError:
        return None
    if not used and started_gpus and len(set(names)) == 1:  # in a container, NVML has other pids
        used[names[0]] = started_gpus
    return ", ".join(f"{count} × {name}" for name, count in used.items()) or None


def _serves(pid: int, port: int) -> bool:
    try:
        import psutil  # it comes with vLLM and SGLang, as pynvml does
    except ImportError:
        return False
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        return any(
            socket.status == psutil.CONN_LISTEN and socket.laddr[1:] == (port,)
            for process in (worker, *worker.parents())
            for socket in process.net_connections("tcp")
        )
    return False


@functools.cache
def _nvml() -> tuple[Any, list[object]]:
    """The library, and a handle for each GPU."""
    try:
        import pynvml
    except ImportError:
        return None, []
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(count)]
    except pynvml.NVMLError:
        return None, []
