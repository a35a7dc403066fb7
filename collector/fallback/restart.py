"""Have `specwatch serve` restart its engine with the fallback method, and verify what comes up."""

import contextlib
import logging
from pathlib import Path

from specwatch.collector.fallback.notes import EngineStart, RestartWish, read_note, write_note
from specwatch.collector.fallback.verification import MAX_PROBLEM_CHARS, fault_in, outputs_of
from specwatch.collector.orders import Orders
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.state import PodState
from specwatch.collector.tasks import until_any
from specwatch.engines.client import EngineClient, EngineDown
from specwatch.errors import CannotTell
from specwatch.ingest import FallbackReport, FallbackSide

log = logging.getLogger(__name__)
POLL_S = 1.0
_TRIES = 5


class Restarter:
    def __init__(
        self,
        folder: Path,
        engine: EngineClient,
        state: PodState,
        orders: Orders,
        probes: ProbeRunner,
    ) -> None:
        self._folder, self._engine, self._probes = folder, engine, probes
        self._state, self._method = state, state.settings.fallback.method
        self._orders = orders
        self._settled: FallbackSide | None = None
        """The side whose engine has answered, and was verified if it is the fallback."""
        self._problem: str | None = None
        self._failures = 0

    async def run(self) -> None:
        while True:
            self._report()
            try:
                await self._step()
                self._failures = 0
            except CannotTell as error:
                self._failures += 1
                if self._failures >= _TRIES:
                    self._give_up(f"{self._method} cannot be verified: {error}")
            self._report()
            await until_any(self._orders.side_changed, at_most_s=POLL_S)
            self._orders.side_changed.clear()

    async def _step(self) -> None:
        wish, start = read_note(self._folder, RestartWish), read_note(self._folder, EngineStart)
        if wish.side == "fallback" and start.fallback_exit_status is not None:
            status = start.fallback_exit_status
            self._give_up(f"the engine with {self._method} exited with status {status}")
        elif self._orders.side == "primary" and (self._problem or wish.side == "fallback"):
            self._problem = None
            self._wish(RestartWish("primary"))
        elif wish.side != start.side:
            self._settled = None
        elif self._settled != start.side:
            await self._settle(wish)
        elif self._orders.side == "fallback" and wish.side == "primary" and not self._problem:
            before = await outputs_of(self._probes.prompts, self._probes.answer)
            if self._orders.side == "fallback":
                self._wish(RestartWish("fallback", before))

    async def _settle(self, wish: RestartWish) -> None:
        self._engine.forget()
        with contextlib.suppress(EngineDown):  # it is still loading
            await self._engine.describe()
            if wish.side == "fallback":
                after = await outputs_of(self._probes.prompts, self._probes.answer)
                if fault := fault_in(after, wish.outputs):
                    self._give_up(f"{self._method} {fault}")
                    return
            self._settled = wish.side

    def _give_up(self, problem: str) -> None:
        """The problem stands until the monitor has heard of it, and orders the primary."""
        log.warning("the engine keeps its draft: %s", problem)
        self._problem, self._failures = problem[:MAX_PROBLEM_CHARS], 0
        self._wish(RestartWish("primary"))

    def _wish(self, wish: RestartWish) -> None:
        write_note(self._folder, wish)
        self._settled = None

    def _report(self) -> None:
        side = read_note(self._folder, EngineStart).side
        self._state.fallback = FallbackReport(
            pod=self._state.replica_name(),
            restarts_with=self._method,
            side=side,
            ready=self._settled == side and self._state.engine_up is not False,
            problem=self._problem,
        )
