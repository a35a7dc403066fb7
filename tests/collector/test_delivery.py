"""From a spool through a real nginx to a real monitor, and the count of what never arrives."""

import contextlib
import os
import time

import aiohttp
import pytest

from specwatch.collector.delivery import shipper, spool
from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.delivery.shipper import Shipper
from specwatch.collector.observation import Observation
from specwatch.record import Record
from tests.support.disk import SmallDisk
from tests.support.front import Front
from tests.support.monitor import running_monitor
from tests.support.pod import Pod, eventually

pytestmark = pytest.mark.servers


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(shipper, "INTERVAL_S", 0.01)
    monkeypatch.setattr(shipper, "MAX_BACKOFF_S", 0.05)
    monkeypatch.setattr(spool, "REST_S", 0.05)


@pytest.fixture
def monitor(tmp_path):
    with running_monitor(f"sqlite:///{tmp_path / 'store.db'}", ingest_token="secret") as client:
        yield client


def new_pod(folder):
    return Pod(folder, deployment="chat", ingest_token="secret")


def serve(pod, requests, steps=60):
    for _ in range(requests):
        record = Record(ts=time.time(), model="chat", k=3, accepted=[1] * steps)
        pod.pipeline.emit(Observation(record))


@contextlib.asynccontextmanager
async def shipping(pod, url):
    async with (
        aiohttp.ClientSession() as session,
        Shipper(url, pod.spool, pod.state, pod.orders, session).running(),
    ):
        yield
    pod.spool.close()


def kill(pod):
    """Its files close, and what it holds in memory is gone."""
    pod.spool.account.close()


def stored(monitor):
    return monitor.metric("records_ingested_total", result="accepted")


def lost(monitor):
    monitor.http.get("/")  # a page reads the store afresh
    return monitor.get("status")["deployments"][0]["lost_records"]


async def test_a_backlog_passes_a_proxy_that_limits_bodies(processes, tmp_path, monitor):
    pod = new_pod(tmp_path / "spool")
    serve(pod, 3000)
    async with shipping(pod, Front(processes, monitor.url, limit="256k").url):
        await eventually(lambda: pod.metric("spool_bytes") == 0)
    assert (stored(monitor), pod.metric("records_dropped_total"), lost(monitor)) == (3000, 0, 0)


async def test_a_record_too_large_for_the_proxy_waits_and_lets_others_by(
    processes, tmp_path, monitor
):
    pod, front = new_pod(tmp_path / "spool"), Front(processes, monitor.url)
    front.start("small")
    for requests, steps in ((20, 60), (1, 5000), (20, 60)):
        serve(pod, requests, steps)
    async with shipping(pod, front.url):
        await eventually(lambda: pod.metric("records_shipped_total") == 40)
        front.end("small")
        await eventually(lambda: pod.metric("spool_bytes") == 0)
    assert (stored(monitor), lost(monitor)) == (41, 0)


@pytest.mark.parametrize("status", [200, 400, 413])
async def test_a_proxys_answer_drops_nothing_and_is_no_monitor(
    processes, tmp_path, monitor, status
):
    pod, front = new_pod(tmp_path / "spool"), Front(processes, monitor.url)
    front.start(status)
    serve(pod, 10)
    async with shipping(pod, front.url):
        await eventually(lambda: pod.metric("monitor_reachable") == 0)
        front.end(status)
    assert (stored(monitor), pod.metric("records_dropped_total")) == (10, 0)


async def test_credentials_for_a_proxy_go_beside_the_token(tmp_path, monitor):
    pod = new_pod(tmp_path / "spool")
    serve(pod, 3)
    async with shipping(pod, monitor.url.replace("//", "//ada:for-the-proxy@")):
        pass
    assert stored(monitor) == 3


async def test_a_kill_on_a_full_disk_is_counted_exactly_though_replies_were_lost(
    processes, monitor
):
    disk, front = SmallDisk(processes), Front(processes, monitor.url)
    killed = new_pod(disk.path)
    with disk.kept_full():
        serve(killed, 30)
        front.start("lost_reply")
        async with aiohttp.ClientSession() as session:
            shipping_in_vain = Shipper(
                front.url, killed.spool, killed.state, killed.orders, session
            )
            async with shipping_in_vain.running():
                await eventually(lambda: stored(monitor) == 30)
        serve(killed, 12)
        kill(killed)
        following = new_pod(disk.path)
        async with shipping(following, monitor.url):
            await eventually(lambda: following.metric("records_dropped_total"))
    assert following.metric("records_dropped_total", reason="ended") == 12
    assert (stored(monitor), lost(monitor)) == (30, 12)
    assert "Records lost" in str(monitor.get("status"))


async def test_records_that_an_earlier_monitor_took_are_not_lost(tmp_path, monitor):
    first = new_pod(tmp_path / "spool")
    serve(first, 7)
    first.records()  # as if a monitor had answered
    serve(first, 2)
    kill(first)
    second = new_pod(tmp_path / "spool")
    async with shipping(second, monitor.url):
        await eventually(lambda: not list(tmp_path.glob(f"spool/{first.spool.account.run}*")))
    assert (stored(monitor), lost(monitor), second.metric("records_dropped_total")) == (2, 0, 0)


async def test_a_loss_that_was_shown_reaches_the_monitor_and_is_not_shown_again(tmp_path, monitor):
    first = new_pod(tmp_path / "spool")
    serve(first, 1)
    account = first.pipeline.account
    account.lose("tap", account.enter_pulse("engine", sent=0, dropped=5, arriving=0))
    kill(first)
    second = new_pod(tmp_path / "spool")
    async with shipping(second, monitor.url):
        await eventually(lambda: not list(tmp_path.glob(f"spool/{first.spool.account.run}*")))
        assert second.pipeline.account.enter_pulse("engine", sent=0, dropped=5, arriving=0) == 0
    assert (lost(monitor), second.metric("records_dropped_total")) == (5, 0)


async def test_an_account_stays_open_while_its_relay_drains(tmp_path, monitor):
    first = new_pod(tmp_path / "spool")
    serve(first, 1)
    relays = FileCounter(os.dup(first.pipeline.account.relayed.descriptor))
    relays.lock()
    relays.add(4)
    kill(first)
    second = new_pod(tmp_path / "spool")
    async with shipping(second, monitor.url):
        await eventually(lambda: second.metric("monitor_reachable"))
        relays.add(2)
        relays.close()
        await eventually(lambda: second.metric("records_dropped_total"))
    assert (lost(monitor), second.metric("records_dropped_total")) == (6, 6)
