"""The three acts. Every figure and verdict shown is read from the engine or from the monitor."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from specwatch.catalogue.collector import MONITOR_REACHABLE
from specwatch.catalogue.monitor import BASELINE_PROGRESS, DETECTOR_BACKLOG, RECORDS_INGESTED
from specwatch.cli.demo import threshold
from specwatch.cli.demo.screen import Screen
from specwatch.cli.demo.stage import Stage
from specwatch.finding import Finding
from specwatch.monitor.worker import TICK_S
from specwatch.serving.replay.traffic import Traffic, send_traffic

_T = TypeVar("_T")
PATIENCE_S = 60
_POLL_S = 0.2
_HASTE = {"step_ms": 1.2, "step_ms_per_request": 0.02}
_USUAL = Traffic(requests=2160, concurrency=56)
_SHIFTED = Traffic(requests=1020, concurrency=28, mix={"prose": 1}, temperatures=(0.7, 1.0))
_USUAL_AGAIN = Traffic(requests=660, concurrency=56)
_AFTER_ROLLOUT = Traffic(requests=360, concurrency=8)
TOTAL_REQUESTS = sum(t.requests or 0 for t in (_USUAL, _SHIFTED, _USUAL_AGAIN, _AFTER_ROLLOUT))


class WentOtherwise(Exception):
    """What happened is not the story."""


class Story:
    def __init__(self, stage: Stage, screen: Screen) -> None:
        self._stage, self._screen = stage, screen
        self._healthy_rate = self._line = 0.0

    async def tell(self) -> Finding:
        """Return the page."""
        stage = self._stage
        stage.server.control(**_HASTE)
        stage.server.engine.on_finish.append(stage.note)
        self._screen.follow(stage.served, TOTAL_REQUESTS)
        await self._wait("starting the collector and the monitor", self._has_started)
        await self._learn()
        await self._shift_traffic()
        page = await self._roll_out()
        self._screen.settle()
        stage.server.engine.on_finish.remove(stage.note)
        return page

    async def _learn(self) -> None:
        screen = self._screen
        screen.act("Learn what healthy looks like", "Python, C++ and prose at temperatures 0 to 1.")
        screen.begin("healthy", "green")
        await self._send(_USUAL, "learning the baseline")
        await self._wait("waiting for the baseline", self._has_baseline)
        self._healthy_rate = threshold.pooled_rate(self._stage.served)
        self._line = screen.line = self._healthy_rate * (1 - threshold.DROP)
        screen.fact("acceptance rate", f"{self._healthy_rate:.2f}")
        screen.fact(
            "plain threshold",
            f"pages if {threshold.WINDOW_REQUESTS} requests average under {self._line:.2f}, "
            f"a drop of {threshold.DROP:.0%}",
        )
        screen.fact("Specwatch", "learned what to expect of each kind of request")

    async def _shift_traffic(self) -> None:
        screen = self._screen
        screen.act("The traffic changes", "Everyone asks for creative prose. The models are fine.")
        start = screen.begin("traffic shift", "cyan")
        await self._send(_SHIFTED, "serving prose")
        self._show_plain_threshold(start, "a false alarm")
        screen.begin("usual", "green")
        await self._send(_USUAL_AGAIN, "back to the usual mix")
        await self._wait("waiting for the monitor to judge every request", self._has_caught_up)
        findings = await self._stage.findings()
        _require_no_page(findings, before=time.time())
        noted = any(finding.verdict == "traffic_shift" for finding in findings)
        words = "traffic_shift: each kind does as before" if noted else "nothing is wrong"
        screen.fact("Specwatch", words, "NO PAGE", "green")

    async def _roll_out(self) -> Finding:
        screen, stage = self._screen, self._stage
        screen.act("The target changes", "A fine-tuned target rolls out under the old draft.")
        start, changed_at = screen.begin("new target", "red"), time.time()
        stage.server.control(target="v2-strong")
        await self._send(_AFTER_ROLLOUT, "serving the new target")
        page = await self._wait("waiting for the monitor's verdict", self._page)
        _require_no_page(await stage.findings(), before=changed_at)
        if page.verdict != "version_skew":
            raise WentOtherwise(f"the page was {page.verdict}, not version_skew")
        self._show_plain_threshold(start, "just like the false alarm")
        requests = sum(served.ts <= page.opened_at for served in stage.served[start:])
        screen.fact("Specwatch", f"within {requests} requests: {page.verdict}", "PAGE", "red")
        screen.quote(page.summary)
        return page

    def _show_plain_threshold(self, start: int, remark: str) -> None:
        served = self._stage.served
        rate = threshold.pooled_rate(served[start:])
        self._screen.fact("acceptance rate", f"{self._healthy_rate:.2f} → {rate:.2f}")
        if requests := threshold.fires_after(served, start, self._line):
            words = f"after {requests} requests: {remark}"
            self._screen.fact("plain threshold", words, "PAGE", "yellow")
        else:
            self._screen.fact("plain threshold", "its line was not crossed", "NO PAGE", "yellow")

    async def _send(self, traffic: Traffic, doing: str) -> None:
        self._screen.doing(doing, traffic.requests)
        sent = await send_traffic([self._stage.engine_url], traffic)
        if sent.failed:
            raise WentOtherwise(f"the replay engine failed {sent.failed} requests")

    async def _wait(self, doing: str, check: Callable[[], Awaitable[_T | None]]) -> _T:
        self._screen.doing(doing)
        deadline = time.monotonic() + PATIENCE_S
        while not (found := await check()):
            if time.monotonic() > deadline:
                raise WentOtherwise(f"gave up {doing} after {PATIENCE_S} s")
            await asyncio.sleep(_POLL_S)
        return found

    async def _has_started(self) -> bool:
        """The monitor's first reply brings the key that prompts are hashed with."""
        tap = self._stage.server.tap
        return bool(tap and tap.connected and await self._stage.metric(MONITOR_REACHABLE))

    async def _has_baseline(self) -> bool:
        return await self._stage.metric(BASELINE_PROGRESS) == 1

    async def _has_caught_up(self) -> bool:
        if (await self._stage.metric(RECORDS_INGESTED) or 0) < len(self._stage.served):
            return False
        await asyncio.sleep(TICK_S)  # the gauge may be that old
        return await self._stage.metric(DETECTOR_BACKLOG) == 0

    async def _page(self) -> Finding | None:
        return next((f for f in await self._stage.findings() if f.severity == "page"), None)


def _require_no_page(findings: list[Finding], before: float) -> None:
    for finding in findings:
        if finding.severity == "page" and finding.opened_at < before:
            raise WentOtherwise(f"{finding.verdict} paged while the models were healthy")
