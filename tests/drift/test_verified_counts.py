"""Probes and counters take no token for rejected that the target never saw."""

from specwatch.acceptance import Totals
from specwatch.drift.detectors.counted_replica import window_of
from specwatch.drift.stats.probe_pairs import reading_of
from specwatch.record import Probe, Record


def window(**counts):
    return window_of(Record(ts=0, model="m", k=3, source="scrape", totals=Totals(**counts)))


def test_a_probes_depth_is_that_of_its_verified_tokens():
    probe = Probe(prompt="p", round="r", round_size=1)
    record = Record(ts=0, model="m", k=3, accepted=[1, 0], verified=[1, 1], probe=probe)
    reading = reading_of(record)
    assert (reading.k, reading.alpha) == (1, 0.5)


def test_a_window_is_the_same_however_many_tokens_went_unverified():
    whole = window(steps=100, drafted=100, accepted=60)
    assert window(steps=100, drafted=300, verified=100, accepted=60) == whole


def test_a_step_that_verified_nothing_is_no_try_at_the_first_position():
    positions = {"position_drafted": [50], "position_accepted": [30]}
    level = window(steps=100, drafted=300, verified=50, accepted=30, **positions).level
    assert (level.first, level.length) == (0.6, 1.3)


def test_a_window_that_verified_nothing_is_not_judged():
    assert window(steps=100, drafted=300, verified=0, accepted=0) is None
