"""While a fleet rolls, taps and collectors of commit deb0b85 work beside today's."""

import subprocess
import sys

import pytest

from specwatch.settings.drift import DriftSettings
from tests.support.monitor import MonitorProcess
from tests.support.processes import ROOT, SPECWATCH, free_port, get, metric, wait_until
from tests.support.replay import REPLAY, post, send

RELEASED = "deb0b85"
PARTS = ("alerts", "cli", "collector", "dashboards", "drift", "monitor", "serving")
pytestmark = pytest.mark.servers


@pytest.fixture
def released(tmp_path):
    """The variables under which Python imports the released code."""
    archive = subprocess.run(
        ["git", "archive", RELEASED, "specwatch", *PARTS], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASED}; get it with: git fetch --unshallow")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    for part in PARTS:
        (folder / part).rename(folder / "specwatch" / part)
    env = {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    where = "import specwatch.serving.tap.sender as m; print(m.__file__)"
    assert str(folder) in subprocess.check_output([sys.executable, "-c", where], env=env, text=True)
    return env


def test_old_and_new_pods_are_one_deployment_that_is_counted_whole_and_pages(
    released, processes, tmp_path
):
    # The tests' usual small baseline now and then misjudges a kind of prompt, and opens a ticket.
    baseline = DriftSettings().baseline_requests
    monitor = MonitorProcess(
        processes, f"sqlite:///{tmp_path}/store.db", SPECWATCH_DRIFT_BASELINE_REQUESTS=baseline
    )
    releases = {"old": released, "new": {}}
    pods = {}
    for tap, collector in [("old", "old"), ("old", "new"), ("new", "old"), ("new", "new")]:
        name, socket = f"{tap}-tap-{collector}-collector", tmp_path / f"{tap}-{collector}.sock"
        engine, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
        processes.start(
            f"{name}-engine",
            *(*REPLAY, f"--listen={engine}", f"--tap={socket}", f"--seed={len(pods)}"),
            *("--step-ms=1", "--step-ms-per-request=0"),
            env=releases[tap],
        )
        processes.start(
            name,
            *(*SPECWATCH, "collect", "--upstream", engine, "--tap", socket, "--admin", admin),
            *("--monitor", monitor.url, "--deployment", "chat", "--replica", name),
            env=releases[collector]
            | {"SPECWATCH_STATE_DIR": tmp_path / name, "SPECWATCH_PROBES_ENABLED": "false"},
        )
        pods[name] = f"http://{engine}", f"http://{admin}/metrics"
    for _, page in pods.values():
        wait_until(lambda page=page: metric(get(page), "specwatch_tap_connected"), "a tap", 120)
    engines = [engine for engine, _ in pods.values()]

    send(engines, baseline + 400)
    wait_until(lambda: monitor.requests() == baseline + 400, "every record")
    accepted = "vllm:spec_decode_num_accepted_tokens_total"
    assert {
        row["replica"]: row["accepted"]
        for row in monitor.get("acceptance", by="replica", step="1d")["acceptance"]
    } == {name: metric(get(f"{engine}/metrics"), accepted) for name, (engine, _) in pods.items()}
    assert (len(monitor.get("versions")["versions"]), monitor.findings()) == (1, [])

    post(f"{engines[0]}/replay", {"draft": "dead", "silent": True})
    send(engines, 400)
    # The page may open as a plain fall, a few requests before it is known to be a dead draft.
    wait_until(lambda: monitor.metric("finding_info", verdict="dead_draft"), "the page")
    (finding,) = monitor.findings()
    assert finding["verdict"] == "dead_draft"
    explained = monitor.get(f"findings/{finding['id']}")
    assert explained["replicas"] == ["old-tap-old-collector"]
