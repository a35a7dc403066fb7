"""What to retrain on, and the requests behind it."""

import json
import lzma
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa

from benchmarks.drift.public import PublicStream, domain_of
from specwatch.acceptance import length_at
from specwatch.monitor.audit.messages import NotFound
from specwatch.monitor.report import ids
from specwatch.monitor.store import schema, traffic
from specwatch.monitor.store.database import Store
from specwatch.serving.replay.public_trace import load
from tests.support.report import START, Stored, mentions, served

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("view", "arm"), [("tokens", "stale"), ("text", "aligned")])
def test_other_languages_and_agents_come_before_code_and_maths(sqlite_url, view, arm):
    stream, prompts = PublicStream(view), load()[::2]
    records = [stream.record(prompt, arm) for prompt in prompts]
    domains = {r.request_id: domain_of(p) for r, p in zip(records, prompts, strict=True)}
    stored = Stored(sqlite_url, records)
    rows = stored.report("public").retrain_on[:4]
    found = [Counter(domains[each] for each in stored.ids(row.id).request_ids) for row in rows]
    chief = [counts.most_common(1)[0][0] for counts in found]
    assert chief[0] == "foreign"
    assert "other languages" in rows[0].traffic.lower()
    assert "agents" in rows[chief.index("agent")].traffic
    assert [counts.total() for counts in found] == [row.requests for row in rows]
    together, everything = sum(found, Counter()), Counter(domains.values())
    assert all(together[name] > 0.7 * everything[name] for name in ("foreign", "agent"))
    assert all(together[name] < 0.1 * everything[name] for name in ("code", "math"))


def test_the_rank_goes_by_time_won_and_the_gain_by_the_other_traffic(sqlite_url):
    """The few requests that run alone hold a replica for longer than the many in a full batch."""
    usual = served(2000, workload="usual")
    many, alone = served(120, alpha=0.3, workload="many"), served(40, alpha=0.3, workload="alone")
    for record in alone:
        record.batch = 1
    first, second = Stored(sqlite_url, usual, many, alone).report(gpus=2).retrain_on
    assert (first.workload, second.workload) == ("alone", "many")
    assert first.steps_won < second.steps_won
    assert second.gain_ratio == pytest.approx(length_at(0.7, 3) / length_at(0.3, 3) - 1, rel=0.08)
    assert first.gpu_hours_won == pytest.approx(2 * first.steps_won * 0.015 / 3600, rel=0.01)


def test_neither_heat_nor_chance_is_a_reason_to_retrain(sqlite_url):
    alike = [served(25, workload=f"w{n}", start=START + n) for n in range(12)]
    hot = served(100, alpha=0.4, temperature=1.2, workload="stories")
    report = Stored(sqlite_url, *alike, hot).report()
    assert (report.retrain_on, len(report.served_well)) == ([], 13)


def test_after_a_refit_only_the_new_draft_counts(sqlite_url):
    old = served(200, workload="a") + served(100, alpha=0.2, workload="b")
    new = [served(100, workload=name, draft="refit", start=START + 20) for name in "ab"]
    assert Stored(sqlite_url, old).report().retrain_on[0].workload == "b"
    assert Stored(sqlite_url, *new).report().retrain_on == []


def expire(db_url, before):
    with Store.open(db_url) as store, store.writing() as db:
        db.execute(schema.batches.delete().where(schema.batches.c.first < before))


def test_ids_that_cannot_be_given_are_counted(db_url, cli, monkeypatch):
    poor = served(1000, alpha=0.2, adapter="legal", gap_s=0.1)
    for record in poor[-30:]:
        record.request_id = None
    stored = Stored(db_url, served(2000), poor)
    (row,) = stored.report().retrain_on
    monkeypatch.setattr(ids, "MAX_READ_RECORDS", 1000)
    assert stored.ids(row.id).unread_before == pytest.approx(START + 66.65, abs=0.1)
    monkeypatch.undo()
    expire(db_url, 1000)
    status, output, error = cli("report", "ids", row.id, "--db", db_url)
    assert (status, output.split()) == (0, [record.request_id for record in poor[333:-30]])
    assert "637 ids; 30 records have no id; 333 have expired" in error
    newest = stored.ids(row.id, limit=7)
    assert (newest.request_ids, newest.over_limit) == (output.split()[-7:], 630)
    expire(db_url, 3000)
    assert (stored.ids(row.id).request_ids, stored.ids(row.id).expired) == ([], 1000)
    with pytest.raises(NotFound):
        stored.ids(row.id[:-8] + "0" * 8)


def test_a_misfit_gives_the_requests_of_its_traffic_alone(sqlite_url):
    poor = served(1000, alpha=0.2, adapter="legal", start=START + 50, gap_s=0.1)
    stored = Stored(sqlite_url, served(3000), poor)
    (finding,) = (each for each in stored.findings if each.verdict == "draft_misfit")
    found = stored.ids(finding.id)
    assert (found.request_ids, found.expired) == ([record.request_id for record in poor], 0)
    expire(sqlite_url, 3000)
    found = stored.ids(finding.id)
    assert found.expired_is_estimate
    assert found.expired == pytest.approx(1000 - len(found.request_ids), rel=0.25)


def test_a_misfit_without_labels_gives_mostly_its_own_requests(sqlite_url):
    stream = PublicStream("tokens")
    usual = {"chat": 3, "code": 2, "math": 2, "rag": 1}
    prompts = [*stream.prompts(1200, usual), *stream.prompts(600, usual | {"foreign": 3})]
    records = list(map(stream.record, prompts))
    domains = {r.request_id: domain_of(p) for r, p in zip(records, prompts, strict=True)}
    stored = Stored(sqlite_url, records)
    misfits = [each.id for each in stored.findings if each.verdict == "draft_misfit"]
    found = Counter(domains[each] for of in misfits for each in stored.ids(of).request_ids)
    assert found["foreign"] > max(0.7 * found.total(), 0.8 * Counter(domains.values())["foreign"])


def test_a_flood_of_kinds_stays_bounded_and_is_owned_up_to(sqlite_url):
    flood = served(2000, gap_s=0.01)
    for n, record in enumerate(flood):
        record.workload, record.adapter = f"w{n % 19}", f"a{n % 47}"
        record.temperature, record.prompt_tokens = n % 3 / 2, 10 ** (n % 5 + 1)
    report = Stored(sqlite_url, flood).report()
    with Store.open(sqlite_url) as store, store.reading() as db:
        rows = map(traffic.decode_traffic, db.scalars(sa.select(schema.traffic.c.counts)))
        assert max(len(row.steps) for row in rows) == traffic.MAX_CELLS
    assert mentions(report.notes, "too many kinds")


def test_acceptance_is_kept_by_adapter_and_context(db_url):
    Stored(db_url, served(30), served(20, adapter="legal", prompt_tokens=5000))
    with Store.open(db_url) as store, store.reading() as db:
        for facet, names in (("adapter", ("", "legal")), ("context", ("0-512", "4097-8192"))):
            query = sa.text(f"SELECT * FROM audit_{facet}s WHERE width_s = 60 ORDER BY requests")
            rows = db.execute(query).mappings().all()
            assert [(row[facet], row["requests"]) for row in rows] == [
                (names[1], 20),
                (names[0], 30),
            ]
            columns = list(db.execute(sa.text("SELECT * FROM audit_workloads")).keys())
            assert list(rows[0]) == [facet if c == "workload" else c for c in columns]


def test_a_store_of_the_first_release_gives_a_smaller_report(tmp_path, cli):
    packed = Path(__file__).parents[1] / "stores/deb0b85.db.xz"
    (path := tmp_path / "old.db").write_bytes(lzma.decompress(packed.read_bytes()))
    for _ in ("as it is", "migrated"):
        status, output, error = cli("report", "--json", "--db", path, "--out", tmp_path)
        assert status == 0, error
        chat, counted, _ = json.loads(output)["deployments"]
        assert (chat["speedup"], chat["retrain_on"], chat["served_well"]) == (None, [], None)
        assert mentions(chat["missing"], "retrain_on", "this release")
        assert chat["requests"] > 4000
        assert all(each["steps_lost"] for each in chat["incidents"])
        assert [each["verdict"] for each in counted["incidents"]] == ["dead_draft"]
        Store.open(str(path), create=True).close()
