import asyncio

import aiohttp
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from specwatch.network import Address, bound_address, listen_on
from specwatch.serving.connection_close import ConnectionClose


@pytest.mark.parametrize(("closing", "connections"), [(True, 3), (False, 1)])
async def test_a_client_that_would_keep_its_connection_opens_one_for_each_request(
    closing, connections
):
    app = Starlette(
        routes=[Route("/", lambda request: StreamingResponse([f"{request.client.port}"]))]
    )
    if closing:
        app.add_middleware(ConnectionClose)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_keep_alive=60))
    with listen_on(Address("127.0.0.1", 0), "test") as listener:
        serving = asyncio.create_task(server.serve([listener]))
        async with aiohttp.ClientSession(bound_address(listener).url) as session:
            ports = {await (await session.get("/")).text() for _ in range(3)}
        server.should_exit = True
        await serving
    assert len(ports) == connections
