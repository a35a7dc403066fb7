"""Commit posts in rounds. Those that arrive together share a thread's turn and a transaction."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from prometheus_client import CollectorRegistry

from specwatch.catalogue.monitor import RECORDS_INGESTED
from specwatch.ingest import IngestReply
from specwatch.jsonl import encode_lines
from specwatch.monitor.namespaces import NamespaceTracker
from specwatch.monitor.posts import Post
from specwatch.monitor.store import records
from specwatch.monitor.store.collectors import save_check_ins, take_orders
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import list_deployments, lock_deployment
from specwatch.monitor.store.losses import enter_statements
from specwatch.monitor.store.records import NewRecords
from specwatch.record import Record
from specwatch.settings.model import Settings

ROUND_BYTES = 4 * 2**20
"""Unpacked. A round ends with the post that passes this, which bounds memory."""
# The more posts come at once, the longer the next round waits for company. A lone one never does.
_GATHER_S, _MAX_GATHER_S = 0.03, 0.3


class Ingester:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        registry: CollectorRegistry,
        namespaces: NamespaceTracker,
        on_records: Callable[[dict[int, NewRecords]], None],
    ) -> None:
        """`on_records` gets a round's records by deployment. The next round waits for it."""
        self._store = store
        self._settings = settings
        self._namespaces = namespaces
        self._on_records = on_records
        self._ingested = RECORDS_INGESTED.create(registry)
        self._count([])
        self._waiting: dict[Post, asyncio.Future[None]] = {}
        self._arrived = asyncio.Event()

    async def commit(self, post: Post) -> IngestReply:
        """Return once its records are committed, or raise BadInput or StoreUnavailable."""
        self._waiting[post] = done = asyncio.get_running_loop().create_future()
        self._arrived.set()
        await done
        if post.error:
            raise post.error
        post.reply.hash_key = self._settings.hash_key or self._store.hash_key()
        return post.reply

    async def ingest(self, batch: Sequence[Record]) -> IngestReply:
        """Post records from inside this process. They pass the same checks."""
        return await self.commit(Post(encode_lines(batch)))

    async def run(self) -> None:
        """Commit what waits, until cancelled."""
        while True:
            await self._arrived.wait()
            started_at, waiting = time.monotonic(), list(self._waiting)
            settled, new = await asyncio.to_thread(self._round, waiting)
            company = len(self._waiting) - 1 if len(settled) == len(waiting) else 0
            for post in settled:
                post.by_deployment.clear()  # or a slow client would keep its records in memory
                if not (done := self._waiting.pop(post)).cancelled():
                    done.set_result(None)
            if not self._waiting:
                self._arrived.clear()
            if new:
                await asyncio.to_thread(self._on_records, new)
            gather_s = min(_MAX_GATHER_S, company * _GATHER_S)
            await asyncio.sleep(started_at + gather_s - time.monotonic())

    def _round(self, waiting: list[Post]) -> tuple[list[Post], dict[int, NewRecords]]:
        """Return the posts that have their reply or their error, and what they added."""
        taken, size_bytes = [], 0
        by_deployment = defaultdict(list)
        for post in waiting:
            if post.body and size_bytes >= ROUND_BYTES:  # a mere check-in never queues
                continue
            taken.append(post)
            try:
                if post.body:
                    size_bytes += post.read()
                    self._refuse_a_flood_of_names(post)
            except Exception as error:
                post.error = error
            else:
                for name in post.by_deployment:
                    by_deployment[name].append(post)
        new: dict[int, NewRecords] = {}
        for name, posts in by_deployment.items():
            try:
                new |= self._write(name, posts)
            except Exception as error:
                for post in posts:
                    post.error = error
        self._count([post.reply for post in taken if not post.error])
        return taken, new

    def _refuse_a_flood_of_names(self, post: Post) -> None:
        """It must not cost a transaction for each."""
        limit = self._settings.store.max_deployments
        if len(post.by_deployment) > limit:
            with self._store.reading() as db:
                known = {deployment.name for deployment in list_deployments(db)}
            for name in sorted(post.by_deployment, key=lambda name: name not in known)[limit:]:
                self._refuse_deployment(post, name)

    def _refuse_deployment(self, post: Post, name: str) -> None:
        limit = self._settings.store.max_deployments
        cause = f"the monitor has {limit} deployments; raise `store.max_deployments`"
        if line_numbers := post.by_deployment.pop(name).line_numbers:
            post.refuse(line_numbers, cause)

    def _write(self, name: str, posts: list[Post]) -> dict[int, NewRecords]:
        now, limits, generation = time.time(), self._settings.store, self._store.generation
        entries = [post.by_deployment[name].entries for post in posts]
        senders = [p.sender for p in posts if p.sender and p.sender.deployment == name]
        with self._store.writing() as db:
            deployment = lock_deployment(db, name, now, limits.max_deployments)
            if deployment is None:
                for post in posts:
                    self._refuse_deployment(post, name)
                return {}
            accepted = records.append(db, deployment, entries, now)
            save_check_ins(db, deployment.id, senders, now, limits.max_replicas)
            orders = take_orders(db, deployment.id, senders)
            stored = zip(posts, map(len, accepted), strict=True)
            statements = [(post.statement, count) for post, count in stored if post.statement]
            lost = enter_statements(db, deployment.id, statements, now)
        self._namespaces.note(name, ((sender.condition, now) for sender in senders))
        for post, given, new in zip(posts, entries, accepted, strict=True):
            post.reply.accepted += len(new)
            post.reply.duplicates += len(given) - len(new)
            post.reply.lost = lost.get(post.statement.run) if post.statement else None
            if orders and post.sender and post.sender.deployment == name:
                ours = (order for each in post.sender.replicas for order in orders.pop(each, ()))
                post.reply.orders += dict.fromkeys(ours)
        if not any(accepted):
            return {}
        return {deployment.id: NewRecords.of(generation, deployment.received, accepted)}

    def _count(self, replies: list[IngestReply]) -> None:
        self._ingested.labels("accepted").inc(sum(reply.accepted for reply in replies))
        self._ingested.labels("duplicate").inc(sum(reply.duplicates for reply in replies))
        self._ingested.labels("rejected").inc(sum(reply.rejected for reply in replies))
