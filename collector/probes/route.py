"""`POST /api/v1/probes` on the admin port: run a round now, and report it."""

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from specwatch.admin.access import Access
from specwatch.collector.probes.rounds import PROBES_PATH
from specwatch.collector.probes.runner import ProbeRunner


def probes_route(runner: ProbeRunner, access: Access) -> Route:
    async def run(request: Request) -> Response:
        access.check(request, "admin")  # it spends the engine's time
        return Response(msgspec.json.encode(await runner.report()), media_type="application/json")

    return Route(PROBES_PATH, run, methods=["POST"])
