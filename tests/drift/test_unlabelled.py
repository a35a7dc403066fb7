"""Traffic without labels, sorted by the features of its prompts."""

import pytest
from msgspec.structs import replace

from benchmarks.drift.streams import mostly
from specwatch.features import text_features, token_features
from tests.support.drift import Watched, learned, requests_between

pytestmark = pytest.mark.slow
KEY = b"key"


def with_prefix(records, prefix):
    for record in records:
        record.features = replace(record.features, prefix_hash=prefix)
        yield record


def chinese(watched, count, arm="aligned", **fields):
    """Another kind of traffic, which accepts as chat does under `arm`."""
    for row in watched.stream.rows(count, arm, mostly("chat")):
        prompt = f"请解释第{watched.stream.sent}个问题的答案以及背后的原因"
        yield watched.stream.record(row, features=text_features(prompt, KEY), **fields)


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_to_chat_is_a_traffic_shift(seed):
    watched = Watched("smollm2", seed=seed).learn().serve(3000, weight=mostly("chat"))
    assert watched.verdicts == ["traffic_shift"]


def test_a_skew_pages_on_prompts_that_the_baseline_never_saw():
    watched = learned("smollm2")
    changed_at = watched.stream.now
    finding = watched.serve(300, "strong").finding
    assert finding.verdict == "version_skew"
    assert requests_between(changed_at, finding.opened_at) <= 50
    assert finding.segments[0].segment.startswith("~")


def test_a_label_that_every_request_carries_does_not_stand_in_for_features():
    watched = Watched("smollm2").learn(workload="prod")
    assert watched.serve(3000, weight=mostly("chat"), workload="prod").pages == []


def test_one_long_shared_system_prompt_leaves_the_detector_as_quick():
    def behind_system_prompt(records):
        system = {"role": "system", "content": "You are a careful assistant. " * 2000}
        for record in records:
            user = {"role": "user", "content": f"Question {watched.stream.sent}: why is it so?"}
            record.workload, record.features = None, text_features([system, user], KEY)
            yield record

    watched = Watched()
    watched.feed(behind_system_prompt(watched.stream.baseline()))
    assert watched.feed(behind_system_prompt(watched.stream.traffic(1500))).findings == []
    changed_at = watched.stream.now
    finding = watched.feed(behind_system_prompt(watched.stream.traffic(100, "strong"))).finding
    assert requests_between(changed_at, finding.opened_at) <= 50


def test_a_shift_between_two_agents_whose_prompts_look_alike_does_not_page():
    watched = Watched("smollm2")
    for _ in range(10):
        watched.feed(with_prefix(watched.stream.baseline(100), "easy"))
        hard = watched.stream.traffic(100, "strong", silent=True)
        watched.feed(with_prefix(hard, "hard"))
    hard = watched.stream.traffic(2000, "strong", silent=True)
    assert watched.feed(with_prefix(hard, "hard")).pages == []


def test_an_edited_system_prompt_may_cost_a_little_but_does_not_hide_a_strong_skew():
    watched = Watched("smollm2")
    watched.feed(with_prefix(watched.stream.baseline(), "monday"))
    assert watched.feed(with_prefix(watched.stream.traffic(1000), "tuesday")).findings == []
    watched.feed(with_prefix(watched.stream.traffic(200, "strong"), "tuesday"))
    assert watched.verdicts == ["version_skew"]


def test_traffic_unlike_the_baselines_is_not_scored_and_its_share_is_told():
    watched = learned("smollm2")
    watched.feed(chinese(watched, 1500, "strong", silent=True))
    assert watched.verdicts == ["draft_misfit", "traffic_shift"]
    assert watched.detector.status().unscored_ratio == 1
    assert watched.detector.expected_alpha is None
    misfit, shift = watched.findings
    assert "Chinese, Japanese or Korean text" in misfit.summary
    assert "100% of requests are unlike" in shift.summary


@pytest.mark.parametrize(("arm", "joins"), [("aligned", True), ("strong", False)])
def test_a_new_kind_joins_the_baseline_only_while_the_known_kinds_are_healthy(arm, joins):
    watched = Watched("smollm2", seed=1).learn()
    for _ in range(100):
        watched.serve(15, arm, silent=True).feed(chinese(watched, 5, arm, silent=True))
    names = [segment.segment for segment in watched.detector.describe_baseline().segments]
    assert any(name.startswith("~non-latin") for name in names) == joins


@pytest.mark.parametrize("features", [token_features([1, 2], [1, 2], 2, None), None])
def test_features_of_another_kind_are_reported_and_not_scored(features):
    watched = learned("smollm2").serve(1000, "strong", silent=True, features=features)
    assert (watched.finding.verdict, watched.finding.severity) == ("baseline_outdated", "ticket")
    assert "text-1" in watched.finding.summary
    assert watched.serve(2000).finding.state == "resolved"
