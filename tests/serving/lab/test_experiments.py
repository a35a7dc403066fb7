"""The lab's experiments from its command line, with the replay engine in vLLM's place."""

import json
import shlex
import subprocess
import sys

import msgspec
import pytest

from specwatch.serving.lab.workspace import WORKLOADS, Prompt, Workspace
from tests.support.processes import ROOT

STAND_IN = shlex.join([sys.executable, str(ROOT / "tests/support/lab_engine.py")])


def lab(*arguments):
    command = [sys.executable, "-m", "specwatch.serving.lab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def models(tmp_path):
    workspace = Workspace(tmp_path / "models")
    workspace.head("v1").mkdir(parents=True)
    for version in ("v1", "v2-strong"):
        workspace.target(version).mkdir()
        (workspace.target(version) / "config.json").write_text(json.dumps({"replays": version}))
    prompts = [Prompt(f"{name} prompt {n}", name) for n in range(3000) for name in WORKLOADS]
    workspace.prompts.write_bytes(msgspec.json.Encoder().encode_lines(prompts))
    workspace.training_report.write_text("[]")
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


@pytest.mark.servers
def test_an_engine_that_dies_is_named_with_its_log(models, tmp_path):
    done = lab("run", models, "gate", "--out", tmp_path, "--vllm", "false")

    assert done.returncode == 3
    assert "exited with status 1; see" in done.stderr and "Traceback" not in done.stderr


def test_running_before_training_says_what_to_do(tmp_path):
    done = lab("run", tmp_path, "skew", "--out", tmp_path)

    assert done.returncode == 2
    assert f"lab train {tmp_path}` first" in done.stderr
