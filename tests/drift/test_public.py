"""Published weights on public prompts: traffic that must not page, and heads that must."""

from itertools import islice

import pytest

from benchmarks.drift.budget import count_pages
from benchmarks.drift.cases import CASES
from benchmarks.drift.runs import run

pytestmark = pytest.mark.slow
BY_NAME = {case.name: case for case in CASES}
VIEWS = ["text", "tokens", "labels"]


def misfits(result):
    return [finding for finding in result.findings if finding.verdict == "draft_misfit"]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "name",
    [
        "agents with long contexts arrive",
        "SQL arrives",
        "other languages and a harmless version",
        "a harmless version and the batch job",
        "chat gets harder, with more summaries",
        "unknown hard prompts arrive",
        "only chat",
        "each application has its own replica",
        "the same, and a harmless version",
    ],
)
def test_a_change_of_traffic_does_not_page(name, view):
    result = run(BY_NAME[name], view, seed=0)
    assert result.requests > 300
    assert result.paged_after is None


@pytest.mark.parametrize("view", VIEWS)
def test_steady_traffic_opens_nothing(view):
    assert run(BY_NAME["nothing changes"], view, seed=0).findings == []


@pytest.mark.parametrize(
    ("view", "words"),
    [("text", "accented letters"), ("tokens", "rare tokens"), ("labels", "workload rag")],
)
def test_other_languages_are_one_misfit_with_their_share_and_cost(view, words):
    (misfit,) = misfits(run(BY_NAME["other languages"], view, seed=0))
    assert (misfit.severity, misfit.state) == ("ticket", "open")
    assert words in misfit.summary
    assert misfit.traffic_share == pytest.approx(0.35, abs=0.12)
    assert misfit.length_change_ratio.value < -0.15
    assert misfit.tokens_lost_per_s > 0
    assert misfit.example_requests[0].startswith("request-")


@pytest.mark.parametrize("view", ["text", "tokens"])
@pytest.mark.parametrize(
    ("name", "verdict", "within"),
    [
        ("`stale`, new version", "version_skew", 120),
        ("`stale`, silent", "acceptance_drop", 250),
        ("`between`, silent", "acceptance_drop", 700),
        ("`stale` while other languages arrive, silent", "acceptance_drop", 600),
        ("`stale` in conversations, silent", "acceptance_drop", 400),
    ],
)
def test_a_stale_head_pages_without_labels(name, verdict, within, view):
    result = run(BY_NAME[name], view, seed=0)
    (page,) = [finding for finding in result.findings if finding.severity == "page"]
    assert page.verdict == verdict
    assert result.paged_after <= within


def test_one_stale_replica_of_ten_is_named_alone():
    result = run(BY_NAME["`stale` on one replica of ten, silent"], "tokens", seed=0)
    assert [f.replicas for f in result.findings if f.severity == "page"] == [("pod-0",)]


@pytest.mark.parametrize("view", ["tokens", "bare"])
def test_conversations_keep_the_budget_as_a_rate(view):
    months = range(4)
    assert sum(count_pages(view, month, budget=2) for month in months) <= 2
    # Without pages at a wild budget, the count above would show nothing.
    assert sum(count_pages(view, month, budget=1000) for month in months) > 2


def test_a_few_lucky_requests_after_a_rollout_with_other_languages_are_no_step():
    case = BY_NAME["other languages and a harmless version"]
    brief = case._replace(story=lambda stream: islice(case.story(stream), 40))
    assert not any(run(brief, "labels", seed).paged_after for seed in range(100, 120))
