"""The collector as a whole: what its parts are, who calls whom, and in which order they run.

    tap receiver ─▶ relay (it joins both views) ─▶ pipeline ─▶ spool ─▶ shipper ⇄ monitor
    scraper, probes ─────────────────────────────▶    │                    │
                                                      ▼                    ▼
                                             metrics, telemetry         orders ─▶ probes, fallback

All of them write to and read from one `PodState`.
"""

import contextlib
import logging
import os
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from prometheus_client import CollectorRegistry
from starlette.routing import Route

from specwatch.admin.access import Access
from specwatch.collector.delivery.shipper import shipping
from specwatch.collector.fallback.notes import SERVE_FOLDER
from specwatch.collector.fallback.restart import Restarter
from specwatch.collector.fallback.standby import Shifter
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.probes.api import probes_route
from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.relay.source import RelaySource
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.state import PodState
from specwatch.collector.tap_receiver import TapReceiver
from specwatch.collector.tasks import in_background
from specwatch.collector.telemetry.startup import start_telemetry
from specwatch.engines.client import EngineClient
from specwatch.errors import BadInput
from specwatch.network import Address, parse_engine_url, parse_url, without_credentials
from specwatch.settings.model import Settings

log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self, settings: Settings, registry: CollectorRegistry, spool_name: str | None = None
    ) -> None:
        """`spool_name` says whom the spool is for, where the monitor's URL does not."""
        if not settings.upstream:
            raise BadInput("name the engine: --upstream URL, such as http://127.0.0.1:8000")
        self._upstream = parse_engine_url(settings.upstream, "--upstream")
        self._monitor = settings.monitor and parse_url(settings.monitor, "--monitor")
        self._prompts = load_prompts(settings.probes.prompts)
        self._registry, self._spool_name = registry, spool_name
        self._state = PodState(settings)
        self._probes: ProbeRunner | None = None
        self._phase: str | None = "starting"

    def not_ready(self) -> str | None:
        """Neither the engine nor the monitor counts: our readiness must not spread their faults."""
        if self._phase is None and self._state.relay_up is False:
            return "the relay is restarting"
        return self._phase

    def routes(self, access: Access) -> list[Route]:
        """The collector's own routes on the admin port, which opens before the probes start."""
        return [probes_route(lambda: self._probes, access)]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Parts stop in the reverse order, so the sources' last records still leave."""
        state, upstream, orders = self._state, self._upstream, Orders()
        async with contextlib.AsyncExitStack() as stack:
            start = stack.enter_async_context
            session = await start(aiohttp.ClientSession())
            to_engine = await start(_session_to_engine(upstream))

            spool = None
            if monitor := self._monitor:
                names = self._spool_name or monitor, without_credentials(upstream)
                spool = await start(shipping(monitor, state, orders, session, *names))
            if telemetry := start_telemetry(state):  # before the relay, which reads its verdict
                await start(telemetry.running())
            pipeline = Pipeline(state, self._registry, spool, telemetry)
            stack.callback(pipeline.release_held)

            relay = RelaySource(upstream, pipeline) if state.settings.listen else None
            scraper = ScrapeSource(upstream, pipeline, to_engine, relay)
            await start(in_background("the scraper", scraper.run))
            if relay:
                stack.callback(relay.flush)
            if tap := state.settings.tap:
                sink = relay.add_tap if relay else pipeline.emit
                await start(TapReceiver(Path(tap), pipeline, sink).running())
            probes = ProbeRunner(upstream, self._prompts, pipeline, scraper, orders, to_engine)
            await start(in_background("probing", probes.run))
            if relay:  # the last source to start, so that it drains while the others still watch
                await start(relay.running())
            engine = EngineClient(to_engine, upstream, state.settings.upstream_token)
            if monitor and (way := _fallback_for(engine, state, orders, probes, relay, session)):
                await start(in_background("the fallback", way.run))

            self._probes, self._phase = probes, None
            try:
                yield
            finally:
                self._phase = "stopping"


def _fallback_for(
    engine: EngineClient,
    state: PodState,
    orders: Orders,
    probes: ProbeRunner,
    relay: RelaySource | None,
    session: aiohttp.ClientSession,
) -> Shifter | Restarter | None:
    """A standby that cannot be used is no error: the standby's own collector may share the file."""
    settings = state.settings
    if standby := settings.fallback.standby:
        if relay and settings.probes.enabled:
            return Shifter(standby, engine, state, orders, probes, relay, session)
        log.warning("`fallback.standby` is ignored: it needs the relay (--listen) and probes")
    if (folder := os.environ.get(SERVE_FOLDER)) and settings.probes.enabled:
        return Restarter(Path(folder), engine, state, orders, probes)
    return None


def _session_to_engine(upstream: str) -> aiohttp.ClientSession:
    """An engine's certificate names its service, and loopback has no network to guard against."""
    is_local = Address(urlsplit(upstream).hostname or "", 0).is_loopback
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=not is_local))
