"""Probes against the official vLLM wheel, with a scripted model."""

import json

import pytest

from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.replay import post

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("vllm"), pytest.mark.timeout(900)]


@pytest.mark.parametrize("source", ["tap", "stats"])
def test_a_round_equals_vllms_own_counters_and_is_no_traffic(vllm, processes, tmp_path, source):
    prompts = tmp_path / "prompts.jsonl"
    lines = [{"prompt": f"Probe {number}"} for number in range(15)]
    lines.append({"messages": [{"role": "user", "content": "Hello"}]})
    prompts.write_text("\n".join(map(json.dumps, lines)))
    admin = f"127.0.0.1:{free_port()}"
    flags = ["--upstream", vllm.url, "--admin", admin]
    flags += ["--tap", vllm.tap_socket] if source == "tap" else []
    env = {"SPECWATCH_PROBES_PROMPTS": prompts}
    processes.start("collector", *SPECWATCH, "collect", *flags, env=env)

    def exported(name):
        return metric(get(f"http://{admin}/metrics"), f"specwatch_{name}")

    wait_until(lambda: exported("identity_info") and exported("engine_up"), "the engine")
    before = vllm.counters()
    report = post(f"http://{admin}/api/v1/probes", {}, timeout_s=600)

    assert (report["problem"], len(report["probes"])) == (None, 16)
    assert all(record["probe"]["fingerprint"] for record in report["probes"])
    counted = [now - then for now, then in zip(vllm.counters(), before, strict=True)]
    names = ("verify_steps", "draft_tokens", "accepted_tokens")
    assert [exported(f"probe_{name}_total") for name in names] == counted
    assert not exported("requests_total")
