"""Shift the relay's new requests to a standby, while that is ordered and the standby is fit."""

import asyncio
import contextlib
import logging
import random
from math import inf
from time import monotonic

import aiohttp

from specwatch.collector.fallback.notes import GreedyOutput
from specwatch.collector.fallback.verification import MAX_PROBLEM_CHARS, fault_in, outputs_of
from specwatch.collector.orders import Orders
from specwatch.collector.probes.prompts import ProbePrompt
from specwatch.collector.probes.runner import ProbeRunner
from specwatch.collector.probes.sender import ProbeSender
from specwatch.collector.relay.source import RelaySource
from specwatch.collector.state import PodState
from specwatch.collector.tasks import until_any
from specwatch.engines.client import EngineClient
from specwatch.engines.dialect import Description
from specwatch.errors import CannotTell
from specwatch.ingest import FallbackReport
from specwatch.network import parse_engine_url

log = logging.getLogger(__name__)
CHECK_BUSY_S, CHECK_IDLE_S = 2.0, 30.0
"""Between checks: while the standby is in use or in doubt, and otherwise."""
VERIFY_EVERY_S, VERIFY_AGAIN_S, FRESH_S = 3600.0, 300.0, 600.0
"""Between verifications: as a rule, after a failed one, and at most before a shift."""
PATIENCE_S = 10.0
_IN_A_ROW = 2
_ONE_TOKEN = ProbePrompt("", "/v1/completions", {"prompt": "Hello", "max_tokens": 1})


class Shifter:
    def __init__(
        self,
        url: str,
        engine: EngineClient,
        state: PodState,
        orders: Orders,
        probes: ProbeRunner,
        relay: RelaySource,
        session: aiohttp.ClientSession,
    ) -> None:
        self._url = parse_engine_url(url, "`fallback.standby`")
        self._engine, self._probes, self._relay = engine, probes, relay
        self._state, self._settings = state, state.settings.fallback
        self._sender = ProbeSender(session, self._url, state.settings.upstream_token)
        self._standby = EngineClient(session, self._url, state.settings.upstream_token)
        self._orders = orders
        self._described: Description | None = None
        self._own_outputs: tuple[GreedyOutput, ...] = ()
        self._verified_at = self._verify_at = -inf
        self._unfit: str | None = None
        self._silence: str | None = None
        self._failures = self._slow_answers = 0
        self._shifted = False
        self._identities = state.identities.copy()
        """What this pod served at the last check."""

    async def run(self) -> None:
        try:
            while True:
                if self._orders.side != "fallback":  # the way back waits for no check
                    self._act()
                await self._check()
                self._act()
                in_doubt = self._failures or self._described is None
                await until_any(
                    self._orders.side_changed,
                    at_most_s=CHECK_BUSY_S if self._shifted or in_doubt else CHECK_IDLE_S,
                )
                self._orders.side_changed.clear()
        except Exception:  # nobody would be watching the standby
            self._verified_at = self._verify_at = -inf
            self._act()
            raise

    async def _check(self) -> None:
        if self._identities != self._state.identities:
            self._identities, self._verify_at = self._state.identities.copy(), -inf
            self._engine.forget()
        with contextlib.suppress(CannotTell):
            self._described = await self._engine.describe()
        if self._described is None:
            return
        try:
            await self._time_one_token(self._described)
            if self._is_verification_due():
                await self._verify(self._described)
        except CannotTell as error:
            self._failures += 1
            if self._failures >= _IN_A_ROW:  # what comes back may be another server
                self._silence, self._slow_answers = f"the standby does not answer: {error}", 0
                self._verified_at = self._verify_at = -inf
        else:
            self._failures, self._silence = 0, None

    def _is_verification_due(self) -> bool:
        about_to_shift = self._orders.side == "fallback" and not (self._shifted or self._unfit)
        now, is_outdated = monotonic(), self._identities != self._state.identities
        return (
            is_outdated
            or now >= self._verify_at
            or (about_to_shift and now - self._verified_at > FRESH_S)
        )

    async def _time_one_token(self, engine: Description) -> None:
        """It waits in the standby's queue as a client's request does, whatever the engine."""
        started_at, limit_s = monotonic(), PATIENCE_S + self._settings.max_standby_wait_s
        try:
            await asyncio.wait_for(self._sender.send(_ONE_TOKEN, engine), limit_s)
        except TimeoutError:
            raise CannotTell(f"no token in {limit_s:g} s") from None
        is_slow = monotonic() - started_at > self._settings.max_standby_wait_s
        self._slow_answers = self._slow_answers + 1 if is_slow else 0

    async def _verify(self, engine: Description) -> None:
        prompts, own_models = self._probes.prompts, set[str]()
        # An engine in trouble may be too slow to answer. Then its earlier outputs stand.
        with contextlib.suppress(CannotTell, TimeoutError):
            async with asyncio.timeout(PATIENCE_S if self._own_outputs else None):
                own_models = await self._engine.model_names()
                self._own_outputs = await outputs_of(prompts, self._probes.answer)
        if not self._own_outputs:
            self._unfit = "this replica's engine gives no outputs to verify the standby by"
            self._verify_at = monotonic() + CHECK_IDLE_S
            return
        outputs = await outputs_of(prompts, lambda prompt: self._sender.send(prompt, engine))
        fault = fault_in(outputs, self._own_outputs)
        if missing := own_models - await self._standby.model_names():
            fault = f"does not serve {min(missing)!r}"
        self._unfit = fault and f"the standby {fault}"
        self._verified_at = -inf if fault else monotonic()
        wait_s = VERIFY_AGAIN_S if fault else VERIFY_EVERY_S
        self._verify_at = monotonic() + wait_s * random.uniform(0.9, 1.1)

    def _act(self) -> None:
        ready, problem = self._verified_at > -inf, self._silence or self._unfit
        may_use = self._shifted or not (self._failures or self._is_verification_due())
        shifted = self._orders.side == "fallback" and ready and may_use
        if shifted != self._shifted:
            log.info("new requests go to %s", self._sender.name if shifted else self._engine.name)
            self._relay.shift_to(self._url if shifted else None)
        if problem and not (self._state.fallback and self._state.fallback.problem):
            log.warning("%s", problem)
        self._shifted = shifted
        self._state.fallback = FallbackReport(
            pod=self._state.replica_name(),
            side="fallback" if shifted else "primary",
            ready=ready,
            overloaded=self._slow_answers >= _IN_A_ROW,
            problem=problem and problem[:MAX_PROBLEM_CHARS],
        )
