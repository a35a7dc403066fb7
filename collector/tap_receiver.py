"""Reads what taps report. Each connection is one engine, and so one replica."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from specwatch.catalogue import collector as catalogue
from specwatch.collector.observation import Sink
from specwatch.collector.pipeline import Pipeline
from specwatch.collector.state import Identity, ReplicaLoad
from specwatch.collector.tap_records import observation_of
from specwatch.collector.tap_socket import TapSocket
from specwatch.record import inconsistency
from specwatch.tap_messages import (
    BUSY_PULSE_INTERVAL_S,
    FRAME_HEADER,
    MAX_FRAME_BYTES,
    PROTOCOL_VERSION,
    PULSE_INTERVAL_S,
    Hello,
    Message,
    Pulse,
    decode_message,
)

log = logging.getLogger(__name__)
MAX_REMEMBERED_PROCESSES = 256
_MAX_HOOKS, _HOOK_CHARS = 16, 48
_HANDOVER_S = 1.0
"""The longest that a tap takes to find the next collector."""


class _ProtocolError(Exception):
    pass


@dataclass
class _Counted:
    """How much of an engine process's running totals has gone into our counters."""

    busy_s: float
    errors: int = 0


class TapReceiver:
    def __init__(self, path: Path, pipeline: Pipeline, sink: Sink) -> None:
        self._socket = TapSocket(
            path, pipeline.settings.tap_peer_uid, self._serve, self._note_socket_in_use
        )
        self._pipeline = pipeline
        self._state = pipeline.state
        self._sink = sink
        self._busy = catalogue.TAP_BUSY.create(pipeline.registry)
        self._errors = catalogue.TAP_ERRORS.create(pipeline.registry)
        self._connections: set[asyncio.StreamWriter] = set()
        self._speakers: dict[str, asyncio.StreamWriter] = {}
        self._counted: dict[str, _Counted] = {}
        self._last_complaint: str | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._state.taps_connected = 0
        relays = bool(self._pipeline.settings.listen)
        try:
            async with self._socket.listening(required=not relays):
                yield
                if self._speakers:  # the last requests are still on their way
                    await asyncio.sleep(BUSY_PULSE_INTERVAL_S + PULSE_INTERVAL_S)
        finally:
            for connection in self._connections:
                connection.close()

    def _note_socket_in_use(self) -> None:
        if not self._speakers and self._pipeline.account.has_neighbour_with_tap():
            self._state.tap_elsewhere_until = time.time() + _HANDOVER_S

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        hello: Hello | None = None
        try:
            while True:
                message = await _read_message(reader)
                if isinstance(message, Hello):
                    hello = message
                    self._greet(hello, writer)
                elif hello:
                    self._take(hello, message)
                else:
                    raise _ProtocolError("it sent no Hello")
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except _ProtocolError as error:
            self._complain(f"cannot read the tap: {error}")
        finally:
            self._part(writer)

    def _greet(self, hello: Hello, writer: asyncio.StreamWriter) -> None:
        if hello.protocol != PROTOCOL_VERSION:
            raise _ProtocolError(
                f"it speaks protocol {hello.protocol}, not {PROTOCOL_VERSION}; "
                "install the same release of Specwatch beside the engine and here"
            )
        replica = self._state.replica_name(hello.rank)
        self._speakers[replica] = writer
        self._state.failed_hooks[replica] = tuple(
            re.sub(r"[^\w.]", "_", hook[:_HOOK_CHARS]) for hook in hello.failed_hooks[:_MAX_HOOKS]
        )
        self._state.tap_elsewhere_until = min(self._state.tap_elsewhere_until, time.time())
        self._state.taps_connected = len(self._speakers)
        self._pipeline.identify(
            replica,
            Identity(hello.model, hello.target, hello.draft, hello.method, hello.engine_version),
        )

    def _part(self, writer: asyncio.StreamWriter) -> None:
        """A queue that we can no longer see is unknown, not empty."""
        writer.close()
        self._connections.discard(writer)
        for replica in [r for r, speaker in self._speakers.items() if speaker is writer]:
            log.info("the tap of replica %r has gone", replica)
            del self._speakers[replica]
            self._state.loads.pop(replica, None)
            self._state.failed_hooks.pop(replica, None)
            self._pipeline.unfinished_verify_steps.pop(replica, None)
        self._state.taps_connected = len(self._speakers)

    def _take(self, hello: Hello, pulse: Pulse) -> None:
        pipeline, replica = self._pipeline, self._state.replica_name(hello.rank)
        missed = pipeline.account.enter_pulse(
            hello.process, pulse.sent_total, pulse.dropped_total, len(pulse.finished)
        )
        self._state.loads[replica] = ReplicaLoad(
            pulse.running,
            pulse.waiting,
            pulse.longest_wait_s,
            pulse.stalled_s,
            pulsing=True,
            deferred=pulse.deferred,
        )
        pipeline.unfinished_verify_steps[replica] = pulse.unfinished_verify_steps
        pipeline.metrics.observe_steps(
            self._state.deployment, replica, pulse.step_batches, pulse.step_durations_s
        )
        self._count_totals(hello, replica, pulse)
        for finished in pulse.finished:
            observation = observation_of(finished, replica, hello.k, self._state.hash_key)
            observation.record.model, observation.on_account = hello.model, 1
            if "steps" in hello.failed_hooks:  # unknown, which is not the same as none
                observation.record.accepted = observation.record.drafted = None
            pipeline.stamp_versions(observation.record)  # the sink may hold it past a reload
            if cause := inconsistency(observation.record):
                self._complain(f"the tap reported an impossible request: {cause}")
            elif pipeline.probe_tickets.redeem(observation.probe_token, observation.record):
                pipeline.account.owe(-1)
            else:
                self._sink(observation)
        pipeline.account.miss("tap", missed)  # only now, since the pulse may show the role

    def _count_totals(self, hello: Hello, replica: str, pulse: Pulse) -> None:
        counted = self._counted.pop(hello.process, None) or _Counted(pulse.busy_total_s)
        self._counted[hello.process] = counted
        if len(self._counted) > MAX_REMEMBERED_PROCESSES:
            del self._counted[next(iter(self._counted))]
        place = (self._state.deployment, replica)
        self._errors.labels(*place).inc(max(0, pulse.errors_total - counted.errors))
        self._busy.labels(*place).inc(max(0, pulse.busy_total_s - counted.busy_s))
        counted.errors, counted.busy_s = pulse.errors_total, pulse.busy_total_s

    def _complain(self, message: str) -> None:
        self._pipeline.account.lose("unreadable", 1)
        if message != self._last_complaint:
            log.warning("%s", message)
        self._last_complaint = message


async def _read_message(reader: asyncio.StreamReader) -> Message:
    (size,) = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
    if size > MAX_FRAME_BYTES:
        raise _ProtocolError(f"a frame is larger than {MAX_FRAME_BYTES // 2**20} MiB")
    try:
        return decode_message(await reader.readexactly(size))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _ProtocolError(f"a frame is malformed: {error}") from None
