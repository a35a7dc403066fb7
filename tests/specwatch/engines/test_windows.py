import math

from hypothesis import given
from hypothesis import strategies as st

from specwatch.engines.export import counts_at
from specwatch.engines.metrics import read_metrics
from specwatch.engines.replica import ScrapedReplica, why_unwatched
from specwatch.engines.sample import Buckets
from specwatch.engines.windows import Windows, record_of
from specwatch.record import inconsistency
from tests.support.captures import capture
from tests.support.pages import vllm_page


def windows_of(*pages):
    windows = Windows()
    return [windows.advance(*read_metrics(page)) for page in pages]


def steps_of(*pages):
    return [window and window.steps for window in windows_of(*pages)]


def sglang_page(length, tokens, rate=None):
    rate = (length - 1) / 3 if rate is None else rate
    return (
        f"sglang:spec_accept_length {length}\nsglang:spec_accept_rate {rate}\n"
        f'sglang:realtime_tokens_total{{mode="decode"}} {tokens}\n'
    )


def test_the_window_between_two_captures_is_a_valid_record_of_the_run():
    folder = "vllm-0.35-scripted-rust"  # its first page has no positions yet
    _, window = windows_of(*(capture(f"{folder}/metrics_{at}.txt") for at in ("before", "after")))
    record = record_of(window, 1.0, "chat")
    assert (record.totals.steps, record.totals.accepted, record.requests) == (260, 270, 22)
    assert inconsistency(record) is None


def test_an_idle_window_is_no_record():
    assert record_of(windows_of(vllm_page(9), vllm_page(9))[1], 1.0, "chat") is None


def test_after_a_restart_counters_count_from_0():
    assert steps_of(vllm_page(500), vllm_page(520), vllm_page(7), vllm_page(9)) == [None, 20, 7, 2]


def test_a_restart_is_seen_even_if_the_counters_have_caught_up():
    pages = (vllm_page(n, generation_tokens_created=at) for n, at in ((5, 1000), (8, 2000)))
    assert steps_of(*pages) == [None, 8]


def test_another_scrape_that_is_a_little_behind_is_no_restart():
    pages = (vllm_page(n, labels=f'job="{job}"') for n, job in ((500, "a"), (498, "b"), (510, "b")))
    assert steps_of(*pages) == [None, None, 12]


def test_a_series_that_is_missing_once_does_not_count_from_0():
    assert steps_of(vllm_page(500), "vllm:num_requests_running 0", vllm_page(520))[2] == 20


def test_a_page_written_in_the_middle_of_a_step_joins_the_next_window():
    torn = vllm_page(10, (3, 3, 3), spec_decode_num_accepted_tokens_total=12)
    windows = windows_of(vllm_page(10, (3, 3, 3)), torn, vllm_page(11, (4, 4, 4)))
    assert (windows[1], windows[2].accepted, windows[2].drafted) == (None, 3, 3)


@given(st.lists(st.lists(st.integers(1, 50), min_size=1, max_size=4), min_size=1, max_size=4))
def test_windows_add_up_to_all_that_was_counted_in_every_life_of_the_engine(lives):
    pages = [vllm_page(generation_tokens_created=1)] + [
        vllm_page(sum(life[: n + 1]), generation_tokens_created=number)
        for number, life in enumerate(lives, 1)
        for n in range(len(life))
    ]
    assert sum(steps_of(*pages)[1:]) == sum(map(sum, lives))


def test_a_gauge_counts_by_the_tokens_made_meanwhile_and_so_not_while_idle():
    _, busy, idle = windows_of(*(sglang_page(2.8, tokens) for tokens in (0, 280, 280)))
    assert (busy.estimated, busy.totals.steps, busy.totals.accepted) == (True, 100, 180)
    assert record_of(idle, 1.0, "chat") is None


def test_k_is_remembered_when_a_dead_draft_s_gauges_no_longer_give_it():
    _, dead = windows_of(sglang_page(2.8, 0), sglang_page(1.0, 100))
    assert (dead.totals.drafted, dead.totals.accepted) == (300, 0)


def test_gauges_that_never_give_k_need_the_setting():
    first, second = (read_metrics(sglang_page(2.5, tokens, rate=0))[0] for tokens in (0, 250))
    assert "scrape.k" in why_unwatched(ScrapedReplica(first, 0).advance(second, 5))
    assert ScrapedReplica(first, 0, k=4).advance(second, 5).totals.drafted == 400


def test_counters_that_ranks_share_are_no_cause_for_complaint_but_gauges_alone_are():
    page = 'sglang:generation_tokens_total 90\nsglang:spec_accept_length{dp_rank="1"} 2.5'
    shared, rank = read_metrics(page)
    assert why_unwatched(shared) is None
    assert "upgrade" in why_unwatched(rank)


def test_an_engine_with_requests_and_no_new_tokens_is_stalled():
    replica, stalls = ScrapedReplica(*read_metrics(vllm_page(5)), at=0), []
    for at, page in enumerate([(5, 0), (5, 1), (5, 1), (5, 1), (6, 1)], 1):
        replica.advance(*read_metrics(vllm_page(page[0], running=page[1])), at=at * 10)
        stalls.append(replica.stalled_s)
    assert stalls == [0, 0, 10, 20, 0]


def test_an_engine_that_counts_tokens_at_a_request_s_end_is_never_called_stalled():
    (sample,) = read_metrics("llamacpp:requests_processing 1\nllamacpp:tokens_predicted_total 5")
    assert ScrapedReplica(sample, 0).stalled_s is None


@given(st.lists(st.floats(0, 3), max_size=20))
def test_moved_buckets_are_exact_at_shared_edges_and_never_fall(seconds):
    theirs, ours = (0.3, 0.5, 1.0, math.inf), (0.001, 0.25, 0.5, 0.75, 1.0, 2.0)
    counts = tuple(sum(value <= edge for value in seconds) for edge in theirs)
    moved = counts_at(ours, Buckets(theirs, counts, sum(seconds)))
    assert (moved[2], moved[4], moved[6]) == counts[1:]
    assert moved == sorted(moved)
