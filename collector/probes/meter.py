"""Send a probe when the engine has room, and measure it by tap, response or counters."""

import asyncio
import time

from specwatch.acceptance import Totals
from specwatch.catalogue import probes as catalogue
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.probes.prompts import ProbePrompt
from specwatch.collector.probes.sender import ProbeFailed, ProbeSender, Unmeasured
from specwatch.collector.scrape.source import ScrapeSource
from specwatch.engines.client import EngineDown
from specwatch.engines.dialect import Description
from specwatch.engines.responses import stats_hint
from specwatch.engines.sample import DEPTH_UNKNOWN
from specwatch.errors import CannotTell
from specwatch.record import Record

_TAP_DELAY_S = 5.0
_POLL_S = 0.25
_QUEUED_S = 0.1
"""A request that has waited less is only waiting for the next step."""


class ProbeMeter:
    def __init__(self, pipeline: Pipeline, sender: ProbeSender, scraper: ScrapeSource) -> None:
        self._pipeline, self._sender, self._scraper = pipeline, sender, scraper
        self._has_stats: bool | None = None
        self._sent = catalogue.PROBES.create(pipeline.registry)
        self._steps = catalogue.PROBE_VERIFY_STEPS.create(pipeline.registry)
        self._drafted = catalogue.PROBE_DRAFT_TOKENS.create(pipeline.registry)
        self._accepted = catalogue.PROBE_ACCEPTED_TOKENS.create(pipeline.registry)

    async def wait_for_room(self, patience_s: float) -> None:
        """A rollout asks just as its engine comes up, so an obstacle is first waited out."""
        deadline = time.monotonic() + patience_s
        while obstacle := self._obstacle():
            if time.monotonic() > deadline:
                raise CannotTell(f"the engine {obstacle} for {patience_s:.0f} s")
            await asyncio.sleep(_POLL_S)

    def _obstacle(self) -> str | None:
        if self._scraper.description is None or self._pipeline.state.engine_up is False:
            return "has not answered"
        if self._scraper.asleep:
            return "has been asleep"
        queues = (load.aged() for load in self._pipeline.state.loads.values() if load.waiting)
        if any(q.longest_wait_s is None or q.longest_wait_s > _QUEUED_S for q in queues):
            return "has had a queue"
        return None

    async def measure(self, prompt: ProbePrompt) -> Record:
        """Raises Unmeasured, or CannotTell if no further probe would fare better."""
        if self._engine().depth_unknown and not self._pipeline.state.taps_connected:
            raise Unmeasured(DEPTH_UNKNOWN)
        if self._pipeline.state.taps_connected:
            record = await self._from_tap(prompt)
        elif self._has_stats:
            record = await self._scraper.exclude(lambda: self._send(prompt))
        else:
            record = await self._from_counters(prompt)
        totals = record.tally()
        if totals is None or not totals.drafted:
            raise Unmeasured("the engine drafted no tokens for the probes; is speculation off?")
        self._count(totals)
        if not totals.offered:
            raise Unmeasured(
                "the engine verified none of the tokens that it drafted for the probes"
            )
        return self._pipeline.stamp(record)

    async def answer(self, prompt: ProbePrompt) -> Record:
        """A probe for its output alone. It is never shipped, and needs no speculation."""
        if self._pipeline.state.taps_connected:
            record = await self._from_tap(prompt)
        else:
            record = await self._scraper.exclude(lambda: self._send(prompt))
        if totals := record.tally():
            self._count(totals)
        return record

    def _count(self, totals: Totals) -> None:
        self._pipeline.verify_steps_seen += totals.steps or 0
        deployment = self._pipeline.state.deployment
        self._steps.labels(deployment).inc(totals.steps or 0)
        self._drafted.labels(deployment).inc(totals.drafted)
        self._accepted.labels(deployment).inc(totals.accepted)

    async def _from_tap(self, prompt: ProbePrompt) -> Record:
        ticket, arrival = self._pipeline.probe_tickets.issue()
        record = await self._send(prompt, ticket)
        await asyncio.wait([arrival], timeout=_TAP_DELAY_S)
        if not arrival.done():
            raise Unmeasured("the tap did not report the probes; is --upstream the tapped engine?")
        seen = arrival.result()
        record.replica, record.k, record.totals = seen.replica, seen.k, None
        record.accepted, record.drafted = seen.accepted, seen.drafted
        record.verified = seen.verified
        record.batch, record.batch_estimated = seen.batch, False
        record.queue_wait_s = seen.queue_wait_s
        record.first_token_s, record.duration_s = seen.first_token_s, seen.duration_s
        return record

    async def _from_counters(self, prompt: ProbePrompt) -> Record:
        """Until a response has shown whether it has stats, this is the way that cannot pollute."""
        answers: list[Record] = []

        async def send() -> int:
            answers.append(await self._send(prompt))
            return answers[0].output_tokens or 0

        async def answer() -> Record:
            return answers[0] if answers else await self._send(prompt)

        try:
            totals = await self._scraper.measure(send)
        except (Unmeasured, ProbeFailed, EngineDown):
            raise
        except CannotTell as pollution:
            record = None if self._has_stats is False else await self._scraper.exclude(answer)
            if record is None or record.tally() is None:
                raise Unmeasured(self._advice(pollution)) from None
            return record
        if not self._has_stats:
            answers[0].totals = totals
        return answers[0]

    def _advice(self, cause: CannotTell) -> str:
        return f"{cause}; use the tap, or {stats_hint(self._engine().engine)}"

    def _engine(self) -> Description:
        return self._scraper.description or Description()

    async def _send(self, prompt: ProbePrompt, ticket: str | None = None) -> Record:
        if self._pipeline.settings.tap and ticket is None:
            # The tap may connect before the probe ends.
            ticket, _ = self._pipeline.probe_tickets.issue()
        # Both series start at 0, or Prometheus's `increase` would miss their first probes.
        deployment = self._pipeline.state.deployment
        ok, failed = (self._sent.labels(deployment, result) for result in ("ok", "failed"))
        try:
            record = await self._sender.send(prompt, self._engine(), ticket)
        except CannotTell:
            failed.inc()
            raise
        ok.inc()
        self._has_stats = record.tally() is not None
        return record
