"""The relay's proxy in the test's own process, on transports of paper: one call is one read."""

import asyncio
import math
from unittest.mock import patch

import h11
import msgspec

from specwatch.collector.relay.messages import (
    FrameReader,
    ProxyConfig,
    ProxyReport,
    StatsRequest,
    frame,
)
from specwatch.collector.relay.proxy import upstream
from specwatch.collector.relay.proxy.server import Proxy
from specwatch.collector.relay.proxy.upstream import UpstreamConnection
from specwatch.settings.relay import RelaySettings
from tests.support.relay import post


class Paper:
    def __init__(self, protocol):
        self.protocol = protocol
        self.written = bytearray()
        self.write = self.written.extend
        self.unread_bytes, self.room_bytes = 0, 2**20

    def get_write_buffer_size(self):
        return self.unread_bytes

    def set_protocol(self, protocol):
        self.protocol = protocol

    def send(self, data):
        """It is its own socket too, which takes `room_bytes` at once."""
        self.write(data[: self.room_bytes])
        return min(len(data), self.room_bytes)

    def receive(self, data):
        self.protocol.data_received(data)

    def __getattr__(self, name):
        return lambda *arguments: False


def connected(protocol):
    paper = Paper(protocol)
    protocol.connection_made(paper)
    return paper


class PaperRelay:
    """Use it inside an event loop."""

    def __init__(self, **config):
        self.proxy = Proxy()
        self.state = self.proxy.state
        self.to_collector = connected(self.state.link)
        usual = {
            "stats_request": StatsRequest(usage=True),
            "limits": RelaySettings(),
            "gap_buckets_s": (),
        }
        self.state.link.data_received(
            frame(ProxyConfig(upstream="http://engine", **usual | config))
        )

    def client(self, first_bytes=b""):
        paper = Paper(None)
        client = self.proxy.new_client(paper, "192.0.2.1")
        self.state.acceptor.take_place()
        client.connection_made(paper)
        client.data_received(first_bytes)
        return client

    def start(self, request):
        """Return the client and the engine's transport, which has the request."""
        engine = connected(UpstreamConnection(self.state.engine, self.state.engine.keep))
        # Otherwise a pause of this process, right here, would make the idle connection stale.
        with patch.object(upstream, "IDLE_S", math.inf):
            return self.client(request), engine

    def reports(self):
        self.state.link.close()
        return list(
            FrameReader(msgspec.msgpack.Decoder(ProxyReport)).feed(self.to_collector.written)
        )


def play(request, reads, path="/v1/chat/completions", **config):
    """Return the body that the client gets, and the reports that the collector gets."""

    async def in_loop():
        relay = PaperRelay(**config)
        client, engine = relay.start(post(request, path))
        for data in reads:
            engine.receive(data)
        engine.protocol.eof_received()
        return body_of(client.transport.written), relay.reports()

    return asyncio.run(in_loop())


def body_of(response):
    http = h11.Connection(h11.CLIENT)
    http.send(h11.Request(method="GET", target="/", headers=[("host", "x")]))
    http.receive_data(response)
    assert http.next_event().status_code == 200
    body = b""
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        body += event.data
    return body
