"""For `vllm serve --middleware`: make clients open a new connection for each request.

A Kubernetes Service balances connections. A kept one never moves to a new replica, and it stays on
a replica that is ending, where vLLM answers new requests with 500 while it drains the old ones.
"""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ConnectionClose:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_close(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        await self._app(scope, receive, send_and_close)
