"""Reads the engine's counters: as the only source, or to measure the coverage of the others."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import aiohttp
import msgspec

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.relay.source import RelaySource
from specwatch.collector.scrape.coverage import StepCoverage
from specwatch.collector.state import Identity, ReplicaLoad
from specwatch.engines.client import EngineClient, EngineDown, NoMetrics
from specwatch.engines.dialect import Description, Weights
from specwatch.engines.dialects import DIALECTS
from specwatch.engines.export import WindowMetrics
from specwatch.engines.replica import ScrapedReplica, why_unwatched
from specwatch.engines.sample import EngineSample
from specwatch.engines.windows import increase, record_of
from specwatch.errors import CannotTell
from specwatch.methods import NO_METHOD, with_settings, with_weights
from specwatch.record import Record
from specwatch.tap_messages import BUSY_PULSE_INTERVAL_S, PULSE_INTERVAL_S

log = logging.getLogger(__name__)
RETRY_S = 0.5
SETTLE_S = BUSY_PULSE_INTERVAL_S + PULSE_INTERVAL_S
"""Steps that the engine has counted take this long to reach us from the tap."""
CATCH_UP_TRIES, CATCH_UP_PAUSE_S = 10, 0.05
MAX_RANKS = 1024


class ScrapeSource:
    def __init__(
        self,
        upstream: str,
        pipeline: Pipeline,
        session: aiohttp.ClientSession,
        relay: RelaySource | None = None,
    ) -> None:
        self._pipeline, self._relay = pipeline, relay
        self._state = pipeline.state
        self._settings = pipeline.settings
        self._client = EngineClient(session, upstream, self._settings.upstream_token)
        self._only_source = self._state.source == "scrape"
        self._metrics = WindowMetrics()
        pipeline.registry.register(self._metrics)
        self._coverage = StepCoverage(sees_unfinished=bool(self._settings.tap))
        self._seen_at_last_scrape = 0
        self._replicas: dict[str, ScrapedReplica] = {}
        self._scraping = asyncio.Lock()
        self._fingerprint: str | None = None
        self._weights = Weights()
        self._last_warning: str | None = None
        self.description: Description | None = None
        """What the engine last said that it is; None until it has answered."""

    @property
    def asleep(self) -> bool:
        """Whether the engine had put its weights away at the last scrape."""
        return any(replica.sample.asleep for replica in self._replicas.values())

    async def run(self) -> None:
        interval_s = self._settings.scrape.interval_s
        while True:
            await self.scrape()
            # Requests wait for the model's name, and a server that answers need not be hurried.
            has_answered = self._state.engine_up or self.description
            await asyncio.sleep(interval_s if has_answered else min(RETRY_S, interval_s))

    async def scrape(self) -> None:
        """Read the counters once, and pass on what they show."""
        async with self._scraping:
            with contextlib.suppress(CannotTell):
                self._take(await self._read())
        if not self._only_source:
            await asyncio.sleep(SETTLE_S)
            self._state.coverage = self._coverage.ratio(self._steps_seen())

    async def measure(self, send: Callable[[], Awaitable[int]]) -> Totals:
        """The counts of the one request that `send` makes. It returns that request's tokens.

        Raises CannotTell if the counters do not show this request alone.
        """
        async with self._scraping:
            before = await self._read()
            self._take(before)
            if all(sample.running or sample.waiting for sample in before):
                raise CannotTell("the engine is serving other requests, which counters mix in")
            output_tokens = await send()
            for _ in range(CATCH_UP_TRIES):
                after = await self._read()
                windows = [increase(*pair) for pair in zip(before, after, strict=False)]
                if sum(window.output_tokens or 0 for window in windows) >= output_tokens:
                    break
                await asyncio.sleep(CATCH_UP_PAUSE_S)
            totals = _totals_of_lone_request(windows, output_tokens)
            self._take(after, is_traffic=False)
            return totals

    async def exclude(self, send: Callable[[], Awaitable[Record]]) -> Record:
        """Keep the one request that `send` makes, and returns the record of, out of the windows."""
        if not self._only_source:
            return await send()
        async with self._scraping:
            record = await send()
            if len(self._replicas) == 1:  # among several ranks, we cannot tell which served it
                next(iter(self._replicas.values())).discount(record)
            return record

    async def _read(self) -> list[EngineSample]:
        if self._state.fingerprint != self._fingerprint:  # responses show another configuration
            self._fingerprint = self._state.fingerprint
            self._client.forget()
        try:
            await self._describe()
            await self._ask_for_weights()
            samples = await self._client.samples()
            await self._describe()  # an engine that hides its name is known by its counters
        except EngineDown as error:
            self._lose_sight(str(error), engine_up=False)
            raise
        except NoMetrics as error:
            # Where counters are the only source, an engine without them must not look healthy.
            self._lose_sight(str(error), engine_up=not self._only_source)
            if self.description and self.description.model:
                self._identify(self._state.replica_name(), None)
            raise
        if self._state.engine_up is False:
            log.info("reading the counters of %s", self._client.name)
            self._last_warning = None
        self._state.engine_up = True
        if role := self._settings.role:
            samples = [msgspec.structs.replace(sample, role=role) for sample in samples]
        return samples[:MAX_RANKS]

    async def _describe(self) -> None:
        self.description = await self._client.describe()
        self._state.engine = self.description.engine or self._state.engine
        self._state.role_told = self.description.role
        self._state.depth_unknown = self.description.depth_unknown
        if self._relay:  # what it asks of the engine depends on which engine that is
            self._relay.reconfigure()

    async def _ask_for_weights(self) -> None:
        """Nothing else shows a reload. Where this one page fails, the last answer stands."""
        if not self._settings.tap:
            with contextlib.suppress(EngineDown):
                self._weights = await self._client.weights()

    def _lose_sight(self, cause: str, engine_up: bool) -> None:
        self._warn(cause)
        self._state.engine_up = engine_up
        self._state.kv_cache_used.clear()
        self._coverage.clear()
        for replica, identity in list(self._state.identities.items()):
            if identity.method == NO_METHOD:  # the engine that comes up next may speculate
                self._pipeline.identify(replica, replace(identity, method=None))
        if not self._settings.tap:
            self._state.loads.clear()
        if not self._only_source:
            self._replicas.clear()  # what happens meanwhile is no part of the coverage

    def _take(self, samples: list[EngineSample], is_traffic: bool = True) -> None:
        windows: dict[str, EngineSample] = {}
        by_replica = {self._state.replica_name(sample.rank): sample for sample in samples}
        if self._settings.tap and self._settings.scrape.own_ranks:
            by_replica = {n: s for n, s in by_replica.items() if n in self._state.identities}
        is_plain = any(s.is_plain for s in samples) and not any(s.speculation for s in samples)
        for name, sample in by_replica.items():
            self._identify(name, sample, is_plain=is_plain)
            if window := self._advance(name, sample, is_traffic):
                windows[name] = window
        self._forget_all_but(by_replica)
        self._state.kv_cache_used = {name: s.kv_cache_used for name, s in by_replica.items()}
        roles = {replica.role for replica in self._replicas.values()}
        self._state.role_counted = roles.pop() if len(roles) == 1 else None

        if any(replica.switched for replica in self._replicas.values()):
            self._warn(f"several servers answer at {self._client.name}; name one, not a balancer")
        restarted = any(replica.restarted for replica in self._replicas.values())
        if restarted:
            log.info("the engine has restarted")
            self._client.forget()
        if not self._only_source:
            self._measure_coverage(list(windows.values()), restarted)
        elif is_traffic:
            for name, window in windows.items():
                self._ship(name, window)

    def _advance(self, name: str, sample: EngineSample, is_traffic: bool) -> EngineSample | None:
        now, window = time.time(), None
        if replica := self._replicas.get(name):
            window = replica.advance(sample, now, is_traffic)
        else:
            replica = self._replicas[name] = ScrapedReplica(sample, now, self._settings.scrape.k)
        if not self._settings.tap:
            self._state.loads[name] = ReplicaLoad(
                sample.running, sample.waiting, None, replica.stalled_s, deferred=sample.deferred
            )
        counts = window or increase(sample, sample)  # from 0, so that `rate()` sees the first
        if not (self._only_source and is_traffic) or replica.role == "prefill":
            counts = counts.without_traffic()
        self._metrics.add((self._state.deployment, name), counts)
        return window

    def _forget_all_but(self, present: dict[str, EngineSample]) -> None:
        for name in self._replicas.keys() - present.keys():
            del self._replicas[name]
            if not self._settings.tap:
                self._state.loads.pop(name, None)
            if self._only_source:
                self._state.identities.pop(name, None)
            self._metrics.remove((self._state.deployment, name))

    def _identify(
        self, replica: str, sample: EngineSample | None, *, is_plain: bool = False
    ) -> None:
        told = self.description or Description()
        model = (sample and sample.model) or told.model or UNKNOWN_MODEL
        if self._settings.tap:  # it knows more
            self._state.model = self._state.model or model
            return
        if not self._only_source:  # the relay cannot tell which rank served a request
            replica = self._state.replica_name()
        draft = told.draft or (sample.draft if sample else None)
        method = told.method or (sample.method if sample else None)
        if method and told.settings is not None:
            method = with_settings(method, told.settings)
        if is_plain and not method:  # responses without stats could not say so
            method = NO_METHOD
        loaded = self._weights.model_path or told.target
        target = loaded and with_weights(loaded, self._weights.weight_version)
        self._pipeline.identify(replica, Identity(model, target, draft, method, told.version))

    def _ship(self, replica: str, window: EngineSample) -> None:
        if cause := why_unwatched(window):
            self._warn(f"cannot see acceptance on {self._client.name}: {cause}")
        if record := record_of(window, time.time(), self._state.model or UNKNOWN_MODEL):
            record.replica = replica
            self._pipeline.stamp(record)
            if window.method == NO_METHOD and not (self.description and self.description.method):
                record.method = NO_METHOD  # the settings only say what it is meant to run
            self._pipeline.ship(record)

    def _measure_coverage(self, windows: list[EngineSample], restarted: bool) -> None:
        """Steps of requests that died with the engine are on neither side, so start afresh."""
        if restarted:
            self._coverage.clear()
        elif windows and (self._settings.tap or DIALECTS[windows[0].engine].stats_have_steps):
            self._coverage.add(time.monotonic(), self._seen_at_last_scrape, windows)
        self._seen_at_last_scrape = self._steps_seen()

    def _steps_seen(self) -> int:
        unfinished = self._pipeline.unfinished_verify_steps.values()
        return self._pipeline.verify_steps_seen + sum(unfinished)

    def _warn(self, message: str) -> None:
        if message != self._last_warning:
            log.warning("%s", message)
        self._last_warning = message


def _totals_of_lone_request(windows: list[EngineSample], output_tokens: int) -> Totals:
    active = [window for window in windows if window.steps or window.drafted]
    if any(window.estimated for window in windows) or not any(w.totals for w in windows):
        raise CannotTell("the engine has no speculation counters, or only gauges")
    overshoot = 2 * (max(window.k or 0 for window in windows) + 1)  # steps past the last token
    alone = (
        len(active) <= 1
        and sum(window.output_tokens or 0 for window in windows) == output_tokens
        and sum(window.finished or 0 for window in windows) <= 1
        # Engines that count output tokens at a request's end would not show a running one.
        and all((window.decode_tokens or 0) <= output_tokens + overshoot for window in active)
    )
    if not alone:
        raise CannotTell("other requests ran at the same time, which counters mix in")
    return (active[0].totals if active else None) or Totals(steps=0, drafted=0, accepted=0)
