"""The order in which records are given never changes what `replay` finds."""

import gzip
import json
import subprocess
import sys
import tracemalloc
from math import floor
from pathlib import Path
from random import Random

import msgspec
import pytest

from benchmarks.drift.streams import Stream
from specwatch.cli import time_order
from specwatch.cli.time_order import TimeOrder
from specwatch.record import RecordWithPrompt

REFERENCE = ("--reference", 500)
ORDERS = {
    "newest first": lambda records: records[::-1],
    "shuffled": lambda records: Random(0).sample(records, len(records)),
    "by replica": lambda records: sorted(records, key=lambda record: record["replica"]),
}


@pytest.fixture(scope="module")
def records():
    """A baseline and then a strong skew, timed in whole seconds, so ten records share a time."""
    stream = Stream(replicas=3)
    made = [*stream.baseline(600), *stream.traffic(600, "strong")]
    return [msgspec.to_builtins(record) | {"ts": floor(record.ts)} for record in made]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def save(tmp_path):
    def write(records, name="requests.jsonl", pack=bytes):
        (tmp_path / name).write_bytes(pack(as_lines(records)))
        return tmp_path / name

    return write


@pytest.fixture
def report(cli):
    def run(*words):
        status, out, err = cli("replay", *words, *REFERENCE, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
def test_a_file_in_any_order_gives_the_same_page(report, save, records, order, tmp_path):
    expected = report(save(records))
    assert [finding["verdict"] for finding in expected["findings"]] == ["version_skew"]
    path = save(ORDERS[order](records))
    assert report(path) == expected
    assert report(path, "--db", f"sqlite:///{tmp_path}/store.db") == expected


@pytest.mark.slow
def test_several_files_and_standard_input_are_one_history(report, save, records):
    newest, oldest = save(records[805:], "a.gz", gzip.compress), save(records[:403], "b")
    words = ("replay", newest, "-", save([], "empty"), oldest, *REFERENCE, "--json")
    done = subprocess.run(
        [sys.executable, "-m", "specwatch", *map(str, words)],
        input=as_lines(records[403:805][::-1]),
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout) == report(save(records))
    assert b"empty holds no record" in done.stderr


@pytest.mark.slow
def test_a_record_that_two_files_hold_counts_once(cli, report, save, records):
    named = [record | {"id": str(number)} for number, record in enumerate(records)]
    overlapping = (save(named[:900], "a"), save(named[700:], "b"))
    assert report(*overlapping)["findings"] == report(save(named))["findings"]
    assert "200 records were given more than once" in cli("replay", *overlapping)[2]


def test_the_report_spans_the_oldest_record_to_the_newest(cli, save, records):
    first_line = cli("replay", save(records[50::-1]))[1].splitlines()[0]
    assert first_line == "51 records: 2026-09-21 14:13:20Z to 2026-09-21 14:13:25Z"


def test_a_record_without_a_time_is_refused_and_not_guessed_a_place(cli, save, records):
    timeless = {name: value for name, value in records[0].items() if name != "ts"}
    _, out, err = cli("replay", save([*records[:5], timeless]), "--json")
    assert json.loads(out)["rejected"] == 1
    assert "line 6: Object missing required field `ts`" in err


def test_equal_times_make_no_run_of_bad_requests(report, save):
    random = Random(0)
    short = [
        {"ts": number // 1000, "model": "m", "k": 3, "accepted": [random.choice((0, 3))] * 8}
        for number in range(3000)
    ]
    assert report(save(sorted(short, key=lambda record: record["accepted"])))["findings"] == []


@pytest.mark.slow
def test_records_that_all_have_one_time_are_not_called_clean(cli, save, records):
    _, out, _ = cli("replay", save([record | {"ts": 1} for record in records]), *REFERENCE)
    assert "1,200 of the records have the same `ts`" in out
    assert "No findings" not in out


@pytest.mark.slow
def test_a_store_goes_on_with_newer_records_and_refuses_older(cli, report, save, records, tmp_path):
    older, newer = save(records[:600], "older"), save(records[600:], "newer")
    late_probe = records[0] | {"probe": {"prompt": "a", "round": "1", "round_size": 1}}
    forwards, backwards = (f"sqlite:///{tmp_path}/{name}.db" for name in ("forwards", "backwards"))
    report(older, "--db", forwards)
    assert report(newer, save([late_probe]), "--db", forwards)["findings"][0]["severity"] == "page"
    report(newer, "--db", backwards)
    status, _, err = cli("replay", older, *REFERENCE, "--db", backwards)
    assert (status, "give all the files to one `replay`" in err) == (2, True)
    assert len(cli("audit", "records", "--db", backwards)[1].splitlines()) == 600


def requests(count, **fields):
    for number in Random(0).sample(range(count), count):
        yield RecordWithPrompt(ts=number // 3, model="m", k=3, id=str(number), **fields)


def test_records_beyond_the_room_in_memory_come_in_the_same_order(monkeypatch):
    in_memory = list(TimeOrder(requests(300, accepted=[1]), b"key"))
    monkeypatch.setattr(time_order, "MEMORY_BYTES", 50)
    assert list(TimeOrder(requests(300, accepted=[1]), b"key")) == in_memory
    assert [record.ts for record in in_memory] == [number // 3 for number in range(300)]


def test_sorting_holds_few_of_many_records_in_memory(monkeypatch):
    monkeypatch.setattr(time_order, "MEMORY_BYTES", 2**18)
    tracemalloc.start()
    count = sum(1 for _ in TimeOrder(requests(300, accepted=[1] * 5000), b"key"))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (count, peak_bytes < 2**20) == (300, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads nameless files through /proc")
def test_the_temporary_file_has_no_name_no_prompt_and_no_token_id(monkeypatch):
    def nameless_files():
        paths = list(Path("/proc/self/fd").iterdir())
        return {path for path in paths if path.is_file() and not path.stat().st_nlink}

    monkeypatch.setattr(time_order, "MEMORY_BYTES", 2**14)
    private = {"prompt": "zanzibar", "prompt_token_ids": [987_654_321] * 20}
    private |= {"output_token_ids": [987_654_321] * 20}
    before = nameless_files()
    ordered = iter(TimeOrder(requests(500, accepted=[1], workload="on-disk", **private), b"key"))
    next(ordered)
    written = b"".join(path.read_bytes() for path in nameless_files() - before)
    assert b"on-disk" in written
    assert not any(secret in written for secret in (b"zanzibar", b"987654321", b"token_ids"))
    ordered.close()
    assert nameless_files() == before
