"""Join the tap's view of a request with the relay's, so that it counts once.

The tap gives acceptance, batch, queue wait and features; the relay gives latency, outcome and
client. A view whose other half never comes is passed on alone.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from specwatch.collector.observation import VERSION_FIELDS, Observation, Sink
from specwatch.collector.relay.records import Relayed
from specwatch.collector.request_ids import response_ids
from specwatch.record import Record

WAIT_S = 2.0
MAX_WAIT_S = 900.0
MAX_WAITING = 10_000
_MAX_CANDIDATES = 256
_EARLY_S, _LATE_S = 0.25, 0.75
"""How far off a tap's view may be dated, since the time that its pulse took is unknown."""
_USUALLY_LATE_S = 0.05
"""A view that outlasts a request by more than this is likelier another's."""
_BROKEN = ""
"""The key of a request that broke before a response named it, and of all that the tap saw break."""


@dataclass(eq=False)
class _Waiting:
    observation: Observation
    keys: set[str]
    since: float

    @property
    def started_ts(self) -> float:
        record = self.observation.record
        return record.ts - (record.duration_s or 0)

    @property
    def end_unheard(self) -> bool:
        return isinstance(self.observation, Relayed) and self.observation.end_unheard

    @property
    def ids_may_differ(self) -> bool:
        return isinstance(self.observation, Relayed) and self.observation.ids_may_differ


@dataclass
class _Room:
    """Views in their order of arrival, and by key. Dicts serve as ordered sets."""

    everyone: dict[_Waiting, None] = field(default_factory=dict)
    by_key: dict[str, dict[_Waiting, None]] = field(default_factory=dict)

    def add(self, waiting: _Waiting) -> None:
        self.everyone[waiting] = None
        for key in waiting.keys:
            self.by_key.setdefault(key, {})[waiting] = None

    def remove(self, waiting: _Waiting) -> None:
        del self.everyone[waiting]
        for key in waiting.keys:
            del self.by_key[key][waiting]
            if not self.by_key[key]:
                del self.by_key[key]

    def nearest(self, to: _Waiting) -> list[_Waiting]:
        """Clients choose ids, and may use one again. The likeliest began at the same time."""
        found = {w for key in to.keys for w in islice(self.by_key.get(key, ()), _MAX_CANDIDATES)}
        return sorted(found, key=lambda waiting: abs(waiting.started_ts - to.started_ts))


class Join:
    def __init__(self, emit: Sink, clock: Callable[[], float] = time.monotonic) -> None:
        self._emit, self._clock = emit, clock
        self._taps, self._relays = _Room(), _Room()

    def add_tap(self, observation: Observation) -> None:
        keys = response_ids(observation.request_id or "")
        if observation.record.outcome != "ok":
            keys.add(_BROKEN)
        tap = _Waiting(observation, keys, self._clock())
        self._taps.add(tap)
        for relay in self._relays.nearest(tap):
            if self._join_if_sure(relay):
                return
        if len(self._taps.everyone) > MAX_WAITING:
            self._give_up_on_tap(next(iter(self._taps.everyone)))

    def add_relay(self, relayed: Relayed, *, wait: bool = True) -> None:
        """`wait` is False while no tap is connected, as then no more of its views will come."""
        if relayed.request_id is None and relayed.record.outcome == "client_error":
            self._emit(relayed)  # the scheduler never saw it
            return
        relay = _Waiting(relayed, {relayed.request_id or _BROKEN}, self._clock())
        self._relays.add(relay)
        if not wait:
            self._join_what_there_is(relay)
        elif not self._join_if_sure(relay) and len(self._relays.everyone) > MAX_WAITING:
            self._join_what_there_is(next(iter(self._relays.everyone)))

    def expire(self, oldest_open_ts: float | None) -> None:
        """`oldest_open_ts` is when the relay's oldest unfinished request began.

        A tap's view waits for as long as it could belong to that: one choice of several may
        finish minutes before the last, and a slow client long after the engine.
        """
        now = self._clock()
        while (relay := next(iter(self._relays.everyone), None)) and now - relay.since >= WAIT_S:
            self._join_what_there_is(relay)
        if any(relay.end_unheard for relay in self._relays.everyone):
            return  # any of the tap's views may be its other half
        starts = [relay.started_ts for relay in self._relays.everyone if relay.ids_may_differ]
        first_ts = min(starts if oldest_open_ts is None else [*starts, oldest_open_ts], default=inf)
        for tap in list(self._taps.everyone):
            awaited = first_ts <= tap.observation.record.ts
            if now - tap.since < (MAX_WAIT_S if awaited else WAIT_S):
                break
            if not self._relays.nearest(tap):
                self._give_up_on_tap(tap)

    def flush(self) -> None:
        for relay in list(self._relays.everyone):
            self._join_what_there_is(relay)
        for tap in list(self._taps.everyone):
            self._give_up_on_tap(tap)

    def _join_if_sure(self, relay: _Waiting) -> bool:
        if _BROKEN in relay.keys:  # it gets what is left once the others have chosen
            return False
        record = relay.observation.record
        taps = self._taps.nearest(relay)
        if record.prompt_tokens and not record.choices:
            taps = [t for t in taps if t.observation.record.prompt_tokens == record.prompt_tokens]
        if len(taps) < (record.choices or 1):
            return False
        self._join(relay, taps)
        return True

    def _join_what_there_is(self, relay: _Waiting) -> None:
        taps = self._taps.nearest(relay)
        if relay.end_unheard:
            # It may have been served whole just before the relay's process died.
            died_ts = relay.observation.record.ts
            likely = {*taps, *(tap for tap in self._taps.everyone if tap.started_ts <= died_ts)}
            taps = sorted(likely, key=lambda tap: abs(tap.started_ts - relay.started_ts))
            taps = [tap for tap in taps if abs(tap.started_ts - relay.started_ts) < WAIT_S]
        elif _BROKEN in relay.keys:
            taps = [tap for tap in taps if abs(tap.since - relay.since) < WAIT_S]
        elif relay.ids_may_differ:
            taps += self._strays_during(relay, (taps[0] if taps else relay).started_ts)
        self._join(relay, taps)

    def _strays_during(self, relay: _Waiting, started_ts: float) -> list[_Waiting]:
        """SGLang gives each choice a random id. By now the views that have a match are joined.

        `started_ts` is the best guess of when the engine got the request. If a neighbour has taken
        its view, it gets the neighbour's, so that both still count once.
        """
        first_ts, last_ts = relay.started_ts - _EARLY_S, relay.observation.record.ts + _LATE_S
        strays = [
            tap
            for tap in self._taps.everyone
            if first_ts <= tap.observation.record.ts
            and tap.started_ts <= last_ts
            and not self._relays.nearest(tap)
        ]
        return sorted(strays, key=lambda tap: _unlikeness(tap, relay, started_ts))

    def _join(self, relay: _Waiting, candidates: list[_Waiting]) -> None:
        taps = candidates[: relay.observation.record.choices or 1]
        self._relays.remove(relay)
        for tap in taps:
            self._taps.remove(tap)
            relay.observation.on_account += tap.observation.on_account
            relay.observation.response_id = (
                relay.observation.response_id or tap.observation.response_id
            )
            if tap.observation.role == "prefill":
                relay.observation.role = "prefill"
        if taps:
            _merge(relay.observation.record, [tap.observation.record for tap in taps])
        self._emit(relay.observation)

    def _give_up_on_tap(self, tap: _Waiting) -> None:
        self._taps.remove(tap)
        self._emit(tap.observation)


def _unlikeness(tap: _Waiting, relay: _Waiting, started_ts: float) -> tuple[bool, bool, float]:
    """A request's choices all begin with it, and none outlasts it, but some may end early.

    A prompt's length says more than near times do, although one request may have several prompts.
    """
    part, whole = tap.observation.record, relay.observation.record
    began_within = relay.started_ts - _EARLY_S <= tap.started_ts < whole.ts
    late_s = part.ts - whole.ts
    ends_apart_s = max(0.0, late_s) if whole.choices else abs(late_s)
    return (
        not began_within or late_s > _USUALLY_LATE_S,
        part.prompt_tokens != whole.prompt_tokens,
        abs(tap.started_ts - started_ts) + ends_apart_s,
    )


def _merge(record: Record, taps: list[Record]) -> None:
    """Put the tap's knowledge into the relay's record. `taps` has one record for each choice."""
    first = taps[0]
    record.source = "tap+relay"
    record.batch, record.batch_estimated = first.batch, False
    record.structured, record.features = first.structured, first.features
    record.ignore_eos |= first.ignore_eos
    for name in ("replica", "adapter", "temperature", "repetition", "queue_wait_s", "k"):
        if getattr(first, name) is not None:
            setattr(record, name, getattr(first, name))
    for name in ("workload", "finish_reason", "prompt_tokens", *VERSION_FIELDS):
        setattr(record, name, getattr(record, name) or getattr(first, name))
    if record.first_token_s is None:  # a response that is not streamed shows no first token
        record.first_token_s = first.first_token_s
    record.output_tokens = sum(tap.output_tokens or 0 for tap in taps)
    if first.accepted is not None:
        record.totals = record.drafted = record.verified = None
        record.accepted = [tokens for tap in taps for tokens in tap.accepted or ()]
        if any(tap.drafted for tap in taps):
            record.drafted = [tokens for tap in taps for tokens in _drafted(tap)]
        if any(tap.verified for tap in taps):
            record.verified = [tokens for tap in taps for tokens in tap.verified or _drafted(tap)]


def _drafted(record: Record) -> list[int]:
    return record.drafted or [record.k or 0] * len(record.accepted or ())
