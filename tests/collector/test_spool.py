import resource
import signal

import pytest

from specwatch.collector import spool as spool_module
from specwatch.collector.spool import Spool
from specwatch.collector.state import PodState
from specwatch.jsonl import parse_lines
from specwatch.record import Record
from specwatch.settings.model import Settings


@pytest.fixture
def state():
    return PodState(Settings())


def fill(spool, numbers):
    for number in numbers:
        spool.append(Record(ts=number, model="chat", k=3, accepted=[1] * 20))


def drain(spool):
    numbers = []
    while batch := spool.oldest():
        numbers += [record.ts for record in parse_lines(batch[1].splitlines(), Record)]
        spool.remove(batch[0])
    return numbers


def test_records_leave_in_order_and_leave_no_file(tmp_path, state):
    spool = Spool(tmp_path, "monitor", 2**20, state)
    fill(spool, range(5000))
    assert spool.has_backlog
    assert drain(spool) == list(range(5000))
    assert (state.spool_bytes, list(tmp_path.rglob("*.jsonl"))) == (0, [])


def test_what_was_not_acknowledged_is_there_after_a_restart(tmp_path, state):
    first = Spool(tmp_path, "monitor", 2**20, state)
    fill(first, range(3))
    first.oldest()
    fill(first, range(3, 6))
    first.close()
    second = Spool(tmp_path, "monitor", 2**20, state)
    fill(second, [6])
    assert drain(second) == list(range(7))


def test_a_full_spool_drops_the_oldest_and_counts_them(tmp_path, state):
    spool = Spool(tmp_path, "monitor", 20_000, state)
    fill(spool, range(1000))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")) <= 20_000
    assert drain(spool) == list(range(state.records_dropped["spool_full"], 1000))


def test_the_batch_in_flight_is_not_dropped_under_its_sender(tmp_path, state):
    spool = Spool(tmp_path, "monitor", 20_000, state)
    fill(spool, [0])
    segment, _ = spool.oldest()
    fill(spool, range(1, 1000))
    spool.remove(segment)
    assert len(drain(spool)) + state.records_dropped["spool_full"] == 999


def test_collectors_on_one_machine_and_monitors_are_kept_apart(tmp_path, state):
    first = Spool(tmp_path, "monitor", 2**20, state)
    fill(first, [1])
    assert drain(Spool(tmp_path, "monitor", 2**20, state)) == []
    first.close()
    assert drain(Spool(tmp_path, "another monitor", 2**20, state)) == []


def test_on_a_full_disk_records_still_reach_the_monitor(tmp_path, state):
    spool = Spool(tmp_path, "monitor", 2**20, state)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        fill(spool, range(100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")) <= 1000
    assert drain(spool) == list(range(100))


def test_without_a_disk_memory_is_bounded_and_drops_are_counted(tmp_path, state, monkeypatch):
    monkeypatch.setattr(spool_module, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(spool_module, "SEGMENT_BYTES", 2_000)
    (tmp_path / "file").touch()
    spool = Spool(tmp_path / "file", "monitor", 2**20, state)
    fill(spool, range(1000))
    assert state.spool_bytes <= 20_000
    assert drain(spool) == list(range(state.records_dropped["disk_error"], 1000))
