import json
import os
import signal
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from specwatch.prompts import Prompt
from specwatch.serving.bench.arms import parse_arms
from specwatch.serving.bench.plan import Load, Plan
from specwatch.serving.bench.runner import Benchmark, empty_results
from tests.support.processes import SPECWATCH, free_port, wait_until
from tests.support.replay import ReplayEngine

QUICK = ("--max-tokens", 24, "--requests", 16)
TOKEN = b'data: {"choices": [{"text": "a b "}]}\n\n'
END = b'data: {"choices": [], "usage": {"completion_tokens": 7}}\n\ndata: [DONE]\n\n'


class Silent:
    def begin(self, what, requests):
        return lambda: None

    def finished(self, cell):
        pass


async def run_scripted(tmp_path, reply, load):
    """Two arms on a scripted server. Return the results, and each request with its arm."""
    seen = []

    async def complete(request):
        seen.append((request.match_info["arm"], await request.json()))
        return web.Response(body=reply(len(seen)), content_type="text/event-stream")

    async def models(request):
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]})

    app = web.Application()
    app.add_routes([web.post("/{arm}/v1/completions", complete), web.get("/{a}/v1/models", models)])
    prompts = [Prompt(f"prompt {n}", "w") for n in range(3)]
    plan = Plan(prompts=prompts, loads=[load], quality_prompts=0)
    results = empty_results(plan, None, None)
    async with TestServer(app) as server:
        arms = parse_arms(tuple(f"{arm}={server.make_url(f'/{arm}')}" for arm in "ab"))
        await Benchmark(plan, results, Silent()).run(arms, tmp_path)
    return results, seen


async def run_on(app, tmp_path):
    plan = Plan(prompts=[Prompt("Hi", "w")], loads=[Load(1, requests=4)])
    results = empty_results(plan, None, None)
    async with TestServer(app) as server:
        arms = parse_arms((f"a={server.make_url('')}",))
        await Benchmark(plan, results, Silent()).run(arms, tmp_path)
    return results


@pytest.mark.slow
async def test_arms_take_turns_with_the_same_prompts_and_never_a_warm_cache(tmp_path):
    results, seen = await run_scripted(tmp_path, lambda n: TOKEN + END, Load(1, requests=8))
    assert "".join(arm for arm, _ in seen) == "aabb" + "aaaabbbb" + "bbbbaaaa"
    prompts = {arm: [body["prompt"] for name, body in seen if name == arm] for arm in "ab"}
    assert prompts["a"] == prompts["b"]
    assert len({(body["cache_salt"], body["prompt"]) for _, body in seen}) == len(seen)
    assert [cell.output_tokens for cell in results.cells] == [8 * 7, 8 * 7]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (TOKEN + b'data: {"error": {"message": "dead"}}\n\n', "the stream failed: dead"),
        (TOKEN, "the stream was cut off"),
        (b"<html>", "the answer was no completion"),
        (
            TOKEN + b'data: {"object": "error", "message": "dead"}\n\n' + END,
            "the stream failed: dead",
        ),
        (
            b'data: {"choices": [{"finish_reason": "abort"}]}\n\n' + END,
            "the server ended it with `abort`",
        ),
    ],
)
async def test_a_failure_with_status_200_is_counted(tmp_path, failure, cause):
    results, _ = await run_scripted(
        tmp_path, lambda n: TOKEN + END if n % 2 else failure, Load(1, requests=4)
    )
    assert [cell.errors for cell in results.cells] == [{cause: 2}] * 2


async def test_a_server_with_only_a_chat_route_that_does_not_stream_is_measured(tmp_path):
    async def chat(request):
        assert "model" not in await request.json()
        choices = [{"message": {"content": "Hello"}}]
        return web.json_response({"choices": choices, "usage": {"completion_tokens": 7}})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    results = await run_on(app, tmp_path)
    (cell,) = results.cells
    assert (cell.failures, cell.output_tokens, cell.ttft_p50_s) == (0, 4 * 7, None)
    assert "as chat messages" in results.note


@pytest.mark.parametrize(
    ("engine", "page"),
    [
        ("sglang", "sglang:spec_accept_length 2.5\nsglang:generation_tokens_total {tokens}\n"),
        (
            "vllm",
            "vllm:spec_decode_num_drafts_total {steps}\n"
            "vllm:spec_decode_num_draft_tokens_total {drafted}\n"
            "vllm:spec_decode_num_accepted_tokens_total {accepted}\n",
        ),
    ],
)
async def test_an_engine_that_gives_no_name_is_known_by_its_counters(tmp_path, engine, page):
    bodies = []

    async def complete(request):
        bodies.append(await request.json())
        return web.Response(body=TOKEN + END)

    async def metrics(request):
        n = len(bodies)
        return web.Response(
            text=page.format(tokens=5 * n, steps=2 * n, drafted=6 * n, accepted=3 * n)
        )

    app = web.Application()
    app.add_routes([web.post("/v1/completions", complete), web.get("/metrics", metrics)])
    results = await run_on(app, tmp_path)
    assert (results.arms[0].engine, results.cells[0].acceptance.acceptance_length) == (engine, 2.5)
    assert all("cache_salt" in body for body in bodies)


@pytest.mark.slow
async def test_an_open_loop_sends_every_request(tmp_path):
    load = Load(rate=500, requests=20)
    results, _ = await run_scripted(tmp_path, lambda n: TOKEN + END, load)
    assert [(c.concurrency, c.rate, c.requests) for c in results.cells] == [(None, 500, 20)] * 2


@pytest.mark.servers
def test_a_whole_run_on_replay_engines(cli, processes, tmp_path):
    odd = "<b>|skewed"
    engines = {
        "none": ReplayEngine(processes, "none", wait=False, draft="none"),
        "eagle3": ReplayEngine(processes, "eagle3", wait=False),
        odd: ReplayEngine(processes, "skewed", wait=False, target="v2-strong", stats=False),
    }
    for engine in engines.values():
        engine.wait()
    arms = [f"--arm={name}={engine.url}/v1" for name, engine in engines.items()]
    flags = ("--concurrency", "2,4", "--gpu-hour-price", 3.6, "--out", tmp_path, "--json")
    status, out, _ = cli("bench", *arms, *QUICK, *flags)
    results = json.loads(out)
    assert (status, results) == (0, json.loads((tmp_path / "results.json").read_text()))
    assert [(c["concurrency"], c["requests"], c["failures"]) for c in results["cells"]] == [
        (clients, 16, 0) for clients in (2, 4) for _ in engines
    ]
    none, eagle3, skewed = results["arms"]
    assert [arm["acceptance_from"] for arm in results["arms"]] == [None, "responses", "counters"]
    for workload in ("chat", "code", "math"):
        alphas = [arm["acceptance_by_workload"][workload]["alpha"] for arm in (eagle3, skewed)]
        assert 0 < min(alphas) <= max(alphas) < 1
    parts = results["cells"][1]["by_workload"]
    assert sorted(parts) == ["chat", "code", "math"]
    assert sum(part["requests"] for part in parts.values()) == 16
    assert "## By workload" in (tmp_path / "report.md").read_text()
    assert min(arm["agreement"]["identical_ratio"] for arm in (none, eagle3)) > 0.5
    assert skewed["agreement"]["identical_ratio"] < 0.2
    cell = results["cells"][0]
    assert cell["dollars_per_million_tokens"] == pytest.approx(1000 / cell["output_tokens_per_s"])
    assert "&lt;b&gt;|skewed" in (tmp_path / "report.html").read_text()
    assert odd not in (tmp_path / "report.html").read_text() + (tmp_path / "report.md").read_text()


@pytest.mark.servers
def test_ctrl_c_keeps_the_finished_cells(processes, tmp_path):
    engine = ReplayEngine(processes)
    flags = ("--concurrency", 4, "--rate", 0.01, "--out", tmp_path)
    bench = processes.start("bench", *SPECWATCH, "bench", f"--arm=a={engine.url}", *QUICK, *flags)
    wait_until((tmp_path / "report.html").exists, "the first cell")
    bench.send_signal(signal.SIGINT)
    assert bench.wait(60) == 130
    results = json.loads((tmp_path / "results.json").read_text())
    assert ([cell["concurrency"] for cell in results["cells"]], results["complete"]) == ([4], False)
    assert "Traceback" not in processes.log("bench")


@pytest.mark.servers
def test_arms_from_profiles_are_started_one_after_another(cli, tmp_path, monkeypatch):
    stand_in = tmp_path / "vllm"  # the replay engine, under vLLM's name
    stand_in.write_text(
        '#!/bin/sh\nwhile [ "$1" != --port ]; do shift; done\n'
        f'exec {sys.executable} -m specwatch.serving.replay --listen "127.0.0.1:$2" --step-ms 1\n'
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    arms = ("--arm", "none=qwen3-8b:none", "--arm", "eagle3=qwen3-8b")
    status, out, _ = cli("bench", *arms, *QUICK, "--concurrency", 4, "--out", tmp_path)
    assert status == 0
    assert "The arms ran one after another" in out
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["cells"][1]["speedup"]
    assert results["arms"][1]["method"] == "eagle3"


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--arm=http://127.0.0.1:1"], 2, "expected NAME=URL"),
        (["--arm=a=127.0.0.1:1", "--arm=a=127.0.0.1:2"], 2, "the same name"),
        (["--arm=a=127.0.0.1:1", "--concurrency=1,x"], 2, "--concurrency: expected numbers"),
        (["--arm=a=127.0.0.1:1", "--requests=1,2"], 2, "one for each of 3 loads"),
        (["--arm=a=127.0.0.1:1", "--gpu=b=H100"], 2, "--gpu: expected ARM=NAME, where ARM is a"),
        (["--arm=a=127.0.0.1:1", "--prompts=missing.txt"], 2, "cannot read missing.txt"),
        (["--arm=a=127.0.0.1:{port}"], 3, "arm a: cannot read"),
    ],
)
def test_bad_usage_gets_one_line(cli, tmp_path, flags, status, message):
    seen, _, err = cli("bench", *(f.format(port=free_port()) for f in flags), "--out", tmp_path)
    assert (seen, message in err, err.count("\n")) == (status, True, 1)
