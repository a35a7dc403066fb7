import pytest

from benchmarks.drift import scenarios
from benchmarks.drift.streams import mostly
from specwatch.acceptance import Totals
from specwatch.finding import IdentityChange
from tests.support.drift import Watched, learned, requests_between


def test_a_new_target_that_outgrew_its_draft_is_version_skew_with_all_its_evidence():
    watched = learned().serve(500)
    changed_at = watched.stream.now
    finding = watched.serve(600, "strong", mostly("python")).pages[0]

    assert (finding.verdict, finding.state, finding.replicas) == (
        "version_skew",
        "open",
        ("pod-0",),
    )
    assert finding.identity_changes == (IdentityChange("target", "v1", "v2-strong"),)
    assert finding.change_at == pytest.approx(changed_at, abs=0.5)
    assert requests_between(changed_at, finding.opened_at) <= 60
    change = finding.like_for_like
    assert change.low < change.value < change.high < -0.2
    assert change.value == pytest.approx(finding.observed_alpha - finding.expected_alpha)
    assert abs(finding.mix) < 0.05
    assert finding.length_change_ratio.value == pytest.approx(-0.29, abs=0.03)
    # Ten requests a second of about 100 tokens, and 0.29 / 0.71 as many again are lost.
    assert finding.tokens_lost_per_s == pytest.approx(415, rel=0.2)
    assert finding.segments[0].segment.startswith("python, T ")
    assert [p.observed_rate < p.expected_rate for p in finding.positions] == [True] * 3
    since = [point.requests for point in finding.timeline if point.ts >= finding.change_at]
    assert sum(since) == finding.requests
    assert finding.grounds in (("breadth",), ("step",))
    assert finding.next_command == f"specwatch audit explain {finding.id}"


def test_weights_reloaded_in_silence_are_an_acceptance_drop_that_wants_probes():
    watched = learned().serve(500)
    changed_at = watched.stream.now
    finding = watched.serve(200, "strong", silent=True).finding
    assert (finding.verdict, finding.identity_changes) == ("acceptance_drop", ())
    assert finding.change_at == pytest.approx(changed_at, abs=1)
    assert finding.timeline[0].ts < changed_at < finding.timeline[-1].ts
    assert [wanted.id for wanted in watched.detector.probes_wanted()] == [finding.id]


@pytest.mark.slow
def test_a_mild_skew_pages_although_the_mix_shifts_the_other_way():
    (page,) = learned().serve(2000, "mild", mostly("cpp")).pages
    assert page.verdict == "version_skew"
    assert page.like_for_like.high < 0 < page.mix


def test_a_new_target_that_accepts_as_well_is_nothing():
    assert learned().serve(5000, "subtle").findings == []


@pytest.mark.slow
def test_a_version_that_proved_itself_is_not_blamed_for_a_later_fall():
    watched = learned().serve(4000, target="v2").serve(100, "strong", target="v2")
    assert watched.verdicts == ["acceptance_drop"]


@pytest.mark.slow
def test_a_refitted_draft_that_is_a_little_worse_is_a_ticket():
    finding = learned().serve(5000, "refitted").finding
    assert (finding.verdict, finding.severity) == ("baseline_outdated", "ticket")
    assert finding.next_command == "specwatch baseline adopt v2-strong,head-v2 --deployment chat"


def test_a_refitted_draft_that_is_far_worse_pages():
    assert learned().serve(200, "strong", draft="head-v2").verdicts == ["version_skew"]


@pytest.mark.slow
def test_a_new_method_is_a_ticket_however_it_accepts_and_is_not_scored():
    watched = learned().serve(1000, "strong", method="ngram")
    assert watched.verdicts == ["baseline_outdated"]
    assert watched.detector.status().unscored_ratio > 0.9


@pytest.mark.slow
def test_a_rise_is_a_ticket():
    watched = Watched().serve(2000, "strong", silent=True).serve(200)
    assert watched.verdicts == ["baseline_outdated"]
    assert watched.finding.like_for_like.low > 0.15


@pytest.mark.parametrize("weight", [mostly("prose"), scenarios.hotter], ids=["prose", "hotter"])
def test_a_shift_of_traffic_is_only_information_and_ends_when_the_mix_is_back(weight):
    watched = learned().serve(2000, weight=weight)
    assert (watched.finding.verdict, watched.finding.severity) == ("traffic_shift", "info")
    assert watched.finding.mix < -0.05
    assert watched.serve(1500).finding.state == "resolved"


@pytest.mark.parametrize(("requests", "seed"), [(50, 1), (100, 2), (200, 11)])
def test_a_small_baseline_that_drew_an_odd_mix_does_not_say_that_traffic_changed(requests, seed):
    watched = Watched(seed=seed, baseline_requests=requests).learn(requests)
    assert watched.serve(1500).findings == []
    watched.serve(1500, weight=lambda row: row.domain == "prose" and row.temperature == 1)
    assert "traffic_shift" in watched.verdicts


@pytest.mark.slow
@pytest.mark.parametrize("story", [scenarios.shorter_outputs, scenarios.daily_cycle])
def test_restless_traffic_does_not_page(story):
    watched = learned()
    assert watched.feed(story(watched.stream)).pages == []


@pytest.mark.slow
def test_a_slow_decay_pages_once():
    watched = learned()
    assert watched.feed(scenarios.decay(watched.stream)).verdicts == ["acceptance_drop"]


@pytest.mark.slow
def test_a_real_fall_that_is_too_small_to_matter_is_nothing():
    assert Watched(min_length_change=0.15).learn().serve(4000, "mild").findings == []


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["strong", "mild"])
@pytest.mark.parametrize("silent", [True, False])
def test_a_finding_opens_once_and_resolves_once_with_the_evidence_of_its_worst_time(arm, silent):
    watched = learned().serve(4000, arm, silent=silent)
    worst = watched.finding
    finding = watched.serve(3000).finding
    assert (worst.state, finding.state) == ("open", "resolved")
    assert finding.like_for_like.value == pytest.approx(worst.like_for_like.value, abs=0.01)


def test_a_second_episode_is_a_second_finding():
    watched = learned().serve(100, "strong").serve(500).serve(100, "strong")
    assert [finding.state for finding in watched.findings] == ["resolved", "open"]


def test_a_dead_draft_that_comes_back_stays_a_dead_draft_in_the_history():
    finding = learned().serve(200, accepted=[0] * 50).serve(500).finding
    assert (finding.verdict, finding.state) == ("dead_draft", "resolved")


def test_a_setting_changes_a_verdicts_severity():
    watched = Watched(severities={"dead_draft": "ticket"}).serve(60, accepted=[0] * 50)
    assert watched.finding.severity == "ticket"


@pytest.mark.slow
def test_records_with_nothing_but_their_steps_are_scored():
    names = "replica target draft method temperature prompt_tokens output_tokens client workload"
    bare = dict.fromkeys(names.split())
    watched = Watched().learn(**bare).serve(2000, **bare)
    assert watched.findings == []
    finding = watched.serve(1000, "strong", **bare).finding
    assert (finding.verdict, finding.replicas) == ("draft_misfit", ("default",))
    assert finding.traffic_share == 1


def test_an_identity_that_becomes_unknown_is_no_change():
    assert learned().serve(200, "strong", target=None).verdicts == ["acceptance_drop"]


@pytest.mark.slow
@pytest.mark.parametrize("known", [(), ("steps",), ("steps", "rejections")])
def test_records_with_totals_alone_are_scored(known):
    def as_totals(records):
        for record in records:
            full = record.tally()
            extra = {name: getattr(full, name) for name in known}
            record.totals = Totals(drafted=full.drafted, accepted=full.accepted, **extra)
            record.accepted = None
            yield record

    watched = Watched()
    watched.feed(as_totals(watched.stream.baseline()))
    assert watched.feed(as_totals(watched.stream.traffic(2000, weight=mostly("prose")))).pages == []
    (page,) = watched.feed(as_totals(watched.stream.traffic(60, "strong"))).pages
    assert (page.verdict, page.positions) == ("version_skew", ())
