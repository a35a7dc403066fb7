"""How the signals of requests, counters and probes become findings."""

from typing import get_args

import pytest

from specwatch.finding import Estimate, IdentityChange
from specwatch.verdicts import VERDICTS, Verdict
from tests.support.signals import NEW_TARGET, Scripted, loss, said

NEW_PAIR = (*NEW_TARGET, IdentityChange("draft", "d1", "d2"))
GERMAN = "It is long questions in another script."


def misfit(*replicas, subject="kind 7", **fields):
    evidence = {"length_change_ratio": Estimate(-0.4, -0.45, -0.35), "requests": 300}
    named = {"note": GERMAN, "traffic_share": 0.25, "tokens_lost_per_s": 1234.5}
    return said("misfit", *replicas, subject=subject, **evidence | named | fields)


def skew(*replicas, **fields):
    return said("fell", *replicas, identity_changes=NEW_TARGET, **fields)


def test_the_table_has_a_row_for_every_verdict():
    assert set(VERDICTS) == set(get_args(Verdict))


@pytest.mark.parametrize(
    ("signal", "verdict", "severity"),
    [
        (skew("a"), "version_skew", "page"),
        (said("fell", "a", grounds="contrast"), "acceptance_drop", "page"),
        (said("fell", "a", grounds=None, **loss(0.5, 9000)), "unexplained", "ticket"),
        (skew("a", grounds=None, **loss(0.5, 9000)), "unexplained", "ticket"),
        (said("fell", "a", identity_changes=NEW_PAIR, **loss(0.11, 9)), "baseline_outdated", None),
        (said("fell", "a", identity_changes=NEW_PAIR, **loss(0.13, 9)), "version_skew", "page"),
        (
            said("fell", "a", identity_changes=(IdentityChange("method", "eagle3", "ngram"),)),
            "baseline_outdated",
            None,
        ),
        (said("rose", "a"), "baseline_outdated", "ticket"),
        (misfit("a"), "draft_misfit", "ticket"),
    ],
)
def test_a_fall_pages_only_with_grounds(signal, verdict, severity):
    (finding,) = Scripted().say(requests=[signal])
    assert (finding.verdict, finding.severity) == (verdict, severity or "ticket")


def test_a_fall_in_the_counters_is_a_ticket_until_probes_confirm_it():
    fleet = Scripted()
    fall = said("fell", "a", "b", grounds=None, note="Counters cannot tell.", requests=90_000)
    (ticket,) = fleet.say(counters=[fall])
    paired = said("fell", "a", grounds="probes", note="The draft moved.", **loss(0.2, 32))
    (page,) = fleet.say(counters=[fall], probes=[paired])
    assert (ticket.verdict, ticket.severity, ticket.grounds) == ("unexplained", "ticket", ())
    assert (page.id, page.opened_at, page.replicas) == (ticket.id, 1, ("a", "b"))
    assert (page.verdict, page.grounds, page.requests) == ("acceptance_drop", ("probes",), 32)
    for fact in ("down 20.0% (18.0% to 22.0%)", "probe prompts", "The draft moved."):
        assert fact in page.summary


def test_a_finding_stays_open_until_its_last_signal_ends():
    fleet, probed = Scripted(), said("fell", "a", grounds="probes")
    (opened,) = fleet.say(requests=[said("fell", "a")], probes=[probed])
    assert fleet.say(probes=[probed]) == []
    (ended,) = fleet.say()
    assert (ended.id, ended.resolved_at, ended.ending) == (opened.id, 3, "recovered")
    assert ended.grounds == ("breadth", "probes")


def test_changed_outputs_lend_their_note_to_a_fall_on_the_same_replicas():
    changed = said("incomparable", "a", grounds="probes", note="The target's outputs changed.")
    (alone,) = Scripted().say(probes=[changed])
    (merged,) = Scripted().say(requests=[said("fell", "a")], probes=[changed])
    assert (alone.verdict, alone.grounds, merged.verdict) == ("unexplained", (), "acceptance_drop")
    assert "outputs changed" in merged.summary


def test_a_skewed_canary_and_a_dead_replica_of_the_old_version_are_two_findings():
    findings = Scripted().say(requests=[skew("canary"), said("dead", "old")])
    assert [finding.verdict for finding in findings] == ["version_skew", "dead_draft"]


def test_two_findings_whose_replicas_come_to_overlap_both_stay_open():
    fleet, fall = Scripted(), said("fell", "a", grounds=None)
    fleet.say(requests=[skew("b")], counters=[fall])
    fleet.say(requests=[skew("a", "b")], counters=[fall])
    assert [finding.state for finding in fleet.findings] == ["open", "open"]


def test_ids_follow_from_the_deployment_and_its_history_alone():
    def ids(deployment):
        fleet = Scripted(deployment)
        return [f.id for told in ([said("dead", "a")], []) * 2 for f in fleet.say(requests=told)]

    assert ids("chat") == ids("chat")
    assert len({*ids("chat"), *ids("code")}) == 4


def test_a_rollback_keeps_the_evidence_of_requests_and_ends_what_probes_said():
    fleet = Scripted()
    probed = skew("a", grounds="probes", **loss(0.5, 32))
    fleet.say(requests=[skew("a", **loss(0.1, 4000))], probes=[probed], target="v2")
    fleet.say(probes=[probed], target="v2")
    assert fleet.finding.requests == 4000
    (ended,) = fleet.serve(1, "a", target="v1")
    assert (ended.ending, ended.requests) == ("rolled_back", 4000)
    assert ended.length_change_ratio.value == -0.1
    assert ended.summary.endswith("It ended because the change was rolled back.")


def test_evidence_that_grows_unannounced_reaches_the_end_and_a_recovery_does_not_thin_it():
    fleet = Scripted()
    fleet.say(requests=[said("fell", "a", **loss(0.25, 40))])
    for share, requests in ((0.1, 3000), (0.05, 6000)):
        fleet.requests.told = [said("fell", "a", **loss(share, requests))]
        fleet.serve(50, "a")
    (ended,) = fleet.say()
    assert (ended.requests, ended.length_change_ratio.value) == (3000, -0.1)


def test_looking_at_open_findings_changes_nothing():
    fleet = Scripted()
    fleet.say(requests=[said("fell", "a", **loss(0.1, 40))])
    fleet.requests.told = [said("fell", "a", **loss(0.1, 80))]
    assert fleet.finding.requests == 80
    assert fleet.say()[0].requests == 40


def test_a_draft_that_dies_during_a_fall_shows_its_death():
    fleet = Scripted()
    fleet.say(requests=[said("fell", "a", observed_alpha=0.6, **loss(0.1, 4000))])
    fleet.say(requests=[said("dead", "a", observed_alpha=0.001, requests=20)])
    assert (fleet.finding.verdict, fleet.finding.observed_alpha) == ("dead_draft", 0.001)


def test_replicas_that_were_hit_stay_named_but_are_probed_no_more():
    fleet = Scripted()
    fleet.say(requests=[said("fell", "a", "b")])
    (changed,) = fleet.say(requests=[said("fell", "b", "c")])
    assert (changed.replicas, changed.cleared_replicas) == (("a", "b", "c"), ("a",))
    assert [wanted.replicas for wanted in fleet.detector.probes_wanted()] == [("b", "c")]
    assert fleet.say()[0].affected_replicas == ("a", "b", "c")


def test_a_traffic_shift_keeps_its_size_and_takes_nothing_from_a_later_skew():
    def shift(mix, alpha):
        return said("mix_moved", "a", mix=mix, observed_alpha=alpha, requests=400)

    fleet = Scripted()
    fleet.say(requests=[shift(-0.12, 0.55)])
    fleet.say(requests=[shift(-0.03, 0.64)])
    fleet.say(requests=[shift(-0.03, 0.64), skew("a")])
    fleet.say(requests=[shift(-0.2, 0.3), skew("a")])
    kept, _ = fleet.findings
    assert (kept.mix, kept.observed_alpha) == (-0.12, 0.55)
    assert "moves alpha by -0.120" in kept.summary


def test_a_misfit_names_its_traffic_its_share_and_its_cost():
    (finding,) = Scripted().say(requests=[misfit("a", example_requests=("r-1",))])
    for fact in (GERMAN, "25% of requests", "down 40.0% (35.0% to 45.0%)", "1,234 tokens a second"):
        assert fact in finding.summary
    assert (finding.traffic_share, finding.example_requests) == (0.25, ("r-1",))


def test_misfits_of_different_traffic_are_different_findings_and_probe_few_replicas():
    fleet, pods = Scripted(), [f"pod-{number:03}" for number in range(200)]
    fleet.serve(200, *pods)
    fleet.say(requests=[misfit(*pods), misfit(*pods, subject="adapter sql")])
    assert [wanted.replicas for wanted in fleet.detector.probes_wanted()] == [tuple(pods[:3])] * 2
    fleet.say(requests=[misfit(*pods), misfit(*pods, subject="long context")])
    assert [finding.ending for finding in fleet.findings] == [None, "recovered", None]


def test_a_misfit_that_turns_out_to_be_a_fall_becomes_the_page():
    fleet = Scripted()
    (ticket,) = fleet.say(requests=[misfit("a")])
    (page,) = fleet.say(requests=[said("fell", "a", **loss(0.08, 100))])
    assert (page.id, page.verdict, page.state) == (ticket.id, "acceptance_drop", "open")
    assert (page.requests, page.traffic_share, GERMAN in page.summary) == (100, None, False)


def test_a_misfit_that_probes_confirm_becomes_the_page_though_its_signal_stays():
    fleet, probed = Scripted(), said("fell", "a", grounds="probes", **loss(0.08, 32))
    fleet.say(requests=[misfit("a", "b")])
    for _ in range(2):
        fleet.say(requests=[misfit("a", "b")], probes=[probed])
    assert (fleet.finding.verdict, fleet.finding.replicas) == ("acceptance_drop", ("a", "b"))


def test_an_old_misfit_is_not_the_new_page_and_does_not_recover_under_it():
    fleet = Scripted()
    fleet.say(requests=[misfit("a")])
    fleet.serve(10, "a", every_s=1000)
    fleet.say(requests=[said("fell", "a", change_at=fleet.now)])
    assert [(f.verdict, f.state) for f in fleet.findings] == [
        ("draft_misfit", "open"),
        ("acceptance_drop", "open"),
    ]
    fleet.say(requests=[misfit("a")])
    assert [finding.ending for finding in fleet.findings] == [None, "recovered"]


def test_a_version_that_another_replaces_is_gone_and_not_recovered():
    fleet = Scripted()
    fleet.say(requests=[skew("a")], target="v2")
    assert fleet.say(target="v3")[0].ending == "gone"


def test_a_fault_that_outlasts_a_change_of_version_may_still_recover():
    fleet = Scripted()
    fleet.say(requests=[said("fell", "a")])
    fleet.serve(100, "a", target="v2")
    assert fleet.say(target="v2")[0].ending == "recovered"


def test_a_new_baseline_says_who_accepted_the_finding():
    fleet = Scripted()
    fleet.say(requests=[skew("a")])
    (ended,) = fleet.detector.reset_baseline(50, "ada")
    assert (ended.ending, ended.accepted_by, ended.resolved_at) == ("accepted", "ada", 50)
    assert ended.summary.endswith("It ended because ada accepted it by replacing the baseline.")


@pytest.mark.parametrize(
    ("away_s", "states"), [(600, ["open"]), (2 * 3600, ["resolved", "open"])], ids=["soon", "late"]
)
def test_a_cause_that_returns_soon_after_it_was_gone_reopens_its_finding(away_s, states):
    fleet = Scripted()
    fleet.serve(1, "b")
    fleet.say(requests=[skew("a", **loss(0.2, 900))], target="v2")
    fleet.serve(away_s, "b")
    assert fleet.finding.ending == "gone"
    fleet.say(requests=[skew("c", change_at=fleet.now, **loss(0.2, 30))], on="c", target="v2")
    assert [finding.state for finding in fleet.findings] == states
    last = fleet.findings[-1]
    assert (last.ending, last.resolved_at, "ended" in last.summary) == (None, None, False)
    assert last.requests == (900 if len(states) == 1 else 30)
