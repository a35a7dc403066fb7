"""What the monitor has asked of this collector. The shipper writes it; probes and fallback read."""

import asyncio
import logging
from math import inf

from specwatch.ingest import FallbackSide, Order

log = logging.getLogger(__name__)


class Orders:
    """Whoever carries out an order clears its event."""

    def __init__(self) -> None:
        self.probes_wanted = asyncio.Event()
        self.side: FallbackSide | None = None
        """None until the monitor has spoken. It stands for as long as the monitor is away."""
        self.side_changed = asyncio.Event()
        self._decided_at = -inf

    def take(self, order: Order) -> None:
        decided_at = order.decided_at or 0
        if order.kind == "run_probes":
            self.probes_wanted.set()
        elif order.kind == "serve" and order.side and decided_at >= self._decided_at:
            if order.side != (self.side or "primary"):
                log.info("the monitor orders the %s: %r", order.side, order.reason)
                self.side_changed.set()
            self.side, self._decided_at = order.side, decided_at
