"""The estimate of `serve --dry-run`, beside what vLLM 0.26 reported on GPUs."""

import csv
import json
from dataclasses import replace

import pytest

from specwatch.serving.lab.experiments import memory
from specwatch.serving.preflight.configs import ModelConfig
from specwatch.serving.preflight.memory import GIB, older_sampler_bytes
from specwatch.serving.preflight.shapes import target_of
from specwatch.serving.profiles.profile import load_profile
from tests.support.processes import ROOT

H100 = ROOT / "benchmarks/h100/memory"
GPUS = ("H100", "H200")
CODER = target_of(ModelConfig("coder", load_profile("qwen3-coder-30b-a3b").target_config)).shape


@pytest.fixture
def plan(cli, monkeypatch):
    monkeypatch.setattr("specwatch.cli.serve.engine_version", lambda _: None)

    def dry_run(profile, *flags):
        status, out, err = cli("serve", profile, "--dry-run", "--json", *flags)
        assert status == 0, err
        return json.loads(out)

    return dry_run


def overhead_gib(planned):
    return planned["memory"][0]["overhead_gib"]


@pytest.mark.parametrize(
    ("gpu", "case", "log"),
    [
        ("H100", 0, H100 / "qwen3-8b.txt"),
        ("H100", 1, H100 / "qwen3-coder-30b-a3b.txt"),
        ("H200", 0, ROOT / "benchmarks/h200/llama-3.3-70b.txt"),
    ],
)
def test_weights_and_cache_are_within_a_tenth_of_vllms_log(plan, tmp_path, gpu, case, log):
    profile = memory.write_profile(memory.CASES_BY_GPU[gpu][case], tmp_path)
    fit = plan(profile, "--engine-version", "0.26.0")["memory"][GPUS.index(gpu)]
    estimate = (fit["weights_gib"], fit["kv_cache_gib"])
    assert estimate == pytest.approx(memory.logged_gib(log.read_text()), rel=memory.MAX_ERROR)


@pytest.mark.parametrize(
    "row", list(csv.DictReader((H100 / "older-runner-peaks.csv").read_text().splitlines()))
)
def test_the_older_runners_peak_is_what_an_h100_showed(row):
    shape = replace(CODER, vocabulary=int(row["vocabulary"]))
    estimate = older_sampler_bytes(shape, speculating=row["method"] != "none")
    assert estimate / GIB == pytest.approx(float(row["peak_gib"]), abs=0.1)


@pytest.mark.parametrize(
    ("profile", "last_older", "first_newer"),
    [
        (["qwen3-coder-30b-a3b"], "0.28.1", "0.29"),
        (["qwen3-coder-30b-a3b", "--method", "none"], "0.28.1", "0.29"),
        (["qwen3-8b", "--method", "ngram"], "0.31", "0.32"),
    ],
)
def test_the_older_runner_is_counted_only_in_the_releases_that_use_it(
    plan, profile, last_older, first_newer
):
    older, newer = (plan(*profile, "--engine-version", v) for v in (last_older, first_newer))
    unknown = plan(*profile)
    assert overhead_gib(older) > overhead_gib(newer) + 1
    assert unknown["memory"] == newer["memory"]
    assert "--engine-version" in unknown["notes"][-1]
    assert older["notes"] == newer["notes"] == []


def test_p_eagle_and_a_varying_k_have_the_older_runner_on_a_dense_target_too(plan, tmp_path):
    (tmp_path / "varying.yaml").write_text(
        (ROOT / "serving/profiles/qwen3-8b.yaml").read_text() + "k_by_batch: {1-8: 3, 9+: 0}\n"
    )
    serial = plan("qwen3-8b", "--engine-version", "0.26")
    varying = plan(tmp_path / "varying.yaml", "--engine-version", "0.26")
    parallel = plan("qwen3-8b", "--method", "p-eagle")
    assert overhead_gib(varying) == overhead_gib(parallel) > overhead_gib(serial) + 3
    assert plan("qwen3-8b")["notes"] == []


def test_the_installed_release_is_asked_for_where_the_estimate_needs_it(plan, monkeypatch):
    named = plan("qwen3-coder-30b-a3b", "--engine-version", "0.26")
    monkeypatch.setattr("specwatch.cli.serve.engine_version", lambda _: "0.26.0")
    assert plan("qwen3-coder-30b-a3b")["memory"] == named["memory"]
    assert plan("qwen3-coder-30b-a3b", "--engine", "sglang")["memory"] != named["memory"]
