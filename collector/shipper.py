"""Posts the spool to the monitor, and takes the monitor's orders from its replies."""

import asyncio
import contextlib
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from specwatch.collector.pipeline import Pipeline
from specwatch.collector.spool import Spool
from specwatch.collector.tasks import in_background
from specwatch.ingest import RECORDS_PATH, IngestReply
from specwatch.network import without_credentials

log = logging.getLogger(__name__)
INTERVAL_S = 1.0
MAX_BACKOFF_S = 10.0
POST_TIMEOUT_S = 30.0
LAST_FLUSH_S = 5.0
_NEVER_ACCEPTABLE = (400, 413, 422)


class _NotTaken(Exception):
    """The monitor may take the same batch later."""


class Shipper:
    def __init__(
        self, url: str, spool: Spool, pipeline: Pipeline, session: aiohttp.ClientSession
    ) -> None:
        self._url = url
        self._spool = spool
        self._pipeline = pipeline
        self._state = pipeline.state
        self._session = session
        self._headers = {"Content-Type": "application/jsonl"}
        if token := pipeline.settings.ingest_token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._process = secrets.token_hex(8)
        self._problem: str | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with in_background("shipping", self._ship_forever):
            yield
        with contextlib.suppress(_NotTaken, TimeoutError):  # the rest waits for the next start
            async with asyncio.timeout(LAST_FLUSH_S):
                while await self._ship_batch():
                    pass
                await self._post(b"", leaving=True)

    async def _ship_forever(self) -> None:
        pause_s = INTERVAL_S
        while True:
            try:
                await self._ship_batch()
            except _NotTaken as error:
                self._report(str(error))
                pause_s = min(2 * pause_s, MAX_BACKOFF_S)
                # Spread out, or a whole fleet would return to a restarted monitor at once.
                await asyncio.sleep(pause_s * random.uniform(0.25, 1))
                continue
            self._report(None)
            pause_s = INTERVAL_S
            await asyncio.sleep(0 if self._spool.has_backlog else pause_s)

    async def _ship_batch(self) -> bool:
        """Post the oldest batch, or an empty one. Return whether there were records."""
        segment, body = self._spool.oldest() or (None, b"")
        reply = await self._post(body)
        if segment:
            self._spool.remove(segment)
            refused = segment.records if reply is None else min(reply.rejected, segment.records)
            self._state.records_dropped["refused"] += refused
            self._state.records_shipped += segment.records - refused
        if reply:
            self._obey(reply)
        return segment is not None

    async def _post(self, body: bytes, leaving: bool = False) -> IngestReply | None:
        """Return None for a batch that the monitor will never take."""
        try:
            async with self._session.post(
                self._url + RECORDS_PATH,
                params=self._query(leaving),
                data=body,
                headers=self._headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=POST_TIMEOUT_S),
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _NotTaken(f"no answer ({type(error).__name__})") from None
        if body and response.status in _NEVER_ACCEPTABLE:
            log.warning("the monitor refused a whole batch: %r", content[:200])
            return None
        if response.status in (401, 403):
            raise _NotTaken(f"HTTP {response.status}; check SPECWATCH_INGEST_TOKEN")
        if response.status // 100 != 2 or response.content_type == "text/html":
            raise _NotTaken(f"HTTP {response.status}, {response.content_type}")
        try:
            return msgspec.json.decode(content, type=IngestReply)
        except msgspec.DecodeError:
            return IngestReply()  # the status alone says that they are committed

    def _query(self, leaving: bool) -> list[tuple[str, str]]:
        query = [("collector", self._process), ("sent_at", f"{time.time():.3f}")]
        # Until the deployment has a name, naming it would make the monitor expect a phantom.
        if self._state.model or self._pipeline.settings.deployment:
            replicas = list(self._state.identities) or [self._state.replica_name()]
            query += [("deployment", self._state.deployment), *(("replica", r) for r in replicas)]
            query.append(("condition", msgspec.json.encode(self._state.condition()).decode()))
        if self._state.fallback:
            query.append(("fallback", msgspec.json.encode(self._state.fallback).decode()))
        return [*query, ("leaving", "1")] if leaving else query

    def _obey(self, reply: IngestReply) -> None:
        if reply.refusals:
            log.warning(
                "the monitor refused %d records: %s", reply.rejected, reply.refusals[0].cause
            )
        if reply.hash_key and not self._pipeline.settings.hash_key:
            self._pipeline.hash_key = reply.hash_key.encode()
        for order in reply.orders:
            for callback in self._pipeline.on_order:
                callback(order)

    def _report(self, problem: str | None) -> None:
        """Log each change of state once."""
        self._state.monitor_reachable = problem is None
        monitor = without_credentials(self._url)
        if problem and problem != self._problem:
            log.warning("records wait in the spool, as the monitor %s gives %s", monitor, problem)
        elif self._problem and not problem:
            log.info("the monitor %s takes records again", monitor)
        self._problem = problem
