"""The monitor's web application: the API and the pages, with their errors and headers."""

from collections.abc import Sequence

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.routing import BaseRoute

from specwatch import __version__
from specwatch.errors import BadInput, CannotTell
from specwatch.monitor.audit.messages import NotFound
from specwatch.monitor.posts import Busy, TooLarge
from specwatch.monitor.store.database import StoreUnavailable

_STATUSES = (
    (NotFound, 404),
    (TooLarge, 413),
    (BadInput, 400),
    (Busy, 503),
    (StoreUnavailable, 503),
)


def create_app(routes: Sequence[BaseRoute], *routers: APIRouter) -> FastAPI:
    app = FastAPI(
        title="Specwatch",
        version=__version__,
        routes=list(routes),
        openapi_url=None,  # FastAPI's own pages load scripts from other sites
        exception_handlers={BadInput: _problem, CannotTell: _problem},
    )
    for router in routers:
        app.include_router(router)
    return app


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)


async def _problem(request: Request, error: Exception) -> Response:
    status = status_of(error)
    headers = {"Retry-After": "1"} if status == 503 else None
    return JSONResponse({"detail": str(error)}, status, headers)
