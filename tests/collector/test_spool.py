import resource
import signal
import tarfile
from pathlib import Path

import pytest

from specwatch.collector.delivery import spool as spool_module
from specwatch.collector.delivery.spool import Spool
from specwatch.collector.state import PodState
from specwatch.jsonl import parse_lines
from specwatch.record import Record
from specwatch.settings.model import Settings
from tests.support.disk import SmallDisk


@pytest.fixture
def state():
    return PodState(Settings())


def fill(spool, numbers):
    for number in numbers:
        spool.append(Record(ts=number, model="chat", k=3, accepted=[1] * 20))


def drain(spool):
    numbers = []
    while batch := spool.oldest():
        numbers += [record.ts for record in parse_lines(batch.body.splitlines(), Record)]
        spool.answered(batch)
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
    batch = spool.oldest()
    fill(spool, range(1, 1000))
    spool.answered(batch)
    assert len(drain(spool)) + state.records_dropped["spool_full"] == 999


def test_what_an_overlapping_collector_leaves_is_taken_over_when_it_has_ended(tmp_path, state):
    first, second = (Spool(tmp_path, "monitor", 2**20, state) for _ in range(2))
    fill(second, [1, 2])
    first.sweep()
    assert drain(first) == []
    second.close()
    first.sweep()
    assert drain(first) == [1, 2]


@pytest.mark.parametrize(
    ("monitor", "engine", "sent"),
    [("corrected", "engine", [1]), ("monitor", "moved", [1]), ("staging's", "staging's", [])],
)
def test_records_follow_their_engine_or_their_monitor(tmp_path, state, monitor, engine, sent):
    first = Spool(tmp_path, "monitor", 2**20, state, "engine")
    fill(first, [1])
    first.close()
    assert drain(Spool(tmp_path, monitor, 2**20, state, engine)) == sent


def test_a_spool_of_format_1_is_delivered_whole(tmp_path, state):
    """Two overlapping collectors of commit deb0b85 left it, with records 0 to 299."""
    with tarfile.open(Path(__file__).with_name("spool-deb0b85.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    assert sorted(drain(Spool(tmp_path, "http://monitor:8102", 2**20, state))) == list(range(300))
    assert not any(path.is_dir() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda data: data[:-20], [0, 1]),
        (lambda data: bytes(4096) + data + bytes(100), [0, 1, 2]),
        (lambda data: bytes(range(256)) * 9, []),
        (lambda data: b"", []),
    ],
)
def test_only_the_whole_records_of_a_damaged_file_are_sent(tmp_path, state, damage, left):
    first = Spool(tmp_path, "monitor", 2**20, state)
    fill(first, range(3))
    first.close()
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(damage(path.read_bytes()))
    assert drain(Spool(tmp_path, "monitor", 2**20, state)) == left


def test_records_survive_a_stop_on_a_full_disk(processes, state):
    disk = SmallDisk(processes, size_mb=3)
    spool = Spool(disk.path, "monitor", 2**24, state)
    with disk.kept_full():
        fill(spool, range(5000))
        assert state.spool_failing
        spool.close()
        assert drain(Spool(disk.path, "monitor", 2**24, state)) == list(range(5000))


def test_an_idle_spool_knows_that_its_disk_is_full(processes, state):
    disk = SmallDisk(processes)
    with disk.kept_full():
        Spool(disk.path, "monitor", 2**24, state)
        assert state.spool_failing


def test_memory_goes_to_the_disk_as_soon_as_that_has_room(processes, state):
    disk = SmallDisk(processes)
    spool = Spool(disk.path, "monitor", 2**24, state)
    with disk.kept_full():
        fill(spool, range(100))
        spool.sweep()
        assert state.spool_failing
    spool.sweep()
    assert not state.spool_failing
    assert sum(path.read_bytes().count(b"\n") for path in disk.path.glob("*.jsonl")) == 100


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
    monkeypatch.setattr(spool_module, "CHUNK_BYTES", 2_000)
    (tmp_path / "file").touch()
    spool = Spool(tmp_path / "file", "monitor", 2**20, state)
    fill(spool, range(1000))
    assert state.spool_bytes <= 20_000
    assert drain(spool) == list(range(state.records_dropped["disk_error"], 1000))
