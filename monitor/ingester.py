"""Commit posts. Those that arrive together share a transaction, which makes ingest cheap."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
from prometheus_client import CollectorRegistry

from specwatch.catalogue.monitor import RECORDS_INGESTED
from specwatch.ingest import MAX_BODY_BYTES, IngestReply, Order, Statement
from specwatch.monitor.namespaces import NamespaceTracker
from specwatch.monitor.posts import MAX_REFUSALS, Busy, Part, Post
from specwatch.monitor.store import records
from specwatch.monitor.store.collectors import CheckIn, check_in, take_orders
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import list_deployments, lock_deployment
from specwatch.monitor.store.losses import enter_statements
from specwatch.record import Record
from specwatch.settings.store import StoreSettings

MAX_WAITING_BYTES = 2 * MAX_BODY_BYTES
"""Unpacked, while the store is slow."""
# The more posts come at once, the longer the next commit waits for company. A lone one never does.
_GATHER_S, _MAX_GATHER_S = 0.03, 0.3


class _Outcome(NamedTuple):
    accepted: int
    orders: list[Order]
    lost: int | None


class _Waiting(NamedTuple):
    part: Part
    sender: CheckIn | None
    statement: Statement | None
    outcome: asyncio.Future[_Outcome | None]


class Ingester:
    def __init__(
        self,
        store: Store,
        settings: StoreSettings,
        registry: CollectorRegistry,
        hash_key: Callable[[], str],
        on_records: Callable[[], None],
        heard: NamespaceTracker,
    ) -> None:
        self._store = store
        self._settings = settings
        self._hash_key = hash_key
        self._on_records = on_records
        self._heard = heard
        counter = RECORDS_INGESTED.create(registry)
        self._counts = [counter.labels(result) for result in ("accepted", "duplicate", "rejected")]
        self._waiting: dict[str, list[_Waiting]] = defaultdict(list)
        self._read_bytes = self._settled_bytes = 0  # each is written by one thread only
        self._arrived = asyncio.Event()
        # One post is unpacked at a time, which bounds memory; more threads would not be faster.
        self._reader = ThreadPoolExecutor(1, "specwatch-read")

    async def post(
        self, body: bytes, sender: CheckIn | None, statement: Statement | None = None
    ) -> IngestReply:
        """Return once the body's records are committed, or raise Busy or StoreUnavailable."""
        post = Post(sender, time.time())
        try:
            await asyncio.get_running_loop().run_in_executor(self._reader, self._read, post, body)
            reply = await self._commit(post, statement)
        finally:
            self._settled_bytes += post.size_bytes
        results = (reply.accepted, reply.duplicates, reply.rejected)
        for counter, count in zip(self._counts, results, strict=True):
            counter.inc(count)
        return reply

    async def ingest(self, batch: Sequence[Record]) -> IngestReply:
        """Post records from inside this process. They pass the same checks."""
        return await self.post(msgspec.json.Encoder().encode_lines(batch), None)

    def _read(self, post: Post, body: bytes) -> None:
        if self._read_bytes - self._settled_bytes > MAX_WAITING_BYTES:
            raise Busy
        try:
            post.read(body)
        finally:
            self._read_bytes += post.size_bytes

    async def _commit(self, post: Post, statement: Statement | None) -> IngestReply:
        limit = self._settings.max_deployments
        names = list(post.parts)
        if len(names) > limit:  # a flood of names must not cost a transaction each
            known = await asyncio.to_thread(self._known_names)
            names = sorted(names, key=lambda name: name not in known)[:limit]
        futures = [self._enqueue(name, post, statement) for name in names]
        outcomes = dict(zip(names, await asyncio.gather(*futures), strict=True))
        reply = IngestReply(hash_key=self._hash_key())
        for name, part in post.parts.items():
            if outcome := outcomes.get(name):
                reply.accepted += outcome.accepted
                reply.duplicates += len(part.entries) - outcome.accepted
                reply.orders += outcome.orders
                reply.lost = outcome.lost
            else:
                cause = f"the monitor has {limit} deployments; raise `store.max_deployments`"
                post.refuse(part.first_lines, len(part.entries), cause)
        reply.rejected = post.rejected
        reply.refusals = sorted(post.refusals, key=lambda refusal: refusal.line)[:MAX_REFUSALS]
        return reply

    def _known_names(self) -> set[str]:
        with self._store.reading() as db:
            return {deployment.name for deployment in list_deployments(db)}

    def _enqueue(
        self, name: str, post: Post, statement: Statement | None
    ) -> asyncio.Future[_Outcome | None]:
        sender = post.sender if post.sender and post.sender.deployment == name else None
        outcome = asyncio.get_running_loop().create_future()
        self._waiting[name].append(_Waiting(post.parts[name], sender, statement, outcome))
        self._arrived.set()
        return outcome

    async def run(self) -> None:
        """Commit what waits, until cancelled."""
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                taken, self._waiting = self._waiting, defaultdict(list)
                for name, waiting in taken.items():
                    await self._settle(name, waiting)
                others = sum(map(len, (*taken.values(), *self._waiting.values()))) - 1
                await asyncio.sleep(min(_MAX_GATHER_S, others * _GATHER_S))
        finally:
            self._reader.shutdown(wait=False, cancel_futures=True)

    async def _settle(self, name: str, waiting: list[_Waiting]) -> None:
        work = asyncio.ensure_future(asyncio.to_thread(self._write, name, waiting))
        await asyncio.wait([work])
        for index, (*_, outcome) in enumerate(waiting):
            if outcome.done():  # its request was cancelled
                continue
            if error := work.exception():
                outcome.set_exception(error)
            else:
                outcome.set_result(work.result()[index])

    def _write(self, name: str, waiting: list[_Waiting]) -> Sequence[_Outcome | None]:
        now = time.time()
        senders = [each.sender for each in waiting if each.sender]
        with self._store.writing() as db:
            deployment = lock_deployment(db, name, now, self._settings.max_deployments)
            if deployment is None:
                return [None] * len(waiting)
            accepted = records.append(db, deployment, [each.part.entries for each in waiting], now)
            check_in(db, deployment.id, senders, now, self._settings.max_replicas)
            orders = take_orders(db, deployment.id, senders)
            counted = list(zip(waiting, accepted, strict=True))
            statements = [(each.statement, count) for each, count in counted if each.statement]
            lost = enter_statements(db, deployment.id, statements, now)
        for sender in senders:
            self._heard.note(name, sender.condition, now)
        if any(accepted):
            self._on_records()
        return [
            _Outcome(
                count,
                _orders_for(each.sender, orders),
                lost.get(each.statement.run) if each.statement else None,
            )
            for each, count in counted
        ]


def _orders_for(sender: CheckIn | None, orders: dict[str, list[Order]]) -> list[Order]:
    replicas = sender.replicas if sender else ()
    return list(dict.fromkeys(order for replica in replicas for order in orders.pop(replica, ())))
