"""The relay as one of the collector's sources: what its process reports becomes records."""

import asyncio
import contextlib
import logging
import ssl
import time
from collections.abc import AsyncIterator
from math import inf

from specwatch.catalogue.labels import UNKNOWN_MODEL
from specwatch.catalogue.relay import CHUNK_GAP
from specwatch.collector.delivery.counter import FileCounter
from specwatch.collector.observation import Observation
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.relay.join import Join
from specwatch.collector.relay.messages import (
    ProxyConfig,
    ProxyCounts,
    ProxyReport,
    RequestBegan,
    RequestEnded,
    StatsRequest,
)
from specwatch.collector.relay.metrics import RelayMetrics
from specwatch.collector.relay.proxy.collector_link import describe_fault
from specwatch.collector.relay.records import (
    Relayed,
    bare_request,
    close_request,
    open_request,
    role_in,
)
from specwatch.collector.relay.supervisor import Supervisor
from specwatch.collector.tasks import in_background
from specwatch.collector.telemetry.environment import exports
from specwatch.engines import llama_cpp, sglang, vllm
from specwatch.engines.responses import ResponseStats, added_to_response, request_fields, stats_hint
from specwatch.engines.sample import DEPTH_UNKNOWN
from specwatch.errors import BadInput
from specwatch.network import bound_address, listen_on, parse_address, without_credentials
from specwatch.record import inconsistency

log = logging.getLogger(__name__)
REMIND_AFTER_S = 600.0
JOIN_TICK_S = 0.25
_NEVER_HAVE_STATS = (
    "the engine gives no speculation stats for several choices, /v1/responses or /v1/messages, "
    "so their acceptance is unknown: use the tap (--tap) to see them"
)


class RelaySource:
    """With the tap on too, give `add_tap` to its receiver, and stop that before `flush`."""

    def __init__(self, upstream: str, pipeline: Pipeline) -> None:
        settings = pipeline.settings
        self._address = parse_address(settings.listen or "", "--listen")
        _check_certificates(settings.relay.ca_file)
        self._upstream, self._pipeline, self._state = upstream, pipeline, pipeline.state
        self._state.relay_up = False
        self._standby: str | None = None
        self._metrics = RelayMetrics(pipeline.state)
        pipeline.registry.register(self._metrics)
        self._awake_s = 0.0
        """The join's clock. It stands while this process does, as the other halves wait unread."""
        self._join = Join(self._emit, lambda: self._awake_s)
        self._open: dict[int, Relayed] = {}
        self._heard_of = 0
        """Requests that the relay's processes have reported, if only by their number."""
        self._tracing = exports("traces")
        self._quiet_until: dict[str, float] = {}
        self._supervisor = Supervisor(self._config(), self._take, self._lose_open_requests)

    @property
    def up(self) -> bool:
        return self._metrics.up

    @property
    def _counter(self) -> FileCounter | None:
        """With the tap on, the tap's totals put the same requests on the account."""
        return None if self._pipeline.settings.tap else self._pipeline.account.relayed

    def shift_to(self, standby: str | None) -> None:
        """Send new requests there, or with None to our engine again. Open ones stay."""
        self._standby = standby and without_credentials(standby)
        self.reconfigure()

    def add_tap(self, observation: Observation) -> None:
        self._join.add_tap(observation)

    def flush(self) -> None:
        """Pass on what still waits for its other half."""
        self._join.flush()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        listener = listen_on(self._address, "--listen")
        url = bound_address(listener).url
        if counter := self._counter:
            counter.lock()
        try:
            async with (
                in_background("the join of tap and relay", self._expire_joins),
                self._supervisor.running(listener, counter.descriptor if counter else None),
            ):
                log.info("relaying %s to %s", url, without_credentials(self._upstream))
                yield
                if self._open:
                    log.info("draining %d open requests", len(self._open))
        finally:
            self._fail_open_requests()  # the relay's process may die while it drains

    def _config(self) -> ProxyConfig:
        engine = self._state.engine
        stats_request = StatsRequest(
            usage=engine != llama_cpp.NAME,  # it needs none, and would move `timings` into it
            fields=dict(request_fields(engine)),
            added=added_to_response(engine),
        )
        return ProxyConfig(
            upstream=without_credentials(self._upstream),
            standby=self._standby,
            stats_request=stats_request,
            limits=self._pipeline.settings.relay,
            gap_buckets_s=CHUNK_GAP.buckets,
            tracing=self._tracing,
            promises_done=engine in (vllm.NAME, sglang.NAME),
        )

    def reconfigure(self) -> None:
        self._supervisor.configure(self._config())

    def _take(self, report: ProxyReport) -> None:
        try:
            if isinstance(report, RequestBegan):
                self._heard_of += 1
                opened = self._open[report.number] = self._opened(report)
                opened.on_account = int(self._counter is not None)
            elif isinstance(report, ProxyCounts):
                self._count(report)
            elif relayed := self._open.pop(report.number, None):
                self._finish(relayed, report)
        except Exception as error:  # it must not end the process that carries the traffic
            self._metrics.unobserved["fault"] += 1
            self._warn_of(error)
        self._metrics.open_requests = len(self._open)

    def _opened(self, begun: RequestBegan) -> Relayed:
        try:
            return open_request(begun, self._state.hash_key)
        except Exception as error:
            self._warn_of(error)
            relayed = bare_request(begun)
            relayed.unobserved = "fault"
            return relayed

    def _closed(self, relayed: Relayed, ended: RequestEnded) -> ResponseStats:
        try:
            return close_request(relayed, ended)
        except Exception as error:  # the outcome and the times are set first
            self._warn_of(error)
            relayed.unobserved = "fault"
            return ResponseStats()

    def _count(self, counts: ProxyCounts) -> None:
        self._metrics.up = self._state.relay_up = True
        self._metrics.own_responses.update(counts.own_responses)
        self._metrics.shifted.update(counts.shifted)
        self._heard_of += counts.dropped
        self._metrics.unobserved.update(backlog=counts.dropped, fault=counts.faults)
        if self._counter:
            self._pipeline.account.miss("relay", counts.dropped)

    def _finish(self, relayed: Relayed, ended: RequestEnded) -> None:
        stats = self._closed(relayed, ended)
        self._learn(stats)
        record, state = relayed.record, self._state
        record.model = state.model or UNKNOWN_MODEL
        # vLLM answers with the served model's first name, or else with a LoRA adapter's.
        if state.engine == vllm.NAME and record.model not in (stats.model, UNKNOWN_MODEL):
            record.adapter = stats.model
        if inconsistency(record):
            record.accepted = record.drafted = record.verified = record.totals = None
            relayed.unobserved = "unreadable"
        if state.depth_unknown and record.totals:
            record.totals = record.k = None
            relayed.unobserved = "no_stats"
        relayed.role = role_in(relayed, self._pipeline.settings.role or state.role_told)
        relayed.ids_may_differ = state.engine == sglang.NAME
        if ended.gaps and not self._pipeline.is_prefill_only(relayed):
            self._metrics.add_gaps(ended.gaps)
        if self._pipeline.settings.tap:
            self._join.add_relay(relayed, wait=bool(state.taps_connected))
        else:
            self._emit(relayed)

    def _learn(self, stats: ResponseStats) -> None:
        self._state.fingerprint = stats.fingerprint or self._state.fingerprint
        if stats.engine and not self._state.engine:
            self._state.engine = stats.engine
            self.reconfigure()

    def _emit(self, observation: Observation) -> None:
        if isinstance(observation, Relayed) and self._is_another_collectors(observation):
            return
        is_traffic = not self._pipeline.is_prefill_only(observation)
        if is_traffic and self._pipeline.settings.tap:
            self._metrics.joins[observation.record.source or ""] += 1
        if is_traffic and isinstance(observation, Relayed) and observation.record.source == "relay":
            self._tell_what_is_missing(observation)
        self._pipeline.emit(observation)

    def _is_another_collectors(self, relayed: Relayed) -> bool:
        """While collectors overlap, the one with the tap records what reached the scheduler."""
        reached_it = relayed.request_id is not None or relayed.record.outcome == "ok"
        is_alone = relayed.record.source == "relay"
        return reached_it and is_alone and relayed.started_ts <= self._state.tap_elsewhere_until

    def _tell_what_is_missing(self, relayed: Relayed) -> None:
        if relayed.unobserved:
            self._metrics.unobserved[relayed.unobserved] += 1
        hint = stats_hint(self._state.engine)
        no_stats = f"responses have no speculation stats, so acceptance is unknown: {hint}"
        if self._state.depth_unknown:
            self._warn(f"cannot see acceptance: {DEPTH_UNKNOWN}")
        elif relayed.record.accepted or relayed.record.totals:  # so the flag is set
            self._quiet_until[no_stats] = time.monotonic() + REMIND_AFTER_S
        elif relayed.unobserved == "no_stats":
            self._warn(no_stats if relayed.gives_stats else _NEVER_HAVE_STATS)

    def _warn_of(self, fault: Exception) -> None:
        self._warn(f"relay: {describe_fault(fault)}; please report this as a bug")

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._quiet_until.get(message, -inf):
            self._quiet_until[message] = time.monotonic() + REMIND_AFTER_S
            log.warning("%s", message)

    def _lose_open_requests(self) -> None:
        self._metrics.up = self._state.relay_up = False
        self._metrics.restarts += 1
        self._fail_open_requests()

    def _fail_open_requests(self) -> None:
        """Their clients saw them fail, and so must the availability objective."""
        if counter := self._counter:
            self._pipeline.account.miss("relay", max(0, counter.reread() - self._heard_of))
            counter.raise_to(self._heard_of)
            self._heard_of = counter.value
        for number, relayed in list(self._open.items()):
            relayed.end_unheard = True
            duration_s = max(0.0, time.time() - relayed.started_ts)
            self._take(RequestEnded(number=number, outcome="server_error", duration_s=duration_s))

    async def _expire_joins(self) -> None:
        while self._pipeline.settings.tap:
            await asyncio.sleep(JOIN_TICK_S)
            self._awake_s += JOIN_TICK_S
            self._join.expire(next((r.started_ts for r in self._open.values()), None))


def _check_certificates(ca_file: str | None) -> None:
    if ca_file:
        try:
            ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise BadInput(f"`relay.ca_file`: cannot read {ca_file}: {error.strerror}") from None
