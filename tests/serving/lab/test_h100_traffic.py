"""Records of a published model on public prompts: new kinds of traffic, then a stale head."""

import json
import lzma

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.slow
RUN = ROOT / "benchmarks/h100/traffic"
PHASES = {p["name"]: p for p in json.loads((RUN / "result.json").read_text())["phases"]}


@pytest.fixture(scope="module")
def records():
    lines = lzma.decompress((RUN / "records.jsonl.xz").read_bytes()).splitlines()
    return [json.loads(line) for line in lines]


def is_in(phase, ts):
    return PHASES[phase]["began_at"] < ts <= PHASES[phase]["ended_at"]


def requests_of(phase, records):
    return [r for r in records if is_in(phase, r["ts"]) and "probe" not in r]


def replay(records, cli, tmp_path):
    file = tmp_path / "records.jsonl"
    file.write_text("\n".join(map(json.dumps, records)))
    report = json.loads(cli("replay", file, "--json")[1])
    assert (report["records"], report["rejected"]) == (len(records), 0)
    return report["findings"]


def test_other_languages_open_a_ticket_and_no_page(records, cli, tmp_path):
    so_far = [r for r in records if r["ts"] <= PHASES["languages"]["ended_at"]]
    findings = replay(so_far, cli, tmp_path)
    (misfit,) = [finding for finding in findings if finding["severity"] != "info"]
    assert (misfit["verdict"], misfit["severity"]) == ("draft_misfit", "ticket")
    assert is_in("languages", misfit["opened_at"])
    assert misfit["observed_alpha"] < 0.25


@pytest.mark.parametrize("probes", [True, False])
def test_the_only_page_is_for_the_stale_head_and_the_rollback_ends_it(
    records, probes, cli, tmp_path
):
    findings = replay([r for r in records if probes or "probe" not in r], cli, tmp_path)
    (page,) = [finding for finding in findings if finding["severity"] == "page"]
    assert (page["verdict"], page["ending"]) == ("version_skew", "rolled_back")
    assert 0 < sum(r["ts"] <= page["opened_at"] for r in requests_of("stale", records)) <= 300
    assert is_in("rollback", page["resolved_at"])
