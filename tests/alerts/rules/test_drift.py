import pytest

from specwatch.catalogue import monitor
from specwatch.verdicts import VERDICTS
from tests.support.rule_scenarios import HOSTILE, MONITOR, Fleet

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_finding_fires_at_once_and_says_what_changed_when_and_where(expect, verdict):
    severity = VERDICTS[verdict].severity
    fleet = Fleet(deployment=HOSTILE)
    fleet.finding(verdict, severity, 3, 6)
    about = {"on": [MONITOR], "id": "f1"}
    fleet.set(monitor.FINDING_DETAIL, 1, changed="target v1 -> v2", replicas="pod-1", **about)
    fleet.set(monitor.FINDING_LENGTH_CHANGE, -0.234, **about)
    fleet.set(monitor.FINDING_CHANGE_TIME, 1790000000.5, **about)
    name = VERDICTS[verdict].alert.removeprefix("Specwatch")
    expect(
        fleet,
        {2: [], 3: [name], 5: [name], 6: []},
        "Changed: target v1 -> v2. Acceptance length: -23%. "
        "Since 2026-09-21 14:13:20 +0000 UTC. On pod-1. ",
        {"id": "f1", "verdict": verdict, "severity": severity},
    )


def test_a_misfit_says_how_much_of_the_traffic_it_is_about(expect):
    fleet = Fleet()
    fleet.finding("draft_misfit", "ticket", 1, 4)
    fleet.set(monitor.FINDING_TRAFFIC_SHARE, 0.25, on=[MONITOR], id="f1")
    labels = {"id": "f1", "verdict": "draft_misfit", "severity": "ticket"}
    expect(fleet, {2: ["DraftMisfit"], 4: []}, "On 25% of requests. ", labels)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("away", ["down", "gone"])
def test_a_page_outlasts_a_restart_of_the_monitor(expect, away, alone):
    fleet = Fleet()
    fleet.finding("version_skew", "page", 1, 12)
    getattr(fleet, away)([MONITOR], 4, 8)
    expect(fleet, {minute: ["VersionSkew"] for minute in range(1, 12)} | {12: []}, alone=alone)


def test_an_acknowledged_finding_stays_firing_beside_its_inhibitor(expect):
    fleet = Fleet()
    fleet.finding("dead_draft", "page", 1, 8)
    fleet.set(monitor.FINDING_ACKNOWLEDGED, 0, 1, 8, [MONITOR], id="f1")
    fleet.set(monitor.FINDING_ACKNOWLEDGED, 1, 4, 8, [MONITOR], id="f1")
    expect(fleet, {3: ["DeadDraft"], 4: ["DeadDraft", "FindingAcknowledged"], 8: []})
