import codecs
import gzip
import json
import lzma
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch import jsonl
from specwatch.jsonl import Refusal, encode_lines, read_records
from specwatch.record import Record, RecordWithPrompt

GOOD = {"ts": 1790000000.1, "model": "chät", "k": 3, "accepted": [3, 0, 1], "temperature": 0.7}
CLEAN = "".join(json.dumps(GOOD | {"id": str(n)}, ensure_ascii=False) + "\n" for n in range(3))
SECRET = "my secret prompt"


def read(data, kind=Record):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return list(read_records(file.name, kind))


def line(**changes):
    fields = {key: value for key, value in (GOOD | changes).items() if value is not ...}
    return json.dumps(fields).encode() + b"\n"


SAVED_AS = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "a BOM": codecs.BOM_UTF8 + CLEAN.encode(),
    "a BOM on each line": b"".join(codecs.BOM_UTF8 + s.encode() for s in CLEAN.splitlines(True)),
    "blank lines": ("\n \n" + CLEAN.replace("\n", "\n\t\n")).encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "xz": lzma.compress(CLEAN.encode()),
    "keys in capitals": CLEAN.replace('"ts"', '"TS"').replace('"accepted"', '"Accepted"').encode(),
    "one key in capitals": CLEAN.replace('"accepted"', '"Accepted"').encode(),
    "an optional key in capitals": CLEAN.replace('"temperature"', '"Temperature"').encode(),
    "a capital inside a key": CLEAN.replace('"temperature"', '"temperaturE"').encode(),
    "a space after a key": CLEAN.replace('"temperature"', '"temperature "').encode(),
    "quoted numbers": CLEAN.replace("0.7", '"0.7"').replace('"k": 3', '"k": "3"').encode(),
    "whole numbers as floats": CLEAN.replace('"k": 3', '"k": 3.0').encode(),
    "ISO dates": CLEAN.replace("1790000000.1", '"2026-09-21T16:13:20.1+02:00"').encode(),
    "unknown fields": CLEAN.replace('"k"', '"extra": {"a": [1]}, "k"').encode(),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(how):
    assert read(SAVED_AS[how]) == read(CLEAN.encode())
    assert [record.id for record in read(SAVED_AS[how])] == ["0", "1", "2"]


@pytest.mark.parametrize(
    "unknown",
    [
        {"Model": "Llama 3"},
        {"Model": "a", "MODEL": "b", "K": 1, "Accepted": [0], "TS": "noon"},
        {"ID": 123},
        {"ID": 123, "Id": 456},
        {"V": 2},
        {"Verified": True, "Outcome": "fine", "Totals": {"usd": 3}},
        {"Drafted": [1]},
        {"Client": "a\0b"},
        {"Note": 1, "NOTE": 2},
    ],
    ids=json.dumps,
)
@pytest.mark.parametrize("first", [True, False], ids=["first", "last"])
def test_an_unknown_field_changes_nothing_whatever_it_is_called(unknown, first):
    fields = unknown | GOOD if first else GOOD | unknown
    assert read(json.dumps(fields).encode()) == read(line())


def test_an_unknown_field_costs_no_field_that_is_spelled_in_capitals():
    capitals = {name.upper(): value for name, value in GOOD.items()}
    assert read(json.dumps(capitals | {"ID": 123, "V": 2}).encode()) == read(line())


def test_keys_inside_a_field_follow_the_same_rule():
    totals = {"drafted": 9, "accepted": 4, "steps": 3}
    spelled = {"Drafted": 9, "accepted": 4, "ACCEPTED": 0, "Steps": 3, "Rejections": "n/a"}
    assert read(line(accepted=..., Totals=spelled)) == read(line(accepted=..., totals=totals))
    (record,) = read(line(prompt=[{"Role": "user", "Content": "Hi"}]), RecordWithPrompt)
    assert record.prompt == [{"role": "user", "content": "Hi"}]


BAD_LINES = {
    "`Model` and `MODEL` differ": line(model=..., Model=SECRET, MODEL="b"),
    "a step accepted 9": line(accepted=..., Accepted=[9], outcome="ok"),
    "`ts` is neither": line(ts=..., TS="noon"),
    "not JSON": SECRET.encode() + b"\n",
    "one JSON object": json.dumps([SECRET]).encode() + b"\n",
    "missing required field `ts`": line(ts=...),
    "Expected `int | null`, got `str` at `k`": line(k=SECRET),
    "Unknown value at `outcome`": line(outcome=SECRET),
    "leave out the bonus token": line(accepted=[4]),
    ">= 0 at `accepted[1]`": line(accepted=[1, -1]),
    "needs `k`": line(k=...),
    "has 1 steps but": line(drafted=[3]),
    "larger than the same step": line(drafted=[2, 2, 2]),
    "neither `accepted` nor `totals`": line(accepted=...),
    "larger than `totals.drafted`": line(accepted=..., totals={"drafted": 1, "accepted": 2}),
    "not milliseconds": line(ts=1790000000100),
    "no time zone": line(ts="2026-09-21 14:13:20"),
    "neither Unix seconds nor": line(ts="01/02/2026"),
    "format version 2": line(v=2),
    "length <= 256 at `workload`": line(workload=SECRET * 20),
    "`workload` holds a NUL": line(workload="a\0b"),
    "`model` is empty": line(model=""),
    "makes that of an array": b"[\n",
    "nested too deeply": b'{"x": ' + b"[" * 100_000 + b"\n",
    "UTF-8": line(model="MODEL").replace(b"MODEL", b"\xff"),
}


@pytest.mark.parametrize("cause", BAD_LINES)
def test_a_bad_line_is_refused_by_number_and_cause_without_being_quoted(cause):
    first, refusal, last = read(line() + b"\n" + BAD_LINES[cause] + line())
    assert isinstance(first, Record)
    assert first == last
    assert refusal.line == 3
    assert cause in refusal.cause
    assert "secret" not in refusal.cause


def test_a_cut_off_last_line_costs_only_itself():
    assert read(CLEAN.encode()[:-9])[2:] == [Refusal(3, "the line is cut off")]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_cut_off_archive_gives_what_it_holds_and_says_so(compress):
    whole = b"".join(line(id=str(n * 7919)) for n in range(5000))
    *records, refusal = read(compress(whole)[:-200])
    assert 4000 < len(records) < 5000
    assert records == read(whole)[: len(records)]
    assert refusal == Refusal(len(records) + 1, "the file is damaged or cut off here")


def test_an_endless_line_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 2**20)
    refusal, record = read(b"x" * 2**22 + b"\n" + line())
    assert refusal == Refusal(1, "the line is longer than 1 MiB")
    assert record.accepted == [3, 0, 1]


def test_only_replay_reads_the_prompt():
    assert read(line(prompt=SECRET), RecordWithPrompt)[0].prompt == SECRET
    assert b"secret" not in encode_lines(read(line(prompt=SECRET)))


@given(st.binary(max_size=200), st.integers(0, 80))
def test_damage_inside_one_line_never_costs_another(noise, at):
    damaged = line()[:at] + noise.replace(b"\n", b"").replace(b"\r", b"") + line()[at:]
    items = read(line(id="before") + damaged + line(id="after"))
    assert [items[0].id, items[-1].id, len(items)] == ["before", "after", 3]


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(2**16 - 150, 2**16))
def test_line_numbers_hold_wherever_a_read_ends(ending, padding):
    lines = [line().strip() + b" " * padding, b"oops", line().strip()]
    first, refusal, last = read(ending.join(lines))
    assert (first, refusal.line) == (last, 2)
