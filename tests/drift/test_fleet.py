"""Many replicas, and clients that do not behave."""

import pytest

from benchmarks.drift import scenarios
from benchmarks.drift.streams import mostly
from tests.support.drift import Watched, learned, requests_between

pytestmark = pytest.mark.slow


def serve_fleet(watched, count, bad, *, replicas=10, **fields):
    """The replicas numbered in `bad` are strongly skewed."""
    stream = watched.stream
    for good, skewed in zip(stream.rows(count), stream.rows(count, "strong"), strict=True):
        number = stream.random.randrange(replicas)
        row = skewed if number in bad else good
        watched.feed([stream.record(row, replica=f"pod-{number}", **fields)])
    return watched


@pytest.mark.parametrize("silent", [True, False])
@pytest.mark.parametrize("bad", [{3}, {1, 2, 5, 7, 8}])
def test_the_bad_replicas_among_ten_are_named_and_no_others(bad, silent):
    watched = learned(replicas=10)
    changed_at = watched.stream.now
    finding = serve_fleet(watched, 2000, bad, silent=silent).finding
    assert finding.replicas == tuple(f"pod-{number}" for number in sorted(bad))
    assert requests_between(changed_at, finding.opened_at) <= 500
    assert finding.length_change_ratio.value == pytest.approx(-0.29, abs=0.04)
    resolved = watched.serve(2500).finding
    assert (resolved.state, resolved.replicas) == ("resolved", finding.replicas)


@pytest.mark.parametrize("silent", [True, False])
def test_a_rolling_update_of_200_replicas_and_its_roll_back_are_one_finding(silent):
    watched = learned(replicas=200)
    for updated in (*range(10, 200, 20), *[200] * 8):
        serve_fleet(watched, 400, range(updated), replicas=200, silent=silent)
    assert len(watched.finding.replicas) == 200
    for updated in range(180, 0, -20):
        serve_fleet(watched, 400, range(updated), replicas=200, silent=silent)
    assert watched.finding.state == "open"
    assert watched.serve(12_000).finding.state == "resolved"


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.parametrize("dead_replicas", [1, 3])
def test_a_dead_draft_is_not_laid_on_replicas_whose_batches_came_between(
    has_baseline, dead_replicas
):
    watched = learned(replicas=4) if has_baseline else Watched(replicas=4).serve(100)
    watched.serve(30, replica="pod-3").serve(1, replica="pod-3", accepted=[0] * 20)
    for _ in range(6):
        for number in range(dead_replicas):
            watched.serve(30, replica=f"pod-{number}", accepted=[0] * 50)
        watched.serve(30, replica="pod-3")
    assert watched.finding.verdict == "dead_draft"
    assert watched.finding.replicas == tuple(f"pod-{n}" for n in range(dead_replicas))


@pytest.mark.parametrize("strays", [1, 2, 3])
def test_a_fall_is_not_laid_on_the_replica_whose_batch_came_just_before(strays):
    watched = learned(replicas=4)
    watched.serve(strays, replica="pod-3", accepted=[0, 1, 0] * 10)
    watched.serve(60, replica="pod-0", accepted=[0] * 30).serve(60, replica="pod-3")
    assert watched.finding.replicas == ("pod-0",)


def test_a_dead_draft_on_200_replicas_is_one_finding_that_keeps_all_their_names():
    watched = learned(replicas=200).serve(3000, accepted=[0] * 50).serve(8000)
    assert (watched.finding.verdict, watched.finding.state) == ("dead_draft", "resolved")
    assert len(watched.finding.replicas) == 200


def test_200_healthy_replicas_raise_nothing():
    assert learned(replicas=200).serve(20_000).findings == []


def test_two_bad_versions_are_two_findings():
    watched = learned(replicas=2)
    for _ in range(50):
        watched.serve(1, "strong", replica="pod-0", target="v2")
        watched.serve(1, "strong", replica="pod-1", target="v3")
    assert sorted(finding.replicas for finding in watched.pages) == [("pod-0",), ("pod-1",)]


def test_a_bad_replica_that_ships_in_large_batches_is_named_alone_and_does_not_flap():
    watched = learned(replicas=10)
    for number in list(range(10)) * 6:
        arm = "strong" if number == 4 else "aligned"
        watched.serve(60, arm, silent=True, replica=f"pod-{number}")
        assert {finding.replicas for finding in watched.findings} <= {("pod-4",)}
    assert watched.finding.state == "open"


def test_a_finding_resolves_when_its_replica_is_taken_away():
    watched = serve_fleet(learned(replicas=10), 1000, {9}, silent=True)
    assert serve_fleet(watched, 4000, (), replicas=9).finding.ending == "gone"


def test_replicas_with_sticky_traffic_raise_nothing():
    watched = learned()
    for row in watched.stream.rows(12_000):
        watched.feed([watched.stream.record(row, replica=f"{row.domain}-{row.temperature}")])
    assert watched.findings == []


def test_after_a_restart_the_short_requests_that_finish_first_raise_no_page():
    watched = learned()
    for _ in range(3):
        rows = sorted(watched.stream.rows(1000), key=lambda row: len(row.accepted))
        watched.feed(
            watched.stream.record(row, replica=f"pod-{watched.stream.sent // 1000}") for row in rows
        )
    assert watched.pages == []


def test_a_retrying_client_does_not_page():
    watched = learned()
    assert watched.feed(scenarios.retrying_client(watched.stream)).pages == []


def test_retries_are_known_by_their_steps_when_no_client_is_named():
    watched = Watched().learn(client=None)
    worst = {
        "accepted": [0] * 40 + [1, 0, 2],
        "prompt_tokens": 77,
        "temperature": 0,
        "output_tokens": 47,
    }
    for _ in range(600):
        watched.serve(1, client=None).serve(1, client=None, workload="prose", **worst)
    assert watched.pages == []


def test_a_storm_of_one_request_that_drowns_all_others_is_told_as_blindness():
    watched = learned()
    (row,) = watched.stream.rows(1, "strong", lambda row: len(row.accepted) > 40)
    watched.feed(watched.stream.record(row, silent=True) for _ in range(2000))
    assert watched.pages == []
    assert watched.detector.status().unscored_ratio > 0.99


def test_a_client_with_many_hard_prompts_does_not_page_and_does_not_hide_a_skew():
    watched = learned()
    for arm, pages in (("aligned", 0), ("strong", 1)):
        rows = zip(watched.stream.rows(1500, arm), watched.stream.rows(1500, "strong"), strict=True)
        for usual, hard in rows:
            watched.feed([watched.stream.record(usual, silent=True)])
            watched.feed([watched.stream.record(hard, silent=True, client="batch-job")])
        assert len(watched.pages) == pages


@pytest.mark.parametrize("in_baseline", [{"client": "gateway"}, {}], ids=["always", "put in later"])
def test_all_traffic_from_one_gateway_leaves_the_detector_as_quick(in_baseline):
    watched = Watched().learn(**in_baseline)
    watched.serve(1500, weight=mostly("prose"), client="gateway")
    changed_at = watched.stream.now
    (page,) = watched.serve(100, "strong", client="gateway").pages
    assert requests_between(changed_at, page.opened_at) <= 40


def test_a_load_test_that_sends_a_few_requests_over_and_over_is_scored():
    watched = Watched()
    good = watched.stream.rows(8)
    watched.feed(watched.stream.record(row) for row in good * 400)
    assert watched.findings == []
    halved = (
        watched.stream.record(row, accepted=[n // 2 for n in row.accepted]) for row in good * 10
    )
    assert watched.feed(halved).verdicts == ["acceptance_drop"]


@pytest.mark.parametrize("field", ["replica", "workload", "client", "target", "adapter"])
def test_state_stays_bounded_under_a_flood_of_names_and_the_detector_still_sees(field):
    watched = learned()

    def size_after_flood():
        for row in watched.stream.rows(8000):
            flooded = watched.stream.sent % 3 > 0
            names = {field: f"name-{watched.stream.sent}"} if flooded else {}
            watched.feed([watched.stream.record(row, **names)])
        return len(watched.detector.snapshot())

    assert size_after_flood() < 700_000
    assert size_after_flood() < 700_000
    assert watched.pages == []
    assert len(watched.serve(100, "strong", silent=True).pages) == 1


@pytest.mark.parametrize("seed", range(3))
def test_recurring_greedy_prompts_without_hashes_do_not_page(seed):
    """Those that are accepted whole cannot be told from one another by their steps."""
    watched = Watched(seed=seed, live=True)
    greedy = watched.stream.rows(700, weight=lambda row: row.temperature == 0)
    rows = watched.stream.random.choices(greedy, k=9000)
    watched.feed(watched.stream.record(row, client=None) for row in rows)
    status = watched.detector.status()
    assert watched.findings == []
    assert status.observed_alpha == pytest.approx(status.expected_alpha, abs=0.01)
