"""`POST /api/v1/probes` on the admin port: run a round now, or serve `specwatch gate`.

A gate first asks for `?overview=1`, and then for one probe at a time: `?prompt=NAME&variation=N`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from specwatch.admin.access import Access
from specwatch.collector.probes.prompts import VARIATIONS
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.probes.sender import EngineFailed, PromptRefused, Unmeasured
from specwatch.errors import CannotTell
from specwatch.record import Record

PROBES_PATH = "/api/v1/probes"
_MOST_WAITING = 16
_VARIATIONS = {str(number): number for number in range(VARIATIONS)}


class ReplicaOverview(msgspec.Struct, kw_only=True):
    prompts: list[str] = []
    """The names of those that it can send."""
    traffic: list[Record] = []
    """Recent requests of the present version."""


class ProbeResult(msgspec.Struct):
    result: Literal["measured", "refused", "unmeasured", "failed", "down"]
    """`failed` is the engine's own error. After `down`, no other probe would fare better."""
    record: Record | None = None
    problem: str | None = None


async def result_of(probe: Awaitable[Record]) -> ProbeResult:
    try:
        return ProbeResult("measured", await probe)
    except PromptRefused as error:
        return ProbeResult("refused", problem=str(error))
    except Unmeasured as error:
        return ProbeResult("unmeasured", problem=str(error))
    except EngineFailed as error:
        return ProbeResult("failed", problem=str(error))
    except CannotTell as error:
        return ProbeResult("down", problem=str(error))


def probes_route(started_runner: Callable[[], ProbeRunner | None], access: Access) -> Route:
    places = asyncio.Semaphore(_MOST_WAITING)

    async def answer(request: Request) -> object:
        query, runner = request.query_params, started_runner()
        if runner is None:
            raise HTTPException(503, "the collector is starting")
        prompts = {prompt.name: prompt for prompt in runner.prompts}
        if "overview" in query:
            return ReplicaOverview(prompts=list(prompts), traffic=runner.recent_traffic())
        if "prompt" not in query:
            return await runner.round_now()
        prompt = prompts.get(query["prompt"])
        variation = _VARIATIONS.get(query.get("variation", "0"))
        if prompt is None or variation is None:
            raise HTTPException(400, f"name a prompt of ?overview=1, in a variation < {VARIATIONS}")
        if places.locked():
            raise HTTPException(429, f"{_MOST_WAITING} probes are waiting already")
        async with places:
            return await result_of(runner.probe_now(prompt.for_gate(variation)))

    async def run(request: Request) -> Response:
        access.check(request, "admin")  # it spends the engine's time
        return Response(msgspec.json.encode(await answer(request)), media_type="application/json")

    return Route(PROBES_PATH, run, methods=["POST"])
