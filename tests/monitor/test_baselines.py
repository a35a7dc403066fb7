"""`specwatch baseline`, while a monitor runs on the same store."""

import json

import pytest

from tests.support.monitor import BASELINE_REQUESTS, running_monitor, traffic
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_baselines(monkeypatch):
    monkeypatch.setenv("SPECWATCH_DRIFT_BASELINE_REQUESTS", str(BASELINE_REQUESTS))


def open_verdicts(monitor):
    return [finding["verdict"] for finding in monitor.findings(state="open")]


@pytest.mark.parametrize("flag", ["--db", "--monitor"])
def test_a_reset_accepts_the_new_target_and_the_old_baseline_can_be_put_back(
    cli, monitor, db_url, tmp_path, flag
):
    source = (flag, db_url if flag == "--db" else monitor.url)
    monitor.feed(traffic(800) + traffic(150, target="v2", loss=0.25))
    assert open_verdicts(monitor) == ["version_skew"]

    assert cli("baseline", "reset", "--by", "on-call", "--reason", "v2 stays", *source)[0] == 0
    assert open_verdicts(monitor) == []
    assert [(f["ending"], f["accepted_by"]) for f in monitor.findings()] == [
        ("accepted", "on-call")
    ]
    wait_until(lambda: monitor.metric("baseline_progress_ratio") == 0, "the gauge")
    monitor.feed(traffic(800, target="v2", loss=0.25))
    assert open_verdicts(monitor) == []
    (shown,) = json.loads(cli("baseline", "show", "--json", *source)[1])["baselines"]
    assert (shown["target"], len(shown["earlier"])) == ("v2", 1)

    old = tmp_path / "old.json"
    assert cli("baseline", "export", old, "--id", shown["earlier"][0]["id"], *source)[0] == 0
    assert cli("baseline", "import", old, *source)[0] == 0
    monitor.feed(traffic(200, target="v2", loss=0.25))
    assert open_verdicts(monitor) == ["version_skew"]

    assert (monitor.requests(), len(monitor.findings())) == (800 + 150 + 800 + 200, 2)
    reset, imported = monitor.get("log")["log"]
    assert (reset["action"], reset["actor"], reset["reason"]) == (
        "reset_baseline",
        "on-call",
        "v2 stays",
    )
    assert (imported["action"], imported["subject"]) == ("import_baseline", "replaced baseline 2")


def test_an_imported_baseline_watches_a_new_deployment_from_its_first_request(cli, tmp_path):
    first, second, file = tmp_path / "first.db", tmp_path / "second.db", tmp_path / "chat.json"
    with running_monitor(str(first)) as monitor:
        monitor.feed(traffic(800))
    file.write_text(cli("baseline", "export", "--db", first)[1], encoding="utf-16")  # as PowerShell
    assert cli("baseline", "import", file, "--deployment", "eu", "--db", second)[0] == 0
    with running_monitor(str(second)) as monitor:
        monitor.feed(traffic(150, model="eu", target="v2", loss=0.25))
        assert open_verdicts(monitor) == ["version_skew"]


def test_a_change_that_is_refused_leaves_everything_as_it_was(cli, monitor, db_url, tmp_path):
    monitor.feed(traffic(500) + traffic(5, model="other"))
    before = monitor.get("baselines")
    (tmp_path / "cut.json").write_text('{"specwatch_baseline": 1, "depl')
    (tmp_path / "hollow.json").write_text('{"specwatch_baseline": 1, "deployment": "new"}')
    for words, message in [
        (("import", tmp_path / "cut.json"), "not what `specwatch baseline export` writes"),
        (("import", tmp_path / "hollow.json"), "not what `specwatch baseline export` writes"),
        (("reset",), "pick one with --deployment"),
        (("export", "--deployment", "other"), "no baseline"),
        (("export", "--id", "7"), "no earlier baseline"),
    ]:
        status, _, error = cli("baseline", *words, "--db", db_url)
        assert (status, message in error) == (2, True), error
    assert (monitor.get("baselines"), monitor.get("log")["log"]) == (before, [])
