"""What does the fallback gain under a dead draft?   python -m benchmarks.fallback

Replayed: no model runs. A replay engine stands behind a real relay, beside a standby that does not
speculate and a real monitor. The draft dies in silence and is later repaired, once in a dry run and
once with the fallback on. Step times are set, so the size of the gain follows from STEP_COST.
"""

import asyncio
import contextlib
import json
import random
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import aiohttp
import numpy as np
import uvloop

from specwatch.cli.output import print_table
from specwatch.network import Address, bound_address, listen_on
from specwatch.serving.launch import child_process
from specwatch.serving.replay.text import WORKLOADS, made_up

CLIENTS, TOKENS, PHASE_S, HOLD_S = 32, 64, 20.0, 20.0
PLAIN_STEP_MS, PLAIN_STEP_MS_PER_REQUEST = 5.0, 0.25
STEP_COST = 1.4
"""A speculating step over a plain one. It is an assumption."""
_PATIENCE_S = 180


class Answer(NamedTuple):
    ended_at: float
    duration_s: float
    ok: bool


@dataclass
class Stage:
    http: aiohttp.ClientSession
    engine: Address
    relay: Address
    monitor: Address
    answers: list[Answer] = field(default_factory=list)

    async def client(self, number: int) -> None:
        url, rng = f"{self.relay.url}/v1/completions", random.Random(number)
        while True:
            prompt = "".join(made_up(rng.choice(WORKLOADS), 60, rng))
            body = {"prompt": prompt, "temperature": 0.7, "max_tokens": TOKENS, "ignore_eos": True}
            started_at, ok = time.monotonic(), False
            with contextlib.suppress(aiohttp.ClientError):
                async with self.http.post(url, json=body) as reply:
                    ok = reply.ok and (await reply.json())["usage"]["completion_tokens"] == TOKENS
            self.answers.append(Answer(time.monotonic(), time.monotonic() - started_at, ok))

    async def set_draft(self, draft: str) -> None:
        controls = {"draft": draft, "silent": True}
        async with self.http.post(f"{self.engine.url}/replay", json=controls) as reply:
            reply.raise_for_status()

    async def ask(self, what: str) -> Any:
        async with self.http.get(f"{self.monitor.url}/api/v1/{what}") as reply:
            return await reply.json()

    async def until(self, field: str, value: object) -> None:
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                with contextlib.suppress(aiohttp.ClientError, LookupError):
                    if (await self.ask("fallback"))["fallbacks"][0]["replicas"][0][field] == value:
                        return
                await asyncio.sleep(0.25)

    async def measure(self, during: Awaitable[None]) -> tuple[object, ...]:
        """The requests that end meanwhile. Each is in exactly one such span."""
        started_at = time.monotonic()
        await during
        answers, self.answers = self.answers, []
        span_s, ok = time.monotonic() - started_at, [a.duration_s for a in answers if a.ok]
        latencies = (f"{seconds:.2f}" for seconds in np.percentile(ok, [50, 99]))
        rate = f"{len(ok) * TOKENS / span_s:,.0f}"
        return f"{span_s:.0f}", len(answers), len(answers) - len(ok), rate, *latencies


def _free_address() -> Address:
    with listen_on(Address("127.0.0.1", 0), "benchmark") as listener:
        return bound_address(listener)


def _replay(address: Address, step_cost: float, *flags: str) -> list[str]:
    fixed, each = PLAIN_STEP_MS * step_cost, PLAIN_STEP_MS_PER_REQUEST * step_cost
    timing = (f"--step-ms={fixed}", f"--step-ms-per-request={each}")
    return ["specwatch.serving.replay", f"--listen={address}", "--seed=1", *timing, *flags]


def _write_settings(folder: Path, standby: Address, dry_run: bool) -> Path:
    plain = [
        {"arm": "plain", "concurrency": batch, "tpot_mean_s": step_ms / 1000}
        for batch in (1, CLIENTS)
        for step_ms in [PLAIN_STEP_MS + PLAIN_STEP_MS_PER_REQUEST * batch]
    ]
    (curve := folder / "curve.json").write_text(json.dumps({"cells": plain}))
    settings = {
        "state_dir": str(folder),
        "payoff": {"replay": {"curve": str(curve)}},
        "fallback": {"standby": standby.url, "dry_run": dry_run, "after_s": 5, "hold_s": HOLD_S},
        "probes": {"pause_s": 0, "max_per_hour": 100_000},
    }
    (path := folder / "specwatch.yaml").write_text(json.dumps(settings))
    return path


@contextlib.asynccontextmanager
async def _staged(dry_run: bool, log: IO[bytes]) -> AsyncIterator[Stage]:
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine, standby, relay, monitor = (_free_address() for _ in range(4))
        tap, settings = f"--tap={folder}/tap", _write_settings(folder, standby, dry_run)
        places = (f"--upstream={engine}", f"--listen={relay}", f"--admin={monitor}", tap)
        for module in (
            _replay(engine, STEP_COST, tap),
            _replay(standby, 1.0, "--draft=none"),
            ["specwatch", "up", *places, "--replica=pod-0", f"--config={settings}"],
        ):
            await stack.enter_async_context(child_process([sys.executable, "-m", *module], log=log))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        stage = Stage(http, engine, relay, monitor)
        await stage.until("ready", True)
        for number in range(CLIENTS):
            stack.callback(asyncio.create_task(stage.client(number)).cancel)
        yield stage


async def _play(stage: Stage, dry_run: bool) -> dict[str, tuple[object, ...]]:
    async def settled_on(side: str) -> None:
        await (asyncio.sleep(5) if dry_run else stage.until("serving", side))
        await asyncio.sleep(2)  # for the requests that began on the other side

    phases = {"healthy": await stage.measure(asyncio.sleep(PHASE_S))}
    await stage.set_draft("dead")
    phases["the draft dies"] = await stage.measure(settled_on("fallback"))
    phases["dead"] = await stage.measure(asyncio.sleep(PHASE_S))
    await stage.set_draft("head-v1")
    phases["it is repaired"] = await stage.measure(settled_on("primary"))
    phases["healthy again"] = await stage.measure(asyncio.sleep(PHASE_S))
    return phases


async def main(log: IO[bytes]) -> None:
    rows: list[tuple[object, ...]] = []
    decisions: list[tuple[str, str]] = []
    for arm, dry_run in (("dry run", True), ("fallback", False)):
        async with _staged(dry_run, log) as stage:
            rows += [(arm, phase, *row) for phase, row in (await _play(stage, dry_run)).items()]
            decisions += [
                (each["action"], each["reason"]) for each in (await stage.ask("log"))["log"]
            ]
    print(f"Replayed. {CLIENTS} clients, {TOKENS} tokens a request, a step cost of {STEP_COST}.\n")
    print_table(("", "phase", "seconds", "requests", "failed", "tokens/s", "p50 s", "p99 s"), rows)
    print()
    print_table(("decision", "reason"), decisions)


if __name__ == "__main__":
    with tempfile.TemporaryFile() as servers_log:
        uvloop.run(main(servers_log))
