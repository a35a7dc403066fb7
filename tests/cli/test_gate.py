import json
import re

import pytest

from tests.support.processes import SPECWATCH, Processes, free_port, get, metric, wait_until
from tests.support.replay import ReplayEngine

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("cli-gate")]


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("engines")) as processes:
        pair = [
            ReplayEngine(processes, name, wait=False, step_ms=0, noise=0) for name in ("a", "b")
        ]
        for engine in pair:
            engine.wait()
        yield pair


@pytest.fixture
def gate(engines, cli):
    stable, canary = engines

    def run(*flags, **controls):
        canary.set(**{"target": "v1", "stats": True, "error_rate": 0, "noise": 0} | controls)
        return cli("gate", "--stable", stable.url, "--canary", f"{canary.url}/v1", *flags)

    return run


def test_an_equal_canary_passes(gate):
    status, out, _ = gate()
    assert (status, out.split()[0]) == (0, "PASS")
    lines = [re.split(" {2,}", line)[:2] for line in out.splitlines()[2:7]]
    assert lines[:3] == [["acceptance", "pass"], ["output health", "pass"], ["errors", "pass"]]
    assert [name for name, _ in lines[3:]] == ["time per token", "time to first token"]


def test_a_skewed_canary_fails_and_the_target_is_blamed(gate):
    status, out, _ = gate("--json", target="v2-strong")
    said = json.loads(out)
    assert (status, said["verdict"], said["moved"]) == (1, "fail", "target")
    assert (said["probes"]["pairs"], said["canary"]["target"]) == (64, "v2-strong")


def test_a_canary_that_cannot_be_measured_never_passes(gate):
    status, out, _ = gate(stats=False)
    assert status == 3
    assert "canary: " in out and "gives no per-request stats" in out


def test_a_canary_that_answers_with_errors_fails(gate):
    status, out, _ = gate("--json", error_rate=1)
    errors = json.loads(out)["checks"]["errors"]
    assert (status, errors["verdict"]) == (1, "fail")
    assert errors["reason"].startswith("12 of 12 probes failed")


@pytest.mark.parametrize("flag", ["--max-loss", "--max-slowdown", "--max-time"])
def test_a_limit_that_is_no_number_is_refused(gate, flag):
    assert gate(flag, "nan")[0] == 2


def test_without_time_for_probes_it_cannot_tell(gate):
    assert gate("--max-time", "0")[0] == 3


def test_a_canary_that_is_down_cannot_be_told(engines, cli):
    down = f"http://user:secret@127.0.0.1:{free_port()}"
    status, out, _ = cli("gate", "--stable", engines[0].url, "--canary", down, "--json")
    assert (status, json.loads(out)["verdict"]) == (3, "unknown")
    assert "connection refused" in out and "secret" not in out


def test_one_url_for_both_sides_is_a_mistake(engines, cli):
    status, _, err = cli("gate", "--stable", engines[0].url, "--canary", f"{engines[0].url}/")
    assert status == 2 and "the same URL" in err


def test_collectors_probe_through_the_tap_and_add_live_traffic(
    processes, tmp_path, cli, monkeypatch
):
    admins = []
    for name, target in (("stable", "v1"), ("canary", "v2-strong")):
        tap, admin = tmp_path / name, f"http://127.0.0.1:{free_port()}"
        engine = ReplayEngine(processes, name, tap=tap, target=target, stats=False, step_ms=0)
        flags = ("--upstream", engine.url, "--tap", tap, "--admin", admin.removeprefix("http://"))
        env = {"SPECWATCH_ADMIN_TOKEN": "key"}
        processes.start(
            "collector", *SPECWATCH, "collect", *flags, env=env, ready=f"{admin}/readyz"
        )
        engine.wait_for_tap()
        engine.send(300)
        wait_until(
            lambda a=admin: metric(get(f"{a}/metrics"), "specwatch_requests_total") == 300,
            "the records",
        )
        admins.append(admin)
    command = ("gate", "--stable", admins[0], "--canary", admins[1], "--json")

    status, _, err = cli(*command)
    assert status == 2 and "SPECWATCH_ADMIN_TOKEN" in err

    monkeypatch.setenv("SPECWATCH_ADMIN_TOKEN", "key")
    status, out, _ = cli(*command)
    said = json.loads(out)
    assert (status, said["moved"], said["probes"]["pairs"]) == (1, "target", 64)
    assert said["live"]["significant"] and said["live"]["controlled"]
