"""Run a monitor: its store, its background work and its admin port."""

import asyncio
import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from types import MappingProxyType
from typing import TypeVar

from prometheus_client import CollectorRegistry

from specwatch.admin.access import ALL_ROLES, Access
from specwatch.monitor import slo_export
from specwatch.monitor.admin_port import AdminPort, RunningMonitor
from specwatch.monitor.api import Api
from specwatch.monitor.app import create_app
from specwatch.monitor.fallback.controller import FallbackController
from specwatch.monitor.fleet.poller import FleetPoller
from specwatch.monitor.ingester import Ingester
from specwatch.monitor.namespaces import NamespaceLabeller
from specwatch.monitor.payoff.live import REFRESH_EVERY_S, LivePayoff
from specwatch.monitor.state_cache import StateCache
from specwatch.monitor.status.board import StatusBoard
from specwatch.monitor.status.evidence import Polled
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.monitor.store.location import parse_location
from specwatch.monitor.store.retention import prune
from specwatch.monitor.web.pages import Pages
from specwatch.monitor.worker import TICK_S, Worker
from specwatch.network import Address, bound_address
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)
_PRUNE_EVERY_S = 60.0
_WAIT_FOR_STORE_S = 30.0
_WAIT_FOR_CHECK_S = 2.0
"""For the first search for damage. That of a large store goes on while the monitor runs."""
_WAIT_FOR_THREADS_S = 10.0
_T = TypeVar("_T")


async def serve_monitor(
    settings: Settings,
    registry: CollectorRegistry,
    listener: socket.socket,
    stop: asyncio.Event,
    *,
    runbooks: Mapping[str, str] = MappingProxyType({}),
) -> None:
    """Serve until `stop` is set. `runbooks` are trusted HTML, by their alerts' names."""
    address = bound_address(listener)
    port = AdminPort(registry, Access(settings, address, ALL_ROLES))
    monitor = Monitor(settings, address, runbooks)
    await _check_location(settings, stop)
    await port.serve(monitor.run, listener, stop)


class Monitor:
    def __init__(self, settings: Settings, address: Address, runbooks: Mapping[str, str]) -> None:
        """Raises BadInput for bad settings."""
        self._settings = settings
        self._runbooks = runbooks
        self._access = Access(settings, address, ALL_ROLES)
        # A monitor that restarts has the same name, and so need not wait for its own lease to end.
        self._name = f"{socket.gethostname()}/{address}"
        self._fleet = FleetPoller(settings) if settings.prometheus else None
        self._payoff = LivePayoff(settings.payoff)

    async def run(self, show: Callable[[RunningMonitor], None]) -> None:
        """Until cancelled. It fails if the store cannot be read at first, but outlasts it later."""
        store = await _in_daemon_thread(lambda: Store.open(self._settings.db_url, create=True))
        try:
            if fleet := self._fleet:
                await _in_daemon_thread(lambda: fleet.resume(store))
            # Open findings are read before /metrics first answers, or a restart would resolve them.
            cache = await _in_daemon_thread(lambda: StateCache(store, self._settings.drift, fleet))
            await self._run_on(store, cache, show)
        finally:
            await _in_daemon_thread(store.close)

    async def _run_on(
        self, store: Store, cache: StateCache, show: Callable[[RunningMonitor], None]
    ) -> None:
        settings, fleet, payoff = self._settings, self._fleet, self._payoff
        registry = CollectorRegistry()
        registry.register(cache)
        registry.register(payoff)
        worker = Worker(self._name, store, settings, registry, cache, fleet)
        ingester = Ingester(store, settings, registry, cache.namespaces, worker.offer)
        fallback = FallbackController(store, settings.fallback, cache, payoff)
        registry.register(fallback)
        worker.on_judged.append(fallback.observe)
        api = Api(store, settings, self._access, ingester, cache.refresh, fallback.orders_for)

        def trouble() -> str | None:
            return cache.trouble() or (fleet.blindness if fleet else None)

        board = StatusBoard(store, settings, cache, fleet.polled if fleet else lambda _: Polled())
        registry.register(board)
        tallies = slo_export.SloExport(store, settings.slos, cache)
        registry.register(tallies)
        cache.on_refresh.append(board.refresh)
        with contextlib.suppress(StoreUnavailable):  # the board shows that itself
            await _in_daemon_thread(board.refresh)
        pages = Pages(store, settings, self._access, self._runbooks, board, trouble)
        app = create_app(api.post_records, pages.frame, api.router(), pages.router())

        done, checked = threading.Event(), threading.Event()

        def check_and_recover() -> None:
            try:
                store.check_and_recover()
            finally:
                checked.set()

        jobs = [
            (cache.refresh, TICK_S),
            (lambda: fallback.tick(worker.owned), TICK_S),
            (lambda: prune(store, settings.store, time.time()), _PRUNE_EVERY_S),
            (lambda: payoff.refresh(store, cache.states), REFRESH_EVERY_S),
            (tallies.refresh, slo_export.REFRESH_EVERY_S),
        ]
        threads = [_start(_repeat, check_and_recover, TICK_S, done)]
        tasks = [asyncio.create_task(ingester.run())]
        try:
            await asyncio.to_thread(checked.wait, _WAIT_FOR_CHECK_S)
            threads += [_start(worker.run, done), *(_start(_repeat, *job, done) for job in jobs)]
            if fleet:
                registry.register(fleet)
                tasks.append(asyncio.create_task(fleet.run(ingester.ingest, lambda: cache.states)))
            labelled = NamespaceLabeller(registry, cache.active, cache.locate)
            show(RunningMonitor(app, labelled, cache.trouble))
            for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            done.set()
            await asyncio.gather(*(asyncio.to_thread(t.join, _WAIT_FOR_THREADS_S) for t in threads))


async def _check_location(settings: Settings, stop: asyncio.Event) -> None:
    """Fail for a `--db` that is wrong. A server that starts beside us gets a while to come up."""
    is_file = parse_location(settings.db_url).get_backend_name() == "sqlite"
    deadline, warned = time.monotonic() + _WAIT_FOR_STORE_S, False
    while True:
        try:
            return await _in_daemon_thread(lambda: Store.open(settings.db_url, create=True).close())
        except StoreUnavailable as error:
            if is_file:  # it is full, locked or damaged, which is for the monitor to show
                return None
            if time.monotonic() > deadline or stop.is_set():
                raise
            if not warned:
                log.warning("%s; trying for %g s", error, _WAIT_FOR_STORE_S)
            warned = True
        await asyncio.sleep(0.5)


async def _in_daemon_thread(work: Callable[[], _T]) -> _T:
    """Like `asyncio.to_thread`, but the process can end without waiting for it."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    _start(run)
    return await asyncio.wrap_future(outcome)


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
