"""Which way of falling back this pod has, if any."""

import logging
import os
from pathlib import Path

import aiohttp

from specwatch.collector.fallback.notes import SERVE_FOLDER
from specwatch.collector.fallback.restart import Restarter
from specwatch.collector.fallback.standby import Shifter
from specwatch.collector.orders import Orders
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.relay.source import RelaySource
from specwatch.collector.state import PodState
from specwatch.engines.client import EngineClient

log = logging.getLogger(__name__)


def actuator_for(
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
