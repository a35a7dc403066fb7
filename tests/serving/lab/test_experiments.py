"""The lab's experiments from its command line, with the replay engine in vLLM's place."""

import asyncio
import json
import random
import shlex
import shutil
import subprocess
import sys
from functools import partial

import msgspec
import pytest

from specwatch.serving.lab import step_profile
from specwatch.serving.lab.conversations import Turn
from specwatch.serving.lab.experiments import EXPERIMENTS, overhead, tune
from specwatch.serving.lab.phases import read_saved
from specwatch.serving.lab.runner import run_experiments
from specwatch.serving.lab.training import answers
from specwatch.serving.lab.workspace import HeldOutPrompt, Workspace, write_prompts
from specwatch.serving.replay.text import made_up
from tests.support.processes import ROOT

SHAPE = dict.fromkeys(
    ("hidden_size", "num_attention_heads", "num_key_value_heads", "num_hidden_layers"), 1
)
STAND_IN = shlex.join([sys.executable, str(ROOT / "tests/support/lab_engine.py")])


def lab(*arguments):
    command = [sys.executable, "-m", "specwatch.serving.lab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def models(tmp_path):
    workspace = Workspace(tmp_path / "models")
    for version, replays in {"v1": "v1", "v2-strong": "v2-strong", "moe": "v1"}.items():
        workspace.head(version).mkdir(parents=True)
        workspace.target(version).mkdir()
        (workspace.target(version) / "config.json").write_text(
            json.dumps(SHAPE | {"replays": replays})
        )
    prompts = [
        HeldOutPrompt([{"role": "user", "content": f"{name} prompt {n}"}], name)
        for n in range(3000)
        for name in ("python", "cpp", "prose")
    ]
    write_prompts(workspace.prompts, prompts)
    return workspace.root


@pytest.mark.servers
def test_the_skew_experiment_counts_exactly_and_pages_only_for_the_new_target(models, tmp_path):
    done = lab("run", models, "skew", "--out", tmp_path, "--vllm", STAND_IN)

    assert done.returncode in (0, 1), done.stderr
    result = json.loads((tmp_path / "skew/result.json").read_text())
    assert all(phase["specwatch"] == phase["vllm"] for phase in result["phases"])
    assert result["checks"]["every request has one record"]
    pages = [(f["verdict"], f["phase"]) for f in result["opened"] if f["severity"] == "page"]
    assert pages == [("version_skew", "skew")]


def run_alone(experiment, models, out):
    chosen = {"alone": experiment}
    return asyncio.run(run_experiments(chosen, Workspace(models), out, shlex.split(STAND_IN)))[
        "alone"
    ]


@pytest.mark.servers
def test_tuning_benches_each_workload_by_itself(models, tmp_path, monkeypatch):
    async def no_worker_to_time(*_):
        return []

    monkeypatch.setattr(step_profile, "profile", no_worker_to_time)
    monkeypatch.setattr(tune, "_REQUESTS", {32: 8})
    write_prompts(models / "prompts.jsonl", Workspace(models).read_prompts()[:2])

    result = run_alone(partial(tune.run, target="v1", padded=False), models, tmp_path)

    assert (result.workloads, result.checks) == (["python", "cpp"], {"no request failed": True})
    reports = [json.loads((tmp_path / f"alone/{n}/results.json").read_text()) for n in (1, 2)]
    assert [list(r["arms"][2]["acceptance_by_workload"]) for r in reports] == [["python"], ["cpp"]]
    assert {cell["arm"] for cell in reports[0]["cells"]} == {"none", "k2", "k4"}


@pytest.mark.servers
def test_overhead_times_the_tap_under_load_and_benches_its_twin(models, tmp_path, monkeypatch):
    monkeypatch.setattr(overhead, "_REQUESTS", {2: 24})
    monkeypatch.setattr(overhead, "_CELL_S", 1)
    shutil.rmtree(models / "head-v1")
    shutil.rmtree(models / "target-v1")

    result = run_alone(EXPERIMENTS["overhead-moe"], models, tmp_path)

    (share,) = result.shares
    assert share.steps > 0 and share.steps_at_batch_ratio > 0.5
    assert result.with_over_without[2].low < result.with_over_without[2].high


@pytest.mark.servers
def test_answers_that_came_in_time_are_kept_when_the_seconds_run_out(models, tmp_path, monkeypatch):
    async def answer(lab):
        return await answers.answer(lab, "v1", conversations, seconds=2)

    monkeypatch.setattr(answers, "_ENGINES", 2)
    monkeypatch.setattr(answers, "_CLIENTS", 2)
    conversations = [[Turn(n, [{"role": "user", "content": f"{n}"}], 0.7)] for n in range(50_000)]

    chats = run_alone(answer, models, tmp_path)

    assert 0 < len(chats) < len(conversations)
    assert {chat[-1]["role"] for chat in chats} == {"assistant"}
    assert len({chat[0]["content"] for chat in chats}) == len(chats)


@pytest.mark.servers
def test_an_engine_that_dies_is_named_with_its_log(models, tmp_path):
    done = lab("run", models, "gate", "--out", tmp_path, "--vllm", "false")

    assert done.returncode == 3
    assert "exited with status 1; see" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.servers
def test_the_memory_experiment_reads_each_log_and_fails_an_estimate_that_is_off(
    tmp_path, monkeypatch
):
    """Every case is answered with the log of Llama 3.3 70B, and then nothing serves."""
    log = ROOT / "benchmarks/h200/llama-3.3-70b.txt"
    scripts = {"nvidia-smi": "echo GPU 0: NVIDIA H200", "vllm": f"cat {shlex.quote(str(log))}"}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    done = lab("run", tmp_path / "models", "memory", "--out", tmp_path, "--vllm", "vllm")

    assert done.returncode == 1, done.stderr
    assert "ok    memory: llama-3.3-70b on an H200, KV cache" in done.stdout
    assert "FAIL  memory: llama-3.3-70b serves on an H200" in done.stdout
    assert "FAIL  memory: qwen3-8b on an H200, weights" in done.stdout


def test_running_before_training_says_what_to_do(tmp_path):
    done = lab("run", tmp_path, "skew", "--out", tmp_path)

    assert done.returncode == 2
    assert f"lab train {tmp_path}` first" in done.stderr


@pytest.fixture
def own_models(tmp_path):
    """The flags that name them. To the replay engine, the head of `v2-strong` is stale on v1."""
    flags = []
    for name, replays in {"target": "v1", "head": "head-v1", "stale-head": "head-refitted"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps({"replays": replays}))
        flags += [f"--{name}", tmp_path / name]
    return flags


@pytest.mark.servers
def test_the_traffic_experiment_pages_only_for_the_stale_head(own_models, tmp_path):
    rng = random.Random(0)
    texts = [("usual", made_up(name, 40, rng)) for name in ("python", "cpp") * 2900]
    texts += [("stories", made_up("prose", 40, rng)) for _ in range(600)]
    texts += [("stories", ["far too long "] * 20_000)]
    lines = [{"messages": [{"role": "user", "content": "".join(t)}], "kind": k} for k, t in texts]
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_bytes(msgspec.json.Encoder().encode_lines(lines))

    done = lab("traffic", prompts, *own_models, "--out", tmp_path, "--vllm", STAND_IN)

    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "traffic/result.json").read_text())
    usual, stories, stale, rollback = result["phases"]
    assert (stories["name"], stories["records"], stories["refused"]) == ("stories", 800, 1)
    assert stale["alpha"] < usual["alpha"] - 0.1 < rollback["alpha"]
    assert [(gate["canary"], gate["status"]) for gate in result["gates"]] == [("stale", 1)]
    records = read_saved(tmp_path / "traffic/records.jsonl.xz")
    assert {(record.draft, record.workload) for record in records} == {
        ("head-v1", None),
        ("head-refitted", None),
    }


def test_a_head_that_is_no_model_is_refused_before_any_server_starts(own_models, tmp_path):
    done = lab("traffic", "prompts.jsonl", *own_models, "--head", tmp_path, "--out", tmp_path)

    assert done.returncode == 2
    assert "neither a folder with a config.json nor a hub name" in done.stderr
