import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Counter, generate_latest
from prometheus_client.openmetrics.exposition import generate_latest as generate_openmetrics

from specwatch.engines.metrics import read_metrics
from tests.support.captures import capture, captures
from tests.support.pages import vllm_page
from tests.support.processes import metric

STEPS = "vllm:spec_decode_num_drafts_total"


@pytest.mark.parametrize("name", captures("vllm*/metrics*.txt"))
def test_a_captured_page_gives_what_the_reference_parser_reads(name):
    page = capture(name)
    (sample,) = read_metrics(page.encode())
    assert sample.engine == "vllm"
    assert sample.speculation == ("spec_decode" in page)
    for value, series in (
        (sample.steps, STEPS),
        (sample.drafted, "vllm:spec_decode_num_draft_tokens_total"),
        (sample.accepted, "vllm:spec_decode_num_accepted_tokens_total"),
        (sample.output_tokens, "vllm:generation_tokens_total"),
        (sample.finished, "vllm:request_success_total"),
        (sample.first_token.counts[-1], "vllm:time_to_first_token_seconds_count"),
    ):
        assert value == metric(page, series)
    assert sum(sample.position_accepted or ()) == (sample.accepted or 0)


@pytest.mark.parametrize(
    "line",
    [
        f"{STEPS} 1700",
        f"{STEPS}{{}} 1.7e+03",
        f'{STEPS}{{a="b",}} 1700.0 1790000000000',
        f'{STEPS}{{a="b"}} 1700 # {{trace_id="9"}} 3',
        f'{STEPS}{{a="}} 5 \\" {{"}} 1700',
        f'{STEPS} {{ a = "b" }}\t1700\r',
        "vllm_spec_decode_num_drafts_total 1700",
        "vllm:spec_decode_num_drafts 1700",
        f"{STEPS} 1700\nvllm:spec_decode_num_drafts_created 1.79e+09",
        f"# HELP {STEPS} 5\n{STEPS} 1700\n# EOF",
    ],
)
def test_every_spelling_of_a_series_reads_the_same(line):
    assert [sample.steps for sample in read_metrics(line)] == [1700]


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "1e400", "x"])
def test_a_value_that_no_count_can_have_is_absent(value):
    (sample,) = read_metrics(f"{STEPS} {value}\nvllm:num_requests_running 1")
    assert sample.steps is None


def test_each_data_parallel_rank_is_a_sample():
    page = "".join(vllm_page(steps=rank + 1, labels=f'engine="{rank}"') for rank in (10, 2, 0))
    assert [(s.rank, s.steps) for s in read_metrics(page)] == [(0, 1), (2, 3), (10, 11)]


def test_a_lone_rank_has_no_number():
    assert [sample.rank for sample in read_metrics(vllm_page())] == [None]


def test_of_a_page_given_twice_the_later_counts():
    assert [s.steps for s in read_metrics(vllm_page(steps=5) + vllm_page(steps=8))] == [8]


@pytest.mark.parametrize("label", ["job", "prometheus_replica", "instance"])
def test_a_pod_that_is_scraped_twice_counts_once(label):
    page = "".join(vllm_page(steps=5, labels=f'pod="a",{label}="{value}"') for value in "xy")
    assert [(sample.target, sample.steps) for sample in read_metrics(page)] == [("a", 5)]


def test_pods_of_one_name_in_two_namespaces_are_two():
    page = "".join(vllm_page(labels=f'pod="a",namespace="{name}"') for name in ("prod", "test"))
    assert [sample.target for sample in read_metrics(page)] == ["prod/a", "test/a"]


def test_another_program_s_page_gives_no_sample():
    assert read_metrics("process_cpu_seconds_total 3\nmy_vllm:num_requests_running 1\n") == []


@pytest.mark.slow
@given(
    model=st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20),
    steps=st.integers(0, 2**40),
    write=st.sampled_from([generate_latest, generate_openmetrics]),
)
def test_whatever_the_official_client_writes_is_read_back(model, steps, write):
    registry = CollectorRegistry()
    Counter(STEPS, "", ["model_name"], registry=registry).labels(model).inc(steps)
    assert [(s.model, s.steps) for s in read_metrics(write(registry))] == [(model, steps)]


@given(st.permutations(vllm_page(9, (5, 3, 1), requests=2).splitlines()))
def test_the_order_of_lines_does_not_matter(lines):
    assert read_metrics("\n".join(lines)) == read_metrics(vllm_page(9, (5, 3, 1), requests=2))


@given(st.data())
def test_a_damaged_page_never_gives_impossible_totals(data):
    page = bytearray(vllm_page(9, (5, 3, 1)).encode())
    for _ in range(data.draw(st.integers(1, 5))):
        at = data.draw(st.integers(0, len(page)))
        page[at : at + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=4))
    for totals in filter(None, (sample.totals for sample in read_metrics(bytes(page)))):
        assert 0 <= totals.accepted <= totals.drafted
