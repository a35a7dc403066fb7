"""When a replica has gone, and when it is only slow or late."""

import msgspec
import pytest

from specwatch.drift.presence import MAX_REPLICAS, FleetPresence
from specwatch.record import Probe, Record
from tests.support.signals import NEW_TARGET, Scripted, said


def skewed(**options):
    fleet = Scripted(**options)
    fleet.serve(100, "a", "b")
    fleet.serve(100, "canary", target="v2")
    fleet.say(
        requests=[said("fell", "canary", identity_changes=NEW_TARGET, change_at=100)],
        on="canary",
        target="v2",
    )
    return fleet


def test_a_replica_is_gone_after_five_minutes_and_every_detector_forgets_it():
    fleet = skewed()
    assert fleet.serve(295, "a", "b") == []
    (ended,) = fleet.serve(40, "a", "b")
    assert ended.ending == "gone"
    assert [part.forgotten for part in (fleet.requests, fleet.counters, fleet.probes)] == [
        ["canary"]
    ] * 3


def test_new_pods_with_the_old_version_are_a_rollback():
    (ended,) = skewed().serve(340, "a", "b", "new")
    assert ended.ending == "rolled_back"


def test_a_replica_that_is_seldom_heard_is_given_up_on_only_once():
    fleet = skewed()
    for _ in range(5):
        fleet.serve(900, "a", "b")
        fleet.serve(1, "canary", target="v2")
    assert fleet.requests.forgotten == ["canary"]
    fleet.serve(8000, "a", "b")
    assert fleet.requests.forgotten == ["canary"]
    fleet.serve(1200, "a", "b")
    assert fleet.requests.forgotten == ["canary", "canary"]


def test_a_replica_that_drains_a_late_spool_is_allowed_its_lag():
    fleet = skewed()
    fleet.serve(1, "a")
    fleet.serve(200, "canary", target="v2", every_s=0, late_s=3600)
    assert fleet.serve(3600, "a", "b") == []
    assert [finding.ending for finding in fleet.serve(400, "a", "b")] == ["gone"]


@pytest.mark.parametrize("jump_s", [8 * 3600, 1e9], ids=["a night", "a wild timestamp"])
def test_a_jump_of_the_clock_loses_nobody_and_stops_nothing(jump_s):
    fleet = skewed()
    fleet.serve(1, "a", late_s=-jump_s)
    fleet.serve(300, "a", "b", "canary", every_s=0.1, target=None)
    assert fleet.requests.forgotten == []
    assert [finding.ending for finding in fleet.serve(2000, "a", "b")] == ["gone"]


def test_while_spools_drain_after_an_outage_nobody_is_gone():
    fleet = skewed()
    fleet.detector.presence.waiting = True
    assert fleet.serve(3600, "a", "b") == []


@pytest.mark.parametrize(("live", "endings"), [(True, []), (False, ["gone"])])
def test_only_in_a_replay_is_a_count_of_the_others_requests_enough(live, endings):
    news = skewed(live=live).serve(2300, "a", "b", every_s=0.001)
    assert [finding.ending for finding in news] == endings


def test_probes_do_not_hide_that_traffic_has_stopped_but_keep_an_idle_replica_known():
    fleet, probe = skewed(), Probe(prompt="p", round="r", round_size=32)
    for _ in range(20):
        fleet.serve(100, "a", "b")
        fleet.detector.update(Record(ts=fleet.now, model="chat", replica="canary", probe=probe))
    assert fleet.requests.forgotten == ["canary"]
    assert "canary" in fleet.detector.presence.present()


def test_a_source_that_knows_less_of_the_version_is_no_new_version():
    presence = FleetPresence()
    targets = (None, "v1", None, "v1", "v2")
    switches = [presence.observe(Record(ts=0, model="chat", target=target)) for target in targets]
    assert switches == [False, False, False, False, True]


def test_it_is_bounded_and_makes_room_for_new_replicas():
    presence = FleetPresence()
    for number in range(15_000):
        presence.observe(Record(ts=number, model="chat", replica=f"pod-{number // 3}"))
        for name in presence.review(number, live=True):
            presence.remove(name)
    assert "pod-4999" in presence.present()
    for number in range(3 * MAX_REPLICAS):
        presence.observe(Record(ts=0, model="chat", replica=f"flood-{number}"))
    assert len(presence.replicas) == MAX_REPLICAS
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(presence), type=FleetPresence) == presence
