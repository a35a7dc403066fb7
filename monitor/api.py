"""The routes under /api/v1."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from multidict import MultiDictProxy
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from yarl import URL

from specwatch.admin.access import Access
from specwatch.errors import BadInput
from specwatch.ingest import MAX_BODY_BYTES, RECORDS_PATH, Condition, Order, Statement
from specwatch.monitor import openapi
from specwatch.monitor.audit.messages import OfDeployment, SpanQuestion
from specwatch.monitor.audit.operations import OPERATIONS, STATUS, Operation, read_question
from specwatch.monitor.audit.trail import raw_records
from specwatch.monitor.ingester import Ingester
from specwatch.monitor.posts import Busy, Post, TooLarge
from specwatch.monitor.status.board import StatusBoard
from specwatch.monitor.store.collectors import CheckIn
from specwatch.monitor.store.database import Store, StoreUnavailable
from specwatch.record import fit_name
from specwatch.settings.model import Settings

MAX_REPLICAS_A_POST = 1024
_MAX_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES
_BODY_TIMEOUT_S = 60
_MAX_PARAMETER_CHARS = 1000
_CONDITION, _STATEMENT = msgspec.json.Decoder(Condition), msgspec.json.Decoder(Statement)
_Message = TypeVar("_Message")


class Api:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        access: Access,
        ingester: Ingester,
        on_change: Callable[[], None],
        standing_orders: Callable[[CheckIn | None], list[Order]],
    ) -> None:
        self._store = store
        self._settings = settings
        self._access = access
        self._ingester = ingester
        self._on_change = on_change
        self._standing_orders = standing_orders
        self._bytes_in_flight = 0

    def router(self) -> APIRouter:
        router = APIRouter()
        router.add_api_route(RECORDS_PATH, self.post_records, **openapi.POST_RECORDS)
        router.add_api_route(RECORDS_PATH, self._get_records, **openapi.GET_RECORDS)
        for operation in (each for each in OPERATIONS if each is not STATUS):
            router.add_api_route(operation.path, self._serve(operation), **openapi.of(operation))
        return router

    async def post_records(self, request: Request) -> Response:
        self._access.check(request, "ingest")
        # `request.query_params` would unquote the JSON in it byte by byte, in Python.
        query_string = request.scope["query_string"].decode("latin-1")
        query = URL.build(query_string=query_string, encoded=True).query
        sender = _sender(query)
        statement = _optional(query.get("account", ""), _STATEMENT)
        if request.headers.get("content-length") == "0":
            reply = await self._ingester.commit(Post(b"", sender, statement))
        else:
            async with self._body(request) as body:
                reply = await self._ingester.commit(Post(body, sender, statement))
        if sender and sender.fallback:
            reply.orders += self._standing_orders(sender)
        all_refused = reply.rejected and not (reply.accepted or reply.duplicates)
        return _json(reply, 400 if all_refused else 200)

    def _get_records(self, request: Request) -> Response:
        self._access.check(request, "read")
        chunks = raw_records(self._store, read_question(dict(request.query_params), SpanQuestion))
        return StreamingResponse(chunks, media_type=openapi.JSON_LINES)

    def _serve(self, operation: Operation[Any, Any]) -> Callable[[Request], Awaitable[Response]]:
        def answer(request: Request, body: bytes) -> Response:
            fields = {**request.query_params, **_json_object(body), **request.path_params}
            question = read_question(fields, operation.question)
            result = operation.ask(self._store, self._settings, question)
            if operation.changes:
                with contextlib.suppress(StoreUnavailable):  # the change itself is committed
                    self._on_change()
            return _json(result)

        async def endpoint(request: Request) -> Response:
            self._access.check(request, "admin" if operation.changes else "read")
            async with self._body(request) as body:
                return await run_in_threadpool(answer, request, body)

        return endpoint

    @contextlib.asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        """Bodies share a budget of memory: after an outage, all collectors come back at once."""
        too_large = TooLarge(f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB; split it")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(_BODY_TIMEOUT_S):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size += len(chunk)
                        self._bytes_in_flight += len(chunk)
                        if size > MAX_BODY_BYTES:
                            raise too_large
                        if chunk and self._bytes_in_flight > _MAX_BYTES_IN_FLIGHT:
                            raise Busy
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, "the body did not arrive; nothing was stored") from None
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self._bytes_in_flight -= size


def status_router(board: StatusBoard, access: Access) -> APIRouter:
    async def status(request: Request) -> Response:
        """A store that hangs can take every thread of the pool, so this needs none."""
        access.check(request, "read")
        question = read_question(dict(request.query_params), OfDeployment)
        return _json(board.statuses(question.deployment))

    router = APIRouter()
    router.add_api_route(STATUS.path, status, **openapi.of(STATUS))
    return router


def _sender(query: MultiDictProxy[str]) -> CheckIn | None:
    if not (deployment := fit_name(query.get("deployment", ""))):
        return None
    replicas = tuple(map(fit_name, query.getall("replica", ())))
    if len(replicas) > MAX_REPLICAS_A_POST:
        raise BadInput(f"a post may name at most {MAX_REPLICAS_A_POST} replicas")
    fallback = query.get("fallback", "")
    is_storable = 0 < len(fallback) <= _MAX_PARAMETER_CHARS and "\0" not in fallback
    return CheckIn(
        deployment=deployment,
        replicas=replicas,
        collector=fit_name(query.get("collector", "")) or None,
        leaving=query.get("leaving") == "1",
        clock_skew_s=_clock_skew_s(query["sent_at"]) if "sent_at" in query else None,
        fallback=fallback if is_storable else None,
        condition=_optional(query.get("condition", ""), _CONDITION),
    )


def _optional(text: str, decoder: msgspec.json.Decoder[_Message]) -> _Message | None:
    """One that cannot be read counts as none. It must not cost the post its records."""
    try:
        return decoder.decode(text) if 0 < len(text) <= _MAX_PARAMETER_CHARS else None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _clock_skew_s(sent_at: str) -> float:
    try:
        return round((float(sent_at) - time.time()) * 1000) / 1000
    except (ValueError, OverflowError):  # also for NaN and infinity
        raise BadInput("sent_at: expected Unix seconds") from None


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise BadInput("the body is not a JSON object, or is nested too deeply") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
