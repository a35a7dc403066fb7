"""The interval of the benchmark that sets servers with Specwatch beside servers without."""

from statistics import mean

import pytest

from benchmarks.h100.twins import with_over_without


def ratio(with_ms, without_ms):
    arms = {"with": with_ms, "without": without_ms}
    turns = {f"{arm}-{n}": [ms] * 50 for arm in arms for n, ms in enumerate(arms[arm])}
    return with_over_without(turns, mean)


def test_servers_that_are_all_slower_with_specwatch_show_a_loss():
    found = ratio([125, 126, 124], [100, 101, 99])
    assert found.value == pytest.approx(0.8, abs=0.001)
    assert found.low < found.value < found.high < 1


def test_one_slow_server_shows_no_loss_however_steady_its_rounds():
    found = ratio([125, 100, 100], [100, 101, 99])
    assert found.value < 1 < found.high
