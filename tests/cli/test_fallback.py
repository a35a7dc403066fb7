"""The fallback from end to end: replay engines, real collectors and a real monitor."""

import json
import os
import sys

import pytest

from tests.support.collector import CollectorProcess, Load
from tests.support.monitor import MonitorProcess, running_monitor
from tests.support.postgres import db_url, postgres  # noqa: F401 (fixtures)
from tests.support.processes import SPECWATCH, free_port, get, wait_until
from tests.support.replay import ReplayEngine

pytestmark = pytest.mark.servers

DECIDE_QUICKLY = {
    "SPECWATCH_FALLBACK_DRY_RUN": False,
    "SPECWATCH_FALLBACK_AFTER_S": 0,
    "SPECWATCH_FALLBACK_HOLD_S": 1,
    "SPECWATCH_FALLBACK_INTERVAL_S": 0,
}
PROBE_QUICKLY = {"probes_pause_s": 0, "probes_max_per_hour": 100_000}


def replica_of(monitor):
    replicas = [r for each in monitor.get("fallback")["fallbacks"] for r in each["replicas"]]
    return replicas[0] if replicas else {}


def wait_for(monitor, **fields):
    return wait_until(lambda: fields.items() <= replica_of(monitor).items(), f"{fields}")


def decisions(monitor):
    return [(entry["action"], entry["reason"]) for entry in monitor.get("log")["log"]]


def override(monitor, to):
    monitor.http.post("/api/v1/fallback/override", json={"to": to}).raise_for_status()


class Relayed:
    """An engine behind a relay, its standby, and a monitor."""

    def __init__(self, processes, folder, tap=False, standby=None, **settings):
        tapped = {"tap": folder / "tap"} if tap else {}
        self.engine = ReplayEngine(processes, wait=False, **tapped)
        self.standby = ReplayEngine(processes, "standby", wait=False, draft="none", **standby or {})
        self.monitor = MonitorProcess(processes, f"sqlite:///{folder}/store.db", **DECIDE_QUICKLY)
        self.engine.wait()
        self.standby.wait()
        settings |= {"upstream": self.engine.url, "monitor": self.monitor.url, **tapped}
        self.collector = CollectorProcess(
            processes, relay=True, fallback_standby=self.standby.url, **PROBE_QUICKLY, **settings
        )
        self.load = Load(self.collector.url, max_tokens=48, stream=True)

    def shifted(self):
        return self.collector.metric("fallback_requests_total", outcome="ok")

    def shift(self):
        wait_for(self.monitor, ready=True)
        override(self.monitor, "fallback")
        wait_for(self.monitor, serving="fallback")


def test_a_dead_draft_is_left_and_returned_to_and_no_request_fails(processes, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("".join(f"def step_{n}(items):\n" for n in range(16)))
    pod = Relayed(processes, tmp_path, tap=True, scrape_interval_s=1, probes_prompts=prompts)
    wait_for(pod.monitor, ready=True)
    with pod.load as load:
        load.goes_on()
        pod.engine.set(draft="dead", silent=True)
        wait_for(pod.monitor, serving="fallback")
        probed = pod.collector.metric("probes_total")
        wait_until(lambda: pod.collector.metric("probes_total") > probed + 64, "two rounds")
        assert pod.collector.metric("fallback_active") == 1

        pod.engine.set(draft="head-v1", silent=True)
        wait_for(pod.monitor, serving="primary")
        wait_until(lambda: not pod.monitor.findings(state="open"), "traffic to close the finding")

    assert load.sent.failed == 0
    [(first, _), (second, why)] = decisions(pod.monitor)
    assert (first, second, why) == ("fall_back", "return", "its probes pass")
    assert pod.shifted() > 0
    own = wait_until(
        lambda: (n := pod.collector.metric("requests_total")) + pod.shifted() == load.sent.ok and n,
        "each request to be counted once",
    )
    wait_until(lambda: pod.monitor.requests() == own, "the monitor to have the replica's own")
    wait_until(lambda: pod.collector.metric("coverage_ratio") > 0.99, "full coverage")
    assert not pod.collector.metric("relay_unobserved_total")


def test_the_order_outlives_both_ends_and_a_dead_standby_is_left_without_the_monitor(
    processes, tmp_path
):
    pod = Relayed(processes, tmp_path)
    pod.shift()
    pod.monitor.kill()
    pod.collector.kill()
    pod.monitor.start()
    pod.collector.start()
    wait_until(lambda: pod.collector.metric("fallback_active"), "the new collector to shift")

    pod.monitor.kill()
    with pod.load as load:
        wait_until(pod.shifted, "requests on the standby")
        pod.standby.process.kill()
        wait_until(lambda: not pod.collector.metric("fallback_active"), "the relay to leave it")
        load.goes_on()
    assert load.sent.failed <= Load.CLIENTS  # those that it had when it died

    pod.monitor.start()
    wait_for(pod.monitor, ordered="primary")
    assert "the standby does not answer" in dict(decisions(pod.monitor))["return"]


def test_an_overloaded_standby_is_relieved(processes, tmp_path):
    pod = Relayed(processes, tmp_path, fallback_max_standby_wait_s=1)
    pod.engine.set(draft="dead")
    with pod.load as load:
        wait_for(pod.monitor, serving="fallback")
        pod.standby.set(latency_ms=1100)
        wait_until(
            lambda: ("return", "the standby is overloaded") in decisions(pod.monitor), "the return"
        )
    assert load.sent.failed == 0


@pytest.mark.parametrize(
    ("standby", "cause"),
    [
        ({"target": "v2-strong"}, "greedy prompts differently"),
        ({"model": "another"}, "status 404"),
    ],
)
def test_not_even_an_override_shifts_to_a_standby_that_fails_its_check(
    processes, tmp_path, standby, cause
):
    pod = Relayed(processes, tmp_path, standby=standby)
    wait_until(lambda: cause in (replica_of(pod.monitor).get("note") or ""), "the check")
    override(pod.monitor, "fallback")
    wait_until(lambda: "stay" in dict(decisions(pod.monitor)), "the refusal")
    with pod.load as load:
        load.goes_on(10)
    assert (pod.shifted(), pod.collector.metric("standby_ready")) == (0, 0)


def serve(processes, folder, as_ngram):
    """`specwatch serve` on the replay engine, under vLLM's name. Its draft is read from a file."""
    port, admin = free_port(), f"127.0.0.1:{free_port()}"
    replay = f"exec {sys.executable} -m specwatch.serving.replay --listen 127.0.0.1:{port} "
    replay += "--step-ms 1 --step-ms-per-request 0"
    (folder / "vllm").write_text(
        f'#!/bin/sh\ncase "$*" in *ngram*) {as_ngram.format(replay=replay)};; esac\n'
        f'{replay} --draft "$(cat {folder}/draft)"\n'
    )
    (folder / "vllm").chmod(0o755)
    (folder / "draft").write_text("dead")
    for model in ("target", "head"):
        (folder / model).mkdir()
        (folder / model / "config.json").write_text('{"hidden_size": 64, "vocab_size": 100}')
    (folder / "profile.yaml").write_text(f"target: {folder}/target\ndraft: {folder}/head")
    monitor = MonitorProcess(processes, f"sqlite:///{folder}/store.db", **DECIDE_QUICKLY)
    env = {f"SPECWATCH_{name.upper()}": value for name, value in PROBE_QUICKLY.items()}
    processes.start(
        "serve",
        *(*SPECWATCH, "serve", folder / "profile.yaml", "--address", f"127.0.0.1:{port}"),
        *("--admin", admin, "--monitor", monitor.url),
        env=env | {"PATH": f"{folder}:{os.environ['PATH']}"},
    )
    wait_for(monitor, fallback="ngram", ready=True)
    return monitor, f"http://127.0.0.1:{port}"


def test_serve_restarts_its_engine_with_the_fallback_and_later_tries_the_draft(processes, tmp_path):
    monitor, engine = serve(processes, tmp_path, "{replay} --draft none")
    (tmp_path / "draft").write_text("head-v1")
    with Load(engine, max_tokens=48):
        wait_for(monitor, ordered="fallback")
    wait_until(lambda: json.loads(get(f"{engine}/replay"))["draft"] == "none", "the fallback")
    wait_until(lambda: ("trouble_over", "its probes pass") in decisions(monitor), "the trial")
    assert [action for action, _ in decisions(monitor)] == ["fall_back", "return", "trouble_over"]
    assert json.loads(get(f"{engine}/replay"))["draft"] == "head-v1"


@pytest.mark.parametrize(
    ("as_ngram", "cause"),
    [
        ("exit 7", "the engine with ngram exited with status 7"),
        ("{replay} --target broken", "ngram repeats one phrase"),
    ],
)
def test_serve_takes_its_draft_back_if_the_fallback_fails(processes, tmp_path, as_ngram, cause):
    monitor, engine = serve(processes, tmp_path, as_ngram)
    override(monitor, "fallback")
    wait_until(lambda: ("return", cause) in decisions(monitor), "the return")
    override(monitor, "primary")
    wait_for(monitor, ordered="primary", serving="primary", ready=True, note=None)
    wait_until(lambda: json.loads(get(f"{engine}/replay"))["draft"] == "dead", "its own engine")


def test_the_command_works_on_the_store_and_through_either_of_two_monitors(
    db_url,  # noqa: F811
    cli,
    monkeypatch,
):
    def order_from(monitor):
        report = json.dumps({"pod": "pod-0", "ready": True})
        ranks = ["pod-0/dp0", "pod-0/dp1"]
        orders = monitor.post([], deployment="chat", replica=ranks, fallback=report)["orders"]
        return orders[0]["side"] if orders else None

    with running_monitor(db_url, admin_token="key") as one, running_monitor(db_url) as two:
        one.post([], deployment="chat", replica="plain", fallback="{not a report")
        status, _, err = cli("fallback", "override", "fallback", "--db", db_url)
        assert (status, "no replica of 'chat' can fall back" in err) == (2, True)

        wait_until(lambda: order_from(one) == order_from(two) == "primary", "a first order")
        assert cli("fallback", "override", "fallback", "--monitor", one.url)[0] == 2
        assert cli("fallback", "override", "primary", "--replica", "x", "--db", db_url)[0] == 2
        monkeypatch.setenv("SPECWATCH_ADMIN_TOKEN", "key")
        assert cli("fallback", "override", "fallback", "--monitor", one.url, "--by", "ops")[0] == 0
        wait_until(lambda: order_from(one) == order_from(two) == "fallback", "the override")

        out = cli("fallback", "status", "--db", db_url)[1]
        assert "chat (dry run" in out and "an override asks for it" in out
        log = [(entry["action"], entry["actor"]) for entry in two.get("log")["log"]]
        assert log == [("override_fallback", "ops"), ("fall_back", "monitor")]
