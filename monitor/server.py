"""Run a monitor: its store, its background work and its admin port."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from prometheus_client import CollectorRegistry
from starlette.routing import BaseRoute

from specwatch.admin.access import ALL_ROLES, Access
from specwatch.admin.server import NotReady, open_routes, serve_admin
from specwatch.monitor.api import Api
from specwatch.monitor.app import create_app
from specwatch.monitor.fallback.controller import FallbackController
from specwatch.monitor.fleet.poller import FleetPoller
from specwatch.monitor.intake import Intake
from specwatch.monitor.payoff.live import REFRESH_EVERY_S, LivePayoff
from specwatch.monitor.present import Present
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.store.retention import prune
from specwatch.monitor.web.pages import Pages
from specwatch.monitor.worker import TICK_S, Worker
from specwatch.network import bound_address
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)
_PRUNE_EVERY_S = 60.0
_WAIT_FOR_STORE_S = 30.0
_WAIT_FOR_THREADS_S = 10.0


async def serve_monitor(
    settings: Settings,
    registry: CollectorRegistry,
    listener: socket.socket,
    stop: asyncio.Event,
    *,
    extra_routes: Sequence[BaseRoute] = (),
    not_ready: NotReady = lambda: None,
    runbooks: Mapping[str, str] = MappingProxyType({}),
) -> None:
    """Serve until `stop` is set. `runbooks` are trusted HTML, by their alerts' names."""
    address = bound_address(listener)
    access = Access(settings, address, ALL_ROLES)
    fleet = FleetPoller(settings) if settings.prometheus else None
    payoff = LivePayoff(settings.payoff)
    with await _open_store(settings, stop) as store:
        # Open findings are read before /metrics first answers, or a restart would resolve them.
        present = await asyncio.to_thread(Present, store, settings.drift)
        registry.register(present)
        registry.register(payoff)
        # A monitor that restarts has the same name, and so need not wait for its own lease to end.
        name = f"{socket.gethostname()}/{address}"
        worker = Worker(name, store, settings, registry, present, fleet)
        hash_key = settings.hash_key or await asyncio.to_thread(store.hash_key)
        intake = Intake(store, settings.store, registry, hash_key, worker.wake)
        fallback = FallbackController(store, settings.fallback, present, payoff)
        registry.register(fallback)
        worker.on_judged.append(fallback.observe)
        api = Api(store, settings, access, intake, present.refresh, fallback.orders_for)
        health = open_routes(registry, lambda: present.trouble() or not_ready())

        def trouble() -> str | None:
            return present.trouble() or (fleet.blindness if fleet else None)

        pages = Pages(store, settings, access, runbooks, payoff, trouble)
        app = create_app([api.ingest_route(), *health, *extra_routes], api.router(), pages.router())

        done = threading.Event()
        jobs = [
            (present.refresh, TICK_S),
            (lambda: fallback.tick(worker.owned), TICK_S),
            (lambda: prune(store, settings.store, time.time()), _PRUNE_EVERY_S),
            (lambda: payoff.refresh(store, present.states), REFRESH_EVERY_S),
        ]
        threads = [_start(worker.run, done), *(_start(_repeat, *job, done) for job in jobs)]
        tasks = [asyncio.create_task(intake.run())]
        if fleet:
            registry.register(fleet)
            tasks.append(asyncio.create_task(fleet.run(intake.ingest, lambda: present.states)))
        try:
            await serve_admin(app, listener, stop)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            done.set()
            worker.wake()
            await asyncio.gather(*(asyncio.to_thread(t.join, _WAIT_FOR_THREADS_S) for t in threads))


async def _open_store(settings: Settings, stop: asyncio.Event) -> Store:
    """A database that starts beside the monitor gets a while to come up."""
    deadline, warned = time.monotonic() + _WAIT_FOR_STORE_S, False
    while True:
        try:
            return await asyncio.to_thread(Store.open, settings.db_url, create=True)
        except StoreUnavailable as error:
            if time.monotonic() > deadline or stop.is_set():
                raise
            if not warned:
                log.warning("%s; trying for %g s", error, _WAIT_FOR_STORE_S)
            warned = True
        await asyncio.sleep(0.5)


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    """A daemon, so that a hanging database cannot keep the process from ending."""
    thread = threading.Thread(target=work, args=arguments, name="specwatch-monitor", daemon=True)
    thread.start()
    return thread


def _repeat(work: Callable[[], None], every_s: float, done: threading.Event) -> None:
    while not done.is_set():
        try:
            with contextlib.suppress(StoreUnavailable):  # the worker logs an outage, once
                work()
        except Exception:
            log.exception("a background job of the monitor failed")
        done.wait(every_s)
