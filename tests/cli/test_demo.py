import json
import os
import re
import shlex
import signal
import socket
import subprocess
from itertools import islice, pairwise
from random import Random

import pytest

from specwatch.cli.demo import admin_listener, chart, threshold
from specwatch.cli.demo.playback import Playback
from specwatch.cli.demo.prompt_stream import PromptStream
from specwatch.cli.demo.threshold import ServedRequest
from specwatch.collector.tasks import in_background
from specwatch.network import bound_address
from specwatch.serving.replay.public_trace import ARMS
from tests.support.pod import Pod
from tests.support.processes import SPECWATCH, free_port, get, wait_until


def served(*stretches):
    """Each stretch is (requests, acceptance rate)."""
    return [
        ServedRequest(0, 100, round(100 * rate)) for count, rate in stretches for _ in range(count)
    ]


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
    [ticket] = [finding for finding in findings if finding["severity"] == "ticket"]
    [paged] = [finding for finding in findings if finding["severity"] == "page"]
    assert (ticket["verdict"], paged["verdict"]) == ("draft_misfit", "version_skew")
    assert paged["grounds"] and paged["ending"] == "rolled_back"

    links = re.findall(r"^ +(http\S+)$", output, re.MULTILINE)
    for link, finding in zip(links, (paged, ticket, paged), strict=True):
        assert finding["id"] in get(link)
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

async def learn_and_spoil(self, learn=story.Story._learn):
    await learn(self)
    self._system.playback.roll_out("stale")

story.Story._learn = learn_and_spoil
story._LANGUAGES = story.Burst(requests=500)
sys.exit(main())
"""
    child, _ = demo("--exit", command=(SPECWATCH[0], "-c", sabotage))
    assert child.wait(240) == 1
    assert "did not go as it should: version_skew paged" in processes.log("demo")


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


def test_no_prompt_comes_twice_and_conversations_keep_their_order():
    prompt_stream = PromptStream(Random(0))
    usual = list(islice(prompt_stream.prompts(), 2000))
    mixed = list(prompt_stream.prompts(foreign_share=0.5))
    asked = [*usual, *mixed, *prompt_stream.prompts()]
    assert len({prompt.as_text.prompt for prompt in asked}) == len(asked) > 6000
    assert {prompt.language for prompt in usual} == {None, "en"}
    assert {prompt.language for prompt in mixed} == {None, "en", "de", "es", "ru"}
    chats = sorted((p for p in asked if p.domain == "chat"), key=lambda prompt: prompt.group)
    assert all(a.turn < b.turn for a, b in pairwise(chats) if a.group == b.group)


@pytest.mark.parametrize("draft", ["aligned", "stale"])
async def test_a_record_holds_what_was_recorded_and_no_label(tmp_path, draft):
    pod = Pod(tmp_path, deployment="replay")
    playback = Playback(pod.pipeline)
    playback.roll_out(draft)
    prompts = {
        f"replayed-{p.as_text.prompt}": p for p in islice(PromptStream(Random(0)).prompts(), 50)
    }
    async with in_background("the engine", playback.engine.run):
        await playback.serve(prompts.values(), clients=50)
    records = pod.records()
    assert len(records) == 50
    for record in records:
        prompt = prompts[record.features.prompt_hash]
        answer = prompt.answers[ARMS.index(draft)]
        assert bytes(record.accepted) == answer.accepted
        assert record.output_tokens == answer.output_tokens
        assert bytes(record.features.vector) == prompt.as_text.vector
        assert (record.draft, record.workload) == (draft, None)


def test_the_plain_threshold_fires_when_its_window_falls_under_the_line():
    history = served((500, 0.5), (500, 0.25))
    assert threshold.fires_after(history, start=500, line=0.45) == 101
    assert threshold.fires_after(history, start=500, line=0.2) is None


@pytest.mark.parametrize("width", [40, 80])
def test_the_chart_fits_and_shows_the_drop(width):
    phases = [chart.ChartPart(0, "up", "green"), chart.ChartPart(700, "down", "red")]
    lines = chart.draw(served((700, 0.35), (700, 0.1)), 1400, phases, 0.32, width).plain.split("\n")
    assert max(map(len, lines)) <= width
    assert re.fullmatch(r" +▕█+.┈+", lines[2])
    assert lines[-1].split() == ["up", "down"]
