"""What a collector tells the monitor of its pod, and the gauges that end without a scrape."""

import time
from types import SimpleNamespace

import msgspec
import pytest

from specwatch.collector import state as module
from specwatch.collector.state import Identity, PodState, ReplicaLoad
from specwatch.ingest import Condition
from specwatch.settings.model import Settings


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead_s=0, monotonic=lambda: time.monotonic() + clock.ahead_s)
    monkeypatch.setattr(module, "time", clock)
    return clock


def test_it_speaks_for_the_worst_rank_and_misses_each_rank_that_had_a_tap():
    state = PodState(Settings(tap="tap.sock"))
    state.taps_connected = 0
    assert state.condition().tap_connected is False
    for rank in range(1024):
        state.identities[f"pod/dp{rank}"] = Identity("chat")
        state.loads[f"pod/dp{rank}"] = ReplicaLoad(1, 2, None, stalled_s=70 if rank == 5 else -0.1)
    state.taps_connected, state.spool_wait_s, state.spool_failing = 1024, 7.0, True
    sent = msgspec.json.encode(state.condition())
    told = msgspec.json.decode(sent, type=Condition)
    assert (told.stalled_s, told.waiting, told.tap_connected) == (70, 2048, True)
    assert (told.spool_wait_s, told.spool_failing) == (7, True)
    assert len(sent) < 250
    state.taps_connected = 1023
    assert state.condition().tap_connected is False


def test_a_queue_is_timed_from_when_it_was_last_empty(clock):
    state = PodState(Settings())
    for clock.ahead_s, waiting, queued_s in [(5, 0, None), (8, 1, 3), (9, 0, None), (10, 4, 1)]:
        state.loads["pod"] = ReplicaLoad(1, waiting)
        assert state.condition().queued_s == pytest.approx(queued_s, abs=0.5)


def test_what_a_scrape_showed_ends_when_the_next_one_does_not_come(clock):
    def gauges():
        return {sample.name for family in state.collect() for sample in family.samples}

    state = PodState(Settings(listen="127.0.0.1:8100"))
    state.engine_up, state.coverage, state.loads["pod"] = True, 1.0, ReplicaLoad(3, 0, None, 0)
    before = gauges()
    clock.ahead_s = 21
    ended = {"engine_up", "coverage_ratio", "requests_running", "requests_waiting"}
    assert before - gauges() == {f"specwatch_{n}" for n in (*ended, "engine_stalled_seconds")}
    assert (state.condition().engine_up, state.condition().stalled_s) == (None, None)


def test_deferred_requests_are_timed_only_while_nothing_runs(clock):
    state, held_s = PodState(Settings(tap="tap.sock")), []
    for ahead_s, running in ((100, 1), (200, 0), (300, 0), (400, None)):
        clock.ahead_s = ahead_s
        state.loads["pod"] = ReplicaLoad(running, 0, deferred=2, pulsing=True)
        held_s.append(state.condition().held_s)
    assert held_s == [None, pytest.approx(100, abs=1), pytest.approx(200, abs=1), None]
