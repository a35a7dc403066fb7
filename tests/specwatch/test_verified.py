import pytest

from specwatch.acceptance import Totals
from specwatch.record import Record, inconsistency
from specwatch.strata import request_alpha


def record(**fields):
    return Record(ts=0, model="m", k=3, **fields)


def test_a_token_that_was_not_verified_is_no_trial():
    adaptive = record(accepted=[2, 0, 1], verified=[2, 0, 2])
    assert adaptive.tally() == Totals(steps=3, drafted=9, verified=4, accepted=3, rejections=1)
    assert adaptive.positions() == ([2, 2], [2, 1])
    assert inconsistency(adaptive) is None


@pytest.mark.parametrize(
    "counts",
    [{"accepted": [0], "verified": [0]}, {"totals": Totals(drafted=3, verified=0, accepted=0)}],
)
def test_a_request_with_nothing_verified_has_no_alpha(counts):
    assert request_alpha(record(**counts)) is None
    assert record(**counts).tally().offered == 0


@pytest.mark.parametrize(
    ("counts", "cause"),
    [
        ({"accepted": [1, 1], "verified": [2]}, "`verified` has 1 steps"),
        ({"accepted": [1], "verified": []}, "`verified` has 0 steps"),
        ({"accepted": [2], "verified": [1]}, "same step in `verified`"),
        ({"accepted": [1], "verified": [4]}, "a step in `verified` is larger"),
        ({"accepted": [1], "verified": [3], "drafted": [2]}, "a step in `verified` is larger"),
        ({"verified": [1], "source": "tap"}, "`verified` needs `accepted`"),
        ({"totals": Totals(drafted=6, verified=2, accepted=3)}, "`totals.verified`"),
        ({"totals": Totals(drafted=6, verified=7, accepted=3)}, "`totals.verified`"),
    ],
)
def test_impossible_verified_counts_are_refused(counts, cause):
    assert cause in inconsistency(record(**counts))
