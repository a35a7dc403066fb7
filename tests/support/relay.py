"""A relay with its real process, between a client and an engine that a test plays by hand."""

import asyncio
import contextlib
import json
from pathlib import Path

import h11
import msgspec
import psutil
import pytest

from specwatch.collector.relay.source import RelaySource
from specwatch.settings.relay import RelaySettings
from tests.support.pod import Pod, eventually
from tests.support.processes import free_port

CAPTURES = Path(__file__).parents[1] / "collector/relay/captures"
CHAT = {"model": "chat", "messages": [{"role": "user", "content": "Count to five."}]}
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
END = b"0\r\n\r\n"


def capture(name):
    return (CAPTURES / name).read_bytes()


def events(name="vllm-0.35-usage.sse"):
    return [event + b"\n\n" for event in capture(name).split(b"\n\n") if event]


def chunked(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def post(body, path="/v1/chat/completions", headers=b""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = b"POST %b HTTP/1.1\r\nHost: relay\r\nContent-Length: %d\r\n" % (path.encode(), len(body))
    return head + headers + b"\r\n" + body


def reply(body=b"ok", status=b"200 OK", headers=b""):
    return b"HTTP/1.1 %b\r\ncontent-length: %d\r\n%b\r\n%b" % (status, len(body), headers, body)


class Message(msgspec.Struct):
    head: h11.Request | h11.Response
    body: bytes

    @property
    def headers(self):
        return dict(self.head.headers)


class Peer:
    """One end of a connection. It writes raw bytes, and reads with h11, not the relay's parser."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.send, self.close = writer.write, writer.close
        self._http, self.unread = None, b""

    async def request(self):
        self._start(h11.SERVER)
        return Message(await self.next(), await self.rest_of_body())

    async def response(self, method="GET"):
        return Message(await self.response_head(method), await self.rest_of_body())

    async def response_head(self, method="GET"):
        self._start(h11.CLIENT)
        self._http.send(h11.Request(method=method, target="/", headers=[("host", "relay")]))
        return await self.next()

    async def next(self):
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.reader.read(2**16))
        return event

    async def body_bytes(self, count):
        body = b""
        while len(body) < count:
            body += (await self.next()).data
        return body

    async def rest_of_body(self):
        pieces = []
        while isinstance(event := await self.next(), h11.Data):
            pieces.append(event.data)
        self.trailers, self.unread = dict(event.headers), self._http.trailing_data[0]
        return b"".join(pieces)

    async def closed(self):
        """Wait for the other side to close; return what it still sent."""
        with contextlib.suppress(ConnectionResetError):
            return await self.reader.read()
        return b""

    def _start(self, role):
        self._http = h11.Connection(role, max_incomplete_event_size=2**20)
        if self.unread:
            self._http.receive_data(self.unread)


class Rig:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.connections = asyncio.Queue()
        self.port = free_port()

    async def start_engine(self, tls=None, ignore_gets=False):
        """A whole collector also scrapes the engine, which a test need not answer."""
        self._ignore_gets = ignore_gets
        self.server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=tls)
        self._stack.callback(self.server.close)
        self.engine_host = f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    async def start(self, upstream=None, tls=None, limits=None, engine=None, **settings):
        await self.start_engine(tls)
        self.pod = Pod(
            self._folder,
            listen=f"127.0.0.1:{self.port}",
            relay=RelaySettings(**{"drain_s": 0} | (limits or {})),
            **{"deployment": "chat", "hash_key": "key"} | settings,
        )
        self.pod.pipeline.state.engine = engine
        url = (upstream or "http://{}").format(self.engine_host)
        self.source = RelaySource(url, self.pod.pipeline)
        self.running = await self._stack.enter_async_context(contextlib.AsyncExitStack())
        await self.running.enter_async_context(self.source.running())
        return self

    async def client(self, first_bytes=b""):
        peer = self._peer(*await asyncio.open_connection("127.0.0.1", self.port))
        peer.send(first_bytes)
        return peer

    async def engine(self):
        """The next connection that the relay opens."""
        return await self.connections.get()

    async def exchange(self, request, response):
        """Play one request on new connections; return what the engine and the client got."""
        client, engine = await self.client(request), await self.engine()
        received = await engine.request()
        engine.send(response.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
        engine.close()
        return received, await client.response(received.head.method)

    async def open_stream(self, **fields):
        """A stream of which the client has the first token."""
        client = await self.client(post(CHAT | {"stream": True} | fields))
        engine = await self.engine()
        await engine.request()
        engine.send(STREAM_HEAD + chunked(*events()[:2]))
        await client.response_head()
        await client.body_bytes(sum(map(len, events()[:2])))
        return client, engine

    async def records(self, count):
        await eventually(lambda: len(self.pod.records()) >= count)
        return self.pod.records()

    async def record(self):
        (record,) = await self.records(1)
        return record

    async def _accept(self, reader, writer):
        peer = self._peer(reader, writer)
        if self._ignore_gets:
            peer.unread = await reader.read(4)
        if peer.unread == b"GET ":
            peer.close()
        else:
            self.connections.put_nowait(peer)

    def _peer(self, reader, writer):
        self._stack.callback(lambda: writer.is_closing() or writer.transport.abort())
        return Peer(reader, writer)


@pytest.fixture
async def rig(tmp_path):
    """Not yet started, for a test that has settings to give."""
    async with contextlib.AsyncExitStack() as stack:
        yield Rig(tmp_path / "spool", stack)


@pytest.fixture
async def relay(rig):
    return await rig.start()


def relay_process(parent_pid=None):
    for child in psutil.Process(parent_pid).children():
        with contextlib.suppress(psutil.Error):
            if "specwatch.collector.relay.proxy" in child.cmdline():
                return child
    return None
