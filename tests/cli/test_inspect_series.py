"""What `inspect` finds in a log over time, for each replica and rank, and what it must not."""

import random
import re

import pytest

from benchmarks.inspect_logs import FAULTS, Fleet
from tests.support.captures import capture, captures
from tests.support.logs import DEAD, HEALTHY, VIEWERS, WRAPS, counts, inspect, llama, sglang, vllm
from tests.support.pages import vllm_page

pytestmark = pytest.mark.slow

ENGINES = [vllm, sglang, llama]
FOREIGN, PROSE = (0.06, 0.012, 0.004), (0.5, 0.26, 0.12)


def series(engine, *spells, **more):
    """Each spell is a number of reports and their rates."""
    rates = [rates for reports, rates in spells for _ in range(reports)]
    return [line for tick, each in enumerate(rates) for line in engine(tick, each, **more)]


def fleet(engine, viewer, rates_of, ticks=4, replicas=3):
    return [
        viewer(replica, tick, line)
        for tick in range(ticks)
        for replica in range(replicas)
        for line in engine(tick, rates_of(replica, tick))
    ]


def second_is_dead(replica, tick):
    return DEAD if replica == 1 else HEALTHY


def shuffled(lines):
    return random.Random(1).sample(lines, len(lines))


def lengths(report):
    return [round(part.acceptance_length, 2) for part in report.replicas]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("viewer", VIEWERS)
def test_a_dead_replica_is_named_whatever_put_the_prefix_there(viewer, engine):
    report = inspect(shuffled(fleet(engine, VIEWERS[viewer], second_is_dead)))
    (problem,) = report.problems
    assert lengths(report) == [2.8, 1.0, 2.8]
    assert f"The draft of {report.replicas[1].name} is dead" in problem
    assert report.doubts == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("viewer", ["kubectl with times", "journald", "ray on one node"])
def test_wrapped_lines_read_like_whole_ones(viewer, wrap, engine):
    lines = fleet(engine, VIEWERS[viewer], second_is_dead, ticks=3, replicas=2)
    whole = inspect(lines)
    for width in (60, 80, 100, 132):
        assert inspect([WRAPS[wrap](line, width) for line in lines]) == whole, width


@pytest.mark.parametrize("order", [list, reversed, sorted, shuffled])
@pytest.mark.parametrize("pids", [0, 1], ids=["one process", "a process for each"])
def test_a_dead_rank_is_named_in_any_order_of_lines(order, pids):
    lines = [
        line
        for tick in range(4)
        for rank in range(4)
        for line in vllm(tick, DEAD if rank == 2 else HEALTHY, rank=rank, pid=7 + rank * pids)
    ]
    report = inspect(list(order(lines)))
    assert (counts(report), lengths(report)) == ((8000, 24_000, 10_800), [2.8, 2.8, 1.0, 2.8])
    assert report.problems[0].startswith("The draft of dp2 is dead")


def test_positions_go_to_their_own_request_among_those_of_one_second():
    lines = [line for rates in (HEALTHY, FOREIGN, PROSE) for line in llama(0, rates)]
    report = inspect(lines[::2] + lines[1::2] + llama(1))
    assert (report.steps, report.per_position[0]) == (2000, 1080 / 2000)


def test_several_api_servers_report_on_the_same_ranks():
    ticks = ((tick, rank, pid) for tick in range(3) for rank in (0, 1) for pid in (5, 6))
    lines = [line for tick, rank, pid in ticks for line in vllm(tick, rank=rank, pid=pid)]
    assert [part.name for part in inspect(lines).replicas] == ["dp0", "dp1"]


def test_sglang_names_its_rank_in_each_line():
    lines = series(sglang, (5, HEALTHY), rank=0) + series(sglang, (5, DEAD), rank=1)
    assert inspect(lines).problems[0].startswith("The draft of dp1 is dead")


def test_a_restart_or_a_line_number_makes_no_new_replica():
    lines = [*vllm(0, pid=5), *vllm(1, pid=5), *vllm(9, pid=6), *vllm(10, pid=6)]
    assert inspect(lines).replicas == []
    assert inspect([f"{number}:{line}" for number, line in enumerate(lines)]).replicas == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("order", [list, reversed, shuffled])
def test_a_dead_stretch_is_found_after_it_ended_and_at_the_very_end(engine, order):
    (over,) = inspect(list(order(series(engine, (30, HEALTHY), (6, DEAD), (30, HEALTHY))))).problems
    (last,) = inspect(list(order(series(engine, (100, HEALTHY), (5, DEAD))))).problems
    assert re.search(r"was dead from (06-30 09:45:00|5\.00|#31) until", over)
    assert "has died" in last


@pytest.mark.parametrize("engine", ENGINES)
def test_a_language_that_the_draft_never_saw_is_a_doubt_and_no_problem(engine):
    def rates_of(replica, tick):
        return FOREIGN if tick >= 10 + replica else HEALTHY

    report = inspect(fleet(engine, VIEWERS["kubectl"], rates_of, ticks=30))
    assert report.problems == []
    assert "a language that it never saw" in report.doubts[0]


def test_the_same_level_is_dead_where_the_others_work_or_nothing_ever_did():
    def rates_of(replica, tick):
        return FOREIGN if replica == 1 and tick > 5 else HEALTHY

    alone = inspect(series(vllm, (4, (0.055, *[0.0] * 14))))
    assert "chat-1 has died" in inspect(fleet(vllm, VIEWERS["kubectl"], rates_of, 16)).problems[0]
    assert alone.problems[0].startswith("The draft is dead")
    assert "specwatch check" in alone.next_steps[0]


def test_a_dead_replica_that_was_taken_away_is_not_said_to_work_again():
    gone = [f"a | {line}" for line in series(vllm, (9, HEALTHY), (6, DEAD))]
    (problem,) = inspect(gone + [f"b | {line}" for line in series(vllm, (90, HEALTHY))]).problems
    assert problem.startswith("The draft of a has died")


def test_a_replica_that_leaves_makes_no_fall():
    good = [f"a | {line}" for line in series(vllm, (15, HEALTHY), steps=3000)]
    poor = [f"b | {line}" for line in series(vllm, (40, PROSE), steps=3000)]
    report = inspect(good + poor)
    assert (report.problems, report.doubts) == ([], [])


def test_a_real_fall_is_a_doubt_with_its_time():
    report = inspect(capture("vllm-0.26-h100/server-eagle3.log"))
    assert report.doubts[0].startswith("Acceptance fell at 12-25 09:40:13")
    assert report.notes[0] == report.doubts[0]


def test_a_replica_under_its_peers_is_a_doubt_in_dumps_too():
    pages = [
        vllm_page(90_000, [round(90_000 * r) for r in rates]) for rates in [HEALTHY] * 3 + [PROSE]
    ]
    assert inspect(pages).doubts[0].startswith("Acceptance of dump 4 is under")


@pytest.mark.parametrize("engine", [vllm, sglang])
@pytest.mark.parametrize("running", [1, 32])
def test_drafting_that_stops_at_the_same_load_is_a_problem(engine, running):
    (problem,) = inspect(series(engine, (4, HEALTHY), (8, None), running=running)).problems
    assert problem.startswith("Drafting stopped from 06-30 09:40:40 on")


def test_no_drafts_under_more_load_is_only_a_doubt():
    busy = [line for tick in range(10, 20) for line in vllm(tick, None, running=60)]
    report = inspect(series(vllm, (10, HEALTHY)) + busy)
    assert report.problems == []
    assert "Nothing was drafted from 06-30 09:41:40 on" in report.doubts[0]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_jump_to_near_total_acceptance_points_at_the_outputs(engine):
    (problem,) = inspect(series(engine, (20, HEALTHY), (10, (0.99, 0.97, 0.95)))).problems
    assert "jumped to 97%" in problem
    assert "against 60%" in problem


def test_one_good_draft_token_is_no_jump():
    assert inspect(series(vllm, (20, (0.85,)), (10, (0.93,)))).problems == []


@pytest.mark.parametrize("engine", [vllm, llama])
@pytest.mark.parametrize("before", [0, 30])
def test_a_cliff_after_the_first_position_is_not_taken_for_too_large_a_k(engine, before):
    report = inspect(series(engine, (before, HEALTHY), (8, (0.8, 0.04, 0.0))))
    assert "cliff after the first position" in report.problems[0]
    assert "Try k" not in " ".join(report.notes)


def test_a_k_of_one_under_load_is_no_cliff():
    assert inspect(series(vllm, (10, (0.8, 0.0, 0.0)), k=1)).problems == []


def test_a_position_that_seldom_pays_is_advice():
    report = inspect(vllm_page(1000, (600, 300, 50)))
    assert (report.problems, "Try k=2" in report.notes[-1]) == ([], True)


@pytest.mark.parametrize("hits", [0, 40])
def test_a_prefix_cache_that_never_hits_is_noted(hits):
    prefill = f"[2026-06-30 09:40:00] Prefill batch, #new-token: 9000, #cached-token: {hits}, x"
    page = vllm_page(900, (700, 500, 300), prefix_cache_queries=9e5, prefix_cache_hits=hits)
    for text in (series(vllm, (20, HEALTHY), hit_rate=hits), [prefill] * 20 + sglang(0), page):
        assert ("prefix cache never hit" in " ".join(inspect(text).notes)) == (not hits)


def test_an_adaptive_sglang_is_not_called_dead_when_it_drafts_nothing():
    start = "[2026-06-30 09:39:00] server_args=ServerArgs(speculative_adaptive=True, tp_size=1)"
    report = inspect([start, *series(sglang, (10, HEALTHY), (20, DEAD))])
    assert (report.problems, "--speculative-adaptive" in report.doubts[0]) == ([], True)
    assert [step.split()[-2] for step in report.next_steps] == ["--tap"]


@pytest.mark.parametrize(
    "name",
    [n for n in captures("*/*.log") + captures("*/metrics*.txt") if not re.search("dead|skew", n)],
)
def test_no_healthy_capture_has_a_problem(name):
    assert inspect(capture(name)).problems == []


@pytest.mark.parametrize("seed", [1, 75, 93, 178, 1099, 5154, 5436])
def test_traffic_alone_makes_no_problem(seed):
    assert inspect(Fleet(seed).log()).problems == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_in_recorded_traffic(fault):
    assert re.search(FAULTS[fault], " ".join(inspect(Fleet(3, fault).log()).problems))
