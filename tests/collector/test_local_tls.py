import asyncio

import pytest
from prometheus_client import CollectorRegistry

from specwatch.collector.fallback.notes import SERVE_FOLDER
from specwatch.collector.service import Collector
from specwatch.settings.model import Settings
from tests.collector.relay.test_http import certificate
from tests.support.pages import vllm_page
from tests.support.pod import eventually
from tests.support.relay import reply

__all__ = ["certificate"]


@pytest.mark.servers
async def test_an_engine_in_the_same_pod_is_read_whoever_signed_its_certificate(
    certificate, tmp_path, monkeypatch
):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply(vllm_page().encode(), headers=b"connection: close\r\n"))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=certificate[1]) as server:
        upstream = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv(SERVE_FOLDER, str(tmp_path))  # so that the fallback reads it too
        settings = Settings(upstream=upstream, monitor=upstream, state_dir=str(tmp_path))
        collector = Collector(settings, CollectorRegistry())
        async with collector.running():
            state = collector._state
            await eventually(lambda: state.engine_up is not None and state.fallback)
            assert state.engine_up
            await eventually(lambda: state.fallback.ready, timeout_s=10)
