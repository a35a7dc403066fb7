"""200 simulated collectors, each posting a second of recorded traffic at a time."""

import asyncio
import contextlib
import gzip
import re
import statistics
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import aiohttp
import msgspec
import psutil
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB, insert

from benchmarks.drift.streams import Stream
from benchmarks.postgres import Postgres
from specwatch.catalogue.monitor import DETECTOR_BACKLOG, DETECTOR_LAG
from specwatch.features import token_features
from specwatch.ingest import RECORDS_PATH
from specwatch.jsonl import encode_lines
from specwatch.record import Record

COLLECTORS = 200
RECORDS_A_POST = 50
DEPLOYMENT = "chat"
HEADER = (
    *("run", "records/s", "monitor µs CPU/record", "PostgreSQL µs CPU/record"),
    *("peak MB", "reply p50 ms", "p99 ms", "most lag s"),
)
Row = tuple[str | None, ...]


def traffic(count: int, start_ts: float) -> Iterator[Record]:
    """Acceptance is recorded. Timings and token ids are made up, and every prompt is new."""
    stream = Stream(split="halves")
    random, rate = stream.random, COLLECTORS * RECORDS_A_POST
    prompts = [random.choices(range(8192), k=128) for _ in range(500)]
    shapes = [token_features(tokens[:64], tokens, 128, b"key") for tokens in prompts]
    for number, record in enumerate(stream.traffic(count)):
        record.id = f"{random.getrandbits(96):024x}"
        record.ts = start_ts + number / rate
        record.deployment, record.replica = DEPLOYMENT, f"pod-{number % COLLECTORS}"
        record.source, record.outcome, record.engine_version = "tap", "ok", "0.35.0"
        record.batch = random.randint(1, 64)
        record.queue_wait_s = round(random.expovariate(50), 6)
        record.first_token_s = round(record.queue_wait_s + 0.03, 6)
        record.duration_s = round(record.first_token_s + 0.02 * len(record.accepted or ()), 6)
        prompt_hash = f"{random.getrandbits(64):016x}"
        first, second = random.sample(shapes, 2)  # so that prompts seldom look just the same
        cut = random.randrange(len(first.vector))
        vector = first.vector[:cut] + second.vector[cut:]
        record.features = msgspec.structs.replace(first, vector=vector, prompt_hash=prompt_hash)
        yield record


def _bodies(seconds: int) -> list[list[bytes]]:
    """Each collector's posts, made beforehand so that sending costs little."""
    rate = COLLECTORS * RECORDS_A_POST
    records = traffic(seconds * rate, time.time() - seconds)
    posts: list[list[bytes]] = [[] for _ in range(COLLECTORS)]
    for _ in range(seconds):
        second = [next(records) for _ in range(rate)]
        for collector, its in enumerate(posts):
            its.append(gzip.compress(encode_lines(second[collector::COLLECTORS]), 1))
    return posts


class _Run:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self.accepted = 0
        self.replies_s: list[float] = []
        self.most_lag_s = 0.0

    async def collector(self, number: int, bodies: list[bytes], every_s: float) -> None:
        query = {"deployment": DEPLOYMENT, "replica": f"pod-{number}", "collector": str(number)}
        first = time.monotonic() + every_s * number / COLLECTORS
        for turn, body in enumerate(bodies):
            await asyncio.sleep(first + turn * every_s - time.monotonic())
            sent = time.monotonic()
            async with self._session.post(RECORDS_PATH, params=query, data=body) as response:
                reply = await response.json()
            self.accepted += reply["accepted"]
            self.replies_s.append(time.monotonic() - sent)

    async def until_judged(self, posting: asyncio.Future[list[None]]) -> None:
        """Scrapes as it goes. It ends when a backlog of 0 is read after the last reply."""
        while True:
            was_done = posting.done()
            await asyncio.sleep(1)
            async with self._session.get("/metrics") as response:
                page = await response.text()
            self.most_lag_s = max(self.most_lag_s, gauge(page, DETECTOR_LAG.name))
            if was_done and not gauge(page, DETECTOR_BACKLOG.name):
                posting.result()
                return


def gauge(page: str, name: str) -> float:
    return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", page, re.MULTILINE)))


def cpu_s(process: psutil.Process) -> float:
    total = sum(process.cpu_times()[:4])  # with the children that have ended
    for child in process.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


def _peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def measure(
    session: aiohttp.ClientSession, monitor: psutil.Process, postgres: psutil.Process, seconds: int
) -> tuple[list[Row], float]:
    """The rows, and the best rate. A run ends when its last record is judged and saved."""
    bodies, rows, best_rate = _bodies(2 * seconds), list[Row](), 0.0
    for name, every_s, first in (("10,000 a second", 1.0, 0), ("flat out", 0.0, seconds)):
        run, began = _Run(session), time.monotonic()
        cpu_before = [cpu_s(monitor), cpu_s(postgres)]
        posts = (its[first : first + seconds] for its in bodies)
        await run.until_judged(
            asyncio.gather(*(run.collector(n, its, every_s) for n, its in enumerate(posts)))
        )
        rate = run.accepted / (time.monotonic() - began)
        best_rate = max(best_rate, rate)
        assert run.accepted == seconds * COLLECTORS * RECORDS_A_POST
        spent = (cpu_s(monitor) - cpu_before[0], cpu_s(postgres) - cpu_before[1])
        percentiles = statistics.quantiles(run.replies_s, n=100)
        figures = (
            rate,
            *(spent_s / run.accepted * 1e6 for spent_s in spent),
            *(_peak_mb(monitor), percentiles[49] * 1000, percentiles[98] * 1000),
        )
        rows.append((name, *(f"{each:,.0f}" for each in figures), f"{run.most_lag_s:.1f}"))
    async with session.get("/api/v1/versions") as response:
        (version,) = (await response.json())["versions"]
    assert version["requests"] > 0.99 * 2 * run.accepted  # a few have no verify step
    return rows, best_rate


@contextlib.asynccontextmanager
async def session_with(url: str) -> AsyncIterator[aiohttp.ClientSession]:
    """It begins once the monitor answers."""
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    async with session.get("/readyz"):
                        break
                await asyncio.sleep(0.2)
        yield session


def row_for_each_record(postgres: Postgres, count: int = 30_000) -> Row:
    """The usual design, with nothing but its insert: no HTTP, no checks, no detector."""
    table = sa.Table(
        "records",
        sa.MetaData(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("ts", sa.Double, index=True),
        sa.Column("record", JSONB),
    )
    engine = sa.create_engine(postgres.new_database().replace(":", "+psycopg:", 1))
    table.create(engine)
    rows = [{"id": r.id, "ts": r.ts, "record": msgspec.to_builtins(r)} for r in traffic(count, 0)]
    server = psutil.Process(postgres.pid)
    began, own_s, server_s = time.monotonic(), time.process_time(), cpu_s(server)
    for first in range(0, count, 1000):
        with engine.begin() as db:
            db.execute(insert(table).on_conflict_do_nothing(), rows[first : first + 1000])
    spent = (time.process_time() - own_s, cpu_s(server) - server_s)
    figures = (count / (time.monotonic() - began), *(spent_s / count * 1e6 for spent_s in spent))
    engine.dispose()
    return ("peer: only insert a row each", *(f"{each:,.0f}" for each in figures), *[None] * 4)
