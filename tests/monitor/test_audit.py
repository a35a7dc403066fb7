"""The audit commands, on a history with a known truth, from the store and through a monitor."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from specwatch.errors import BadInput
from specwatch.monitor.offline import store_replay
from specwatch.monitor.store.database import Store
from specwatch.record import Record, RecordWithPrompt
from specwatch.settings.drift import DriftSettings
from specwatch.settings.model import Settings
from tests.support.monitor import running_monitor, traffic
from tests.support.processes import free_port

MARCH_1 = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
DAY_S = 86_400
HOSTILE = '=cmd|"/c calc"!A1;@SUM(1),\x1b[2J\n<b>'
# v2 loses 0.2 of alpha while traffic turns to code, which hides most of that. Then v1 is back.
HISTORY = [
    *traffic(1200, start=MARCH_1, rate=1),
    *traffic(2100, start=MARCH_1 + DAY_S, target="v2", loss=0.2, mix={"code": 9, "prose": 1}),
    *traffic(1000, start=MARCH_1 + 2 * DAY_S, rate=1),
    *traffic(20, start=MARCH_1, model=HOSTILE, target=HOSTILE, workload=HOSTILE, replica=HOSTILE),
]


def replay(db_url, records=HISTORY, kind=Record):
    settings = Settings(db=db_url, drift=DriftSettings(baseline_requests=600))
    return store_replay(settings, (kind(**record) for record in records))


@pytest.fixture(scope="module", params=["sqlite", pytest.param("pg", marks=pytest.mark.servers)])
def history(request, tmp_path_factory):
    """Shared by the tests that change nothing."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('history') / 'specwatch.db'}"
    else:
        url = request.getfixturevalue("postgres").new_database()
    replay(url)
    return url


@pytest.fixture
def audit(cli, history):
    def run(*words):
        status, out, err = cli("audit", *words, "--db", history, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def page_of(findings):
    (page,) = [finding for finding in findings["findings"] if finding["severity"] == "page"]
    return page


@pytest.mark.slow
def test_every_query_gives_the_same_from_the_store_and_from_a_monitor(cli, audit, history):
    queries = [
        ("audit", "findings", "--state", "resolved", "--since", "1 March 2026"),
        ("audit", "explain", page_of(audit("findings"))["id"][:6]),
        ("audit", "versions", "--deployment", HOSTILE),
        ("audit", "compare", "v1", "v2"),
        ("audit", "acceptance", "--by", "workload-position", "--until", "2026-03-01"),
        ("audit", "compare", "v1", "v2", "--adapter", "", "--by", "context"),
        ("audit", "log"),
        ("baseline", "show", "--deployment", "chat"),
    ]
    plain = [("audit", "records", "--until", "2026-03-01 00:01"), ("baseline", "export")]
    wrong = [("audit", "explain", "nothing"), ("audit", "compare", "v1", "v9")]
    forms = [(*query, *form) for query in queries for form in ((), ("--json",), ("--csv",))]
    with running_monitor(history) as monitor:
        for words in forms + plain + wrong:
            direct = cli(*words, "--db", history)
            assert direct == cli(*words, "--monitor", monitor.url)
            assert direct[0] == (2 if words in [*wrong, plain[1]] else 0)
            assert "\x1b" not in direct[1] + direct[2]


def test_findings_are_those_open_at_some_time_in_the_span(audit):
    page = page_of(audit("findings"))
    assert (page["verdict"], page["state"]) == ("version_skew", "resolved")
    assert (
        page
        in audit("findings", "--since", "2026-03-02 12:00", "--until", "2026-03-02")["findings"]
    )
    assert page not in audit("findings", "--until", "2026-03-01")["findings"]
    assert page not in audit("findings", "--since", "2h")["findings"]
    assert audit("findings", "--deployment", HOSTILE)["findings"] == []


def test_a_rollback_is_a_new_version_and_each_has_its_own_totals(audit):
    versions = audit("versions", "--deployment", "chat")["versions"]
    told = [(v["number"], v["target"], v["requests"], v["first_seen_at"]) for v in versions]
    assert told == [
        (1, "v1", 1200, MARCH_1),
        (2, "v2", 2100, MARCH_1 + DAY_S),
        (3, "v1", 1000, MARCH_1 + 2 * DAY_S),
    ]
    accepted = sum(sum(record["accepted"]) for record in HISTORY if record["target"] == "v2")
    assert (versions[1]["accepted"], versions[1]["drafted"]) == (accepted, 2100 * 30 * 3)
    assert versions[1]["acceptance_length"] == pytest.approx(1 + accepted / 2100 / 30)
    (part,) = audit("versions", "--since", "2026-03-03 00:10", "--deployment", "chat")["versions"]
    assert (part["number"], part["requests"]) == (3, 400)


def test_compare_finds_the_loss_that_the_mix_of_traffic_hides(audit):
    comparison = audit("compare", "v1", "v2")
    change = comparison["like_for_like"]
    assert (comparison["verdict"], comparison["a"]["versions"]) == ("worse", [1, 3])
    assert change["low"] < change["value"] < change["high"]
    assert change["value"] == pytest.approx(-0.2, abs=0.01)
    assert comparison["mix"] == pytest.approx(0.4 * 0.3, abs=0.015)
    assert audit("compare", "v2,head-v1", "#1")["verdict"] == "better"
    assert audit("compare", "1", "3")["verdict"] == "no_clear_difference"


def test_acceptance_by_workload_and_position_equals_a_count_of_the_records(audit):
    span = ("--since", "2026-03-01 00:05", "--until", "2026-03-01 00:10", "--step", "5m")
    rows = audit("acceptance", "--by", "workload-position", "--deployment", "chat", *span)
    expected = []
    for workload in ("code", "prose"):
        steps = [n for r in HISTORY[300:600] if r["workload"] == workload for n in r["accepted"]]
        expected += [(workload, p, len(steps), sum(n > p for n in steps)) for p in range(3)]
    fields = ("workload", "position", "drafted", "accepted")
    assert [tuple(row[field] for field in fields) for row in rows["acceptance"]] == expected


def test_the_views_say_what_the_commands_say(audit, history):
    with Store.open(history) as store, store.reading() as db:

        def select(sql):
            return [tuple(row) for row in db.execute(sa.text(sql))]

        chat = "deployment = 'chat'"
        versions = audit("versions", "--deployment", "chat")["versions"]
        assert select(
            f"SELECT requests, alpha FROM audit_versions WHERE {chat} ORDER BY number"
        ) == [
            (version["requests"], pytest.approx(version["alpha"], abs=1e-6)) for version in versions
        ]
        for view in ("acceptance", "workloads", "replicas"):
            total = f"SELECT sum(requests) FROM audit_{view} WHERE {chat} AND width_s = 3600"
            assert select(total) == [(4300,)]
        assert select(
            f"SELECT sum(accepted) FROM audit_positions WHERE {chat} AND width_s = 60"
        ) == [(sum(version["accepted"] for version in versions),)]
        ((verdict, changed, opened_at),) = select(
            "SELECT verdict, changed, opened_at FROM audit_findings WHERE severity = 'page'"
        )
        assert (verdict, changed) == ("version_skew", "target v1 -> v2")
        assert str(opened_at).startswith("2026-03-02 00:00:00")


def test_no_cell_of_a_csv_is_a_formula_whichever_separator_a_spreadsheet_assumes(cli, history):
    for query in (["versions"], ["acceptance"], ["acceptance", "--by", "replica"]):
        _, out, _ = cli("audit", *query, "--csv", "--deployment", HOSTILE, "--db", history)
        header, row = csv.reader(io.StringIO(out))
        assert len(header) == len(row)
        assert row[0].startswith("'=cmd|")
        assert not any(cell.startswith(("=", "@")) for cell in row + out.split(";"))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("findings --deployment chta", 2, "there is 'chat'"),
        ("findings --since 1h --until 2h", 2, "later than until"),
        ("findings --since 01/02/2026", 2, "2026-01-02 or 2026-02-01"),
        ("findings --limit 0", 2, "limit"),
        ("findings --json --csv", 2, "not both"),
        ("explain %", 2, "no finding"),
        ("acceptance --by position --step 30s", 2, "whole minutes"),
        ("acceptance --by replica --step 0.5s", 2, "whole seconds"),
        ("compare v1 v2 --min-prompt-tokens 9 --max-prompt-tokens 8", 2, "is above"),
        ("compare v1 v2 --adapter sql", 3, "no request of 'v1'"),
        ("compare v1 head-v1", 2, "both mean version 1"),
        ("compare v v2", 2, "could be 'v1' or 'v2'"),
    ],
)
def test_a_wrong_question_gets_one_line_with_its_cause(cli, history, words, status, message):
    result = cli("audit", *words.split(), "--db", history)
    assert result[:2] == (status, "")
    assert message in result[2]
    assert result[2].count("\n") == 1


def test_a_source_that_is_not_there_is_an_error_and_never_an_empty_list(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 20)
    (tmp_path / "empty.db").touch()
    closed = f"127.0.0.1:{free_port()}"
    for flag, source, status, message in [
        ("--db", f"sqlite:///{tmp_path}/typo.db", 2, "there is no store"),
        ("--db", tmp_path / "notes.txt", 2, "not a SQLite database"),
        ("--db", tmp_path / "empty.db", 2, "holds no Specwatch store"),
        ("--db", "mysql://db/x", 2, "expected sqlite"),
        ("--db", f"postgres://me:hunter2@{closed}/x", 3, "cannot use the store"),
        ("--monitor", closed, 3, "cannot reach"),
    ]:
        result = cli("audit", "findings", flag, source)
        assert (result[0], message in result[2]) == (status, True), result
        assert "hunter2" not in result[2]
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.slow
def test_versions_with_no_traffic_in_common_cannot_be_compared(cli, sqlite_url):
    replay(sqlite_url, traffic(30, mix={"code": 1}) + traffic(30, mix={"prose": 1}, target="v2"))
    with running_monitor(sqlite_url) as monitor:
        for source in (("--db", sqlite_url), ("--monitor", monitor.url)):
            assert cli("audit", "compare", "v1", "v2", *source)[0] == 3


def test_compare_draws_no_conclusion_from_one_request_or_a_few_alike(cli, sqlite_url):
    def alike(count, target, accepted):
        return traffic(count, start=MARCH_1, mix={"code": 1}, target=target, accepted=accepted)

    replay(sqlite_url, alike(30, "v1", [2, 2]) + alike(1, "v2", [2, 1]) + alike(6, "v3", [2, 1]))
    status, _, err = cli("audit", "compare", "v1", "v2", "--db", sqlite_url)
    assert (status, "too few requests" in err) == (3, True)
    few = json.loads(cli("audit", "compare", "v1", "v3", "--db", sqlite_url, "--json")[1])
    assert few["verdict"] == "no_clear_difference"
    for change in (few["like_for_like"], few["length_change_ratio"], few["segments"][0]["change"]):
        assert change["low"] < 0 < change["high"]


@pytest.mark.slow
def test_an_acknowledgement_is_logged_exported_and_outlives_new_evidence(cli, db_url, monkeypatch):
    with running_monitor(db_url, admin_token="sesame") as monitor:
        monitor.feed(traffic(50, accepted=[0] * 40))
        (finding,) = monitor.findings()
        ack = ("audit", "ack", finding["id"], "--by", "on-call", "--reason", "known")
        assert "SPECWATCH_ADMIN_TOKEN" in cli(*ack, "--monitor", monitor.url)[2]
        monkeypatch.setenv("SPECWATCH_ADMIN_TOKEN", "sesame")
        assert cli(*ack, "--monitor", monitor.url)[0] == 0
        assert monitor.metric("finding_acknowledged", id=finding["id"]) == 1
        assert cli("audit", "ack", finding["id"], "--by", "second", "--db", db_url)[0] == 0

        monitor.feed(traffic(50, accepted=[0] * 40))
        assert [(f["state"], f["acknowledged_by"]) for f in monitor.findings()] == [
            ("open", "on-call")
        ]
        log = [
            (e["action"], e["subject"], e["actor"], e["reason"]) for e in monitor.get("log")["log"]
        ]
        assert log == [
            ("acknowledge", finding["id"], "on-call", "known"),
            ("acknowledge", finding["id"], "second", None),
        ]


def test_a_file_that_is_replayed_twice_counts_once_and_leaves_no_prompt(cli, sqlite_url):
    records = traffic(700, id=None, ts=MARCH_1, prompt="secret")
    assert replay(sqlite_url, records, RecordWithPrompt).duplicates == 0
    assert replay(sqlite_url, records, RecordWithPrompt).duplicates == 700
    _, out, _ = cli("audit", "records", "--db", sqlite_url)
    assert (len(out.splitlines()), "secret" in out) == (700, False)


def test_a_replay_never_enters_a_live_deployment(sqlite_url):
    with running_monitor(sqlite_url) as monitor:
        monitor.post([], deployment="chat", replica="pod")
        with pytest.raises(BadInput, match="use another --db"):
            replay(sqlite_url)
