"""Made-up traffic for replay engines: `python -m specwatch.serving.replay.traffic URL`."""

import asyncio
import contextlib
import itertools
import math
import random
import signal
import time
from collections.abc import Iterator, Mapping, Sequence

import aiohttp
import click
import msgspec

from specwatch.errors import BadInput
from specwatch.network import parse_engine_url
from specwatch.serving.replay.recording import TEMPERATURES
from specwatch.serving.replay.text import WORKLOADS, made_up

MAX_IN_FLIGHT = 1000
_PROMPT_TOKENS = (30, 180)
_PAUSE_AFTER_FAILURE_S = 0.1


class TrafficPlan(msgspec.Struct, frozen=True, kw_only=True):
    """Without `requests` or `seconds` it goes on until it is cancelled."""

    requests: int | None = None
    seconds: float | None = None
    rate: float | None = None
    """Poisson arrivals a second. Without it, `concurrency` clients each send in turn."""
    concurrency: int = 8
    mix: Mapping[str, float] = msgspec.field(default_factory=lambda: dict.fromkeys(WORKLOADS, 1))
    temperatures: Sequence[float] = TEMPERATURES
    labels: bool = True
    stream: bool = False
    max_tokens: int | None = None
    seed: int | None = None


class SentCounts(msgspec.Struct):
    ok: int = 0
    failed: int = 0


async def send_traffic(
    urls: Sequence[str], traffic: TrafficPlan, sent: SentCounts | None = None
) -> SentCounts:
    """Send each request to one of `urls` at random. `sent` is kept up to date meanwhile."""
    tally, rng = sent or SentCounts(), random.Random(traffic.seed)
    turns = _turns(traffic)

    async def send_one() -> None:
        if await _post(session, rng.choice(urls), traffic, rng):
            tally.ok += 1
        else:
            tally.failed += 1
            await asyncio.sleep(_PAUSE_AFTER_FAILURE_S)

    async def client() -> None:
        for _ in turns:
            await send_one()

    connector = aiohttp.TCPConnector(limit=MAX_IN_FLIGHT)
    async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as group:
        if traffic.rate is None:
            for _ in range(traffic.concurrency):
                group.create_task(client())
            return tally
        due = time.monotonic()
        for _ in turns:
            group.create_task(send_one())
            due += rng.expovariate(traffic.rate)
            await asyncio.sleep(due - time.monotonic())
    return tally


def _turns(traffic: TrafficPlan) -> Iterator[int]:
    deadline = time.monotonic() + (traffic.seconds or math.inf)
    numbers = itertools.islice(itertools.count(), traffic.requests)
    return itertools.takewhile(lambda _: time.monotonic() < deadline, numbers)


async def _post(
    session: aiohttp.ClientSession, url: str, traffic: TrafficPlan, rng: random.Random
) -> bool:
    [workload] = rng.choices(list(traffic.mix), list(traffic.mix.values()))
    prompt = "".join(made_up(workload, rng.randint(*_PROMPT_TOKENS), rng))
    body: dict[str, object] = {
        "messages": [{"role": "user", "content": prompt}],
        "temperature": rng.choice(traffic.temperatures),
        "max_tokens": traffic.max_tokens,
        "stream": traffic.stream,
    }
    headers = {"Content-Type": "application/json"}
    if traffic.labels:
        body["vllm_xargs"] = {"specwatch_workload": workload}
        headers["X-Specwatch-Workload"] = workload
    try:
        data = msgspec.json.encode(body)
        async with session.post(f"{url}/v1/chat/completions", data=data, headers=headers) as reply:
            return b'data: {"error"' not in await reply.read() and reply.ok
    except (aiohttp.ClientError, TimeoutError):
        return False


def _parse_mix(text: str) -> dict[str, float]:
    pairs = (part.partition("=") for part in text.split(","))
    mix = {name.strip(): float(weight or 1) for name, _, weight in pairs}
    if mix.keys() - set(WORKLOADS) or not all(0 < weight < math.inf for weight in mix.values()):
        raise ValueError(f"expected NAME[=WEIGHT],... with names from {', '.join(WORKLOADS)}")
    return mix


def _parse_temperatures(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command(epilog="Example: python -m specwatch.serving.replay.traffic 127.0.0.1:8000 --rate 5")
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--requests", type=click.IntRange(1), help="Stop after this many.")
@click.option("--seconds", type=_POSITIVE, help="Stop after this long.")
@click.option("--rate", type=_POSITIVE, help="Requests a second, whether or not they are answered.")
@click.option("--concurrency", type=click.IntRange(1), default=8, help="Clients, without --rate.")
@click.option(
    "--mix",
    type=_parse_mix,
    metavar="NAME[=WEIGHT],...",
    default=",".join(WORKLOADS),
    show_default=True,
)
@click.option(
    "--temperatures",
    type=_parse_temperatures,
    metavar="T,...",
    default="0,0.7,1",
    show_default=True,
)
@click.option("--labels/--no-labels", default=True, help="Name each request's workload.")
@click.option("--stream", is_flag=True, help="Ask for streamed responses.")
@click.option("--max-tokens", type=click.IntRange(1), help="Unset, outputs are as recorded.")
@click.option("--seed", type=int)
def command(urls: tuple[str, ...], **flags: object) -> None:
    """Send made-up chat requests, then print how many were answered. Exit 1 if any was not."""
    try:
        bases = [parse_engine_url(url, "URL") for url in urls]
    except BadInput as error:
        raise click.UsageError(str(error)) from None
    sent = SentCounts()
    # A script's background job starts with SIGINT ignored, and SIGTERM would then be lost too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(send_traffic(bases, msgspec.convert(flags, TrafficPlan), sent))
    click.echo(msgspec.json.encode(sent))
    raise SystemExit(1 if sent.failed else 0)


if __name__ == "__main__":
    command(prog_name="python -m specwatch.serving.replay.traffic")
