"""Start vLLM on one of the lab's targets, or on the user's."""

import contextlib
import json
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specwatch.serving.lab.lab import Lab
from specwatch.serving.lab.padding import padded_copy
from specwatch.serving.lab.processes import HOST, LabServer, free_port, serving
from specwatch.serving.lab.workspace import DENSE

MODEL = "lab"
K = 3
PADDED_MLP_PARAMETERS = 7.5e9
"""With the rest of either target, that makes 8B."""
_CONTEXT_TOKENS = 4096
_CACHE_TOKENS_PER_REQUEST = 512
_GRAPH_REQUESTS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_GRAPH_TOKENS = (*range(32, 257, 32), *range(320, 513, 64), 640, 768, 1024)
_OWN_STEP_TOKENS = 8192
"""A user's prompts may be long, and would queue for their prefill."""
WORKER = "specwatch.serving.lab.worker.LabWorker"
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": K,
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 4,
}
NEWER_RUNNER = {"VLLM_USE_V2_MODEL_RUNNER": "1"}
"""vLLM 0.26 would give a mixture its older model runner, and a dense target the newer."""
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
    target: str = DENSE
    own_target: bool = False
    """Whether `target` is the user's folder or hub name, and not one of the lab's versions."""
    speculation: Mapping[str, object] | None
    padded: bool = False
    timed: bool = False
    """Whether it has the CUDA graphs that make arms with different k comparable."""
    tapped: bool = True
    max_batch: int = 128
    cache_bytes: int | None = None
    """Unset, the KV cache has room for a batch of short chats."""
    flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def eagle3(lab: Lab, k: int = K, head: str = DENSE) -> dict[str, object]:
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


def vllm_flags(setup: Setup, port: int, cache_bytes: int) -> list[str]:
    flags: dict[str, object] = {
        "served-model-name": MODEL,
        "host": HOST,
        "port": port,
        "worker-cls": WORKER,
        "max-num-seqs": setup.max_batch,
        "max-num-batched-tokens": max(2048, 32 * setup.max_batch),
        # With the cache's size given, vLLM does not profile the GPU, so it can share it.
        "kv-cache-memory-bytes": cache_bytes,
        "gpu-memory-utilization": 0.05,
    }
    if not setup.own_target:
        flags["max-model-len"] = _CONTEXT_TOKENS
    if setup.timed:
        flags |= _graph_flags(setup)
    if setup.speculation:
        flags["speculative-config"] = json.dumps(setup.speculation)
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return [*words, "--disable-uvicorn-access-log", *setup.flags]


def _graph_flags(setup: Setup) -> dict[str, object]:
    """Every arm has graphs for the same prefills, where vLLM would give a larger k larger ones.

    Each size is a multiple of the tokens that a request verifies. vLLM 0.26 tries only the next
    size up, and runs a step without a graph if that one was captured for another kind of step.
    """
    width = 1 + int(str((setup.speculation or {}).get("num_speculative_tokens", 0)))
    tokens = [*_GRAPH_TOKENS, *(width * n for n in (*_GRAPH_REQUESTS, setup.max_batch))]
    # The head's later passes have one token a request, and no graph above the largest batch.
    batch = width * math.ceil(setup.max_batch / width)
    sizes = sorted({batch, *(width * math.ceil(size / width) for size in tokens)})
    config = json.dumps({"cudagraph_capture_sizes": sizes})
    return {"max-num-seqs": batch, "compilation-config": config}


def _cache_bytes(target: Path, batch: int) -> int:
    """Keys and values of two bytes each, for the target's layers and the head's one."""
    config = json.loads((target / "config.json").read_text())
    width = config["hidden_size"] * config["num_key_value_heads"] // config["num_attention_heads"]
    return int(batch * _CACHE_TOKENS_PER_REQUEST * (config["num_hidden_layers"] + 1) * 4 * width)


class Engine:
    """Keeps its port, its tap's socket and an unpadded target's path from one start to the next."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.name = name
        self.tap = lab.sockets / f"{name}.sock"
        self.port = free_port()
        self.padded = False
        self.server = LabServer(f"http://{HOST}:{self.port}", lab.http)
        self._lab = lab
        self._target = lab.scratch / name / "target"
        self._process = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def running(self, setup: Setup) -> AsyncIterator[None]:
        self.padded = setup.padded
        target = setup.target if setup.own_target else self._place_target(setup)
        cache_bytes = setup.cache_bytes or _cache_bytes(Path(target), setup.max_batch)
        command = [
            *self._lab.vllm,
            "serve",
            str(target),
            *vllm_flags(setup, self.port, cache_bytes),
        ]
        tap = str(self.tap) if setup.tapped else ""
        env = os.environ | VLLM_ENVIRONMENT | {**setup.env, "SPECWATCH_TAP": tap}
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
            return padded_copy(source, PADDED_MLP_PARAMETERS)
        self._target.parent.mkdir(exist_ok=True)
        self._target.unlink(missing_ok=True)
        self._target.symlink_to(source)
        return self._target
