from random import Random

import pytest

from specwatch.drift.sequential import EDetector, change_point


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.uniform(-1.9, 1.9),
        lambda random: 2 if random.random() < 0.1 else -2 / 9,
        lambda random: -1.9 if random.random() < 0.1 else 1.9 / 9,
    ],
    ids=["even", "rare gains", "rare losses"],
)
def test_a_mean_of_zero_reaches_a_wealth_of_a_within_n_steps_in_at_most_n_of_a_runs(draw):
    random = Random(0)
    runs = (EDetector() for _ in range(500))
    alarms = sum(any(run.bet(draw(random)) >= 1000 for _ in range(100)) for run in runs)
    assert 0 < alarms <= 500 * 100 / 1000


def test_the_change_point_is_found_to_within_a_few_values():
    random = Random(0)
    values = [random.gauss(0, 1) for _ in range(300)] + [random.gauss(1.5, 1) for _ in range(40)]
    assert change_point(values) == pytest.approx(300, abs=3)
