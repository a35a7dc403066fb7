"""Records of real vLLM with EAGLE-3 on an H100: a shift of traffic, a new target, router noise."""

import json
import lzma

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.slow
RUN = ROOT / "benchmarks/h100/skew"


@pytest.fixture(scope="module")
def records():
    lines = lzma.decompress((RUN / "records.jsonl.xz").read_bytes()).splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("hidden", [None, "workload"])
def test_replay_pages_for_the_new_target_within_60_requests_and_for_nothing_else(
    records, hidden, cli, tmp_path
):
    file = tmp_path / "records.jsonl"
    shown = ({name: value for name, value in r.items() if name != hidden} for r in records)
    file.write_text("\n".join(map(json.dumps, shown)))

    _, out, _ = cli("replay", file, "--json")

    report = json.loads(out)
    assert (report["records"], report["rejected"]) == (5500, 0)
    shift, skew = report["findings"]
    assert (shift["verdict"], shift["severity"]) == ("traffic_shift", "info")
    assert (skew["verdict"], skew["severity"]) == ("version_skew", "page")
    new = [r for r in records if r["target"] != records[0]["target"]]
    assert 0 < sum(r["ts"] <= skew["opened_at"] for r in new) <= 60


def test_noise_in_a_mixtures_routers_pages_within_100_requests_with_no_new_version(cli):
    file = RUN.with_name("routing") / "records-noise-4.jsonl.xz"
    records = [json.loads(line) for line in lzma.decompress(file.read_bytes()).splitlines()]
    assert len({(r["target"], r["draft"]) for r in records}) == 1

    (finding,) = json.loads(cli("replay", file, "--json")[1])["findings"]

    assert (finding["verdict"], finding["severity"]) == ("acceptance_drop", "page")
    assert 0 < sum(r["ts"] <= finding["opened_at"] for r in records[3000:]) <= 100
