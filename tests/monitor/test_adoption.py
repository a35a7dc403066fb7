"""`specwatch baseline adopt` and `undo`."""

import json
import lzma
import shlex
import socket
import threading
from pathlib import Path

import pytest

from specwatch.monitor.audit import adoption, sources, version_records
from specwatch.monitor.store import blocks, records
from tests.support.monitor import running_monitor
from tests.support.rollout import BETTER, NEW, OLD, Judged, Traffic

pytestmark = pytest.mark.slow
LOOPING = {"finish_reason": "length", "repetition": 0.97}
NGRAM = {"method": "ngram", "draft": None, "loss": 0.2}
"""The old baseline says nothing about it, so no finding marks a skew in its records."""


def skewed(pod, loss=0.25):
    return pod | {"loss": pod.get("loss", 0) + loss}


@pytest.fixture
def chat(sqlite_url, cli):
    return Judged(sqlite_url, cli).serve(600, OLD, OLD)


def test_a_whole_upgrade_has_no_blind_spell_and_no_false_page(cli, monitor):
    traffic, source = Traffic(), ("--monitor", monitor.url)

    def serve(count, *pods):
        monitor.feed(traffic.requests(count, *pods))
        return [each for each in monitor.findings(state="open") if each["severity"] != "info"]

    def run(command, *more):
        status, output, error = cli(*shlex.split(command)[1:], *more, *source)
        assert status == 0, error
        return output

    assert serve(600, OLD, OLD, OLD) == []
    assert all(each["severity"] == "ticket" for each in serve(600, OLD, OLD, BETTER))
    assert run("specwatch gate --stable v1 --canary v2").startswith("PASS")

    (ticket,) = serve(300, BETTER, BETTER, BETTER)
    assert ticket["next_command"] == "specwatch baseline adopt v2,head-v2 --deployment chat"
    assert ticket["id"] in run(ticket["next_command"], "--by", "ada", "--reason", "release 2")
    (accepted,) = monitor.findings()
    assert (accepted["ending"], accepted["accepted_by"]) == ("accepted", "ada")

    assert serve(600, BETTER, BETTER, BETTER) == []  # a minute of the records' time
    (page,) = serve(90, *[skewed(BETTER)] * 3)
    assert (page["verdict"], page["severity"]) == ("acceptance_drop", "page")

    (back,) = serve(450, OLD, OLD, OLD)
    assert back["next_command"] == "specwatch baseline undo --deployment chat"
    assert "target v1" in run(back["next_command"])
    assert serve(300, OLD, OLD, OLD) == []
    assert [each["severity"] for each in monitor.findings()] == ["ticket", "page", "ticket"]
    adopted, undone = monitor.get("log")["log"]
    assert (adopted["action"], adopted["actor"], adopted["reason"], adopted["subject"]) == (
        "adopt_baseline",
        "ada",
        "release 2",
        "replaced baseline 1 by version v2,head-v2",
    )
    assert undone["subject"] == "replaced baseline 2 by baseline 1"


def test_replicas_that_the_rollout_has_not_reached_neither_page_nor_go_unwatched(chat):
    chat.serve(600, OLD, BETTER).baseline("adopt", "v2")
    assert chat.serve(600, OLD, BETTER).open() == []
    page = chat.serve(200, skewed(OLD), BETTER).findings()[-1]
    assert (page.verdict, page.state, page.replicas) == ("acceptance_drop", "open", ("pod-0",))
    assert chat.serve(100, BETTER, BETTER).open() == []


def test_after_a_rollback_the_old_baseline_scores_until_someone_undoes_the_adoption(chat):
    chat.serve(300, BETTER, BETTER).baseline("adopt", "v2")
    assert chat.serve(300, OLD, OLD).open() == ["baseline_outdated"]
    page = chat.serve(100, skewed(OLD), skewed(OLD)).findings()[-1]
    assert page.verdict == "acceptance_drop"
    assert chat.baseline("undo")["target"] == "v1"
    assert [each.id for each in chat.findings() if each.state == "open"] == [page.id]


def test_half_a_rollback_is_skew_against_the_adopted_baseline(chat):
    chat.serve(300, BETTER, BETTER).baseline("adopt", "v2")
    half = OLD | {"draft": "head-v2", "loss": 0.1}
    assert chat.serve(100, half, half).open() == ["version_skew"]


def test_it_accepts_the_loss_of_its_own_version_and_leaves_the_page_of_another_open(chat):
    worse, worst = {"target": "v2", "loss": 0.2}, {"target": "v3", "loss": 0.3}
    pages = {page.replicas: page.id for page in chat.serve(600, worse, worst).findings()}
    assert chat.baseline("adopt", "v2")["accepted"] == [pages["pod-0",]]
    still_open = [each.id for each in chat.serve(400, worse, worst).findings() if not each.ending]
    assert still_open == [pages["pod-1",]]


def test_the_probes_reference_follows_and_comes_back(sqlite_url, cli):
    chat = Judged(sqlite_url, cli)
    chat.serve(600, OLD, OLD).feed(chat.probes(OLD)).feed(chat.probes(BETTER))
    assert chat.serve(300, BETTER, BETTER).baseline("adopt", "v2")["probe_prompts"] == 48
    assert chat.feed(chat.probes(OLD, "pod-1")).open() == []
    page = chat.feed(chat.probes(NEW)).findings()[-1]  # it is only as good as the old pair was
    assert (page.verdict, page.grounds) == ("acceptance_drop", ("probes",))

    chat.baseline("reset")
    chat.baseline("undo")
    chat.baseline("undo")
    assert chat.feed(chat.probes(NEW)).open() == []
    assert chat.feed(chat.probes(skewed(OLD))).open() == ["acceptance_drop"]
    assert "no earlier baseline" in chat.refusal("undo")


def test_the_baseline_of_counters_follows_and_comes_back(sqlite_url, cli):
    chat = Judged(sqlite_url, cli)
    chat.feed(chat.windows(10, OLD, OLD)).feed(chat.windows(10, BETTER, BETTER))
    assert chat.baseline("adopt", "v2")["state"] == "provisional"
    assert chat.feed(chat.windows(10, OLD, BETTER)).open() == []
    assert chat.feed(chat.windows(10, NEW, NEW)).open() == ["unexplained"]
    assert chat.baseline("undo")["state"] == "provisional"
    assert chat.feed(chat.windows(10, OLD, OLD)).open() == []
    assert chat.feed(chat.windows(10, skewed(OLD), skewed(OLD))).open() == ["unexplained"]


@pytest.mark.parametrize("where", ["a stretch of time", "a replica"])
def test_a_silent_skew_in_part_of_the_records_is_not_learned(chat, where):
    if where == "a replica":
        chat.serve(900, NGRAM, NGRAM, skewed(NGRAM))
    else:
        chat.serve(300, NGRAM).serve(300, skewed(NGRAM)).serve(300, NGRAM)
    (ticket,) = chat.findings()
    new = chat.baseline(*shlex.split(ticket.next_command)[2:])
    (part,) = new["left_out"]
    assert part["replicas"] == (["pod-2"] if where == "a replica" else [])
    assert 300 <= part["records"] <= 400
    assert new["alpha"] == pytest.approx(0.5, abs=0.025)


def test_records_under_a_page_are_left_out_and_an_open_page_refuses(chat):
    page = chat.serve(200, skewed(OLD), skewed(OLD)).findings()[-1]
    assert page.id in chat.refusal("adopt", "v1")
    chat.serve(400, OLD, OLD)
    assert [part["finding"] for part in chat.baseline("adopt", "v1")["left_out"]] == [page.id]


def test_the_refusal_names_the_time_from_which_a_lower_level_can_be_adopted(chat):
    chat.serve(300, skewed(OLD), skewed(OLD))
    chat.baseline("adopt", "v1", *chat.refusal("adopt", "v1").split()[-2:])
    assert chat.serve(300, skewed(OLD), skewed(OLD)).open() == []


@pytest.mark.parametrize(
    ("phases", "name", "message"),
    [
        ([(100, NEW)], "v2", "100 of its requests were found in the store, and it takes 200"),
        ([(20, NEW)], "v7", "no version 'v7'"),
        ([(20, NEW)], "v", "write more of it"),
        ([(300, NEW), (20, {"target": "v2"})], "v2", "2 for 'v2,head-v2,eagle3', 3 for"),
        ([(300, skewed(NEW, 1))], "v2", "(dead_draft) is open"),
        ([(300, skewed(NEW, 1)), (50, OLD)], "v2", "its draft is dead"),
        ([(300, NEW | LOOPING)], "v2", "(degenerate_output) is open"),
        ([(300, NEW | LOOPING), (50, OLD)], "v2", "100% of its outputs loop, against 0%"),
        ([(250, NGRAM), (500, skewed(NGRAM, 0.2))], "ngram", "do clearly worse than its others"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(chat, phases, name, message):
    for count, pod in phases:
        chat.serve(count, pod, pod)
    assert message in chat.refusal("adopt", name)


def test_it_reads_a_bounded_part_of_a_large_store_from_all_over_the_version(chat, monkeypatch):
    for module in (records, blocks):
        monkeypatch.setattr(module, "BATCH_RECORDS", 10)
    monkeypatch.setattr(version_records, "LEAST_READ", 900)
    monkeypatch.setattr(adoption, "SAMPLE_RECORDS", 400)
    chat.serve(1000, OLD, OLD).serve(1000, NEW | {"mix": {"code": 1}})
    chat.serve(1000, NEW | {"mix": {"prose": 1}})
    read = []

    def counting(found):
        for block in blocks.spread(found):
            read.append(block.size)
            yield block

    monkeypatch.setattr(version_records, "spread", counting)
    code, prose = chat.baseline("adopt", "v2")["segments"]
    assert code["requests"] == pytest.approx(prose["requests"], rel=0.3)
    assert sum(read) < 1000


def test_the_route_wants_the_admin_token_and_ingest_goes_on_meanwhile(chat, monkeypatch):
    chat.serve(300, NEW, NEW)
    make, meanwhile = adoption.make_detector_set, []

    def slowly(*arguments, **keywords):
        records = chat.requests(100, NEW, NEW)
        post = threading.Thread(target=lambda: meanwhile.append(monitor.feed(records)))
        post.start()
        post.join()
        return make(*arguments, **keywords)

    monkeypatch.setattr(adoption, "make_detector_set", slowly)
    with running_monitor(chat.db_url, admin_token="secret") as monitor:
        question = {"url": "/api/v1/baselines/adopt", "content": json.dumps({"version": "v2"})}
        assert monitor.http.post(**question).status_code == 401
        answer = monitor.http.post(**question, headers={"Authorization": "Bearer secret"})
        assert (answer.json()["target"], meanwhile[0]["accepted"]) == ("v2", 100)
        monitor.feed(chat.requests(100, skewed(NEW), skewed(NEW)))
        assert (monitor.requests(), chat.open()) == (1100, ["acceptance_drop"])


def test_a_version_can_be_adopted_before_there_is_any_baseline(sqlite_url, cli):
    chat = Judged(sqlite_url, cli).serve(300, NEW, NEW)
    status, output, _ = cli("baseline", "adopt", "v2", "--db", sqlite_url)
    assert (status, "undo" in output) == (0, False)
    assert "no earlier baseline" in chat.refusal("undo")
    assert chat.serve(100, skewed(NEW), skewed(NEW)).open() == ["acceptance_drop"]


def test_a_store_of_commit_deb0b85_can_adopt_and_undo_back_to_its_own_reset(cli, tmp_path):
    path, packed = tmp_path / "old.db", Path(__file__).parent / "stores/deb0b85.db.xz"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    old, chat = Judged(str(path), cli), ("--deployment", "chat")
    (present,) = old.baseline("show", *chat)["baselines"]
    first = old.baseline("export", "--id", "1", *chat)
    expired = cli("baseline", "adopt", "v1", *chat, "--db", path)
    assert "0 of its requests were found" in expired[2]
    assert old.serve(300, NEW, NEW).baseline("adopt", "head-v2")["state"] == "provisional"
    assert old.baseline("undo", *chat)["alpha"] == present["alpha"]
    assert old.baseline("undo", *chat)["created_at"] == first["baseline"]["created_at"]


def test_a_change_that_gets_no_answer_is_not_said_to_have_failed(cli, monkeypatch):
    monkeypatch.setattr(sources, "_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        status, _, error = cli("baseline", "undo", "--monitor", url)
    assert (status, "may have made the change" in error) == (3, True)
