"""The official vLLM wheel with a scripted model: real API server, scheduler, plugins and metrics.

A start is slow, so tests share one server:

    pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("vllm"), pytest.mark.timeout(900)]

    def test_something(vllm):
        vllm.complete("Hello", max_tokens=8, vllm_xargs={"scripted_alpha": 0.5})

vllm_scripted/scripted_executor.py lists what a request can ask of the scripted model.
"""

import json
import os
import shutil
from dataclasses import dataclass

import pytest

from tests.support.engines import (
    MODEL,
    OFFLINE,
    TOKENIZER,
    Engine,
    environment,
    tap_from_a_volume,
    write_weights,
)
from tests.support.processes import Processes, free_port, get, metric, require
from tests.support.tap_listener import socket_path

K = 3
# `make contract` names another release.
RELEASE, ENVIRONMENT = environment("vllm", os.environ.get("TEST_VLLM_RELEASE"))
MINOR_RELEASE = tuple(map(int, RELEASE.split(".")[:2]))


@dataclass
class Vllm(Engine):
    def counters(self):
        """vLLM's own verify steps, drafted and accepted tokens since it started."""
        page = get(f"{self.url}/metrics")
        names = ("drafts", "draft_tokens", "accepted_tokens")
        return tuple(int(metric(page, f"vllm:spec_decode_num_{name}_total")) for name in names)


@pytest.fixture(scope="session")
def vllm(tmp_path_factory):
    """EAGLE-3 with k = 3 (2 in batches above 8), detailed per-request stats, tools, a KV peer."""
    folder = tmp_path_factory.mktemp("vllm")
    with socket_path() as tap_socket, Processes(folder) as processes:
        yield start_vllm(processes, tap_socket)


def start_vllm(processes, tap_socket, max_batch=32):
    program = require(ENVIRONMENT / "bin" / "vllm", ".ci/install-engine vllm")
    target, draft = write_models(processes.folder)
    speculation = {
        "method": "eagle3",
        "model": str(draft),
        "num_speculative_tokens": K,
        "num_speculative_tokens_per_batch_size": [[1, 8, K], [9, max_batch, K - 1]],
    }
    connector = {
        "kv_connector": "ScriptedConnector",
        "kv_connector_module_path": "scripted_connector",
        "kv_role": "kv_both",
    }
    step_stats = ("--per-request-spec-decode-metrics", "detailed")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    processes.start(
        "vllm",
        *(program, "serve", target, "--served-model-name", MODEL),
        *("--host", "127.0.0.1", "--port", port),
        *("--distributed-executor-backend", "scripted_executor.ScriptedExecutor"),
        *("--speculative-config", json.dumps(speculation)),
        *("--max-model-len", 2048, "--max-num-seqs", max_batch),
        *("--enforce-eager", "--no-enable-prefix-caching", "--enable-per-request-metrics"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        *("--kv-transfer-config", json.dumps(connector)),
        *(step_stats if MINOR_RELEASE >= (0, 29) else ("--async-scheduling",)),
        env={
            **tap_from_a_volume(processes.folder, tap_socket),
            **OFFLINE,
            "VLLM_NO_USAGE_STATS": 1,
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_CACHE_ROOT": ENVIRONMENT / "cache",
            # A forked engine need not import vLLM again.
            "VLLM_WORKER_MULTIPROC_METHOD": "fork",
            # For the route that preempts running requests.
            "VLLM_SERVER_DEV_MODE": 1,
            **front_end(),
        },
        cwd=processes.folder,
        ready=f"{url}/health",
        timeout_s=800,
    )
    return Vllm(url, tap_socket, processes.folder / "vllm.log")


def front_end():
    """vLLM chooses for itself, and gets as far as trying a Rust front end that is out of order."""
    if MINOR_RELEASE < (0, 36) or "VLLM_USE_RUST_FRONTEND" in os.environ:
        return {}
    return {"VLLM_USE_RUST_FRONTEND": "auto", "VLLM_RUST_FRONTEND_PATH": shutil.which("false")}


def write_models(folder):
    """A target and an EAGLE-3 head, whose weights are never loaded."""
    target, draft = folder / "target", folder / "draft"
    shutil.copytree(TOKENIZER, target)
    config = json.loads((target / "config.json").read_text())
    config |= {"architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 1}
    draft.mkdir()
    (draft / "config.json").write_text(json.dumps(config))
    write_weights(target / "model.safetensors", b"target")
    write_weights(draft / "model.safetensors", b"draft")
    return target, draft
