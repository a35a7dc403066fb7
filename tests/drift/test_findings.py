"""How the signals of requests, counters and probes become findings."""

from specwatch.drift import signal
from specwatch.drift.findings import OpenFindings
from specwatch.finding import Estimate, IdentityChange
from specwatch.settings.drift import DriftSettings

NEW_TARGET = (IdentityChange("target", "v1", "v2"),)


def said(claim, *replicas, grounds="breadth", **evidence):
    return signal.Signal(claim=claim, grounds=grounds, replicas=replicas, change_at=5, **evidence)


def hear(casebook, *, requests=(), counters=(), probes=(), now=10):
    return casebook.reconcile([requests, counters, probes], now, DriftSettings())


def test_a_fall_in_the_counters_is_a_ticket_until_probes_confirm_it():
    casebook, fall = OpenFindings("chat"), said("fell", "a", "b", grounds=None)
    (ticket,) = hear(casebook, counters=[fall])
    paired = said("fell", "a", note="The draft moved.", like_for_like=Estimate(-0.2, -0.3, -0.1))
    (page,) = hear(casebook, counters=[fall], probes=[paired], now=20)
    assert (ticket.verdict, ticket.severity) == ("unexplained", "ticket")
    assert (page.id, page.opened_at, page.replicas) == (ticket.id, 10, ("a", "b"))
    assert (page.verdict, page.severity, page.like_for_like.value) == (
        "acceptance_drop",
        "page",
        -0.2,
    )
    assert page.summary.endswith("The draft moved.")


def test_a_finding_stays_open_until_its_last_witness_falls_silent():
    casebook = OpenFindings("chat")
    skew = said("fell", "a", identity_changes=NEW_TARGET)
    (opened,) = hear(casebook, requests=[skew], probes=[said("fell", "a")])
    assert hear(casebook, probes=[said("fell", "a")]) == []
    (resolved,) = hear(casebook, now=30)
    assert (resolved.id, resolved.verdict, resolved.resolved_at) == (opened.id, "version_skew", 30)


def test_changed_outputs_lend_their_note_to_a_fall_on_the_same_replicas():
    changed = said("incomparable", "a", note="The target's outputs changed.")
    (alone,) = hear(OpenFindings("chat"), probes=[changed])
    (merged,) = hear(OpenFindings("chat"), requests=[said("fell", "a")], probes=[changed])
    assert (alone.verdict, merged.verdict) == ("unexplained", "acceptance_drop")
    assert "outputs changed" in merged.summary


def test_a_skewed_canary_and_a_dead_replica_of_the_old_version_are_two_findings():
    told = [said("fell", "canary", identity_changes=NEW_TARGET), said("dead", "old")]
    findings = hear(OpenFindings("chat"), requests=told)
    assert [finding.verdict for finding in findings] == ["version_skew", "dead_draft"]


def test_ids_follow_from_the_deployment_and_its_history_alone():
    def ids(deployment):
        casebook = OpenFindings(deployment)
        return [
            f.id for told in ([said("dead", "a")], []) * 2 for f in hear(casebook, requests=told)
        ]

    assert ids("chat") == ids("chat")
    assert len({*ids("chat"), *ids("code")}) == 4
