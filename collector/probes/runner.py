"""When a collector probes: on a schedule, on a change of identity, on an order, and for a gate."""

import asyncio
import logging
import random
import secrets
import time

import aiohttp
import msgspec

from specwatch.catalogue import probes as catalogue
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.probes.budget import ProbeBudget
from specwatch.collector.probes.meter import ProbeMeter
from specwatch.collector.probes.prompts import ProbePrompt
from specwatch.collector.probes.sender import MAX_MISSES_IN_A_ROW, ProbeSender, Unmeasured
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.tasks import until_any
from specwatch.engines import sglang
from specwatch.errors import CannotTell
from specwatch.record import Record

log = logging.getLogger(__name__)
PATIENCE_S, GATE_PATIENCE_S = 600.0, 30.0
"""How long a probe waits for the engine to be up, awake and without a queue."""
_RETRY_S = 300.0
_RECENT_S = 900.0


class RoundResult(msgspec.Struct, kw_only=True):
    probes: list[Record] = []
    problem: str | None = None
    """Why the round was cut short."""


class ProbeRunner:
    def __init__(
        self,
        upstream: str,
        prompts: list[ProbePrompt],
        pipeline: Pipeline,
        scraper: ScrapeSource,
        orders: Orders,
        session: aiohttp.ClientSession,
    ) -> None:
        self.prompts = prompts
        self._pipeline, self._state, self._orders = pipeline, pipeline.state, orders
        self._settings = pipeline.settings.probes
        sender = ProbeSender(session, upstream, pipeline.settings.upstream_token)
        self._meter = ProbeMeter(pipeline, sender, scraper)
        self._budget = ProbeBudget(self._settings.max_per_hour)
        self._usable = catalogue.PROBES_USABLE.create(pipeline.registry)
        self._one_at_a_time = asyncio.Lock()
        self._asked_for: asyncio.Task[RoundResult] | None = None
        self._last_problem: str | None = None

    async def run(self) -> None:
        # The jitter keeps the replicas of one rollout from probing in step.
        wait_s = self._settings.first_round_s * random.uniform(1, 1.5)
        wanted, changed = self._orders.probes_wanted, self._pipeline.version_changed
        while self._settings.enabled:
            await until_any(wanted, changed, at_most_s=wait_s)
            await until_any(changed, at_most_s=self._budget.rest_s(time.monotonic()))
            changed.clear()
            problem = (await self._round(is_routine=True)).problem
            if not changed.is_set():  # this round answers the orders that came meanwhile
                wanted.clear()
                self._say(problem)
            wait_s = self._settings.interval_s * random.uniform(0.9, 1.1)
            if problem:
                wait_s = min(wait_s, _RETRY_S)

    async def round_now(self) -> RoundResult:
        """A fresh round without pauses. Those who ask at the same time share it."""
        if self._asked_for is None or self._asked_for.done():
            self._asked_for = asyncio.create_task(self._round(is_routine=False))
        return await asyncio.shield(self._asked_for)

    async def probe_now(self, prompt: ProbePrompt) -> Record:
        """One probe for a gate. It is never shipped. Raises CannotTell."""
        return await self._probe(prompt, GATE_PATIENCE_S)

    def recent_traffic(self) -> list[Record]:
        since = time.time() - _RECENT_S
        return [record for record in self._pipeline.recent_traffic if record.ts > since]

    async def answer(self, prompt: ProbePrompt) -> Record:
        """The engine's answer, queue or not. It is neither traffic nor part of a round."""
        return await self._meter.answer(prompt)

    async def _round(self, is_routine: bool) -> RoundResult:
        version, result, misses = self._pipeline.version_changes, RoundResult(), 0
        patience_s = PATIENCE_S if is_routine else GATE_PATIENCE_S
        for prompt in self.prompts:
            if is_routine:
                wait_s = self._budget.take(time.monotonic())
                await asyncio.sleep(max(self._settings.pause_s, wait_s))
            try:
                result.probes.append(await self._probe(prompt, patience_s, version))
                misses = 0
            except CannotTell as error:
                misses += 1
                if misses == MAX_MISSES_IN_A_ROW or not isinstance(error, Unmeasured):
                    result.problem = str(error)
                    break
        self._ship_round(result.probes)
        return result

    def _ship_round(self, records: list[Record]) -> None:
        """They leave together, when the round's size is known."""
        name, size = secrets.token_hex(6), len(records)
        for record in records:
            assert record.probe
            record.probe = msgspec.structs.replace(record.probe, round=name, round_size=size)
            self._pipeline.ship(record)

    async def _probe(
        self, prompt: ProbePrompt, patience_s: float, version: int | None = None
    ) -> Record:
        """`version` is the count of version changes when the probe's round began."""
        if not self._settings.enabled:
            raise CannotTell("this collector sends no probes; set `probes.enabled`")
        if not self._why_exempt():
            await self._meter.wait_for_room(patience_s)
        if cause := self._why_exempt():  # the role may have shown meanwhile
            raise CannotTell(cause)
        async with self._one_at_a_time:
            if version not in (None, self._pipeline.version_changes):
                raise CannotTell("the engine's identity changed during the round")
            return await self._meter.measure(prompt)

    def _why_exempt(self) -> str | None:
        """A vLLM decode pod prefills a probe itself, as it does any short prompt."""
        if self._state.role == "prefill":
            return "a prefill pod gets no probes; ask a pod that decodes"
        if self._state.role == "decode" and self._state.engine == sglang.NAME:
            return "an SGLang decode pod takes no request without a prefill peer, so no probe"
        return None

    def _say(self, problem: str | None) -> None:
        if cause := self._why_exempt():
            self._usable.clear()
            if cause != self._last_problem:
                log.info("%s", cause)
            self._last_problem = cause
            return
        self._usable.labels(self._state.deployment).set(problem is None)
        if problem and problem != self._last_problem:
            log.warning("probes cannot be used: %s", problem)
        elif self._last_problem and not problem:
            log.info("probes work again")
        self._last_problem = problem
