"""Is `specwatch bench` accurate, and can it keep up?   python -m benchmarks.load_generator

Accuracy: against the replay engine without speculation, whose step time is set and so known.
Cost: against a canned server that sends one token a chunk, beside the official `openai` client.
"""

import asyncio
import contextlib
import json
import multiprocessing
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openai
import uvloop
from aiohttp import web

from specwatch.cli.output import print_table
from specwatch.network import Address, bound_address, listen_on

STEP_S, STEP_PER_REQUEST_S, REPLAYED_TOKENS = 0.01, 0.00025, 64
STREAMS, TOKENS, TICK_S = 256, 400, 0.005
CHUNK = b'data: {"id":"cmpl-0123456789abcdef","object":"text_completion","created":1,"model":"m",'
TOKEN = CHUNK + b'"choices":[{"index":0,"text":" word","logprobs":null,"finish_reason":null}]}\n\n'
END = CHUNK + b'"choices":[],"usage":{"completion_tokens":%d}}\n\ndata: [DONE]\n\n' % TOKENS


def bench(url: str, *flags: object) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "specwatch", "bench", f"--arm=a={url}", f"--out={out}"]
        subprocess.run(
            [*command, "--quality-prompts=0", *map(str, flags)], check=True, capture_output=True
        )
        cells: list[dict[str, Any]] = json.loads(Path(out, "results.json").read_text())["cells"]
    return cells


@contextlib.contextmanager
def replay_engine() -> Iterator[str]:
    with listen_on(Address("127.0.0.1", 0), "replay") as probe:
        address = bound_address(probe)
    timing = (f"--step-ms={STEP_S * 1000}", f"--step-ms-per-request={STEP_PER_REQUEST_S * 1000}")
    command = [sys.executable, "-m", "specwatch.serving.replay", f"--listen={address}"]
    with subprocess.Popen([*command, "--draft=none", *timing], stderr=subprocess.DEVNULL) as engine:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError), socket.create_connection(address):
                    break
                time.sleep(0.1)
            yield address.url
        finally:
            engine.terminate()


def accuracy() -> None:
    rows = []
    with replay_engine() as url:
        for clients in (1, 8, 32):
            flags = ("--concurrency", clients, "--requests", 16 * clients, "--ignore-eos")
            [cell] = bench(url, *flags, "--max-tokens", REPLAYED_TOKENS)
            step_s = STEP_S + STEP_PER_REQUEST_S * clients
            known = {
                "output_tokens_per_s": clients / step_s,
                "tpot_p50_s": step_s,
                "e2e_p50_s": step_s * cell["output_tokens"] / cell["requests"],
            }
            rows.append((clients, *(f"{cell[key] / known[key] - 1:+.1%}" for key in known)))
    print_table(("clients", "error of tokens/s", "of time per token", "of median duration"), rows)


def serve_canned(listener: socket.socket) -> None:
    """All streams get their next token from one timer, which costs far less than one each."""
    streams: dict[asyncio.Transport, tuple[int, asyncio.Event]] = {}

    async def complete(request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        assert request.transport
        streams[request.transport] = (TOKENS, done := asyncio.Event())
        await done.wait()
        await response.write_eof(END)
        return response

    async def main() -> None:
        app = web.Application()
        app.router.add_post("/v1/{path:.*}completions", complete)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.SockSite(runner, listener).start()
        framed, due_at = b"%x\r\n%s\r\n" % (len(TOKEN), TOKEN), time.monotonic()
        while True:
            due_at += TICK_S
            await asyncio.sleep(due_at - time.monotonic())
            for transport, (left, done) in list(streams.items()):
                transport.write(framed)
                streams[transport] = (left - 1, done)
                if left == 1:
                    del streams[transport]
                    done.set()

    uvloop.run(main())


async def openai_client(url: str) -> tuple[float, float]:
    async def stream(client: openai.AsyncOpenAI) -> None:
        async for _ in await client.completions.create(model="m", prompt="a", stream=True):
            pass

    began, cpu_began = time.perf_counter(), time.process_time()
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        await asyncio.gather(*(stream(client) for _ in range(STREAMS)))
    seconds = time.perf_counter() - began
    return STREAMS * TOKENS / seconds, (time.process_time() - cpu_began) / seconds


def cost() -> None:
    with listen_on(Address("127.0.0.1", 0), "canned") as listener:
        server = multiprocessing.Process(target=serve_canned, args=(listener,), daemon=True)
        server.start()
        url = bound_address(listener).url
        [cell] = bench(url, "--model=m", f"--concurrency={STREAMS}", f"--requests={4 * STREAMS}")
        measured = {
            "specwatch bench": (cell["output_tokens_per_s"], cell["generator_cpu_ratio"]),
            "openai client": uvloop.run(openai_client(url)),
        }
        server.terminate()
    print(f"\nThe server offers {STREAMS / TICK_S:,.0f} tokens/s, one a chunk.")
    print_table(
        ("client", "tokens/s", "share of a core", "µs a token"),
        [
            (name, f"{n:,.0f}", f"{cpu:.0%}", f"{cpu / n * 1e6:.1f}")
            for name, (n, cpu) in measured.items()
        ],
    )


if __name__ == "__main__":
    accuracy()
    cost()
