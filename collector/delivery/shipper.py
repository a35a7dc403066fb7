"""Posts the spool to the monitor, and takes the monitor's orders from its replies.

A record leaves the spool only on the monitor's own word. Any other answer, whatever its status,
may be a proxy's or another server's.
"""

import asyncio
import contextlib
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from specwatch.collector.delivery.account import Account
from specwatch.collector.delivery.chunk import Shipment
from specwatch.collector.delivery.spool import CHUNK_BYTES, Spool
from specwatch.collector.orders import Orders
from specwatch.collector.state import PodState
from specwatch.collector.tasks import in_background
from specwatch.ingest import RECORDS_PATH, IngestReply, Statement
from specwatch.network import access_headers, without_credentials

log = logging.getLogger(__name__)
INTERVAL_S = 1.0
MAX_BACKOFF_S = 10.0
POST_TIMEOUT_S = 30.0
LAST_FLUSH_S = 5.0
_GROW_AFTER_S = 60.0
"""A shipment that had to be split stays that small for this long, and then doubles."""
_MAY_BE_THE_BODY = (400, 403, 413, 422)
"""What proxies and firewalls say of a body that is too large, or that they dislike."""


class _NotTaken(Exception):
    """The monitor may take the same shipment later."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status


class _Counts(msgspec.Struct):
    """What makes an answer the monitor's."""

    accepted: int
    duplicates: int
    rejected: int


@contextlib.asynccontextmanager
async def shipping(
    url: str,
    state: PodState,
    orders: Orders,
    session: aiohttp.ClientSession,
    name: str,
    engine: str,
) -> AsyncIterator[Spool]:
    """Open the spool of this `engine` for the monitor of this `name`, and ship what it gets."""
    folder, limit_bytes = state.settings.state_path / "spool", state.settings.spool_mb * 2**20
    with contextlib.closing(Spool(folder, name, limit_bytes, state, engine)) as spool:
        async with Shipper(url, spool, state, orders, session).running():
            yield spool


class Shipper:
    def __init__(
        self,
        url: str,
        spool: Spool,
        state: PodState,
        orders: Orders,
        session: aiohttp.ClientSession,
    ) -> None:
        self._url = without_credentials(url)
        self._spool, self._state, self._orders = spool, state, orders
        self._session = session
        self._headers = {"Content-Type": "application/jsonl"}
        self._headers |= access_headers(url, state.settings.ingest_token)
        self._process = secrets.token_hex(8)
        self._problem: str | None = None
        self._shipment_bytes = CHUNK_BYTES
        self._grow_at = 0.0
        self._quiet_until = 0.0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with (
            in_background("shipping", self._ship_forever),
            in_background("the care of the spool", self._sweep_forever),
        ):
            yield
        with contextlib.suppress(_NotTaken, TimeoutError):  # the rest waits for the next start
            async with asyncio.timeout(LAST_FLUSH_S):
                while await self._ship_oldest():
                    pass
                if self._spool.is_empty_of(self._spool.account):
                    await self._close(self._spool.account)
                await self._post(b"", None, leaving=True)

    async def _sweep_forever(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            self._spool.sweep()

    async def _ship_forever(self) -> None:
        pause_s = INTERVAL_S
        while True:
            try:
                await self._ship_oldest()
                for account in self._spool.emptied_accounts():
                    await self._close(account)
            except _NotTaken as error:
                self._report(str(error))
                pause_s = min(2 * pause_s, MAX_BACKOFF_S)
                # Spread out, or a whole fleet would return to a restarted monitor at once.
                await asyncio.sleep(pause_s * random.uniform(0.25, 1))
                continue
            self._report(None)
            pause_s = INTERVAL_S
            await asyncio.sleep(0 if self._spool.has_backlog else pause_s)

    async def _ship_oldest(self) -> bool:
        """Post the oldest shipment, or an empty one. Return whether there were records."""
        if self._shipment_bytes < CHUNK_BYTES and time.monotonic() >= self._grow_at:
            self._resize_shipments(2 * self._shipment_bytes)
        shipment = self._spool.oldest(self._shipment_bytes)
        if shipment is None:
            await self._post(b"", self._spool.account.statement())
            return False
        try:
            reply = await self._post(shipment.body, shipment.chunk.account.statement())
        except _NotTaken as error:
            if error.status not in (*_MAY_BE_THE_BODY, None):
                raise
            # Where a post without a body passes, the body was the trouble.
            await self._post(b"", self._spool.account.statement())
            self._get_past(shipment, error)
            return True
        if reply.accepted + reply.duplicates + reply.rejected < len(shipment.lines):
            raise _NotTaken("an answer for fewer records than were sent")
        self._spool.answered(shipment, min(reply.rejected, len(shipment.lines)))
        return True

    def _get_past(self, shipment: Shipment, error: _NotTaken) -> None:
        """Split the shipment, or let the others go before a single record that does not pass."""
        if len(shipment.lines) > 1:
            self._resize_shipments(
                len(shipment.body) // 2, _GROW_AFTER_S if error.status == 413 else 1
            )
        elif error.status is None:
            raise error
        else:
            self._spool.hold_back(shipment)
            self._grow_at = 0.0
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _GROW_AFTER_S
                log.warning(
                    "a record of %d bytes waits in the spool: a proxy before the monitor gives %s",
                    len(shipment.body),
                    error,
                )

    def _resize_shipments(self, size_bytes: int, for_s: float = 0.0) -> None:
        self._shipment_bytes, self._grow_at = size_bytes, time.monotonic() + for_s

    async def _close(self, account: Account) -> None:
        """Have the monitor count what a run has lost, once it can tell under which deployment."""
        if (statement := account.closing_statement()) is None:
            return
        lost = max(0, (statement.owed or 0) - statement.delivered)
        if lost and not self._is_named:
            return
        reply = await self._post(b"", statement)
        self._spool.settle(account, lost if reply.lost is None else reply.lost)

    async def _post(
        self, body: bytes, statement: Statement | None, leaving: bool = False
    ) -> IngestReply:
        query = self._query(leaving)
        if statement:
            query.append(("account", msgspec.json.encode(statement).decode()))
        try:
            async with self._session.post(
                self._url + RECORDS_PATH,
                params=query,
                data=body,
                headers=self._headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=POST_TIMEOUT_S),
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _NotTaken(f"no answer ({type(error).__name__})") from None
        reply = _monitors_word(response, content)
        self._obey(reply)
        return reply

    @property
    def _is_named(self) -> bool:
        return bool(self._state.model or self._state.settings.deployment)

    def _query(self, leaving: bool) -> list[tuple[str, str]]:
        query = [("collector", self._process), ("sent_at", f"{time.time():.3f}")]
        # Until the deployment has a name, naming it would make the monitor expect a phantom.
        if self._is_named:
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
        if reply.hash_key and not self._state.settings.hash_key:
            self._state.hash_key = reply.hash_key.encode()
        for order in reply.orders:
            self._orders.take(order)

    def _report(self, problem: str | None) -> None:
        """Log each change of state once."""
        self._state.monitor_reachable = problem is None
        if problem and problem != self._problem:
            log.warning("records wait in the spool, as the monitor %s gives %s", self._url, problem)
        elif self._problem and not problem:
            log.info("the monitor %s takes records again", self._url)
        self._problem = problem


def _monitors_word(response: aiohttp.ClientResponse, content: bytes) -> IngestReply:
    status = response.status
    if status in (200, 400):
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            msgspec.json.decode(content, type=_Counts)
            return msgspec.json.decode(content, type=IngestReply)
    advice = {
        200: "; is --monitor the address of a Specwatch monitor?",
        400: "; if a proxy before it speaks TLS, start --monitor with https://",
        401: "; check SPECWATCH_INGEST_TOKEN",
        403: "; check SPECWATCH_INGEST_TOKEN",
    }
    raise _NotTaken(f"HTTP {status}, {response.content_type}{advice.get(status, '')}", status)
