"""What a collector makes of the monitor's orders, and of changes in what its engine serves."""

from unittest import mock

import aiohttp
from prometheus_client import CollectorRegistry
from starlette.applications import Starlette
from starlette.testclient import TestClient

from specwatch.collector.fallback.standby import Shifter
from specwatch.collector.orders import Orders
from specwatch.collector.probes.api import PROBES_PATH
from specwatch.collector.probes.prompts import load_prompts
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.service import Collector
from specwatch.collector.tasks import in_background
from specwatch.engines.client import EngineClient
from specwatch.ingest import Order
from specwatch.settings.model import Settings
from tests.support.pod import Pod, eventually
from tests.support.replay import replay_in_loop


def test_an_older_order_of_a_lagging_monitor_undoes_no_newer():
    orders = Orders()
    orders.take(Order("serve", side="primary", decided_at=1))
    assert not orders.side_changed.is_set()
    for order in (
        Order("serve", "", "fallback", 3),
        Order("serve", "", "primary", 2),
        Order("new"),
    ):
        orders.take(order)
    assert orders.side == "fallback"
    assert (orders.side_changed.is_set(), orders.probes_wanted.is_set()) == (True, False)


async def test_a_standby_is_verified_again_before_it_stands_in_for_a_new_target(tmp_path):
    pod, relay = Pod(tmp_path, tap=None), mock.Mock()
    async with (
        replay_in_loop(None, stats=True, noise=0) as (server, url),
        replay_in_loop(None, noise=0) as (_, standby),
        aiohttp.ClientSession() as session,
    ):
        scraper = ScrapeSource(url, pod.pipeline, session, relay)
        await scraper.scrape()
        relay.reconfigure.assert_called()
        probes = ProbeRunner(url, load_prompts(None), pod.pipeline, scraper, pod.orders, session)
        engine = EngineClient(session, url, None)
        shifter = Shifter(standby, engine, pod.state, pod.orders, probes, relay, session)
        async with in_background("the fallback", shifter.run):
            await eventually(lambda: pod.metric("standby_ready"))
            server.control(target="v2-strong")
            scraper._client.forget()  # as after the restart that a real engine would need
            await scraper.scrape()
            pod.orders.take(Order("serve", side="fallback"))
            await eventually(lambda: pod.state.fallback.problem or relay.shift_to.called)
    relay.shift_to.assert_not_called()
    assert "differently" in pod.state.fallback.problem


def test_a_collector_that_is_starting_says_so_to_a_gate():
    collector = Collector(Settings(upstream="127.0.0.1:1"), CollectorRegistry())
    answer = TestClient(Starlette(routes=collector.routes(mock.Mock()))).post(PROBES_PATH)
    assert (answer.status_code, answer.text) == (503, "the collector is starting")
