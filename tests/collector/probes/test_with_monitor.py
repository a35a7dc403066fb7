import json

import pytest

from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.replay import ReplayEngine

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    ("source", "reloaded", "moved"),
    [
        ("tap", {"target": "v2-strong"}, "the target moved"),
        ("counters", {"draft": "head-refitted"}, "the draft moved"),
    ],
)
def test_weights_reloaded_in_silence_page_at_zero_traffic_and_resolve(
    processes, tmp_path, source, reloaded, moved
):
    tap = {"tap": tmp_path / "tap"} if source == "tap" else {}
    engine = ReplayEngine(processes, step_ms=0, stats=False, **tap)
    admin = f"127.0.0.1:{free_port()}"
    flags = [f"--{name}={v}" for name, v in {"upstream": engine.url, "admin": admin, **tap}.items()]
    haste = {"FIRST_ROUND_S": 1, "INTERVAL_S": 0.5, "PAUSE_S": 0, "MAX_PER_HOUR": 100_000}
    env = {f"SPECWATCH_PROBES_{name}": value for name, value in haste.items()}
    processes.start("up", *SPECWATCH, "up", *flags, env=env, ready=f"http://{admin}/readyz")

    def findings(state):
        return json.loads(get(f"http://{admin}/api/v1/findings?state={state}"))["findings"]

    def count(name):
        return metric(get(f"http://{admin}/metrics"), f"specwatch_{name}")

    wait_until(lambda: count("probes_usable"), "the first round")
    engine.set(silent=True, **reloaded)
    [page] = wait_until(lambda: [f for f in findings("open") if moved in f["summary"]], "the page")
    assert (page["verdict"], page["severity"]) == ("acceptance_drop", "page")

    engine.set(target="v1", draft="head-v1")
    wait_until(lambda: not findings("open"), "the finding to resolve")
    assert not count("requests_total") and not count("baseline_progress_ratio")
