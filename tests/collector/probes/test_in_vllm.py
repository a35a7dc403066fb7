"""Probes against the official vLLM wheel, with a scripted model."""

import json

import aiohttp
import pytest

from specwatch.cli.gate.replicas import reach
from specwatch.collector.probes.prompts import load_prompts
from specwatch.settings.model import Settings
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


async def test_the_built_in_chats_pass_the_template_and_those_too_long_are_skipped(vllm):
    prompts = load_prompts(None)
    async with aiohttp.ClientSession() as session:
        engine = await reach(session, vllm.url, prompts, Settings())
        tried = [await engine.probe(prompt.name, 0) for prompt in prompts]
    assert {each.result for each in tried} == {"measured", "refused"}
    records = [each.record for each in tried if each.record]
    assert all(r.batch and r.finish_reason and r.first_token_s <= r.duration_s for r in records)
    answered = {record.probe.prompt for record in records}
    skipped = [prompt for prompt in prompts if prompt.name not in answered]
    assert 0 < len(skipped) <= 4  # the context has 2,048 tokens
    assert all(len(prompt.in_other_form().body["prompt"]) > 2500 for prompt in skipped)
