import contextlib

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from specwatch.collector.delivery import shipper
from specwatch.collector.delivery.shipper import Shipper
from specwatch.collector.observation import Observation
from specwatch.ingest import RECORDS_PATH
from specwatch.record import Record
from tests.support.pod import Pod, eventually


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setattr(shipper, "INTERVAL_S", 0.005)
    pod = Pod(tmp_path, deployment="chat", ingest_token="secret")
    for _ in range(3):
        pod.pipeline.emit(Observation(Record(ts=1.0, model="chat", outcome="ok")))
    return pod


def word(status=200, **reply):
    return web.json_response({"accepted": 0, "duplicates": 0, "rejected": 0} | reply, status=status)


@contextlib.asynccontextmanager
async def shipping(pod, *replies):
    """A scripted monitor gives these replies, and plain successes after them."""
    posts, pending = [], list(replies)

    async def take(request):
        posts.append((request, await request.read()))
        return pending.pop(0) if pending else word(accepted=posts[-1][1].count(b"\n"))

    app = web.Application()
    app.router.add_post(RECORDS_PATH, take)
    async with TestServer(app) as server, aiohttp.ClientSession() as session:
        url = str(server.make_url("")).rstrip("/")
        async with Shipper(url, pod.spool, pod.state, pod.orders, session).running():
            yield posts


@pytest.mark.parametrize(
    "failure",
    [
        *({"status": status} for status in (204, 302, 400, 401, 403, 404, 413, 422, 503)),
        {"text": "", "content_type": "text/html"},
        {"text": "{}", "content_type": "application/json"},
        {"status": 400, "text": '{"detail": "no"}', "content_type": "application/json"},
        {"text": '{"accepted": 1, "duplicates": 0, "rejected": 0}'},
    ],
)
async def test_a_batch_is_sent_again_with_the_same_ids_until_the_monitor_has_answered(pod, failure):
    async with shipping(pod, web.Response(**failure)) as posts:
        await eventually(lambda: pod.metric("records_shipped_total") == 3)
    assert posts[0][1] == b"".join(body for _, body in posts[1:]) != b""
    assert pod.metric("records_dropped_total") == 0


async def test_a_batch_that_the_monitor_refuses_does_not_block_the_rest(pod):
    async with shipping(pod, word(400, rejected=3)):
        await eventually(lambda: pod.metric("records_dropped_total", reason="refused") == 3)
    assert pod.metric("spool_bytes") == 0


async def test_the_reply_brings_refusals_orders_and_the_fleets_key(pod):
    reply = {"accepted": 2, "rejected": 1, "orders": [{"kind": "run_probes"}], "hash_key": "k"}
    async with shipping(pod, word(**reply)):
        await eventually(pod.orders.probes_wanted.is_set)
    assert pod.state.hash_key == b"k"
    assert (pod.metric("records_shipped_total"), pod.metric("records_dropped_total")) == (2, 1)


async def test_an_idle_collector_reports_in_and_says_goodbye(pod):
    async with shipping(pod) as posts:
        await eventually(lambda: len(posts) > 2)
    request, body = posts[1]
    assert (request.query["deployment"], request.query["replica"], body) == ("chat", "pod-0", b"")
    assert request.headers["Authorization"] == "Bearer secret"
    assert posts[-1][0].query["leaving"] == "1"
