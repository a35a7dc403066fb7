"""A real llama-server, whose 4-bit draft speculates for the same model at 8 bits."""

import json
import urllib.request

import pytest

from tests.support.processes import SPECWATCH, TOOLS, free_port, get, metric, require, wait_until

pytestmark = pytest.mark.servers
FOLDER = TOOLS / "llama-cpp"


def start_llama_server(processes):
    server = require(FOLDER / "env/bin/llama-server", ".ci/install-llama-cpp")
    url = f"http://127.0.0.1:{(port := free_port())}"
    flags = (
        f"--host 127.0.0.1 --port {port} --alias smollm2 --metrics --threads 1 --ctx-size 512 "
        "--spec-type draft-simple --spec-draft-n-max 3 --spec-draft-p-min 0"
    )
    models = ("--model", FOLDER / "target.gguf", "--model-draft", FOLDER / "draft.gguf")
    processes.start("llama", server, *models, *flags.split(), ready=f"{url}/health")
    return url


def start_collector(processes, name, *flags):
    admin = f"127.0.0.1:{free_port()}"
    page = f"http://{admin}/metrics"
    env = {"SPECWATCH_SCRAPE_INTERVAL_S": 0.2}
    processes.start(name, *SPECWATCH, "collect", "--admin", admin, *flags, env=env, ready=page)

    def read(series, **labels):
        return metric(get(page), f"specwatch_{series}", **labels)

    wait_until(lambda: read("engine_up", deployment="smollm2"), f"{name} to find the engine")
    return read


def chat(url, question, stream):
    messages = [{"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": 16, "temperature": 0, "stream": stream}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions", json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request, timeout=120) as response:
        bodies = [line[line.index(b"{") :] for line in response if b'"timings"' in line]
    return json.loads(bodies[-1])["timings"]


def test_relay_scrape_and_log_all_give_the_server_s_own_counts(processes, cli):
    engine, relay = start_llama_server(processes), f"127.0.0.1:{free_port()}"
    relayed = start_collector(processes, "relay", "--upstream", engine, "--listen", relay)
    scraped = start_collector(processes, "scrape", "--upstream", engine)

    timings = [
        chat(f"http://{relay}", "Explain what a GPU does.", stream=False),
        chat(f"http://{relay}", "Why is the sky blue?", stream=True),
    ]
    drafted, accepted, tokens = (
        sum(each[key] for each in timings) for key in ("draft_n", "draft_n_accepted", "predicted_n")
    )
    assert 0 < accepted <= drafted

    wait_until(lambda: relayed("requests_total", outcome="ok") == 2, "the relay's records")
    assert (relayed("draft_tokens_total"), relayed("accepted_tokens_total")) == (drafted, accepted)

    # This build has no speculation counters, so the scraper must say so and invent none.
    wait_until(lambda: scraped("output_tokens_total") == tokens, "the scraper to count the tokens")
    assert scraped("draft_tokens_total") is None
    assert "no speculation counters" in processes.log("scrape")

    def logged():
        return json.loads(cli("inspect", processes.folder / "llama.log", "--json")[1])

    wait_until(lambda: logged()["drafted"] == drafted, "the server to write its log")
    assert logged()["accepted"] == accepted
    assert json.loads(cli("inspect", engine, "--json")[1])["engine"] == "llama.cpp"
