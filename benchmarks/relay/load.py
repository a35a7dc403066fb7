"""A scripted engine and its clients. They do next to nothing, so the proxy is what is measured."""

import asyncio
import json
import time
from typing import cast

import httptools

_OPENING = (
    b'data: {"id":"chatcmpl-b7885b149294d02a","object":"chat.completion.chunk",'
    b'"created":1790000000,"model":"benchmark","choices":'
)
_ROLE = _OPENING + b'[{"index":0,"delta":{"role":"assistant"},"finish_reason":null}]}\n\n'
TOKENS = (
    _OPENING + b'[{"index":0,"delta":{"content":" one two three four"},"logprobs":null,'
    b'"finish_reason":null,"token_ids":null}]}\n\n'
)
_FINISH = _OPENING + b'[{"index":0,"delta":{"content":"."},"finish_reason":"length"}]}\n\n'
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_MODELS = b'{"data":[{"id":"benchmark","owned_by":"vllm"}]}'
_PAGES = {
    b"/v1/models": _MODELS,
    b"/version": b'{"version":"0.35.0"}',
    b"/metrics": b'vllm:num_requests_running{model_name="benchmark",engine="0"} 0\n',
}
_PROMPT = "Explain, step by step, how a draft model speeds a larger one up. " * 30


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _usage(steps: int) -> bytes:
    stats = {
        "acceptance_histogram": [0, 0, 0, steps],
        "num_spec_steps": steps,
        "num_accepted_draft_tokens": 3 * steps,
        "num_draft_tokens": 3 * steps,
        "num_spec_tokens": 3,
        "per_step_accepted": [3] * steps,
        "per_step_drafted": [3] * steps,
    }
    rest = {
        "usage": {"prompt_tokens": 400, "completion_tokens": 4 * steps + 1},
        "system_fingerprint": "vllm-0.35.0-2d567f2d",
        "metrics": {"queue_time_ms": 0.1, "speculative_decoding": stats},
    }
    return b"%b[],%b\n\n" % (_OPENING, json.dumps(rest, separators=(",", ":")).encode()[1:])


class Engine:
    """Sends a stream's first tokens at once, and one more chunk to every stream at each step."""

    def __init__(self) -> None:
        self.streams: set[EngineConnection] = set()

    def step(self) -> None:
        for stream in list(self.streams):
            stream.step()


class EngineConnection(asyncio.Protocol):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""
        self._steps = self._steps_left = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._write = cast(asyncio.Transport, transport).write

    def connection_lost(self, exc: Exception | None) -> None:
        self._engine.streams.discard(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url, self._body = url, b""

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._parser.get_method() == b"GET":
            page = _PAGES.get(self._url, b"")
            self._write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(page), page))
            return
        self._write(_HEAD + _chunk(_ROLE) + _chunk(TOKENS))
        self._steps = self._steps_left = int(self._url.partition(b"=")[2])
        self._engine.streams.add(self)

    def step(self) -> None:
        self._steps_left -= 1
        if self._steps_left:
            self._write(_chunk(TOKENS))
            return
        self._engine.streams.discard(self)
        usage = _chunk(_usage(self._steps)) if b"include_usage" in self._body else b""
        self._write(_chunk(_FINISH) + usage + _chunk(b"data: [DONE]\n\n") + _chunk(b""))


class Client(asyncio.Protocol):
    """It does not ask for usage, which is the relay's harder case."""

    _BODY = json.dumps(
        {"model": "benchmark", "stream": True, "messages": [{"role": "user", "content": _PROMPT}]}
    ).encode()

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.chunks = 0
        self.first_token_s = 0.0

    @classmethod
    async def connect(cls, port: int) -> "Client":
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    async def stream(self, steps: int) -> None:
        self._done = asyncio.get_running_loop().create_future()
        head = b"POST /v1/chat/completions?steps=%d HTTP/1.1\r\nHost: benchmark\r\n" % steps
        headers = b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(self._BODY)
        self.first_token_s, self._sent_at = 0.0, time.perf_counter()
        self.transport.write(head + headers + self._BODY)
        await self._done

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._done.done():
            self._done.set_exception(ConnectionError("a stream broke"))

    def data_received(self, data: bytes) -> None:
        self.chunks += data.count(b'"content"')
        if not self.first_token_s and b'"content"' in data:
            self.first_token_s = time.perf_counter() - self._sent_at
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._done.set_result(None)
