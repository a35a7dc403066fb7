"""The replay engine's HTTP routes: vLLM's, and `/replay` to change its controls."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from specwatch.serving.replay import text, wire
from specwatch.serving.replay.engine import MAX_MODEL_LEN, VERSION, Generation, ReplayEngine
from specwatch.serving.replay.recording import GenerationRequest
from specwatch.serving.replay.tap import ReplayTap

DRAIN_S = 30
MAX_BODY_BYTES = 16 * 2**20
_Body = wire.ChatBody | wire.CompletionBody


class ReplayServer:
    def __init__(
        self, engine: ReplayEngine, tap_socket: str | None, api_key: str | None = None
    ) -> None:
        self.engine = engine
        self.tap = ReplayTap(engine, tap_socket) if tap_socket else None
        self._api_key = api_key

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """On the way out it takes no new request and finishes those that it has."""
        runner = web.AppRunner(
            self._app(), access_log=None, handler_cancellation=True, shutdown_timeout=DRAIN_S
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        tasks = [asyncio.create_task(part.run()) for part in (self.engine, self.tap) if part]
        try:
            yield
        finally:
            if self.engine.controls.hang:
                for generation in (*self.engine.waiting, *self.engine.running):
                    self.engine.abort(generation)
            await runner.cleanup()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def control(self, **changes: object) -> None:
        controls = self.engine.controls.changed(changes)
        if self.tap:
            self.tap.flush()
        self.engine.set_controls(controls)

    def _app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[self._check_key])
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/completions", self._generate)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/version", self._version)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/replay", self._state)
        app.router.add_post("/replay", self._change)
        return app

    @web.middleware
    async def _check_key(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guarded = self._api_key and request.path.startswith("/v1/")
        if guarded and request.headers.get("Authorization") != f"Bearer {self._api_key}":
            return _json({"error": "Unauthorized"}, 401)
        return await handler(request)

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        chat = request.path == "/v1/chat/completions"
        kind: type[_Body] = wire.ChatBody if chat else wire.CompletionBody
        try:
            body: _Body = msgspec.json.decode(await request.read(), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _refusal(str(error))
        if body.model not in (None, self.engine.model):
            message = f"The model `{body.model}` does not exist."
            return _json(wire.error(message, "NotFoundError", 404, "model"), 404)
        if body.stream_options and not body.stream:
            return _refusal("Stream options can only be defined when `stream=True`.")

        name = request.headers.get("X-Request-Id") or secrets.token_hex(8)
        reply_id = f"chatcmpl-{name}" if chat else f"cmpl-{name}"
        wanted = _generation_request(request, body, reply_id if chat else f"{reply_id}-0")
        if len(wanted.prompt_ids) + (wanted.max_tokens or 0) > MAX_MODEL_LEN:
            return _refusal(f"This model's maximum context length is {MAX_MODEL_LEN} tokens.")
        generation = self.engine.submit(wanted, streamed=bool(body.stream))
        reply = wire.Reply(self.engine, body, generation, reply_id)
        try:
            if body.stream:
                return await _stream(request, generation, reply)
            await generation.progress.wait()
            return _json(wire.ENGINE_ERROR, 500) if _failed(generation) else _json(reply.whole())
        finally:
            self.engine.abort(generation)

    async def _models(self, request: web.Request) -> web.Response:
        card = {
            "id": self.engine.model,
            "object": "model",
            "created": 0,
            "owned_by": "vllm",
            "root": self.engine.reported.target,
            "parent": None,
            "max_model_len": MAX_MODEL_LEN,
        }
        return _json({"object": "list", "data": [card]})

    async def _version(self, request: web.Request) -> web.Response:
        return _json({"version": VERSION})

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _metrics(self, request: web.Request) -> web.Response:
        page = self.engine.metrics.page(self.engine.controls.speculates)
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=page, headers={"Content-Type": kind})

    async def _state(self, request: web.Request) -> web.Response:
        connected = self.tap is not None and self.tap.sender.connected
        return _json(msgspec.structs.asdict(self.engine.controls) | {"tap_connected": connected})

    async def _change(self, request: web.Request) -> web.Response:
        # Browsers name the page's origin, and no web page has any business here.
        if "Origin" in request.headers:
            return _json(wire.error("Not from a web page.", "Forbidden", 403), 403)
        try:
            self.control(**msgspec.json.decode(await request.read(), type=dict[str, object]))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError) as error:
            return _refusal(f"{error}; GET /replay lists the controls")
        return await self._state(request)


def _generation_request(request: web.Request, body: _Body, request_id: str) -> GenerationRequest:
    prompt, extras = body.text(), body.vllm_xargs or {}
    workload, probe = extras.get("specwatch_workload"), extras.get("specwatch_probe")
    return GenerationRequest(
        request_id=request_id,
        prompt=prompt,
        prompt_ids=text.tokenize(prompt),
        temperature=1.0 if body.temperature is None else body.temperature,
        max_tokens=body.max_completion_tokens or body.max_tokens,
        ignore_eos=body.ignore_eos,
        workload=None if workload is None else str(workload),
        probe=None if probe is None else str(probe),
        traceparent=request.headers.get("traceparent"),
    )


async def _stream(
    request: web.Request, generation: Generation, reply: wire.Reply
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        finished = False
        while not finished:
            await generation.progress.wait()
            generation.progress.clear()
            finished = generation.finish_reason is not None
            chunks = [wire.ENGINE_ERROR] if _failed(generation) else reply.chunks()
            events = b"".join(b"data: %b\n\n" % msgspec.json.encode(chunk) for chunk in chunks)
            await response.write(events + b"data: [DONE]\n\n" if finished else events)
    return response


def _failed(generation: Generation) -> bool:
    return generation.finish_reason in ("error", "abort")


def _refusal(message: str) -> web.Response:
    return _json(wire.error(message, "BadRequestError", 400), 400)


def _json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
