"""The CPU that one scrape of vLLM's page costs, beside prometheus_client's parser."""

import asyncio
import multiprocessing
import socket
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from specwatch.cli.output import print_table
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.state import PodState
from specwatch.engines.metrics import read_metrics
from specwatch.network import Address, bound_address, listen_on
from specwatch.settings.model import Settings

CAPTURES = Path(__file__).parents[1] / "tests/captures/engines.tar.xz"
PAGE = "vllm-0.35-scripted/metrics_after.txt"
REPEATS = 300


def _captured_page() -> bytes:
    with tarfile.open(CAPTURES) as archive:
        file = archive.extractfile(PAGE)
        assert file
        return file.read()


def _cpu_ms(work: Callable[[], object]) -> float:
    work()
    start = time.process_time()
    for _ in range(REPEATS):
        work()
    return (time.process_time() - start) / REPEATS * 1000


def _serve(listener: socket.socket, page: bytes) -> None:
    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=page)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    web.run_app(app, sock=listener, print=None)


def _whole_scrape_ms(page: bytes) -> float:
    """The server is another process, so its CPU does not count."""

    async def open_session() -> aiohttp.ClientSession:
        return aiohttp.ClientSession()

    with listen_on(Address("127.0.0.1", 0), "benchmark") as listener, asyncio.Runner() as runner:
        server = multiprocessing.Process(target=_serve, args=(listener, page))
        server.start()
        session = runner.run(open_session())
        pipeline = Pipeline(PodState(Settings()), CollectorRegistry())
        scraper = ScrapeSource(bound_address(listener).url, pipeline, session)
        try:
            cpu_ms = _cpu_ms(lambda: runner.run(scraper.scrape()))
            assert pipeline.state.engine_up
            return cpu_ms
        finally:
            runner.run(session.close())
            server.terminate()


def main() -> None:
    page = _captured_page()
    timings = {
        "Specwatch: fetch, read, take the window, count it": _whole_scrape_ms(page),
        "Specwatch: read the page": _cpu_ms(lambda: read_metrics(page)),
        "prometheus_client: parse the page": _cpu_ms(
            lambda: list(text_string_to_metric_families(page.decode()))
        ),
    }
    header = (f"vLLM 0.35's page, {len(page) / 1000:.0f} KB", "CPU, ms")
    print_table(header, [(name, f"{cpu_ms:.2f}") for name, cpu_ms in timings.items()])


if __name__ == "__main__":
    main()
