import os

from specwatch.collector.tally import (
    BEGUN,
    SETTLED,
    Count,
    TapTally,
    open_relay_tally,
    sweep_relay_tallies,
)


def test_a_relays_unsettled_requests_count_once_and_only_when_it_has_ended(tmp_path):
    collectors = open_relay_tally(tmp_path)
    relays = os.dup(collectors)
    Count(relays, BEGUN).add(5)
    Count(collectors, SETTLED).add(3)
    os.close(collectors)
    assert sweep_relay_tallies(tmp_path) == 0

    Count(relays, BEGUN).add(4)
    os.close(relays)
    assert [sweep_relay_tallies(tmp_path) for _ in range(2)] == [6, 0]


def test_requests_that_waited_for_the_relays_half_are_lost_with_the_collector(tmp_path):
    killed = TapTally(tmp_path, None, "engine")
    killed.lost(sent_total=0, dropped_total=0, arriving=7)
    killed.save(in_hand=2)
    assert TapTally(tmp_path, None, "engine").lost(sent_total=7, dropped_total=0, arriving=0) == 2


def test_a_damaged_or_unwritable_tally_costs_only_the_count(tmp_path):
    (tmp_path / "tap-0").write_bytes(b"\xff")
    (tmp_path / "relay-cut").write_bytes(b"")
    assert TapTally(tmp_path, None, "").lost(sent_total=9, dropped_total=1, arriving=0) == 1
    assert sweep_relay_tallies(tmp_path) == 0
    TapTally(tmp_path / "gone", None, "engine").save(in_hand=0)
    assert open_relay_tally(tmp_path / "gone") is None
