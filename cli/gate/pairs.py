"""Send the same probes to two replicas, so that neither the machine nor a shared GPU favours one.

Idle replicas take turns, in an order that flips with every prompt: at once, two that share a GPU
would slow each other and hide a difference. Where either has traffic, both are asked at once:
else the idle one would be slowed by the other's traffic, and the busy one by nothing.
"""

import asyncio
import time
from collections import deque

from msgspec.structs import replace

from specwatch.cli.gate.replicas import ProbedReplica
from specwatch.collector.probes.sender import MAX_MISSES_IN_A_ROW
from specwatch.record import Record

_MAX_FAILURES_IN_A_ROW = 12
"""Enough to be sure that it is no chance."""
_IDLE_PROBES = 16


class _Side:
    def __init__(self, replica: ProbedReplica) -> None:
        self.replica = replica
        self.problem: str | None = None
        self._misses = self._failures = 0
        self._version: tuple[str | None, str | None] | None = None

    async def probe(self, prompt: str, variation: int) -> Record | None:
        """None for a probe that says nothing of the engine."""
        tried = await self.replica.probe(prompt, variation)
        # A longer output may not fit into the context, which is no reason to give up.
        missed = tried.result == "unmeasured" or (tried.result == "refused" and not variation)
        self._misses = self._misses + 1 if missed else 0
        self._failures = self._failures + 1 if tried.result == "failed" else 0
        gave_up = self._misses == MAX_MISSES_IN_A_ROW or self._failures == _MAX_FAILURES_IN_A_ROW
        if gave_up or tried.result == "down":
            self.problem = tried.problem
        if record := tried.record:
            self._version = self._version or (record.target, record.draft)
            if self._version != (record.target, record.draft):
                self.problem = "its version changed meanwhile, or the URL leads to several"
        elif tried.result == "failed":
            return Record(ts=time.time(), model="", outcome="server_error")
        elif tried.result == "refused":
            return Record(ts=time.time(), model="", outcome="client_error")
        return record


class PairedProber:
    def __init__(self, stable: ProbedReplica, canary: ProbedReplica) -> None:
        self._sides = _Side(stable), _Side(canary)
        self._busy: deque[bool] = deque(maxlen=_IDLE_PROBES)
        self.pairs: list[tuple[str, Record, Record]] = []
        """The prompt, and what the stable and the canary made of it."""

    @property
    def problems(self) -> list[str | None]:
        return [side.problem for side in self._sides]

    async def send(self, prompts: list[str], variation: int, deadline: float, timed: bool) -> None:
        """Probes that need not be `timed` go to both sides at once, which is twice as quick."""
        for number, prompt in enumerate(prompts):
            if any(self.problems) or time.monotonic() > deadline:
                return
            if any(self._busy) or not timed:
                answers = await asyncio.gather(*(s.probe(prompt, variation) for s in self._sides))
            else:
                order = 1 if number % 2 else -1
                answers = [await s.probe(prompt, variation) for s in self._sides[::order]][::order]
            self._busy.extend((record.batch or 1) > 1 for record in answers if record)
            stable, canary = (
                record if timed or not record else replace(record, first_token_s=None)
                for record in answers
            )
            if stable and canary:
                self.pairs.append((prompt, stable, canary))
