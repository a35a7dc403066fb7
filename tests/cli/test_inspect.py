import asyncio
import gzip
import io
import json
import re
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specwatch.cli.inspect.inputs.sources import read_pasted
from specwatch.cli.inspect.render import render
from specwatch.cli.inspect.report import report_on
from specwatch.errors import BadInput
from tests.support.captures import capture, captures
from tests.support.logs import counts, inspect
from tests.support.pages import models, serving, vllm_page
from tests.support.processes import free_port

LOG, DUMP = "vllm-0.26-h100/server-eagle3.log", "vllm-0.26-h100/metrics-eagle3.txt"
STREAM, RESPONSE = "vllm-0.35-scripted/chat_stream.sse", "vllm-0.35-scripted/chat.json"


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


def log_line(accepted, rates, drafted=3000):
    return (
        "SpecDecoding metrics: Mean acceptance length: 0.00, Accepted throughput: 0.00 tokens/s, "
        f"Accepted: {accepted} tokens, Drafted: {drafted} tokens, "
        f"Per-position acceptance rate: {rates}, Avg Draft acceptance rate: 0.0%\n"
    )


HEALTHY, DEAD = log_line(1800, "0.800, 0.600, 0.400"), log_line(0, "0.000, 0.000, 0.000")


@pytest.mark.parametrize("end", ["", "\n", "\r\n\r\n"])
def test_a_cut_off_count_is_left_out_also_where_an_editor_ended_its_line(end):
    dump = capture(DUMP)
    report = inspect(dump[: dump.index("113791.0") + 3] + end)
    assert counts(report) == (57_670, None, None)


def test_a_gauge_on_the_last_line_is_not_taken_for_a_cut_off_count():
    dump = "sglang:num_running_reqs 3.0\nsglang:spec_accept_length 2.75"
    assert inspect(dump).acceptance_length == 2.75


@pytest.mark.parametrize(
    "paste",
    [prefixed("> "), prefixed("Jan 02 03:04:05 gpu1 app[7]: "), "Response: ".__add__, "$ ".__add__],
)
def test_a_response_that_is_laid_out_may_have_any_margin(paste):
    laid_out = json.dumps(json.loads(capture(RESPONSE)), indent=4)
    assert counts(inspect(paste(laid_out))) == counts(inspect(capture(RESPONSE)))


def test_the_reset_code_of_tput_is_no_part_of_a_number():
    assert inspect(capture(DUMP).replace("\n", "\x1b(B\x1b[m\n")) == inspect(capture(DUMP))


def test_json_has_the_totals_and_nothing_else_is_printed(cli, tmp_path):
    (tmp_path / "dump").write_text(capture(DUMP))
    status, out, err = cli("inspect", tmp_path / "dump", "--json")
    report = json.loads(out)
    assert (status, err, report["engine"], report["speculation"]) == (0, "", "vllm", True)
    assert (report["steps"], report["drafted"], report["accepted"]) == (57_670, 173_010, 113_791)
    assert report["alpha"] == 113_791 / (113_791 + 57_670 - 32_257)
    assert report["per_position"] == [count / 57_670 for count in (44_612, 36_922, 32_257)]


@pytest.mark.parametrize(
    ("log", "dump"),
    [
        (LOG, DUMP),
        (LOG.replace(".log", "-strong-skew.log"), DUMP.replace(".txt", "-strong-skew.txt")),
        ("vllm-0.32-ngram/server.log", "vllm-0.32-ngram/metrics_after.txt"),
        ("vllm-0.35-scripted-rust/server.log", "vllm-0.35-scripted-rust/metrics_after.txt"),
    ],
)
def test_a_log_adds_up_to_the_counters_of_its_run(log, dump):
    logged, counted = inspect(capture(log)), inspect(capture(dump))
    assert counts(logged) == counts(counted)
    assert logged.alpha == (counted.alpha and pytest.approx(counted.alpha, abs=0.001))


@pytest.mark.parametrize("name", captures("vllm*/*.log"))
def test_every_captured_log_gives_the_tokens_that_it_states(name):
    stated = [int(count) for count in re.findall(r"Accepted: (\d+) tokens", capture(name))]
    report = inspect(capture(name))
    assert (report.speculation, report.accepted or 0) == (bool(stated), sum(stated))


PASTED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "no comments": lambda text: re.sub(r"(?m)^#.*\n", "", text),
    "no last newline": str.rstrip,
    "a shell around it": lambda text: f"$ curl -si localhost:8000\nHTTP/1.1 200 OK\n\n{text}me:~$ ",
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "timestamps": prefixed("2026-12-25T09:39:43.123456789Z "),
    "kubectl": prefixed("[pod/chat-7d9f-x2k/vllm] 2026-12-25T09:39:43.1Z "),
    "stern": prefixed("\x1b[32mchat-7d9f-x2k\x1b[0m \x1b[2mvllm\x1b[0m "),
    "compose": prefixed("vllm-1  | "),
    "journal": prefixed("Dec 25 09:39:43 gpu-3 vllm[812]: "),
    "grep": lambda text: re.sub(r"(vllm:|Accepted|usage)", "\x1b[01;31m\x1b[K\\1\x1b[m", text),
}


@pytest.mark.parametrize("name", [LOG, DUMP, STREAM, RESPONSE])
@pytest.mark.parametrize("way", PASTED)
def test_pasted_text_reads_like_the_clean_one(name, way):
    clean, pasted = inspect(capture(name)), inspect(PASTED[way](capture(name)))
    assert (counts(pasted), pasted.per_position) == (counts(clean), clean.per_position)


@pytest.mark.parametrize("pack", [lambda text: gzip.compress(text.encode()), "utf-16", "utf-8"])
def test_standard_input_may_be_packed_or_from_powershell(cli, monkeypatch, pack):
    data = pack(capture(LOG)) if callable(pack) else capture(LOG).encode(pack)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert json.loads(cli("inspect", "-", "--json")[1])["accepted"] == 113_791


def test_an_archive_that_is_cut_off_gives_what_it_has_and_says_so(cli, tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(capture(LOG).encode() + b"\n" * 5000)[:-1])
    report = json.loads(cli("inspect", tmp_path / "log", "--json")[1])
    assert report["accepted"] == 113_791
    assert "cut off" in " ".join(report["notes"])


@pytest.mark.slow
@given(st.integers(0, len(DEAD)))
def test_a_log_cut_anywhere_loses_at_most_its_last_line(length):
    report = inspect(HEALTHY + DEAD[:length])
    assert counts(report) in ((1000, 3000, 1800), (2000, 6000, 1800))


@pytest.mark.slow
@given(st.integers(90, 1200))
def test_a_dump_cut_anywhere_never_shows_a_wrong_figure(length):
    whole = vllm_page(57_670, (44_612, 36_922, 32_257))
    report, full = inspect(whole[:length]), inspect(whole)
    for name in ("steps", "drafted", "accepted", "alpha", "per_position"):
        assert getattr(report, name) in (None, getattr(full, name))


def test_a_response_laid_out_by_jq_reads_like_the_raw_one():
    laid_out = json.dumps(json.loads(capture(RESPONSE)), indent=2)
    assert counts(inspect(laid_out)) == (17, 51, 14)


def test_several_responses_add_up():
    text = "\n".join(map(capture, (RESPONSE, STREAM, STREAM)))
    assert counts(inspect(text)) == (17 + 2 * 13, 51 + 2 * 39, 14 + 2 * 20)


def test_a_stream_without_stats_knows_nothing_and_names_the_flag():
    report = inspect(capture("vllm-0.35-scripted/chat_stream_plain.sse"))
    assert (report.speculation, *counts(report)) == (None, None, None, None)
    assert "--per-request-spec-decode-metrics" in report.next_steps[0]


def test_speculation_that_is_off_has_no_figures():
    report = inspect(capture("vllm-0.26-h100/metrics-plain.txt"))
    assert (report.speculation, report.accepted, report.per_position) == (False, None, None)
    assert "speculation is off" in render(report)


def test_the_log_of_0_8_5_lacks_the_bonus_token_in_its_length():
    line = (
        "SpecDecoding metrics: Draft acceptance rate: 60.0%, Mean acceptance length: 1.80, "
        "Accepted: 180 tokens, Drafted: 300 tokens, "
        "Per-position acceptance rate: 0.800, 0.600, 0.400"
    )
    assert inspect(line).acceptance_length == 2.8


def test_the_log_of_v0_has_running_totals_and_a_wrong_count_of_accepted_tokens():
    line = (
        "Speculative metrics: Draft acceptance rate: 0.900, System efficiency: 0.500, Number of "
        "speculative tokens: 5, Number of accepted tokens: 999, Number of draft tokens: {}, "
        "Number of emitted tokens: {}.\n"
    )
    assert counts(inspect(line.format(500, 300) + line.format(1000, 600))) == (200, 1000, 400)


@pytest.mark.parametrize("rates", [(0.70, 0.55), (0.60, 0.40)], ids=["with bonus", "without"])
def test_sglang_s_log_gives_one_rate_in_every_version_and_no_counts(rates):
    line = (
        "[2026-12-25 09:00:00 TP0] Decode batch, #running-req: {}, #token: 90, token usage: 0.01, "
        "accept len: {:.2f}, accept rate: {:.2f}, gen throughput (token/s): 99.00, #queue-req: 0\n"
    )
    report = inspect(line.format(1, 2.8, rates[0]) + line.format(2, 2.2, rates[1]))
    assert (report.engine, report.k, report.steps, report.alpha) == ("sglang", 3, None, None)
    assert (report.acceptance_length, report.acceptance_rate) == pytest.approx((2.4, 1.4 / 3))


def test_llama_cpp_s_log_has_steps_in_its_statistics_or_its_mean_length():
    assert counts(inspect(capture("llama.cpp-b9222/server.log"))) == (20, 76, 40)
    line = "draft acceptance = 0.50000 (   20 accepted /    40 generated), mean len =  3.00"
    assert counts(inspect(line)) == (10, 40, 20)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (capture("vllm-0.32-dead-draft/metrics_after.txt"), "The draft is dead"),
        (capture("vllm-0.32-dead-draft/chat_stream.sse"), "a dead draft looks like this"),
        (HEALTHY * 3 + DEAD, "The draft has died"),
        (f"[pod/a/x] {HEALTHY}[pod/b/x] {DEAD}", "The draft of b is dead"),
        (vllm_page(1000, (200, 50, 10)), "only 1.26 tokens"),
        (vllm_page(1000, (999, 999, 999)), "read a few outputs"),
        (vllm_page(1000, (800, 600, 400), num_requests_waiting=12), "12 requests were waiting"),
    ],
    ids=lambda value: value[:30],
)
def test_it_says_what_looks_wrong(text, problem):
    assert problem in " ".join(inspect(text).problems)


@pytest.mark.parametrize("text", [capture(DUMP), HEALTHY * 50], ids=["dump", "log"])
def test_a_healthy_engine_has_no_problems(text):
    assert inspect(text).problems == []


@pytest.mark.slow
def test_a_long_log_is_shown_in_a_screenful_that_keeps_every_step():
    report = inspect(HEALTHY * 1000)
    assert len(report.timeline) <= 24
    assert sum(part.steps for part in report.timeline) == report.steps


def test_a_name_cannot_send_codes_to_the_terminal(cli, tmp_path):
    (tmp_path / "dump").write_text(vllm_page(9).replace("chat", "\x1b]0;title\x07"))
    assert "\\x1b]0;title\\x07" in cli("inspect", tmp_path / "dump")[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Dear diary,\n", "is no /metrics dump, log or response"),
        (b"go_goroutines 12\n", "is no /metrics dump, log or response"),
        (bytes(range(256)), "is no /metrics dump, log or response"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (capture(RESPONSE)[:900].encode(), "cut off"),
        (capture("vllm-0.35-scripted/err_too_long.json").encode(), "is an error response"),
        (None, "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_anything_else_gets_one_clear_line(cli, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    status, out, err = cli("inspect", tmp_path / "input", "--json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.slow
@given(st.data())
def test_damaged_input_is_reported_on_or_refused(data):
    text = data.draw(st.sampled_from([HEALTHY * 2, vllm_page(9, (5, 3, 1)), capture(RESPONSE)]))
    for number in data.draw(st.lists(st.sampled_from(re.findall(r"\d+", text)), max_size=3)):
        text = text.replace(number, data.draw(st.sampled_from(["0", "", "7", "9" * 14, "-1"])), 1)
    try:
        report = inspect(text)
    except BadInput:
        return
    assert render(report)
    assert all(
        0 <= rate <= 1 for rate in [report.acceptance_rate or 0, *(report.per_position or [])]
    )


@pytest.mark.parametrize("path", ["", "/v1", "/metrics"])
async def test_any_url_of_an_engine_will_do(cli, path):
    pages = {"/v1/models": models("vllm"), "/version": '{"version": "0.35.0"}'}
    async with serving(pages | {"/metrics": vllm_page(10, (8, 6, 4))}) as site:
        status, out, _ = await asyncio.to_thread(cli, "inspect", site.url + path)
    assert (status, out.splitlines()[0]) == (0, "vLLM 0.35.0 counters: chat, k=3")
    assert f"specwatch up --upstream {site.url}\n" in out


async def test_tensorrt_llm_s_metrics_page_is_not_read_even_when_it_is_named(cli):
    page = "trtllm_spec_decode_num_draft_tokens_total 300"
    async with serving({"/v1/models": models("tensorrt_llm"), "/prometheus/metrics": page}) as site:
        status, _, _ = await asyncio.to_thread(cli, "inspect", f"{site.url}/metrics")
    assert status == 0
    assert "/metrics" not in site.asked


def test_an_engine_that_is_down_cannot_be_told(cli):
    status, _, err = cli("inspect", f"127.0.0.1:{free_port()}")
    assert (status, "connection refused" in err) == (3, True)


def test_tokens_that_were_not_verified_do_not_lower_alpha():
    line = log_line(1200, "0.700, 0.500, 0.000")
    assert inspect(line).alpha == pytest.approx(1200 / 2200)
    assert (
        inspect(line.replace("Per-position", "Verified: 2000 tokens, Per-position")).alpha is None
    )


def timed(*lines, first="06-30 09:40:00"):
    start = datetime.fromisoformat(f"2026-{first}")
    times = (start + timedelta(seconds=10 * number) for number in range(len(lines)))
    return [f"INFO {time:%m-%d %H:%M:%S} {line}" for time, line in zip(times, lines, strict=True)]


@pytest.mark.parametrize("first", ["06-30 09:40:00", "12-31 23:59:40"])
@pytest.mark.parametrize("order", [(4, 3, 2, 1, 0), (3, 0, 4, 2, 1)], ids=["reversed", "shuffled"])
def test_a_log_in_any_order_shows_the_same_fall(first, order):
    lines = timed(HEALTHY, HEALTHY, HEALTHY, DEAD, DEAD, first=first)
    report = inspect("".join(lines[number] for number in order))
    assert report == inspect("".join(lines))
    assert "The draft has died" in " ".join(report.problems)


def test_a_real_log_reads_the_same_newest_first():
    newest_first = "\n".join(capture(LOG).splitlines()[::-1])
    assert inspect(newest_first).timeline == inspect(capture(LOG)).timeline


def trtllm_response(length):
    return json.dumps({"choices": [{"index": 0, "avg_decoded_tokens_per_iter": length}]}) + "\n"


@pytest.mark.parametrize(
    "text",
    [trtllm_response(1.01), trtllm_response(1.2), trtllm_response(3.0), vllm_page(2, (2, 1, 1))],
    ids=["next to nothing accepted", "little accepted", "much accepted", "two steps"],
)
def test_one_request_is_called_neither_dead_nor_weak_nor_fine(text):
    shown = " ".join(render(inspect(text)).split())
    assert not any(words in shown for words in ("is dead", "seldom pays", "Nothing, as far"))
    assert "too little" in shown or "may be chance" in shown


@pytest.mark.parametrize(
    "lengths", [[4.0], [2.0] * 20 + [4.0] * 3], ids=["one", "a few at the end"]
)
def test_a_few_responses_that_accept_everything_are_no_loop(lengths):
    parsed = read_pasted(map(trtllm_response, lengths), "the text")
    assert report_on(parsed, default_k=3).problems == []


def test_many_responses_without_counts_do_show_a_dead_draft():
    assert "The draft is dead" in inspect(trtllm_response(1.01) * 20).problems[0]
