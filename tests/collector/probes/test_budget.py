import pytest

from specwatch.collector.probes.budget import ProbeBudget
from specwatch.collector.probes.prompts import load_prompts
from specwatch.settings.probes import ProbeSettings


@pytest.mark.parametrize("per_hour", [2, 40, 256])
def test_a_sender_that_never_rests_stays_under_the_cap_in_every_hour(per_hour):
    budget, now, sent = ProbeBudget(per_hour), 0.0, []
    while now < 5 * 3600:
        now += budget.take(now)
        sent.append(now)
    busiest = max(sum(start <= at < start + 3599.9 for at in sent) for start in sent)
    assert per_hour - 1 <= busiest <= per_hour


def test_routine_rounds_leave_enough_for_a_rollout_and_its_rollback():
    budget, now = ProbeBudget(ProbeSettings().max_per_hour), 0.0
    size = len(load_prompts(None))
    for _ in range(10):
        now += budget.rest_s(now)
        assert not any(budget.take(now) for _ in range(size))
    assert not any(budget.take(now) for _ in range(2 * size))
    assert budget.take(now) > 0
