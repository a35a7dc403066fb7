"""Does the memory estimate of `specwatch serve --dry-run` agree with what vLLM finds on this GPU?

vLLM runs that very command with random weights in the shapes of published models, so nothing is
trained or downloaded. It is stopped once it has logged its figures, or, where the fit is tight,
once it has answered a request.
"""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from specwatch.errors import CannotTell
from specwatch.serving.lab.engine import VLLM_ENVIRONMENT, WORKER
from specwatch.serving.lab.lab import Lab, Result
from specwatch.serving.lab.processes import (
    HOST,
    LabServer,
    eventually,
    free_port,
    run_command,
    started,
)
from specwatch.serving.lab.sidecar import specwatch
from specwatch.serving.preflight.memory import Fit
from specwatch.serving.profiles.profile import load_profile

MAX_ERROR = 0.1
_START_S = 600
_WEIGHTS = re.compile(r"Model loading took ([\d.]+) GiB")
# Not "Available KV cache memory", which before vLLM 0.29 may leave no room for CUDA graphs.
_KV_CACHE = re.compile(r"\((-?[\d.]+) GiB\) to fit into requested memory")


class Case(msgspec.Struct, frozen=True):
    """A built-in profile's target, unquantised. An EAGLE-3 head has the usual shape."""

    name: str
    profile: str
    config: dict[str, object]
    method: str = "eagle3"
    memory_share: float = 0.9
    context: int | None = None
    """Shorter than the profile's where the fit is tight. vLLM must then answer a request."""


_QWEN = Case("qwen3-8b", "qwen3-8b", {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"})
_CODER = Case(
    "qwen3-coder-30b-a3b",
    "qwen3-coder-30b-a3b",
    {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_experts_per_tok": 8},
)
_LLAMA = Case(
    "llama-3.3-70b",
    "llama-3.3-70b-fp8",
    {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    method="none",
    memory_share=0.98,
    context=2048,
)
CASES_BY_GPU = {"H100": (_QWEN, _CODER), "H200": (_LLAMA, _QWEN)}


class Compared(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    estimate: Fit
    weights_gib: float
    """As vLLM logged it."""
    kv_cache_gib: float
    answered: bool | None = None


class MemoryResult(Result, frozen=True, kw_only=True):
    cases: list[Compared]


class _Plan(msgspec.Struct):
    engine: list[str]
    memory: list[Fit]


async def run(lab: Lab) -> MemoryResult:
    gpu = await _which_gpu(lab)
    await lab.turns.wait_until_alone()  # vLLM would count what others allocate meanwhile
    cases = []
    for case in CASES_BY_GPU[gpu]:
        cases.append(await _compare(lab, case, gpu))
        lab.log.info("%s", cases[-1])
    return judge(cases)


def judge(cases: list[Compared]) -> MemoryResult:
    checks = {}
    for case in cases:
        fit = case.estimate
        taken_gib = fit.budget_gib - case.kv_cache_gib
        for what, ours, theirs in (
            ("weights", fit.weights_gib, case.weights_gib),
            ("all but the cache", fit.weights_gib + fit.overhead_gib, taken_gib),
            ("KV cache", fit.kv_cache_gib, case.kv_cache_gib),
        ):
            check = f"{case.model} on an {fit.gpu}, {what}: within {MAX_ERROR:.0%}"
            checks[check] = abs(ours - theirs) <= MAX_ERROR * abs(theirs)
        if case.answered is not None:
            check = f"{case.model} serves on an {fit.gpu} if the estimate says that it fits"
            checks[check] = case.answered == fit.fits
    return MemoryResult(checks=checks, cases=cases)


def logged_gib(log: str) -> tuple[float, float] | None:
    """Of weights and of KV cache, once vLLM has said both."""
    weights, cache = _WEIGHTS.search(log), _KV_CACHE.search(log)
    return (float(weights[1]), float(cache[1])) if weights and cache else None


def write_profile(case: Case, folder: Path) -> Path:
    profile = load_profile(case.profile)
    target: dict[str, Any] = profile.target_config | case.config
    context = case.context or profile.max_model_len
    target |= {"dtype": "bfloat16", "max_position_embeddings": context}
    target.pop("quantization_config", None)
    draft = {name: value for name, value in target.items() if not re.search("moe|expert", name)}
    draft |= {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "intermediate_size": 4 * target["hidden_size"],
        "draft_vocab_size": 32_000,
    }
    for name, config in (("target", target), ("draft", draft)):
        (folder / name).mkdir(parents=True)
        (folder / name / "config.json").write_text(json.dumps(config))
    values = {name: str(folder / name) for name in ("target", "draft")}
    path = folder / "profile.yaml"
    path.write_text(json.dumps(values | {"method": case.method, "memory_share": case.memory_share}))
    return path


async def _which_gpu(lab: Lab) -> str:
    try:
        output = await run_command(["nvidia-smi", "--list-gpus"], os.environ, lab.commands_log)
    except FileNotFoundError:
        raise CannotTell("`nvidia-smi` is not installed, so the GPU is unknown") from None
    for gpu in CASES_BY_GPU:
        if gpu in output.stdout.decode().partition("\n")[0]:
            return gpu
    raise CannotTell(f"the estimate is for an {' or an '.join(CASES_BY_GPU)}, and this is neither")


async def _compare(lab: Lab, case: Case, gpu: str) -> Compared:
    address = f"{HOST}:{free_port()}"
    plan = await _dry_run(lab, case, address)
    command = [*lab.vllm, *plan.engine[1:], "--load-format=dummy", "--skip-tokenizer-init"]
    command.append(f"--worker-cls={WORKER}")
    log, server = lab.results / f"vllm-{case.name}.log", LabServer(f"http://{address}", lab.http)
    log.unlink(missing_ok=True)
    async with started(command, os.environ | VLLM_ENVIRONMENT, log) as child:

        async def is_done() -> bool:
            if child.returncode is not None:
                return True
            if case.context:
                return await _answers(server)
            return bool(logged_gib(log.read_text(errors="replace")))

        succeeded = await eventually(is_done, _START_S) and child.returncode is None
    if not (figures := logged_gib(log.read_text(errors="replace"))):
        raise CannotTell(f"vLLM did not say what memory it has; see {log}")
    return Compared(
        model=case.name,
        estimate=next(fit for fit in plan.memory if fit.gpu == gpu),
        weights_gib=figures[0],
        kv_cache_gib=figures[1],
        answered=succeeded if case.context else None,
    )


async def _dry_run(lab: Lab, case: Case, address: str) -> _Plan:
    profile = str(write_profile(case, lab.scratch / case.name))
    output = await specwatch(lab, "serve", profile, "--address", address, "--dry-run", "--json")
    if output.status:
        raise CannotTell(f"`specwatch serve` exited with {output.status}; see {lab.commands_log}")
    return msgspec.json.decode(output.stdout, type=_Plan)


async def _answers(server: LabServer) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        await server.post("/v1/completions", {"prompt": [1] * 1000, "max_tokens": 8})
        return True
    return False
