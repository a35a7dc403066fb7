"""Collectors that overlap on one socket, and trouble with its path."""

import asyncio
import contextlib
import shutil
import socket

import pytest

from specwatch.collector.tap_receiver import TapReceiver
from specwatch.errors import BadInput
from specwatch.serving.tap.sender import Sender
from specwatch.tap_messages import Hello, Pulse
from tests.support.pod import Pod, eventually
from tests.support.processes import SPECWATCH, free_port, get, metric, wait_until
from tests.support.replay import ReplayEngine, send
from tests.support.tap_listener import socket_path


@pytest.fixture
def path():
    with socket_path() as path:
        yield path


@contextlib.asynccontextmanager
async def collector(folder, path, **settings):
    pod = Pod(folder, tap=str(path), **settings)
    async with TapReceiver(path, pod.pipeline, pod.pipeline.emit).running():
        yield pod


@pytest.fixture
def heard_by(path):
    sender = Sender(str(path), Hello(process="p", model="chat"))
    yield lambda pod: eventually(lambda: sender.send(Pulse()) or pod.metric("tap_connected"), 10)
    sender.close()


async def test_a_second_collector_waits_and_takes_over(tmp_path, path, heard_by, caplog):
    async with contextlib.AsyncExitStack() as later:
        async with collector(tmp_path, path) as first:
            second = await later.enter_async_context(collector(tmp_path, path))
            await heard_by(first)
            assert second.metric("tap_connected") == 0
            assert first.metric("records_dropped_total") == 0
        await heard_by(second)
    assert caplog.text.count("another process listens there") == 1
    assert list(path.parent.iterdir()) == []


async def test_a_second_collector_that_stops_leaves_the_firsts_socket(tmp_path, path, heard_by):
    async with collector(tmp_path, path) as first:
        async with collector(tmp_path, path):
            pass
        await heard_by(first)


async def test_a_collector_that_stops_leaves_a_socket_that_replaced_its_own(tmp_path, path):
    with socket.socket(socket.AF_UNIX) as other:
        async with collector(tmp_path, path):
            path.unlink()
            other.bind(str(path))
            other.listen()
        assert path.is_socket()


async def test_a_frozen_collector_keeps_its_socket_until_it_is_killed(tmp_path, path, heard_by):
    with socket.socket(socket.AF_UNIX) as frozen, socket.socket(socket.AF_UNIX) as queued:
        frozen.bind(str(path))
        frozen.listen(0)
        queued.connect(str(path))
        inode = path.stat().st_ino
        async with collector(tmp_path, path) as second:
            assert path.stat().st_ino == inode
            frozen.close()
            await heard_by(second)


async def test_a_socket_that_was_cleaned_away_comes_back(tmp_path, path, heard_by):
    async with collector(tmp_path, path) as pod:
        shutil.rmtree(path.parent)
        await heard_by(pod)


@pytest.mark.parametrize("name", ["file", "link", "file/tap.sock", "long" * 30, "a\0b"])
async def test_a_bad_path_stops_only_a_collector_without_a_relay(tmp_path, path, caplog, name):
    (file := path.with_name("file")).write_text("mine")
    path.with_name("link").symlink_to("nowhere")
    with pytest.raises(BadInput, match="--tap: cannot listen on"):
        await collector(tmp_path, path.parent / name).__aenter__()
    async with collector(tmp_path, path.parent / name, listen="127.0.0.1:0") as pod:
        await asyncio.sleep(0)
        assert pod.metric("tap_connected") == 0
    assert "cannot listen on" in caplog.text
    assert file.read_text() == "mine"


@pytest.mark.servers
def test_a_collector_relays_while_its_socket_is_unusable_and_then_hears_the_tap(processes, path):
    path.write_text("in the way")
    relay, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
    engine = ReplayEngine(processes, tap=path)
    processes.start(
        "collector",
        *(*SPECWATCH, "collect", "--upstream", engine.url, "--tap", path),
        *("--listen", relay, "--admin", admin),
        ready=f"http://{admin}/readyz",
    )

    def connected():
        return metric(get(f"http://{admin}/metrics"), "specwatch_tap_connected")

    assert (send(f"http://{relay}", 3).ok, connected()) == (3, 0)
    path.unlink()
    wait_until(connected, "the tap")
