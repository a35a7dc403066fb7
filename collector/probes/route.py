"""`POST /api/v1/probes` on the admin port: run a round now, or serve a gate."""

import asyncio
from collections.abc import Callable

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from specwatch.admin.access import Access
from specwatch.collector.probes.prompts import VARIATIONS
from specwatch.collector.probes.rounds import PROBES_PATH
from specwatch.collector.probes.runner import ProbeRunner

_MOST_WAITING = 16


def probes_route(started_runner: Callable[[], ProbeRunner | None], access: Access) -> Route:
    """`?overview=1` sends nothing, and `?prompt=NAME&variation=N` sends that one probe."""
    variations = {str(number): number for number in range(VARIATIONS)}
    places = asyncio.Semaphore(_MOST_WAITING)

    async def answer(request: Request) -> object:
        query, runner = request.query_params, started_runner()
        if runner is None:
            raise HTTPException(503, "the collector is starting")
        if "overview" in query:
            return runner.overview()
        if "prompt" not in query:
            return await runner.report()
        prompt, variation = (
            next((prompt for prompt in runner.prompts if prompt.name == query["prompt"]), None),
            variations.get(query.get("variation", "0")),
        )
        if prompt is None or variation is None:
            raise HTTPException(400, f"name a prompt of ?overview=1, in a variation < {VARIATIONS}")
        if places.locked():
            raise HTTPException(429, f"{_MOST_WAITING} probes are waiting already")
        async with places:
            return await runner.attempt(prompt.for_gate(variation))

    async def run(request: Request) -> Response:
        access.check(request, "admin")  # it spends the engine's time
        return Response(msgspec.json.encode(await answer(request)), media_type="application/json")

    return Route(PROBES_PATH, run, methods=["POST"])
