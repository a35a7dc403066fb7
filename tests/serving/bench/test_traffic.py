"""What `specwatch bench` sends for a row, and what its report says of that."""

import itertools
import json
import os
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from specwatch.serving.bench import machine

pytestmark = pytest.mark.slow
ASK = [{"role": "user", "content": "Weather?"}]
FIELDS = {
    "tools": [{"type": "function", "function": {"name": "secret", "parameters": {}}}],
    "tool_choice": "required",
    "response_format": {"type": "json_object"},
    "chat_template_kwargs": {"enable_thinking": False},
    "model": "lora",
    "max_tokens": 40,
    "min_tokens": 30,
    "temperature": 0.2,
    "top_p": 0.9,
    "stop": ["END"],
    "n": 2,
}
COUNTERS = "".join(
    f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{n}"}} 0\n' for n in range(3)
)


class Engine(BaseHTTPRequestHandler):
    """Serves `base`, and `lora` under /a and /b. It answers with a tool call, split under /b."""

    ids = itertools.count()

    def log_message(self, *arguments):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    @property
    def models(self):
        return ["base", "lora"] if self.path[1] in "ab" else ["base"]

    def do_GET(self):
        if self.path.endswith("/models"):
            listed = [{"id": name, "owned_by": "vllm"} for name in self.models]
            self.reply(200, json.dumps({"data": listed}))
        elif self.path.endswith("/metrics"):
            self.reply(200, "vllm:generation_tokens_total 1\n" + COUNTERS * (self.path[1] == "b"))
        else:
            self.reply(404, "")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "prompt" in body or body["model"] not in [*self.models, "on-demand"]:
            return self.reply(404, "{}")
        self.server.seen.append(body)
        pieces = ['{"x"', ":1}"] if self.path[1] == "b" else ['{"x":1}']
        calls = [{"id": f"call-{next(self.ids)}", "function": {"name": "f"}}]
        calls += [{"function": {"arguments": piece}} for piece in pieces]
        events = [
            {"choices": [{"index": n, "delta": {"tool_calls": [call]}}]}
            for call in calls
            for n in range(body.get("n", 1))
        ]
        events.append({"choices": [], "usage": {"completion_tokens": 5 * body.get("n", 1)}})
        lines = [*map(json.dumps, events), "[DONE]"]
        return self.reply(200, "".join(f"data: {line}\n\n" for line in lines))


@pytest.fixture
def bench(cli, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Engine)
    server.seen = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def run(row, *flags, arms="ab"):
        (tmp_path / "rows.jsonl").write_text(json.dumps(row))
        status, _, err = cli(
            "bench",
            *(f"--arm={arm}=http://127.0.0.1:{server.server_port}/{arm}" for arm in arms),
            *("--prompts", tmp_path / "rows.jsonl", "--out", tmp_path, "--concurrency=1"),
            *("--requests=5", "--quality-prompts=0", *flags),
        )
        if status:
            return SimpleNamespace(status=status, err=err)
        results = json.loads((tmp_path / "results.json").read_text())
        report = (tmp_path / "report.md").read_text().replace("\\", "")
        return SimpleNamespace(sent=server.seen, results=results, report=report)

    yield run
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("row", "flags"),
    [({"messages": ASK}, []), ({"prompt": "Weather?"}, ["--chat"]), ({"prompt": "Weather?"}, [])],
    ids=["a chat", "--chat", "a server without completions"],
)
def test_every_request_has_the_fields_of_its_row(bench, row, flags):
    fields = FIELDS if "messages" in row else {"model": "lora", "top_p": 0.9, "max_tokens": 40}
    run = bench(row | fields, *flags)
    assert len(run.sent) >= 14
    assert all(body.items() >= (fields | {"messages": ASK}).items() for body in run.sent)
    assert "| top_p | 0.9 | sent | 1 |" in run.report
    assert "secret" not in run.report + json.dumps(run.results)


def test_a_flag_that_is_given_wins_even_at_its_default_and_the_report_says_so(bench):
    flags = ("--temperature=0.7", "--max-tokens=8", "--model=base", "--ignore-eos")
    run = bench({"messages": ASK, "id": 7} | FIELDS, *flags)
    names = ("temperature", "max_tokens", "min_tokens", "model", "ignore_eos", "stop", "top_p")
    assert {tuple(map(body.get, names)) for body in run.sent} == {
        (0.7, 8, 8, "base", True, None, 0.9)
    }
    assert "| temperature | 0.2 | replaced by --temperature | 1 |" in run.report
    assert "stop (--ignore-eos)" in " ".join(run.results["warnings"])
    assert "rows that had each: id (1)." in run.report


def test_greedy_outputs_keep_the_fields_and_equal_tool_calls_agree(bench):
    run = bench({"messages": ASK} | FIELDS, "--quality-prompts=1")
    greedy = [body for body in run.sent if body["temperature"] == 0]
    kept = {name: FIELDS[name] for name in FIELDS.keys() - {"temperature", "n"}}
    assert [body.items() >= kept.items() and "n" not in body for body in greedy] == [True] * 3
    assert [arm["agreement"]["identical_ratio"] for arm in run.results["arms"]] == [1, 1]


@pytest.mark.parametrize(
    ("named", "sent", "warning"),
    [
        (
            "gpt-4o",
            "base",
            "a does not serve `gpt-4o`, which rows name, so those rows went to base",
        ),
        ("on-demand", "on-demand", "a took requests for `on-demand`, which it does not list"),
    ],
)
def test_a_model_that_no_arm_lists_is_tried(bench, named, sent, warning):
    run = bench({"messages": ASK, "model": named})
    assert {body["model"] for body in run.sent if body["messages"] == ASK} == {sent}
    assert warning in run.report


@pytest.mark.parametrize("arms", ["ac", "ca"])
def test_an_adapter_is_never_compared_with_a_base_model(bench, arms):
    run = bench({"messages": ASK, "model": "lora"}, arms=arms)
    assert (run.status, "arm a takes and arm c refuses" in run.err) == (2, True)


def test_the_report_says_what_it_does_not_know_and_has_no_goal_of_its_own(bench):
    run = bench({"messages": ASK})
    for gap in ("unknown GPU", "unknown method", "--method b=NAME", "--gpu b=NAME", "no cost"):
        assert gap in run.report
    assert "best against a" in run.results["conclusion"][-1]
    assert "reached" not in run.report


def test_the_report_has_what_the_user_says(bench):
    flags = ("--gpu=b=H200", "--gpu=H100", "--method=b=eagle3", "--goal=900", "--gpu-hour-price=3")
    run = bench({"messages": ASK}, *flags)
    assert re.search(r"^- a .*H100.*\n- b .*eagle3.*k = 3.*H200", run.report, re.MULTILINE)
    assert "900× was not reached" in run.report
    assert "no cost" not in run.report


def test_a_gpu_is_named_only_if_it_is_the_arms(monkeypatch):
    nvml = SimpleNamespace(
        NVMLError=OSError,
        nvmlDeviceGetName=lambda gpu: "H100",
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [SimpleNamespace(pid=os.getpid())] * gpu,
    )
    monkeypatch.setattr(machine, "_nvml", lambda: (nvml, [0, 1, 1]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert machine.name_gpus(f"http://127.0.0.1:{port}", None) == "2 × H100"
        assert machine.name_gpus(f"http://engine.invalid:{port}", None) is None
    assert machine.name_gpus(f"http://127.0.0.1:{port}", None) is None
    assert machine.name_gpus(f"http://127.0.0.1:{port}", started_gpus=1) == "1 × H100"
