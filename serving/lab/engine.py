"""Start vLLM on one of the lab's targets, or on the user's."""

import contextlib
import json
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.padding import padded_copy
from specwatch.serving.lab.processes import HOST, Server, free_port, serving

MODEL = "lab"
K = 3
PADDED_PARAMETERS = 6e9
PADDED_EXPERT_PARAMETERS = 8e9
_CACHE_BYTES_PER_REQUEST = 32 * 2**20
_MOE_CACHE_BYTES_PER_REQUEST = 18 * 2**20  # it has fewer layers
_GRAPH_TOKENS = 512
"""vLLM's usual limit for a step in a CUDA graph. With a small batch it lowers that, by k."""
_OWN_STEP_TOKENS = 8192
"""Real prompts are far longer than the lab's own, and would queue for their prefill."""
LOOPBACK_WORKER = "specwatch.serving.lab.loopback_worker.LoopbackWorker"
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": K,
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 4,
}
VLLM_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "2",
}


@dataclass(frozen=True, kw_only=True)
class Setup:
    target: str = "v1"
    own_target: bool = False
    """Whether `target` is the user's folder or hub name, and not one of the lab's versions."""
    speculation: Mapping[str, object] | None
    padded: bool = False
    max_batch: int = 128
    cache_bytes: int | None = None
    """Unset, the KV cache has room for a batch of the lab's own short prompts."""
    flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def eagle3(lab: Lab, k: int = K, head: str = "v1") -> dict[str, object]:
    return eagle3_from(str(lab.workspace.require(lab.workspace.head(head))), k)


def eagle3_from(folder_or_hub_name: str, k: int = K) -> dict[str, object]:
    return {"method": "eagle3", "model": folder_or_hub_name, "num_speculative_tokens": k}


def own_setup(target: str, head: str | None, cache_bytes: int) -> Setup:
    """The user's models, each a folder or a hub name. Without a head it does not speculate."""
    # The lab keeps vLLM off the hub, unless the user names a model that is there.
    local = all(Path(name).is_dir() for name in (target, head) if name)
    return Setup(
        target=target,
        own_target=True,
        speculation=eagle3_from(head) if head else None,
        cache_bytes=cache_bytes,
        flags=("--max-num-batched-tokens", str(_OWN_STEP_TOKENS)),
        env={} if local else {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")},
    )


def vllm_flags(setup: Setup, port: int) -> list[str]:
    cache = _MOE_CACHE_BYTES_PER_REQUEST if setup.target == "moe" else _CACHE_BYTES_PER_REQUEST
    flags = {
        "served-model-name": MODEL,
        "host": HOST,
        "port": port,
        "worker-cls": LOOPBACK_WORKER,
        "max-num-seqs": setup.max_batch,
        "max-num-batched-tokens": max(2048, 32 * setup.max_batch),
        # With the cache's size given, vLLM does not profile the GPU, so it can share it.
        "kv-cache-memory-bytes": setup.cache_bytes or setup.max_batch * cache,
        "gpu-memory-utilization": 0.05,
    }
    if setup.padded:  # its arms are timed, so they must run the same prefills in graphs
        flags["max-cudagraph-capture-size"] = _GRAPH_TOKENS
    if setup.speculation:
        flags["speculative-config"] = json.dumps(setup.speculation)
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return [*words, "--disable-uvicorn-access-log", *setup.flags]


class Engine:
    """Keeps its port, its tap's socket and a small target's path from one start to the next."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.name = name
        self.tap = lab.sockets / f"{name}.sock"
        self.port = free_port()
        self.server = Server(f"http://{HOST}:{self.port}", lab.http)
        self._lab = lab
        self._target = lab.scratch / name / "target"
        self._process = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def running(self, setup: Setup) -> AsyncIterator[None]:
        target = setup.target if setup.own_target else self._place_target(setup)
        command = [*self._lab.vllm, "serve", str(target), *vllm_flags(setup, self.port)]
        env = os.environ | VLLM_ENVIRONMENT | {**setup.env, "SPECWATCH_TAP": str(self.tap)}
        log = self._lab.results / f"vllm-{self.name}.log"
        async with self._process as process:
            await process.enter_async_context(serving(self.server, "/health", command, env, log))
            self._lab.log.info("%s serves %s", self.name, setup.target)
            yield

    async def stop(self) -> None:
        """Free its share of the GPU before `running` ends."""
        await self._process.aclose()

    def _place_target(self, setup: Setup) -> Path:
        source = self._lab.workspace.require(self._lab.workspace.target(setup.target))
        if setup.padded:
            size = PADDED_EXPERT_PARAMETERS if setup.target == "moe" else PADDED_PARAMETERS
            return padded_copy(source, size)
        shutil.rmtree(self._target, ignore_errors=True)
        shutil.copytree(source, self._target, copy_function=os.link)
        return self._target
