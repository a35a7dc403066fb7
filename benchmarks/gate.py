"""How often the gate is right: `python -m benchmarks.gate live` and `... engines`."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

import click

from benchmarks.drift.public import NEW_TARGET, USUAL, Mix, PublicStream, View, with_share
from specwatch.cli.gate.urls import gate_urls
from specwatch.cli.output import print_table
from specwatch.collector.probes.prompts import load_prompts
from specwatch.drift.gate.decision import decide
from specwatch.drift.gate.evidence import GateEvidence
from specwatch.drift.gate.figures import GateDecision, Limits
from specwatch.network import Address, bound_address, listen_on
from specwatch.record import Record
from specwatch.serving.replay.controls import Controls
from specwatch.serving.replay.engine import ReplayEngine
from specwatch.serving.replay.public_trace import PATH
from specwatch.serving.replay.server import ReplayServer
from specwatch.settings.model import Settings

REQUESTS = 2000
"""On each side, which is what a collector keeps."""


class Canary(NamedTuple):
    arm: Any = "aligned"
    mix: Mix = USUAL


CANARIES = {
    "equal": Canary(),
    "stale": Canary("stale"),
    "between": Canary("between"),
    "looping": Canary("looping"),
    "int4": Canary("int4"),
    "terse": Canary("terse"),
    "equal, with other languages": Canary(mix=with_share(0.5, "foreign")),
    "equal, with hard prompts": Canary(mix=with_share(0.7, "arena")),
    "equal, without code": Canary(mix={n: w for n, w in USUAL.items() if n != "code"}),
    "stale, with more code": Canary("stale", with_share(0.6, "code")),
}
ENGINES: dict[str, dict[str, Any]] = {"equal": {}, "steps 25% longer": {"step_ms": 2.5}}
_COLUMNS = ("pass", "cannot tell", "fail")


def traffic(
    canary: Canary, view: View, seed: int, requests: int = REQUESTS
) -> tuple[list[Record], list[Record]]:
    """No conversation or passage is on both sides. A side ends early if a domain runs out."""
    recording = NEW_TARGET if canary.arm in ("looping", "int4", "terse") else PATH

    def side(number: int, arm: Any, mix: Mix) -> Iterator[Record]:
        stream = PublicStream(view, seed, recording=recording)
        for prompt in stream.prompts(10 * requests, mix):
            if crc32(b"%d %d" % (prompt.group, seed)) % 1009 % 2 == number:
                yield stream.record(prompt, arm)

    stable = list(islice(side(0, "aligned", USUAL), requests))
    return stable, list(islice(side(1, *canary), requests))


def on_traffic(canary: Canary, view: View, seed: int, requests: int = REQUESTS) -> GateDecision:
    return decide(GateEvidence((), *traffic(canary, view, seed, requests)), Limits())


@contextlib.asynccontextmanager
async def _engine(seed: int, **controls: Any) -> AsyncIterator[str]:
    usual: dict[str, Any] = {"step_ms": 2, "step_ms_per_request": 0}
    settings = Controls(**usual | controls)
    listener = listen_on(Address("127.0.0.1", 0), "replay")
    async with ReplayServer(ReplayEngine("replay", settings, seed), None).serving(listener):
        yield bound_address(listener).url


async def on_engines(controls: dict[str, Any], runs: int) -> Counter[str]:
    async with _engine(0) as stable, _engine(1, **controls) as canary:
        gate = ((stable, canary), load_prompts(None), Settings(), Limits(), 600)
        return Counter([(await gate_urls(*gate)).verdict for _ in range(runs)])


@click.group()
def command() -> None:
    pass


@command.command()
@click.option("--runs", default=100)
@click.option("--requests", default=REQUESTS, help="On each side.")
@click.option("--view", "views", multiple=True, default=["text", "tokens"])
@click.argument("names", nargs=-1, type=click.Choice(list(CANARIES)))
def live(runs: int, requests: int, views: list[View], names: list[str]) -> None:
    """On recorded traffic alone, without labels or probes."""
    rows = []
    for name in names or CANARIES:
        for view in views:
            decisions = [on_traffic(CANARIES[name], view, seed, requests) for seed in range(runs)]
            fewest = min(decision.canary.requests for decision in decisions)
            rows.append((name, view, fewest, *_counts(Counter(d.verdict for d in decisions))))
    print_table(("canary", "features", "fewest requests", *_COLUMNS), rows)


@command.command()
@click.option("--runs", default=10)
def engines(runs: int) -> None:
    """On two replay engines whose steps take 2 ms, by probes alone."""
    rows = [(name, *_counts(asyncio.run(on_engines(own, runs)))) for name, own in ENGINES.items()]
    print_table(("canary", *_COLUMNS), rows)


def _counts(verdicts: Counter[str]) -> tuple[int, int, int]:
    return verdicts["pass"], verdicts["unknown"], verdicts["fail"]


if __name__ == "__main__":
    command()
