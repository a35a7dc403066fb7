"""The relay's proxy in the test's own process, on transports of paper: one call is one read."""

import asyncio
from unittest.mock import Mock

import h11
import msgspec

from specwatch.collector.relay.messages import Ask, Config, FrameReader, Report, frame
from specwatch.collector.relay.proxy.client import ClientConnection
from specwatch.collector.relay.proxy.server import Proxy
from specwatch.collector.relay.proxy.upstream import UpstreamConnection
from specwatch.settings.relay import RelaySettings
from tests.support.relay import post


class Paper:
    def __init__(self):
        self.written = bytearray()
        self.write = self.written.extend
        self.unread_bytes = 0

    def get_write_buffer_size(self):
        return self.unread_bytes

    def get_extra_info(self, name):
        return Mock() if name == "socket" else None

    def __getattr__(self, name):
        return lambda *arguments: False


def connected(protocol):
    paper = Paper()
    protocol.connection_made(paper)
    return paper


class PaperRelay:
    """Use it inside an event loop."""

    def __init__(self, **config):
        self.proxy = Proxy()
        self.to_collector = connected(self.proxy.link)
        usual = {"ask": Ask(usage=True), "limits": RelaySettings(), "gap_buckets_s": ()}
        self.proxy.link.data_received(frame(Config(upstream="http://engine", **usual | config)))

    def client(self, first_bytes=b""):
        client = ClientConnection(self.proxy)
        connected(client)
        client.data_received(first_bytes)
        return client

    def start(self, request):
        """Return the client and the engine's connection, which has the request."""
        engine = UpstreamConnection(self.proxy.upstream.keep)
        connected(engine)
        return self.client(request), engine

    def reports(self):
        self.proxy.link.close()
        return list(FrameReader(msgspec.msgpack.Decoder(Report)).feed(self.to_collector.written))


def play(request, reads, path="/v1/chat/completions", **config):
    """Return the body that the client gets, and the reports that the collector gets."""

    async def in_loop():
        relay = PaperRelay(**config)
        client, engine = relay.start(post(request, path))
        for data in reads:
            engine.data_received(data)
        engine.eof_received()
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
