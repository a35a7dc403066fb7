"""How the tap's report of a probe is told from traffic, and finds the probe that waits for it."""

import asyncio
import secrets

from specwatch.record import Record

_MAX_TICKETS = 256


class ProbeTickets:
    """A ticket is a secret that works once, so no client can pass its requests off as probes."""

    def __init__(self) -> None:
        self._open: dict[str, asyncio.Future[Record]] = {}

    def issue(self) -> tuple[str, asyncio.Future[Record]]:
        """A ticket to send with a probe, and the tap's record of it to come."""
        ticket = secrets.token_hex(16)
        self._open[ticket] = asyncio.get_running_loop().create_future()
        if len(self._open) > _MAX_TICKETS:
            del self._open[next(iter(self._open))]
        return ticket, self._open[ticket]

    def redeem(self, ticket: str | None, record: Record) -> bool:
        """Whether the record is of one of our probes. That probe then gets it."""
        arrival = self._open.pop(ticket or "", None)
        if arrival is not None:
            arrival.set_result(record)
        return arrival is not None
