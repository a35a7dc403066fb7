"""The side that the monitor last asked for. It stands for as long as the monitor is away."""

import asyncio
import contextlib
import logging
from math import inf

from specwatch.collector.pipeline import Pipeline
from specwatch.fallback import Side
from specwatch.ingest import Order

log = logging.getLogger(__name__)


class StandingOrder:
    def __init__(self, pipeline: Pipeline) -> None:
        self.side: Side | None = None
        """None until the monitor has spoken."""
        self._decided_at = -inf
        self._changed = asyncio.Event()
        pipeline.on_order.append(self._take)

    async def wait(self, at_most_s: float) -> None:
        """Return early if the side has changed since the last wait."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), at_most_s)
        self._changed.clear()

    def _take(self, order: Order) -> None:
        decided_at = order.decided_at or 0
        if order.kind != "serve" or order.side is None or decided_at < self._decided_at:
            return
        if order.side != (self.side or "primary"):
            log.info("the monitor orders the %s: %r", order.side, order.reason)
            self._changed.set()
        self.side, self._decided_at = order.side, decided_at
