"""The four acts. Every figure and verdict shown is read from the playback or from the monitor."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import NamedTuple

from specwatch.catalogue.collector import MONITOR_REACHABLE
from specwatch.catalogue.monitor import BASELINE_PROGRESS, DETECTOR_BACKLOG, RECORDS_INGESTED
from specwatch.cli.demo import threshold
from specwatch.cli.demo.screen import Screen
from specwatch.cli.demo.system import DemoSystem
from specwatch.drift.findings.summary import why_it_ended
from specwatch.finding import Finding
from specwatch.monitor.worker import TICK_S
from specwatch.verdicts import Severity, Verdict

PATIENCE_S = 60
_POLL_S = 0.2


class Burst(NamedTuple):
    requests: int
    clients: int = 56
    foreign_share: float = 0.0


_USUAL = Burst(2100)
_LANGUAGES = Burst(950, foreign_share=0.5)
"""The trace has 555 such questions."""
_USUAL_AGAIN = Burst(threshold.WINDOW_REQUESTS)
_AFTER_ROLLOUT = Burst(400, clients=16)
_MOST_ROUNDS = 3
"""Of that traffic, while no page has come."""
_AFTER_ROLLBACK = Burst(350, clients=24)
TOTAL_REQUESTS = sum(
    each.requests for each in (_USUAL, _LANGUAGES, _USUAL_AGAIN, _AFTER_ROLLOUT, _AFTER_ROLLBACK)
)


class WentOtherwise(Exception):
    """What happened is not the story."""


class Story:
    def __init__(self, system: DemoSystem, screen: Screen) -> None:
        self._system, self._screen, self._served = system, screen, system.playback.served
        self._healthy_rate = self._line = 0.0

    async def tell(self) -> tuple[Finding, Finding]:
        """Return the ticket and the page."""
        self._screen.follow(self._served, TOTAL_REQUESTS)
        await self._wait("starting the collector and the monitor", self._has_started)
        await self._learn()
        ticket = await self._change_languages()
        page = await self._roll_out()
        await self._roll_back(page)
        self._screen.settle()
        return ticket, page

    async def _learn(self) -> None:
        screen = self._screen
        screen.act(
            "Learn what healthy looks like",
            "Chat, code, maths, tools, a RAG app and more. No labels; no request twice.",
        )
        screen.begin("healthy", "green")
        await self._send(_USUAL, "learning the baseline")
        await self._wait("waiting for the baseline", self._has_baseline)
        self._healthy_rate = threshold.pooled_rate(self._served)
        self._line = screen.line = self._healthy_rate * (1 - threshold.DROP)
        screen.fact("acceptance rate", f"{self._healthy_rate:.2f}")
        screen.fact(
            "plain threshold",
            f"pages if {threshold.WINDOW_REQUESTS} requests average under {self._line:.2f}, "
            f"a drop of {threshold.DROP:.0%}",
        )
        screen.fact("Specwatch", "learned what to expect of each kind of request")

    async def _change_languages(self) -> Finding:
        screen = self._screen
        screen.act(
            "The traffic changes",
            "The RAG app is asked in German, Spanish and Russian. The models are fine.",
        )
        start = screen.begin("languages", "cyan")
        await self._send(_LANGUAGES, "serving other languages")
        self._show_plain_threshold(start, ": a false alarm")
        screen.begin("usual", "green")
        await self._send(_USUAL_AGAIN, "back to the usual mix")
        findings = await self._judged()
        if page := _first(findings, "page"):
            raise WentOtherwise(f"{page.verdict} paged while the models were healthy")
        ticket = _only(findings, "ticket", "draft_misfit")
        screen.fact("Specwatch", f"only a ticket: {ticket.verdict}", "NO PAGE", "green")
        screen.quote(ticket.summary)
        return ticket

    async def _roll_out(self) -> Finding:
        screen = self._screen
        screen.act(
            "A stale draft rolls out",
            "It was trained for the model that the target was tuned from.",
        )
        start = screen.begin("stale", "red")
        self._system.playback.roll_out("stale")
        for _ in range(_MOST_ROUNDS):
            await self._send(_AFTER_ROLLOUT, "serving with the stale draft")
            if _first(findings := await self._judged(), "page"):
                break
        self._show_plain_threshold(start, ", like the false alarm")
        page = _only(findings, "page", "version_skew")
        requests = sum(served.ts <= page.opened_at for served in self._served[start:])
        screen.fact("Specwatch", f"after {requests} requests: {page.verdict}", "PAGE", "red")
        screen.quote(page.summary)
        return page

    async def _roll_back(self, page: Finding) -> None:
        screen = self._screen
        screen.act("It is rolled back", "The first draft serves again.")
        start = screen.begin("back", "green")
        self._system.playback.roll_out("aligned")
        await self._send(_AFTER_ROLLBACK, "serving with the first draft")
        screen.fact("acceptance rate", f"{threshold.pooled_rate(self._served[start:]):.2f}")
        ended = _only(await self._judged(), "page", page.verdict)
        if ended.ending != "rolled_back":
            raise WentOtherwise(f"after the rollback, the page is {ended.ending or ended.state}")
        screen.fact(
            "Specwatch",
            why_it_ended(ended.verdict, ended.ending, ended.accepted_by),
            "RESOLVED",
            "green",
        )

    def _show_plain_threshold(self, start: int, remark: str) -> None:
        rate = threshold.pooled_rate(self._served[start:])
        change = f"{self._healthy_rate:.2f} → {rate:.2f} ({rate / self._healthy_rate - 1:+.0%})"
        self._screen.fact("acceptance rate", change)
        if requests := threshold.fires_after(self._served, start, self._line):
            words = f"after {requests} requests{remark}"
            self._screen.fact("plain threshold", words, "PAGE", "yellow")
        else:
            self._screen.fact("plain threshold", "its line was not crossed", "NO PAGE", "yellow")

    async def _send(self, traffic: Burst, doing: str) -> None:
        self._screen.doing(doing, traffic.requests)
        prompts = islice(
            self._system.prompt_stream.prompts(traffic.foreign_share), traffic.requests
        )
        await self._system.playback.serve(prompts, traffic.clients)

    async def _judged(self) -> list[Finding]:
        await self._wait("waiting for the monitor to judge every request", self._has_caught_up)
        return await self._system.findings()

    async def _wait(self, doing: str, check: Callable[[], Awaitable[bool]]) -> None:
        self._screen.doing(doing)
        deadline = time.monotonic() + PATIENCE_S
        while not await check():
            if time.monotonic() > deadline:
                raise WentOtherwise(f"gave up {doing} after {PATIENCE_S} s")
            await asyncio.sleep(_POLL_S)

    async def _has_started(self) -> bool:
        return bool(await self._system.metric(MONITOR_REACHABLE))

    async def _has_baseline(self) -> bool:
        return await self._system.metric(BASELINE_PROGRESS) == 1

    async def _has_caught_up(self) -> bool:
        if (await self._system.metric(RECORDS_INGESTED) or 0) < len(self._served):
            return False
        await asyncio.sleep(TICK_S)  # the gauge may be that old
        return await self._system.metric(DETECTOR_BACKLOG) == 0


def _first(findings: list[Finding], severity: Severity) -> Finding | None:
    return next((finding for finding in findings if finding.severity == severity), None)


def _only(findings: list[Finding], severity: Severity, verdict: Verdict) -> Finding:
    """The one finding of this severity, which must have this verdict."""
    found = [finding for finding in findings if finding.severity == severity]
    if (verdicts := [finding.verdict for finding in found]) != [verdict]:
        opened = ", ".join(verdicts) or "none"
        raise WentOtherwise(f"expected one {severity}, {verdict}, but the monitor opened {opened}")
    return found[0]
