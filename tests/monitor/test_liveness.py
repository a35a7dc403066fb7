"""The monitor's own clock, by which findings end when all traffic stops."""

from specwatch.drift.presence import FleetPresence
from specwatch.monitor.liveness import Liveness
from specwatch.record import Record


class Clocked:
    def __init__(self, *, after_outage=False):
        self.presence, self.now = FleetPresence(), 0
        self.liveness = Liveness(0, after_outage=after_outage)
        self.hear()

    def hear(self):
        self.presence.observe(Record(ts=0, model="chat", replica="a"))

    def wait(self, seconds, *, reporting=(), behind=False):
        """Returns those that are overdue at the end."""
        for _ in range(seconds):
            self.now += 1
            gone = self.liveness.overdue(self.presence, reporting, self.now, behind=behind)
        return gone


def test_a_replica_is_gone_five_minutes_after_its_last_record():
    monitor = Clocked()
    assert monitor.wait(200) == []
    monitor.hear()
    assert (monitor.wait(301), monitor.wait(1)) == ([], ["a"])


def test_time_in_which_the_monitor_is_behind_does_not_count():
    monitor = Clocked()
    assert monitor.wait(1000, behind=True) == []
    assert (monitor.wait(299), monitor.wait(3)) == ([], ["a"])


def test_after_a_stall_collectors_get_five_minutes_to_come_back():
    monitor = Clocked()
    monitor.wait(290)
    monitor.now += 3600
    assert monitor.liveness.may_be_draining(monitor.now)
    assert (monitor.wait(300), monitor.wait(1)) == ([], ["a"])


def test_spools_may_be_draining_only_for_a_while_after_a_restart():
    fresh, restarted = Clocked(), Clocked(after_outage=True)
    assert (fresh.liveness.may_be_draining(0), restarted.liveness.may_be_draining(0)) == (
        False,
        True,
    )
    restarted.wait(300)
    assert not restarted.liveness.may_be_draining(300)


def test_a_slow_replica_is_waited_for_until_its_collector_leaves():
    monitor = Clocked()
    monitor.presence.replicas["a"].gap_s = 120
    assert monitor.wait(1000, reporting=["a"]) == []
    assert monitor.wait(1) == ["a"]


def test_a_late_spool_stops_the_records_clock_but_not_the_monitors():
    monitor = Clocked()
    monitor.wait(200, reporting=["a"])
    monitor.liveness.note_delay(10)
    assert not monitor.liveness.may_be_draining(monitor.now)
    monitor.liveness.note_delay(3600)
    assert monitor.wait(102, reporting=["a"]) == ["a"]
    assert monitor.liveness.may_be_draining(monitor.now)
