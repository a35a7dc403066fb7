"""Watch this machine during a round: its GPU, and whether the load generator keeps up."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

GPU_INTERVAL_S = 0.2
LAG_INTERVAL_S = 0.02


@dataclass
class Samples:
    gpu: list[float] = field(default_factory=list)
    """Utilisation of the busiest GPU, from 0 to 1. Empty without NVML."""
    lags_s: list[float] = field(default_factory=list)


@contextlib.asynccontextmanager
async def sampling(gpu: bool) -> AsyncIterator[Samples]:
    samples, read_gpu = Samples(), _gpu_reader() if gpu else None

    async def sample_gpu() -> None:
        while read_gpu:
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


@functools.cache
def _gpu_reader() -> Callable[[], float] | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return None
    return lambda: max(float(pynvml.nvmlDeviceGetUtilizationRates(g).gpu) for g in gpus) / 100
