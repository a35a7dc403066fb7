"""When a collector probes: on a schedule, on a change of identity, on an order, and for a gate."""

import asyncio
import contextlib
import logging
import random
import time

import aiohttp

from specwatch.catalogue import probes as catalogue
from specwatch.collector.orders import Orders
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.probes.attempts import Attempt, Overview, attempt
from specwatch.collector.probes.budget import Budget
from specwatch.collector.probes.meter import ProbeMeter
from specwatch.collector.probes.prompts import Prompt
from specwatch.collector.probes.rounds import Report, run_round
from specwatch.collector.probes.sender import ProbeSender
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.collector.tasks import in_background, until_any
from specwatch.engines import sglang
from specwatch.errors import CannotTell
from specwatch.record import Record

log = logging.getLogger(__name__)
PATIENCE_S, GATE_PATIENCE_S = 600.0, 30.0
"""How long a probe waits for the engine to be up, awake and without a queue."""
_RETRY_S = 300.0
_RECENT_S = 900.0


class ProbeRunner:
    def __init__(
        self,
        upstream: str,
        prompts: list[Prompt],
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
        self._budget = Budget(self._settings.max_per_hour)
        self._usable = catalogue.PROBES_USABLE.create(pipeline.registry)
        self._one_at_a_time = asyncio.Lock()
        self._for_gate: asyncio.Task[Report] | None = None
        self._last_problem: str | None = None

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return in_background("probing", self._probe_forever)

    async def report(self) -> Report:
        """A fresh round without pauses. Gates that ask at the same time share it."""
        if self._for_gate is None or self._for_gate.done():
            self._for_gate = asyncio.create_task(self._round(for_gate=True))
        return await asyncio.shield(self._for_gate)

    def overview(self) -> Overview:
        traffic = [r for r in self._pipeline.recent_traffic if r.ts > time.time() - _RECENT_S]
        return Overview(prompts=[prompt.name for prompt in self.prompts], traffic=traffic)

    async def attempt(self, prompt: Prompt) -> Attempt:
        """One probe for a gate, which takes turns between two replicas. It is never shipped."""

        async def measure(prompt: Prompt) -> Record:
            await self._wait_for_room(GATE_PATIENCE_S)
            async with self._one_at_a_time:
                record = await self._meter.measure(prompt)
            totals = record.tally()
            self._pipeline.verify_steps_seen += (totals and totals.steps) or 0
            return record

        return await attempt(prompt, measure)

    async def answer(self, prompt: Prompt) -> Record:
        """The engine's answer, queue or not. It is neither traffic nor part of a round."""
        return await self._meter.answer(prompt)

    async def _probe_forever(self) -> None:
        # The jitter keeps the replicas of one rollout from probing in step.
        wait_s = self._settings.first_round_s * random.uniform(1, 1.5)
        wanted, changed = self._orders.probes_wanted, self._pipeline.version_changed
        while self._settings.enabled:
            await until_any(wanted, changed, at_most_s=wait_s)
            await until_any(changed, at_most_s=self._budget.rest_s(time.monotonic()))
            changed.clear()
            report = await self._round(for_gate=False)
            if not changed.is_set():  # this round answers the orders that came meanwhile
                wanted.clear()
                self._say(report.problem)
            wait_s = self._settings.interval_s * random.uniform(0.9, 1.1)
            if report.problem:
                wait_s = min(wait_s, _RETRY_S)

    async def _round(self, for_gate: bool) -> Report:
        """Records leave together, when the round's size is known."""
        changes, unshipped = self._pipeline.version_changes, self._pipeline.unfinished_verify_steps
        key = f"probes for_gate={for_gate}"

        async def measure(prompt: Prompt) -> Record:
            if not for_gate:
                await asyncio.sleep(
                    max(self._settings.pause_s, self._budget.take(time.monotonic()))
                )
            await self._wait_for_room(GATE_PATIENCE_S if for_gate else PATIENCE_S)
            async with self._one_at_a_time:
                if changes != self._pipeline.version_changes:
                    raise CannotTell("the engine's identity changed during the round")
                record = await self._meter.measure(prompt)
            totals = record.tally()
            unshipped[key] = unshipped.get(key, 0) + ((totals and totals.steps) or 0)
            return record

        try:
            report = await run_round(self.prompts, measure)
        finally:
            unshipped.pop(key, None)
        for record in report.probes:
            self._pipeline.ship(record)
        return report

    async def _wait_for_room(self, patience_s: float) -> None:
        if not self._settings.enabled:
            raise CannotTell("this collector sends no probes; set `probes.enabled`")
        if not self._why_exempt():
            await self._meter.wait_for_room(patience_s)
        if cause := self._why_exempt():  # the role may have shown meanwhile
            raise CannotTell(cause)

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
