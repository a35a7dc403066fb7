"""Runs that follow each other in one folder count each request of a tap once."""

import pytest

from specwatch.collector.delivery.account import Account
from specwatch.collector.state import PodState
from specwatch.settings.model import Settings


def run(folder, name, engine="engine"):
    return Account(PodState(Settings()), folder, f"monitor-{engine}-{name}")


@pytest.mark.parametrize("heard", [0, 3])
def test_the_next_run_owes_what_the_last_had_not_heard_of(tmp_path, heard):
    run(tmp_path, "killed").enter_pulse("p", sent=0, dropped=0, arriving=heard)
    following = run(tmp_path, "next")
    assert following.enter_pulse("p", sent=8, dropped=1, arriving=2) == 9 - heard
    owed = [each.closing_statement().owed for each in (run(tmp_path, "killed"), following)]
    assert owed == [heard, 11 - heard]


def test_a_tap_that_returns_from_another_run_has_missed_nothing(tmp_path):
    first, second = run(tmp_path, "first"), run(tmp_path, "second")
    turns = ((first, 0), (second, 2), (first, 4))
    assert [each.enter_pulse("p", sent, 0, arriving=2) for each, sent in turns] == [0, 0, 0]
    assert first.closing_statement().owed == 4


def test_without_a_disk_a_run_still_counts_what_it_missed(tmp_path):
    account = run(tmp_path / "missing", "only")
    assert [account.enter_pulse("p", sent, 0, arriving=1) for sent in (50, 51, 55)] == [0, 0, 3]


def test_a_neighbour_has_the_tap_from_its_first_pulse_until_it_is_settled(tmp_path):
    old, new, stranger = run(tmp_path, "old"), run(tmp_path, "new"), run(tmp_path, "x", "other")
    assert not new.has_neighbour_with_tap()
    old.enter_pulse("p", sent=0, dropped=0, arriving=0)
    assert [each.has_neighbour_with_tap() for each in (old, new, stranger)] == [False, True, False]
    old.settle(lost=0)
    assert not new.has_neighbour_with_tap()
