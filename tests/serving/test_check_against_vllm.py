"""`check` beside the official vLLM wheel's own config code, which one process runs for all."""

import json
import os
import re
import subprocess

import pytest

from specwatch.serving.preflight.configs import ModelConfig
from specwatch.serving.preflight.shapes import draft_of, target_of
from specwatch.serving.profiles.checks import check_profile
from specwatch.serving.profiles.profile import Profile
from tests.support.engines import OFFLINE
from tests.support.model_configs import (
    DFLASH,
    DSPARK,
    K3_DSPARK,
    SMALL,
    SPECFORGE,
    TARGET,
    WITH_MTP,
    rope,
    write_model,
)
from tests.support.processes import require
from tests.support.vllm import ENVIRONMENT

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

CONFIGURE = """
import json, sys
from vllm.config import ModelConfig, ParallelConfig, SpeculativeConfig, VllmConfig
from vllm.model_executor.models import registry
from vllm.v1.worker.gpu.spec_decode.eagle.eagle3_utils import get_eagle3_aux_layers_from_config

registry._run_in_subprocess = lambda inspect: inspect()  # or else each architecture starts Python

def configure(target, draft, method, length):
    model = ModelConfig(model=target, max_model_len=length, skip_tokenizer_init=True)
    speculation = SpeculativeConfig(
        target_model_config=model, target_parallel_config=ParallelConfig(),
        model=draft, method=method, num_speculative_tokens=1,
    )
    if method == "draft_model" and "MTP" in speculation.draft_model_config.architectures[0]:
        return {"refused": "only the MTP layers are loaded, and they cannot run alone"}
    config = object.__new__(VllmConfig)  # the rest of it is about the device
    config.model_config, config.speculative_config = model, speculation
    config._limit_max_model_len_to_draft()
    return {"length": model.max_model_len, "taps": get_eagle3_aux_layers_from_config(speculation)}

answers = []
for pair in json.load(sys.stdin):
    try:
        answers.append(configure(*pair))
    except ValueError as error:
        answers.append({"refused": str(error)})
print(json.dumps(answers))
"""
SHORT = {"max_position_embeddings": 2048}
LLAMA = TARGET | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
LLAMA_3 = rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)
LONGROPE = rope("longrope", short_factor=[1.0] * 64, long_factor=[2.0] * 64) | {
    "original_max_position_embeddings": 8192
}
# The target, the draft, the method, max_model_len, and the words with which vLLM refuses.
PAIRS = [
    (TARGET, DFLASH, "dflash", None, None),
    (TARGET, DFLASH, "dflash", 40961, "greater than the derived"),
    (TARGET | rope("yarn", original=32768), DFLASH, "dflash", None, None),
    (TARGET | rope("yarn", original=32768), DFLASH, "dflash", 131072, "greater than the derived"),
    (TARGET | rope("linear"), DFLASH, "dflash", None, None),
    (TARGET | rope("dynamic"), DFLASH, "dflash", 163840, None),
    (TARGET | rope("dynamic"), DFLASH, "dflash", 163841, "greater than the derived"),
    (LLAMA | LLAMA_3, SPECFORGE | SHORT | LLAMA_3, "eagle3", None, None),
    (LLAMA | LONGROPE, SPECFORGE, "eagle3", None, None),
    (LLAMA | LONGROPE, SPECFORGE, "eagle3", 40960, None),
    (TARGET | {"seq_length": 8192}, DFLASH, "dflash", None, None),
    (TARGET | {"model_max_length": 65536}, DFLASH, "dflash", None, None),
    (TARGET, SPECFORGE | SHORT, "eagle3", None, None),
    (TARGET, SPECFORGE | SHORT | rope("dynamic"), "eagle3", None, None),
    (TARGET, DFLASH | rope("yarn"), "dflash", None, None),
    (TARGET, DFLASH | rope("yarn"), "dflash", 40000, None),
    (TARGET, DFLASH | rope("yarn"), "dflash", 32768, None),
    (TARGET, DSPARK | SHORT | rope("yarn", factor=8.0), "dspark", None, None),
    (TARGET, DSPARK, "dspark", None, None),
    (TARGET, DSPARK, "dflash", None, "is a 'dspark' checkpoint"),
    (TARGET, DFLASH | {"architectures": ["DSparkDraftModel"]}, "dspark", None, None),
    (TARGET, DFLASH, "draft_model", None, "is a 'dflash' checkpoint"),
    (TARGET, K3_DSPARK, "dspark", None, None),
    (TARGET, K3_DSPARK | {"num_target_layers": 36}, "dspark", None, "matching num_target_layers"),
    (TARGET, SMALL, "draft_model", None, None),
    (TARGET, SMALL | SHORT, "draft_model", None, None),
    (TARGET, SMALL | SHORT | rope("yarn"), "draft_model", None, None),
    (TARGET | {"vocab_size": 152064}, SMALL, "draft_model", None, "same vocabulary size"),
    (TARGET, WITH_MTP, "draft_model", None, "only the MTP layers"),
    (WITH_MTP, None, "mtp", None, None),
    (WITH_MTP | rope("yarn"), None, "mtp", None, None),
]


def test_verdicts_lengths_and_tapped_layers_are_vllms(tmp_path):
    places = [
        (
            write_model(tmp_path / f"target{n}", target),
            draft and write_model(tmp_path / f"draft{n}", draft),
            method,
            length,
        )
        for n, (target, draft, method, length, _) in enumerate(PAIRS)
    ]
    variables = OFFLINE | {"VLLM_NO_USAGE_STATS": 1, "VLLM_CACHE_ROOT": ENVIRONMENT / "cache"}
    run = subprocess.run(
        [require(ENVIRONMENT / "bin" / "python", ".ci/install-vllm"), "-c", CONFIGURE],
        input=json.dumps(places),
        capture_output=True,
        text=True,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    assert run.returncode == 0, run.stderr[-2000:]
    answers = json.loads(run.stdout.splitlines()[-1])

    for pair, place, answer in zip(PAIRS, places, answers, strict=True):
        target, draft, method, length, refusal = pair
        profile = Profile(target=place[0], draft=place[1], method=method, max_model_len=length)
        report = check_profile(profile, None, download=False)
        if refusal:
            assert refusal in answer.get("refused", ""), place
            assert report.verdict == "incompatible", place
            continue
        assert (report.verdict, answer.get("refused")) == ("compatible", None), place
        lowered = re.search(r"max_model_len from \d+ to (\d+)", str(report.problems))
        served = length or target_of(ModelConfig(None, target)).shape.context.default
        assert (int(lowered[1]) if lowered else served) == answer["length"], place
        if method in ("dflash", "dspark"):
            ours = draft_of(ModelConfig(None, draft))
            assert [n + ours.tap_offset for n in ours.tapped_layers] == answer["taps"], place
