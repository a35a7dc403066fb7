import gzip
import json
import re
import subprocess
import sys

import msgspec
import pytest

from benchmarks.drift.streams import Stream
from specwatch.collector.tap_records import observation_of
from specwatch.record import Record
from specwatch.tap_messages import Finished

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lines():
    """A baseline, and then a strong skew."""
    stream = Stream()
    records = [*stream.baseline(2000), *stream.traffic(200, "strong")]
    return [msgspec.json.encode(record) for record in records]


@pytest.fixture
def replay(cli, tmp_path):
    def run(data, *flags):
        path = tmp_path / "requests.jsonl"
        path.write_bytes(data if isinstance(data, bytes) else b"\n".join(data) + b"\n")
        return cli("replay", path, *flags)

    return run


def test_a_skew_is_reported_as_json_in_the_records_own_time(replay, lines):
    status, out, err = replay(lines, "--json")
    report = json.loads(out)
    (finding,) = report["findings"]
    assert (status, err, report["records"], report["rejected"]) == (0, "", 2200, 0)
    assert (finding["verdict"], finding["deployment"]) == ("version_skew", "eagle3")
    times = [json.loads(line)["ts"] for line in lines[2000:2040]]
    assert finding["opened_at"] in times
    assert finding["requests"] > 150


def test_the_report_for_people_gives_the_verdict_and_its_evidence(replay, lines):
    _, out, _ = replay(lines)
    for text in ("2,200 records", "PAGE  version_skew  open", "target v1 → v2-strong", "pod-0"):
        assert text in out
    assert "audit explain" not in out


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines),
        lambda lines: gzip.compress(b"\n".join(lines)),
    ],
    ids=["BOM, CRLF and blank lines", "gzip"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(replay, lines, save):
    assert replay(save(lines), "--json") == replay(lines, "--json")


def test_bad_lines_are_named_without_being_quoted_and_the_rest_are_kept(replay, lines):
    bad = b'{"ts": 1, "model": "m", "k": 3, "accepted": [4], "prompt": "a secret"}'
    status, out, err = replay(b"\n".join([b"a title", *lines[:5], bad, *lines[5:]])[:-9], "--json")
    report = json.loads(out)
    assert (status, report["records"], report["rejected"]) == (0, 2199, 3)
    assert len(report["findings"]) == 1
    first, second, last = err.splitlines()
    assert "line 1: not JSON" in first
    assert "line 7: a step accepted 4 tokens but `k` is 3" in second
    assert "line 2202: the line is cut off" in last
    assert "secret" not in out + err


@pytest.mark.parametrize("data", [b"", b"ts,model\n1,chat\n2,chat\n"])
def test_a_file_without_a_record_is_refused_in_one_line(replay, data):
    status, out, err = replay(data)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "holds no record" in err


def test_a_missing_file_is_refused_in_one_line(cli, tmp_path):
    status, _, err = cli("replay", tmp_path / "absent")
    assert (status, err) == (
        2,
        f"specwatch: cannot read {tmp_path}/absent: No such file or directory\n",
    )


def test_it_says_when_the_baseline_was_never_completed_and_a_smaller_one_helps(replay, lines):
    assert "never completed (700 of 2,000 requests)" in replay(lines[1500:])[1]
    assert "version_skew" in replay(lines[1500:], "--reference", 500)[1]


def test_each_deployment_has_its_own_baseline(replay, lines):
    other = [line.replace(b'"model":"eagle3"', b'"model":"other"') for line in lines[:100]]
    report = json.loads(replay(other + lines, "--json")[1])
    assert [d["baseline"] for d in report["deployments"]] == ["learning", "pinned"]


def test_prompts_sort_the_traffic_and_never_reach_the_store(replay, cli, lines, tmp_path):
    def with_prompt(number, line):
        record = json.loads(line)
        prose = record.pop("workload") == "prose"
        text = f"Tell the tale of zanzibar {number}." if prose else f"zanzibar[{number}] = {{\n"
        return json.dumps(record | {"prompt": [{"role": "user", "content": text}]}).encode()

    db = f"sqlite:///{tmp_path}/store.db"
    data = [with_prompt(*numbered) for numbered in enumerate(lines)]
    (finding,) = json.loads(replay(data, "--json", "--db", db)[1])["findings"]
    assert finding["segments"][0]["segment"].startswith("~code")
    assert finding["id"] == json.loads(replay(data, "--json")[1])["findings"][0]["id"]
    assert finding["id"] in cli("audit", "findings", "--db", db)[1]
    status, stored, _ = cli("audit", "records", "--db", db)
    assert (status, "text-1" in stored, "zanzibar" in stored) == (0, True, False)


def test_a_dash_reads_standard_input_and_loads_no_store_or_server(lines):
    command = [sys.executable, "-X", "importtime", "-m", "specwatch", "replay", "-", "--json"]
    done = subprocess.run(command, input=b"\n".join(lines), capture_output=True, check=True)
    assert json.loads(done.stdout)["records"] == 2200
    assert not any(name in done.stderr for name in (b"sqlalchemy", b"fastapi", b"scipy.stats"))


def test_token_ids_are_reduced_as_the_tap_does_and_never_reach_the_store(replay, cli, tmp_path):
    prompt, output = list(range(31_337, 31_737)), [41_999, 42_000] * 40
    line = {"ts": 1, "model": "m", "k": 3, "accepted": [1, 2]}
    line |= {"prompt_token_ids": prompt, "output_token_ids": output}
    db = f"sqlite:///{tmp_path}/store.db"
    assert replay([json.dumps(line).encode()], "--db", db)[0] == 0
    stored = cli("audit", "records", "--db", db)[1]
    record = msgspec.json.decode(stored, type=Record)
    finished = Finished(
        request_id="a", finish_reason="stop", accepted=[1, 2], drafted=[3, 3], prompt_tokens=400,
        output_tokens=80, prompt_head=prompt[:64], prompt_tail=prompt[-256:], output_tail=output,
    )  # fmt: skip
    tapped = observation_of(finished, "pod", 3, None).record
    assert (record.features.vector, record.features.output) == (
        tapped.features.vector,
        tapped.features.output,
    )
    assert (record.prompt_tokens, record.output_tokens) == (400, 80)
    assert record.repetition == tapped.repetition > 0.9
    assert not any(text in stored for text in ("31337", "41999", "token_ids"))


def test_requests_that_are_all_alike_give_no_interval_without_width(replay):
    def alike(ts, target, accepted):
        fields = {"ts": ts, "model": "m", "target": target, "k": 3, "accepted": accepted * 20}
        return json.dumps(fields).encode()

    before = [alike(ts, "v1", [3, 1, 2]) for ts in range(6000)]
    after = [alike(ts, "v2", [1, 0]) for ts in range(6000, 7000)]
    out = replay(before + after, "--reference", 6000)[1]
    low, high = re.search(r"like for like \((\S+) to (\S+)\)", out).groups()
    assert float(low) < float(high)
