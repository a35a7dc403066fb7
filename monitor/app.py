"""The monitor's web application: the API and the pages, with their errors and headers."""

import logging
from collections.abc import Awaitable, Callable, Mapping

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from specwatch import __version__
from specwatch.admin.server import wants_a_page
from specwatch.errors import BadInput, CannotTell
from specwatch.ingest import RECORDS_PATH
from specwatch.monitor.audit.messages import NotFound
from specwatch.monitor.posts import Busy, TooLarge
from specwatch.monitor.store.database import StoreUnavailable
from specwatch.monitor.web.frame import Frame

log = logging.getLogger(__name__)
_STATUSES = (
    (NotFound, 404),
    (TooLarge, 413),
    (BadInput, 400),
    (Busy, 503),
    (StoreUnavailable, 503),
)


def create_app(
    post_records: Callable[[Request], Awaitable[Response]], frame: Frame, *routers: APIRouter
) -> ASGIApp:
    async def problem(request: Request, error: Exception) -> Response:
        status, message, headers = _describe(error)
        if wants_a_page(request):
            return frame.error(request, status, message, headers)
        return JSONResponse({"detail": message}, status, headers)

    app = FastAPI(
        title="Specwatch",
        version=__version__,
        openapi_url=None,  # FastAPI's own pages load scripts from other sites
        exception_handlers=dict.fromkeys((BadInput, CannotTell, HTTPException, Exception), problem),
    )
    for router in routers:
        app.include_router(router)

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """FastAPI's layers would cost more than all the rest of an idle collector's post."""
        if scope["path"] != RECORDS_PATH or scope["method"] != "POST":
            await app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await post_records(request)
        except Exception as error:
            response = await problem(request, error)
            if response.status_code == 500:
                log.exception("a post of records failed")
        await response(scope, receive, send)

    return dispatch


def _describe(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, error.headers
    if not isinstance(error, BadInput | CannotTell):
        return 500, "this is a bug in Specwatch; the monitor's log has the traceback", None
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    return status, str(error), {"Retry-After": "1"} if status == 503 else None
