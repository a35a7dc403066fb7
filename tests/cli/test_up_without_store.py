"""`specwatch up` relays, and stays ready, whatever is wrong with its monitor."""

import asyncio
import contextlib
import os
import shutil
import socket
from types import SimpleNamespace

import httpx
import pytest

from specwatch.cli.up import serve_together
from specwatch.monitor import admin_port
from specwatch.monitor.store import database
from specwatch.network import Address, bound_address, listen_on
from specwatch.settings.model import Settings
from specwatch.settings.payoff import PayoffSettings
from specwatch.settings.probes import ProbeSettings
from tests.support.monitor import Client
from tests.support.processes import Processes, free_port, wait_until
from tests.support.replay import ReplayEngine, send

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("cli-up-without-store")]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("engine")) as processes:
        started = ReplayEngine(processes, "engine", step_ms=0)
        yield started
        started.process.kill()


@pytest.fixture
def up(engine, tmp_path, monkeypatch):
    """Run `check` on a thread, beside the command."""
    monkeypatch.setattr(admin_port, "RETRY_S", 0.05)
    monkeypatch.setattr(admin_port, "_HOLD_SHARED_S", 0.1)
    monkeypatch.setattr(database, "_SETTLE_S", 0)
    monkeypatch.setattr("specwatch.collector.delivery.shipper.MAX_BACKOFF_S", 0.2)

    async def run(check, **fields):
        relay, stop = f"127.0.0.1:{free_port()}", asyncio.Event()
        probes = ProbeSettings(enabled=False)
        settings = Settings(upstream=engine.url, listen=relay, probes=probes, **fields)
        with listen_on(Address("127.0.0.1", 0), "test") as listener:
            admin = Client(bound_address(listener).url)

            def relays():
                wait_until(lambda: is_ready(admin), "the collector", timeout_s=20)
                assert send([f"http://{relay}"], 5).ok == 5

            serving = asyncio.create_task(serve_together(settings, listener, stop))
            try:
                await asyncio.to_thread(check, SimpleNamespace(admin=admin, relays=relays))
                assert not serving.done()
            finally:
                admin.http.close()
                stop.set()
                await serving

    return run


def is_ready(admin):
    with contextlib.suppress(httpx.TimeoutException):
        return admin.http.get("/readyz", timeout=1).status_code == 200


def is_blind(admin, cause):
    page = admin.http.get("/")
    assert (page.status_code, admin.metric("store_up")) == (503, 0)
    assert cause in page.text
    assert "hush" not in page.text


async def test_records_wait_for_a_store_that_is_ruined_and_for_one_that_is_deleted(up, tmp_path):
    path = tmp_path / "store" / "specwatch.db"
    path.parent.mkdir()
    path.write_bytes(noise := os.urandom(8192))

    def check(site):
        site.relays()
        is_blind(site.admin, "is not a SQLite database")
        assert path.read_bytes() == noise
        path.unlink()
        wait_until(lambda: site.admin.metric("store_up") == 1, "the store")
        wait_until(lambda: site.admin.metric("records_ingested_total") == 5, "the spool")
        shutil.rmtree(path.parent)
        wait_until(lambda: site.admin.metric("store_up") == 0, "the loss to show")
        assert is_ready(site.admin)
        site.relays()
        wait_until(lambda: site.admin.metric("store_up") == 1, "the store")
        stored = site.admin.http.get
        wait_until(lambda: stored("/api/v1/records").text.count("\n") == 10, "all records")

    await up(check, db=str(path))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"db": "postgresql://me:hush@127.0.0.1:{closed}/x"}, "cannot use the store"),
        ({"db": "host=127.0.0.1 password=hush"}, "--db: expected"),
        ({"payoff": {"chat": PayoffSettings(curve="/missing/bench.json")}}, "bench.json"),
    ],
)
async def test_a_monitor_that_cannot_start_says_why_and_stops_nothing(up, fields, cause, caplog):
    def check(site):
        site.relays()
        is_blind(site.admin, cause)

    db = fields.get("db", "").format(closed=free_port()) or None
    await up(check, **fields | {"db": db})
    assert cause in caplog.text
    assert "hush" not in caplog.text


async def test_a_database_that_never_answers_delays_nothing(up):
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def check(site):
            site.relays()
            assert site.admin.metric("store_up") == 0
            silent.settimeout(20)
            with silent.accept()[0]:
                site.relays()
                silent.close()

        await up(check, db=f"postgresql://me@{bound_address(silent)}/x?connect_timeout=60")
