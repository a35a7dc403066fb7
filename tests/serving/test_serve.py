import json
import os
import re
import sys
from pathlib import Path

import psutil
import pytest

from specwatch.network import Address
from specwatch.serving.preflight.configs import ModelConfig
from specwatch.serving.preflight.memory import target_footprint
from specwatch.serving.preflight.shapes import target_of
from specwatch.serving.profiles.command import engine_command
from specwatch.serving.profiles.profile import built_in_profiles, load_profile
from tests.support.model_configs import (
    ASSISTANT,
    DFLASH,
    DSPARK,
    SMALL,
    TARGET,
    WITH_DSPARK,
    WITH_MTP,
    rope,
    write_model,
)
from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.vllm_parser import parsed_by_vllm

HERE = Address("127.0.0.1", 8000)


@pytest.fixture
def plan(cli):
    def dry_run(profile, *flags):
        status, out, err = cli("serve", profile, "--dry-run", "--json", *flags)
        assert status == 0, err
        return json.loads(out)

    return dry_run


@pytest.fixture
def profile(tmp_path):
    def write(text):
        (tmp_path / "profile.yaml").write_text(text)
        return tmp_path / "profile.yaml"

    return write


def value(words, flag):
    return words[words.index(flag) + 1]


def speculation(planned):
    return json.loads(value(planned["engine"], "--speculative-config"))


def test_a_profile_becomes_an_engine_with_the_tap_and_a_sidecar_on_its_socket(plan):
    planned = plan("qwen3-8b", "--", "--max-num-seqs", "64")
    assert planned["engine"][:3] == ["vllm", "serve", "Qwen/Qwen3-8B"]
    assert planned["engine"][-2:] == ["--max-num-seqs", "64"]
    assert planned["env"]["SPECWATCH_TAP"] == value(planned["sidecar"], "--tap")
    assert planned["env"]["SPECWATCH_TAP"].startswith(os.environ["XDG_STATE_HOME"])
    assert speculation(planned)["num_speculative_tokens"] == 3


def test_sglang_has_the_tap_and_the_relay(plan):
    planned = plan("gpt-oss-120b", "--engine", "sglang", "--k", 4, "--monitor", "127.0.0.1:1")
    assert value(planned["engine"], "--speculative-num-draft-tokens") == "5"
    assert value(planned["engine"], "--speculative-draft-model-path").startswith("lmsys/")
    assert value(planned["sidecar"], "--listen") == "127.0.0.1:8000"
    assert (planned["sidecar"][1], value(planned["engine"], "--port")) == ("collect", "8001")
    assert planned["env"] == {"SPECWATCH_TAP": value(planned["sidecar"], "--tap")}


def test_without_the_relay_sglang_takes_the_clients_address(plan):
    planned = plan("gpt-oss-120b", "--engine", "sglang", "--no-relay")
    assert value(planned["engine"], "--port") == "8000"
    assert "--listen" not in planned["sidecar"]
    assert planned["env"] == {"SPECWATCH_TAP": value(planned["sidecar"], "--tap")}


@pytest.fixture
def checked(cli, profile, tmp_path):
    def dry_run(target, method, draft=None, *flags):
        text = f"target: {write_model(tmp_path / 'target', target)}\nmethod: {method}\n"
        text += f"draft: {write_model(tmp_path / 'draft', draft)}" if draft else ""
        status, out, _ = cli("serve", profile(text), "--dry-run", "--json", *flags)
        report = json.loads(out)["check"]
        assert report["verdict"] == ("incompatible" if status else "compatible")
        return " ".join(p["message"] for p in report["problems"] if p["severity"] == "error")

    return dry_run


@pytest.mark.parametrize(
    ("target", "method", "draft", "error"),
    [
        (WITH_MTP, "mtp", None, "^$"),
        (WITH_DSPARK, "dspark", None, "^$"),
        (WITH_DSPARK, "mtp", None, "^$"),
        (TARGET, "mtp", ASSISTANT, "^$"),
        (TARGET, "dspark", DSPARK, "^$"),
        (TARGET, "draft_model", SMALL, "^$"),
        (TARGET, "draft_model", SMALL | {"num_hidden_layers": 1}, "^$"),
        (TARGET, "mtp", None, "shows no mtp layers"),
        (WITH_MTP, "dspark", None, "shows no dspark layers"),
        (WITH_DSPARK | {"model_type": "deepseek_v41"}, "mtp", None, "shows no mtp layers"),
        (WITH_DSPARK | {"num_hidden_layers": 35}, "dspark", None, "out of range"),
        (TARGET, "dspark", DFLASH, "made for dflash, not dspark"),
        (TARGET, "eagle3", SMALL, "made for draft_model, not eagle3"),
    ],
)
def test_each_methods_draft_is_checked(checked, target, method, draft, error):
    assert re.search(error, checked(target, method, draft))


def test_a_draft_in_a_subfolder_of_the_target_is_checked(checked, tmp_path):
    write_model(tmp_path / "target/dspark", DSPARK | {"hidden_size": 8})
    assert "hidden size" in checked(TARGET | {"model_type": "minimax_m3_vl"}, "dspark")


def test_a_length_that_the_engine_would_take_does_not_stop_it(checked, monkeypatch):
    long = (TARGET | rope("yarn", original=2**15), "dflash", DFLASH, "--max-model-len", 2**17)
    assert "context length" in checked(*long, "--engine-version", "0.36")
    assert checked(*long, "--engine-version", "0.26") == ""
    assert checked(*long, "--", "--hf-overrides", '{"max_position_embeddings": 131072}') == ""
    monkeypatch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
    assert checked(*long) == ""


@pytest.mark.parametrize(
    ("text", "on_vllm", "on_sglang"),
    [
        ("method: mtp", {"num_speculative_tokens": 1}, "NEXTN"),
        ("method: mtp\ndraft: a/c", {"model": "a/c", "num_speculative_tokens": 1}, "NEXTN"),
        ("method: dspark\nk: 5", {"num_speculative_tokens": 5}, "DSPARK"),
        (
            "method: draft_model\ndraft: a/c",
            {"model": "a/c", "num_speculative_tokens": 3},
            "STANDALONE",
        ),
        ("method: suffix", {"num_speculative_tokens": 8}, None),
    ],
)
def test_each_method_gets_only_the_settings_that_it_takes(
    plan, cli, profile, text, on_vllm, on_sglang
):
    path = profile(f"target: a/b\n{text}")
    assert speculation(plan(path)) == {"method": text.split()[1], **on_vllm}
    if on_sglang:
        words = plan(path, "--engine", "sglang")["engine"]
        assert value(words, "--speculative-algorithm") == on_sglang
    else:
        assert cli("serve", path, "--dry-run", "--engine", "sglang")[0] == 2


def test_k_by_batch_size(plan, profile):
    path = profile("target: a/b\ndraft: a/c\nk_by_batch: {2-8: 3, 1: 5, 9+: 0}")
    config = speculation(plan(path))
    assert config["num_speculative_tokens"] == 5
    assert config["num_speculative_tokens_per_batch_size"] == [[1, 1, 5], [2, 8, 3], [9, 4096, 0]]
    assert speculation(plan(path, "--method", "ngram"))["num_speculative_tokens"] == 3
    assert "--speculative-config" not in plan(path, "--method", "none")["engine"]


@pytest.mark.parametrize(
    ("ks", "version", "older_runner"),
    [("1: 6, 2+: 3", "0.31.0", True), ("1: 6, 2+: 3", "0.32.0", False), ("1+: 3", "0.26.0", False)],
)
def test_a_varying_k_avoids_the_model_runner_that_it_crashes(
    plan, profile, ks, version, older_runner
):
    path = profile(f"target: a/b\ndraft: a/c\nk_by_batch: {{{ks}}}")
    planned = plan(path, "--engine-version", version)
    assert planned["env"].get("VLLM_USE_V2_MODEL_RUNNER") == ("0" if older_runner else None)
    assert any("older model runner" in note for note in planned["notes"]) == older_runner


def test_sampled_drafts_take_memory_and_stay_with_their_method(plan, profile):
    config = json.dumps(load_profile("qwen3-8b").target_config)
    text = f"target: a/b\ndraft: a/c\nmax_model_len: 4096\ntarget_config: {config}\n"
    usual, sampled = plan(profile(text)), plan(path := profile(text + "sample_drafts: true"))
    assert speculation(sampled)["draft_sample_method"] == "probabilistic"
    assert speculation(sampled)["rejection_sample_method"] == "block"
    more_gib = sampled["memory"][0]["overhead_gib"] - usual["memory"][0]["overhead_gib"]
    assert more_gib == pytest.approx(1.7, abs=0.11)
    assert "probabilistic" not in str(sampled["fallback"]) + str(plan(path, "--method", "ngram"))


def test_p_eagle_runs_up_to_vllm_0_33_and_then_points_to_dflash(plan, cli):
    flags = ("--method", "p-eagle", "--engine-version")
    assert speculation(plan("gpt-oss-120b", *flags, "0.33.1"))["parallel_drafting"] is True
    status, _, err = cli("serve", "gpt-oss-120b", "--dry-run", *flags, "0.34.0")
    assert (status, "DFlash" in err) == (2, True)


def test_p_eagle_may_stop_at_large_batches(plan, profile):
    text = "target: a/b\nmethod: p-eagle\ndraft: c/d\nk_by_batch: {1-4: 7, 5+: 0}"
    ranges = speculation(plan(profile(text)))["num_speculative_tokens_per_batch_size"]
    assert [k for _, _, k in ranges] == [7, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: a/b\nmetod: none", "profile.yaml:2: unknown key `metod`; did you mean `method`?"),
        ("target: a/b\nmethod: eagel3", ":2: unknown value `eagel3` in `method`; did you mean"),
        ("target: a/b", "no eagle3 draft is named for vllm"),
        ("target: a/b\nmethod: draft_model", "no draft_model draft is named"),
        ("target: a/b\nmethod: ngram\nsample_drafts: true", "is for eagle3 on vLLM"),
        ("method: none", "missing required field `target`"),
        ("target: a/b\nmethod: ngram\nk_by_batch: {1-4: 3, 6+: 1}", "an overlap at batch 5"),
        ("target: a/b\nmethod: p-eagle\ndraft: c/d\nk_by_batch: {1-4: 7, 5+: 3}", "but crashes"),
    ],
)
def test_a_wrong_profile_gets_one_clear_line(cli, profile, text, message):
    status, _, err = cli("serve", profile(text), "--dry-run")
    assert (status, err.count("\n")) == (2, 1)
    assert message in err


@pytest.mark.parametrize(
    ("name", "billions"),
    [("llama-3.3-70b-fp8", 70.6), ("qwen3-coder-30b-a3b", 30.5), ("gpt-oss-120b", 116.8)],
)
def test_the_profiles_shapes_give_the_published_parameter_counts(name, billions):
    shape = target_of(ModelConfig(name, load_profile(name).target_config)).shape
    assert target_footprint(shape, None).weights_bytes / 2e9 == pytest.approx(billions, abs=0.15)


def test_memory_says_where_a_model_fits(plan):
    def fits(*flags):
        return {fit["gpu"]: fit["fits"] for fit in plan(*flags)["memory"]}

    assert fits("llama-3.3-70b-fp8") == {"H100": False, "H200": True}
    assert fits("llama-3.3-70b-fp8", "--gpus", 2) == {"H100": True, "H200": True}
    assert fits("llama-3.3-70b-awq") == {"H100": True, "H200": True}


def test_an_incompatible_draft_starts_nothing(cli, profile, tmp_path):
    sizes = {"hidden_size": 8, "vocab_size": 8, "num_hidden_layers": 8}
    (tmp_path / "target.json").write_text(json.dumps(sizes))
    (tmp_path / "draft.json").write_text(json.dumps({"hidden_size": 4, "draft_vocab_size": 8}))
    path = profile(f"target: {tmp_path}/target.json\ndraft: {tmp_path}/draft.json")
    status, _, err = cli("serve", path)
    assert (status, "error: hidden size" in err) == (1, True)


@pytest.mark.servers
def test_the_engine_outlives_its_sidecar_and_both_stop_together(processes, profile, tmp_path):
    port, admin = free_port(), f"127.0.0.1:{free_port()}"
    stand_in = tmp_path / "vllm"  # the replay engine, under vLLM's name
    stand_in.write_text(
        f"#!/bin/sh\nexec {sys.executable} -m specwatch.serving.replay "
        f'--listen 127.0.0.1:{port} --tap "$SPECWATCH_TAP"\n'
    )
    stand_in.chmod(0o755)
    serve = processes.start(
        "serve",
        *(*SPECWATCH, "serve", profile("target: a/b\nmethod: ngram")),
        *("--address", f"127.0.0.1:{port}", "--admin", admin),
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "VLLM_PLUGINS": "theirs"},
    )

    def tapped():
        return metric(get(f"http://{admin}/metrics"), "specwatch_tap_connected")

    wait_until(tapped, "the tap")
    children = psutil.Process(serve.pid).children()
    [sidecar] = [child for child in children if "up" in child.cmdline()]
    [engine] = [child for child in children if child != sidecar]
    assert engine.environ()["VLLM_PLUGINS"] == "specwatch_tap,theirs"
    assert Path(engine.environ()["PYTHONPATH"].split(os.pathsep)[0], "specwatch_tap").is_dir()
    sidecar.kill()
    wait_until(lambda: not sidecar.is_running(), "the sidecar to die")
    wait_until(tapped, "a new sidecar")
    assert engine.is_running()
    children = psutil.Process(serve.pid).children(recursive=True)
    serve.terminate()
    assert serve.wait(60) == 0
    assert [child for child in children if child.is_running()] == []


@pytest.mark.servers
def test_every_built_in_profile_passes_vllms_own_argument_parser():
    commands = [
        engine_command(load_profile(name, method=method, **extra), HERE)
        for name in built_in_profiles()
        for method in (*load_profile(name).drafts, "mtp", "dspark", "ngram", "suffix", "none")
        for later_k in [0 if method == "p-eagle" else 2]
        for extra in ({}, {"k_by_batch": {"1": 4, "2+": later_k}, "kv_cache": "fp8"})
    ]
    commands.append(engine_command(load_profile("qwen3-8b", sample_drafts=True), HERE))
    assert len(parsed_by_vllm([words[1:] for words in commands])) == len(commands) > 30


def test_a_password_for_the_monitor_stays_out_of_the_sidecars_command(cli):
    monitor = ("--monitor", "https://ada:sesame@monitor.example")
    status, out, err = cli("serve", "qwen3-8b", "--dry-run", *monitor)
    assert (status, "sesame" in out + err, "SPECWATCH_MONITOR=" in out) == (0, False, True)
