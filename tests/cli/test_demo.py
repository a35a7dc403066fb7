import json
import os
import re
import shlex
import signal
import socket
import subprocess

import pytest

from specwatch.cli.demo import admin_listener, chart, threshold
from specwatch.cli.demo.threshold import Served
from specwatch.network import bound_address
from tests.support.processes import SPECWATCH, free_port, get, wait_until


def served(*stretches):
    """Each stretch is (requests, acceptance rate)."""
    return [Served(0, 100, round(100 * rate)) for count, rate in stretches for _ in range(count)]


@pytest.fixture
def demo(processes, tmp_path):
    """Start a demo among settings that would break it, if it read them."""
    (tmp_path / "specwatch.yaml").write_text("not: [valid")
    (tmp_path / "t").mkdir()
    env = {"TMPDIR": tmp_path / "t", "SPECWATCH_READ_TOKEN": "x", "OTEL_TRACES_EXPORTER": "wrong"}

    def start(*flags, command=SPECWATCH):
        admin = f"127.0.0.1:{free_port()}"
        words = (*command, "demo", "--admin", admin, *flags)
        child = processes.start("demo", *words, env=env | {"SPECWATCH_CONFIG": ""}, cwd=tmp_path)
        return child, f"http://{admin}"

    yield start
    assert not list((tmp_path / "t").iterdir())
    assert not (tmp_path / "state").exists()


@pytest.mark.servers
def test_the_story_is_true_and_the_commands_that_it_offers_work(demo, processes):
    child, url = demo()
    wait_until(lambda: "Ctrl-C" in processes.log("demo") or child.poll() is not None, "it", 240)
    output = processes.log("demo")
    assert "a false alarm" in output and "NO PAGE" in output and "\x1b" not in output
    findings = json.loads(get(f"{url}/api/v1/findings"))["findings"]
    [paged] = [finding for finding in findings if finding["severity"] != "info"]
    assert paged["verdict"] == "version_skew"

    for page in re.findall(r"^ +(http\S+)$", output, re.MULTILINE):
        wait_until(lambda page=page: paged["id"] in get(page), f"the finding at {page}")
    for words in re.findall(r"specwatch (audit .*)", output):
        subprocess.run([*SPECWATCH, *shlex.split(words)], check=True, env={})

    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 0


@pytest.mark.servers
def test_ctrl_c_during_the_story_is_no_success_and_leaves_nothing(demo, processes):
    child, _ = demo("--exit")
    wait_until(lambda: "learning the baseline" in processes.log("demo"), "the first act")
    os.killpg(child.pid, signal.SIGINT)
    assert child.wait(60) == 130
    assert "Traceback" not in processes.log("demo")
    with pytest.raises(ProcessLookupError):
        os.killpg(child.pid, 0)


@pytest.mark.servers
def test_a_page_in_the_second_act_makes_the_demo_fail(demo, processes):
    sabotage = """
import sys
from specwatch.cli.demo import story
from specwatch.cli.main import main

async def kill_the_draft(self):
    self._stage.server.control(draft="dead")

story.Story._learn = kill_the_draft
story._SHIFTED = story._USUAL_AGAIN = story.Traffic(requests=50)
sys.exit(main())
"""
    child, _ = demo("--exit", command=(SPECWATCH[0], "-c", sabotage))
    assert child.wait(240) == 1
    assert "did not go as it should: dead_draft paged" in processes.log("demo")


def test_a_busy_port_is_named_in_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        status, out, err = cli("demo", "--admin", bound_address(busy))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "already in use" in err


def test_a_busy_default_port_gives_way_to_a_free_one(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        monkeypatch.setattr("specwatch.cli.demo.MONITOR_ADMIN", str(bound_address(busy)))
        with admin_listener(None, allow_open_admin=False) as listener:
            assert bound_address(listener).port != bound_address(busy).port


def test_a_port_beyond_loopback_must_be_asked_for(cli):
    status, _, err = cli("demo", "--admin", "0.0.0.0:0")
    assert status == 2 and "--allow-open-admin" in err


def test_the_plain_threshold_fires_when_its_window_falls_under_the_line():
    history = served((500, 0.5), (500, 0.25))
    assert threshold.fires_after(history, start=500, line=0.45) == 101
    assert threshold.fires_after(history, start=500, line=0.2) is None


@pytest.mark.parametrize("width", [40, 80])
def test_the_chart_fits_and_shows_the_drop(width):
    phases = [chart.Phase(0, "up", "green"), chart.Phase(700, "down", "red")]
    lines = chart.draw(served((700, 0.5), (700, 0.2)), 1400, phases, 0.45, width).plain.split("\n")
    assert max(map(len, lines)) <= width
    assert re.fullmatch(r" +▕█+.┈+", lines[2])
    assert lines[-1].split() == ["up", "down"]
