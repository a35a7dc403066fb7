"""Steady loads, posted with the whole query of a real collector: a soak, and an idle fleet."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator

import aiohttp
import msgspec
import psutil
from isal import igzip

from benchmarks.monitor.ingest import COLLECTORS, DEPLOYMENT, Row, cpu_s, gauge, traffic
from specwatch.catalogue.monitor import DETECTOR_BACKLOG, DETECTOR_LAG
from specwatch.ingest import RECORDS_PATH, Condition, Statement
from specwatch.jsonl import encode_lines
from specwatch.record import Record

SOAK_HEADER = (
    *("soak, minute", "offered records/s", "taken records/s", "monitor µs CPU/record"),
    *("most lag s", "most backlog", "MB"),
)
IDLE_HEADER = ("", "idle collectors", "posts/s", "µs CPU/post", "PostgreSQL µs CPU/post")
IDLE_COLLECTORS = 1000
_SCRAPE_EVERY_S = 15
_SHAPES = 100_000


class _Fleet:
    """Collectors that each post once a second, evenly spread, and catch up when they are late."""

    def __init__(self, session: aiohttp.ClientSession, body_of: Callable[[int], bytes]) -> None:
        self._session, self._body_of = session, body_of
        self.posts = self.accepted = 0

    async def run(self, collectors: int) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(collectors):
                tasks.create_task(self._collector(number, time.monotonic() + number / collectors))

    async def _collector(self, number: int, due_at: float) -> None:
        while True:
            await asyncio.sleep(due_at - time.monotonic())
            body = self._body_of(number)
            async with self._session.post(RECORDS_PATH, params=_query(number), data=body) as answer:
                reply = await answer.json()
            self.accepted += reply["accepted"]
            self.posts += 1
            due_at += 1


def _query(number: int) -> dict[str, str]:
    condition = Condition(
        source="tap",
        namespace="serving",
        engine_up=True,
        age_s=round(random.random(), 1),
        stalled_s=0.0,
        waiting=0,
        deferred=0,
        longest_wait_s=0.0,
        tap_connected=True,
    )
    group, pod = divmod(number, COLLECTORS)
    return {
        "collector": f"{number:016x}",
        "sent_at": f"{time.time():.3f}",
        "deployment": f"{DEPLOYMENT}-{group}" if group else DEPLOYMENT,
        "replica": f"pod-{pod}",
        "condition": msgspec.json.encode(condition).decode(),
        "account": msgspec.json.encode(Statement(run=f"{number:016x}")).decode(),
    }


def _endless_traffic() -> Iterator[Record]:
    """Minutes of it cannot be made beforehand, so shapes recur, each time as a new prompt."""
    shapes = list(traffic(_SHAPES, 0))
    while True:
        for record in random.sample(shapes, _SHAPES):
            assert record.features
            record.id = f"{random.getrandbits(96):024x}"
            record.features = msgspec.structs.replace(record.features, prompt_hash=record.id[:16])
            yield record


async def _scrape(session: aiohttp.ClientSession) -> str:
    async with session.get("/metrics") as response:
        return await response.text()


async def soak(
    session: aiohttp.ClientSession, monitor: psutil.Process, rate: float, minutes: int
) -> list[Row]:
    """Offer `rate` records a second. Lag is the age of the oldest record not judged and saved."""
    records, a_post = _endless_traffic(), -int(-rate // COLLECTORS)
    next(records)  # makes the shapes

    def body_of(number: int) -> bytes:
        now, lines = time.time(), []
        for place in range(a_post):
            record = next(records)
            record.ts, record.replica = now - 1 + place / a_post, f"pod-{number}"
            lines.append(encode_lines([record]))
        return igzip.compress(b"".join(lines), 1)

    fleet, rows = _Fleet(session, body_of), list[Row]()
    posting = asyncio.create_task(fleet.run(COLLECTORS))
    for minute in range(1, minutes + 1):
        began, accepted, spent_s = time.monotonic(), fleet.accepted, cpu_s(monitor)
        lag_s = backlog = 0.0
        while time.monotonic() < began + 60:
            await asyncio.sleep(1)
            page = await _scrape(session)
            lag_s = max(lag_s, gauge(page, DETECTOR_LAG.name))
            backlog = max(backlog, gauge(page, DETECTOR_BACKLOG.name))
        if posting.done():
            posting.result()
        taken = fleet.accepted - accepted
        rates = (a_post * COLLECTORS, taken / (time.monotonic() - began))
        figures = (f"{n:,.0f}" for n in (*rates, (cpu_s(monitor) - spent_s) / taken * 1e6))
        size_mb = monitor.memory_info().rss / 1e6
        rows.append((str(minute), *figures, f"{lag_s:.1f}", f"{backlog:,.0f}", f"{size_mb:,.0f}"))
    posting.cancel()
    await asyncio.wait([posting])
    return rows


async def idle(
    session: aiohttp.ClientSession, monitor: psutil.Process, postgres: psutil.Process
) -> Row:
    """All of the monitor's CPU counts, with its background work and one scrape."""
    fleet = _Fleet(session, lambda _: b"")
    posting = asyncio.create_task(fleet.run(IDLE_COLLECTORS))
    await asyncio.sleep(4)  # for the connections, and the collectors' first rows
    began, posts, before_s = time.monotonic(), fleet.posts, (cpu_s(monitor), cpu_s(postgres))
    await asyncio.sleep(_SCRAPE_EVERY_S)
    await _scrape(session)
    spent = (cpu_s(monitor) - before_s[0], cpu_s(postgres) - before_s[1])
    posts, elapsed_s = fleet.posts - posts, time.monotonic() - began
    if posting.done():
        posting.result()
    posting.cancel()
    await asyncio.wait([posting])
    figures = (IDLE_COLLECTORS, posts / elapsed_s, *(spent_s / posts * 1e6 for spent_s in spent))
    return tuple(f"{each:,.0f}" for each in figures)


async def check_that_all_were_seen(session: aiohttp.ClientSession) -> None:
    page = await _scrape(session)
    assert page.count("\nspecwatch_collector_last_seen") == IDLE_COLLECTORS
