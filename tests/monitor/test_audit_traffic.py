"""`audit acceptance` and `compare` by adapter and context, and over a few minutes."""

import csv
import io
import json
import lzma
from pathlib import Path

import pytest
import sqlalchemy as sa

from specwatch.acceptance import Totals
from specwatch.catalogue.labels import MAX_ADAPTERS
from specwatch.monitor.audit import kept
from specwatch.monitor.offline import store_replay
from specwatch.monitor.store.blocks import blocks_in
from specwatch.monitor.store.database import Store
from specwatch.monitor.store.deployments import lock_deployment
from specwatch.monitor.store.records import EntryMaker, append
from specwatch.record import Record
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from tests.support.monitor import traffic

DAY = 1_772_323_200
SINCE, UNTIL = DAY + 300, DAY + 420
CODE = {"mix": {"code": 1}}


def fill(url, *lots):
    settings = Settings(db=url, drift=DriftSettings(baseline_requests=100_000))
    store_replay(settings, (Record(**record) for lot in lots for record in lot))


def forget(url, statement):
    with Store.open(str(url)) as store, store.writing() as db:
        db.execute(sa.text(statement))


def accepted(records, since=0, until=2 * DAY, **fields):
    chosen = [r for r in records if since <= r["ts"] < until and fields.items() <= r.items()]
    return len(chosen), sum(sum(record["accepted"]) for record in chosen)


# For two minutes one replica of 200 is bad, on a version that was sound before and after.
FLEET = [
    *traffic(1400, start=DAY, rate=2.5, replicas=200, **CODE),
    *traffic(100, start=SINCE - 100, rate=1, replica="sick", target="v2", **CODE),
    *traffic(100, start=UNTIL, rate=1, replica="sick", target="v2", seed=1, **CODE),
    *traffic(120, start=SINCE, rate=1, replica="sick", target="v2", loss=0.4, **CODE),
]
# v2 is worse for one adapter, and for the base model on long prompts.
TENANTS = [
    record
    for target in ("v1", "v2")
    for adapter, size in [(None, 300), (None, 9000), ("sql", 300), ("other", 300), ("sql", 600)]
    for record in traffic(
        60,
        start=DAY,
        loss=0.3 * (target == "v2" and (adapter == "sql" or size == 9000)),
        seed=f"{target} {adapter} {size}",
        **CODE | {"model": "lora", "target": target, "adapter": adapter, "prompt_tokens": size},
    )
]


@pytest.fixture(scope="module", params=["sqlite", pytest.param("pg", marks=pytest.mark.servers)])
def stored(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('fleet') / 'specwatch.db'}"
    else:
        url = request.getfixturevalue("postgres").new_database()
    fill(url, FLEET, TENANTS)
    return url


@pytest.fixture
def ask(cli):
    def run(url, words, *more):
        status, out, err = cli("audit", *words.split(), *more, "--db", url, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


MINUTES = f"--deployment chat --since {SINCE} --until {UNTIL}"


@pytest.mark.parametrize(("step", "step_s"), [("--step 30s", 30), ("--step 1m", 60), ("", 60)])
def test_two_minutes_of_each_replica_are_counted_exactly(ask, stored, step, step_s):
    answer = ask(stored, f"acceptance --by replica {step} {MINUTES}")
    rows = answer["acceptance"]
    assert (answer["notes"], {row["step_s"] for row in rows}) == ([], {step_s})
    assert sum(row["requests"] for row in rows) == accepted(FLEET, SINCE, UNTIL)[0]
    assert [(r["requests"], r["accepted"]) for r in rows if r["replica"] == "sick"] == [
        accepted(FLEET, ts, ts + step_s, replica="sick") for ts in range(SINCE, UNTIL, step_s)
    ]


def test_a_comparison_of_two_minutes_is_of_those_alone(ask, stored):
    answer = ask(stored, f"compare v1 v2 {MINUTES}")
    assert answer["like_for_like"]["value"] == pytest.approx(-0.4, abs=0.03)
    assert (answer["source"], answer["notes"]) == ("records", [])
    for side, target in ((answer["a"], "v1"), (answer["b"], "v2")):
        assert (side["requests"], side["accepted"]) == accepted(FLEET, SINCE, UNTIL, target=target)
        assert (side["since"], side["until"]) == (SINCE, UNTIL)


def test_past_the_limit_of_work_both_say_that_they_give_hours(ask, cli, stored, monkeypatch):
    monkeypatch.setattr(kept, "MAX_RECORDS", 100)
    for words in (f"acceptance --by replica --step 1m {MINUTES}", f"compare v1 v2 {MINUTES}"):
        (note,) = ask(stored, words)["notes"]
        assert "whole hours" in note and "at most 100" in note
        assert note in cli("audit", *words.split(), "--db", stored, "--csv")[2]
    rows = ask(stored, f"acceptance --by replica --step 1m {MINUTES}")["acceptance"]
    assert {(row["ts"], row["step_s"]) for row in rows} == {(DAY, 3600)}
    side = ask(stored, f"compare v1 v2 {MINUTES}")["b"]
    assert (side["requests"], side["since"], side["until"]) == (320, SINCE - 100, UNTIL + 100)


@pytest.mark.slow
def test_a_span_of_which_some_records_have_expired_is_not_passed_off_as_whole(ask, db_url):
    fill(db_url, FLEET)
    forget(db_url, "DELETE FROM batches WHERE first = 0")
    for words in (f"acceptance --by replica --step 1m {MINUTES}", f"compare v1 v2 {MINUTES}"):
        (note,) = ask(db_url, words)["notes"]
        assert "whole hours" in note and "not all kept" in note
    later = ask(db_url, f"acceptance --by replica --step 1m --since {UNTIL}")
    assert (later["notes"], later["acceptance"][0]["step_s"]) == ([], 60)


def test_minutes_that_have_expired_are_not_an_empty_answer(ask, sqlite_url):
    fill(sqlite_url, traffic(20, start=DAY, **CODE), traffic(30, start=DAY + 86_400, **CODE))
    forget(sqlite_url, f"DELETE FROM acceptance WHERE width_s = 60 AND ts < {DAY + 86_400}")
    for until, step_s, requests, words in ((3600, 3600, 20, "hours"), (10**5, 300, 30, "before")):
        answer = ask(sqlite_url, f"acceptance --step 5m --until {DAY + until}")
        assert [(r["step_s"], r["requests"]) for r in answer["acceptance"]] == [(step_s, requests)]
        assert words in answer["notes"][0]


@pytest.mark.parametrize("step", ["1h", "30s"])
def test_acceptance_by_adapter_and_context_equals_a_count_of_the_records(ask, cli, stored, step):
    words = f"acceptance --deployment lora --step {step} --by"
    rows = ask(stored, words, "adapter")["acceptance"]
    assert {row["adapter"]: (row["requests"], row["accepted"]) for row in rows} == {
        label: accepted(TENANTS, adapter=name)
        for label, name in ((None, None), ("sql", "sql"), ('"other"', "other"))
    }
    _, out, _ = cli("audit", *words.split(), "context", "--db", stored, "--csv")
    assert [(r["context"], int(r["accepted"])) for r in csv.DictReader(io.StringIO(out))] == [
        (band, accepted(TENANTS, prompt_tokens=size)[1])
        for band, size in (("0-512", 300), ("513-1024", 600), ("8193-16384", 9000))
    ]


@pytest.mark.parametrize("source", ["records", "rollups"])
def test_a_comparison_is_narrowed_and_broken_down(ask, stored, monkeypatch, source):
    if source == "rollups":
        monkeypatch.setattr(kept, "MAX_RECORDS", 0)

    def compare(words, *more):
        return ask(stored, f"compare v1 v2 --deployment lora {words}", *more)

    def worse(answer):
        return {row["segment"]: row["change"]["value"] < -0.1 for row in answer["segments"]}

    sql = compare("--adapter sql")
    assert (sql["source"], sql["notes"], sql["b"]["requests"]) == (source, [], 120)
    assert sql["like_for_like"]["value"] == pytest.approx(-0.3, abs=0.03)
    assert compare("--adapter other")["verdict"] == "no_clear_difference"
    assert worse(compare("--by context --adapter", "")) == {"0-512": False, "8193-16384": True}
    short = compare("--by adapter --max-prompt-tokens 512")
    assert (worse(short), short["notes"]) == ({"": False, '"other"': False, "sql": True}, [])
    odd = compare("--min-prompt-tokens 601")
    if source == "records":
        assert (odd["b"]["requests"], odd["notes"]) == (60, [])
    else:
        assert odd["b"]["requests"] == 120 and "513 or more tokens" in odd["notes"][0]


@pytest.mark.slow
def test_a_flood_of_adapters_is_bounded_and_a_big_one_gets_its_row(ask, sqlite_url):
    records = traffic(1800, start=DAY + 86_400 - 900, rate=1, **CODE)
    for number, record in enumerate(records):
        record["adapter"] = "big" if number > 100 and number % 3 == 0 else f"once-{number}"
    fill(sqlite_url, records)
    since = DAY + 86_400 - 300
    for step in ("1m", "30s"):
        answer = ask(sqlite_url, f"acceptance --by adapter --step {step} --since {since}")
        rows = answer["acceptance"]
        assert sum(row["requests"] for row in rows) == 1200
        assert sum(row["requests"] for row in rows if row["adapter"] == "big") == 400
        assert len({row["adapter"] for row in rows}) <= 2 * MAX_ADAPTERS + 2
        assert "other sums the adapters" in answer["notes"][0]


def test_a_store_of_the_first_release_says_why_it_has_no_adapters(cli, tmp_path):
    path, packed = tmp_path / "old.db", Path(__file__).parent / "stores/deb0b85.db.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    status, out, err = cli("audit", "acceptance", "--by=adapter", "--deployment=rag", "--db", path)
    assert (status, out) == (0, "")
    assert "an earlier release" in err and "not all kept" in err and "No speculation" not in err


def test_raw_records_stand_in_for_sums_that_the_first_release_did_not_keep(ask, sqlite_url):
    fill(sqlite_url, TENANTS)
    summed = ask(sqlite_url, "acceptance --by adapter")
    forget(sqlite_url, "DELETE FROM acceptance WHERE facet = 'adapter'")
    assert ask(sqlite_url, "acceptance --by adapter") == summed


def test_counters_are_not_taken_for_the_base_model(ask, sqlite_url):
    totals = Totals(steps=100, drafted=300, accepted=200)
    window = traffic(1, start=DAY, source="scrape", accepted=None, requests=5, totals=totals)
    fill(sqlite_url, traffic(10, start=DAY), window)
    answer = ask(sqlite_url, "acceptance --by adapter")
    assert [row["requests"] for row in answer["acceptance"]] == [10]
    assert "300 of the 1,200 tokens" in answer["notes"][0]


def test_records_that_a_spool_delivered_hours_late_are_found(db_url):
    times = [*range(DAY, DAY + 20_000, 10), DAY + 15]
    with Store.open(db_url, create=True) as store, store.writing() as db:
        deployment, maker = lock_deployment(db, "chat", 0, 1), EntryMaker()
        posts = [[maker.entry(Record(ts=ts, model="chat"), ts)] for ts in times]
        append(db, deployment, posts, 0)
        blocks = blocks_in(db, deployment.id, DAY + 10, DAY + 30)
        found = [record.ts - DAY for block in blocks for record in block.records(db)]
    assert (found, len(blocks)) == ([10, 20, 15], 2)
