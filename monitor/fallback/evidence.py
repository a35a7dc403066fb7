"""What the records say of each pod lately: its traffic's acceptance, and its last probes.

This is not stored. A monitor that takes over has the first again within seconds, and asks for the
second when it needs it.
"""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from specwatch.drift.stats.probe_pairs import MIN_PAIRS
from specwatch.methods import without_config
from specwatch.record import Record

BLOCK_REQUESTS, BLOCK_STEPS = 25, 500
_BLOCKS = 16


class AcceptanceBlock(msgspec.Struct, frozen=True, kw_only=True):
    """Consecutive requests, or a round of probes."""

    started_at: float
    method: str | None = None
    requests: int = 0
    steps: int = 0
    accepted: int = 0
    round: str | None = None
    troubled: bool = False
    """The detector found fault with this round."""

    @property
    def length(self) -> float | None:
        return 1 + self.accepted / self.steps if self.steps else None


class RecentAcceptance(msgspec.Struct, frozen=True):
    blocks: tuple[AcceptanceBlock, ...] = ()
    probes: AcceptanceBlock | None = None

    def since(self, ts: float, other_than: str | None) -> "RecentAcceptance":
        """Without what came before `ts`, or from that method."""

        def counts(block: AcceptanceBlock) -> bool:
            return block.started_at >= ts and (other_than is None or block.method != other_than)

        probes = self.probes if self.probes and counts(self.probes) else None
        return RecentAcceptance(tuple(filter(counts, self.blocks)), probes)

    @property
    def length(self) -> float | None:
        return self.blocks[-1].length if self.blocks else None

    @property
    def requests(self) -> int:
        return sum(block.requests for block in self.blocks)


class AcceptanceTracker:
    """One thread adds, and any may read `evidence`."""

    def __init__(self) -> None:
        self.evidence = RecentAcceptance()
        self._block: AcceptanceBlock | None = None
        self._round: AcceptanceBlock | None = None

    def add(self, record: Record, is_troubled: Callable[[str], bool]) -> None:
        """The detector has seen the record, and `is_troubled` is its word on a replica's probes."""
        if record.probe:
            self._add_probe(record, is_troubled)
        else:
            self._add_traffic(record)

    def _add_traffic(self, record: Record) -> None:
        block = self._block
        if block is None or block.method != _method_of(record):
            block = AcceptanceBlock(started_at=record.ts, method=_method_of(record))
        self._block = block = _with(block, record)
        if block.requests >= BLOCK_REQUESTS and (block.steps >= BLOCK_STEPS or not block.steps):
            blocks = (*self.evidence.blocks, block)[-_BLOCKS:]
            self.evidence, self._block = replace(self.evidence, blocks=blocks), None

    def _add_probe(self, record: Record, is_troubled: Callable[[str], bool]) -> None:
        assert record.probe
        latest = self._round
        if latest is None or latest.round != record.probe.round:
            latest = AcceptanceBlock(
                started_at=record.ts, method=_method_of(record), round=record.probe.round
            )
        self._round = latest = _with(latest, record)
        if latest.requests == record.probe.round_size >= MIN_PAIRS:  # fewer are not judged
            judged = replace(latest, troubled=is_troubled(record.replica or ""))
            self.evidence = replace(self.evidence, probes=judged)


def _method_of(record: Record) -> str | None:
    """As `fallback.method` would name it."""
    return record.method and without_config(record.method)


def _with(block: AcceptanceBlock, record: Record) -> AcceptanceBlock:
    requests = (record.requests or 0) if record.source == "scrape" else 1
    totals = record.tally()
    steps, accepted = (totals.steps, totals.accepted) if totals and totals.steps else (0, 0)
    return replace(
        block,
        requests=block.requests + requests,
        steps=block.steps + steps,
        accepted=block.accepted + accepted,
    )
